"""Why a node has no GPUs: the chain from owner to health, followed to its first broken link."""

from collections.abc import Iterator
from dataclasses import replace

from gputui import vendors
from gputui.doctor import symptoms
from gputui.doctor.podreader import PodReader
from gputui.doctor.registered import Registered
from gputui.fleet.fleet import Fleet
from gputui.fleet.nodeview import NodeView
from gputui.fleet.owners import Owner, Plugin
from gputui.model.findings import Finding, Remedy
from gputui.model.objects import Pod
from gputui.model.placement import Refusal
from gputui.model.setting import Setting
from gputui.vendors import refusal


class NodeCheck:
    def __init__(self, fleet: Fleet, view: NodeView, vendor: str, reader: PodReader) -> None:
        self._fleet, self._view, self._reader = fleet, view, reader
        self._node, self._vendor = view.node, vendors.ALL[vendor]
        self._gpus = view.gpus.get(vendor)
        self._advertised = vendors.only(vendor, view.node.advertised)
        self._checks = Registered(fleet, view, self._vendor, reader)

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
            yield from self._checks.health(None)
        elif self._view.is_gpu_node:
            message = "The node advertises no GPUs, and you may not list the pods or DaemonSets that would say why."
            yield Finding("warning", "no-gpus", message, fix="See docs/rbac.md.", confidence="possible")

    def _without_owner(self) -> Iterator[Finding]:
        assert self._gpus
        evidence, title, snapshot = self._gpus.evidence, self._vendor.title, self._fleet.snapshot
        if not self._node.runs_linux:
            yield Finding("info", "not-linux", f"The node seems to have {title} GPUs, but the plugin needs Linux.")
            return
        waiting = [pod for pod in snapshot.pending if vendors.only(self._vendor.name, pod.requests)]
        # An unused second GPU, or a CPU's own graphics, is no fault while nothing waits for it.
        spare = evidence.confidence == "possible" or bool(self._node.advertised)
        elsewhere = []
        for key, plugin in self._fleet.ownership.plugins.items():
            refused = refusal(plugin.daemon_set.pod_spec, self._node)
            if plugin.owner.vendor != self._vendor.name or not refused:
                continue
            foreign = plugin.owner.kind != "pool"
            selected = [self._node.labels.get(label) for label in plugin.daemon_set.pod_spec.get("nodeSelector", ())]
            opted_out = plugin.owner.kind == "cloud" or "false" in selected
            lands_nowhere = foreign and not opted_out and key not in snapshot.daemon_sets_with_pods
            if not spare and (refused.by_taint or lands_nowhere):
                yield self._placement(plugin, refused)
                return
            elsewhere += [f"{key} leaves it out: {refused.reason}"] * foreign
        pending = [f"{pod.key} is Pending: {pod.short_reason}" for pod in waiting[:1]]
        yield Finding(
            "info" if spare and not waiting else "error" if waiting and not spare else "warning",
            "no-plugin",
            f"The node seems to have {title} GPUs, and no plugin runs there.",
            evidence="; ".join([*evidence.sources, *elsewhere[:1], *pending]),
            fix="Set the node up with `gputui setup`.",
            confidence=evidence.confidence,
            where="gputui",
            remedy=Remedy("setup", self._vendor.name),
        )

    def _placement(self, plugin: Plugin, refused: Refusal) -> Finding:
        message = f"The DaemonSet {plugin.daemon_set.key} puts no pod here: {refused.reason}."
        if refused.passing:
            return Finding("info", "no-placement", message, fix="That passes by itself. If it lasts, see what set it.")
        if plugin.owner.kind == "pool":
            fix, remedy = (
                "Apply the pool again: it derives tolerations from the nodes.",
                Remedy("change", self._vendor.name),
            )
            return Finding("error", "no-placement", message, fix=fix, where="gputui", remedy=remedy)
        fix = "Add the toleration." if refused.by_taint else "Label the node, or change what the DaemonSet asks for."
        return Finding("error", "no-placement", message, fix=fix, where="cluster")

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
            yield from self._checks.health(None)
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
            yield self._placement(plugin, refused)
        else:
            yield symptoms.missing_pod(plugin.daemon_set, self._node, self._fleet.snapshot, self._reader)

    def _running(self, pod: Pod, plugin: Plugin | None) -> Iterator[Finding]:
        case = symptoms.Case(
            self._vendor, self._node, pod, plugin.daemon_set.pod_spec if plugin else None, self._reader
        )
        helpers = (each for each in self._view.pods if Setting.decode(each.annotations) and not each.plugin_vendor)
        broken_helper = next((each for each in helpers if not each.ready and not each.terminating), None)
        registered = self._checks
        if not pod.ready:
            yield case.not_ready()
        elif self._advertised or any(registered.health(pod)):
            yield from registered.counts(pod, plugin)
            yield from registered.health(pod)
            yield from registered.workloads(pod, plugin)
        else:
            yield replace(case, pod=broken_helper).not_ready() if broken_helper else case.unregistered()
