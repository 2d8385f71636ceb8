"""A node's STATE in the table."""

from gputui.fleet.nodeview import Gpus
from gputui.fleet.plugins import Owner
from gputui.model.dra import DeviceSlice
from gputui.model.objects import Node
from gputui.text import Line, Tone

_WORST_FIRST: tuple[Tone, ...] = ("bad", "warn")


def state_of(
    node: Node, gpus: dict[str, Gpus], owners: list[Owner], slices: list[DeviceSlice], sees_plugins: bool
) -> Line:
    remarks = [] if node.ready else [Line("NotReady", "bad")]
    remarks += filter(None, (_remark(found, owners, slices, sees_plugins) for found in gpus.values()))
    if node.cordoned:
        remarks.append(Line("cordoned", "warn"))
    if any(not taint.key.startswith("node.kubernetes.io/") for taint in node.taints):
        remarks.append(Line("tainted", "good"))
    remarks.sort(key=lambda remark: remark.tone != "bad")
    tones = {remark.tone for remark in remarks}
    tone: Tone = next((tone for tone in _WORST_FIRST if tone in tones), "good")
    return Line(", ".join(dict.fromkeys(remark.text for remark in remarks)) or "ok", tone)


def _remark(gpus: Gpus, owners: list[Owner], slices: list[DeviceSlice], sees_plugins: bool) -> Line | None:
    if any(devices.vendor == gpus.vendor for devices in slices):
        return Line("DRA", "good")
    if unhealthy := sum(usage.unhealthy for usage in gpus.usage):
        return Line(f"{unhealthy} unhealthy", "bad")
    if any(usage.allocatable for usage in gpus.usage):
        return None
    if any(owner.vendor == gpus.vendor for owner in owners):
        return Line("no GPUs", "bad")
    if gpus.evidence.confidence == "possible":
        return None
    return Line("no plugin" if sees_plugins else "no GPUs", "warn")
