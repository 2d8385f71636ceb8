"""Reading the status, events and log of a pod of the GPU stack for the cause of its trouble."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace

from gputui.doctor import commonsigns, patience, usualcauses
from gputui.doctor.podreader import PodReader, telling_container
from gputui.doctor.telling import is_remark, last_error, matching, most_telling
from gputui.fleet import faults
from gputui.model.findings import Finding, Remedy
from gputui.model.objects import Event, Json, Node, Pod
from gputui.model.platforms import platform_of
from gputui.model.podspec import image_version, privileges
from gputui.vendors.base import Sign, Vendor

NO_RUNTIME = r"no runtime for .* is configured|failed to find runtime handler|RuntimeHandler .* not supported"
# A node that boots has these for a moment.
_PASSING_EVENTS = r"(?i)network|\bcni\b|failed to sync \w+ cache|probe failed|not registered"
_REPEATS_THAT_TELL = 4
_BY_SIGNAL = (0, 2, 137, 143)  # what programs exit with after SIGTERM or SIGKILL


@dataclass(frozen=True)
class Case:
    vendor: Vendor
    node: Node
    pod: Pod
    reader: PodReader
    spec: Json | None = None
    operated: bool = False  # the vendor's operator runs the pod
    options: Json = field(default_factory=dict)  # the plugin's
    settings: Mapping[str, str] = field(default_factory=dict)  # the operator's, by their dotted paths

    @property
    def link(self) -> str:
        return faults.link_of(self.pod) or "workload"

    @property
    def _title(self) -> str:
        return "The plugin's pod" if self.link == "plugin" else "The pod"

    @property
    def _usual(self) -> str:
        causes = usualcauses.of(self.link, self.vendor.name)
        return f"If it names nothing, the usual causes are {causes}. " if causes else ""

    def not_ready(self) -> Finding:
        """In the order in which a pod starts."""
        events = self.reader.events(self.pod.namespace, self.pod.name)
        warnings = [event for event in events if event.warning and not self._is_passing(event)]
        told = list(map(str, warnings))
        if cannot_start := self._unpullable(told) or self._lacks_runtime(told):
            return cannot_start
        log = self.reader.log(self.pod)
        statuses = [text for container in self.pod.containers for text in (container.message, container.ending)]
        if not (faults.fails(self.pod) or warnings or self._has_lasted(log)):
            return self._starting(log, events)
        known = self.known([*told, *statuses, *log])
        if known and faults.fails(self.pod) and known.evidence == matching(re.escape(known.evidence), log):
            known = _with_last_words(known, log)
        return known or self._is_killed(events) or self._ends(log) or self._waits(warnings, log, events)

    def known(self, lines: list[str]) -> Finding | None:
        # Programs warn of many a file or an address that they then do without.
        grave = [line for line in lines if not is_remark(line)]
        specific = self.first_of((*commonsigns.SIGNS, *self.vendor.signs), lines)
        return specific or self.first_of(commonsigns.FALLBACKS, grave)

    def first_of(self, signs: Iterable[Sign], lines: list[str]) -> Finding | None:
        for sign in filter(self._applies, signs):
            if line := matching(sign.pattern, lines):
                by_operator = self.operated and sign.setting
                return Finding(
                    "error",
                    sign.code,
                    sign.cause,
                    evidence=line,
                    fix=self._fix(sign),
                    confidence=sign.confidence,
                    where="cluster" if by_operator else sign.where,
                    remedy=None if by_operator and not sign.cordons else self._remedy(sign),
                )
        return None

    def _fix(self, sign: Sign) -> str:
        kind, tried = self.vendor.operator_kind, sign.tried
        if tried and self.settings.get(tried.path) == tried.value:
            return f"The {kind} already has {tried.path}={tried.value}. {tried.then}"
        return f"{sign.setting} Settings are in the {kind}." if self.operated and sign.setting else sign.fix

    def _is_passing(self, event: Event) -> bool:
        if event.reason == "Unhealthy":  # the driver's probe fails for as long as it builds
            return self._is_in_time()
        is_recent = self._within(patience.A_MOMENT) and event.count < _REPEATS_THAT_TELL
        return is_recent and bool(re.search(_PASSING_EVENTS, event.message))

    def _within(self, periods: int) -> bool:
        return patience.within(periods, patience.waited(self.pod, self.reader), self.node, self.reader)

    def _is_in_time(self) -> bool:
        return self._within(patience.A_DRIVER if self.link == "driver" else patience.A_START)

    def _has_lasted(self, log: list[str]) -> bool:
        """Long enough for an error in the log to be more than a first try that failed."""
        repeats = sum(bool(re.search(r"(?i)error|fail|not ready|unable", line)) for line in log)
        return repeats >= _REPEATS_THAT_TELL or not self._within(patience.A_MOMENT)

    def _unpullable(self, warnings: list[str]) -> Finding | None:
        container = next((container for container in self.pod.containers if "Image" in container.reason), None)
        if not container:
            return None
        # The events that follow this one say only ErrImagePull and ImagePullBackOff.
        cause = matching("Failed to pull image", warnings) or container.message
        fix = "Set `image` to a mirror that the node can reach, or add `imagePullSecrets`."
        if re.search("(?i)not found|manifest unknown|no match for platform", cause):
            fix = "The registry has no such tag for this node. Correct `image`."
            if self.link == "driver":
                fix = "There is no driver image of this version for the node's system. Choose another driver.version, "
                fix += "or install the driver on the host and turn the operator's off."
        message = f"The image {container.image} cannot be pulled."
        remedy = Remedy("edit", self.vendor.name, field="image")
        return Finding("error", "image-pull", message, evidence=cause, fix=fix, where="gputui", remedy=remedy)

    def _lacks_runtime(self, warnings: list[str]) -> Finding | None:
        """Once a container has run, such an event is from before the toolkit was in place."""
        has_run = any(container.state != "waiting" or container.restarts for container in self.pod.containers)
        evidence = matching(NO_RUNTIME, warnings[-1:] if has_run and faults.fails(self.pod) else warnings)
        if not evidence or any(container.state == "running" for container in self.pod.containers):
            return None
        name = self.pod.runtime_class or self.vendor.runtime_class
        message = f"The node's container runtime has no handler for the runtime class {name}."
        fix = "Install the vendor's container toolkit on the node and restart containerd. Helm cannot fix this."
        return Finding("error", "runtime-missing", message, evidence=evidence, fix=fix, where="host")

    def _is_killed(self, events: list[Event]) -> Finding | None:
        """It does not end by itself. Its log then tells only of the signal."""
        container = telling_container(self.pod)
        if not (container and container.restarts > 1 and container.exit_code in _BY_SIGNAL):
            return None
        if probe := matching("(?i)(liveness|startup) probe failed", list(map(str, events))):
            message = f"The kubelet kills the container {container.name}, since it fails its probe."
            fix = "If it is only slow to start, give the probe more time. Otherwise mend what the probe reports."
            return Finding("error", "killed", message, evidence=probe, fix=fix, confidence="likely", where="cluster")
        if sandbox := next((event for event in events if event.reason == "SandboxChanged" and event.count > 2), None):
            return Finding(
                "error",
                "killed",
                "The pod's sandbox is killed from outside, again and again.",
                evidence=f"{sandbox} ({sandbox.count} times)",
                fix="Give the pod's runtime the kubelet's cgroup driver: in containerd, SystemdCgroup = true for the "
                "runtime nvidia too. If that is set, see what keeps restarting containerd.",
                confidence="likely",
                where="host",
            )
        return None

    def _ends(self, log: list[str]) -> Finding | None:
        container = telling_container(self.pod)
        if not (container and container.exit_code and faults.fails(self.pod)):
            return None
        kind, said = "init container" if container.init else "container", most_telling(log)
        message = f"The {kind} {container.name} exits with {container.exit_code}, for a reason unknown to gputui."
        evidence = said if said and container.ending == "Error" else f"{container.ending}\n{said}".strip()
        logs = f"kubectl -n {self.pod.namespace} logs {self.pod.name} -c {container.name} --previous"
        fix = f"Mend what the evidence names. {self._usual}`{logs}` has the rest."
        return Finding("error", "crash", message, evidence=evidence, fix=fix, confidence="possible")

    def _waits(self, warnings: list[Event], log: list[str], events: list[Event]) -> Finding:
        container = telling_container(self.pod)
        in_init = container if container and container.init and container.state == "running" else None
        # An event about the sandbox or a mount is outdated once a container runs.
        current = [] if in_init else warnings
        if self._is_in_time() and not (current or faults.fails(self.pod)):
            return self._starting(log, events)
        if in_init:
            message = f"The init container {in_init.name} does not finish, so the {self.link} never starts."
            fix = "It waits for something on the node, most often the driver or the container toolkit. Check those."
            evidence = most_telling(log)
            return Finding(
                "error", "init-stuck", message, evidence=evidence, fix=fix, confidence="likely", where="host"
            )
        stated = next((one.message for one in self.pod.containers if one.message), self.pod.reason)
        lines = [str(current[-1]) if current else stated or _last(events), most_telling(log)]
        message, evidence = f"{self._title} stays {self.pod.status}, and is not Ready.", "\n".join(filter(None, lines))
        describe = f"kubectl -n {self.pod.namespace} describe pod {self.pod.name}"
        has_run = any(one.state == "running" for one in self.pod.containers)
        fix = f"Mend what the evidence names. {self._usual if has_run else ''}`{describe}` has more."
        return Finding("error", "not-starting", message, evidence=evidence, fix=fix, confidence="possible")

    def _starting(self, log: list[str], events: list[Event]) -> Finding:
        evidence = log[-1].strip() if log else _last(events)
        return Finding("info", "starting", f"{self._title} is still starting.", evidence=evidence, confidence="likely")

    def _applies(self, sign: Sign) -> bool:
        link = "plugin" if self.link == "MPS daemon" else self.link
        if (sign.links and link not in sign.links) or sign.kernel not in self.node.kernel_version:
            return False
        platform = platform_of(self.node)
        if sign.platforms and not (platform and platform.name in sign.platforms):
            return False
        versions = [version for one in self.pod.containers if not one.init and (version := image_version(one.image))]
        if sign.older_than and versions and min(versions) >= sign.older_than:
            return False
        granted = privileges(self.spec) if self.spec else set()
        if sign.despite and sign.despite not in granted:
            return False
        if sign.option and sign.option[1] not in str(self.options.get(sign.option[0])):
            return False
        if sign.without == "runtime class":
            return not self.pod.runtime_class
        return not sign.without or granted.isdisjoint((sign.without, "privileged"))

    def _remedy(self, sign: Sign) -> Remedy | None:
        if sign.cordons:
            return Remedy("cordon")
        if sign.changes:
            return Remedy("change", self.vendor.name, sign.changes)
        if sign.where == "gputui":  # no one value is the fix, so the operator gets the pool's form
            return Remedy("edit", self.vendor.name, field=sign.field)
        return None


def _with_last_words(known: Finding, log: list[str]) -> Finding:
    """The pod went on after the line that is known, so it may have died of something else."""
    last = last_error(log)
    if not last or last == known.evidence or known.evidence in last:
        return known
    return replace(known, evidence=f"{known.evidence}\n{last}")


def _last(events: list[Event]) -> str:
    return str(events[-1]) if events else ""
