"""Working out one node's view from a snapshot."""

from gputui import vendors
from gputui.fleet import sharing
from gputui.fleet.cardcount import count_cards
from gputui.fleet.nodeview import Gpus, Held, NodeView, Usage
from gputui.fleet.owners import Ownership
from gputui.fleet.state import state_of
from gputui.model import accounting
from gputui.model.evidence import Evidence
from gputui.model.objects import Counts, Node
from gputui.model.setting import SHARED_SUFFIX, Setting
from gputui.model.snapshot import Snapshot
from gputui.vendors.base import Hardware, Vendor
from gputui.vendors.detect import detect


def view_node(node: Node, snapshot: Snapshot, ownership: Ownership) -> NodeView:
    pods, slices = snapshot.pods_on(node.name), snapshot.slices_by_node.get(node.name, [])
    evidence = detect(node)
    owners = ownership.of(node, evidence, snapshot)
    for owner in owners:
        if owner.kind.gpu_evidence and owner.vendor not in evidence:
            evidence = {**evidence, owner.vendor: Evidence(owner.vendor, owner.kind.gpu_evidence, (str(owner),))}
    used = accounting.used(pods) if snapshot.knows("pods") else None
    gpus = {vendor: _gpus(node, found, used, snapshot, ownership) for vendor, found in evidence.items()}
    # A plugin that runs on every node does not own the ones without a GPU.
    served_by = ", ".join(dict.fromkeys(str(owner) for owner in owners if owner.vendor in gpus))
    state = state_of(node, gpus, owners, snapshot, ownership)
    words = [
        node.name,
        *(found.model for found in gpus.values()),
        *node.capacity,
        served_by,
        state.text,
        *node.addresses,
    ]
    return NodeView(
        node=node,
        pods=pods,
        slices=slices,
        gpus=gpus,
        owners=owners,
        used=used,
        holdings=[Held(pod, pod.requests) for pod in pods if accounting.holds_devices(pod)],
        served_by=served_by,
        owner_unknown=bool(gpus) and not served_by and not snapshot.knows("daemonsets"),
        state=state.text,
        tone=state.tone,
        words=" ".join(words).lower(),
        is_gpu_node=bool(served_by) or any(found.confidence != "possible" for found in evidence.values()),
    )


def _gpus(node: Node, evidence: Evidence, used: Counts | None, snapshot: Snapshot, ownership: Ownership) -> Gpus:
    vendor = vendors.ALL[evidence.vendor]
    pod = snapshot.plugin_pod(node.name, vendor.name)
    served = sharing.served(node, vendor.name, pod, snapshot.taken_at)
    setting, devices = sharing.in_effect(ownership, node, evidence, pod, served)
    hardware = Hardware(node, evidence, devices)
    usage = []
    for name, capacity in sorted(vendors.only(vendor.name, node.capacity).items()):
        held = None if used is None else used.get(name, 0)
        if name in served or held or (capacity and not served):
            unit = _unit(vendor, name, setting, hardware)
            usage.append(Usage(name, unit, capacity, node.allocatable.get(name, 0), held, served=name in served))
    count = count_cards(vendor.name, node, evidence, devices, slices=snapshot.slices_by_node.get(node.name, ()))
    return Gpus(evidence, setting, count, tuple(usage))


def _unit(vendor: Vendor, resource: str, setting: Setting | None, hardware: Hardware) -> str:
    if resource.endswith(SHARED_SUFFIX) or (setting and setting.replicas_of(resource) > 1):
        return "slots"
    if not vendor.are_cards(resource, hardware):
        return "partitions"
    if setting or hardware.node.capacity[resource] == hardware.cards:
        return "cards"
    return "devices"
