"""Every node with its GPUs, their use and their owner: the numbers behind `status` and the monitor."""

from collections import Counter
from collections.abc import Callable, Iterable
from functools import cached_property
from typing import NamedTuple

from gputui import vendors
from gputui.fleet import peers
from gputui.fleet.expectation import Expectation
from gputui.fleet.nodeview import NodeView, Usage
from gputui.fleet.owners import Ownership
from gputui.fleet.plugins import Owner, Plugin
from gputui.fleet.viewing import view_node
from gputui.model import accounting, labels
from gputui.model.objects import Json, Node, Pod
from gputui.model.pool import Pool, pool_label
from gputui.model.record import Record
from gputui.model.snapshot import Snapshot
from gputui.vendors.base import Hardware


class Holding(NamedTuple):
    """What a namespace holds of a resource in one unit."""

    namespace: str
    usage: Usage
    pods: int


class Fleet:
    """Pass the previous fleet, and only the nodes that changed are worked out again."""

    def __init__(
        self, snapshot: Snapshot, previous: "Fleet | None" = None, give_way: Callable[[], None] = lambda: None
    ) -> None:
        self.snapshot = snapshot
        self._basis: tuple[object, ...] = (
            snapshot.daemon_sets,
            snapshot.configs,
            snapshot.stored,
            snapshot.knows("pods"),
            snapshot.knows("daemonsets"),
        )
        reusable = previous if previous and previous._basis == self._basis else None
        self.ownership: Ownership = reusable.ownership if reusable else Ownership(snapshot)
        known = reusable._on_their_own if reusable else {}
        self._on_their_own: dict[str, NodeView] = {}
        for name, node in snapshot.nodes.items():
            view = known.get(name)
            if not (view and _is_current(view, node, snapshot)):
                give_way()
                view = view_node(node, snapshot, self.ownership)
            self._on_their_own[name] = view
        self.oddities = peers.oddities(self._on_their_own.values())
        odd = {name: peers.flagged(self._on_their_own[name], found) for name, found in self.oddities.items()}
        self.views = self._on_their_own | odd if odd else self._on_their_own

    @cached_property
    def gpu_nodes(self) -> list[NodeView]:
        return [view for view in self.views.values() if view.is_gpu_node]

    @cached_property
    def unserved(self) -> list[NodeView]:
        return [view for view in self.gpu_nodes if view.unserved]

    @property
    def hidden_kinds(self) -> list[str]:
        """What may not be listed, and matters. Few roles have ResourceSlices, and few clusters need them."""
        return sorted(self.snapshot.forbidden - (set() if self.unserved else {"resourceslices"}))

    @cached_property
    def totals(self) -> list[Usage]:
        """Per resource and unit, so that slices are never added to cards. Nodes that are not Ready add nothing."""
        groups: dict[tuple[str, str], list[Usage]] = {}
        for view in self.gpu_nodes:
            for usage in view.usage:
                if usage.served and view.node.ready:
                    groups.setdefault(usage.kind, []).append(usage)
        return [
            Usage(
                resource,
                unit,
                capacity=sum(usage.capacity for usage in group),
                allocatable=sum(usage.allocatable for usage in group),
                used=sum(usage.used or 0 for usage in group) if self.snapshot.knows("pods") else None,
                served=True,
            )
            for (resource, unit), group in sorted(groups.items())
        ]

    @cached_property
    def by_namespace(self) -> list[Holding]:
        held: Counter[tuple[str, str, str]] = Counter()
        pods: Counter[tuple[str, str, str]] = Counter()
        for view in self.gpu_nodes:
            units = {usage.resource: usage.unit for usage in view.usage}
            for pod in filter(accounting.holds_devices, view.pods):
                for resource, count in pod.requests.items():
                    key = (pod.namespace, resource, units.get(resource, "devices"))
                    held[key] += count
                    pods[key] += 1
        allocatable = {usage.kind: usage.allocatable for usage in self.totals}
        holdings = []
        for (namespace, resource, unit), count in sorted(held.items()):
            total = allocatable.get((resource, unit), 0)
            usage = Usage(resource, unit, capacity=total, allocatable=total, used=count)
            holdings.append(Holding(namespace, usage, pods[namespace, resource, unit]))
        return holdings

    def hardware(self, view: NodeView, vendor: str, ask_plugin: bool = True, ask_record: bool = True) -> Hardware:
        """What to hold the node to."""
        return self.expectation(view, vendor).hardware(ask_plugin, ask_record)

    def expectation(self, view: NodeView, vendor: str) -> Expectation:
        return Expectation(view.node, vendor, view.gpus.get(vendor), view.pods, self.ownership, self.snapshot.records)

    def occupants(self, view: NodeView, pool: Pool) -> list[Owner]:
        """Who would serve the node beside the pool. Without any, the node is free for it."""

        def stays(owner: Owner) -> bool:
            if owner.kind.is_inferred:  # a count outlives its plugin, and never changes on a node that is down
                return view.node.ready and not self.was_in_a_pool(view, pool.vendor)
            return not owner.leaving and not owner.stands_for(pool)

        return [owner for owner in view.owners_of(pool.vendor) if stays(owner)]

    def plugin_through(self, view: NodeView, vendor: str) -> Plugin | None:
        """Someone else's plugin on the node, if a pool can go through it."""
        plugins = (self.ownership.plugins.get(owner.daemon_set) for owner in view.owners_of(vendor))
        return next((plugin for plugin in plugins if plugin and plugin.through), None)

    def pool_of(self, view: NodeView, vendor: str) -> Pool | None:
        """The pool whose plugin serves the node, or that has it through an owner."""
        serving = {owner.pool for owner in view.owners_of(vendor)}
        for name, pool in self.ownership.pools.items():
            if name in serving or (pool.through and pool.vendor == vendor and self._chooses(pool, view.node)):
                return pool
        return None

    def _chooses(self, pool: Pool, node: Node) -> bool:
        if pool.selector:
            return labels.matches(pool.selector, node.labels)
        return node.name in self.snapshot.records[pool.name].current.nodes

    def pools_selecting(self, node: Node, vendor: str) -> list[Plugin]:
        """The pools' plugins that would land on the node if it had no pool label."""
        unlabelled = node.with_label(pool_label(vendor), None)
        plugins = (plugin for plugin in self.ownership.plugins.values() if plugin.owner.vendor == vendor)
        return [one for one in plugins if one.owner.pool and not vendors.refusal(one.daemon_set.pod_spec, unlabelled)]

    def privilege_need(self, pool: Pool, nodes: Iterable[str]) -> str:
        hardware = [self.hardware(self.views[name], pool.vendor) for name in nodes]
        return vendors.ALL[pool.vendor].privilege_need(pool, hardware)

    def is_young(self, view: NodeView, pods: list[Pod]) -> bool:
        """Whether one of the pods has started too recently for the kubelet to have reported on it."""
        return any(pod.age(self.snapshot.taken_at) < 2 * view.node.status_period for pod in pods)

    def was_in_a_pool(self, view: NodeView, vendor: str) -> bool:
        return any(view.name in record.devices for record in self._records_of(vendor))

    def _records_of(self, vendor: str) -> list[Record]:
        return [self.snapshot.records[name] for name, pool in self.ownership.pools.items() if pool.vendor == vendor]

    def to_json(self) -> Json:
        pending = [
            {"namespace": pod.namespace, "name": pod.name, "resources": pod.requests, "reason": pod.reason}
            for pod in self.snapshot.pending
        ]
        return {
            "nodes": [self.views[name].to_json() for name in sorted(self.views)],
            "pending": pending,
            "totals": [{"resource": usage.resource, "unit": usage.unit, **usage.to_json()} for usage in self.totals],
            "forbidden": sorted(self.snapshot.forbidden),
        }


def _is_current(view: NodeView, node: Node, snapshot: Snapshot) -> bool:
    slices = snapshot.slices_by_node.get(node.name, [])
    return view.node is node and view.pods == snapshot.pods_on(node.name) and view.slices == slices
