"""Reading a plugin pod's status, events and log for the cause of its trouble."""

import re
from dataclasses import dataclass, replace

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
        remedy=Remedy("edit", "", field="resources"),
    ),
)


def matching(pattern: str, lines: list[str]) -> str:
    """The last line that matches."""
    return next((line.strip() for line in reversed(lines) if re.search(pattern, line)), "")


def missing_pod(daemon_set: DaemonSet, node: Node, snapshot: Snapshot, reader: PodReader) -> Finding:
    events = reader.events(daemon_set.namespace, daemon_set.name)
    if refused := [each for each in events if each.reason == "FailedCreate"]:
        message = f"The API server refuses the pods of {daemon_set.key}."
        fix = "Run the plugin in kube-system, or change the policy or quota that the event names."
        return Finding("error", "admission", message, None, str(refused[-1]), fix, where="cluster")
    if failed := reader.last_failed(daemon_set, node):
        message = "The kubelet evicted or refused the plugin's pod, and the DaemonSet waits before it tries again."
        fix = "Relieve the pressure that the evidence names, and give the plugin the priority system-node-critical."
        return Finding("error", "evicted", message, None, f"{failed.key}: {failed.reason}", fix, where="host")
    unscheduled = (
        pod for pod in snapshot.pods_on("") if (pod.daemon_set, pod.meant_for) == (daemon_set.key, node.name)
    )
    if waiting := [pod for pod in unscheduled if pod.reason]:
        fix = "Make room on the node, or give the plugin a priority class."
        return Finding(
            "error",
            "unscheduled",
            "The plugin's pod is not scheduled.",
            None,
            waiting[0].reason,
            fix,
            "likely",
            "cluster",
        )
    message = f"The DaemonSet {daemon_set.key} should have a pod here, and has none."
    fix = "If this lasts, check kube-controller-manager."
    return Finding("warning", "no-pod", message, None, str(events[-1]) if events else "", fix, "possible", "cluster")


@dataclass(frozen=True)
class Case:
    vendor: Vendor
    node: Node
    pod: Pod
    spec: Json | None
    reader: PodReader

    def not_ready(self) -> Finding:
        pod = self.pod
        events = self.reader.events(pod.namespace, pod.name)
        warnings = [str(each) for each in events if each.warning]
        if pulling := next((each for each in pod.containers if "Image" in each.reason), None):
            fix = "Set the pool's `image` to a mirror that the node can reach, or add `imagePullSecrets`."
            evidence = matching("(?i)pull", warnings) or pulling.message
            return Finding(
                "error",
                "image-pull",
                f"The image {pulling.image} cannot be pulled.",
                None,
                evidence,
                fix,
                where="gputui",
                remedy=Remedy("edit", self.vendor.name, field="image"),
            )
        if evidence := matching(r"no runtime for .* is configured|failed to find runtime handler", warnings):
            message = f"The node's container runtime has no handler for the runtime class {pod.runtime_class}."
            fix = "Install the vendor's container toolkit on the node and restart containerd. Helm cannot fix this."
            return Finding("error", "runtime-missing", message, None, evidence, fix, where="host")
        container, log = telling_container(pod), self.reader.log(pod)
        statuses = [text for each in pod.containers for text in (each.message, each.ending)]
        if known := self._known([*warnings, *statuses, *log]):
            return known
        tail = "\n".join(log[-_LAST_LINES:])
        if container and container.exit_code:
            kind = "init container" if container.init else "container"
            message = f"The {kind} {container.name} exits with {container.exit_code}, for an unknown reason."
            evidence = tail if tail and container.ending == "Error" else f"{container.ending}\n{tail}".strip()
            return Finding("error", "crash", message, None, evidence, "Read its log.", "possible")
        if container and container.init and container.state == "running" and self.reader.age(pod) > self.node.grace:
            message = f"The init container {container.name} does not finish, so the plugin never starts."
            fix = "It waits for something on the node, most often the driver or the container toolkit. Check those."
            return Finding("error", "init-stuck", message, None, tail, fix, "likely", "host")
        if warnings or pod.reason:
            evidence = warnings[-1] if warnings else pod.reason
            return Finding(
                "error",
                "not-starting",
                f"The plugin's pod is {pod.status}.",
                None,
                evidence,
                "See the evidence.",
                "possible",
            )
        evidence = tail or (str(events[-1]) if events else "")
        severity: Severity = "info" if self.reader.just_started(pod, self.node) else "warning"
        return Finding(
            severity, "starting", f"The plugin's pod is still {pod.status}.", None, evidence, confidence="possible"
        )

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
        platform = platform_of(self.node)
        has = {
            "runtime class": self.pod.runtime_class,
            "privileged": self.spec and "privileged" in privileges(self.spec),
        }
        for sign in (*self.vendor.signs, *_ANY_VENDOR):
            applies = (not sign.platforms or (platform and platform.name in sign.platforms)) and not has.get(
                sign.without
            )
            if applies and (line := matching(sign.pattern, lines)):
                # Where no one value is the fix, the operator gets the pool's form.
                remedy = sign.remedy or (Remedy("edit", "") if sign.where == "gputui" else None)
                remedy = replace(remedy, vendor=self.vendor.name) if remedy else None
                return Finding(
                    "error", sign.code, sign.cause, None, line, sign.fix, sign.confidence, sign.where, remedy
                )
        return None
