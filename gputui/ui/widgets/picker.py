"""One choice among a few, each with a sentence."""

from collections.abc import Sequence
from typing import NamedTuple

from textual.app import ComposeResult
from textual.binding import Binding
from textual.containers import Horizontal, VerticalGroup
from textual.events import Click
from textual.message import Message

from gputui.text import Line
from gputui.ui.widgets.paint import Text


class Option(NamedTuple):
    value: str
    title: str
    meaning: str


class Picker(VerticalGroup, can_focus=True):
    BINDINGS = [
        Binding("up,k", "move(-1)", "Previous choice", show=False),
        Binding("down,j", "move(1)", "Choose", key_display="↑↓"),
    ]

    class Changed(Message):
        pass

    def __init__(self, options: Sequence[Option], value: str) -> None:
        super().__init__()
        self._options = options
        self.value = value

    def compose(self) -> ComposeResult:
        for option in self._options:
            with Horizontal(name=option.value):
                yield Text(classes="title")
                yield Text(Line(option.meaning), classes="meaning")

    def on_mount(self) -> None:
        self._mark()

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        return len(self._options) > 1

    def action_move(self, step: int) -> None:
        values = [option.value for option in self._options]
        self._choose(values[(values.index(self.value) + step) % len(values)])

    def on_click(self, event: Click) -> None:
        for row in self.query(Horizontal):
            if row.region.contains(event.screen_x, event.screen_y):
                self._choose(row.name or "")

    def _choose(self, value: str) -> None:
        self.value = value
        self._mark()
        self.post_message(self.Changed())

    def _mark(self) -> None:
        for option, row in zip(self._options, self.query(Horizontal), strict=True):
            chosen = option.value == self.value
            row.set_class(chosen, "chosen")
            row.query_one(".title", Text).show(
                Line(f"{'(•)' if chosen else '( )'} {option.title}", "heading" if chosen else "")
            )
