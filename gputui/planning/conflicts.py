"""Who else serves a pool's nodes: which of them make way, and which block the change."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from gputui import vendors
from gputui.fleet.fleet import Fleet
from gputui.fleet.nodeview import NodeView
from gputui.fleet.owners import Owner
from gputui.model.findings import Finding
from gputui.model.plan import Target
from gputui.model.record import Original
from gputui.planning import takeover


@dataclass(frozen=True)
class Conflicts:
    target: Target
    rivals: Mapping[str, Target]  # the vendor's other pools in the same plan
    fleet: Fleet
    takes_over: Original | None
    originals: tuple[Original, ...]

    def is_mine(self, owner: Owner) -> bool:
        return (owner.kind, owner.name) == ("pool", self.target.pool.name)

    def others(self, view: NodeView) -> list[Owner]:
        return [owner for owner in view.owners_of(self.target.pool.vendor) if not self.is_mine(owner)]

    def on_member(self, view: NodeView) -> Iterator[Finding]:
        pool = self.target.pool
        for rival in self.rivals.values():
            if view.name in rival.members:
                message = f"The node is in both pools {' and '.join(sorted([pool.name, rival.pool.name]))}."
                yield Finding("error", "overlap", message, fix="A node has one plugin per vendor: keep it in one pool.")
        for owner in self.others(view):
            if not self._makes_way(owner, view):
                code = {"pool": "overlap", "manual": "hand-applied"}.get(owner.kind, "other-owner")
                title = vendors.ALL[pool.vendor].title
                message = f"The node's {title} GPUs are served by {owner}; a second plugin would fight it."
                yield Finding("error", code, message, evidence=owner.daemon_set, fix=owner.off_switch)

    def on_removal(self) -> Iterator[Finding]:
        """An export that someone else applies is the pool's plugin, but not gputui's to take away."""
        for plugin in self.fleet.ownership.plugins.values() if self.target.removing else ():
            owner = plugin.owner
            if plugin.is_of(self.target.pool) and not self.is_mine(owner):
                by_hand = owner.kind == "manual"
                message = f"{owner.daemon_set} was applied {'without Helm' if by_hand else f'by {owner}'}."
                fix = "Delete it the way that it was applied." if by_hand else owner.off_switch
                yield Finding("error", "other-owner", message, fix=f"{fix} Then remove the pool.")

    def stays_behind(self, view: NodeView) -> bool:
        """Whether a skipped node keeps its present plugin, as long as it does not get the pool's label."""
        if takeover.has_orphan(view, self.originals):
            return True
        givers = (self.rivals[each.name] for each in self.others(view) if each.name in self.rivals)
        by_label = any(not giver.removing and not giver.pool.selector and not giver.was_by_selector for giver in givers)
        return not self.target.pool.selector and (by_label or self._has_unexplained_count(view))

    def _has_unexplained_count(self, view: NodeView) -> bool:
        return any(each.inferred for each in self.others(view)) and not self._was_in_a_pool(view)

    def _was_in_a_pool(self, view: NodeView) -> bool:
        records, vendor = self.fleet.snapshot.records, self.target.pool.vendor
        pools = self.fleet.ownership.pools.values()
        return any(view.name in records[each.name].devices for each in pools if each.vendor == vendor)

    def _makes_way(self, owner: Owner, view: NodeView) -> bool:
        if owner.inferred:  # a count outlives its plugin, and never changes on a node that is down
            return not view.node.ready or self._was_in_a_pool(view)
        if owner.kind == "pod":
            return owner.leaving or takeover.is_orphan(self.fleet.snapshot.pods[owner.name], self.originals)
        replaced = self.takes_over is not None and owner.daemon_set == self.takes_over.key
        return owner.leaving or replaced or (owner.kind == "pool" and owner.name in self.rivals)
