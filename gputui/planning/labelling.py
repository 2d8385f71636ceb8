"""The node labels that a change adds and drops, and when."""

from collections.abc import Iterator, Mapping, Sequence

from gputui import vendors
from gputui.model.plan import Forecast, LabelWrite, Phase, Target
from gputui.model.record import LabelChange
from gputui.model.snapshot import Snapshot


def chart_labels(target: Target) -> dict[str, str]:
    """Labels that the chart's own selectors need on each node."""
    official = vendors.ALL[target.pool.vendor].official
    return official.node_labels(target.pool) if official and not target.pool.bundled else {}


def borrowed(target: Target, snapshot: Snapshot) -> tuple[LabelChange, ...]:
    """Others' labels that the pool has set or will set. The value from before any pool is the one to keep."""
    on_record = {(loan.node, loan.key): loan for record in snapshot.records.values() for loan in record.borrowed}
    loans = {(loan.node, loan.key): loan for loan in target.record.borrowed}
    for key, value in chart_labels(target).items():
        for name, node in target.members.items():
            if (name, key) in on_record:
                loans[name, key] = on_record[name, key]
            elif node.labels.get(key) != value:
                loans[name, key] = LabelChange(name, key, node.labels.get(key), value)
    return tuple(loans.values())


def label_changes(target: Target, rivals: Sequence[Target], snapshot: Snapshot) -> list[LabelChange]:
    """`rivals` are the vendor's other pools in this plan. A node that moves is relabelled by its new pool."""
    return [
        *_on_members(target, rivals),
        *_on_leavers(target, rivals, snapshot),
        *_loans_to_return(target, rivals, snapshot),
    ]


def label_writes(target: Target, changes: Sequence[LabelChange], forecasts: Sequence[Forecast]) -> Iterator[LabelWrite]:
    """The changes that can be made now, each with its phase."""
    by_node: Mapping[str, Forecast] = {forecast.node: forecast for forecast in forecasts}
    needed = chart_labels(target)
    for change in changes:
        forecast = by_node.get(change.node)
        if forecast and forecast.step == "skip":
            # Its old plugin stays, and with it the MPS daemon that a borrowed label places.
            returns_loan = change.key != target.pool.label and change.key not in needed
            if forecast.can_wait or returns_loan:
                continue
        yield LabelWrite(change, _phase(target, change, forecast, needed))


def _phase(target: Target, change: LabelChange, forecast: Forecast | None, needed: Mapping[str, str]) -> Phase:
    """A DaemonSet deletes a pod the moment its node stops matching, so labels come early and go late."""
    is_pool_label = change.key == target.pool.label
    if target.removing:
        return Phase.BEFORE_RELEASE
    if change.node not in target.members:
        return Phase.AFTER_RELEASE
    if is_pool_label and forecast and forecast.step == "move":
        return Phase.AT_TURN
    if not is_pool_label and change.key not in needed:
        return Phase.ONCE_VERIFIED
    if change.new is None or not target.before:
        return Phase.AFTER_RELEASE
    return Phase.BEFORE_RELEASE


def _on_members(target: Target, rivals: Sequence[Target]) -> Iterator[LabelChange]:
    pool, needed = target.pool, chart_labels(target)
    planned = {pool.name, *(rival.pool.name for rival in rivals)}
    for name, node in target.members.items():
        old = node.labels.get(pool.label)
        if not pool.selector and old != pool.name:
            yield LabelChange(name, pool.label, old, pool.name)
        elif pool.selector and old in planned:
            yield LabelChange(name, pool.label, old, None)
        for key, value in needed.items():
            if node.labels.get(key) != value:
                yield LabelChange(name, key, node.labels.get(key), value)


def _on_leavers(target: Target, rivals: Sequence[Target], snapshot: Snapshot) -> Iterator[LabelChange]:
    label, pool_name = target.pool.label, target.pool.name
    claimed = {name for claimant in (target, *rivals) for name in claimant.members}
    for name, node in sorted(snapshot.nodes.items()):
        if node.labels.get(label) == pool_name and name not in claimed:
            yield LabelChange(name, label, pool_name, None)


def _loans_to_return(target: Target, rivals: Sequence[Target], snapshot: Snapshot) -> Iterator[LabelChange]:
    needs = [(claimant.members, chart_labels(claimant)) for claimant in (target, *rivals)]
    for loan in target.record.borrowed:
        still_needed = any(loan.node in members and loan.key in keys for members, keys in needs)
        node = snapshot.nodes.get(loan.node)
        if node and node.labels.get(loan.key) == loan.new and not still_needed:
            yield LabelChange(loan.node, loan.key, loan.new, loan.old)
