"""The chain's last links, for a plugin that has registered: its counts, its devices' health, and its workloads."""

from collections.abc import Iterator

from gputui import vendors
from gputui.doctor.podreader import PodReader
from gputui.doctor.symptoms import matching
from gputui.fleet.cardcount import hardware_of
from gputui.fleet.fleet import Fleet
from gputui.fleet.nodeview import NodeView
from gputui.fleet.owners import Plugin
from gputui.model import accounting
from gputui.model.findings import Confidence, Finding, Remedy
from gputui.model.objects import Counts, Pod
from gputui.model.platforms import platform_of
from gputui.model.setting import Setting, describe
from gputui.text import some
from gputui.vendors.base import Vendor


class Registered:
    def __init__(self, fleet: Fleet, view: NodeView, vendor: Vendor, reader: PodReader) -> None:
        self._fleet, self._view, self._vendor, self._reader = fleet, view, vendor, reader
        self._node, self._gpus = view.node, view.gpus.get(vendor.name)
        self._restart = Remedy("restart", vendor.name)

    def counts(self, pod: Pod, plugin: Plugin | None) -> Iterator[Finding]:
        capacity, gpus = self._registered(pod), self._gpus
        if leftovers := sorted(vendors.only(self._vendor.name, self._node.capacity).keys() - capacity.keys()):
            message = f"{some(leftovers)} at 0 is left over from an earlier setting, and harmless."
            lingering = any(self._node.capacity[name] for name in leftovers)
            yield Finding("info", "leftover-name", message, confidence="likely" if lingering else "certain")
        marked, asked = Setting.decode(pod.annotations), plugin.setting_on(self._node) if plugin else None
        hardware = hardware_of(self._fleet, self._view, self._vendor.name)
        if not marked and hardware.cards and not hardware.guess and asked and asked.layout != "mixed":
            hardware = hardware._replace(devices=None)  # for someone else's plugin, only the labels count
        in_effect = gpus.setting if gpus else None
        if plugin and asked and plugin.is_newer_than(pod):
            if not self._vendor.expect(asked, hardware).met_by(capacity):
                yield self._not_restarted(pod, plugin, asked, "certain")
                return
            if not marked and in_effect and asked.replicas > 1 and in_effect.replicas != asked.replicas:
                yield self._not_restarted(pod, plugin, asked, "likely")  # by the instance type's count
                return
        shares_unseen = not marked and asked and asked.replicas == 1 and (not in_effect or in_effect.replicas > 1)
        setting = None if shares_unseen else marked or asked
        if setting and not (expected := self._vendor.expect(setting, hardware)).met_by(capacity):
            remark = "apply the pool with --recount" if marked else "restart whatever labels the node"
            yield Finding(
                "error" if marked else "warning",
                "wrong-count",
                f"The node has {describe(capacity)}; expected {expected}.",
                evidence=f"setting: {setting}; " + "; ".join(gpus.evidence.sources if gpus else ()),
                fix=f"Count the cards on the node. If they were changed on purpose, {remark}.",
                confidence="likely",
                where="host",
            )

    def health(self, pod: Pod | None) -> Iterator[Finding]:
        for name, capacity in self._registered(pod).items():
            if (allocatable := self._node.allocatable.get(name, 0)) < capacity:
                line = matching(self._vendor.unhealthy_pattern, self._reader.log(pod)) if pod else ""
                yield Finding(
                    "error",
                    "unhealthy",
                    f"{capacity - allocatable} of {capacity} {name} is marked unhealthy.",
                    evidence=line or f"capacity {capacity}, allocatable {allocatable}",
                    fix="Check the card. A restart of the plugin clears the mark but does not test the card.",
                    where="host",
                    remedy=self._restart if pod else None,
                )

    def workloads(self, plugin_pod: Pod, plugin: Plugin | None) -> Iterator[Finding]:
        if not plugin_pod.runtime_class or (plugin and plugin.adoption.uses_cdi):
            return
        platform = platform_of(self._node)
        # An operator names the class on its own pods even where that runtime is the default.
        needed = (platform and platform.needs_runtime_class) or not (plugin and plugin.owner.kind == "operator")
        for pod in filter(accounting.holds_devices, self._view.pods):
            if vendors.only(self._vendor.name, pod.requests) and not pod.runtime_class:
                yield Finding(
                    "warning" if needed else "info",
                    "pod-runtime-class",
                    f"{pod.key} holds a GPU but lacks the runtime class that the plugin needed, so it may not see it.",
                    evidence=f"{plugin_pod.key} has runtimeClassName: {plugin_pod.runtime_class}",
                    fix=f"Add `runtimeClassName: {plugin_pod.runtime_class}` to the pod's spec.",
                    confidence="likely",
                    where="workload",
                )

    def _registered(self, pod: Pod | None) -> Counts:
        """The capacity of each name that the plugin serves. With nothing allocatable, its log may show that it does."""
        served = {each.resource for each in self._gpus.usage if each.served} if self._gpus else set()
        return {
            name: count
            for name, count in vendors.only(self._vendor.name, self._node.capacity).items()
            if name in served
            or (count and pod and any(self._vendor.logs_as_unhealthy(name, line) for line in self._reader.log(pod)))
        }

    def _not_restarted(self, pod: Pod, plugin: Plugin, asked: Setting, confidence: Confidence) -> Finding:
        advertised = describe(self._registered(pod))
        return Finding(
            "error",
            "not-restarted",
            f"The config asks for {asked}, but the plugin is older than that edit and reads it only at start.",
            evidence=f"advertises {advertised}; started {pod.started}; config edited {plugin.edited}",
            fix="Apply the pool again, which takes back a hand edit; or restart the plugin."
            if plugin.owner.kind == "pool"
            else "Restart the plugin on this node.",
            confidence=confidence,
            where="gputui",
            remedy=self._restart,
        )
