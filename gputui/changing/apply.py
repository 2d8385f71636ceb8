"""Carrying out a plan: the Leases, a last look, and then each pool in its turn."""

import logging
from contextlib import ExitStack

from gputui.changing.operation import DEFAULT_TIMEOUT, Operation
from gputui.changing.outcome import Outcome, Stage
from gputui.changing.poolchange import PoolChange
from gputui.changing.preview import make_plan
from gputui.changing.progress import Progress
from gputui.cluster.api import Unreachable
from gputui.cluster.session import Session
from gputui.errors import GputuiError, explained
from gputui.model.plan import Intent, Plan


class PlanChanged(GputuiError):
    def __init__(self, plan: Plan) -> None:
        super().__init__("The cluster changed since the preview, so nothing was written.")
        self.plan = plan


def require_applicable(plan: Plan, recover: bool) -> None:
    if plan.blocked:
        raise GputuiError("The plan has errors, so nothing was written.")
    if plan.to_recover and not recover:
        raise GputuiError(plan.to_recover[0].message, plan.to_recover[0].fix)


def apply(
    session: Session, plan: Plan, progress: Progress, timeout: float = DEFAULT_TIMEOUT, recover: bool = False
) -> Outcome:
    """Raises only while nothing is written."""
    require_applicable(plan, recover)
    with ExitStack() as stack:
        leases = []
        if plan.changed or not all(pool.record.is_verified for pool in plan.pools):
            releases = sorted(pool.pool.release for pool in plan.pools)
            leases = [stack.enter_context(session.lease(release, recover)) for release in releases]
            progress.announce("Checking that the preview still holds")
            plan = _planned_again(session, plan)
        operation = Operation(session, progress, timeout, leases)
        try:
            _carry_out(operation, plan)
        except Exception as error:
            may_have_written = operation.outcome.begun or isinstance(error, Unreachable)
            if plan.changed and not may_have_written:
                raise
            logging.getLogger(__name__).exception("The apply stopped")
            operation.outcome.error = explained(error)
        operation.outcome.interrupted = progress.cancel.is_set()
        return operation.outcome


def _planned_again(session: Session, plan: Plan) -> Plan:
    again = make_plan(session, plan.intents, locked=True)
    if again.blocked or again.agreed != plan.agreed:
        raise PlanChanged(again)
    return again


def _carry_out(operation: Operation, plan: Plan) -> None:
    for forecast in (forecast for pool in plan.pools for forecast in pool.forecasts):
        if forecast.step != "hand over":
            stage: Stage = "skipped" if forecast.step == "skip" else "waiting"
            operation.reached(forecast.pool, forecast.node, stage, forecast.note)
    changes = [PoolChange(operation, pool) for pool in plan.pools]
    # Every record first: pools that trade nodes can then be finished, or undone, together.
    for change in changes:
        change.begin()
    let_go: set[str] = set()
    for change in changes:
        # Once new settings have failed, only a pool whose nodes have already lost their plugin goes on.
        is_awaited = any(forecast.node in let_go for forecast in change.plan.nodes("move"))
        if is_awaited or not _new_settings_failed(plan, operation.outcome):
            change.run()
            if change.plan.gives_by_selector:
                let_go.update(forecast.node for forecast in change.plan.nodes("hand over"))


def _new_settings_failed(plan: Plan, outcome: Outcome) -> bool:
    """A broken node under settings that have worked before says nothing about this change."""
    return any(outcome.has_failed(pool.pool.name) and not pool.record.proven for pool in plan.pools)


def rollback_of(plan: Plan, outcome: Outcome) -> list[Intent]:
    """What takes back a failed apply. Settings that have worked before stay."""
    if not (outcome.error or _new_settings_failed(plan, outcome)):
        return []
    intents = []
    for pool in plan.pools:
        kind, before = pool.target.intent.kind, pool.target.before
        if pool.pool.name not in outcome.begun:
            continue
        if kind == "remove" and before and pool.nodes("hand over"):
            intents.append(Intent.apply(before.pool))
        elif kind == "apply" and not pool.record.proven:
            intents.append(Intent("undo", pool.pool.name))
    return intents
