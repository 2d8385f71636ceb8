"""The monitor: totals on top, one of six views below, and the latest changes."""

from typing import Any, Literal

from textual.app import ComposeResult
from textual.binding import Binding
from textual.widgets import ContentSwitcher, Tab, Tabs

from gputui.errors import GputuiError
from gputui.fleet.fleet import Fleet
from gputui.model.plan import Intent
from gputui.text import plural
from gputui.ui import routes
from gputui.ui.draft import Draft
from gputui.ui.monitor import panes
from gputui.ui.monitor.nodes import Nodes
from gputui.ui.monitor.pending import pending
from gputui.ui.monitor.pods import Pods
from gputui.ui.monitor.totals import SAMPLE_SECONDS, Totals
from gputui.ui.page import Page
from gputui.ui.widgets.paint import Text
from gputui.ui.widgets.table import Table

_VIEWS = ("nodes", "pending", "namespaces", "pools", "changes", "pods")
_ON_A_NODE = ("doctor", "yaml")
_VISIBLE_SECONDS = 0.5
_ON_A_POOL = ("edit", "change_pool")


class Monitor(Page):
    AUTO_FOCUS = "#nodes Table"
    BINDINGS = [
        Binding("enter", "details", "Details", id="details"),
        Binding("d", "doctor", "Doctor", tooltip="Diagnose this node", id="doctor"),
        Binding("s", "sharing", "Share", tooltip="Change how this node's GPUs are shared", id="sharing"),
        Binding("a", "setup", "Set up", tooltip="Add or edit a pool in the wizard", id="setup"),
        Binding("e", "edit", "Edit", id="edit"),
        Binding("u", "change_pool('undo')", "Undo", tooltip="Preview going back one change", id="undo"),
        Binding("x", "change_pool('remove')", "Remove", tooltip="Preview taking the pool away", id="remove"),
        Binding("D", "doctor_all", "Diagnose the cluster", show=False, id="doctor-all"),
        Binding("y", "yaml", "Show YAML", show=False, id="yaml"),
        *(Binding(str(n), f"view('{name}')", f"View {name}", show=False, id=name) for n, name in enumerate(_VIEWS, 1)),
        Binding("tab,right", "turn(1)", "Next view", show=False),
        Binding("shift+tab,left", "turn(-1)", "Previous view", show=False),
        Binding("q", "app.quit", "Quit"),
    ]

    def __init__(self) -> None:
        super().__init__()
        self._totals = Totals()
        self._fleet_nodes = Nodes()
        self._pools = panes.pools()
        self._pods = Pods()
        others: list[Pods | panes.Pane[Any]] = [
            pending(),
            panes.namespaces(),
            self._pools,
            panes.changes(lambda: self.session.store.feed()),
            self._pods,
        ]
        self._panes: dict[str, Nodes | Pods | panes.Pane[Any]] = {"nodes": self._fleet_nodes}
        self._panes.update(zip(_VIEWS[1:], others, strict=True))
        self._tabs = Tabs(*(Tab(f"{n} {name.title()}", id=f"tab-{name}") for n, name in enumerate(_VIEWS, 1)))
        self._tabs.can_focus = False
        self._feed = Text(id="feed")
        self._view = "nodes"

    def body(self) -> ComposeResult:
        yield self._totals
        yield self._tabs
        yield ContentSwitcher(self._fleet_nodes, initial="nodes")
        yield self._feed

    def on_mount(self) -> None:
        self.set_interval(SAMPLE_SECONDS, self._sample)
        self.set_interval(_VISIBLE_SECONDS, self._name_visible_nodes)
        self.gputui.sampled.subscribe(self, lambda _: self._show_samples())

    def _name_visible_nodes(self) -> None:
        if not self.is_current:
            return
        if self._view == "pods":
            self.gputui.meter.prefer(self._pods.visible_nodes)
        else:
            self.gputui.meter.prefer(row.view.name for row in self._fleet_nodes.table.visible_rows)

    def _show_samples(self) -> None:
        if self.is_current and self._view == "pods" and self._pods.is_mounted:
            self._pods.show_fleet(self.fleet)

    @property
    def _chosen_node(self) -> str:
        if self._view == "pods":
            return self._pods.node
        return self._fleet_nodes.view.name if self._view == "nodes" and self._fleet_nodes.view else ""

    def _sample(self) -> None:
        if not self.session.store.stale_since:
            self._totals.sample(self.fleet)

    def show_fleet(self, fleet: Fleet) -> None:
        self._totals.show_fleet(fleet)
        pane = self._panes[self._view]
        if pane.is_mounted:
            pane.show_fleet(fleet)
        waiting = len(fleet.snapshot.pending)
        tab = self._tabs.query_one("#tab-pending", Tab)
        label = f"2 Pending ({waiting:,})" if waiting else "2 Pending"
        if tab.label_text != label:
            tab.label = label
        room = 2 if self.app.size.height < 34 else 5
        if self._view != "nodes":
            room = 0
        self._feed.show(*map(panes.change_line, self.session.store.feed(last=room)))

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        if action == "sharing":
            view = self._fleet_nodes.view if self._view == "nodes" else None
            return bool(view and view.gpus) and not self.gputui.launch.read_only
        if action == "details":
            return bool(self._pods.table.rows if self._view == "pods" else self._chosen_node)
        if action in _ON_A_NODE:
            return self._view == "nodes" and bool(self._fleet_nodes.view)
        if action in _ON_A_POOL:
            return self._view == "pools" and bool(self._pools.table.current) and not self.gputui.launch.read_only
        return action != "back"

    async def action_turn(self, step: int) -> None:
        await self.action_view(_VIEWS[(_VIEWS.index(self._view) + step) % len(_VIEWS)])

    async def on_tabs_tab_activated(self) -> None:
        if (clicked := self._tabs.active.removeprefix("tab-")) != self._view:
            await self.action_view(clicked)

    async def action_view(self, name: str) -> None:
        """Does not wait for the tabs' own message, which the next key may overtake."""
        self._view, self._tabs.active = name, f"tab-{name}"
        pane, switcher = self._panes[self._view], self.query_one(ContentSwitcher)
        if not pane.is_mounted and pane is not self._fleet_nodes:
            await switcher.add_content(pane)
        switcher.current = self._view
        pane.table.focus()
        self.redraw()
        self.refresh_bindings()

    def on_table_clicked(self, event: Table.Clicked) -> None:
        if event.twice and self.check_action("details", ()):
            self.action_details()

    def action_details(self) -> None:
        if node := self._chosen_node:
            self.go(routes.ToNode(node))

    def action_yaml(self) -> None:

        assert self._fleet_nodes.view
        self.go(routes.ToYaml(self._fleet_nodes.view.name))

    def action_doctor(self) -> None:

        assert self._fleet_nodes.view
        self.go(routes.ToDoctor(self._fleet_nodes.view.name))

    def action_doctor_all(self) -> None:

        self.go(routes.ToDoctor())

    def action_sharing(self) -> None:
        view = self._fleet_nodes.view
        assert view
        vendor = next(iter(view.gpus))
        try:
            draft = Draft.for_node(view, vendor, self.fleet)
        except GputuiError as error:
            self.gputui.complain(error)
            return
        others = len(draft.views(self.fleet)) - 1
        reasons = [f"This changes {plural(others, 'more node')} too, with the same plugin."] if others else []
        self.go(routes.ToSharingStep(draft, vendor, reasons))

    def action_setup(self) -> None:

        self.go(routes.ToSetup())

    def action_edit(self) -> None:

        assert self._pools.table.current
        self.go(routes.ToNodesStep(Draft.of(self._pools.table.current.pool, self.fleet)))

    def action_change_pool(self, kind: Literal["undo", "remove"]) -> None:

        assert self._pools.table.current
        self.go(routes.ToPreview([Intent(kind, self._pools.table.current.name)]))
