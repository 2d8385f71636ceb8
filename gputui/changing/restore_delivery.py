"""Delivery by bringing back a hand-applied DaemonSet that a pool had taken over."""

from collections.abc import Sequence

from gputui import vendors
from gputui.changing.operation import Operation
from gputui.changing.verify import Check, Wanted
from gputui.cluster.api import ignoring
from gputui.model.objects import Node
from gputui.model.plan import Forecast, PoolPlan
from gputui.model.podspec import pod_spec
from gputui.model.record import Original
from gputui.model.setting import ANY_GPUS
from gputui.model.snapshot import Snapshot


class RestoreDelivery:
    """The DaemonSet lands on all its nodes at once, so no node has a turn."""

    def __init__(self, operation: Operation, plan: PoolPlan, original: Original) -> None:
        self._operation, self._plan, self._original = operation, plan, original
        self._spec = pod_spec(original.manifest)
        self._wanted = Wanted(plan.pool.vendor, {original.key: self._spec})

    def nodes(self) -> list[Forecast]:
        known = self._operation.snapshot().nodes
        leavers = (leaver for leaver in self._plan.nodes("leave") if leaver.node in known)
        return [leaver for leaver in leavers if not vendors.refusal(self._spec, known[leaver.node])]

    def prepare(self) -> None:
        self._operation.checkpoint(f"Restoring the DaemonSet {self._original.key}")
        with ignoring(409):
            self._operation.session.objects.create(self._original.manifest)

    def is_old(self, forecast: Forecast, snapshot: Snapshot) -> bool:
        return False

    def absence(self, node: Node | None) -> str | None:
        return self._wanted.absence(node)

    def begin_turn(self, batch: Sequence[Forecast]) -> None:
        pass

    def keep_switching(self, nodes: Sequence[str], snapshot: Snapshot) -> None:
        pass

    def check(self, forecast: Forecast, now: float) -> Check:
        return Check(forecast.node, ANY_GPUS, self._wanted, now)
