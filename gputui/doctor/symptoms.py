"""Reading a plugin pod's status, events and log for the cause of its trouble."""

import re
from dataclasses import dataclass

from gputui.doctor.podreader import PodReader, telling_container
from gputui.model.findings import Finding, Remedy, Severity
from gputui.model.objects import DaemonSet, Json, Node, Pod
from gputui.model.platforms import platform_of
from gputui.model.podspec import privileges
from gputui.model.snapshot import Snapshot
from gputui.vendors.base import Sign, Vendor

_LAST_LINES = 3
_ANY_VENDOR = (
    Sign(
        "unknown-flag",
        "flag provided but not defined",
        "This version of the plugin does not know one of its flags.",
        "Use a newer image, or drop the option. An image given by digest alone is taken for the default version.",
        "gputui",
    ),
    Sign(
        "out-of-memory",
        "^OOMKilled",
        "The plugin was killed for using more memory than it may.",
        "Raise the memory limit in the pool's `resources`.",
        "gputui",
        field="resources",
    ),
)


def matching(pattern: str, lines: list[str]) -> str:
    """The last line that matches."""
    return next((line.strip() for line in reversed(lines) if re.search(pattern, line)), "")


def missing_pod(daemon_set: DaemonSet, node: Node, snapshot: Snapshot, reader: PodReader) -> Finding:
    events = reader.events(daemon_set.namespace, daemon_set.name)
    if refused := [event for event in events if event.reason == "FailedCreate"]:
        message = f"The API server refuses the pods of {daemon_set.key}."
        fix = "Run the plugin in kube-system, or change the policy or quota that the event names."
        return Finding("error", "admission", message, evidence=str(refused[-1]), fix=fix, where="cluster")
    if failed := reader.last_failed(daemon_set, node):
        message = "The kubelet evicted or refused the plugin's pod, and the DaemonSet waits before it tries again."
        fix = "Relieve the pressure that the evidence names, and give the plugin the priority system-node-critical."
        return Finding("error", "evicted", message, evidence=f"{failed.key}: {failed.reason}", fix=fix, where="host")
    for pod in snapshot.pods_on(""):
        if pod.daemon_set == daemon_set.key and pod.meant_for == node.name and pod.reason:
            return Finding(
                "error",
                "unscheduled",
                "The plugin's pod is not scheduled.",
                evidence=pod.reason,
                fix="Make room on the node, or give the plugin a priority class.",
                confidence="likely",
                where="cluster",
            )
    return Finding(
        "warning",
        "no-pod",
        f"The DaemonSet {daemon_set.key} should have a pod here, and has none.",
        evidence=str(events[-1]) if events else "",
        fix="If this lasts, check kube-controller-manager.",
        confidence="possible",
        where="cluster",
    )


