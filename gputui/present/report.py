"""Plans, findings and outcomes as lines of text, the same on the screen and on the command line."""

import shlex
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from gputui.changing.progress import FINAL, MOST_EXPLAINED, Progress
from gputui.changing.trials import Trial
from gputui.model.findings import Finding, grouped
from gputui.model.labels import format_pairs
from gputui.model.plan import Forecast, Plan, PoolPlan
from gputui.model.pool import Pool
from gputui.model.record import LabelChange, Record
from gputui.model.setting import Setting, describe
from gputui.planning import poolfile
from gputui.text import Line, Tone, columns, plural, some

BLANK = Line("")
SEVERITIES: dict[str, tuple[str, Tone]] = {
    "error": ("✗ error", "bad"),
    "warning": ("! warning", "warn"),
    "info": ("·", ""),
}
_PLACES = {"gputui": "in gputui", "host": "on the host", "cluster": "in the cluster", "workload": "in the workload"}
_STEPS = {
    "new": "gets the plugin",
    "move": "swaps plugins",
    "restart": "restarts",
    "keep": "unchanged",
    "skip": "skipped",
    "blocked": "blocked",
    "leave": "loses the plugin",
    "hand over": "moves",
}
_DIFF_TONES: dict[str, Tone] = {"+++": "heading", "---": "heading", "+": "good", "-": "bad", "@": "accent"}


def nodes_text(names: Sequence[str]) -> str:
    return some(names) + (f" ({plural(len(names), 'node')})" if len(names) > 4 else "")


def finding_lines(finding: Finding, nodes: Sequence[str] = ()) -> Iterator[Line]:
    mark, tone = SEVERITIES[finding.severity]
    doubt = "" if finding.confidence == "certain" else f" ({finding.confidence})"
    subject = f"{nodes_text(nodes)}: " if nodes else ""
    yield Line(f"{mark}{doubt}{':' * (tone != '')} {subject}{finding.message}", tone)
    for index, line in enumerate(finding.evidence.splitlines()):
        yield Line(f"    {'          ' if index else 'evidence: '}{line}", "dim")
    if finding.fix:
        yield Line(f"    fix{' ' + _PLACES[finding.where] if finding.where else ''}: {finding.fix}")


def findings_lines(findings: Iterable[Finding]) -> list[Line]:
    return [line for finding, nodes in grouped(findings) for line in finding_lines(finding, nodes)]


def _headline(plan: PoolPlan) -> str:
    pool, target = plan.pool, plan.target
    if target.removing:
        return f"Pool {pool.name}: remove the release {pool.release} from {pool.namespace}"
    restored = plan.record.current.restored if target.intent.kind == "undo" else None
    verb = (
        f"back to revision {restored}"
        if restored
        else "create"
        if not target.before
        else "change"
        if plan.changed
        else "no change"
    )
    return f"Pool {pool.name}: {verb} (release {pool.release} in {pool.namespace})"


def _outcome(forecast: Forecast) -> Line:
    before = describe(forecast.before)
    after = str(forecast.expected) if forecast.expected else forecast.note or "nothing"
    step = _STEPS[forecast.step]
    if forecast.step in ("skip", "blocked"):
        return Line(f"{step} ({forecast.note})", "warn" if forecast.step == "skip" else "bad")
    if not (forecast.before or forecast.expected or forecast.note):
        return Line(step, "warn")
    counts = after if before == after else f"{before} → {after}"
    return Line(f"{step}, {counts}", "warn" if forecast.step == "leave" else "" if before == after else "good")


def _label_line(change: LabelChange) -> Line:
    if change.old is not None and change.new is not None:
        return Line(f"~ {change.key}: {change.old} → {change.new}", "warn")
    return (
        Line(f"- {change.key}={change.old}", "bad")
        if change.new is None
        else Line(f"+ {change.key}={change.new}", "good")
    )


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
        outcomes = _by_line((_outcome(each), each.node) for each in pool.forecasts)
        lines.append(Line(_headline(pool), "heading"))
        lines += [Line(f"  {nodes_text(nodes)}: {line.text}", line.tone) for line, nodes in outcomes.items()]
        lines.append(BLANK)
    if labels := _by_line((_label_line(each), each.node) for each in plan.labels):
        lines.append(Line("Labels", "heading"))
        lines += [Line(f"  {line.text} on {nodes_text(nodes)}", line.tone) for line, nodes in labels.items()]
        lines.append(BLANK)
    for text in plan.diff.splitlines():
        lines.append(Line(text, _DIFF_TONES.get(text[:3]) or _DIFF_TONES.get(text[:1], "")))
    return lines[:-1] if lines[-1:] == [BLANK] else lines


def check_command(resource: str, node: str, context: str) -> str:
    path = "{.status.allocatable." + resource.replace(".", "\\.") + "}"
    return shlex.join(["kubectl", "--context", context, "get", "node", node, "-o", f"jsonpath={path}"])


def outcome_lines(progress: Progress, context: str) -> list[Line]:
    lines = []
    for failure in progress.failures[:MOST_EXPLAINED]:
        verdict = "lost its GPUs" if failure.lost_gpus else "failed"
        lines.append(Line(f"✗ {failure.node} {verdict}: {failure.reason}", "bad"))
        lines += [
            Line(f"  {line.text}", line.tone)
            for line in findings_lines(replace(each, node=None) for each in failure.findings)
        ]
        details = (("pod", filter(None, [failure.pod])), ("event", failure.events), ("log", failure.log))
        lines += [Line(f"  {label}: {text}", "dim") for label, texts in details for text in texts]
    if more := [failure.node for failure in progress.failures[MOST_EXPLAINED:]]:
        lines.append(Line(f"✗ Also failed: {nodes_text(more)}", "bad"))
    if progress.error:
        lines += [
            Line(f"✗ {progress.error.message}", "bad"),
            *([Line(f"  {progress.error.fix}")] if progress.error.fix else ()),
        ]
    tally = progress.tally
    counts = [f"{tally.pop(stage):,} {stage}" for stage in FINAL if stage in tally]
    counts += [f"{tally.total():,} not reached"] * bool(tally)
    summary = ", ".join(counts) or "no nodes yet"
    lines.append(
        Line(f"✓ Done: {summary}.", "good") if progress.verified else Line(f"✗ Not verified: {summary}.", "bad")
    )
    for resource, node in progress.resources.items() if progress.verified else ():
        lines += [
            Line(f"  Pods ask for {resource}. To check it:"),
            Line(f"    {check_command(resource, node, context)}", "dim"),
        ]
    return lines


def return_lines(plan: Plan) -> list[Line]:
    removed = [each.pool for each in plan.pools if each.target.removing]
    lines = [
        BLANK,
        Line("To bring it back, apply this pool file:", "dim"),
        *map(Line, poolfile.write(removed).splitlines()),
    ]
    return lines if removed else []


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


def trial_lines(trial: Trial) -> list[Line]:
    lines = [Line(f"✓ {trial.summary}", "good") if trial.worked else Line(f"✗ {trial.summary}", "bad")]
    lines += [Line(f"  {line}") for line in trial.output]
    if trial.snippet:
        lines += [BLANK, Line("For users to copy:", "heading"), *map(Line, trial.snippet.splitlines())]
    return lines
