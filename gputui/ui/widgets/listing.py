"""A table with a filter line and a status line."""

from collections.abc import Callable, Hashable, Sequence
from typing import Generic, TypeVar

from textual.app import ComposeResult
from textual.binding import Binding
from textual.containers import Horizontal, Vertical
from textual.widgets import Input

from gputui.fleet.fleet import Fleet
from gputui.text import Line
from gputui.ui.widgets.paint import Bar
from gputui.ui.widgets.table import Column, Table

T = TypeVar("T")


def filter_key(tooltip: str) -> Binding:
    """With priority, it moves the focus before the next key is routed: over a slow link, keys come in bursts."""
    return Binding("slash", "filter", "Filter", priority=True, tooltip=tooltip, id="filter")


class Listing(Vertical, Generic[T]):
    """A subclass binds `filter_key`, and fills the table."""

    BINDINGS = [Binding("escape", "clear_filter", "Clear filter")]

    def __init__(
        self, columns: Sequence[Column[T]], key: Callable[[T], Hashable], placeholder: str, id: str | None = None
    ) -> None:
        super().__init__(id=id)
        self.table = Table(columns, key)
        self.table.moved = self.show_status
        self.fleet: Fleet | None = None
        self._filter = Input(placeholder=placeholder, compact=True, classes="filter", select_on_focus=False)
        self._status = Bar(classes="status")
        self._filter_problem = ""

    def compose(self) -> ComposeResult:
        yield self.table
        # On one line, so that opening the filter does not resize the table.
        yield Horizontal(self._filter, self._status, classes="below")

    def on_mount(self) -> None:
        self.watch(self._filter, "value", lambda: self.refill(to_top=True), init=False)  # a message is a frame late

    def refill(self, to_top: bool = False) -> None:
        raise NotImplementedError

    def notes(self) -> list[Line]:
        return []

    def show_fleet(self, fleet: Fleet) -> None:
        self.fleet = fleet
        self.refill()

    def show_rows(self, rows: Sequence[T], empty: Line, to_top: bool) -> None:
        had_rows = bool(self.table.rows)
        self.table.show(rows, empty, to_top)
        if had_rows != bool(rows):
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
