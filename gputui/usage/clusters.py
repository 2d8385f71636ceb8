"""Whose series they are, in a Prometheus that several clusters share."""

from collections.abc import Callable

from gputui.cluster.prometheus import Prometheus
from gputui.model.snapshot import Snapshot
from gputui.usage import promql
from gputui.usage.metrics import Labels, own_label
from gputui.usage.prometheus import Reader


def cluster_of(labels: Labels) -> str:
    """Empty where no label names one."""
    return next(filter(None, (own_label(labels, name) for name in promql.CLUSTER_LABELS)), "")


def foreign(source: Prometheus, now: float, snapshot: Callable[[], Snapshot]) -> frozenset[str]:
    """The clusters that have GPUs now, and none on a node of this one. `snapshot` is called only if there are several.

    Whole clusters are left out, not nodes: one that has left still has its hours.
    """
    sampled = [
        (series.labels, exporter)
        for _, exporter in promql.EXPORTERS
        for series in source.at(promql.nodes_sampled(exporter), now)
    ]
    everyone = frozenset(cluster_of(labels) for labels, _ in sampled)
    if len(everyone) < 2:
        return frozenset()
    reader = Reader(source, snapshot())
    own = {cluster_of(labels) for labels, exporter in sampled if reader.node_of(labels, exporter)}
    return everyone - own if own else frozenset()
