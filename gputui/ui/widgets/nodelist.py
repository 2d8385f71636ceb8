"""A table of nodes with a filter line and a status line."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Generic, TypeVar

from textual.app import ComposeResult
from textual.binding import Binding
from textual.containers import Horizontal, Vertical
from textual.widgets import Input

from gputui.fleet.fleet import Fleet
from gputui.fleet.nodeview import NodeView
from gputui.model.labels import parse_selector
from gputui.text import Line
from gputui.ui.widgets.paint import Bar
from gputui.ui.widgets.table import Column, Table

T = TypeVar("T")


def filtered(views: Iterable[NodeView], text: str) -> list[NodeView]:
    """Words match what the table shows. `!` inverts, and `-l` or one of `=<>` makes it a label selector."""
    inverse, text = text.startswith("!"), text.removeprefix("!").strip()
    if not text:
        return list(views)
    if text.startswith("-l") or any(sign in text for sign in "=<>"):
        terms = parse_selector(text.removeprefix("-l"))
        return [view for view in views if all(term.matches(view.node.labels) for term in terms) != inverse]
    first, *others = text.lower().split()
    return [view for view in views if (first in view.words and all(w in view.words for w in others)) != inverse]


class NodeList(Vertical, Generic[T]):
    """A subclass says which nodes there are, and turns them into rows."""

    BINDINGS = [
        # With priority, it moves the focus before the next key is routed: over a slow link, keys come in bursts.
        Binding(
            "slash", "filter", "Filter", priority=True, tooltip="Words, !words, or -l and a label selector", id="filter"
        ),
        Binding("escape", "clear_filter", "Clear filter"),
    ]

    def __init__(self, columns: Sequence[Column[T]], key: Callable[[T], Hashable], id: str | None = None) -> None:
        super().__init__(id=id)
        self.table = Table(columns, key)
        self.table.moved = self.show_status
        self.fleet: Fleet | None = None
        self.shown: list[NodeView] = []
        self._filter = Input(
            placeholder="words, !words, or -l key=value", compact=True, classes="filter", select_on_focus=False
        )
        self._status = Bar(classes="status")
        self._filter_problem = ""

    def compose(self) -> ComposeResult:
        yield self.table
        # On one line, so that opening the filter does not resize the table.
        yield Horizontal(self._filter, self._status, classes="below")

    def on_mount(self) -> None:
        self.watch(self._filter, "value", lambda: self.refill(to_top=True), init=False)  # a message is a frame late

    def candidates(self, fleet: Fleet) -> Iterable[NodeView]:
        raise NotImplementedError

    def rows(self, views: list[NodeView]) -> Sequence[T]:
        raise NotImplementedError

    def notes(self) -> list[Line]:
        return []

    def nothing(self) -> str:
        return "This cluster has no nodes."

    def show_fleet(self, fleet: Fleet) -> None:
        self.fleet = fleet
        self.refill()

    def refill(self, to_top: bool = False) -> None:
        if not self.fleet:
            return
        try:
            self.shown, self._filter_problem = filtered(self.candidates(self.fleet), self._filter.value), ""
        except ValueError as error:
            self._filter_problem = str(error)
        empty = "No node matches the filter." if self._filter.value else self.nothing()
        if "nodes" in self.fleet.snapshot.loading:
            empty = "Loading nodes…"
        had_rows = bool(self.table.rows)
        self.table.show(self.rows(self.shown), Line(empty), to_top)
        if had_rows != bool(self.table.rows):
            self.refresh_bindings()
        self.show_status()

    def show_status(self) -> None:
        table = self.table
        position = Line(f"row {table.cursor + 1:,} of {len(table.rows):,}" if table.rows else "no rows", "dim")
        loading = [Line("still loading", "warn")] if self.fleet and self.fleet.snapshot.loading else []
        parts = [Line(self._filter_problem, "bad")] if self._filter_problem else [position, *loading, *self.notes()]
        self._status.show(*[span for part in parts for span in (Line(" · ", "dim"), part)][1:])

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        if action == "filter":
            return not isinstance(self.screen.focused, Input)
        return self._filter.display if action == "clear_filter" else True

    def action_filter(self) -> None:
        self._filter.display = True
        self.screen.set_focus(self._filter, scroll_visible=False)

    def action_clear_filter(self) -> None:
        self._filter.value = ""
        self.table.focus()
        self._filter.display = False
        self.refresh_bindings()

    def on_input_submitted(self) -> None:
        self.table.focus()
        self._filter.display = bool(self._filter.value)
