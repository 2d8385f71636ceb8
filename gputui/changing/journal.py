"""Writing a pool's record. It goes first, so that a later run knows what this one may have touched."""

from datetime import UTC, datetime

from msgspec.structs import replace

from gputui.changing.operation import Operation
from gputui.cluster.api import ignoring
from gputui.cluster.lease import operator
from gputui.model.objects import Ref
from gputui.model.plan import PoolPlan
from gputui.model.record import Record
from gputui.planning.values import namespace_of


class Journal:
    def __init__(self, operation: Operation, plan: PoolPlan) -> None:
        self._operation, self._plan = operation, plan
        self.record = plan.record

    def begin(self) -> None:
        plan, record = self._plan, self.record
        self._operation.checkpoint(f"Recording the pool {plan.pool.name}")
        if plan.observed.namespace_missing:
            with ignoring(409):
                self._operation.session.objects.create(namespace_of(plan.pool))
        if plan.target.is_new_revision:
            stamped = replace(record.current, at=f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}", by=operator())
            record = record.with_current(stamped)
        self.save(record)
        self._operation.outcome.begun.append(plan.pool.name)

    def save(self, record: Record) -> None:
        self._operation.checkpoint()
        self._operation.session.objects.save(record.config_map())
        self.record = record

    def delete(self) -> None:
        self._operation.checkpoint()
        self._operation.session.objects.delete(Ref.of(self.record.config_map()))
