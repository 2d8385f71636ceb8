"""What every step of an apply needs: checkpoints, waiting on the watches, and label writes."""

import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

from gputui.changing.progress import Interrupted, Progress
from gputui.cluster.lease import Lease
from gputui.cluster.objects import in_parallel
from gputui.cluster.session import Session
from gputui.errors import GputuiError
from gputui.model.record import LabelChange
from gputui.model.snapshot import Snapshot

DEFAULT_TIMEOUT = 300.0
_TICK = 0.1


@dataclass(frozen=True)
class Operation:
    session: Session
    progress: Progress
    timeout: float = DEFAULT_TIMEOUT
    leases: Sequence[Lease] = ()

    def checkpoint(self, step: str = "") -> None:
        if self.progress.cancel.is_set():
            raise Interrupted
        for lease in self.leases:
            lease.check()
        if step:
            self.progress.announce(step)

    def ticks(self, seconds: float | None = None) -> Iterator[Snapshot]:
        """The cluster every tenth of a second, until the time is up."""
        deadline = time.monotonic() + (self.timeout if seconds is None else seconds)
        while True:
            self.checkpoint()
            yield self.session.store.snapshot()
            if time.monotonic() > deadline:
                return
            time.sleep(_TICK)

    def wait_until(self, done: Callable[[Snapshot], object], what: str) -> None:
        if not any(map(done, self.ticks())):
            raise GputuiError(f"Waited {self.timeout:.0f} s for {what}.", "Run the same change again to go on.")

    def write_labels(self, changes: Iterable[LabelChange]) -> None:
        def write(change: LabelChange) -> None:
            self.checkpoint()
            self.session.objects.set_label(change.node, change.key, change.old, change.new)

        in_parallel(write, changes)
