"""A pool and its past changes as lines."""

from gputui.model.labels import format_pairs
from gputui.model.pool import Pool
from gputui.model.record import Record
from gputui.model.setting import Setting
from gputui.text import Line, columns, nodes_text


def history_lines(record: Record) -> list[Line]:
    rows = [("#", "WHEN (UTC)", "BY", "STATE", "CHANGE", "RESULT")]
    for older, each in reversed(list(zip((None, *record.revisions), record.revisions, strict=False))):
        keys = sorted(older.pool.keys() | each.pool.keys()) if older else []
        changed = ", ".join(key for key in keys if older and older.pool.get(key) != each.pool.get(key))
        deed = f"undo to {each.restored}" if each.action == "undo" else changed or ("repair" if older else "first")
        summary = pool_summary(Pool.model_validate(each.pool))
        rows.append((str(each.number), each.at[:16].replace("T", " "), each.by, each.state, deed, summary))
    header, *body = columns(rows)
    return [Line(header, "heading"), *map(Line, body)]


def pool_summary(pool: Pool) -> str:
    sharing = Setting(pool.sharing.mode, pool.sharing.replicas)
    return f"{pool.vendor}, {sharing}, on {format_pairs(pool.selector) or nodes_text(pool.nodes)}"
