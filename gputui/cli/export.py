"""`gputui export`."""

from collections.abc import Sequence
from pathlib import Path

import click

from gputui.changing.export import write_folder
from gputui.cli.options import Common
from gputui.cli.output import say
from gputui.errors import GputuiError
from gputui.fleet.fleet import Fleet
from gputui.model.plan import Intent
from gputui.planning import poolfile, targets
from gputui.text import Line


def export(common: Common, names: Sequence[str], from_file: list[Intent] | None, folder: str | None) -> None:
    if names and from_file:
        raise GputuiError("Give pool names or --file, not both.")
    with common.session() as session:
        fleet = Fleet(session.store.loaded())
        intents = from_file or [Intent.apply(record.pool) for record in targets.recorded(fleet.snapshot, names)]
        if not folder:
            click.echo(poolfile.write(intent.pool for intent in intents if intent.pool), nl=False)
            return
        wanted = [targets.resolve(intent, fleet, fleet.snapshot.records.get(intent.name)) for intent in intents]
        write_folder(session, Path(folder), wanted, fleet)
    say([Line(f"Wrote {folder}. Each pool's install.sh applies it with helm and kubectl.")])
