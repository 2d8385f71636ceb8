"""The commands that only read: status, doctor, history and export."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import click

from gputui.cli.options import Common
from gputui.cli.output import say, say_json
from gputui.errors import GputuiError
from gputui.fleet.fleet import Fleet
from gputui.model.findings import has_error
from gputui.model.plan import Intent
from gputui.model.setting import describe
from gputui.present.table import rows_of, total_text
from gputui.text import Line, columns, plural

_HEADER = (
    "NODE",
    "MODEL",
    "CARDS",
    "SHARING",
    "RESOURCE",
    "ALLOCATABLE",
    "USED",
    "FREE",
    "UNHEALTHY",
    "OWNER",
    "STATE",
)
_COUNTS = ("allocatable", "used", "free", "unhealthy")


def status(common: Common, everything: bool, as_json: bool) -> None:
    with common.session() as session:
        fleet = Fleet(session.store.loaded())
    if as_json:
        say_json({"context": session.target.context, **fleet.to_json()})
    else:
        say([Line(f"{session.target.context} ({session.target.server})", "dim"), *_status_lines(fleet, everything)])


def _status_lines(fleet: Fleet, everything: bool) -> Iterator[Line]:
    views = sorted(fleet.views.values() if everything else fleet.gpu_nodes, key=lambda view: view.name)
    rows = [row for view in views for row in rows_of(view)]
    cells = [(r.name, r.model, r.cards, r.sharing, r.resource, *map(r.number, _COUNTS), r.owner, r.state) for r in rows]
    header, *body = columns([_HEADER, *cells])
    if rows:
        yield Line(header, "heading")
        yield from (Line(text, "bad" if row.view.tone == "bad" else "") for text, row in zip(body, rows, strict=True))
    if hidden := len(fleet.views) - len(views):
        yield Line(f"{plural(hidden, 'node')} without a sign of a GPU: --all shows them.", "dim")
    if fleet.totals:
        yield Line("")
        yield from map(Line, columns((usage.resource, total_text(usage)) for usage in fleet.totals))
    if pending := fleet.snapshot.pending:
        yield Line("")
        yield Line(f"{plural(len(pending), 'GPU pod')} Pending", "heading")
        yield from map(Line, columns(((pod.key, describe(pod.requests), pod.short_reason) for pod in pending), "  "))
    for kind in fleet.hidden_kinds:
        yield Line(f"You may not list {kind}; what depends on them is shown as ?.", "warn")


def doctor(common: Common, node: str | None, as_json: bool) -> int:
    from gputui.doctor.diagnose import diagnose
    from gputui.present.report import findings_lines

    with common.session() as session:
        findings = diagnose(session, node)
    if as_json:
        say_json({"findings": [finding.to_json() for finding in findings]})
    else:
        healthy = all(finding.severity == "info" for finding in findings)
        say([*findings_lines(findings), *[Line("✓ No errors or warnings.", "good")] * healthy])
    return int(has_error(findings))


def history(common: Common, pool: str | None) -> None:
    from gputui.planning.targets import recorded
    from gputui.present.report import history_lines

    with common.session() as session:
        records = recorded(session.store.loaded(), [pool] if pool else ())
    for record in records:
        say([Line(f"Pool {record.name}: {record.state}", "accent"), *history_lines(record)])


def export(common: Common, names: Sequence[str], from_file: list[Intent] | None, folder: str | None) -> None:
    from gputui.changing.export import write_folder
    from gputui.planning import poolfile, targets

    if names and from_file:
        raise GputuiError("Give pool names or --file, not both.")
    with common.session() as session:
        fleet = Fleet(session.store.loaded())
        intents = from_file or [Intent.apply(each.pool) for each in targets.recorded(fleet.snapshot, names)]
        if not folder:
            click.echo(poolfile.write(each.pool for each in intents if each.pool), nl=False)
            return
        write_folder(
            session,
            Path(folder),
            [targets.resolve(each, fleet, fleet.snapshot.records.get(each.name)) for each in intents],
        )
    say([Line(f"Wrote {folder}. Each pool's install.sh applies it with helm and kubectl.")])
