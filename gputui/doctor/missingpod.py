"""A DaemonSet that should have a pod on a node, and has none."""

from gputui.doctor import patience
from gputui.doctor.podreader import PodReader
from gputui.model.findings import Finding
from gputui.model.objects import Event, Node, Pod
from gputui.model.snapshot import Snapshot

_CURES = {
    "PodSecurity": "Label its namespace pod-security.kubernetes.io/enforce=privileged, or use kube-system.",
    "quota to match these scopes": "Give its namespace a ResourceQuota for its priority class, or use kube-system.",
    "security context constraint": "Grant its service account the privileged SCC.",
    "RuntimeClass": "Create that RuntimeClass, or name one that exists.",
    "no PriorityClass": "Create that PriorityClass, or name one that exists.",
    "error looking up service account": "Create that service account in its namespace, or install its chart again.",
    "failed calling webhook": "Bring that webhook's service back, or let the webhook skip this namespace.",
    "admission webhook": "Exempt its namespace from that webhook's policy.",
    "ValidatingAdmissionPolicy": "Exempt its namespace from that policy.",
    "exceeded quota": "Raise that ResourceQuota.",
    "failed quota": "Give its containers the requests and limits that the ResourceQuota demands.",
}


def missing_pod(daemon_set: str, node: Node, snapshot: Snapshot, reader: PodReader) -> Finding:
    """`daemon_set` is its namespace/name."""
    events = reader.events(*daemon_set.split("/"))
    if refused := last_refusal(events):
        return refusal(daemon_set, refused)
    if failed := reader.last_failed(daemon_set, node):
        message = f"The kubelet evicted or refused the pod of {daemon_set}, which waits before it tries again."
        fix = "Relieve the pressure that the evidence names, and give the pod the priority system-node-critical."
        return Finding("error", "evicted", message, evidence=f"{failed.key}: {failed.reason}", fix=fix, where="host")
    for pod in snapshot.pods_on(""):
        if pod.daemon_set == daemon_set and pod.meant_for == node.name and pod.reason and not pod.gated:
            message, fix = f"The pod of {daemon_set} is not scheduled.", "Make room, or give it a priority class."
            return Finding(
                "error", "unscheduled", message, evidence=pod.reason, fix=fix, confidence="likely", where="cluster"
            )
    if (old := snapshot.pod_of(daemon_set, node.name)) and (stuck := _does_not_end(old, reader)):
        return stuck
    if _is_on_its_way(daemon_set, node, snapshot, events, reader):
        return Finding("info", "starting", f"The pod of {daemon_set} is on its way.", confidence="likely")
    return Finding(
        "error",
        "no-pod",
        f"The DaemonSet {daemon_set} should have a pod here, and has none.",
        evidence=str(events[-1]) if events else "",
        fix="Check kube-controller-manager, and any old pod that does not end.",
        confidence="possible",
        where="cluster",
    )


def last_refusal(events: list[Event]) -> Event | None:
    """A chart's DaemonSet often comes a moment before its service account. A pod that was made since ends that."""
    made = max((event.at for event in events if event.reason == "SuccessfulCreate"), default="")
    return next((event for event in reversed(events) if event.reason == "FailedCreate" and event.at >= made), None)


def refusal(daemon_set: str, event: Event) -> Finding:
    other = "Run it in kube-system, or change the policy or quota that the event names."
    fix = next((cure for sign, cure in _CURES.items() if sign in event.message), other)
    message = f"The API server refuses the pods of {daemon_set}."
    return Finding("error", "admission", message, evidence=str(event), fix=fix, where="cluster")


def _does_not_end(old: Pod, reader: PodReader) -> Finding | None:
    events = reader.events(old.namespace, old.name) if old.terminating else []
    failures = [event for event in events if event.reason == "FailedKillPod" and event.count > 2]
    if not failures:
        return None
    return Finding(
        "error",
        "not-ending",
        f"The old pod of {old.daemon_set} does not end, so no new one comes.",
        evidence=f"{old.key} is Terminating\n{failures[-1]}",
        fix="Stop what has the cards or the driver's files open on the node, or reboot it.",
        confidence="likely",
        where="host",
    )


def _is_on_its_way(daemon_set: str, node: Node, snapshot: Snapshot, events: list[Event], reader: PodReader) -> bool:
    """The controller is at work, or has had no time yet."""
    known = snapshot.daemon_sets.get(daemon_set)
    created = known.manifest["metadata"].get("creationTimestamp", "") if known else ""
    # Its next pod comes once the old one is gone. The kubelet's event tells when the old one began to end.
    if (old := snapshot.pod_of(daemon_set, node.name)) and old.terminating:
        own = reader.events(old.namespace, old.name)
        events = [*events, *(event for event in own if event.reason == "Killing" and event.count == 1)]
    latest = min(reader.since(at) for at in (created, node.created, *(event.at for event in events)))
    return patience.within(patience.A_MOMENT, latest, node, reader)
