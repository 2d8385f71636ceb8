"""How an apply, a restart or a test pod ended, as lines."""

import shlex
from dataclasses import replace

from gputui.changing.progress import FINAL, MOST_EXPLAINED, Progress
from gputui.changing.trials import Trial
from gputui.model.plan import Plan
from gputui.planning import poolfile
from gputui.present.findings import findings_lines
from gputui.text import BLANK, Line, nodes_text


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


def trial_lines(trial: Trial) -> list[Line]:
    lines = [Line(f"✓ {trial.summary}", "good") if trial.worked else Line(f"✗ {trial.summary}", "bad")]
    lines += [Line(f"  {line}") for line in trial.output]
    if trial.snippet:
        lines += [BLANK, Line("For users to copy:", "heading"), *map(Line, trial.snippet.splitlines())]
    return lines
