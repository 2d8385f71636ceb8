"""The queries. They are made of the vendors' names alone: no text from a user or a cluster gets into one."""

from collections.abc import Iterable, Sequence

from gputui import vendors
from gputui.vendors.base import Exporter, Metric

EXPORTERS = [(vendor.name, exporter) for vendor in vendors.ALL.values() for exporter in vendor.exporters]
# Where exporters and the usual scrape configs put a node's name. Some put the exporter pod's name in the last two.
NODE_LABELS = ("node", "kubernetes_node", "node_name", "nodename", "Hostname", "hostname")
# What tells clusters apart in a Prometheus that several share, such as Thanos or Mimir.
CLUSTER_LABELS = ("cluster", "cluster_name", "cluster_id", "k8s_cluster", "k8s_cluster_name")
_LOAD = ("load", "video")


def any_load() -> str:
    loads = [metric for _, exporter in EXPORTERS for metric in exporter.metrics if metric.reading == "load"]
    return f"count({_any_of(loads)})"


def current(summed: bool) -> str:
    """Grouping drops the labels that nobody reads, and the copies where two jobs scrape one exporter."""
    metrics = [metric for _, exporter in EXPORTERS for metric in exporter.metrics if metric.summed == summed]
    labels = [label for _, exporter in EXPORTERS for label in (*_placing(exporter), *describing(exporter))]
    return _combined(metrics, ["__name__", *labels], summed)


def peak_load(exporter: Exporter, seconds: int) -> str:
    """A card has one series for each holder that it has had."""
    return _load(exporter, _placing(exporter), f"max_over_time(%s[{seconds}s])")


def memory(exporter: Exporter) -> str:
    metrics = [metric for metric in exporter.metrics if metric.reading == "memory_used"]
    return f"{_combined(metrics, _placing(exporter), metrics[0].summed)} * {metrics[0].scale!r}"


def cards_sampled(exporter: Exporter) -> str:
    """By cluster."""
    return f"count by ({_listed(CLUSTER_LABELS)}) ({_load(exporter, [*_identity(exporter), *CLUSTER_LABELS])})"


def nodes_sampled(exporter: Exporter) -> str:
    return _load(exporter, [*CLUSTER_LABELS, *NODE_LABELS, "pod"])


def busy_cards(exporter: Exporter, apart: Sequence[str]) -> str:
    """All cards times their load, whether or not a series names a holder. The labels `apart` are kept."""
    return f"sum by ({_listed(apart)}) ({_load(exporter, [*_identity(exporter), *apart])}) / 100"


def held_cards(exporter: Exporter, weight: str, apart: Sequence[str]) -> str:
    """The cards that each namespace holds, each times `weight`, in which %s is its load.

    The holders of a shared card get equal parts of it.
    """
    namespace, pod = exporter.holder_labels
    labels = [*_identity(exporter), *apart, *describing(exporter), *_holding(exporter)]
    # On a free card, `pod` is the label that Prometheus gave the exporter's own pod. `up` has only such labels.
    renamed = f'%s{{exported_{pod}!=""}}'
    kept = f'%s{{exported_{pod}="",{pod}!="",{pod}!~".*{exporter.image}.*"}}'
    held = _load(exporter, labels, f"({renamed} or ({kept} unless on (job, instance, {namespace}, {pod}) up))")
    card = _listed([*_identity(exporter), *apart])
    shares = f"({weight.replace('%s', held)}) / on ({card}) group_left () count by ({card}) ({held})"
    return f"sum by ({_listed([namespace, f'exported_{namespace}', *apart, *describing(exporter)])}) ({shares})"


def describing(exporter: Exporter) -> list[str]:
    return [label for label in (exporter.model_label, exporter.profile_label) if label]


def _combined(metrics: Iterable[Metric], labels: list[str], summed: bool) -> str:
    """A card's parts are added up for each job apart, so that two jobs do not double them."""
    series = f"{_any_of(metrics)} < Inf"
    if summed:
        series = f"sum by ({_listed([*labels, 'job', 'instance'])}) ({series})"
    return f"max by ({_listed(labels)}) ({series})"


def _load(exporter: Exporter, labels: Iterable[str], series: str = "%s") -> str:
    """The highest of a card's loads, in percent. `or` would keep only the first, were they not marked apart."""
    marked = (
        f'label_replace({series.replace("%s", metric.name)} * {metric.scale:g}, "part", "{number}", "", "")'
        for number, metric in enumerate(exporter.metrics)
        if metric.reading in _LOAD
    )
    return f"max by ({_listed(labels)}) (({' or '.join(marked)}) >= 0 <= 101)"


def _identity(exporter: Exporter) -> list[str]:
    return [*exporter.host_labels, *exporter.card_labels]


def _holding(exporter: Exporter) -> list[str]:
    return [prefix + label for label in exporter.holder_labels for prefix in ("", "exported_")]


def _placing(exporter: Exporter) -> list[str]:
    return [*NODE_LABELS, "namespace", "pod", *_holding(exporter), *exporter.card_labels]


def _any_of(metrics: Iterable[Metric]) -> str:
    return f'{{__name__=~"{"|".join(metric.name for metric in metrics)}"}}'


def _listed(labels: Iterable[str]) -> str:
    return ",".join(dict.fromkeys(labels))
