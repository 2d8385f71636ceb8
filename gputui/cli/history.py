"""`gputui history`."""

from gputui.cli.options import Common
from gputui.cli.output import say
from gputui.planning.targets import recorded
from gputui.present.history import history_lines
from gputui.text import Line


def history(common: Common, pool: str | None) -> None:
    with common.session() as session:
        records = recorded(session.store.loaded(), [pool] if pool else ())
    for record in records:
        say([Line(f"Pool {record.name}: {record.state}", "accent"), *history_lines(record)])
