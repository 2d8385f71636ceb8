"""`gputui usage`."""

from gputui.cli.options import Common
from gputui.cli.output import say, say_json
from gputui.cluster.api import ignoring
from gputui.cluster.prometheus import NONE
from gputui.cluster.session import Session
from gputui.errors import GputuiError
from gputui.model.snapshot import Snapshot
from gputui.present import hours as present
from gputui.present.cards import span
from gputui.text import Line
from gputui.usage import clusters, hours, prometheus


def usage(common: Common, address: str, since: int, output: str) -> None:
    if address == NONE:
        raise GputuiError(
            "GPU-hours need a Prometheus, and it is switched off with `none`.",
            "Leave out --prometheus and GPUTUI_PROMETHEUS to have one found, or name one.",
        )
    with common.session(load=False) as session:
        source = prometheus.find(session.api, address)
        if not source:
            raise GputuiError(
                "GPU-hours need a Prometheus, and no Service that you may list is one with GPU metrics.",
                "Name one with --prometheus URL, or --prometheus NAMESPACE/SERVICE:PORT.",
            )
        now = session.api.now()
        report = hours.report(source, since, now, clusters.foreign(source, now, lambda: _snapshot(session)))
    if not report.covered:
        raise GputuiError(
            f"Prometheus {source.name} has no GPU metrics of the last {span(since)}.",
            "Check that it scrapes the GPU exporters.",
        )
    if output == "json":
        say_json({"prometheus": source.name, **present.to_json(report)})
    elif output == "csv":
        say(map(Line, present.to_csv(report).splitlines()))
    else:
        say(present.lines(report, source.name))
    say(present.gaps(report), err=output != "text")


def _snapshot(session: Session) -> Snapshot:
    """Empty for a user who may not list nodes."""
    session.store.start(watch=False)
    with ignoring(403):
        return session.store.loaded()
    return Snapshot()
