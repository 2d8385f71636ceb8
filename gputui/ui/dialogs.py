"""Small screens on top of another: a question, a line to type, the help, and a page of text."""

from collections.abc import Callable, Iterable
from functools import partial

from textual.app import ComposeResult
from textual.binding import ActiveBinding, Binding
from textual.containers import VerticalGroup
from textual.screen import ModalScreen
from textual.widgets import Input

from gputui.cluster.session import Session
from gputui.text import Line, clean, columns
from gputui.ui.page import Page, error_lines
from gputui.ui.widgets.paint import Text
from gputui.ui.widgets.textview import TextView

_SCROLLING = ("scroll_", "page_left", "page_right", "screen.copy_text")


class Confirm(ModalScreen[bool]):
    BINDINGS = [Binding("y", "dismiss(True)", "Yes"), Binding("n,escape,q", "dismiss(False)", "No")]

    def __init__(self, question: str, *details: str) -> None:
        super().__init__()
        self._lines = [Line(question, "heading"), *map(Line, details), Line(""), Line("y Yes    n No", "accent")]

    def compose(self) -> ComposeResult:
        yield Text(*self._lines, classes="dialog")


class Ask(ModalScreen[str]):
    BINDINGS = [Binding("escape", "dismiss('')", "Cancel")]

    def __init__(self, question: str, hint: str, proposal: str) -> None:
        super().__init__()
        self._lines = [Line(question, "heading"), Line(hint)]
        self._proposal = proposal

    def compose(self) -> ComposeResult:
        with VerticalGroup(classes="dialog"):
            yield Text(*self._lines)
            yield Input(self._proposal, compact=True)
            yield Text(Line("enter OK    esc Cancel", "accent"))

    def on_input_submitted(self, event: Input.Submitted) -> None:
        self.dismiss(event.value.strip())


class Help(ModalScreen[None]):
    BINDINGS = [Binding("escape,q,question_mark,f1", "dismiss", "Close")]

    def __init__(self, bindings: Iterable[ActiveBinding]) -> None:
        super().__init__()
        self._bindings_shown = [active.binding for active in bindings if active.enabled and active.binding.description]

    def compose(self) -> ComposeResult:
        keys: dict[str, list[str]] = {}
        for binding in self._bindings_shown:
            if not binding.action.startswith(_SCROLLING):
                meaning = binding.description + (f": {binding.tooltip}" if binding.tooltip else "")
                keys.setdefault(meaning, []).append(self.app.get_key_display(binding))
        view = TextView(map(Line, columns((" ".join(shown), meaning) for meaning, shown in keys.items())))
        view.add_class("dialog")
        view.border_title, view.border_subtitle = "Keys on this screen", "esc closes"
        yield view


class TextPage(Page):
    """Text that takes a request to get."""

    BINDINGS = [Binding("c", "copy", "Copy")]

    def __init__(self, heading: str, fetch: Callable[[Session], str]) -> None:
        super().__init__()
        self._heading = heading
        self._fetch = fetch
        self.text = TextView([Line("Loading…", "dim")])

    def body(self) -> ComposeResult:
        yield Text(Line(self._heading, "heading"), classes="lead")
        yield self.text

    def on_mount(self) -> None:
        self.background(
            partial(self._fetch, self.session),
            lambda text: self.text.show(map(Line, text.splitlines())),
            lambda error: self.text.show(error_lines(error)),
        )

    def action_copy(self) -> None:
        self.app.copy_to_clipboard(clean("\n".join(line.text for line in self.text.lines)))
        self.notify("Copied.")
