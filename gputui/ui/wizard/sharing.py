"""Step 4: how the cards are shared, and every other field of the pool under "Advanced"."""

from collections.abc import Iterator, Sequence
from copy import deepcopy
from pathlib import Path

from textual import events
from textual.app import ComposeResult
from textual.binding import Binding
from textual.containers import VerticalGroup, VerticalScroll

from gputui import vendors
from gputui.model.objects import Json, dig
from gputui.model.pool import Pool, Sharing
from gputui.planning import poolfile, propose
from gputui.text import Line, nodes_text
from gputui.ui import routes
from gputui.ui.draft import Draft
from gputui.ui.page import Page
from gputui.ui.widgets.field import Field
from gputui.ui.widgets.paint import Text
from gputui.ui.widgets.picker import Option, Picker
from gputui.vendors.validate import InvalidPool, Problem, put, validate

_TITLES = {"none": "Whole cards", "time-slicing": "Time-slicing", "mps": "MPS"}
_PROPOSED_REPLICAS = 4
_ELSEWHERE = ("name", "vendor", "nodes", "selector", "sharing", "options", "takeOver")
_MOST_RESULTS = 4


class SharingStep(Page):
    STEP = "Sharing"
    AUTO_FOCUS = "Picker"
    BINDINGS = [
        Binding("enter", "next", "Next", priority=True),
        Binding("tab", "app.focus_next", "Fields"),
        Binding("ctrl+o", "advanced", "Advanced", tooltip="Every other option of the pool", id="advanced"),
    ]

    def __init__(self, draft: Draft, vendor: str, reasons: list[str], start_at: str = "") -> None:
        super().__init__()
        self._draft, self._vendor, self._form = draft, vendors.ALL[vendor], draft.forms[vendor]
        self._reasons, self._start_at = reasons, start_at
        self._result = Text(id="result")
        self._help = Text(classes="about")
        self._toggle = Text(Line("▸ Advanced (ctrl+o)", "accent"), id="toggle")
        self._advanced = VerticalGroup(id="advanced")
        self._pool: Pool | None = None

    def body(self) -> ComposeResult:
        vendor, form = self._vendor, self._form
        form.setdefault("sharing", {}).setdefault("replicas", _PROPOSED_REPLICAS)
        options = [Option(mode, _TITLES.get(mode, mode), meaning) for mode, meaning in vendor.modes.items()]
        self._picker = Picker(options, form["sharing"].get("mode", "none"))
        sharing, pool = (model.model_json_schema()["properties"] for model in (Sharing, Pool))
        own = vendor.options.model_json_schema()["properties"]
        skipped = (*_ELSEWHERE, *(() if vendor.official else ("chart", "chartVersion")))
        yield Text(Line(f"How do pods share the {vendor.title} GPUs?", "heading"), classes="lead")
        with VerticalScroll(can_focus=False):
            yield self._picker
            if len(options) == 1:
                yield Text(Line(f"Sharing is unavailable. {vendor.limits}", "dim"), classes="aside")
            yield from self._fields("sharing.", sharing, ["replicas", "rename"] if vendor.renames else ["replicas"])
            yield from self._fields("", pool, [] if self._draft.editing else ["name"])
            yield from self._fields("options.", own, vendor.main_options)
            if self._reasons:
                yield Text(*(Line(reason, "warn") for reason in self._reasons), classes="aside")
            yield self._toggle
            with self._advanced:
                yield from self._fields("options.", own, [key for key in own if key not in vendor.main_options])
                yield from self._fields("", pool, [key for key in pool if key not in skipped])
        yield self._result
        yield self._help

    def _fields(self, prefix: str, schemas: Json, keys: Sequence[str]) -> Iterator[Field]:
        for key in keys:
            path = prefix + key
            yield Field(
                path, schemas[key], dig(self._form, *path.split(".")), self._vendor.image if key == "image" else ""
            )

    def on_mount(self) -> None:
        self._check()
        self._go_to([field for field in self.query(Field) if field.path == self._start_at])

    def on_picker_changed(self) -> None:
        self._form["sharing"]["mode"] = self._picker.value
        self._check()

    def on_field_edited(self, event: Field.Edited) -> None:
        put(self._form, event.field.path, event.field.value)
        self._check()

    def on_descendant_focus(self, event: events.DescendantFocus) -> None:
        field = next((widget for widget in event.widget.ancestors if isinstance(widget, Field)), None)
        self._help.show(Line(field.help if field else "", "dim"))

    def on_click(self, event: events.Click) -> None:
        if event.widget is self._toggle:
            self.action_advanced()

    def action_advanced(self, field: Field | None = None) -> None:
        opening = self._advanced.display = not self._advanced.display
        self._toggle.show(Line(f"{'▾' if opening else '▸'} Advanced (ctrl+o)", "accent"))
        if opening:
            self.call_after_refresh(self._toggle.scroll_visible, animate=False, top=True)
            self.call_after_refresh((field or self._advanced.query(Field).first()).take_focus)
        else:
            self._picker.focus()

    def action_next(self) -> None:
        if self._pool:
            intents = self._draft.intents(poolfile.anchored(self._pool, Path()), self.fleet)
            self.go(routes.ToPreview(intents, in_wizard=True))
        self._go_to(list(self.query(".invalid").results(Field)))

    def _go_to(self, fields: list[Field]) -> None:
        for field in fields[:1]:
            if self._advanced in field.ancestors and not self._advanced.display:
                self.action_advanced(field)
            else:
                self.call_after_refresh(field.take_focus)

    def _check(self) -> None:
        data, shared = deepcopy(self._form) | self._draft.choice_of_nodes(), self._picker.value != "none"
        if not shared:
            del data["sharing"]
        fields = list(self.query(Field))
        problems = [Problem(tuple(field.path.split(".")), field.unreadable) for field in fields if field.unreadable]
        if not self._draft.editing and data.get("name") in self.fleet.snapshot.records:
            problems.append(Problem(("name",), "a pool has this name already: edit that one, or choose another"))
        try:
            pool: Pool | None = validate(data)
        except InvalidPool as error:
            pool, problems = None, problems + error.problems
        self._pool = None if problems else pool
        for field in fields:
            field.display = shared or not field.path.startswith("sharing.")
            own = (
                problem.message
                for problem in problems
                if f"{problem.field}.".replace("[", ".").startswith(f"{field.path}.")
            )
            field.complain(next(own, ""))
        self._result.show(
            *(
                self._results(self._pool)
                if self._pool
                else [Line(f"✗ {problems[0].field}: {problems[0].message}", "bad")]
            )
        )

    def _results(self, pool: Pool) -> list[Line]:
        lines = []
        for result, nodes in propose.result(self.fleet, pool, self._draft.views(self.fleet)).items():
            if result.blocked:
                lines.append(Line(f"{nodes_text(nodes)}: ✗ {result.text}", "bad"))
            else:
                lines.append(Line(f"{nodes_text(nodes)}: {result.text}", "good"))
        if len(lines) > _MOST_RESULTS:
            lines = [*lines[:_MOST_RESULTS], Line("… and more in the preview", "dim")]
        if proposal := propose.against_mixed_units(self.fleet, pool, self._draft.views(self.fleet)):
            lines.append(Line(f"! {proposal}", "warn"))
        return lines or [Line("The selector matches no node yet: see allowEmpty under Advanced.", "warn")]
