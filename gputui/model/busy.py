"""Which running pods a change of setting can harm."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Literal, get_args

from gputui.model.accounting import holds_devices
from gputui.model.objects import Pod
from gputui.model.setting import Expected, Setting

WhenBusy = Literal["skip", "wait", "drain", "proceed"]
WHEN_BUSY: tuple[WhenBusy, ...] = get_args(WhenBusy)
MEANINGS: dict[WhenBusy, str] = {
    "skip": "Change the free nodes, and leave the busy ones for a later apply.",
    "wait": "Cordon each node at its turn, and wait for its GPU pods to end.",
    "drain": "Cordon each node at its turn, and evict its GPU pods as budgets allow.",
    "proceed": "Change the nodes under their pods, and accept the harm.",
}
UNKNOWN_SETTING = Setting(mode="unknown")


def ids_differ(booked: Setting, now: Expected, resource: str) -> bool:
    """Whether a card that a pod got under one setting looks free under the other.

    The kubelet books a pod under device IDs. A pod has GPU-0; under ×4 the plugin offers GPU-0::0 to GPU-0::3, which
    the kubelet takes for four free devices. The same goes for a resource with a new name.
    """
    if booked == UNKNOWN_SETTING or (now.names_known and now.counts and resource not in now.counts):
        return True
    return (booked.replicas_of(resource) > 1) != (now.setting.replicas_of(resource) > 1)


@dataclass(frozen=True)
class Switch:
    """A node's way from one setting to another."""

    old: Setting
    new: Expected
    is_own: Callable[[str], bool]  # whether a resource is this vendor's
    booked: Mapping[str, Setting] = field(default_factory=dict)  # by uid: pods that are older than `old`
    partitions: bool = False  # the cards get another MIG layout

    @property
    def touches_mps(self) -> bool:
        """A daemon that starts claims the cards, and one that ends takes its clients' work with it."""
        return "mps" in (self.old.mode, self.new.setting.mode)

    def mixes_up(self, pod: Pod) -> bool:
        return any(ids_differ(self.setting_of(pod), self.new, name) for name in filter(self.is_own, pod.requests))

    def setting_of(self, pod: Pod) -> Setting:
        return self.booked.get(pod.uid, self.old)

    def endangered(self, pods: Iterable[Pod]) -> list[Pod]:
        """The node is busy while there are any."""
        own = [pod for pod in pods if holds_devices(pod) and any(map(self.is_own, pod.requests))]
        return own if self.touches_mps or self.partitions else list(filter(self.mixes_up, own))

    def may_harm(self, resources: Iterable[str]) -> bool:
        """Whether a pod that got one of these resources now would make the node busy."""
        return self.touches_mps or any(ids_differ(self.old, self.new, resource) for resource in resources)
