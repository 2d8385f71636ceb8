"""Options that several commands share. Only click is imported here, which keeps `--help` quick."""

import functools
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, fields
from typing import TYPE_CHECKING, Any

import click

from gputui.errors import AfterWriting, GputuiError, explained

if TYPE_CHECKING:
    from gputui.cluster.session import Session

Command = Callable[..., Any]


@dataclass(frozen=True)
class Common:
    kubeconfig: str | None
    context: str | None
    read_only: bool

    @contextmanager
    def session(self, watch: bool = False) -> Iterator["Session"]:
        from gputui.cluster.kubeconfig import Kubeconfig
        from gputui.cluster.session import Session

        session = Session(Kubeconfig.find(self.kubeconfig).target(self.context), self.read_only)
        try:
            session.api.log_in(interactive=sys.stdin.isatty())
            session.store.start(watch)
            yield session
        except Exception as error:
            if session.objects.has_written:
                raise AfterWriting(explained(error).message, explained(error).fix) from error
            raise
        finally:
            session.close()

    def require_named_cluster(self) -> None:
        if not (self.kubeconfig or self.context):
            raise GputuiError("--yes needs an explicit --kubeconfig or --context.", "Name the cluster that you mean.")


def _stack(*decorators: Callable[[Command], Command]) -> Callable[[Command], Command]:
    return lambda command: functools.reduce(lambda inner, decorate: decorate(inner), reversed(decorators), command)


def inherited(name: str, value: Any) -> Any:
    """An option that stands before the command's name counts too. Ignoring --context there would be dangerous."""
    return value or click.get_current_context().find_root().params.get(name)


def common(command: Command) -> Command:
    @functools.wraps(command)
    def with_common(log_file: str | None, **given: Any) -> Any:
        if log_file:
            from gputui.cli.output import log_to

            log_to(log_file)
        shared = Common(**{option.name: inherited(option.name, given.pop(option.name)) for option in fields(Common)})
        return command(shared, **given)

    return _stack(
        click.option("--kubeconfig", metavar="FILE", help="Instead of KUBECONFIG or ~/.kube/config."),
        click.option("--context", metavar="NAME", help="Instead of the current context."),
        click.option("--read-only", is_flag=True, help="Send nothing but reads."),
        click.option("--log-file", metavar="FILE", help="Write a debug log, without credentials."),
    )(with_common)


theme = click.option("--theme", metavar="NAME", help="A bundled theme, or one in ~/.config/gputui/themes.")
output = click.option("-o", "--output", type=click.Choice(["text", "json"]), default="text", help="The format.")
yes = click.option("-y", "--yes", is_flag=True, help="Do not ask. Needs --kubeconfig or --context.")
vendor = click.option("--vendor", default="", metavar="NAME", help="On a node with GPUs of several vendors.")
timeout = click.option(
    "--timeout",
    type=click.IntRange(1, 86400),
    default=300,
    metavar="SECONDS",
    show_default=True,
    help="The longest wait for one batch of nodes.",
)
pool_file = _stack(
    click.option(
        "-f", "--file", type=click.Path(allow_dash=True), required=True, help="The pool file; - for standard input."
    ),
    click.option("--recount", is_flag=True, help="Believe the nodes over the recorded card counts."),
)
when_busy = click.option(
    "--when-busy",
    type=click.Choice(["skip", "wait", "drain", "proceed"]),
    help="For nodes whose running pods the change can harm. Without it gputui asks, and --yes proceeds.",
)
changing = _stack(
    yes,
    timeout,
    when_busy,
    click.option("--recover", is_flag=True, help="Take over a dead run's Lease and repair a stuck release."),
)
rollback = click.option("--rollback-on-failure", is_flag=True, help="Undo the change, unasked, if a node fails.")
scene = _stack(
    click.option("--scenario", metavar="NAME", help="The cluster to start from; `list` names them."),
    click.option("--nodes-from", metavar="FILE", help="Copy nodes from `kubectl get nodes -o yaml` or `-o json`."),
    click.option("--programs", metavar="FOLDERS", help="Where etcd, kube-apiserver, helm and the rest already are."),
)
