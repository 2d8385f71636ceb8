"""The node labels that a change adds and drops."""

from collections.abc import Sequence

from gputui import vendors
from gputui.model.plan import Target
from gputui.model.record import LabelChange
from gputui.model.snapshot import Snapshot


def chart_labels(target: Target) -> dict[str, str]:
    official = vendors.ALL[target.pool.vendor].official
    return official.node_labels(target.pool) if official and not target.pool.bundled else {}


def borrowed(target: Target, snapshot: Snapshot) -> tuple[LabelChange, ...]:
    """Others' labels that the pool has set or will set. The value from before any pool is the one to keep."""
    on_record = {(each.node, each.key): each for record in snapshot.records.values() for each in record.borrowed}
    found = {(each.node, each.key): each for each in target.record.borrowed}
    for key, value in chart_labels(target).items():
        for name, node in target.members.items():
            if (name, key) in on_record:
                found[name, key] = on_record[name, key]
            elif node.labels.get(key) != value:
                found[name, key] = LabelChange(name, key, node.labels.get(key), value)
    return tuple(found.values())


def label_changes(target: Target, rivals: Sequence[Target], snapshot: Snapshot) -> tuple[LabelChange, ...]:
    """`rivals` are the vendor's other pools in this plan. A node that moves is relabelled by its new pool."""
    pool, needed = target.pool, chart_labels(target)
    mine = None if pool.selector else pool.name
    givers = {rival.pool.name for rival in rivals}
    changes = []
    for name, node in target.members.items():
        old = node.labels.get(pool.label)
        if old != mine and (mine or old == pool.name or old in givers):
            changes.append(LabelChange(name, pool.label, old, mine))
        changes += [LabelChange(name, k, node.labels.get(k), v) for k, v in needed.items() if node.labels.get(k) != v]
    label, claimed = pool.label, {name for each in (target, *rivals) for name in each.members}
    changes += [
        LabelChange(name, label, pool.name, None)
        for name, node in sorted(snapshot.nodes.items())
        if node.labels.get(label) == pool.name and name not in claimed
    ]
    for each in target.record.borrowed:
        still_needed = any(each.node in one.members and each.key in chart_labels(one) for one in (target, *rivals))
        untouched = each.node in snapshot.nodes and snapshot.nodes[each.node].labels.get(each.key) == each.new
        if untouched and not still_needed:
            changes.append(LabelChange(each.node, each.key, each.new, each.old))
    return tuple(changes)
