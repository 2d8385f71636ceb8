"""The monitor's Pending pods, each with its cause."""

import time
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, cast

from textual.app import ComposeResult
from textual.binding import Binding
from textual.containers import Horizontal
from textual.widgets import Input

from gputui.errors import GputuiError
from gputui.fleet.fleet import Fleet
from gputui.text import Line, Tone
from gputui.ui import routes
from gputui.ui.background import Finished, in_background
from gputui.ui.monitor.panes import Pane
from gputui.ui.page import Page
from gputui.ui.widgets.paint import Bar
from gputui.ui.widgets.table import Column, Table

if TYPE_CHECKING:
    from gputui.fitting.waiting import Waiting

_REST = 4  # times as long as the answers took, before they are worked out again
_LEAST_REST = 0.2
_AGE_TICK = 5.0
_LEAST_FOR_DETAIL = 12  # in fewer lines, the rows come first


def _tone(row: "Waiting") -> Tone:
    return "bad" if row.answer.lasting else "warn"


def _words(row: "Waiting") -> str:
    return f"{row.pod.key} {row.ask} {row.why} {row.answer.cause}".lower()


def _explained(row: "Waiting") -> list[Line]:
    said = row.pod.short_reason
    return [Line(row.answer.explanation), Line(said and f"The scheduler: {said}", "dim")]


_COLUMNS: "list[Column[Waiting]]" = [
    Column("POD", lambda row: row.pod.key, least=16, keep_end=True),
    Column("ASKS FOR", lambda row: str(row.ask), least=17, keep_end=True),
    Column("AGE", lambda row: row.age(time.time()), right=True),
    Column("WHY IT WAITS", lambda row: row.why, least=34, tone=_tone),
]


class Pending(Pane["Waiting"]):
    DEFAULT_CSS = """
    Pending .filter { display: none; padding: 0 1; }
    Pending .explained { height: 5; padding: 0 1; border-top: solid $surface; }
    """
    BINDINGS = [
        Binding("enter", "why", "Why", tooltip="The whole answer, node by node, and the fix", id="why"),
        Binding("slash", "filter", "Filter", priority=True, tooltip="Words, or !words", id="filter"),
        Binding("escape", "clear_filter", "Clear filter"),
    ]

    def __init__(self) -> None:
        super().__init__("pending", _COLUMNS, lambda row: row.pod.key, self._filtered, "pods", "", _explained)
        self._about.set_classes("explained")  # wrapped, at a height that does not move the table
        self._filter = Input(placeholder="words, or !words", compact=True, classes="filter", select_on_focus=False)
        self._status = Bar(classes="status")
        self._answers: list[Waiting] = []
        self._fleet: Fleet | None = None
        self._answered: Fleet | None = None  # the fleet that the answers are of
        self._working = False
        self._problem = ""

    @property
    def _page(self) -> Page:
        return cast("Page", self.screen)

    def compose(self) -> ComposeResult:
        yield from super().compose()
        yield Horizontal(self._filter, self._status, classes="below")

    def on_mount(self) -> None:
        self.watch(self._filter, "value", self._draw, init=False)
        self.set_interval(_AGE_TICK, self.table.repaint)

    def show_fleet(self, fleet: Fleet) -> None:
        self._fleet = fleet
        self._work()
        self._draw()

    def _work(self) -> None:
        """One run at a time, off the UI's thread. Until all pods are listed, every node would look free."""
        fleet = self._fleet
        if not fleet or fleet is self._answered or self._working or {"nodes", "pods"} & fleet.snapshot.loading:
            return
        self._working = True
        work = partial(_answers, fleet, self._page.session.store.pace.give_way)
        in_background(self, work, partial(self._took, fleet, time.monotonic()), partial(self._failed, fleet))

    def _took(self, fleet: Fleet, began: float, answers: "list[Waiting]") -> None:
        self._answers, self._answered, self._problem = answers, fleet, ""
        self._draw()
        self.set_timer(max(_LEAST_REST, _REST * (time.monotonic() - began)), self._rested)

    def _failed(self, fleet: Fleet, error: GputuiError) -> None:
        self._answers, self._answered, self._problem, self._working = [], fleet, error.message, False
        self._draw()

    def _rested(self) -> None:
        self._working = False
        self._work()

    def on_finished(self, message: Finished) -> None:
        message.then()

    def _filtered(self, fleet: Fleet) -> "list[Waiting]":
        text = self._filter.value.lower()
        inverse, words = text.startswith("!"), text.removeprefix("!").split()
        if not words:
            return self._answers
        return [row for row in self._answers if all(map(_words(row).__contains__, words)) != inverse]

    def _draw(self) -> None:
        if not self._fleet:
            return
        self._empty = "No GPU pod is waiting."
        if self._answers:
            self._empty = "No pod matches the filter."
        elif self._fleet.snapshot.pending:
            self._empty = self._problem or "Working out why they wait…"
        super().show_fleet(self._fleet)

    def on_resize(self) -> None:
        self._about.display = self.size.height >= _LEAST_FOR_DETAIL

    def _show_current(self) -> None:
        super()._show_current()
        table = self.table
        status = f"row {table.cursor + 1:,} of {len(table.rows):,}" if table.rows else "no rows"
        if self._fleet and "pods" in self._fleet.snapshot.forbidden:
            status = "`gputui why NAMESPACE/POD` needs only the pod's own namespace"
        self._status.show(Line(status, "dim"))

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        if action == "why":
            return bool(self.table.current)
        if action == "filter":
            return not isinstance(self.screen.focused, Input)
        return self._filter.display if action == "clear_filter" else True

    def action_why(self) -> None:
        assert self.table.current
        pod = self.table.current.pod
        self._page.go(routes.ToWhy(pod.namespace, pod.name))

    def on_table_clicked(self, event: Table.Clicked) -> None:
        if event.twice:
            self.action_why()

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


def _answers(fleet: Fleet, give_way: Callable[[], None]) -> "list[Waiting]":
    from gputui.fitting.waiting import waiting_pods  # the monitor's first rows do not wait for it

    return waiting_pods(fleet, give_way)


def pending() -> Pending:
    return Pending()
