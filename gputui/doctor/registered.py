"""The chain's last links, for a plugin that has registered: its counts, its devices' health, and its workloads."""

import math
from collections.abc import Iterator

from gputui import vendors
from gputui.doctor import cards, patience
from gputui.doctor.perfleet import once_per_fleet
from gputui.doctor.reader import Reader
from gputui.doctor.telling import matching
from gputui.fleet import faults, sharing
from gputui.fleet.fleet import Fleet
from gputui.fleet.nodeview import NodeView
from gputui.fleet.plugins import Plugin
from gputui.model import accounting
from gputui.model.busy import ids_differ
from gputui.model.findings import Confidence, Finding, Remedy
from gputui.model.objects import Counts, Pod
from gputui.model.platforms import platform_of
from gputui.model.setting import Expected, Setting, describe
from gputui.text import some
from gputui.vendors import blindness
from gputui.vendors.base import Vendor
from gputui.vendors.nvidia.schedulers import VOLCANO_MEMORY


class Registered:
    def __init__(self, fleet: Fleet, view: NodeView, vendor: Vendor, reader: Reader) -> None:
        self._fleet, self._view, self._vendor, self._reader = fleet, view, vendor, reader
        self._node, self._gpus = view.node, view.gpus.get(vendor.name)
        self._restart = Remedy("restart", vendor.name)

    def counts(self, pod: Pod, plugin: Plugin | None) -> Iterator[Finding]:
        capacity = self._served(pod)
        if leftovers := sorted(vendors.only(self._vendor.name, self._node.capacity).keys() - capacity.keys()):
            yield self._left_over(leftovers, capacity)
        expectation, marked = self._fleet.expectation(self._view, self._vendor.name), Setting.decode(pod.annotations)
        if expectation.awaits_turn(pod):
            message = f"The plugin still runs an earlier revision of its pool: {marked}."
            fix = "Apply the pool again, when the node is free or with --when-busy; or undo the change."
            remedy = Remedy("change", self._vendor.name)
            yield Finding("warning", "awaits-turn", message, fix=fix, where="gputui", remedy=remedy)
        miscount = expectation.miscount(pod, capacity)
        if miscount and plugin and miscount.stale_config:
            yield self._not_restarted(pod, plugin, miscount.expected.setting, miscount.confidence)
        elif miscount and self._is_settling(pod):
            yield Finding("info", "starting", "The plugin has a new setting, and the kubelet has yet to report.")
        elif miscount:
            yield self._wrong_count(capacity, miscount.expected, is_pools=bool(marked))
        if self._vendor.name == "nvidia" and faults.lacks_vgpu_memory(self._node):
            message = f"{VOLCANO_MEMORY} is 0, so no pod that asks for GPU memory is scheduled."
            fix = "Each MiB is a device, and the kubelet refuses so long a list. Raise the plugin's gpuMemoryFactor."
            yield Finding("error", "vgpu-memory", message, fix=fix, confidence="likely", where="cluster", link="count")

    def _left_over(self, names: list[str], served: Counts) -> Finding:
        confidence: Confidence = "likely" if any(self._node.capacity[name] for name in names) else "certain"
        askers = _pending_by_resource(self._fleet)
        if not (wanted := [name for name in names if name in askers]):
            message = f"{some(names)} at 0 is left over from an earlier setting, and harmless."
            return Finding("info", "leftover-name", message, confidence=confidence)
        return Finding(
            "info" if _offered(self._fleet).issuperset(wanted) else "warning",
            "leftover-name",
            f"Pending pods ask for {some(wanted)}, which is at 0 here: it is left over from an earlier setting.",
            evidence=some(key for name in wanted for key in askers[name]),
            fix=f"Let them ask for {some(sorted(served))}, or bring the earlier setting back.",
            confidence=confidence,
            where="workload",
            link="workloads",
        )

    def _is_settling(self, pod: Pod) -> bool:
        """The old count stands for a moment after a restart, or after a label has picked another config."""
        label = self._vendor.config_label
        stood = self._reader.since_written(self._node, label) if label in self._node.labels else math.inf
        is_relabelled = patience.within(patience.A_REPORT, stood, self._node, self._reader)
        return is_relabelled or (self._reader.just_started(pod, self._node) and not self._is_short_of_cards())

    def _is_short_of_cards(self) -> bool:
        """No setting makes 7 of 8 cards."""
        gpus = self._gpus
        return bool(gpus and gpus.evidence.cards and sum(usage.capacity for usage in gpus.usage) < gpus.evidence.cards)

    def shared_cards(self) -> Iterator[Finding]:
        """Pods that held their GPUs through a change of device IDs."""
        setting, booked = self._gpus and self._gpus.setting, self._fleet.snapshot.booked
        if not (setting and booked):
            return
        now = self._vendor.expect(setting, self._fleet.hardware(self._view, self._vendor.name))
        older = [
            pod.key
            for pod in filter(accounting.holds_devices, self._view.pods)
            if pod.uid in booked
            and any(ids_differ(booked[pod.uid], now, name) for name in vendors.only(self._vendor.name, pod.requests))
        ]
        if older:
            yield Finding(
                "warning",
                "shared-card",
                "Pods got their GPUs under an earlier setting, so the kubelet takes those cards for free.",
                evidence=some(sorted(older), 8),
                fix="Restart these pods. Until then, cordon the node, or a new pod may get the same card.",
                where="workload",
                link="workloads",
            )

    def _wrong_count(self, capacity: Counts, expected: Expected, is_pools: bool) -> Finding:
        remark = "apply the pool with --recount" if is_pools else "restart whatever labels the node"
        sources = self._gpus.evidence.sources if self._gpus else ()
        return Finding(
            "error",
            "wrong-count",
            f"The node has {describe(capacity)}; expected {expected}.",
            evidence=f"setting: {expected.setting}; {'; '.join(sources)}",
            fix=f"Count the cards on the node. If they were changed on purpose, {remark}.",
            confidence="likely",
            where="host",
            link="count",
        )

    def health(self, pod: Pod | None) -> Iterator[Finding]:
        for name, capacity in self._served(pod).items():
            if self._node.allocatable.get(name, 0) < capacity:
                replicas = self._gpus.setting.replicas_of(name) if self._gpus and self._gpus.setting else 1
                log = self._reader.log(pod) if pod else None
                yield from cards.marked(self._vendor, name, capacity, self._node, replicas, log)

    def workloads(self, plugin_pod: Pod, plugin: Plugin | None) -> Iterator[Finding]:
        if not plugin_pod.runtime_class or (plugin and plugin.adoption.uses_cdi):
            return
        platform = platform_of(self._node)
        named_anyway = plugin and plugin.owner.kind.always_names_runtime_class
        needed = (platform and platform.needs_runtime_class) or not named_anyway
        for pod in filter(accounting.holds_devices, self._view.pods):
            if vendors.only(self._vendor.name, pod.requests) and not pod.runtime_class:
                blind = matching(blindness.MAY_LACK_DRIVER, self._reader.log(pod)) if faults.fails(pod) else ""
                evidence = f"{plugin_pod.key} has runtimeClassName: {plugin_pod.runtime_class}"
                yield Finding(
                    "warning" if needed or blind else "info",
                    "pod-runtime-class",
                    f"{pod.key} holds a GPU but lacks the runtime class that the plugin needed, so it may not see it.",
                    evidence=f"{evidence}\n{pod.key}: {blind}" if blind else evidence,
                    fix=f"Add `runtimeClassName: {plugin_pod.runtime_class}` to the pod's spec.",
                    confidence="likely",
                    where="workload",
                    link="workloads",
                )

    def _served(self, pod: Pod | None) -> Counts:
        def is_marked_unhealthy(resource: str) -> bool:
            log = self._reader.log(pod) if pod else ()
            return any(self._vendor.logs_as_unhealthy(resource, line) for line in log)

        return sharing.served(self._node, self._vendor.name, pod, self._fleet.snapshot.taken_at, is_marked_unhealthy)

    def _not_restarted(self, pod: Pod, plugin: Plugin, asked: Setting, confidence: Confidence) -> Finding:
        advertised = describe(self._served(pod))
        return Finding(
            "error",
            "not-restarted",
            f"The config asks for {asked}, but the plugin is older than that edit and reads it only at start.",
            evidence=f"advertises {advertised}; started {pod.started}; config edited {plugin.edited}",
            fix="Apply the pool again, which takes back a hand edit; or restart the plugin."
            if plugin.owner.kind.is_pool
            else "Restart the plugin on this node.",
            confidence=confidence,
            where="gputui",
            remedy=self._restart,
            link="count",
        )


@once_per_fleet
def _pending_by_resource(fleet: Fleet) -> dict[str, list[str]]:
    askers: dict[str, list[str]] = {}
    for pod in fleet.snapshot.pending:
        for name in pod.requests:
            askers.setdefault(name, []).append(pod.key)
    return askers


@once_per_fleet
def _offered(fleet: Fleet) -> set[str]:
    return {name for view in fleet.gpu_nodes for name in view.node.advertised}
