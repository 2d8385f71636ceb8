"""Nodes whose running pods a change can harm, and what the plan does about them."""

from collections.abc import Iterator
from dataclasses import replace

from gputui import vendors
from gputui.fleet.fleet import Fleet
from gputui.fleet.nodeview import NodeView
from gputui.model.accounting import holds_devices
from gputui.model.busy import UNKNOWN_SETTING, Switch, WhenBusy
from gputui.model.findings import Finding
from gputui.model.plan import Forecast
from gputui.model.setting import Expected
from gputui.text import some

_HARM = "Pods hold GPUs here under device IDs that the change replaces, so a card can be given out twice."
_MPS_HARM = "Pods hold GPUs here, and the MPS daemon that starts or ends disturbs their work."
_MIG_HARM = "Pods hold GPUs here, and a new MIG layout destroys their devices or fails on them."
_THEN: dict[WhenBusy | None, str] = {
    None: "",
    "skip": " The node is skipped.",
    "wait": " The node is cordoned at its turn, until they have ended.",
    "drain": " The node is cordoned at its turn, and they are evicted.",
    "proceed": " The change goes ahead, and `gputui doctor` then names them.",
}


def switch_of(view: NodeView, vendor: str, new: Expected, fleet: Fleet, partitions: bool = False) -> Switch | None:
    """None where no pod that runs there, or starts before the node's turn, can come to harm."""
    gpus = view.gpus.get(vendor)
    capacity = {name: count for name, count in vendors.only(vendor, view.node.capacity).items() if count}
    old = gpus.setting if gpus else None
    if not old:  # no plugin tells, so only a count that stays as it is speaks for the same IDs
        old = new.setting if new.met_by(capacity) else UNKNOWN_SETTING
    switch = Switch(old, new, lambda resource: vendors.vendor_of(resource) == vendor, fleet.snapshot.booked, partitions)
    offered = vendors.only(vendor, view.node.advertised)
    return switch if partitions or (offered and switch.may_harm(offered)) or switch.endangered(view.pods) else None


def minding_pods(forecast: Forecast, view: NodeView, when_busy: WhenBusy | None) -> tuple[Forecast, list[Finding]]:
    pods = forecast.switch.endangered(view.pods) if forecast.switch else []
    if not (forecast.switch and pods):
        return forecast, []
    harm = _HARM if any(map(forecast.switch.mixes_up, pods)) else _MPS_HARM
    finding = Finding(
        "warning",
        "busy",
        harm + _THEN[when_busy],
        node=view.name,
        evidence=some(sorted(pod.key for pod in pods), 8),
        fix="" if when_busy else "Choose with --when-busy: skip, wait, drain or proceed. --yes alone proceeds.",
    )
    forecast = replace(forecast, busy=True, endangered=len(pods))
    if forecast.switch and forecast.switch.partitions:
        finding = _under_new_layout(finding, when_busy)
    if when_busy != "skip":
        return forecast, [finding]
    if forecast.must_switch:
        message = f"{harm} It cannot be skipped, since its present plugin is taken away."
        return forecast, [replace(finding, severity="error", message=message, fix="Choose wait, drain or proceed.")]
    # The pool's own pod stays only if the node gets the label that the new DaemonSet selects.
    return replace(forecast, step="skip", note="busy", can_wait=forecast.step != "restart"), [finding]


def _under_new_layout(finding: Finding, when_busy: WhenBusy | None) -> Finding:
    fix = "Choose with --when-busy: skip, wait or drain."
    if when_busy == "proceed":
        return replace(finding, severity="error", message=f"{_MIG_HARM} gputui does not proceed with that.", fix=fix)
    return replace(finding, message=_MIG_HARM + _THEN[when_busy], fix="" if when_busy else fix)


def with_holders(forecast: Forecast, vendor: str, fleet: Fleet) -> Forecast:
    pods = filter(holds_devices, fleet.snapshot.pods_on(forecast.node))
    holders = sum(bool(vendors.only(vendor, pod.requests)) for pod in pods)
    return replace(forecast, holders=holders) if holders else forecast


def left_cordoned(pool: str, fleet: Fleet) -> Iterator[str]:
    """By a run that was cut off."""
    for name, node in sorted(fleet.snapshot.nodes.items()):
        if node.cordoned_by == pool:
            yield name
