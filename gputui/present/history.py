"""A pool and its past changes as lines."""

from itertools import pairwise

from gputui.model.labels import format_pairs
from gputui.model.pool import Pool
from gputui.model.record import Record, Revision
from gputui.model.setting import Setting
from gputui.text import Line, columns, nodes_text


def history_lines(record: Record) -> list[Line]:
    rows = [("#", "WHEN (UTC)", "BY", "STATE", "CHANGE", "RESULT")]
    for older, revision in reversed(list(pairwise((None, *record.revisions)))):
        assert revision
        when = revision.at[:16].replace("T", " ")
        summary = pool_summary(Pool.model_validate(revision.pool))
        rows.append((str(revision.number), when, revision.by, revision.state, _deed(older, revision), summary))
    header, *body = columns(rows)
    return [Line(header, "heading"), *map(Line, body)]


def _deed(older: Revision | None, revision: Revision) -> str:
    if revision.action == "undo":
        return f"undo to {revision.restored}"
    if not older:
        return "first"
    keys = sorted(older.pool.keys() | revision.pool.keys())
    return ", ".join(key for key in keys if older.pool.get(key) != revision.pool.get(key)) or "repair"


def pool_summary(pool: Pool) -> str:
    sharing = Setting(pool.sharing.mode, pool.sharing.replicas)
    return f"{pool.vendor}, {sharing}, on {format_pairs(pool.selector) or nodes_text(pool.nodes)}"
