"""A node whose GPUs a DRA driver serves."""

from collections.abc import Iterator

from gputui.doctor import patience
from gputui.doctor.reader import Reader
from gputui.doctor.stack import Stack
from gputui.doctor.telling import most_telling
from gputui.fleet.nodeview import NodeView
from gputui.model.findings import Finding, Remedy
from gputui.model.objects import Node
from gputui.text import plural, some


def nothing_published(node: Node, stack: Stack, reader: Reader) -> Finding:
    pod = next(iter(stack.pods("DRA driver")), None)
    if pod and not pod.ready:
        return stack.examine(pod)
    if pod and patience.within(patience.A_MOMENT, reader.age(pod), node, reader):
        return Finding("info", "starting", "The DRA driver has just started.", link="DRA driver")
    if pod and (known := stack.logged(pod)):
        return known
    return Finding(
        "error",
        "dra-empty",
        "The DRA driver publishes no GPU of this node.",
        evidence=f"{pod.key}\n{most_telling(reader.log(pod))}".strip() if pod else "its ResourceSlices are empty",
        fix="It looks for cards only at its start, so once `nvidia-smi` works on the node, delete its pod. Otherwise "
        "check the chart's values: that GPUs are enabled, and the driver's root.",
        confidence="likely",
        where="cluster",
        link="DRA driver",
    )


def faults_of(view: NodeView) -> Iterator[Finding]:
    if tainted := [use for use in view.devices if use.device.taints]:
        yield Finding(
            "error",
            "unhealthy",
            f"New claims cannot have {plural(len(tainted), 'tainted device')}.",
            evidence=some(f"{use.id.name}: {some(map(str, use.device.taints))}" for use in tainted),
            fix="If the driver has set that taint, check the card.",
            where="host",
            remedy=Remedy("cordon"),
            link="cards",
        )
    if orphans := [use for use in view.devices if use.state == "orphaned"]:
        yield Finding(
            "warning",
            "dra-orphans",
            "Claims hold devices that the driver no longer publishes.",
            evidence=some(f"{use.id.name}: {some(claim.key for claim in use.claims)}" for use in orphans),
            fix="Check whether a card is gone, and restart the pods of those claims.",
            where="workload",
            link="cards",
        )
