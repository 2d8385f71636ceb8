"""The app: the connection, the way between screens, and what must not be cut short."""

import logging
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal, TypeVar

from textual import events
from textual.app import App, SystemCommand
from textual.binding import Binding
from textual.screen import ModalScreen, Screen

from gputui.changing.progress import Progress
from gputui.cluster.kinds import NOTHING_YET
from gputui.cluster.kubeconfig import Kubeconfig
from gputui.cluster.session import Session
from gputui.errors import GputuiError, explained
from gputui.fleet.fleet import Fleet
from gputui.text import clean
from gputui.ui import themes
from gputui.ui.dialogs import Confirm, Help
from gputui.ui.live import LiveFleet
from gputui.ui.monitor.screen import Monitor
from gputui.ui.page import Finished, Page, in_background
from gputui.ui.wizard.cluster import ClusterStep

T = TypeVar("T")
Start = Literal["auto", "setup", "watch"]


@dataclass(frozen=True)
class Launch:
    kubeconfig: Kubeconfig
    session: Session | None  # already started, where the context is known
    start: Start = "auto"
    context_chosen: bool = True  # a flag named it, or it is the only one
    read_only: bool = False
    theme: str | None = None
    helm: str | None = None
    simulated: bool = False


class Gputui(App[None]):
    CSS_PATH = "styles.tcss"
    TITLE = "gputui"
    VERTICAL_BREAKPOINTS = [(0, "-short"), (34, "-tall")]
    BINDINGS = [
        Binding("question_mark", "help", "Help", id="help"),
        Binding("f1", "help", "Help", show=False),
        Binding("colon,ctrl+p", "command_palette", "Commands", show=False),
        Binding("ctrl+k", "switch_context", "Switch context", show=False, id="context"),
        Binding("ctrl+c,ctrl+q", "quit", "Quit", show=False, priority=True),
    ]

    def __init__(self, launch: Launch) -> None:
        super().__init__()
        self.launch = launch
        self.session = launch.session
        self.fleet = Fleet(NOTHING_YET)
        self.crash = ""
        self.busy: Progress | None = None  # a write is under way
        self._quitting = False
        self._live: LiveFleet | None = None
        self._themes = themes.Themes(launch.theme)
        for theme in self._themes.by_name.values():
            self.register_theme(theme)
        self.theme = self._themes.chosen
        for name in self.available_themes.keys() - self._themes.by_name.keys():
            self.unregister_theme(name)

    def on_mount(self) -> None:
        self.theme_changed_signal.subscribe(self, lambda _: self._remember_theme())
        self._remember_theme()
        for problem in self._themes.problems:
            self.complain(GputuiError(problem))
        self.set_interval(1, self._show_age)
        if self.session:
            self._follow(self.session)
        connected = self.session and self.session.store.snapshot().nodes
        self.push_screen(Monitor() if connected and self.launch.start == "watch" else ClusterStep(self.launch.start))

    async def on_event(self, event: events.Event) -> None:
        if self.session and isinstance(event, events.Key):
            self.session.store.pace.make_room()
        await super().on_event(event)

    def connect(self, context: str) -> None:
        launch = self.launch
        session = Session(launch.kubeconfig.target(context), launch.read_only, launch.helm)
        if self.session:
            in_background(self, self.session.close, lambda _: None, self.complain)
        self.session, self.fleet = session, Fleet(NOTHING_YET)
        session.store.start()
        self._follow(session)

    def disconnect(self) -> None:
        if self._live:
            self._live.stop()
        if self.busy:
            self.busy.cancel.set()
        if self.session:
            self.session.close()

    def start_over(self, screen: Screen[None]) -> None:
        while len(self.screen_stack) > 2:
            self.pop_screen()
        self.switch_screen(screen)

    def go_back(self) -> None:
        if len(self.screen_stack) > 2:
            self.pop_screen()
        else:
            self.open_monitor()

    def open_monitor(self) -> None:
        if isinstance(self.screen_stack[1], Monitor):
            while len(self.screen_stack) > 2:
                self.pop_screen()
        else:
            self.start_over(Monitor())

    def write(
        self,
        progress: Progress,
        work: Callable[[], T],
        done: Callable[[T], object],
        failed: Callable[[GputuiError], object],
    ) -> None:
        """Background work that changes the cluster. Quitting asks first, and waits for it to stop."""

        def then(callback: Callable[[Any], object], outcome: object) -> None:
            self.busy = None
            if self._quitting:
                self.exit()
            else:
                callback(outcome)

        self.busy = progress
        in_background(self, work, partial(then, done), partial(then, failed))

    def complain(self, error: GputuiError) -> None:
        self.notify(clean(str(error)), severity="error", markup=False, timeout=10)

    def on_finished(self, message: Finished) -> None:
        message.then()

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        if action == "switch_context":
            return not self.busy and len(self.launch.kubeconfig.servers) > 1
        return action != "help" or not isinstance(self.screen, ModalScreen)

    def action_help(self) -> None:
        self.push_screen(Help(self.screen.active_bindings.values()))

    def action_switch_context(self) -> None:
        self.start_over(ClusterStep("auto", asking=True))

    async def action_quit(self) -> None:
        if not self.busy:
            self.exit()
        elif not isinstance(self.screen, Confirm):
            details = "It stops at the next safe point. The next run shows what is left, and finishes or undoes it."
            self.push_screen(Confirm("Quit in the middle of a change?", details), self._stop_and_quit)

    def get_system_commands(self, screen: Screen[Any]) -> Iterable[SystemCommand]:
        yield SystemCommand("Theme", "Change the colours", self.action_change_theme)
        offered = {each.binding.description: each for each in screen.active_bindings.values() if each.binding.id}
        for title, (node, binding, enabled, _) in offered.items():
            if enabled and binding.id not in ("up", "down"):
                hint = f"{binding.tooltip or 'Key'} ({self.get_key_display(binding)})"
                yield SystemCommand(title, hint, partial(self.run_action, binding.action, node))
        yield SystemCommand("Quit", "Leave gputui (^c)", self.action_quit)

    def _stop_and_quit(self, confirmed: bool | None) -> None:
        if confirmed and self.busy and self.session:
            self._quitting = True
            self.busy.cancel.set()
            self.busy.announce("Stopping…")
            in_background(self, self.session.helm.close, lambda _: None, self.complain)
        elif confirmed:
            self.exit()

    def _follow(self, session: Session) -> None:
        if self._live:
            self._live.stop()
        self._live = LiveFleet(
            session, lambda live, fleet: self.post_message(Finished(partial(self._show, live, fleet)))
        )

    def _show(self, live: LiveFleet, fleet: Fleet | Exception) -> None:
        if isinstance(fleet, Exception):
            raise fleet  # a screen that silently stopped being live would be worse
        if live is self._live:
            self.fleet = fleet
            if page := self._front_page():
                page.redraw()
        live.drawn()

    def _show_age(self) -> None:
        if self.session and self.session.store.stale_since and (page := self._front_page()):
            page.show_top()

    def _front_page(self) -> Page | None:
        page = next((each for each in reversed(self.screen_stack) if isinstance(each, Page)), None)
        return page if page and page.is_mounted else None

    def _remember_theme(self) -> None:
        if self.theme != (self._themes.remembered or themes.DEFAULT):
            self._themes.remembered = self.theme
            in_background(self, partial(themes.remember, self.theme), lambda _: None, self.complain)

    def _fatal_error(self) -> None:
        """Textual would print every local variable, and so perhaps a token."""
        logging.getLogger(__name__).error("The app crashed", exc_info=self._exception)
        self.crash = explained(self._exception).message if self._exception else ""
        self._close_messages_no_wait()
