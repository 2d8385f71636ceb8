"""The chain's last links, for a plugin that has registered: its counts, its devices' health, and its workloads."""

import re
from collections.abc import Iterator

from gputui import vendors
from gputui.doctor.podreader import PodReader
from gputui.fleet import sharing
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
from gputui.vendors.base import Hardware, Vendor

_CAUSE_AND_MARK = 2  # log lines


class Registered:
    def __init__(self, fleet: Fleet, view: NodeView, vendor: Vendor, reader: PodReader) -> None:
        self._fleet, self._view, self._vendor, self._reader = fleet, view, vendor, reader
        self._node, self._gpus = view.node, view.gpus.get(vendor.name)
        self._restart = Remedy("restart", vendor.name)

    def counts(self, pod: Pod, plugin: Plugin | None) -> Iterator[Finding]:
        capacity = self._served(pod)
        if leftovers := sorted(vendors.only(self._vendor.name, self._node.capacity).keys() - capacity.keys()):
            message = f"{some(leftovers)} at 0 is left over from an earlier setting, and harmless."
            lingering = any(self._node.capacity[name] for name in leftovers)
            yield Finding("info", "leftover-name", message, confidence="likely" if lingering else "certain")
        marked = Setting.decode(pod.annotations)
        asked = plugin.setting_on(self._node) if plugin else None
        hardware = self._hardware(marked, asked)
        awaits_turn = bool(marked and plugin and self._keeps_earlier_revision(pod, plugin))
        if awaits_turn:
            message = f"The plugin still runs an earlier revision of its pool: {marked}."
            fix = "Apply the pool again, when the node is free or with --when-busy; or undo the change."
            remedy = Remedy("change", self._vendor.name)
            yield Finding("warning", "awaits-turn", message, fix=fix, where="gputui", remedy=remedy)
        was_edited = plugin and plugin.is_newer_than(pod) and not awaits_turn
        if plugin and asked and was_edited and (sure := self._runs_old_config(marked, asked, hardware, capacity)):
            yield self._not_restarted(pod, plugin, asked, sure)
        elif setting := marked or self._believable(asked):
            expected = self._vendor.expect(setting, hardware)
            if not expected.met_by(capacity):
                yield self._wrong_count(capacity, expected, is_pools=bool(marked))

    def _keeps_earlier_revision(self, pod: Pod, plugin: Plugin) -> bool:
        is_earlier = plugin.owner.kind.is_pool and not plugin.has_made(pod)
        return is_earlier and not self._fleet.ownership.config_changed_since(pod)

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
            )

    def _hardware(self, marked: Setting | None, asked: Setting | None) -> Hardware:
        """Someone else's plugin is held to a labeller's count, since its own would only agree with itself."""
        hardware = self._fleet.hardware(self._view, self._vendor.name)
        labels_count = bool(hardware.cards) and not hardware.guess
        if not marked and labels_count and asked and asked.layout != "mixed":
            return hardware._replace(devices=None)
        return hardware

    def _runs_old_config(
        self, marked: Setting | None, asked: Setting, hardware: Hardware, capacity: Counts
    ) -> Confidence | None:
        """For a pod that is older than its config's last edit: how sure it is that the edit is not in effect."""
        if not self._vendor.expect(asked, hardware).met_by(capacity):
            return "certain"
        # The config says ×4, and 8 slots would fit 2 cards; but the instance type has 8, so it runs whole.
        in_effect = self._gpus.setting if self._gpus else None
        if not marked and in_effect and asked.replicas > 1 and in_effect.replicas != asked.replicas:
            return "likely"
        return None

    def _believable(self, asked: Setting | None) -> Setting | None:
        """A manifest without sharing proves none: GKE's plugin and HAMi share by means that gputui does not read."""
        in_effect = self._gpus.setting if self._gpus else None
        if asked and asked.replicas == 1 and (not in_effect or in_effect.replicas > 1):
            return None
        return asked

    def _wrong_count(self, capacity: Counts, expected: Expected, is_pools: bool) -> Finding:
        remark = "apply the pool with --recount" if is_pools else "restart whatever labels the node"
        sources = self._gpus.evidence.sources if self._gpus else ()
        return Finding(
            "error" if is_pools else "warning",
            "wrong-count",
            f"The node has {describe(capacity)}; expected {expected}.",
            evidence=f"setting: {expected.setting}; {'; '.join(sources)}",
            fix=f"Count the cards on the node. If they were changed on purpose, {remark}.",
            confidence="likely",
            where="host",
        )

    def health(self, pod: Pod | None) -> Iterator[Finding]:
        for name, capacity in self._served(pod).items():
            if (allocatable := self._node.allocatable.get(name, 0)) < capacity:
                log = self._reader.log(pod) if pod else ()
                telling = [line.strip() for line in log if re.search(self._vendor.unhealthy_pattern, line)]
                yield Finding(
                    "error",
                    "unhealthy",
                    f"{capacity - allocatable} of {capacity} {name} is marked unhealthy.",
                    evidence="\n".join(telling[-_CAUSE_AND_MARK:]) or f"capacity {capacity}, allocatable {allocatable}",
                    fix="Check the card. A restart of the plugin clears the mark but does not test the card.",
                    where="host",
                    remedy=self._restart if pod else None,
                )

    def workloads(self, plugin_pod: Pod, plugin: Plugin | None) -> Iterator[Finding]:
        if not plugin_pod.runtime_class or (plugin and plugin.adoption.uses_cdi):
            return
        platform = platform_of(self._node)
        named_anyway = plugin and plugin.owner.kind.always_names_runtime_class
        needed = (platform and platform.needs_runtime_class) or not named_anyway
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
        )
