"""When a node counts as verified, decided from what the watches show."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from msgspec.structs import replace

from gputui import vendors
from gputui.changing.progress import Stage
from gputui.fleet.owners import is_left_by
from gputui.model import labels
from gputui.model.objects import REVISION_HASH, Counts, Json, Node, Pod
from gputui.model.pool import Pool
from gputui.model.setting import Expected, describe
from gputui.model.snapshot import Snapshot
from gputui.vendors import refusal

PATIENCE = 5  # status periods without progress; the NVIDIA plugin retries every three
NO_POD = "no pod yet"
_BROKEN_PATIENCE = 2
_BROKEN = ("BackOff", "ErrImage", "InvalidImageName", "ConfigError", "Failed")
_ORDER: tuple[Stage, ...] = ("waiting", "labelled", "pod placed", "Ready", "advertising", "verified")


@dataclass(frozen=True)
class Wanted:
    """The DaemonSets that must have an up-to-date pod on each node."""

    vendor: str
    specs: Mapping[str, Json]  # by namespace/name
    # The rest only where a pool is rolled out.
    pool: Pool | None = None
    hashes: Mapping[str, str] = field(default_factory=dict)
    config_unsure: frozenset[str] = frozenset()

    def is_outdated(self, pod: Pod) -> bool:
        own = pod.daemon_set in self.hashes or bool(self.pool and is_left_by(pod, self.pool))
        return own and (pod.uid in self.config_unsure or pod.labels.get(REVISION_HASH) not in self.hashes.values())

    def absence(self, node: Node | None) -> str | None:
        """Why a node cannot take part just now. Deleting its pod could leave it without one."""
        if not node:
            return "has left the cluster"
        if not node.ready:
            return "not Ready"
        if self.pool and not labels.matches(self.pool.selector, node.labels):
            return "no longer matches the selector"
        labelled = replace(node, labels=node.labels | self.pool.node_selector) if self.pool else node
        refusals = (refusal(spec, labelled) for spec in self.specs.values())
        return next((each.reason for each in refusals if each and each.by_taint), None)


def full_period(node: Node) -> float:
    """Long enough for one report of the kubelet to be made and to arrive."""
    return 1.1 * node.status_period + 0.6


class Check:
    """One node. A count can outlive its plugin, so it must change under the new pod or hold for a period."""

    def __init__(self, node: str, expected: Expected, wanted: Wanted, now: float) -> None:
        self.node = node
        self.stage: Stage = "waiting"
        self.detail = ""
        self.pod: Pod | None = None  # the one to ask when something is wrong
        self.advertised: Counts = {}
        self.progressed = now
        self._expected = expected
        self._wanted = wanted
        self._best = 0
        self._identity: object = None
        self._first_seen: Counts = {}
        self._changed = False
        self._matching_since: float | None = None
        self._broken_since: float | None = None

    def observe(self, snapshot: Snapshot, now: float) -> None:
        node = snapshot.nodes.get(self.node)
        if (absence := self._wanted.absence(node)) or not node:
            self.stage, self.detail = "skipped", absence or ""
            return
        self.stage, self.detail = self._stage(snapshot, node, now)
        if self.stage != "advertising":
            self._matching_since = None
        if _ORDER.index(self.stage) > self._best:
            self._best, self.progressed = _ORDER.index(self.stage), now
        if self.pod and any(sign in self.pod.status for sign in _BROKEN):
            self._broken_since = self._broken_since or now
            if now - self._broken_since > _BROKEN_PATIENCE * node.status_period:
                self.stage = "failed"

    def fail(self, remark: str = "") -> None:
        self.stage, self.detail = "failed", self.detail.replace(NO_POD, "the DaemonSet made no pod") + remark

    def forget_hold(self) -> None:
        """Time without a connection proves nothing."""
        self._matching_since = None

    def _stage(self, snapshot: Snapshot, node: Node, now: float) -> tuple[Stage, str]:
        found = [snapshot.pod_of(key, node.name) for key in self._wanted.specs]
        pods = [pod for pod in found if pod and not pod.terminating and not self._wanted.is_outdated(pod)]
        self.pod = min(pods, key=lambda pod: (pod.ready, not pod.plugin_vendor), default=None)
        if not self.pod or len(pods) < len(found):
            return "labelled", "the old pod is ending" if any(pod and pod not in pods for pod in found) else NO_POD
        self.advertised = advertised = vendors.only(self._wanted.vendor, node.advertised)
        identity = [(pod.uid, [each.restarts for each in pod.containers]) for pod in pods]
        if identity != self._identity:
            self._identity, self._first_seen, self._changed, self._matching_since = (identity, advertised, False, None)
        self._changed |= advertised != self._first_seen
        if not self.pod.ready:
            return "pod placed", f"pod is {self.pod.status}"
        if not self._expected.met_by(advertised):
            return "Ready", f"advertises {describe(advertised)}; expected {self._expected}"
        self._matching_since = self._matching_since or now
        held = now - self._matching_since >= full_period(node)
        return "verified" if self._changed or held else "advertising", describe(advertised)
