"""GPU pods that a node rejected or cannot start, and what that says about the node."""

from collections.abc import Iterator
from dataclasses import replace

from gputui import vendors
from gputui.doctor import commonsigns, patience
from gputui.doctor.reader import Reader
from gputui.doctor.symptoms import NO_RUNTIME, Case
from gputui.doctor.telling import ending_of, matching
from gputui.fitting.rejections import Rejection, is_over_gpus, rejection_of
from gputui.fleet import faults
from gputui.fleet.nodeview import NodeView
from gputui.model.findings import Finding, Remedy
from gputui.model.objects import Pod
from gputui.text import some
from gputui.vendors import blindness
from gputui.vendors.base import Vendor
from gputui.vendors.nvidia import operator

_LOGS_READ = 3  # of one node's workloads
_LATELY = 3600  # seconds for which a Failed pod's log is news
_LAST_LINES = 40  # of a log, where a program says what it dies of
_STILL_REJECTING = 5  # pods in the last minutes
_OF_THE_NODE = ("gpu-lost", "card-fault", "fabric-manager", "driver-mismatch", "runtime-hook", "cdi-missing")
_OF_THE_POD = ("cuda-too-new", "device-rules", "device-denied")


def rejected(view: NodeView, failed: list[Pod], reader: Reader) -> Iterator[Finding]:
    by_cause: dict[Rejection, list[Pod]] = {}
    for pod in sorted(filter(is_rejected, failed), key=lambda pod: pod.created, reverse=True):
        by_cause.setdefault(rejection_of(pod), []).append(pod)
    for rejection, pods in by_cause.items():
        recent = [
            pod for pod in pods if patience.within(patience.A_START, reader.since(pod.created), view.node, reader)
        ]
        is_unmended = reader.since(pods[0].created) < reader.since(view.node.ready_changed) + 1
        goes_on = (rejection.card_fails and is_unmended) or len(recent) >= _STILL_REJECTING
        yield Finding(
            "error" if goes_on else "warning",
            "rejected-pods",
            f"The kubelet rejected GPU pods: {rejection.cause}.",
            evidence=f"{some(pod.key for pod in pods)}\n{pods[0].failure}: {pods[0].reason}",
            fix=rejection.fix,
            confidence="likely",
            where=rejection.where,
            remedy=Remedy("cordon") if rejection.card_fails else None,
            link="workloads",
        )


def is_rejected(pod: Pod) -> bool:
    return pod.asks_for_gpus and is_over_gpus(pod)


def not_starting(view: NodeView, vendor: Vendor, reader: Reader, operated: bool, every_log: bool) -> Iterator[Finding]:
    """Only where the GPU is the trouble: an application's own crash is none of the doctor's business."""
    holders = [held.pod for held in view.holdings if held.claimed or vendors.only(vendor.name, held.resources)]
    suspects = [pod for pod in holders if not faults.link_of(pod) and (every_log or _is_in_trouble(pod, view, reader))]
    suspects.sort(key=lambda pod: (not faults.start_error(pod), pod.ready))
    found: dict[str, Finding] = {}
    for pod in suspects[: None if every_log else _LOGS_READ]:
        if finding := _trouble_of(Case(vendor, view.node, pod, reader, operated=operated)):
            found.setdefault(finding.code, finding)
    yield from found.values()


def ended(view: NodeView, failed: list[Pod], reader: Reader) -> Iterator[Finding]:
    """The last GPU pod that has failed for good, as a Job's or a first test does, unless one has started well since."""
    lately = [pod for pod in failed if pod.requests and not pod.failure and not faults.link_of(pod)]
    pod = max(lately, key=lambda pod: pod.ready_changed or pod.created, default=None)
    if not pod or reader.since(at := pod.ready_changed or pod.created) > _LATELY:
        return
    if any(held.pod.ready and held.pod.ready_changed > at for held in view.holdings):
        return
    vendor = vendors.ALL[vendors.vendor_of(next(iter(pod.requests)))]
    if finding := _trouble_of(Case(vendor, view.node, pod, reader, operated=operator.is_managed(view.node))):
        yield replace(finding, severity="warning")


