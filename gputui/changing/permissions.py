"""Asking, before the first write, whether every write of a plan is allowed."""

from collections.abc import Iterator, Sequence

from gputui.cluster import lease
from gputui.cluster.objects import Permission
from gputui.cluster.session import Session
from gputui.model.findings import Finding
from gputui.model.objects import Ref
from gputui.model.plan import PoolPlan


def _needed(session: Session, plan: PoolPlan) -> Iterator[Permission]:
    namespace, removing = plan.pool.namespace, plan.target.removing

    def verbs(listed: str, group: str, resource: str, scope: str = namespace) -> Iterator[Permission]:
        return (Permission(verb, group, resource, scope) for verb in listed.split())

    yield from verbs("get create patch delete", "coordination.k8s.io", "leases", lease.NAMESPACE)
    yield from verbs("update delete" if removing else "create update", "", "configmaps")
    yield from verbs("list", "apps", "controllerrevisions")
    yield from (Permission("watch", "", resource) for resource in ("nodes", "pods"))
    if plan.labels:
        yield Permission("patch", "", "nodes")
    if plan.nodes("restart", "new") and plan.target.before:
        yield from verbs("delete", "", "pods")
    if plan.observed.namespace_missing and not removing:
        yield Permission("create", "", "namespaces")
    if plan.needs_helm:
        yield from verbs("get list create update delete", "", "secrets")
        for change in plan.observed.changes:
            listed = ["delete"]
            if change.wanted:
                listed = ["patch", "update" if change.live else "create"]
            yield from (session.objects.permission(verb, change.ref) for verb in listed)
    if plan.takes_over:
        yield session.objects.permission("delete", Ref.of(plan.takes_over.manifest))
        yield from verbs("delete", "", "pods", Ref.of(plan.takes_over.manifest).namespace)
    yield from (session.objects.permission("create", Ref.of(original.manifest)) for original in plan.target.restores)


def check(session: Session, plans: Sequence[PoolPlan], writing: bool) -> Iterator[Finding]:
    """A missing permission blocks an apply. For a mere plan it is only a warning."""
    needed = list(dict.fromkeys(permission for plan in plans if plan.changed for permission in _needed(session, plan)))
    if needed and session.read_only:
        message = "gputui is read-only, so this cannot be applied."
        yield Finding("error" if writing else "info", "read-only", message, fix="Start it without --read-only.")
        return
    answers = session.in_parallel(session.objects.allowed, needed)
    if missing := [str(permission) for permission, allowed in zip(needed, answers, strict=True) if not allowed]:
        message = f"Applying needs permissions that you lack: {'; '.join(missing)}."
        yield Finding("error" if writing else "warning", "permission", message, fix="docs/rbac.md has the role.")
