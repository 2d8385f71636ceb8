"""Each GPU node held against one pod, with the checks of the scheduler's filters."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import msgspec

from gputui import vendors
from gputui.fitting.ask import Ask, is_gpu_like
from gputui.fitting.obstacles import LASTING, Kind, Obstacle
from gputui.fleet.fleet import Fleet
from gputui.fleet.nodeview import NodeView
from gputui.model import accounting, placement
from gputui.model.labels import Requirement
from gputui.model.objects import Counts, Json, Node, Pod, Taint

_CORDON = Taint("node.kubernetes.io/unschedulable", "NoSchedule")
_NOT_READY = ("node.kubernetes.io/not-ready", "node.kubernetes.io/unreachable")
_PLACING = ("nodeSelector", "affinity", "tolerations", "nodeName")


@dataclass(frozen=True, slots=True)
class Room:
    """What a node has, and what is left of it. With hidden pods, `left` is an upper bound."""

    view: NodeView
    total: Counts
    left: Counts

    @property
    def name(self) -> str:
        return self.view.node.name

    @property
    def model(self) -> str:
        return ", ".join(gpus.model for gpus in self.view.gpus.values())

    def unit(self, resource: str) -> str:
        return next((usage.unit for usage in self.view.usage if usage.resource == resource), "devices")

    def copies(self, ask: Ask) -> int:
        """How many such pods there is room for."""
        return min(self.left.get(name, 0) // amount for name, amount in (ask.gpus | ask.others).items())


@dataclass(frozen=True, slots=True)
class Trial:
    room: Room
    obstacles: tuple[Obstacle, ...]

    @property
    def kinds(self) -> set[Kind]:
        return {obstacle.kind for obstacle in self.obstacles}

    @property
    def is_lasting(self) -> bool:
        return any(obstacle.kind in LASTING for obstacle in self.obstacles)

    def of(self, kind: Kind) -> list[Obstacle]:
        return [obstacle for obstacle in self.obstacles if obstacle.kind is kind]


class Rooms:
    """The GPU nodes of one fleet. Pods with the same selectors and tolerations share that part of the work."""

    def __init__(self, fleet: Fleet) -> None:
        self.fleet = fleet
        self.sees_all_pods = fleet.snapshot.knows("pods")
        self.noun = "node"  # for one of `all`, in a sentence
        self._barriers: dict[bytes, list[tuple[Obstacle, ...]]] = {}

    @cached_property
    def all(self) -> list[Room]:
        views = self.fleet.views.values()
        # Another stack's name, such as aliyun.com/gpu-mem, makes a GPU node too.
        foreign = set(filter(is_gpu_like, {name for view in views for name in view.node.offers}))
        chosen = (view for view in views if view.is_gpu_node or view.slices or not foreign.isdisjoint(view.node.offers))
        return sorted(map(self._room, chosen), key=lambda room: room.name)

    @cached_property
    def offered(self) -> set[str]:
        """The GPU resources that some node has, whether free or not."""
        return set(filter(is_gpu_like, {name for room in self.all for name, count in room.total.items() if count}))

    @cached_property
    def placed_by_deployment(self) -> dict[tuple[str, str], list[Pod]]:
        placed: dict[tuple[str, str], list[Pod]] = {}
        for pod in self.fleet.snapshot.pods.values():
            if pod.deployment and pod.node:
                placed.setdefault((pod.namespace, pod.deployment), []).append(pod)
        return placed

    def only(self, chosen: list[Room]) -> "Rooms":
        fewer = Rooms(self.fleet)
        fewer.all = chosen
        fewer.noun = self.noun if len(chosen) == len(self.all) else "such node"
        return fewer

    def survey(self, ask: Ask) -> list[Trial]:
        key = msgspec.json.encode([ask.scheduling.get(part) for part in _PLACING])
        if key not in self._barriers:
            self._barriers[key] = [tuple(_barriers(ask.scheduling, room.view.node)) for room in self.all]
        return [
            Trial(room, (*barriers, *_shortages(ask, room)))
            for room, barriers in zip(self.all, self._barriers[key], strict=True)
        ]

    def _room(self, view: NodeView) -> Room:
        total = view.node.offers | view.node.allocatable
        taken = self.fleet.snapshot.requested.get(view.name, {}) | accounting.used(view.pods)
        return Room(view, total, {name: max(0, amount - taken.get(name, 0)) for name, amount in total.items()})


def _barriers(spec: Json, node: Node) -> Iterator[Obstacle]:
    tolerations, taints = spec.get("tolerations") or [], node.taints
    if not node.ready:  # a pod that tolerates it is bound there, and does not start
        yield Obstacle(Kind.NOT_READY)
        taints = tuple(taint for taint in taints if taint.key not in _NOT_READY)
    if pinned := spec.get("nodeName"):  # no scheduler sees such a pod, and the kubelet checks less
        taints = tuple(taint for taint in taints if taint.effect == "NoExecute")
        if pinned != node.name:
            yield Obstacle(Kind.SELECTOR, requirement=Requirement(placement.NODE_NAME, "In", (pinned,)))
    elif node.cordoned and placement.untolerated([_CORDON], tolerations):
        yield Obstacle(Kind.CORDON)
        taints = tuple(taint for taint in taints if taint != _CORDON)
    for taint in placement.untolerated(taints, tolerations):
        yield Obstacle(Kind.PASSING_TAINT if placement.is_passing(taint) else Kind.TAINT, taint=taint)
    for requirement in placement.unmet_requirements(spec, node):
        yield Obstacle(Kind.SELECTOR, requirement=requirement)


def _shortages(ask: Ask, room: Room) -> Iterator[Obstacle]:
    for name, asked in ask.gpus.items():
        if asked > room.left.get(name, 0):
            yield from _gpu_shortage(name, asked, room)
    for name, asked in ask.others.items():
        if asked > (left := room.left.get(name, 0)):
            total = room.total.get(name, 0)
            yield Obstacle(Kind.SMALL if asked > total else Kind.SHORT, name, asked, left, total)


def _gpu_shortage(name: str, asked: int, room: Room) -> Iterator[Obstacle]:
    view, total, vendor = room.view, room.total.get(name, 0), vendors.vendor_of(name)
    capacity = view.node.capacity.get(name, 0)
    if asked <= total:
        yield Obstacle(Kind.HELD, name, asked, room.left[name], total)
    elif total and asked <= capacity:
        yield Obstacle(Kind.UNHEALTHY, name, asked, total, capacity)
    elif total:
        yield Obstacle(Kind.FEW, name, asked, room.left[name], total)
    elif vendor in view.gpus and not view.slices and not vendors.only(vendor, view.node.advertised):
        expected = capacity or view.gpus[vendor].cards or 0
        yield Obstacle(Kind.NO_PLUGIN, name, asked, total=expected)
        if 0 < expected < asked:
            yield Obstacle(Kind.FEW, name, asked, total=expected)
    else:
        yield Obstacle(Kind.UNOFFERED, name, asked)


def distance(trial: Trial) -> tuple[int, int, list[Kind], float]:
    """Sorts the nearest miss first.

    A node that the pod selects and that is large enough beats every other. Then fewer obstacles win, and then
    those with the smaller fix.
    """
    kinds, missing = trial.kinds, 0.0
    for obstacle in trial.obstacles:
        if obstacle.kind is Kind.NO_PLUGIN and obstacle.asked > max(1, obstacle.total):
            kinds.add(Kind.FEW)  # a plugin is not known to be enough
        if obstacle.asked:
            missing += 1 - (obstacle.total if obstacle.kind in LASTING else obstacle.left) / obstacle.asked
    if Kind.HELD in kinds:
        kinds.discard(Kind.SHORT)  # the pods that give back the GPUs give back their CPU too
    worst_first = sorted(kinds, reverse=True)
    grave = worst_first[0] if kinds and worst_first[0] > Kind.HELD else 0
    return grave, len(kinds), worst_first, missing
