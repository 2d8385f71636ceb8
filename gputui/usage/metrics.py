"""Each card's load, memory, temperature and power, from an exporter that already runs on the node."""

import math
from dataclasses import dataclass, field

from prometheus_client.parser import text_string_to_metric_families

from gputui import vendors
from gputui.cluster.api import ApiError
from gputui.cluster.pods import Pods
from gputui.errors import GputuiError
from gputui.fleet.nodeview import NodeView
from gputui.model.objects import Pod
from gputui.vendors.base import Exporter

_IDLE_BELOW = 2.0  # percent


@dataclass
class Card:
    name: str
    readings: dict[str, float] = field(default_factory=dict)
    holders: set[str] = field(default_factory=set)
    held: bool = False

    @property
    def idle(self) -> bool:
        return self.held and self.readings.get("load", math.inf) < _IDLE_BELOW

    @property
    def memory_total(self) -> float | None:
        if "memory_free" in self.readings:
            return self.readings["memory_free"] + self.readings.get("memory_used", 0)
        return self.readings.get("memory_total")


def read_cards(pods: Pods, view: NodeView) -> list[Card] | None:
    """None when no exporter runs on the node."""
    running = [pod for pod in view.pods if pod.exporter_vendor and pod.ready]
    cards = []
    for pod in running:
        vendor, images = vendors.ALL[pod.exporter_vendor], " ".join(container.image for container in pod.containers)
        exporter = next((known for known in vendor.exporters if known.image in images), vendor.exporters[0])
        found = _scrape(pods, pod, exporter)
        usage = view.gpus[vendor.name].usage if vendor.name in view.gpus else ()
        for card in found:
            # An exporter that names no pods still tells, when every device is taken, that this one is.
            card.held = bool(card.holders) or (bool(usage) and all(held.used and not held.free for held in usage))
            card.name = f"{vendor.title} {card.name}"
        cards += found
    return cards if running else None


def _scrape(pods: Pods, pod: Pod, exporter: Exporter) -> list[Card]:
    port = exporter.port if exporter.port in pod.ports or not pod.ports else pod.ports[0]
    try:
        cards = parse(pods.metrics(pod, port), exporter)
    except ApiError as error:
        if error.status in (401, 403):  # the API server's own refusal, which the exporter never saw
            raise
        raise GputuiError(f"{exporter.title} gives none on port {port}: {error.message}", exporter.hint) from error
    if not cards:
        fix = exporter.hint or f"Check which metrics {pod.key} is set to export."
        raise GputuiError(f"{exporter.title} exports no load, memory, temperature or power.", fix)
    return cards


def parse(text: str, exporter: Exporter) -> list[Card]:
    known = {metric.name: metric for metric in exporter.metrics}
    cards: dict[str, Card] = {}
    try:
        samples = [sample for family in text_string_to_metric_families(text) for sample in family.samples]
    except ValueError as error:
        raise GputuiError(f"{exporter.title} did not answer with Prometheus metrics.") from error
    for sample in samples:
        metric = known.get(sample.name)
        # XPU Manager also sums up a board with several GPUs, in a series that names none of them.
        name = "/".join(filter(None, (sample.labels.get(label) for label in exporter.card_labels)))
        if not (metric and name and math.isfinite(sample.value)):
            continue
        card = cards.setdefault(name, Card(name))
        # Of a card's several engines or sensors, the highest is the one that matters.
        values = (sample.value * metric.scale, card.readings.get(metric.reading, 0))
        card.readings[metric.reading] = sum(values) if metric.summed else max(values)
        namespace, holder = (sample.labels.get(label, "") for label in exporter.holder_labels)
        if holder:
            card.holders.add(f"{namespace}/{holder}")
    return list(cards.values())
