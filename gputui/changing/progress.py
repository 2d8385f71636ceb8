"""An apply as it goes: what each node has reached, and how it all ended."""

import threading
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from gputui.errors import GputuiError
from gputui.model.findings import Finding

Stage = Literal["waiting", "labelled", "pod placed", "Ready", "advertising", "verified", "removed", "failed", "skipped"]
FINAL: tuple[Stage, ...] = ("verified", "removed", "failed", "skipped")


MOST_EXPLAINED = 10  # failures; the rest are only named


class NodeProgress(NamedTuple):
    pool: str
    node: str
    stage: Stage
    detail: str = ""


@dataclass(frozen=True)
class Failure:
    pool: str
    node: str
    reason: str
    lost_gpus: bool = False
    pod: str = ""
    events: tuple[str, ...] = ()
    log: tuple[str, ...] = ()
    findings: tuple[Finding, ...] = ()


class Interrupted(GputuiError):
    def __init__(self) -> None:
        super().__init__("Stopped before the end.", "Run the same change again to finish it, or undo it.")


@dataclass
class Progress:
    """Written by the applying thread. `cancel` may be set from any other."""

    on_step: Callable[[str], None] = lambda text: None
    on_node: Callable[[NodeProgress], None] = lambda state: None
    cancel: threading.Event = field(default_factory=threading.Event)
    step: str = ""
    nodes: dict[tuple[str, str], NodeProgress] = field(default_factory=dict)
    failures: list[Failure] = field(default_factory=list)
    error: GputuiError | None = None
    begun: list[str] = field(default_factory=list)  # the pools that were written to
    resources: dict[str, str] = field(default_factory=dict)  # each verified name, with a node that has it

    def announce(self, text: str) -> None:
        if text != self.step:
            self.step = text
            self.on_step(text)

    def reached(self, pool: str, node: str, stage: Stage, detail: str = "") -> None:
        state = NodeProgress(pool, node, stage, detail)
        if self.nodes.get((pool, node)) != state:
            self.nodes[pool, node] = state
            self.on_node(state)

    @property
    def tally(self) -> Counter[Stage]:
        return Counter(state.stage for state in list(self.nodes.values()))

    @property
    def failed(self) -> bool:
        return bool(self.failures or self.error)

    @property
    def verified(self) -> bool:
        """Skipped nodes fail nothing; but in a pool where all were skipped, nothing was verified either."""
        return not self.failed and not any(map(self.only_skipped, {pool for pool, _ in self.nodes}))

    def has_verified(self, pool: str, node: str) -> bool:
        return (pool, node) in self.nodes and self.nodes[pool, node].stage == "verified"

    def only_skipped(self, pool: str) -> bool:
        stages = {state.stage for state in self.nodes.values() if state.pool == pool}
        return "skipped" in stages and "verified" not in stages
