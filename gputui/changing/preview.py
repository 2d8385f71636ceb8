"""Making a plan. The wizard and the commands show and apply the same one."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace

from gputui.changing import permissions
from gputui.changing.observe import lease_findings, observe
from gputui.cluster.session import Session
from gputui.errors import GputuiError
from gputui.fleet.fleet import Fleet
from gputui.fleet.owners import pool_of
from gputui.model.findings import Finding
from gputui.model.objects import dig
from gputui.model.plan import Intent, Plan, PoolPlan
from gputui.model.pool import RELEASE_PREFIX
from gputui.model.record import Record
from gputui.model.snapshot import Snapshot
from gputui.planning import targets
from gputui.planning.forecast import Forecaster
from gputui.planning.impact import impact
from gputui.vendors.validate import validate

_INDISPENSABLE = ("pods", "daemonsets", "configmaps")


def make_plan(session: Session, intents: Sequence[Intent], writing: bool = True, locked: bool = False) -> Plan:
    """`writing`: the plan is meant to be applied now. `locked`: the last look before writing, with the Leases held."""
    snapshot = session.store.fresh(nodes_too=locked)
    _require_sight(snapshot, session)
    fleet = Fleet(snapshot)
    open_intents = targets.still_to_do(intents, snapshot.records)
    wanted = [targets.resolve(each, fleet, _record(session, fleet, each.name)) for each in open_intents]
    pools = []
    for target in wanted:
        plan = Forecaster(target, wanted, observe(session, target, snapshot), fleet).plan()
        held = [] if locked else list(lease_findings(session, target.pool.release, writing))
        # While a live run is at work, its release is pending for good reason.
        busy = any(each.code == "locked" for each in held)
        own = [each for each in plan.findings if not (busy and each.code == "stuck-release")]
        pools.append(replace(plan, findings=(*held, *own, *impact(plan, wanted, fleet))))
    general = [*_deadlocks(pools), *_shared_objects(pools), *permissions.check(session, pools, writing)]
    if not snapshot.knows("resourceslices"):
        general.append(Finding("info", "not-checked", "DRA drivers were not checked: you may not list ResourceSlices."))
    return Plan(tuple(intents), tuple(sorted(pools, key=_turn)), tuple(general))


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


def _turn(plan: PoolPlan) -> int:
    """A selector lets go of a node only by its own upgrade. A label is taken by the new pool, node by node."""
    return 0 if plan.gives_by_selector else 1 if plan.nodes("move") else 2


def _shared_objects(pools: list[PoolPlan]) -> Iterator[Finding]:
    wanted = Counter(change.ref for plan in pools for change in plan.observed.changes if change.wanted)
    for ref in (ref for ref, count in wanted.items() if count > 1):
        yield Finding("error", "name-taken", f"Two pools would make {ref}.", fix="Give one of them another name.")


def _deadlocks(pools: list[PoolPlan]) -> Iterator[Finding]:
    first = [plan for plan in pools if plan.gives_by_selector]
    given = {each.node for plan in first for each in plan.nodes("hand over")}
    for plan in first:
        if any(each.node in given for each in plan.nodes("move")):
            message = f"The pool {plan.pool.name} both gives and takes nodes by selector, so no order is safe."
            yield Finding(
                "error", "two-steps", message, fix="Apply in two steps: first narrow the selectors, then widen them."
            )
