"""A plan as lines: its findings, each node's forecast, the labels and the diff."""

from collections.abc import Iterable

from gputui.model.plan import Forecast, Plan, PoolPlan
from gputui.model.record import LabelChange
from gputui.model.setting import describe
from gputui.present.findings import findings_lines
from gputui.text import BLANK, Line, Tone, nodes_text

_STEPS = {
    "new": "gets the plugin",
    "move": "swaps plugins",
    "restart": "restarts",
    "keep": "unchanged",
    "skip": "skipped",
    "blocked": "blocked",
    "leave": "loses the plugin",
    "hand over": "moves",
    "reconfigure": "new config",
    "partition": "new MIG layout",
    "revert": "goes back",
}
_DIFF_TONES: dict[str, Tone] = {"+++": "heading", "---": "heading", "+": "good", "-": "bad", "@": "accent"}


def _headline(plan: PoolPlan) -> str:
    pool, target = plan.pool, plan.target
    if target.removing and pool.through:
        return f"Pool {pool.name}: give its nodes back to {pool.through}"
    if target.removing:
        return f"Pool {pool.name}: remove the release {pool.release} from {pool.namespace}"
    if plan.observed.applier:
        return f"Pool {pool.name}: {'change' if plan.changed else 'no change'} (applied by {plan.observed.applier})"
    if target.intent.kind == "undo" and plan.record.current.restored:
        verb = f"back to revision {plan.record.current.restored}"
    elif not target.before:
        verb = "create"
    else:
        verb = "change" if plan.changed else "no change"
    place = f"through {pool.through}" if pool.through else f"release {pool.release} in {pool.namespace}"
    return f"Pool {pool.name}: {verb} ({place})"


def _outcome(forecast: Forecast) -> Line:
    before = describe(forecast.before)
    after = str(forecast.expected) if forecast.expected else forecast.note or "nothing"
    step = "swaps plugins" if forecast.heir and forecast.step == "leave" else _STEPS[forecast.step]
    if forecast.step in ("skip", "blocked"):
        return Line(f"{step} ({forecast.note})", "warn" if forecast.step == "skip" else "bad")
    if not (forecast.before or forecast.expected or forecast.note):
        return Line(step, "warn")
    counts = after if before == after else f"{before} → {after}"
    if forecast.busy:
        return Line(f"{step}, {counts} (busy)", "warn")
    if forecast.step == "leave":
        return Line(f"{step}, {counts}", "warn")
    return Line(f"{step}, {counts}", "" if before == after else "good")


def _label_line(change: LabelChange) -> Line:
    if change.new is None:
        return Line(f"- {change.key}={change.old}", "bad")
    if change.old is None:
        return Line(f"+ {change.key}={change.new}", "good")
    return Line(f"~ {change.key}: {change.old} → {change.new}", "warn")


def _by_line(pairs: Iterable[tuple[Line, str]]) -> dict[Line, list[str]]:
    """Nodes with the same outcome share a line, which keeps a pool of a thousand readable."""
    groups: dict[Line, list[str]] = {}
    for line, node in pairs:
        groups.setdefault(line, []).append(node)
    return groups


def plan_lines(plan: Plan) -> list[Line]:
    lines = []
    if findings := findings_lines(plan.findings):
        lines += [Line("Findings", "heading"), *findings, BLANK]
    for pool in plan.pools:
        outcomes = _by_line((_outcome(forecast), forecast.node) for forecast in pool.forecasts)
        lines.append(Line(_headline(pool), "heading"))
        lines += [Line(f"  {nodes_text(nodes)}: {line.text}", line.tone) for line, nodes in outcomes.items()]
        lines.append(BLANK)
    if labels := _by_line((_label_line(change), change.node) for change in plan.labels):
        lines.append(Line("Labels", "heading"))
        lines += [Line(f"  {line.text} on {nodes_text(nodes)}", line.tone) for line, nodes in labels.items()]
        lines.append(BLANK)
    for text in plan.diff.splitlines():
        lines.append(Line(text, _DIFF_TONES.get(text[:3]) or _DIFF_TONES.get(text[:1], "")))
    return lines[:-1] if lines[-1:] == [BLANK] else lines