def _trouble_of(case: Case) -> Finding | None:
    finding = fault_of(case) or _blind(case)
    return finding and replace(finding, evidence=f"{case.pod.key}: {finding.evidence}", link="workloads")


def _blind(case: Case) -> Finding | None:
    """A program that runs on may only have looked for a GPU in a way that it does not need."""
    has_failed = faults.fails(case.pod)
    said = _said(case)
    signs = (sign._replace(pattern=f"(?i){sign.pattern}", links=()) for sign in blindness.SIGNS)
    if known := case.first_of((sign for sign in signs if has_failed or sign.confidence != "possible"), said):
        return replace(known, severity="warning", message=f"A GPU pod cannot use its GPU. {known.message}")
    if has_failed and (line := matching(blindness.ANY_ERROR, said[-_LAST_LINES:])):
        message = "A GPU pod fails with an error of the GPU's libraries, which gputui does not know."
        fix = "Run `gputui test` on the node: if that passes, suspect the image, and otherwise the driver."
        return Finding("warning", "gpu-unusable", message, evidence=line, fix=fix, confidence="possible")
    return None


def _said(case: Case) -> list[str]:
    """A program that is not on the PATH leaves no log, only a status."""
    ended = (one for one in case.pod.containers if one.state != "running")
    return [*case.reader.log(case.pod), *(text for one in ended for text in (one.message, one.ending))]


def _is_in_trouble(pod: Pod, view: NodeView, reader: Reader) -> bool:
    is_overdue = not patience.within(patience.A_MOMENT, patience.waited(pod, reader), view.node, reader)
    return not (pod.ready or pod.terminating or pod.cannot_pull) and (
        faults.fails(pod) or (is_overdue and pod.phase == "Pending")
    )


def fault_of(case: Case) -> Finding | None:
    pod, reader = case.pod, case.reader
    if refused := faults.start_error(pod):
        message = "The container runtime cannot give pods their GPUs."
        fix = "Mend what the evidence names, in the node's container toolkit or driver."
        unknown = Finding(
            "error", "runtime-hook", message, evidence=ending_of(refused), fix=fix, confidence="likely", where="host"
        )
        return _graded(case.known([refused]) or unknown)
    if pod.status in ("ContainerCreating", "PodInitializing") and (unprepared := _not_prepared(case)):
        return unprepared
    if not case.operated and (off_the_path := case.first_of([blindness.OFF_THE_PATH], _said(case))):
        return replace(off_the_path, severity="warning")
    signs = (sign for sign in case.vendor.signs if sign.code in _OF_THE_NODE + _OF_THE_POD)
    known = case.first_of((blindness.UNREACHABLE, *signs), reader.log(pod))
    return known and _graded(known)


def _not_prepared(case: Case) -> Finding | None:
    pod = case.pod
    events = [str(event) for event in case.reader.events(pod.namespace, pod.name) if event.warning]
    if evidence := matching(NO_RUNTIME, events):
        message = f"GPU pods name the runtime class {pod.runtime_class}, for which the node has no handler."
        fix = "Set that runtime up on the node, or leave runtimeClassName out where it is the default."
        return Finding("error", "runtime-missing", message, evidence=evidence, fix=fix, where="host")
    if refused := [event for event in events if event.startswith("FailedPrepareDynamicResources")]:
        if damaged := case.first_of([commonsigns.CORRUPT_CHECKPOINT._replace(links=())], refused):
            return damaged
        message = "The DRA driver cannot prepare the devices of a pod's claim."
        fix = "The evidence ends with its reason. Check the claim's config against the card, and the driver's log."
        return Finding("error", "dra-prepare", message, evidence=ending_of(refused[-1]), fix=fix, where="cluster")
    return None


def _graded(finding: Finding) -> Finding:
    return replace(finding, severity="warning") if finding.code in _OF_THE_POD else finding
