"""The plan for several pools: each one's forecast, their order, and what stands between them."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace

from gputui.fleet.fleet import Fleet
from gputui.model.findings import Finding
from gputui.model.plan import Intent, Observed, Plan, PoolPlan, Target
from gputui.planning.forecast import Forecaster
from gputui.planning.impact import impact


def plan_pools(
    intents: Sequence[Intent], observed: Sequence[tuple[Target, Observed]], fleet: Fleet, writing: bool = True
) -> Plan:
    """`writing`: the plan is meant to be applied now."""
    everyone = [target for target, _ in observed]
    pools = []
    for target, seen in observed:
        plan = Forecaster(target, everyone, seen, fleet).plan()
        findings = (*_lock(plan, writing), *plan.to_recover, *plan.findings, *impact(plan, everyone, fleet))
        pools.append(replace(plan, findings=findings))
    general = [*_deadlocks(pools), *_shared_objects(pools)]
    if not fleet.snapshot.knows("resourceslices"):
        general.append(Finding("info", "not-checked", "DRA drivers were not checked: you may not list ResourceSlices."))
    return Plan(tuple(intents), tuple(sorted(pools, key=_turn)), tuple(general))


def _lock(plan: PoolPlan, writing: bool) -> Iterator[Finding]:
    holder = plan.observed.lease
    if holder and holder.alive:
        refusal = holder.refusal(plan.pool.release)
        yield Finding("error" if writing else "warning", "locked", refusal.message, fix=refusal.fix)


def _turn(plan: PoolPlan) -> int:
    """A selector lets go of a node only by its own upgrade. A label is taken by the new pool, node by node."""
    if plan.gives_by_selector:
        return 0
    return 1 if plan.nodes("move") else 2


def _shared_objects(pools: list[PoolPlan]) -> Iterator[Finding]:
    wanted = Counter(change.ref for plan in pools for change in plan.observed.changes if change.wanted)
    for ref, count in wanted.items():
        if count > 1:
            yield Finding("error", "name-taken", f"Two pools would make {ref}.", fix="Give one of them another name.")


def _deadlocks(pools: list[PoolPlan]) -> Iterator[Finding]:
    """Two pools swap their selectors: whichever upgrades first lands on a node that the other still serves."""
    givers = [plan for plan in pools if plan.gives_by_selector]
    given = {forecast.node for plan in givers for forecast in plan.nodes("hand over")}
    for plan in givers:
        if any(forecast.node in given for forecast in plan.nodes("move")):
            message = f"The pool {plan.pool.name} both gives and takes nodes by selector, so no order is safe."
            fix = "Apply in two steps: first narrow the selectors, then widen them."
            yield Finding("error", "two-steps", message, fix=fix)
