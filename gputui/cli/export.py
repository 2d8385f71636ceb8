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
from gputui.planning.format1 import ran_of
from gputui.planning.versions import pinned
from gputui.text import Line


def export(common: Common, names: Sequence[str], from_file: list[Intent] | None, folder: str | None) -> None:
    if names and from_file:
        raise GputuiError("Give pool names or --file, not both.")
    with common.session() as session:
        fleet = Fleet(session.store.loaded())
        records = [] if from_file else targets.recorded(fleet.snapshot, names)
        intents = from_file or [Intent.apply(pinned(record.pool, ran_of(record.current))) for record in records]
        if not folder:
            click.echo(poolfile.write(pinned(intent.pool) for intent in intents if intent.pool), nl=False)
            return
        write_folder(session, Path(folder), targets.resolve_all(intents, fleet), fleet)
    say([Line(f"Wrote {folder}. Each pool's install.sh applies it with helm and kubectl.")])
