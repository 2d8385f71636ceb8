"""The monitor's Pending pods."""

from gputui.model.objects import Pod
from gputui.model.setting import describe
from gputui.text import Line
from gputui.ui.monitor.panes import Pane
from gputui.ui.widgets.table import Column


def pending() -> Pane[Pod]:
    columns: list[Column[Pod]] = [
        Column("POD", lambda pod: pod.key, least=20, keep_end=True),
        Column("ASKS FOR", lambda pod: describe(pod.requests), least=22),
        Column("WHY IT WAITS", lambda pod: pod.short_reason, least=20, tone=lambda pod: "warn"),
    ]
    return Pane(
        "pending",
        columns,
        lambda pod: pod.key,
        lambda fleet: fleet.snapshot.pending,
        "pods",
        "No GPU pod is waiting.",
        lambda pod: [Line(pod.reason, "dim")],
    )
