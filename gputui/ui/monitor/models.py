"""The monitor's capacity by model."""

from gputui.fleet.capacity import Capacity
from gputui.present.capacity import about, count_text, out_of_reach, versions_text
from gputui.text import Tone
from gputui.ui.monitor.panes import Pane
from gputui.ui.monitor.totals import gauge
from gputui.ui.widgets.table import Column


def _free_tone(model: Capacity) -> Tone:
    return "good" if model.usage.free else "warn"


_COLUMNS: list[Column[Capacity]] = [
    Column("MODEL", lambda model: model.label, least=24, keep_end=True, expendable=3),
    Column("CARD", lambda model: model.short_label, least=16, keep_end=True, instead_of="MODEL"),
    Column("RESOURCE", lambda model: model.usage.resource, least=22, expendable=7),
    Column("NODES", lambda model: f"{model.nodes:,}", right=True, expendable=6),
    Column("UNIT", lambda model: model.usage.unit),
    Column("TOTAL", lambda model: count_text(model.usage.allocatable), right=True),
    Column("USED", lambda model: count_text(model.usage.used), right=True),
    Column("FREE", lambda model: count_text(model.usage.free), right=True, tone=_free_tone),
    Column("LARGEST", lambda model: count_text(model.largest), right=True, tone=_free_tone),
    Column("IN USE", lambda model: gauge(model.usage, 10), expendable=5, tone=lambda model: "accent"),
    Column("DRIVER", lambda model: versions_text(model.driver_versions), expendable=1),
    Column("PLUGIN", lambda model: versions_text(model.plugin_versions), expendable=2),
    Column(" ", out_of_reach, expendable=4, tone=lambda model: "bad" if model.usage.unhealthy else "warn"),
]


class Models(Pane[Capacity]):
    def __init__(self) -> None:
        super().__init__(
            "models",
            _COLUMNS,
            key=lambda model: model.key,
            rows=lambda fleet: fleet.models,
            needs="nodes",
            empty="No Ready node offers a GPU.",
            detail=about,
        )
