"""The fleet's totals: a bar and a short history for each resource."""

from collections import deque

from textual.content import Content

from gputui.fleet.fleet import Fleet
from gputui.fleet.nodeview import Usage
from gputui.present.table import total_text
from gputui.text import Line, Tone, plural
from gputui.ui.widgets.paint import Text, content, fit

SAMPLE_SECONDS = 10
_SAMPLES = 60
_LEVELS = "▁▂▃▄▅▆▇█"


def bar(usage: Usage, width: int) -> tuple[Line, Line]:
    share = min(1, (usage.used or 0) / usage.allocatable) if usage.allocatable else 0
    filled = max(round(width * share), share > 0)
    tone: Tone = "warn" if share >= 0.9 else "good"
    return Line("■" * filled, tone), Line("·" * (width - filled), "dim")


class Totals(Text):
    def __init__(self) -> None:
        super().__init__()
        self._history: dict[tuple[str, str], deque[float]] = {}
        self._fleet: Fleet | None = None
        self._height = 0

    def on_resize(self) -> None:
        self._draw()

    def show_fleet(self, fleet: Fleet) -> None:
        self._fleet = fleet
        self._draw()

    def sample(self, fleet: Fleet) -> None:
        for usage in fleet.totals:
            if usage.used is not None and usage.allocatable and not fleet.snapshot.loading:
                self._history.setdefault(usage.kind, deque(maxlen=_SAMPLES)).append(usage.used / usage.allocatable)
        self.show_fleet(fleet)

    def _draw(self) -> None:
        if not self._fleet:
            return
        totals, loading = self._fleet.totals, self._fleet.snapshot.loading
        most = max(3, self.app.size.height // 4)
        shown = totals if len(totals) <= most else totals[: most - 1]
        texts = [total_text(usage) + (" so far" if loading else "") for usage in shown]
        name_width = max((len(usage.resource) for usage in shown), default=0)
        text_width = max(map(len, texts), default=0)
        spare = self.app.size.width - name_width - text_width - 8
        bar_width = max(6, min(40, spare * 3 // 5))
        lines: list[tuple[Line, ...]] = [
            (
                Line(fit(usage.resource, name_width + 2)),
                *bar(usage, bar_width),
                Line(f"  {fit(text, text_width)}  ", "bad" if usage.unhealthy else ""),
                self._spark(usage, spare - bar_width),
            )
            for usage, text in zip(shown, texts, strict=True)
        ]
        if len(shown) < len(totals):
            lines.append(
                (Line(f"and {plural(len(totals) - len(shown), 'more resource')}: see `gputui status`", "dim"),)
            )
        lines = lines or [(Line("Loading…" if loading else "No node advertises a GPU.", "dim"),)]
        if lines != self._shown:
            self._shown = lines
            self.update(Content("\n").join(content(*spans) for spans in lines), layout=len(lines) != self._height)
            self._height = len(lines)

    def _spark(self, usage: Usage, width: int) -> Line:
        shares = list(self._history.get(usage.kind, ()))[-width:] if width > 0 else []
        return Line("".join(_LEVELS[round(min(1, share) * (len(_LEVELS) - 1))] for share in shares), "accent")
