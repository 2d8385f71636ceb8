"""A pod that has its node: refused by the kubelet, not starting, or running without sight of its GPU."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from gputui import vendors
from gputui.fitting import rejections
from gputui.fitting.answer import Answer, to_paste
from gputui.fitting.ask import Ask
from gputui.fleet.fleet import Fleet
from gputui.fleet.nodeview import NodeView
from gputui.model.findings import Finding
from gputui.model.objects import Event, Pod
from gputui.model.platforms import platform_of
from gputui.text import some
from gputui.vendors import blindness

_LONGEST_QUOTE = 300


def asks_for_none(offered: set[str]) -> Answer:
    resource = min(filter(vendors.is_gpu, offered), key=len, default="nvidia.com/gpu")
    fix = to_paste("Add this to the container that needs one:", {"resources": {"limits": {resource: 1}}})
    finding = Finding("error", "asks-no-gpu", "It asks for no GPU, so it is given none.", fix=fix, where="workload")
    return Answer.of("other", "asks for no GPU", finding)


def serves_gpus(pod: Pod) -> Answer:
    """To give a plugin or a driver a GPU limit would be the wrong advice."""
    message = "It is a part of the GPU stack, and asks for no GPU itself."
    fix = f"`{f'gputui doctor {pod.node or pod.meant_for}'.strip()}` checks it."
    return Answer.of("other", "asks for no GPU", Finding("error", "asks-no-gpu", message, fix=fix))


def explain_bound(pod: Pod, ask: Ask, view: NodeView | None, events: Sequence[Event], log: Sequence[str]) -> Answer:
    """`view` is None for a node that is hidden or gone."""
    if pod.phase == "Failed" and pod.failure:
        return _ended_by_kubelet(pod)
    said = [*(f"{one.message} {one.ending}" for one in pod.containers if one.state != "running"), *log]
    if blind := _blindness(said):
        return Answer.of("other", "cannot use its GPU", blind.on(pod.node))
    if pod.phase == "Succeeded":
        return Answer.of(None, "finished", Finding("info", "has-gpu", f"It has finished on {pod.node}, with {ask}."))
    if pod.phase != "Failed" and view and (trouble := _node_trouble(pod, ask, view)):
        return trouble
    if pod.phase != "Running" or pod.is_failing:
        return _not_running(pod, events, log)
    running = Finding("info", "has-gpu", f"It runs on {pod.node}, and holds {ask}.")
    return Answer.of(None, "has its GPUs", running, *(_doubts(pod, view) if view else ()))


def _ended_by_kubelet(pod: Pod) -> Answer:
    evidence = f"{pod.failure}: {pod.reason}"
    if not (pod.reason.startswith("Pod was rejected") or re.search("Admission|^OutOf|Affinity", pod.failure)):
        message = f"The kubelet has ended it: {pod.failure}."
        finding = Finding("error", "pod-not-running", message, node=pod.node, evidence=evidence, fix="Create it anew.")
        return Answer.of("other", pod.failure, finding)
    message = "The kubelet has rejected it, and not over its GPUs."
    fix = "If it sets nodeName, which passes the scheduler by, use a nodeSelector."
    finding = Finding("error", "kubelet-rejected", message, node=pod.node, evidence=evidence, where="workload")
    if rejections.is_over_gpus(pod):
        known = rejections.rejection_of(pod)
        message, fix = f"The kubelet has rejected it: {known.cause}.", known.fix
        finding = replace(finding, message=message, confidence="likely", where=known.where)
    fix = fix if rejections.DELETE in fix else f"{fix} {rejections.DELETE}"
    return Answer.of("rejected", "rejected by the kubelet", replace(finding, fix=fix))


def _blindness(lines: Sequence[str]) -> Finding | None:
    for sign in blindness.SIGNS:
        pattern = re.compile(sign.pattern, re.IGNORECASE)
        if line := next((line for line in reversed(lines) if pattern.search(line[:2000])), ""):
            return Finding(
                "error",
                sign.code,
                sign.cause,
                evidence=_quoted(line.strip(), pattern),
                fix=sign.fix,
                confidence=sign.confidence,
                where=sign.where,
            )
    return None


def _quoted(line: str, telling: re.Pattern[str]) -> str:
    """The telling words may come late in a wrapped error."""
    found = telling.search(line)
    return _shortened(line[: max(_LONGEST_QUOTE, found.end() if found else 0)])


def _node_trouble(pod: Pod, ask: Ask, view: NodeView) -> Answer | None:
    node = view.node
    if not node.ready:
        message = "Its node is NotReady, so what the pod's status says is old."
        fix = "Bring the kubelet back, or delete the pod."
        finding = Finding("error", "node-not-ready", message, node=node.name, fix=fix, where="host")
        return Answer.of("other", "node is NotReady", finding)
    unknown = [name for name in pod.requests if name not in node.capacity]
    if unknown and not ask.other_scheduler and not view.slices:  # a kubelet ignores a name that it does not know
        message = f"Its node does not advertise {some(unknown)}, so the pod was given none."
        fix = f"Run `gputui doctor {node.name}`. If the pod sets nodeName, use a nodeSelector."
        finding = Finding("error", "no-plugin", message, node=node.name, fix=fix, confidence="likely", where="cluster")
        return Answer.of("no-plugin", "no plugin on its node", finding)
    return None


def _not_running(pod: Pod, events: Sequence[Event], log: Sequence[str]) -> Answer:
    states = [
        f"{one.name}: {': '.join(filter(None, (one.reason or one.state, one.message, one.ending)))}"
        for one in pod.containers
        if one.state != "running" and one.exit_code != 0
    ]
    warnings = [str(event) for event in events if event.warning and event.reason != "FailedScheduling"]
    evidence = [*states, *dict.fromkeys(warnings[-3:]), *(f"log: {line}" for line in log[-3:])]
    message = f"It has its node, and does not run: {pod.status}."
    fix = f"No lack of GPUs keeps it from a node. `kubectl -n {pod.namespace} describe pod {pod.name}` has more."
    if pod.cannot_pull:
        fix = "Check the image's name and tag, and the pull secret."
    elif re.search(r"no runtime for|RuntimeHandler|nvidia-container|CDI device", " ".join(evidence)):
        fix = f"The node's container runtime cannot give it the GPU. Run `gputui doctor {pod.node}`."
    quoted = "\n".join(map(_shortened, evidence))
    finding = Finding("error", "pod-not-running", message, node=pod.node, evidence=quoted, fix=fix)
    return Answer.of("other", pod.status, finding)


def _shortened(line: str) -> str:
    """A wrapped error ends with its cause."""
    start = _LONGEST_QUOTE // 4
    return line if len(line) <= _LONGEST_QUOTE else f"{line[:start]}…{line[start - _LONGEST_QUOTE :]}"


def _doubts(pod: Pod, view: NodeView) -> Iterator[Finding]:
    node = view.node
    for name in pod.requests:
        if not node.allocatable.get(name) or node.allocatable[name] < node.capacity.get(name, 0):
            message = f"Only {node.allocatable.get(name, 0)} {name} are healthy there, and its own may not be."
            fix = f"Run `gputui doctor {node.name}`."
            yield Finding("warning", "unhealthy", message, node=node.name, fix=fix, confidence="possible", where="host")
    for usage in view.usage:
        if usage.unit == "slots" and pod.requests.get(usage.resource, 0) > 1:
            message = f"Its {pod.requests[usage.resource]} {usage.resource} are slots. Several may be one card."
            yield Finding("warning", "slots-not-cards", message, node=node.name)
    if view.tone == "bad" and not any(usage.unhealthy for usage in view.usage):
        message, fix = f"Its node has a fault, which may touch it: {view.state}.", f"Run `gputui doctor {node.name}`."
        yield Finding("warning", "node-faulty", message, node=node.name, fix=fix, confidence="possible")


def lacking_runtime_class(pod: Pod, fleet: Fleet) -> Iterator[Finding]:
    """A plugin that names a runtime class may do so because that runtime is not the node's default."""
    view = fleet.views.get(pod.node)
    if not view or pod.runtime_class:
        return
    platform = platform_of(view.node)
    for server in view.pods:
        if not (server.runtime_class and vendors.only(server.plugin_vendor, pod.requests)):
            continue
        plugin = fleet.ownership.plugins.get(server.daemon_set)
        named_anyway = plugin and plugin.owner.kind.always_names_runtime_class
        if (plugin and plugin.adoption.uses_cdi) or (named_anyway and not (platform and platform.needs_runtime_class)):
            continue
        message = "It lacks the runtime class that the node's plugin has, so it may not see its GPU."
        fix = to_paste("If it does not, add to the pod's spec:", {"runtimeClassName": server.runtime_class})
        yield Finding("warning", "pod-runtime-class", message, fix=fix, confidence="possible", where="workload")
