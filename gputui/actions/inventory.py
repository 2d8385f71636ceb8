"""Which device count to hold a node to, when the node, the pool's record and the labels disagree."""

from gputui import vendors
from gputui.actions.fleet import Fleet
from gputui.actions.nodeview import NodeView
from gputui.model.record import Record
from gputui.model.setting import Devices
from gputui.vendors.base import Hardware


def hardware_of(
    fleet: Fleet, view: NodeView, vendor: str, config_drifted: bool = False, recount: bool = False
) -> Hardware:
    gpus = view.gpus.get(vendor)
    evidence, live = (gpus.evidence, gpus.devices) if gpus else (None, None)
    hardware = Hardware(view.node, evidence, None if config_drifted else live)
    records = (fleet.snapshot.records[name] for name, pool in fleet.ownership.pools.items() if pool.vendor == vendor)
    record = next((each for each in records if view.name in each.devices), None)
    if not record or recount or (hardware.devices and _overrules(hardware, hardware.devices, record, vendor)):
        return hardware
    return hardware._replace(devices=record.devices[view.name])


def _overrules(hardware: Hardware, live: Devices, record: Record, vendor: str) -> bool:
    """Cards may be added and partitions redrawn. A card that went missing must not become the new normal."""
    total = sum(live.counts.values())
    whole_cards = all(vendors.ALL[vendor].are_cards(name, hardware) for name in live.counts)
    if whole_cards and total == hardware.cards and not hardware.guess:
        return True
    if record.current.state != "verified":  # the count may be a stale one from the setting before
        return False
    return not whole_cards or total >= sum(record.devices[hardware.node.name].counts.values())
