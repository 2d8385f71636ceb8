"""Why a node has no GPUs: the chain from owner to health, followed to its first broken link."""

from collections.abc import Iterator
from dataclasses import replace

from gputui import vendors
from gputui.actions import symptoms
from gputui.actions.fleet import Fleet
from gputui.actions.inventory import hardware_of
from gputui.actions.nodeview import NodeView
from gputui.actions.owners import Owner, Plugin
from gputui.actions.witness import Witness
from gputui.model import accounting
from gputui.model.findings import Finding, Remedy
from gputui.model.objects import Pod
from gputui.model.placement import refusal
from gputui.model.platforms import platform_of
from gputui.model.setting import Setting, describe
from gputui.text import some


class Chain:
    def __init__(self, fleet: Fleet, view: NodeView, vendor: str, witness: Witness) -> None:
        self._fleet, self._view, self._witness = fleet, view, witness
        self._node, self._vendor = view.node, vendors.ALL[vendor]
        self._gpus = view.gpus.get(vendor)
        self._advertised = vendors.only(vendor, view.node.advertised)
        self._restart = Remedy("restart", vendor)

    def follow(self, owners: list[Owner]) -> Iterator[Finding]:
        staying = [owner for owner in owners if not owner.leaving]
        if not self._node.ready:
            yield Finding(
                "warning",
                "node-not-ready",
                "The node is not Ready, so its counts are old.",
                fix="Check its kubelet.",
                where="host",
            )
        elif len(staying) > 1:
            message = f"Several plugins serve the same GPUs: {', '.join(map(str, staying))}."
            yield Finding("error", "two-plugins", message, fix=f"Keep one. {staying[-1].off_switch}", where="cluster")
        elif staying and staying[0].kind == "dra":
            devices = sum(len(each.devices) for each in self._view.slices)
            yield Finding(
                "info",
                "dra",
                "The GPUs are managed by DRA, so none is allocatable; that is not a fault.",
                evidence=f"{devices} devices in ResourceSlices of {staying[0].name}",
            )
        elif not (self._fleet.snapshot.knows("daemonsets") and self._fleet.snapshot.knows("pods")):
            yield from self._without_sight()
        elif not staying:
            yield from self._without_owner()
        else:
            yield from self._served_by(staying[0])

    def _without_sight(self) -> Iterator[Finding]:
        if self._advertised:
            yield from self._health(None)
        elif self._view.is_gpu_node:
            message = "The node advertises no GPUs, and you may not list the pods or DaemonSets that would say why."
            yield Finding("warning", "no-gpus", message, fix="See docs/rbac.md.", confidence="possible")

    def _without_owner(self) -> Iterator[Finding]:
        assert self._gpus
        evidence, title = self._gpus.evidence, self._vendor.title
        for plugin in self._fleet.ownership.plugins.values():
            refused = refusal(plugin.daemon_set.pod_spec, self._node)
            if plugin.owner.vendor == self._vendor.name and refused and refused.by_taint:
                yield self._placement(plugin, refused.reason)
                return
        waiting = [pod for pod in self._fleet.snapshot.pending if vendors.only(self._vendor.name, pod.requests)]
        # An unused second GPU, or a CPU's own graphics, is no fault while nothing waits for it.
        spare = evidence.confidence == "possible" or bool(self._node.advertised)
        yield Finding(
            "info" if spare and not waiting else "error" if waiting and not spare else "warning",
            "no-plugin",
            f"The node seems to have {title} GPUs, and no plugin runs there.",
            evidence="; ".join(
                [*evidence.sources, *(f"{pod.key} is Pending: {pod.short_reason}" for pod in waiting[:1])]
            ),
            fix="Set the node up with `gputui setup`.",
            confidence=evidence.confidence,
            where="gputui",
            remedy=Remedy("setup", self._vendor.name),
        )

    def _placement(self, plugin: Plugin, reason: str) -> Finding:
        ours = plugin.owner.kind == "pool"
        return Finding(
            "error",
            "no-placement",
            f"The DaemonSet {plugin.daemon_set.key} puts no pod here: {reason}.",
            fix="Apply the pool again: it derives tolerations from the nodes." if ours else "Add the toleration.",
            where="gputui" if ours else "cluster",
            remedy=Remedy("change", self._vendor.name) if ours else None,
        )

    def _served_by(self, owner: Owner) -> Iterator[Finding]:
        plugins = self._fleet.ownership.plugins
        plugin = plugins.get(owner.daemon_set) or next(
            (each for each in plugins.values() if each.owner[:3] == owner[:3]), None
        )
        pod = next(
            (each for each in self._fleet.snapshot.plugin_pods(self._node.name, owner.vendor) if not each.terminating),
            None,
        )
        if pod:
            yield from self._running(pod, plugin)
        elif owner.kind == "host" and self._advertised:
            yield from self._health(None)
        elif owner.kind == "host":
            message = f"{owner.name} runs its own plugin, which advertises nothing."
            yield Finding("error", "host-plugin", message, fix="Read the plugin's journal on the node.", where="host")
        elif not plugin:
            message = f"The DaemonSet of {owner} is missing."
            yield Finding(
                "error",
                "no-daemonset",
                message,
                fix="Apply the pool again.",
                where="gputui",
                remedy=Remedy("change", owner.vendor),
            )
        elif refused := refusal(plugin.daemon_set.pod_spec, self._node):
            yield self._placement(plugin, refused.reason)
        else:
            yield symptoms.missing_pod(plugin.daemon_set, self._fleet.snapshot, self._witness)

    def _running(self, pod: Pod, plugin: Plugin | None) -> Iterator[Finding]:
        case = symptoms.Case(
            self._vendor, self._node, pod, plugin.daemon_set.pod_spec if plugin else None, self._witness
        )
        helpers = (each for each in self._view.pods if Setting.decode(each.annotations) and not each.plugin_vendor)
        broken_helper = next((each for each in helpers if not each.ready and not each.terminating), None)
        if not pod.ready:
            yield case.not_ready()
        elif not self._advertised:
            yield replace(case, pod=broken_helper).not_ready() if broken_helper else case.unregistered()
        else:
            yield from self._counts(pod, plugin)
            yield from self._health(pod)
            yield from self._workloads(pod, plugin)

    def _counts(self, pod: Pod, plugin: Plugin | None) -> Iterator[Finding]:
        capacity = {name: self._node.capacity.get(name, 0) for name in self._advertised}
        if leftovers := sorted(vendors.only(self._vendor.name, self._node.capacity).keys() - capacity.keys()):
            yield Finding(
                "info", "leftover-name", f"{some(leftovers)} at 0 is left over from an earlier setting, and harmless."
            )
        marked = Setting.decode(pod.annotations)
        asked = plugin.setting if plugin and not plugin.adoption.per_node else None
        hardware = hardware_of(self._fleet, self._view, self._vendor.name)
        if not marked and hardware.cards and not hardware.guess and asked and asked.layout != "mixed":
            hardware = hardware._replace(devices=None)  # for someone else's plugin, only the labels are a witness
        if plugin and asked and plugin.is_newer_than(pod) and not self._vendor.expect(asked, hardware).met_by(capacity):
            ours = plugin.owner.kind == "pool"
            yield Finding(
                "error",
                "not-restarted",
                f"The config asks for {asked}, but the plugin is older than that edit and reads it only at start.",
                evidence=f"advertises {describe(capacity)}; started {pod.started}; config edited {plugin.edited}",
                fix="Apply the pool again, which takes back a hand edit; or restart the plugin."
                if ours
                else "Restart the plugin on this node.",
                where="gputui",
                remedy=self._restart,
            )
        elif (setting := marked or asked) and not (expected := self._vendor.expect(setting, hardware)).met_by(capacity):
            yield Finding(
                "error" if marked else "warning",
                "wrong-count",
                f"The node has {describe(capacity)}; expected {expected}.",
                evidence=f"setting: {setting}; " + "; ".join(self._gpus.evidence.sources if self._gpus else ()),
                fix="Count the cards on the node. If they were changed on purpose, apply the pool with --recount.",
                confidence="likely",
                where="host",
            )

    def _health(self, pod: Pod | None) -> Iterator[Finding]:
        for usage in self._gpus.usage if self._gpus else ():
            if usage.unhealthy:
                lines = symptoms.matching(self._vendor.unhealthy_pattern, self._witness.log(pod)) if pod else ""
                yield Finding(
                    "error",
                    "unhealthy",
                    f"{usage.unhealthy} of {usage.capacity} {usage.resource} is marked unhealthy.",
                    evidence=lines or f"capacity {usage.capacity}, allocatable {usage.allocatable}",
                    fix="Check the card. A restart of the plugin clears the mark but does not test the card.",
                    where="host",
                    remedy=self._restart if pod else None,
                )

    def _workloads(self, plugin_pod: Pod, plugin: Plugin | None) -> Iterator[Finding]:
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
