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
from gputui.model.pool import OWN_UNDER_AN_OWNER, Pool, Sharing, owner_title
from gputui.planning import poolfile, propose
from gputui.present.proposal import result_lines
from gputui.text import Line
from gputui.ui import routes
from gputui.ui.draft import Draft
from gputui.ui.page import Page
from gputui.ui.widgets.field import Field
from gputui.ui.widgets.paint import Text
from gputui.ui.widgets.picker import Option, Picker
from gputui.vendors.validate import InvalidPool, Problem, put, validate

_TITLES = {"none": "Whole cards", "time-slicing": "Time-slicing", "mps": "MPS"}
_PROPOSED_REPLICAS = 4
_ELSEWHERE = ("name", "vendor", "nodes", "selector", "sharing", "options", "takeOver", "through", "mig")
_MIG = Option(
    "mig", "MIG", "Each card is split in hardware, with its own memory for each part. You choose the parts next."
)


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
        self._is_split = False  # the nodes have a layout that the editor can show
        self._through: str | None = self._form.get("through")

    def body(self) -> ComposeResult:
        vendor, form = self._vendor, self._form
        form.setdefault("sharing", {}).setdefault("replicas", _PROPOSED_REPLICAS)
        options = [Option(mode, _TITLES.get(mode, mode), meaning) for mode, meaning in vendor.modes.items()]
        self._card = propose.mig_card(self._draft.views(self.fleet), self._through)
        chosen = form["sharing"].get("mode", "none")
        if self._card:
            options.append(_MIG)
            present = propose.present_layout(self._draft.views(self.fleet), self._card)
            self._is_split = bool(present) or isinstance(form.get("mig"), dict)
            self._draft.layout = self._draft.layout or present
        if self._is_split:
            options[0] = options[0]._replace(meaning="Each pod gets whole cards, and MIG is turned off.")
        if self._card and self._draft.layout and chosen == "none":
            chosen = _MIG.value
        self._picker = Picker(options, chosen)
        sharing, pool = (model.model_json_schema()["properties"] for model in (Sharing, Pool))
        own = vendor.options.model_json_schema()["properties"]
        skipped = (*_ELSEWHERE, *(() if vendor.official else ("chart", "chartVersion")))
        way = f" (through {owner_title(self._through)})" if self._through else ""
        yield Text(Line(f"How do pods share the {vendor.title} GPUs?{way}", "heading"), classes="lead")
        with VerticalScroll(can_focus=False):
            yield self._picker
            if len(options) == 1:
                yield Text(Line(f"Sharing is unavailable. {vendor.limits}", "dim"), classes="aside")
            yield from self._fields("sharing.", sharing, ["replicas", "rename"] if vendor.renames else ["replicas"])
            yield from self._fields("", pool, [] if self._draft.editing else ["name"])
            main_options = () if self._through else vendor.main_options
            yield from self._fields("options.", own, main_options)
            if self._reasons:
                yield Text(*(Line(reason, "warn") for reason in self._reasons), classes="aside")
            yield self._toggle
            with self._advanced:
                yield from self._fields("options.", own, [key for key in own if key not in main_options])
                yield from self._fields("", pool, [key for key in pool if key not in skipped])
        yield self._result
        yield self._help

    def _fields(self, prefix: str, schemas: Json, keys: Sequence[str]) -> Iterator[Field]:
        for key in keys:
            path = prefix + key
            if self._through and prefix != "sharing." and path not in OWN_UNDER_AN_OWNER:
                continue
            yield Field(
                path, schemas[key], dig(self._form, *path.split(".")), self._vendor.image if key == "image" else ""
            )

    @property
    def _splits(self) -> bool:
        return self._picker.value == _MIG.value

    def on_mount(self) -> None:
        self._check()
        self._go_to([field for field in self.query(Field) if field.path == self._start_at])

    def on_picker_changed(self) -> None:
        self._form["sharing"]["mode"] = "none" if self._splits else self._picker.value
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
        if self._pool and self._card and self._splits:
            self.go(routes.ToMigStep(self._draft, self._pool.to_json(), self._card))
        elif self._pool:
            intents = self._draft.intents(poolfile.anchored(self._pool, Path()), self.fleet)
            self.go(routes.ToPreview(intents, in_wizard=True))
        self._go_to(list(self.query(".invalid").results(Field)))

    def _go_to(self, fields: list[Field]) -> None:
        for field in fields[:1]:
            if self._advanced in field.ancestors and not self._advanced.display:
                self.action_advanced(field)
            else:
                self.call_after_refresh(field.take_focus)

    def _fields_as_chosen(self) -> Json:
        data = deepcopy(self._form) | self._draft.choice_of_nodes()
        if self._picker.value in ("none", _MIG.value):
            del data["sharing"]
        if self._picker.value == "none" and self._is_split:  # MIG was proposed, and the operator has moved away
            data["mig"] = "none"
        return data

    def _check(self) -> None:
        data = self._fields_as_chosen()
        shared = "sharing" in data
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
        if not self._pool:
            self._result.show(Line(f"✗ {problems[0].field}: {problems[0].message}", "bad"))
        elif self._splits:
            self._result.show(Line("Enter opens the card, to choose its parts.", "accent"))
        else:
            self._result.show(*result_lines(self.fleet, self._pool, self._draft.views(self.fleet)))
