"""Which device count to hold a node to, when the node, the pool's record and the labels disagree."""

from gputui import vendors
from gputui.fleet.fleet import Fleet
from gputui.fleet.nodeview import NodeView
from gputui.model.setting import Devices, Setting
from gputui.vendors.base import Hardware, Vendor


def hardware_of(
    fleet: Fleet, view: NodeView, vendor: str, config_drifted: bool = False, recount: bool = False
) -> Hardware:
    gpus = view.gpus.get(vendor)
    evidence, live = (gpus.evidence, gpus.devices) if gpus else (None, None)
    hardware = Hardware(view.node, evidence, None if config_drifted else live)
    records = (fleet.snapshot.records[name] for name, pool in fleet.ownership.pools.items() if pool.vendor == vendor)
    record = next((each for each in records if each.devices_of(view.node)), None)
    recorded = record.devices_of(view.node) if record else None
    if not (record and recorded) or recount:
        return hardware
    if hardware.devices:
        # Otherwise the count may come from another setting than the one that the pod is marked with.
        settled = record.current.state == "verified" and not any(map(fleet.ownership.config_changed_since, view.pods))
        if _labels_agree(vendors.ALL[vendor], hardware, hardware.devices) or (
            settled and not _lost_some(hardware.devices, recorded)
        ):
            return hardware
    return hardware._replace(devices=recorded)


def _labels_agree(vendor: Vendor, hardware: Hardware, live: Devices) -> bool:
    if hardware.guess:
        return False
    if all(vendor.are_cards(name, hardware) for name in live.counts):
        return sum(live.counts.values()) == hardware.cards
    labelled = vendor.expect(Setting(layout=live.layout), hardware._replace(devices=None)).devices
    counted = {name: count for name, count in labelled.items() if count}
    return bool(counted) and counted.items() <= live.counts.items() and live.counts.keys() <= labelled.keys()


def _lost_some(live: Devices, recorded: Devices) -> bool:
    """Cards may be added and partitions redrawn. A card that went missing must not become the new normal."""
    return live.counts.keys() <= recorded.counts.keys() and sum(live.counts.values()) < sum(recorded.counts.values())
