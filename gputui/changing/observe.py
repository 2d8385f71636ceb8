"""The I/O behind a plan: render the chart, read the live objects, and ask the server what it would refuse."""

import re
from collections.abc import Iterator

from gputui.cluster import lease
from gputui.cluster.api import ApiError, ReadOnly, ignoring
from gputui.cluster.session import Session
from gputui.errors import GputuiError
from gputui.fleet.owners import HELM_RELEASE, pool_of
from gputui.model.diff import ObjectChange
from gputui.model.findings import Finding
from gputui.model.objects import Json, Ref, dig
from gputui.model.plan import Observed, Target
from gputui.model.release import ReleaseState
from gputui.model.snapshot import Snapshot
from gputui.planning.values import release_of

_NOT_PERMITTED = re.compile(r'User ".*" cannot |attempting to grant RBAC')
_ADMISSION_FIXES = (
    ("PodSecurity", "Use the namespace kube-system, or name a new one: gputui creates it with hostPath allowed."),
    ("RuntimeClass", "Create the RuntimeClass, or remove runtimeClassName."),
    ("no PriorityClass", "Create that PriorityClass, or remove priorityClassName."),
    ("quota to match", 'Use the namespace kube-system, or set priorityClassName: "".'),
    ("must specify", "Set the pool's `resources`, as the namespace's quota demands."),
    ("security context constraint", "Grant the namespace's default service account the privileged SCC."),
    ("", "Change the pool or its namespace so that the cluster's policy admits the pod."),
)


def observe(session: Session, target: Target, snapshot: Snapshot) -> Observed:
    pool = target.pool
    release = None if target.removing else release_of(pool, target.record.current)
    try:
        session.helm.require()
        rendered = session.helm.render(release) if release else []
    except GputuiError as error:
        return Observed(findings=(Finding("error", "helm", error.message, fix=error.fix),))
    wanted = {Ref.of(each): each for each in (session.objects.placed(one, pool.namespace) for one in rendered)}
    own = [Ref.of(each.manifest) for each in snapshot.daemon_sets.values() if pool_of(each) == pool.name]
    refs = dict.fromkeys([*wanted, *target.record.objects, *own])
    namespace_missing, state = session.objects.lacks_namespace(pool.namespace), None
    with ignoring(403):
        state = session.objects.release_state(pool.release, pool.namespace)
    findings = list(_stuck(state, pool.release))
    changes = []
    for ref in refs:
        change = ObjectChange(ref, session.objects.find(ref), wanted.get(ref))
        foreign = change.live and dig(change.live, "metadata", "annotations", HELM_RELEASE) != pool.release
        if foreign and change.wanted:
            message = f"{ref} exists and is not part of the release {pool.release}."
            findings.append(Finding("error", "name-taken", message, fix="Give the pool another name."))
        elif foreign or not (change.live or change.wanted):
            continue
        elif change.wanted and change.diff and not namespace_missing:
            change, refused = _rehearsed(session, change, change.wanted)
            findings += refused
        changes.append(change)
    daemon_sets = [change for change in changes if change.ref.kind == "DaemonSet"]
    for change in daemon_sets:
        if change.wanted:
            findings += _admission(session, change.wanted, bool(change.live), namespace_missing)
    hashes = {each.ref.name: session.objects.template_hash(each.live) for each in daemon_sets if each.live}
    return Observed(release, tuple(changes), hashes, state, namespace_missing, tuple(findings))


def lease_findings(session: Session, release: str, writing: bool) -> Iterator[Finding]:
    with ignoring(403):
        if holder := lease.holder(session.api, release):
            refusal = holder.refusal(release)
            code = "locked" if holder.alive else "dead-lease"
            yield Finding("error" if holder.alive and writing else "warning", code, refusal.message, fix=refusal.fix)


def _stuck(state: ReleaseState | None, release: str) -> Iterator[Finding]:
    if not state:
        yield _not_checked("The state of the Helm release", "you may not list Secrets")
    elif state.stuck:
        message = f"Revision {state.revision} of the release {release} is stuck in {state.status}."
        fix = "If no Helm is at work on it, run again with --recover to discard that revision."
        yield Finding("warning", "stuck-release", message, fix=fix)


def _not_checked(what: str, why: str) -> Finding:
    return Finding("info", "not-checked", f"{what} was not checked: {why}.")


def _rehearsed(session: Session, change: ObjectChange, wanted: Json) -> tuple[ObjectChange, list[Finding]]:
    """A dry run finds invalid objects, and shows what the server's own webhooks would add anyway."""
    try:
        if not change.live:
            session.objects.create(wanted, dry_run=True)
        elif not ObjectChange(
            change.ref, change.live, session.objects.overwrite(change.live, wanted, dry_run=True)
        ).diff:
            return ObjectChange(change.ref, change.live, change.live), []
    except ReadOnly:
        pass
    except ApiError as error:
        if not _NOT_PERMITTED.search(error.message):
            message = f"The API server refuses {change.ref}."
            return change, [
                Finding("error", "invalid-object", message, evidence=error.message, fix="Correct the pool.")
            ]
    return change, []


def _admission(session: Session, daemon_set: Json, exists: bool, namespace_missing: bool) -> Iterator[Finding]:
    ref, template = Ref.of(daemon_set), daemon_set["spec"]["template"]
    what = "Admission of the plugin's pods"
    if namespace_missing:
        yield _not_checked(what, f"the namespace {ref.namespace} does not exist yet")
        return
    spec = dict(template["spec"])
    account = spec.get("serviceAccountName")
    if account and not session.objects.find(Ref("v1", "ServiceAccount", ref.namespace, account)):
        del spec["serviceAccountName"]  # the release has yet to make it
    metadata = {**template["metadata"], "name": f"{ref.name}-dry-run", "namespace": ref.namespace}
    try:
        session.objects.create({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}, dry_run=True)
    except ReadOnly:
        yield _not_checked(what, "a dry run is a write, and gputui is read-only")
    except ApiError as error:
        if _NOT_PERMITTED.search(error.message):
            yield _not_checked(what, f"you may not create pods in {ref.namespace}")
        elif "error looking up service account" in error.message:
            yield _not_checked(what, "the namespace has no service account yet")
        elif "exceeded quota" in error.message and exists:
            message = f"The quota of {ref.namespace} is full: restarts fit, but further nodes would get no pod."
            yield Finding("warning", "quota-full", message, evidence=error.message)
        else:
            fix = next(fix for pattern, fix in _ADMISSION_FIXES if re.search(pattern, error.message))
            message = f"The API server would refuse the pods of {ref.name}."
            yield Finding("error", "admission", message, evidence=error.message, fix=fix)
