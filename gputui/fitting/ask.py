"""What a pod asks of a node."""

from dataclasses import dataclass, field
from functools import cached_property

import msgspec

from gputui import vendors
from gputui.model import accounting
from gputui.model.objects import Counts, Json, Pod, dig
from gputui.model.podspec import all_containers
from gputui.vendors.nvidia import schedulers

_DEFAULT_SCHEDULER = "default-scheduler"
_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"


@dataclass(frozen=True)
class Ask:
    amounts: Counts  # of every resource, with CPU in thousandths
    scheduling: Json = field(default_factory=dict)  # the parts of its spec that the scheduler reads
    fractions: dict[str, str] = field(default_factory=dict)  # annotations that ask another scheduler for part of a GPU
    privileged: bool = False  # a container with GPUs is. A snapshot does not tell

    @classmethod
    def of(cls, pod: Pod) -> "Ask":
        fractions = {key: value for key, value in pod.other_asks.items() if key not in pod.needs}
        return cls(pod.requests | pod.needs, pod.scheduling, fractions)

    @classmethod
    def of_spec(cls, spec: Json, scheduling: Json, annotations: Json) -> "Ask":
        fractions = {key: str(annotations[key]) for key in schedulers.KAI_ANNOTATIONS if key in annotations}
        pinned = {"nodeName": spec["nodeName"]} if spec.get("nodeName") else {}
        privileged = any(
            dig(container, "securityContext", "privileged")
            and any(map(is_gpu_like, dig(container, "resources", "limits") or ()))
            for container in all_containers(spec)
        )
        return cls(accounting.demand(spec), scheduling | pinned, fractions, privileged)

    @cached_property
    def key(self) -> bytes:
        """The same for pods that get the same answer. A StatefulSet's pods differ in their volumes' names alone."""
        named = {key: bool(self.scheduling.get(key)) for key in ("volumes", "resourceClaims")}
        return msgspec.json.encode([self.amounts, self.scheduling | named, self.fractions], order="sorted")

    @cached_property
    def gpus(self) -> Counts:
        """With the names that only look like a GPU's."""
        return {name: count for name, count in self.amounts.items() if count and is_gpu_like(name)}

    @cached_property
    def others(self) -> Counts:
        return {name: count for name, count in self.amounts.items() if count and name not in self.gpus} | {"pods": 1}

    @property
    def has_claims(self) -> bool:
        return bool(self.scheduling.get("resourceClaims"))

    @property
    def wants_gpus(self) -> bool:
        return bool(self.gpus or self.fractions or self.has_claims)

    @property
    def gates(self) -> list[str]:
        return [gate["name"] for gate in self.scheduling.get("schedulingGates") or ()]

    @property
    def other_scheduler(self) -> str:
        name: str = self.scheduling.get("schedulerName") or _DEFAULT_SCHEDULER
        return "" if name == _DEFAULT_SCHEDULER else name

    @property
    def unmodelled(self) -> list[str]:
        """What can keep this pod off a node, and is not worked out."""
        spec = self.scheduling
        spreads = spec.get("topologySpreadConstraints") or ()
        present = {
            "volumes": spec.get("volumes"),
            "topology spread": any(spread.get("whenUnsatisfiable") != "ScheduleAnyway" for spread in spreads),
            "pod affinity": dig(spec, "affinity", "podAffinity", _REQUIRED),
            "pod anti-affinity": dig(spec, "affinity", "podAntiAffinity", _REQUIRED),
            "host ports": spec.get("hostPorts"),
            "resource claims": self.has_claims,
            "GPU fractions": self.fractions,
            f"the rules of the scheduler {self.other_scheduler}": self.other_scheduler,
        }
        return [name for name, found in present.items() if found]

    def __str__(self) -> str:
        parts = [f"{name}: {amount}" for name, amount in sorted((self.gpus | self.fractions).items())]
        return ", ".join([*parts, "a claim"] if self.has_claims else parts) or "no GPU"


def is_gpu_like(resource: str) -> bool:
    return vendors.is_gpu(resource) or vendors.resembles_gpu(resource)
