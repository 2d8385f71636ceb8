"""Every node with its GPUs, their use and their owner: the numbers behind `status` and the monitor."""

import time
from collections import Counter
from collections.abc import Callable
from functools import cached_property

from gputui import vendors
from gputui.fleet import sharing
from gputui.fleet.nodeview import Gpus, NodeView, Usage
from gputui.fleet.owners import Owner, Ownership
from gputui.model import accounting
from gputui.model.evidence import Evidence
from gputui.model.findings import Confidence
from gputui.model.objects import DeviceSlice, Json, Node, Pod
from gputui.model.snapshot import Snapshot
from gputui.text import Tone
from gputui.vendors.base import Hardware
from gputui.vendors.detect import detect


class Fleet:
    """Pass the previous fleet, and only the nodes that changed are worked out again."""

    def __init__(
        self, snapshot: Snapshot, previous: "Fleet | None" = None, give_way: Callable[[], None] = lambda: None
    ) -> None:
        self.snapshot = snapshot
        self._basis: tuple[object, ...] = (
            snapshot.daemon_sets,
            snapshot.configs,
            snapshot.stored,
            snapshot.knows("pods"),
            snapshot.knows("daemonsets"),
        )
        reusable = previous if previous and previous._basis == self._basis else None
        self.ownership: Ownership = reusable.ownership if reusable else Ownership(snapshot)
        known = reusable.views if reusable else {}
        self.views: dict[str, NodeView] = {}
        for name, node in snapshot.nodes.items():
            pods, slices, view = (snapshot.pods_on(name), snapshot.slices_by_node.get(name, []), known.get(name))
            if not (view and view.node is node and view.pods == pods and view.slices == slices):
                give_way()
                view = self._view(node, pods, slices)
            self.views[name] = view

    @cached_property
    def gpu_nodes(self) -> list[NodeView]:
        return [view for view in self.views.values() if view.is_gpu_node]

    @cached_property
    def unserved(self) -> list[NodeView]:
        return [view for view in self.gpu_nodes if view.unserved]

    @property
    def hidden_kinds(self) -> list[str]:
        """What may not be listed, and matters. Few roles have ResourceSlices, and few clusters need them."""
        return sorted(self.snapshot.forbidden - (set() if self.unserved else {"resourceslices"}))

    @cached_property
    def totals(self) -> list[Usage]:
        """Per resource and unit, so that slices are never added to cards. Nodes that are not Ready add nothing."""
        groups: dict[tuple[str, str], list[Usage]] = {}
        for view in self.gpu_nodes:
            for gpus in view.gpus.values() if view.node.ready else ():
                for usage in gpus.usage:
                    if usage.served:
                        groups.setdefault(usage[:2], []).append(usage)
        known = self.snapshot.knows("pods")
        return [
            Usage(
                *key,
                sum(each.capacity for each in group),
                sum(each.allocatable for each in group),
                sum(each.used or 0 for each in group) if known else None,
                served=True,
            )
            for key, group in sorted(groups.items())
        ]

    @cached_property
    def by_namespace(self) -> list[tuple[str, Usage, int]]:
        """Namespace, what it holds of a resource in one unit, and in how many pods."""
        held: Counter[tuple[str, str, str]] = Counter()
        pods: Counter[tuple[str, str, str]] = Counter()
        for view in self.gpu_nodes:
            units = {usage.resource: usage.unit for gpus in view.gpus.values() for usage in gpus.usage}
            for pod in filter(accounting.holds_devices, view.pods):
                for resource, count in pod.requests.items():
                    key = (pod.namespace, resource, units.get(resource, "devices"))
                    held[key] += count
                    pods[key] += 1
        total = {usage[:2]: usage.allocatable for usage in self.totals}
        return [
            (key[0], Usage(key[1], key[2], total.get(key[1:], 0), total.get(key[1:], 0), count), pods[key])
            for key, count in sorted(held.items())
        ]

    def to_json(self) -> Json:
        pending = [
            {"namespace": pod.namespace, "name": pod.name, "resources": pod.requests, "reason": pod.reason}
            for pod in self.snapshot.pending
        ]
        return {
            "nodes": [self.views[name].to_json() for name in sorted(self.views)],
            "pending": pending,
            "totals": [{"resource": each.resource, "unit": each.unit, **each.to_json()} for each in self.totals],
            "forbidden": sorted(self.snapshot.forbidden),
        }

    def _view(self, node: Node, pods: list[Pod], slices: list[DeviceSlice]) -> NodeView:
        evidence = detect(node)
        owners = self.ownership.of(node, evidence, self.snapshot)
        for owner in owners:
            if owner.kind in ("pool", "dra") and owner.vendor not in evidence:
                confidence: Confidence = "certain" if owner.kind == "dra" else "possible"
                evidence = {**evidence, owner.vendor: Evidence(owner.vendor, confidence, (str(owner),))}
        used = accounting.used(pods) if self.snapshot.knows("pods") else None
        gpus = {name: self._gpus(node, each, pods, used) for name, each in evidence.items()}
        # A plugin that runs on every node does not own the ones without a GPU.
        serving = ", ".join(dict.fromkeys(str(owner) for owner in owners if owner.vendor in gpus))
        unknown = "?" if gpus and not self.snapshot.knows("daemonsets") else ""
        state, tone = _state(node, gpus, owners, slices, self.snapshot.knows("daemonsets"))
        words = " ".join(
            [node.name, *(each.model for each in gpus.values()), *node.capacity, serving, state, *node.addresses]
        )
        likely = bool(serving) or any(each.confidence != "possible" for each in evidence.values())
        return NodeView(node, pods, slices, gpus, owners, used, serving or unknown, state, tone, words.lower(), likely)

    def _gpus(self, node: Node, evidence: Evidence, pods: list[Pod], used: dict[str, int] | None) -> Gpus:
        vendor = vendors.ALL[evidence.vendor]
        capacity = vendors.only(vendor.name, node.capacity)
        pod = next((pod for pod in pods if pod.plugin_vendor == vendor.name and not pod.terminating), None)
        live = sharing.served(node, vendor.name, pod, time.time())
        setting, devices = sharing.in_effect(self.ownership, node, evidence, pod, live)
        hardware = Hardware(node, evidence, devices)
        whole = {name: vendor.are_cards(name.removesuffix(".shared"), hardware) for name in capacity}
        counted = sum(devices.counts.values()) if devices and all(whole[name] for name in live) else None

        def unit(name: str) -> str:
            if name.endswith(".shared") or (setting and setting.replicas_of(name) > 1):
                return "slots"
            if not whole[name]:
                return "partitions"
            return "cards" if setting or capacity[name] == evidence.cards else "devices"

        held = used or {}
        shown = [name for name in sorted(capacity) if name in live or held.get(name) or (capacity[name] and not live)]
        usage = tuple(
            Usage(
                name,
                unit(name),
                capacity[name],
                node.allocatable.get(name, 0),
                None if used is None else held.get(name, 0),
                name in live,
            )
            for name in shown
        )
        return Gpus(evidence, setting, devices, counted or evidence.cards, usage)


def _state(
    node: Node, gpus: dict[str, Gpus], owners: list[Owner], slices: list[DeviceSlice], sees_plugins: bool
) -> tuple[str, Tone]:
    problems = [] if node.ready else ["NotReady"]
    notes = []
    for name, each in gpus.items():
        if any(one.vendor == name for one in slices):
            notes.append("DRA")
        elif unhealthy := sum(usage.unhealthy for usage in each.usage):
            problems.append(f"{unhealthy} unhealthy")
        elif not any(usage.allocatable for usage in each.usage):
            if any(owner.vendor == name for owner in owners):
                problems.append("no GPUs")
            elif each.evidence.confidence != "possible":
                notes.append("no plugin" if sees_plugins else "no GPUs")
    notes += ["cordoned"] * node.cordoned
    notes += ["tainted"] * any(not taint.key.startswith("node.kubernetes.io/") for taint in node.taints)
    tone: Tone = "bad" if problems else "warn" if {"no plugin", "no GPUs", "cordoned"} & set(notes) else "good"
    return ", ".join(dict.fromkeys(problems + notes)) or "ok", tone
