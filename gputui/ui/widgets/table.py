"""A table that draws only its visible rows, so 5,000 cost no more than 50."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from rich.cells import cell_len
from rich.segment import Segment
from rich.style import Style
from textual import events
from textual.binding import Binding
from textual.geometry import Size
from textual.message import Message
from textual.scroll_view import ScrollView
from textual.strip import Strip

from gputui.text import Line, Tone, clean_line
from gputui.ui.widgets.paint import fit, style_of

T = TypeVar("T")

_GUTTER = 1
_GAP = 2
_ROOMY = 100  # below this width, the gaps give way before a column does


@dataclass(frozen=True)
class Column(Generic[T]):
    title: str
    cell: Callable[[T], str]
    least: int | None = None  # how narrow it may get; None for never
    right: bool = False
    keep_end: bool = False
    expendable: int = 0  # on a narrow screen, the highest goes first
    instead_of: str = ""  # shown only where that column had to go
    tone: Callable[[T], Tone] = lambda row: ""


class Table(ScrollView, Generic[T], can_focus=True):
    BINDINGS = [
        Binding("up,k", "move(-1)", "Up", show=False, id="up"),
        Binding("down,j", "move(1)", "Down", show=False, id="down"),
        Binding("pageup,ctrl+b", "page(-1)", "Page up", show=False),
        Binding("pagedown,ctrl+f", "page(1)", "Page down", show=False),
        Binding("home,g", "move(-1000000)", "First row", show=False),
        Binding("end,G", "move(1000000)", "Last row", show=False),
    ]

    class Moved(Message):
        pass

    @dataclass
    class Clicked(Message):
        twice: bool

    @dataclass
    class HeaderClicked(Message):
        title: str

    def __init__(self, columns: Sequence[Column[T]], key: Callable[[T], Hashable], id: str | None = None) -> None:
        super().__init__(id=id)
        self.rows: Sequence[T] = ()
        self.cursor = 0
        self.sorted_by = ("(unsorted)", False)
        self._gap = _GAP
        self._columns = columns
        self._key = key
        self._empty = Line("")
        self._natural = {column.title: len(column.title) for column in columns}
        self._layout: list[tuple[Column[T], int]] = []

    @property
    def current(self) -> T | None:
        return self.rows[self.cursor] if self.rows else None

    def show(self, rows: Sequence[T], empty: Line, to_top: bool = False) -> None:
        """The cursor stays on its row, once someone has moved it."""
        was = self._key(self.rows[self.cursor]) if self.cursor and not to_top else None
        self.rows, self._empty = rows, empty
        index = 0 if to_top else min(self.cursor, len(rows) - 1)
        if was is not None and rows and self._key(rows[index]) != was:
            index = next((number for number, row in enumerate(rows) if self._key(row) == was), index)
        self.virtual_size = Size(0, len(rows) + 1)
        self.go_to(index, reveal=to_top or index != self.cursor)

    def go_to(self, index: int, reveal: bool = True) -> None:
        self.cursor = max(0, min(index, len(self.rows) - 1))
        top = round(self.scroll_y)
        wanted = min(self.cursor, max(top, self.cursor - self._page + 1))
        if reveal and wanted != top and self.size.height:
            self.scroll_to(y=wanted, animate=False, immediate=True, force=True)
        self._measure()
        self.refresh()

    def action_move(self, rows: int) -> None:
        self.go_to(self.cursor + rows)
        self.post_message(self.Moved())

    def action_page(self, pages: int) -> None:
        self.action_move(pages * self._page)

    def on_resize(self) -> None:
        self.go_to(self.cursor)

    def on_click(self, event: events.Click) -> None:
        offset = event.get_content_offset(self)
        if offset and offset.y == 0:
            edge = _GUTTER
            for column, width in self._layout:
                edge += width + self._gap
                if offset.x < edge:
                    self.post_message(self.HeaderClicked(column.title))
                    return
        elif offset and (index := round(self.scroll_y) + offset.y - 1) < len(self.rows):
            self.action_move(index - self.cursor)
            self.post_message(self.Clicked(event.chain == 2))

    def watch_scroll_y(self, old_value: float, new_value: float) -> None:
        super().watch_scroll_y(old_value, new_value)
        self._measure()

    def render_line(self, y: int) -> Strip:
        base, width = self.rich_style, self.size.width
        index = round(self.scroll_y) + y - 1
        cells: list[tuple[str, Tone]]
        if y == 0:
            name, descending = self.sorted_by
            cells = [(c.title + "↑↓"[descending] * (c.title == name), "heading") for c, _ in self._layout]
        elif index < len(self.rows):
            row = self.rows[index]
            cells = [(clean_line(column.cell(row)), column.tone(row)) for column, _ in self._layout]
        elif y == 2 and not self.rows:
            style = base + style_of(self.app, self._empty.tone or "dim")
            return Strip([Segment(fit(f" {clean_line(self._empty.text)}", width), style)], width)
        else:
            return Strip.blank(width, base)
        chosen = y > 0 and index == self.cursor
        if chosen:
            base += Style(
                bgcolor=self.app.theme_variables[
                    "surface-lighten-1" if self.app.current_theme.dark else "surface-darken-1"
                ],
                bold=True,
            )
        segments = [Segment("▌" if chosen else " ", base + style_of(self.app, "heading"))]
        for (text, tone), (column, size) in zip(cells, self._layout, strict=True):
            # The sort arrow may stand in the gap, so that sorting does not move the columns.
            drawn = fit(fit(text, size + (text[-1:] in ("↑", "↓")), column.right, column.keep_end), size + self._gap)
            segments.append(Segment(drawn, base + style_of(self.app, tone)))
        return Strip(segments).adjust_cell_length(width, base)

    @property
    def _page(self) -> int:
        return max(1, self.size.height - 1)

    def _measure(self) -> None:
        """Columns grow with what has been seen and never shrink back, so they do not jitter."""
        top = round(self.scroll_y)
        visible = self.rows[top : top + max(self._page, 20)]
        for column in self._columns:
            widest = max((cell_len(column.cell(row)) for row in visible), default=0)
            self._natural[column.title] = max(self._natural[column.title], widest)
        room = self.size.width - _GUTTER - 1  # one cell stays free for a scrollbar
        self._gap, self._layout = _GAP, _arrange(self._columns, self._natural, room, _GAP)
        tight = _arrange(self._columns, self._natural, room, 1)
        if len(tight) > len(self._layout) and room < _ROOMY:
            self._gap, self._layout = 1, tight


def _arrange(
    columns: Sequence[Column[Any]], natural: dict[str, int], room: int, gap: int
) -> list[tuple[Column[Any], int]]:
    least = {each.title: min(natural[each.title], each.least or natural[each.title]) for each in columns}

    def spare_with(kept: list[Column[Any]]) -> int:
        return room + gap - sum(least[each.title] + gap for each in kept)

    kept = [each for each in columns if not each.instead_of]
    for gone in sorted((each for each in columns if each.expendable), key=lambda each: -each.expendable):
        if spare_with(kept) < 0:
            kept = [each for each in columns if each is not gone and (each in kept or each.instead_of == gone.title)]
    widths, spare = {each.title: least[each.title] for each in kept}, spare_with(kept)
    while spare > 0 and (cramped := [title for title in widths if widths[title] < natural[title]][:spare]):
        for title in cramped:
            widths[title] += 1
        spare -= len(cramped)
    return [(each, widths[each.title]) for each in kept]
