"""One node as the monitor shows it: its GPUs by vendor, their use, and its owners."""

from dataclasses import dataclass
from typing import NamedTuple

from gputui import vendors
from gputui.fleet.cardcount import CardCount
from gputui.fleet.plugins import Owner
from gputui.model.dra import DeviceSlice
from gputui.model.evidence import Evidence
from gputui.model.objects import Counts, Json, Node, Pod
from gputui.model.setting import Setting
from gputui.text import Tone


class Usage(NamedTuple):
    resource: str
    unit: str  # cards, slots, partitions, or devices where the sharing is unknown
    capacity: int
    allocatable: int
    used: int | None
    served: bool = False  # by a plugin; a name that has lost its own says nothing about the devices

    @property
    def kind(self) -> tuple[str, str]:
        """What may be added up."""
        return self.resource, self.unit

    @property
    def free(self) -> int | None:
        return None if self.used is None else max(0, self.allocatable - self.used)

    @property
    def unhealthy(self) -> int:
        return max(0, self.capacity - self.allocatable) if self.served else 0

    def to_json(self) -> Json:
        return {key: getattr(self, key) for key in ("capacity", "allocatable", "used", "free")}


class Gpus(NamedTuple):
    """One vendor's GPUs on one node."""

    evidence: Evidence
    setting: Setting | None
    counted: CardCount
    usage: tuple[Usage, ...]  # without leftover names
    driver_version: str = ""
    plugin_version: str = ""

    @property
    def vendor(self) -> str:
        return self.evidence.vendor

    @property
    def model(self) -> str:
        title = vendors.ALL[self.vendor].title
        doubt = "?" if self.evidence.confidence == "possible" else ""
        return f"{title} {self.evidence.model}".strip() + doubt

    @property
    def description(self) -> str:
        memory = self.evidence.memory_mib
        return self.model + (f" with {memory / 1024:.0f} GiB" if memory else "")

    @property
    def grounds(self) -> str:
        return f"{self.evidence.confidence}: {'; '.join(self.evidence.sources)}"

    @property
    def cards(self) -> int | None:
        return self.counted.cards


class Held(NamedTuple):
    """What one pod holds on a node, by resource name or DRA driver. Pods that share a claim each hold all of it."""

    pod: Pod
    resources: Counts


@dataclass(frozen=True, slots=True)
class NodeView:
    node: Node
    pods: list[Pod]
    slices: list[DeviceSlice]
    gpus: dict[str, Gpus]
    owners: list[Owner]
    used: dict[str, int] | None
    holdings: list[Held]
    served_by: str  # the owners of its GPUs, as text
    owner_unknown: bool  # plugins cannot be listed
    state: str
    tone: Tone
    words: str  # what a filter searches
    is_gpu_node: bool  # a possible GPU alone, such as a CPU's own graphics, does not make one

    @property
    def name(self) -> str:
        return self.node.name

    @property
    def usage(self) -> list[Usage]:
        return [usage for gpus in self.gpus.values() for usage in gpus.usage]

    @property
    def owner_text(self) -> str:
        return "?" if self.owner_unknown else self.served_by

    @property
    def unserved(self) -> list[str]:
        """The vendors whose GPUs the node likely has, and nobody serves."""
        served = {owner.vendor for owner in self.owners}
        return [
            name for name, gpus in self.gpus.items() if name not in served and gpus.evidence.confidence != "possible"
        ]

    def owners_of(self, vendor: str) -> list[Owner]:
        return [owner for owner in self.owners if owner.vendor == vendor]

    def to_json(self) -> Json:
        node = self.node
        resources = {}
        for name, capacity in node.capacity.items():
            used = None if self.used is None else self.used.get(name, 0)
            resources[name] = Usage(name, "", capacity, node.allocatable.get(name, 0), used).to_json()
        gpus = {
            name: {
                "model": gpus.evidence.model or None,
                "cards": gpus.cards,
                "memoryMiB": gpus.evidence.memory_mib,
                "sharing": gpus.setting and {"mode": gpus.setting.mode, "replicas": gpus.setting.replicas},
                "confidence": gpus.evidence.confidence,
                "evidence": gpus.evidence.sources,
            }
            for name, gpus in self.gpus.items()
        }
        return {
            "name": node.name,
            "vendors": list(self.gpus),
            "owner": "unknown" if self.owner_unknown else self.served_by or None,
            "resources": resources,
            "ready": node.ready,
            "state": self.state,
            "gpus": gpus,
        }
