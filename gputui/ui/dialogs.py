"""Small screens on top of another: a question, a line to type, the help, and a page of text."""

from collections.abc import Callable, Iterable
from functools import partial

from textual.app import App, ComposeResult
from textual.binding import ActiveBinding, Binding
from textual.containers import VerticalGroup, VerticalScroll
from textual.screen import ModalScreen
from textual.widgets import Input, Static

from gputui.cluster.session import Session
from gputui.text import BLANK, Line, clean
from gputui.ui.page import Page, error_lines
from gputui.ui.widgets.paint import Text, content
from gputui.ui.widgets.textview import TextView

_SCROLLING = ("scroll_", "page_left", "page_right", "screen.copy_text")
_MOVING = ("move(", "page", "by(", "app.focus_")


class Confirm(ModalScreen[bool]):
    BINDINGS = [Binding("y", "dismiss(True)", "Yes"), Binding("n,escape,q", "dismiss(False)", "No")]

    def __init__(self, question: str, *details: str) -> None:
        super().__init__()
        self._lines = [Line(question, "heading"), BLANK, *map(Line, details), BLANK, Line("y Yes    n No", "accent")]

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
    DEFAULT_CSS = """
    Help VerticalScroll {
        width: 96; max-width: 100%; height: auto; max-height: 100%; padding: 0 1;
        border: round $primary; background: $surface;
    }
    """
    BINDINGS = [
        Binding("escape,q,question_mark,f1", "dismiss", "Close"),
        Binding("j", "by(1)", "Scroll down"),
        Binding("k", "by(-1)", "Scroll up"),
        Binding("g", "by(-1000)", "Top"),
        Binding("G", "by(1000)", "Bottom"),
    ]

    def __init__(self, bindings: Iterable[ActiveBinding]) -> None:
        super().__init__()
        self._groups: dict[str, dict[str, list[Binding]]] = {"Here": {}, "Moving": {}, "Everywhere": {}}
        for active in bindings:
            binding = active.binding
            if active.enabled and binding.description and not binding.action.startswith(_SCROLLING):
                self._groups[_group_of(active)].setdefault(binding.description, []).append(binding)

    def compose(self) -> ComposeResult:
        spans: list[Line] = []
        width = max(len(self._keys(bindings)) for group in self._groups.values() for bindings in group.values())
        for title, group in self._groups.items():
            if group:
                spans.append(Line(f"{title}\n", "heading"))
            for name, bindings in group.items():
                tooltip = next((f": {binding.tooltip}" for binding in bindings if binding.tooltip), "")
                keys = self._keys(bindings).ljust(width)
                spans += [Line(f" {keys}  ", "accent"), Line(name), Line(tooltip, "dim"), Line("\n")]
        with VerticalScroll() as box:
            box.border_title, box.border_subtitle = "Keys on this screen", "esc closes"
            yield Static(content(*spans[:-1]))

    def action_by(self, lines: int) -> None:
        self.query_one(VerticalScroll).scroll_relative(y=lines, animate=False)

    def _keys(self, bindings: list[Binding]) -> str:
        return " ".join(dict.fromkeys(map(self.app.get_key_display, bindings)))


def _group_of(active: ActiveBinding) -> str:
    action = active.binding.action
    if isinstance(active.node, App) or action in ("back", "app.quit"):
        return "Everywhere"
    return "Moving" if action.startswith(_MOVING) else "Here"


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
