"""The GPU stack's other pods on a node: those that the plugin needs, and those that come after it."""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property

from gputui.doctor import patience, policy, runtimeconfig
from gputui.doctor.missingpod import missing_pod
from gputui.doctor.reader import Installed, Reader
from gputui.doctor.symptoms import Case
from gputui.doctor.telling import is_remark, most_telling
from gputui.fleet import faults
from gputui.fleet.fleet import Fleet
from gputui.fleet.nodeview import NodeView
from gputui.model.findings import Finding
from gputui.model.objects import Pod
from gputui.model.placement import controller_refusal
from gputui.vendors.base import Vendor
from gputui.vendors.nvidia import operator

BEFORE_PLUGIN = ("driver", "toolkit", "validator")
_AFTER_PLUGIN = ("validator", "MPS daemon", "MIG manager", "DRA driver", "labeller", "metrics", "other", "discovery")
_VAGUE = ("crash", "init-stuck", "not-starting", "starting")
_NO_RUNTIME_IN_EFFECT = ("runtime-missing", "driver-library", "containerd-paths")
_KEPT_OUT = ("admission", "evicted", "unscheduled", "not-ending")
_OF_WAITING = {"init-stuck": patience.A_START, "runtime-missing": patience.A_MOMENT}


class Stack:
    def __init__(self, fleet: Fleet, view: NodeView, vendor: Vendor, reader: Reader, operated: bool) -> None:
        self._fleet, self._node, self._vendor, self._reader = fleet, view.node, vendor, reader
        self.operated = operated
        # A pod of no known vendor is looked at once, with the node's first.
        anyones = ("", vendor.name) if vendor.name == next(iter(view.gpus), vendor.name) else (vendor.name,)
        self._makers = anyones
        own = (pod for pod in view.pods if (pod.plugin_vendor or pod.exporter_vendor or pod.stack_vendor) in anyones)
        self._pods = [pod for pod in own if faults.link_of(pod) and not pod.terminating]

    @cached_property
    def settings(self) -> dict[str, str]:
        return policy.settings(self._fleet, self._vendor.name, self._reader) if self.operated else {}

    def pods(self, link: str) -> list[Pod]:
        return [pod for pod in self._pods if faults.link_of(pod) == link]

    def before_plugin(self) -> Finding | None:
        """The first broken link. The pods after it only wait for it."""
        for link in BEFORE_PLUGIN:
            if unwell := [pod for pod in self.pods(link) if not (pod.ready or _needs_the_plugin(pod))]:
                return self._clearest(unwell)
            if kept_out := self._kept_out(link):
                return kept_out
        return None

    def expected(self, link: str) -> list[Finding]:
        """For each DaemonSet of a link that should have a pod here and has none, why."""
        return [self._missing(daemon_set) for daemon_set in self._without_a_pod if daemon_set.link == link]

    @cached_property
    def _without_a_pod(self) -> list[Installed]:
        """The vendors' plugins have their own check, and a healthy pod of the discovery is not kept."""
        snapshot, node = self._fleet.snapshot, self._node
        present = {pod.daemon_set for pod in snapshot.pods_on(node.name) if not pod.terminating}
        present |= self._fleet.ownership.plugins.keys()
        absent = (one for one in self._reader.daemon_sets() if one.key not in present and one.link != "discovery")
        return [one for one in absent if one.vendor in self._makers and not controller_refusal(one.spec, node)]

    def _missing(self, daemon_set: Installed) -> Finding:
        return replace(
            missing_pod(daemon_set.key, self._node, self._fleet.snapshot, self._reader), link=daemon_set.link
        )

    def _kept_out(self, link: str) -> Finding | None:
        """Only with a cause: a pod that is merely not there yet is told by those that wait for it."""
        finding = next((one for one in self.expected(link) if one.code in _KEPT_OUT), None)
        if not finding or (finding.code != "admission" and patience.is_booting(self._node, self._reader)):
            return None
        serves = self._node.advertised or self._fleet.snapshot.slices_by_node.get(self._node.name)
        costs_gpus = link in (*BEFORE_PLUGIN, *faults.VITAL_LINKS) and not serves
        is_dra_gone = link == "DRA driver" and finding.code != "unscheduled"  # its slices outlive it
        return finding if costs_gpus or is_dra_gone else replace(finding, severity="warning")

    def after_plugin(self, plugin_works: bool) -> Iterator[Finding]:
        """While the plugin does not work, only a pod that fails by itself is news."""
        yield from (self.examine(pod) for pod in self.strangers() if faults.fails(pod))
        for link in _AFTER_PLUGIN:
            unwell = [pod for pod in self.pods(link) if not pod.ready and (plugin_works or faults.fails(pod))]
            if link == "validator":
                unwell = [pod for pod in unwell if plugin_works and _needs_the_plugin(pod)]
            if unwell:
                finding = self._clearest(unwell)
                is_vital = link in faults.VITAL_LINKS or finding.remedy is not None
                yield replace(finding, severity="warning") if finding.severity == "error" and not is_vital else finding
            elif link not in BEFORE_PLUGIN and (kept_out := self._kept_out(link)):
                yield kept_out

    def examine(self, pod: Pod) -> Finding:
        """What is wrong with a pod other than the plugin's, and which pod that is."""
        link = faults.link_of(pod)
        case = Case(self._vendor, self._node, pod, self._reader, operated=self.operated)
        finding = self.not_ready(case)
        if finding.code in _VAGUE and operator.stage_of(pod) == "driver-validation" and not self.pods("driver"):
            return self._driver_absent(pod, finding)
        subject = pod.owner_name if pod.daemon_set else link
        setting = self._vendor.operator_settings.get(link) if self.operated else None
        if finding.where == "gputui" or (finding.code in _VAGUE and finding.fix):
            where = f" Its settings are under {setting} in the {self._vendor.operator_kind}." if setting else ""
            finding = replace(finding, fix=finding.fix + where, where="cluster", remedy=None)
        evidence = f"{pod.key} is {pod.status}\n{finding.evidence}".strip()
        return replace(finding, message=f"{subject}: {finding.message}", evidence=evidence, link=finding.link or link)

    def not_ready(self, case: Case) -> Finding:
        """A pod waits through the driver's whole build, so its own time starts when the links before it are Ready."""
        finding = replace(case, settings=self.settings if faults.fails(case.pod) else {}).not_ready()
        earlier = [pod for link in ("driver", "toolkit") for pod in self.pods(link) if pod.ready]
        cleared = min((self._reader.since(pod.ready_changed) for pod in earlier), default=math.inf)
        is_early = patience.within(_OF_WAITING.get(finding.code, 0), cleared, self._node, self._reader)
        if finding.code in _OF_WAITING and is_early and not any(map(faults.fails, (case.pod, *earlier))):
            return Finding("info", "starting", "The pod has waited for the driver or the toolkit, and starts now.")
        if finding.code == "init-stuck" and self.operated:
            return self._with_what_it_awaits(finding, operator.stage_of(case.pod), case.link)
        if finding.code == "pod-network" and any(pod.ready for pod in self.pods("toolkit")):
            return runtimeconfig.on_a_lost_network(finding, self.settings)
        if finding.code == "crash" and case.link == "toolkit":
            return runtimeconfig.on_its_own_crash(finding, self._reader.log(case.pod), self.settings)
        return self.with_toolkit_in_mind(finding)

    def _with_what_it_awaits(self, finding: Finding, stage: str, link: str) -> Finding:
        """An operand learns from a file that the link before it works. To check that link again would not help."""
        awaited = {"driver-validation": "driver", "toolkit-validation": "validator"}.get(stage, link)
        pods = self.pods(awaited)
        if awaited == link or not all(pod.ready for pod in pods) or (awaited == "driver" and not pods):
            return finding
        if pods:
            fix = f"It waits for the {awaited}, whose pod is Ready. Delete that pod, which then writes its files "
            fix += "under /run/nvidia anew."
        else:
            fix = "It waits for the validator, which has no pod here. Check that DaemonSet, and the node's labels."
        return replace(finding, fix=fix, where="cluster")

    def logged(self, pod: Pod) -> Finding | None:
        """A known failure in the log of a pod that is Ready all the same."""
        case = Case(self._vendor, self._node, pod, self._reader, operated=self.operated)
        known = case.known([line for line in self._reader.log(pod) if not is_remark(line)])
        if not known:
            return None
        where = "cluster" if known.where == "gputui" else known.where
        return replace(known, evidence=f"{pod.key}\n{known.evidence}", where=where, remedy=None, link=case.link)

    def strangers(self) -> list[Pod]:
        """Device plugins that gputui does not know, and whose name or image tells of these GPUs."""
        unknown = (pod for pod in self.pods("plugin") if not pod.plugin_vendor)
        return [pod for pod in unknown if pod.stack_vendor or "gpu" in pod.owner_name]

    def with_toolkit_in_mind(self, finding: Finding) -> Finding:
        """Where the Operator installs the toolkit, doing that on the host is the wrong advice."""
        if finding.code not in _NO_RUNTIME_IN_EFFECT or not (self.operated and self._vendor.runtime_class):
            return finding
        toolkit = next(iter(self.pods("toolkit")), None)
        if not toolkit and self.settings.get("toolkit.enabled") == "true":
            label = f"{operator.TOOLKIT_LABEL}={self._node.labels.get(operator.TOOLKIT_LABEL, '(unset)')}"
            fix = f"The toolkit is enabled, and has no pod here. Check its DaemonSet, and the node's label {label}."
            return replace(finding, fix=fix, confidence="likely", where="cluster", remedy=None, link="toolkit")
        if not toolkit:
            also = (
                "No toolkit pod runs here: set toolkit.enabled to true in the ClusterPolicy, or see to it on the host."
            )
            return replace(finding, fix=f"{also} {finding.fix}", link="toolkit")
        if toolkit.ready and patience.within(patience.A_REPORT, self._reader.age(toolkit), self._node, self._reader):
            return Finding("info", "starting", "The toolkit is setting the container runtime up.", link="toolkit")
        message = finding.message
        if finding.code != "containerd-paths":
            message = "The toolkit's pod runs, and containerd has not taken up the NVIDIA runtime that it set up."
        fix = f"{operator.containerd_fix(self._node, self.settings)} Settings are in the ClusterPolicy."
        return replace(
            finding, message=message, fix=fix, confidence="likely", where="cluster", remedy=None, link="toolkit"
        )

    def _clearest(self, unwell: list[Pod]) -> Finding:
        """The validator only says that its CUDA pod has failed. That pod says why."""
        findings = [self.examine(pod) for pod in sorted(unwell, key=lambda pod: bool(pod.daemon_set))]
        return min(findings, key=lambda finding: (finding.severity != "error", finding.code in _VAGUE))

    def _driver_absent(self, waiting: Pod, vague: Finding) -> Finding:
        """The validation waits for a driver, and no driver pod is here to bring one."""
        for daemon_set in self._reader.daemon_sets():
            is_driver = (daemon_set.link, daemon_set.vendor) == ("driver", self._vendor.name)
            if is_driver and not controller_refusal(daemon_set.spec, self._node):
                return self._missing(daemon_set)
        waited = patience.waited(waiting, self._reader)
        log = self._reader.log(waiting)
        retries = sum("failed to validate" in line or "not ready" in line for line in log)
        if (
            vague.code == "starting"
            and patience.within(patience.A_MOMENT, waited, self._node, self._reader)
            and retries < 3
        ):
            return replace(vague, link="driver")
        label = f"{operator.DRIVER_LABEL}={self._node.labels.get(operator.DRIVER_LABEL, '(unset)')}"
        by_operator = (
            "Or let the Operator install one: driver.enabled in the ClusterPolicy, or an NVIDIADriver for this node."
        )
        if self.settings.get("driver.enabled") == "true":
            by_operator = "The Operator's driver is enabled: see which label, taint or selector keeps it off this node."
        return Finding(
            "error",
            "driver-absent",
            "No driver pod runs here, and the validation finds no working driver on the host.",
            evidence=f"{waiting.key} waits in driver-validation; {label}\n{most_telling(log)}".strip(),
            fix="Make `nvidia-smi` work on the node; if the driver is not under /, set hostPaths.driverInstallDir. "
            + by_operator,
            confidence="likely",
            where="host",
            link="driver",
        )


def _needs_the_plugin(pod: Pod) -> bool:
    return "device-plugin-validator" in pod.name or operator.stage_of(pod) == "plugin-validation"