@dataclass(frozen=True)
class Case:
    vendor: Vendor
    node: Node
    pod: Pod
    spec: Json | None
    reader: PodReader

    def not_ready(self) -> Finding:
        """In the order in which a pod starts."""
        events = self.reader.events(self.pod.namespace, self.pod.name)
        warnings = [str(event) for event in events if event.warning]
        if cannot_start := self._unpullable(warnings) or self._lacks_runtime(warnings):
            return cannot_start
        log = self.reader.log(self.pod)
        statuses = [text for container in self.pod.containers for text in (container.message, container.ending)]
        tail = "\n".join(log[-_LAST_LINES:])
        last_word = tail or (str(events[-1]) if events else "")
        return (
            self._known([*warnings, *statuses, *log]) or self._ends_or_hangs(tail) or self._waits(warnings, last_word)
        )

    def _unpullable(self, warnings: list[str]) -> Finding | None:
        for container in self.pod.containers:
            if "Image" in container.reason:
                # The events that follow this one say only ErrImagePull and ImagePullBackOff.
                cause = matching("Failed to pull image", warnings)
                return Finding(
                    "error",
                    "image-pull",
                    f"The image {container.image} cannot be pulled.",
                    evidence=cause or container.message,
                    fix="Set the pool's `image` to a mirror that the node can reach, or add `imagePullSecrets`.",
                    where="gputui",
                    remedy=Remedy("edit", self.vendor.name, field="image"),
                )
        return None

    def _lacks_runtime(self, warnings: list[str]) -> Finding | None:
        evidence = matching(r"no runtime for .* is configured|failed to find runtime handler", warnings)
        if not evidence:
            return None
        message = f"The node's container runtime has no handler for the runtime class {self.pod.runtime_class}."
        fix = "Install the vendor's container toolkit on the node and restart containerd. Helm cannot fix this."
        return Finding("error", "runtime-missing", message, evidence=evidence, fix=fix, where="host")

    def _ends_or_hangs(self, tail: str) -> Finding | None:
        container = telling_container(self.pod)
        if not container:
            return None
        if container.exit_code:
            kind = "init container" if container.init else "container"
            message = f"The {kind} {container.name} exits with {container.exit_code}, for an unknown reason."
            evidence = tail if tail and container.ending == "Error" else f"{container.ending}\n{tail}".strip()
            return Finding("error", "crash", message, evidence=evidence, fix="Read its log.", confidence="possible")
        if container.init and container.state == "running" and self.reader.age(self.pod) > self.node.grace:
            message = f"The init container {container.name} does not finish, so the plugin never starts."
            fix = "It waits for something on the node, most often the driver or the container toolkit. Check those."
            return Finding("error", "init-stuck", message, evidence=tail, fix=fix, confidence="likely", where="host")
        return None

    def _waits(self, warnings: list[str], last_word: str) -> Finding:
        pod = self.pod
        if warnings or pod.reason:
            message, evidence = f"The plugin's pod is {pod.status}.", warnings[-1] if warnings else pod.reason
            fix = "See the evidence."
            return Finding("error", "not-starting", message, evidence=evidence, fix=fix, confidence="possible")
        severity: Severity = "info" if self.reader.just_started(pod, self.node) else "warning"
        message = f"The plugin's pod is still {pod.status}."
        return Finding(severity, "starting", message, evidence=last_word, confidence="possible")

    def unregistered(self) -> Finding:
        log = self.reader.log(self.pod)
        if known := self._known(log):
            return known
        if self.reader.just_started(self.pod, self.node):
            return Finding("info", "starting", "The plugin has just started, and the kubelet has yet to report.")
        return Finding(
            "error",
            "never-registered",
            f"The plugin is Ready and has registered nothing. Most likely {self.vendor.silent_cause}.",
            evidence="\n".join(log[-_LAST_LINES:]) or "the log is empty",
            fix="Check the driver on the node, then restart the plugin: it may not look again by itself.",
            confidence="likely",
            where="host",
            remedy=Remedy("restart", self.vendor.name),
        )

    def _known(self, lines: list[str]) -> Finding | None:
        for sign in filter(self._applies, (*self.vendor.signs, *_ANY_VENDOR)):
            if line := matching(sign.pattern, lines):
                return Finding(
                    "error",
                    sign.code,
                    sign.cause,
                    evidence=line,
                    fix=sign.fix,
                    confidence=sign.confidence,
                    where=sign.where,
                    remedy=self._remedy(sign),
                )
        return None

    def _applies(self, sign: Sign) -> bool:
        platform = platform_of(self.node)
        if sign.platforms and not (platform and platform.name in sign.platforms):
            return False
        granted = privileges(self.spec) if self.spec else set()
        if sign.despite and sign.despite not in granted:
            return False
        if sign.without == "runtime class":
            return not self.pod.runtime_class
        if sign.without == "privileged":
            return "privileged" not in granted
        return True

    def _remedy(self, sign: Sign) -> Remedy | None:
        if sign.changes:
            return Remedy("change", self.vendor.name, sign.changes)
        if sign.where == "gputui":  # no one value is the fix, so the operator gets the pool's form
            return Remedy("edit", self.vendor.name, field=sign.field)
        return None
