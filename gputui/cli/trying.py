"""The doctor's two actions as commands: restart and test."""

from collections.abc import Callable

from gputui.actions import probe
from gputui.actions.doctor import view_of
from gputui.actions.driver import Driver
from gputui.actions.fleet import Fleet
from gputui.actions.progress import Progress
from gputui.actions.report import trial_lines
from gputui.actions.session import Session
from gputui.cli.changing import require_confirmation, stopping_on_signals
from gputui.cli.options import Common
from gputui.cli.output import say
from gputui.text import Line


def restart(common: Common, node: str, vendor: str, yes: bool, timeout: int) -> int:
    if yes:
        common.require_named_cluster()
    with common.session(watch=True) as session:
        fleet = Fleet(session.store.loaded())
        view = view_of(fleet, node)
        pod = probe.plugin_pod(view, vendor)
        require_confirmation(session, f"Restart {pod.key}", yes)
        return _run(session, timeout, lambda driver: probe.restart(driver, fleet, view, pod))


def test(common: Common, node: str, vendor: str, namespace: str, image: str | None, yes: bool, timeout: int) -> int:
    if yes:
        common.require_named_cluster()
    with common.session() as session:
        sample = probe.sample_pod(view_of(Fleet(session.store.loaded()), node), vendor, image or probe.TEST_IMAGE)
        require_confirmation(session, f"Run a test pod in {namespace} with one GPU of {node}", yes)
        return _run(session, timeout, lambda driver: probe.run_test_pod(driver, node, sample, namespace))


def _run(session: Session, timeout: int, action: Callable[[Driver], probe.Trial]) -> int:
    progress = Progress(on_step=lambda text: say([Line(text, "dim")]))
    with stopping_on_signals(progress):
        trial = action(Driver(session, progress, timeout))
    say(trial_lines(trial))
    return int(not trial.worked)
