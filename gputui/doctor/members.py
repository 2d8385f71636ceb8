"""Nodes that a pool through an owner selects, and that lack its labels. An autoscaler adds them so."""

from collections.abc import Iterator

from gputui import vendors
from gputui.fleet.fleet import Fleet
from gputui.fleet.nodeview import NodeView
from gputui.model.findings import Finding, Remedy
from gputui.model.record import Record
from gputui.model.setting import Setting
from gputui.vendors.nvidia import mig, migmanager


def unlabelled(view: NodeView, fleet: Fleet) -> Iterator[Finding]:
    pool = fleet.pool_of(view, "nvidia")
    record = fleet.snapshot.records[pool.name] if pool and pool.through else None
    if record and record.is_verified and (lack := _lack(view, record, fleet)):
        yield Finding(
            "warning",
            "unlabelled-member",
            f"The node is in the pool {record.name}, and {lack}.",
            node=view.name,
            fix="Apply the pool again. For nodes that come and go, put its labels in the node pool's template.",
            where="gputui",
            remedy=Remedy("change", "nvidia"),
        )


def _lack(view: NodeView, record: Record, fleet: Fleet) -> str:
    pool = record.pool
    plugin = fleet.plugin_through(view, pool.vendor)
    runs = plugin.setting_on(view.node) if plugin else None
    asked = vendors.ALL[pool.vendor].setting(pool)
    if runs and _sharing(runs) != _sharing(asked):
        return f"its labels give it {runs} in place of {asked}"
    layout = view.node.labels.get(migmanager.LAYOUT_LABEL)
    if pool.mig is not None and layout and layout not in record.names:
        return f"has the MIG layout {layout} in place of {mig.describe(pool.mig)}"
    return ""


def _sharing(setting: Setting) -> tuple[str, int, bool]:
    return setting.mode, setting.replicas, setting.rename
