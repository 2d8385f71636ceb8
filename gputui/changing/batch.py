"""Following the nodes of one batch until each is verified, skipped or failed."""

from collections.abc import Sequence

from gputui.changing.delivery import Delivery
from gputui.changing.operation import Operation
from gputui.changing.outcome import FINAL
from gputui.changing.verify import Check, patience
from gputui.cluster.api import ignoring
from gputui.errors import GputuiError
from gputui.model.objects import DEFAULT_STATUS_PERIOD
from gputui.model.plan import Forecast
from gputui.model.snapshot import Snapshot


class Batch:
    def __init__(self, operation: Operation, delivery: Delivery, pool: str, forecasts: Sequence[Forecast]) -> None:
        self._operation, self._delivery, self._pool = operation, delivery, pool
        self._last_progress = operation.now()
        self._first_failure: float | None = None
        self._checks = [delivery.check(forecast, self._last_progress) for forecast in forecasts]
        self._open = self._checks

    def verify(self) -> list[Check]:
        """Returns the nodes that failed."""
        for snapshot in self._operation.ticks():
            if self._operation.session.store.stale_since:
                self._sit_out_the_silence()
            elif self._advance(snapshot):
                break
        else:
            self._time_out()
        return [check for check in self._checks if check.stage == "failed"]

    def _advance(self, snapshot: Snapshot) -> bool:
        """One look at every open node. True when the batch is over."""
        now = self._operation.now()
        for check in self._open:
            check.observe(snapshot, now)
        present = [check for check in self._open if check.stage != "skipped"]
        self._delivery.keep_switching([check.node for check in present], snapshot)
        periods = (snapshot.nodes[check.node].status_period for check in present)
        longest_wait = patience(max(periods, default=DEFAULT_STATUS_PERIOD))
        self._last_progress = max([self._last_progress, *(check.progressed for check in self._open)])
        if now - self._last_progress > longest_wait:
            self._give_up_on_stalled(present)
        self._report()
        if self._first_failure is None and any(check.stage == "failed" for check in self._open):
            self._first_failure = now
        self._open = [check for check in self._open if check.stage not in FINAL]
        # After a failure the others get a little longer, so that the outcome tells how far the fault reaches.
        return not self._open or (self._first_failure is not None and now - self._first_failure > longest_wait)

    def _sit_out_the_silence(self) -> None:
        self._last_progress = self._operation.now()
        for check in self._open:
            check.forget_hold()

    def _give_up_on_stalled(self, checks: list[Check]) -> None:
        for check, stuck in zip(checks, self._operation.session.in_parallel(self._is_stuck, checks), strict=True):
            if stuck:
                check.fail()
        self._last_progress = self._operation.now()

    def _is_stuck(self, check: Check) -> bool:
        """A pod that is still starting gets the whole timeout, unless the last word on it is a warning."""
        if check.stage != "pod placed" or not check.pod:
            return check.stage == "Ready" or check.lacks_pod
        with ignoring(403):
            events = self._operation.session.pods.events(check.pod.namespace, check.pod.name)
            return bool(events) and events[-1].warning
        return False

    def _time_out(self) -> None:
        if self._operation.session.store.stale_since:
            raise GputuiError("The connection to the cluster broke.", "Run the same change again to go on.")
        if self._first_failure is None:
            for check in self._open:
                check.fail(f", after {self._operation.timeout:.0f} s")
            self._report()

    def _report(self) -> None:
        for check in self._open:
            self._operation.reached(self._pool, check.node, check.stage, check.detail)
            if check.stage == "verified":
                for resource in check.advertised:
                    self._operation.outcome.resources.setdefault(resource, check.node)
