"""Why a node has no GPUs: the chain from owner to health, followed to its first broken link."""

from collections.abc import Iterator
from dataclasses import replace

from gputui import vendors
from gputui.doctor import symptoms
from gputui.doctor.partitioning import failed_layout
from gputui.doctor.podreader import PodReader
from gputui.doctor.registered import Registered
from gputui.fleet.fleet import Fleet
from gputui.fleet.nodeview import NodeView
from gputui.fleet.plugins import Owner, Plugin
from gputui.model.findings import Finding, Remedy, Severity
from gputui.model.objects import Pod
from gputui.model.placement import Refusal
from gputui.model.poolpods import is_helper
from gputui.vendors import refusal

# By whether the GPU is a spare one, and whether pods wait for its kind.
_NO_PLUGIN: dict[tuple[bool, bool], Severity] = {
    (False, True): "error",
    (False, False): "warning",
    (True, True): "warning",
    (True, False): "info",
}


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
        elif staying and staying[0].kind.runs_as == "dra driver":
            devices = sum(len(devices.devices) for devices in self._view.slices)
            yield Finding(
                "info",
                "dra",
                "The GPUs are managed by DRA, so none is allocatable; that is not a fault.",
                evidence=f"{devices} devices in ResourceSlices of {staying[0].name}",
            )
        elif self._vendor.partitioner_image and (failure := failed_layout(self._view, self._reader)):
            yield failure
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
        if not self._gpus:  # a plugin's pod is ending on a node that never showed a GPU
            return
        evidence, title = self._gpus.evidence, self._vendor.title
        if not self._node.runs_linux:
            yield Finding("info", "not-linux", f"The node seems to have {title} GPUs, but the plugin needs Linux.")
            return
        # An unused second GPU, or a CPU's own graphics, is no fault while nothing waits for it.
        spare = evidence.confidence == "possible" or bool(self._node.advertised)
        refusals = list(self._refusals())
        for plugin, refused in refusals:
            if not spare and (refused.by_taint or self._lands_nowhere(plugin)):
                yield self._placement(plugin, refused)
                return
        if host := self._vendor.host_plugin(self._node):
            message = f"{host.name} has a plugin of its own, which advertises nothing: it is broken, or turned off."
            fix = "Read the plugin's journal on the node. If it is off on purpose, run `gputui setup`."
            yield Finding("error", "host-plugin", message, fix=fix, where="host")
            return
        waiting = [pod for pod in self._fleet.snapshot.pending if vendors.only(self._vendor.name, pod.requests)]
        elsewhere = [
            f"{plugin.daemon_set.key} leaves it out: {refused.reason}"
            for plugin, refused in refusals
            if not plugin.owner.kind.is_pool
        ]
        pending = [f"{pod.key} is Pending: {pod.short_reason}" for pod in waiting[:1]]
        yield Finding(
            _NO_PLUGIN[spare, bool(waiting)],
            "no-plugin",
            f"The node seems to have {title} GPUs, and no plugin runs there.",
            evidence="; ".join([*evidence.sources, *elsewhere[:1], *pending]),
            fix="Set the node up with `gputui setup`.",
            confidence=evidence.confidence,
            where="gputui",
            remedy=Remedy("setup", self._vendor.name),
        )

    def _refusals(self) -> Iterator[tuple[Plugin, Refusal]]:
        """The vendor's plugins that leave this node out, and why."""
        for plugin in self._fleet.ownership.plugins.values():
            if plugin.owner.vendor == self._vendor.name and (
                refused := refusal(plugin.daemon_set.pod_spec, self._node)
            ):
                yield plugin, refused

    def _lands_nowhere(self, plugin: Plugin) -> bool:
        """Someone installed it, and its selector matches no node. A label at `false` is an opt-out on purpose."""
        kind, selector = plugin.owner.kind, plugin.daemon_set.pod_spec.get("nodeSelector", ())
        if kind.is_pool or kind.may_serve_no_node or any(self._node.labels.get(key) == "false" for key in selector):
            return False
        return plugin.daemon_set.key not in self._fleet.snapshot.daemon_sets_with_pods

    def _placement(self, plugin: Plugin, refused: Refusal) -> Finding:
        message = f"The DaemonSet {plugin.daemon_set.key} puts no pod here: {refused.reason}."
        if refused.passing:
            return Finding("info", "no-placement", message, fix="That passes by itself. If it lasts, see what set it.")
        if plugin.owner.kind.is_pool:
            fix = "Apply the pool again: it derives tolerations from the nodes."
            remedy = Remedy("change", self._vendor.name)
            return Finding("error", "no-placement", message, fix=fix, where="gputui", remedy=remedy)
        fix = "Add the toleration." if refused.by_taint else "Label the node, or change what the DaemonSet asks for."
        return Finding("error", "no-placement", message, fix=fix, where="cluster")

    def _served_by(self, owner: Owner) -> Iterator[Finding]:
        plugins, snapshot = self._fleet.ownership.plugins, self._fleet.snapshot
        same_owner = (plugin for plugin in plugins.values() if plugin.owner.is_same_as(owner))
        plugin = plugins.get(owner.daemon_set) or next(same_owner, None)
        if pod := snapshot.plugin_pod(self._node.name, owner.vendor):
            yield from self._running(pod, plugin)
        elif owner.kind.runs_as == "host process" and self._advertised:
            yield from self._checks.health(None)
        elif owner.kind.runs_as == "host process":
            message = f"{owner.name} runs its own plugin, which advertises nothing."
            yield Finding("error", "host-plugin", message, fix="Read the plugin's journal on the node.", where="host")
        elif not plugin:
            yield Finding(
                "error",
                "no-daemonset",
                f"The DaemonSet of {owner} is missing.",
                fix="Apply the pool again.",
                where="gputui",
                remedy=Remedy("change", owner.vendor),
            )
        elif refused := refusal(plugin.daemon_set.pod_spec, self._node):
            yield self._placement(plugin, refused)
        else:
            yield symptoms.missing_pod(plugin.daemon_set, self._node, snapshot, self._reader)

    def _running(self, pod: Pod, plugin: Plugin | None) -> Iterator[Finding]:
        spec = plugin.daemon_set.pod_spec if plugin else None
        case = symptoms.Case(self._vendor, self._node, pod, spec, self._reader)
        if not pod.ready:
            yield case.not_ready()
            return
        unhealthy = list(self._checks.health(pod))
        broken_helpers = [
            helper for helper in filter(is_helper, self._view.pods) if not (helper.ready or helper.terminating)
        ]
        if self._advertised or unhealthy:
            yield from self._checks.counts(pod, plugin)
            yield from unhealthy
            yield from self._checks.shared_cards()
            yield from self._checks.workloads(pod, plugin)
        elif broken_helpers:
            yield replace(case, pod=broken_helpers[0]).not_ready()
        else:
            yield case.unregistered()
