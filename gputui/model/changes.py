"""The feed: what changed about a node's GPUs."""

from typing import NamedTuple

from gputui.model.objects import Node


class Change(NamedTuple):
    at: float
    node: str
    text: str
    loss: bool

    def __str__(self) -> str:
        return f"{self.node}: {self.text}"


def node_changes(old: Node | None, new: Node | None, at: float) -> list[Change]:
    if old and not new:
        return [Change(at, old.name, f"left with {n} {name}", True) for name, n in old.advertised.items()]
    if not new:
        return []
    before, after = old.advertised if old else {}, new.advertised
    changes = [
        Change(at, new.name, f"{name} {before.get(name, 0)} → {after.get(name, 0)}", loss)
        for name in sorted(before.keys() | after.keys())
        if (loss := after.get(name, 0) < before.get(name, 0)) or after.get(name, 0) > before.get(name, 0)
    ]
    if old and new.capacity:
        if old.ready != new.ready:
            changes.append(Change(at, new.name, "Ready again" if new.ready else "not Ready", not new.ready))
        if old.cordoned != new.cordoned:
            changes.append(Change(at, new.name, "cordoned" if new.cordoned else "uncordoned", False))
    return changes
