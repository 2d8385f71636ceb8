"""A plan is a value: what was asked, what would be written, and what each node would do."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from gputui.model.diff import ObjectChange
from gputui.model.findings import Finding, has_error, ranked
from gputui.model.objects import Counts, Json, Node
from gputui.model.pool import Pool
from gputui.model.record import LabelChange, Original, Record
from gputui.model.release import Release, ReleaseState
from gputui.model.setting import Expected

# new: gets its first plugin. move: swaps another plugin for this one. leave: loses it. hand over: to a pool.
Step = Literal["new", "move", "restart", "keep", "skip", "blocked", "leave", "hand over"]
RECOVERABLE = ("dead-lease", "stuck-release")


@dataclass(frozen=True)
class Intent:
    kind: Literal["apply", "undo", "remove"]
    name: str
    pool: Pool | None = None
    places: Mapping[str, str] = field(default_factory=dict)  # a node as typed → its file and line
    recount: bool = False  # believe the node over the recorded device count

    @classmethod
    def apply(cls, pool: Pool) -> "Intent":
        return cls("apply", pool.name, pool)


@dataclass(frozen=True)
class Target:
    """An intent resolved against the cluster: the pool to reach, and its nodes."""

    intent: Intent
    pool: Pool
    before: Record | None
    record: Record
    members: Mapping[str, Node]
    gone: tuple[str, ...] = ()
    config_drifted: bool = False
    findings: tuple[Finding, ...] = ()

    @property
    def removing(self) -> bool:
        return bool(self.record.removing)

    @property
    def was_by_selector(self) -> bool:
        return bool(self.before and self.before.pool.selector)

    @property
    def restores(self) -> tuple[Original, ...]:
        """Taken-over DaemonSets that this change brings back."""
        if self.removing:
            return self.record.originals if self.record.removing == "undo" else ()
        restored = self.record.current.restored
        return tuple(each for each in self.record.originals if restored and each.revision > restored)


@dataclass(frozen=True)
class Observed:
    """What Helm rendered and what the cluster said about it."""

    release: Release | None = None
    changes: tuple[ObjectChange, ...] = ()
    template_hashes: Mapping[str, str | None] = field(default_factory=dict)  # by DaemonSet
    release_state: ReleaseState | None = None  # None: not allowed to look
    namespace_missing: bool = False
    findings: tuple[Finding, ...] = ()


@dataclass(frozen=True)
class Forecast:
    pool: str
    node: str
    step: Step
    runs: bool | None
    before: Counts = field(default_factory=dict)
    expected: Expected | None = None
    daemon_sets: Mapping[str, bool] = field(default_factory=dict)
    note: str = ""
    can_wait: bool = False  # if it misses its turn, its present plugin stays

    def to_json(self) -> Json:
        return {
            "pool": self.pool,
            "node": self.node,
            "runs": self.runs,
            "resources": self.expected.counts if self.expected else {},
            "before": self.before,
            "step": self.step,
            "guess": bool(self.expected and (self.expected.guess or not self.expected.names_known)),
            "daemonSets": dict(self.daemon_sets),
            "note": self.note,
        }


@dataclass(frozen=True)
class PoolPlan:
    target: Target
    observed: Observed
    record: Record  # written first
    labels: tuple[LabelChange, ...]
    forecasts: tuple[Forecast, ...]
    needed: tuple[Json, ...]  # the DaemonSets that must run on every node
    config_unsure: frozenset[str]  # uids of pods that look up to date, and may have read another config
    takes_over: Original | None
    findings: tuple[Finding, ...]

    @property
    def pool(self) -> Pool:
        return self.target.pool

    @property
    def diffs(self) -> list[str]:
        return [change.diff for change in self.observed.changes if change.diff]

    @property
    def needs_helm(self) -> bool:
        state = self.observed.release_state
        unreleased = self.record.current.state == "started" or bool(state and state.status != "deployed")
        return self.target.removing or unreleased or bool(self.diffs)

    @property
    def changed(self) -> bool:
        return (
            self.needs_helm
            or bool(self.labels or self.takes_over)
            or self.record.current.state == "released"
            or any(each.step in ("restart", "move") for each in self.forecasts)
            or any(each.code in (*RECOVERABLE, "recounted") for each in self.findings)
        )

    @property
    def gives_by_selector(self) -> bool:
        return self.target.was_by_selector and bool(self.nodes("hand over"))

    def nodes(self, *steps: Step) -> list[Forecast]:
        return [each for each in self.forecasts if each.step in steps]


@dataclass(frozen=True)
class Plan:
    intents: tuple[Intent, ...]
    pools: tuple[PoolPlan, ...]  # in the order of applying
    general: tuple[Finding, ...] = ()

    @property
    def findings(self) -> list[Finding]:
        return ranked([*self.general, *(finding for pool in self.pools for finding in pool.findings)])

    @property
    def blocked(self) -> bool:
        return has_error(self.findings)

    @property
    def changed(self) -> bool:
        return any(pool.changed for pool in self.pools)

    @property
    def to_recover(self) -> list[Finding]:
        return [finding for finding in self.findings if finding.code in RECOVERABLE]

    @property
    def labels(self) -> list[LabelChange]:
        return [change for pool in self.pools for change in pool.labels]

    @property
    def diff(self) -> str:
        return "\n".join(diff for pool in self.pools for diff in pool.diffs)

    @property
    def agreed(self) -> object:
        """What must be the same at the time of writing as in the preview. Readiness may come and go."""
        states = [(each.target.before, each.observed.release_state, set(each.target.members)) for each in self.pools]
        leavers = [(each.node, each.step) for pool in self.pools for each in pool.nodes("leave", "hand over")]
        return self.labels, self.diff, states, leavers

    def to_json(self) -> Json:
        return {
            "changed": self.changed,
            "labels": [{"node": c.node, "key": c.key, "old": c.old, "new": c.new} for c in self.labels],
            "diff": self.diff,
            "findings": [finding.to_json() for finding in self.findings],
            "forecast": [forecast.to_json() for pool in self.pools for forecast in pool.forecasts],
        }
