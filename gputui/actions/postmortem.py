"""The evidence on nodes that failed in a rollout: pod state, events, last log lines and the doctor's view."""

from collections.abc import Iterator
from dataclasses import replace

from gputui import vendors
from gputui.actions.doctor import examine
from gputui.actions.fleet import Fleet
from gputui.actions.progress import MOST_EXPLAINED, Failure
from gputui.actions.session import Session
from gputui.actions.verify import Check
from gputui.actions.witness import Witness
from gputui.model.plan import PoolPlan

_LAST_LINES = 8


def explain(session: Session, plan: PoolPlan, failed: list[Check]) -> Iterator[Failure]:
    fleet, vendor = Fleet(session.store.fresh()), plan.pool.vendor
    witness = Witness(session.api, patient=False)
    had_gpus = {each.node for each in plan.forecasts if each.before}
    for index, check in enumerate(failed):
        view = fleet.views.get(check.node)
        lost = check.node in had_gpus and not (view and vendors.only(vendor, view.node.advertised))
        failure = Failure(plan.pool.name, check.node, check.detail, lost)
        if view and index < MOST_EXPLAINED:
            failure = replace(failure, findings=tuple(examine(fleet, view, vendor, witness)))
            if pod := check.pod and fleet.snapshot.pods.get(check.pod.key):
                failure = replace(
                    failure,
                    pod=f"{pod.key} is {pod.status}",
                    events=tuple(map(str, witness.events(pod.namespace, pod.name)))[-_LAST_LINES:],
                    log=tuple(witness.log(pod))[-_LAST_LINES:],
                )
        yield failure
