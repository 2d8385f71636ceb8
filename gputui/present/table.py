"""The node table's lines, shared by `status` and the monitor."""

from typing import NamedTuple

from gputui.fleet.nodeview import Gpus, NodeView, Usage


class Row(NamedTuple):
    """One resource of a node. A node with two vendors or several MIG profiles has several rows."""

    view: NodeView
    gpus: Gpus | None
    usage: Usage | None
    position: int  # among the node's rows

    @property
    def name(self) -> str:
        return "  └" if self.position else self.view.name

    @property
    def model(self) -> str:
        return self.gpus.model if self._opens_vendor and self.gpus else ""

    @property
    def cards(self) -> str:
        return str(self.gpus.counted) if self._opens_vendor and self.gpus else ""

    @property
    def sharing(self) -> str:
        if not (self.gpus and self.usage):
            return ""
        setting = self.gpus.setting
        if setting and (replicas := setting.replicas_of(self.usage.resource)) > 1:
            return f"{'mps' if setting.mode == 'mps' else 'sliced'} ×{replicas}"
        return {"cards": "whole", "partitions": "split", "slots": "shared"}.get(self.usage.unit, "?")

    @property
    def resource(self) -> str:
        if self.usage:
            return self.usage.resource
        return "DRA devices" if self.gpus and self.gpus.counted.source == "DRA" else ""

    def number(self, name: str) -> str:
        """allocatable, used, free or unhealthy. Forbidden is unknown, not zero."""
        if not self.usage:
            return "-" if self.gpus else ""
        value = getattr(self.usage, name)
        return "?" if value is None else f"{value:,}"

    @property
    def owner(self) -> str:
        if not (self._opens_vendor and self.gpus):
            return ""
        return ", ".join(map(str, self.view.owners_of(self.gpus.vendor))) or (
            "?" if self.view.owner_unknown else "nobody"
        )

    @property
    def state(self) -> str:
        marks = {"bad": "✗ ", "warn": "! "}
        return "" if self.position else marks.get(self.view.tone, "✓ ") + self.view.state

    @property
    def _opens_vendor(self) -> bool:
        return not (self.gpus and self.usage) or self.gpus.usage[0] is self.usage


def rows_of(view: NodeView) -> list[Row]:
    pairs = [(gpus, usage) for gpus in view.gpus.values() for usage in gpus.usage or (None,)]
    return [Row(view, gpus, usage, index) for index, (gpus, usage) in enumerate(pairs)] or [Row(view, None, None, 0)]


def total_text(usage: Usage) -> str:
    used = "?" if usage.used is None else f"{usage.used:,}"
    unhealthy = f", {usage.unhealthy:,} unhealthy" if usage.unhealthy else ""
    return f"{used} of {usage.allocatable:,} {usage.unit} used{unhealthy}"
