"""Reading what a plan needs. The wizard and the commands show and apply the same one."""

from collections.abc import Sequence
from dataclasses import replace

from gputui.changing import permissions
from gputui.changing.observe import observe
from gputui.cluster.session import Session
from gputui.errors import GputuiError
from gputui.fleet.fleet import Fleet
from gputui.fleet.plugins import pool_of
from gputui.model.objects import dig
from gputui.model.plan import Intent, Plan
from gputui.model.pool import RELEASE_PREFIX
from gputui.model.record import Record
from gputui.model.snapshot import Snapshot
from gputui.planning import targets
from gputui.planning.planner import plan_pools
from gputui.vendors.validate import validate

_INDISPENSABLE = ("pods", "daemonsets", "configmaps")


def make_plan(session: Session, intents: Sequence[Intent], writing: bool = True, locked: bool = False) -> Plan:
    """`writing`: the plan is meant to be applied now. `locked`: the last look before writing, with the Leases held."""
    snapshot = session.store.fresh(nodes_too=locked)
    _require_sight(snapshot, session)
    fleet = Fleet(snapshot)
    open_intents = targets.still_to_do(intents, snapshot.records)
    wanted = [targets.resolve(intent, fleet, _record(session, fleet, intent.name)) for intent in open_intents]
    observed = [(target, observe(session, target, snapshot, locked)) for target in wanted]
    plan = plan_pools(intents, observed, fleet, writing)
    return replace(plan, general=(*plan.general, *permissions.check(session, plan.pools, writing)))


def _require_sight(snapshot: Snapshot, session: Session) -> None:
    if hidden := [kind for kind in _INDISPENSABLE if not snapshot.knows(kind)]:
        raise GputuiError(
            f"Planning needs to list {', '.join(hidden)} in all namespaces, to see who else runs a plugin.",
            "docs/rbac.md has the role.",
        )
    if session.store.stale_since:
        raise GputuiError(f"What gputui knows of the cluster is stale. {session.store.stale_reason}", "Try again.")


def _record(session: Session, fleet: Fleet, name: str) -> Record | None:
    snapshot = fleet.snapshot
    for key, stored in snapshot.stored.items():
        if isinstance(stored, GputuiError) and key.endswith(f"/{RELEASE_PREFIX}{name}.record"):
            raise stored
    if name in snapshot.records:
        return snapshot.records[name]
    # The ConfigMap was deleted, but the release has the pool too.
    for daemon_set in snapshot.daemon_sets.values():
        if pool_of(daemon_set) == name:
            pool = validate(dig(session.helm.values(RELEASE_PREFIX + name, daemon_set.namespace), "gputui", "pool"))
            return targets.rebuilt(pool, fleet)
    return None
