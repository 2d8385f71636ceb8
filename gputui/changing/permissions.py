"""Asking, before the first write, whether every write of a plan is allowed."""

from collections.abc import Iterator

from gputui.cluster import lease
from gputui.cluster.objects import Permission
from gputui.cluster.session import Session
from gputui.fleet.fleet import Fleet
from gputui.model.busy import WhenBusy
from gputui.model.findings import Finding
from gputui.model.objects import Ref
from gputui.model.plan import Plan, PoolPlan


def _verbs(listed: str, group: str, resource: str, namespace: str = "") -> Iterator[Permission]:
    return (Permission(verb, group, resource, namespace) for verb in listed.split())


def _for_release(session: Session, plan: PoolPlan) -> Iterator[Permission]:
    namespace, removing = plan.pool.namespace, plan.target.removing
    yield from _verbs("get create patch delete", "coordination.k8s.io", "leases", lease.NAMESPACE)
    yield from _verbs("update delete" if removing else "create update", "", "configmaps", namespace)
    yield from _verbs("list", "apps", "controllerrevisions", namespace)
    if plan.observed.namespace_missing and not removing:
        yield Permission("create", "", "namespaces")
    if plan.observed.retired:
        yield from _verbs("patch delete", "", "configmaps", namespace)
    if removing and plan.lets_go_first:
        yield from _verbs("update", "apps", "daemonsets", namespace)
    if plan.needs_helm:
        yield from _verbs("get list create update delete", "", "secrets", namespace)
        for change in plan.observed.changes:
            listed = ["delete"]
            if change.wanted:
                listed = ["patch", "update" if change.live else "create"]
            yield from (session.objects.permission(verb, change.ref) for verb in listed)


def _for_nodes(plan: PoolPlan, when_busy: WhenBusy | None, fleet: Fleet) -> Iterator[Permission]:
    yield from (Permission("watch", "", resource) for resource in ("nodes", "pods"))
    switches = [(forecast.switch, forecast.node) for forecast in plan.forecasts if forecast.switch]
    if plan.labels or plan.left_cordoned or (switches and when_busy in ("wait", "drain")):
        yield Permission("patch", "", "nodes")
    if plan.retried or (plan.nodes("restart", "new") and plan.target.before):
        yield Permission("delete", "", "pods", plan.pool.namespace)
    if when_busy == "drain":
        for switch, node in switches:
            for pod in switch.endangered(fleet.snapshot.pods_on(node)):
                yield Permission("create", "", "pods/eviction", pod.namespace)


def _for_originals(plan: PoolPlan) -> Iterator[Permission]:
    if plan.takes_over:
        namespace, hides = Ref.of(plan.takes_over.manifest).namespace, bool(plan.observed.siblings)
        yield from _verbs("delete update" if hides else "delete", "apps", "daemonsets", namespace)
        yield from _verbs("delete patch" if hides else "delete", "", "pods", namespace)
    for original in plan.target.restores:
        namespace = Ref.of(original.manifest).namespace
        yield from _verbs("create update", "apps", "daemonsets", namespace)
        yield from _verbs("delete", "", "pods", namespace)


def _for_owner(session: Session, plan: PoolPlan) -> Iterator[Permission]:
    if not plan.owner:
        return
    edits, namespace = plan.owner.first + plan.owner.last, plan.owner.state.namespace
    for edit in edits:
        yield session.objects.permission("patch" if edit.path else "create" if edit.new else "delete", edit.ref)
    if any(edit.restart for edit in edits):
        yield Permission("list", "apps", "controllerrevisions", namespace)
    if any(edit.restart for edit in edits) or any(turn.partitions for turn in plan.owner.turns.values()):
        yield Permission("delete", "", "pods", namespace)
        yield Permission("patch", "", "nodes")


def check(session: Session, plan: Plan, fleet: Fleet, writing: bool) -> Iterator[Finding]:
    """A missing permission blocks an apply. For a mere plan it is only a warning."""
    needed: dict[Permission, None] = {}
    for pool in plan.pools:
        if not pool.observed.applier and (pool.changed or (writing and pool.retried)):
            of_pool = (*_for_release(session, pool), *_for_nodes(pool, plan.when_busy, fleet), *_for_originals(pool))
            needed |= dict.fromkeys((*of_pool, *_for_owner(session, pool)))
    if needed and session.read_only:
        message = "gputui is read-only, so this cannot be applied."
        yield Finding("error" if writing else "info", "read-only", message, fix="Start it without --read-only.")
        return
    answers = session.in_parallel(session.objects.allowed, needed)
    if missing := [str(permission) for permission, allowed in zip(needed, answers, strict=True) if not allowed]:
        message = f"Applying needs permissions that you lack: {'; '.join(missing)}."
        yield Finding("error" if writing else "warning", "permission", message, fix="docs/rbac.md has the role.")
