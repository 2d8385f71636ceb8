"""What the wizard's choices so far would give, as lines."""

from collections.abc import Sequence

from gputui.fleet.fleet import Fleet
from gputui.fleet.nodeview import NodeView
from gputui.model.pool import Pool
from gputui.planning import propose
from gputui.text import Line, nodes_text

_MOST_RESULTS = 4


def result_lines(fleet: Fleet, pool: Pool, views: Sequence[NodeView]) -> list[Line]:
    lines = [
        Line(f"{nodes_text(nodes)}: {'✗ ' if result.blocked else ''}{result.text}", "bad" if result.blocked else "good")
        for result, nodes in propose.result(fleet, pool, views).items()
    ]
    if len(lines) > _MOST_RESULTS:
        lines = [*lines[:_MOST_RESULTS], Line("… and more in the preview", "dim")]
    if proposal := propose.against_mixed_units(fleet, pool, views):
        lines.append(Line(f"! {proposal}", "warn"))
    return lines or [Line("The selector matches no node yet: see allowEmpty under Advanced.", "warn")]
