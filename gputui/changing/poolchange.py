"""One pool's change from its first write to its last, in an order that can be cut off and taken up again."""

from collections.abc import Iterable

from gputui import vendors
from gputui.changing import release
from gputui.changing.helm_delivery import HelmDelivery
from gputui.changing.journal import Journal
from gputui.changing.operation import Operation
from gputui.changing.restore_delivery import RestoreDelivery
from gputui.changing.rollout import Rollout
from gputui.changing.verify import full_period
from gputui.model.objects import Node
from gputui.model.plan import Phase, PoolPlan
from gputui.model.poolpods import is_left_behind
from gputui.model.record import Original
from gputui.model.snapshot import Snapshot
from gputui.planning import takeover
from gputui.planning.closing import verified_record
from gputui.text import plural


class PoolChange:
    def __init__(self, operation: Operation, plan: PoolPlan) -> None:
        self.plan = plan
        self._operation, self._pool = operation, plan.pool
        self._journal = Journal(operation, plan)

    def begin(self) -> None:
        if self.plan.changed:
            self._journal.begin()

    def run(self) -> None:
        if self.plan.target.removing:
            self._remove()
            return
        operation, plan = self._operation, self.plan
        delivery = HelmDelivery(operation, plan, self._journal)
        delivery.prepare()
        self._await_leavers()
        self._restore()
        Rollout(operation, plan, delivery).run(plan.nodes("new", "keep", "restart", "move"))
        verified = operation.outcome.nodes_at(self._pool.name, "verified")
        spare = [change for change in plan.labels_at(Phase.ONCE_VERIFIED) if change.node in verified]
        operation.write_labels(spare, "Taking labels off")
        self._close(verified)

    def _remove(self) -> None:
        """Labels let go of a node by themselves; a selector does so only with the uninstall."""
        self._operation.write_labels(self.plan.labels_at(Phase.BEFORE_RELEASE), "Taking labels off")
        if not self._pool.selector:
            self._await_leavers()
        release.uninstall(self._operation, self.plan)
        if self._pool.selector:
            self._await_leavers()
        self._restore()
        not_restored = () if self.plan.target.restores else self._journal.record.originals
        self._delete_orphans(not_restored, self._operation.snapshot().nodes)
        self._journal.delete()

    def _await_leavers(self) -> None:
        operation, leavers = self._operation, self.plan.nodes("leave")
        if not leavers:
            return
        own = self.plan.daemon_sets

        def ready(snapshot: Snapshot) -> list[Node]:
            return [snapshot.nodes[leaver.node] for leaver in leavers if snapshot.is_ready(leaver.node)]

        def pods_have_ended(snapshot: Snapshot) -> bool:
            return not any(pod.daemon_set in own for node in ready(snapshot) for pod in snapshot.pods_on(node.name))

        operation.checkpoint(f"Waiting for the plugin to leave {plural(len(leavers), 'node')}")
        operation.wait_until(pods_have_ended, "the plugin's pods to end")
        # A count that lingers would look like another owner to the next plan.
        longest = max(map(full_period, ready(operation.snapshot())), default=0)
        for snapshot in operation.ticks(2 * longest):
            if not any(vendors.only(self._pool.vendor, node.advertised) for node in ready(snapshot)):
                break
        for leaver in leavers:
            operation.reached(leaver.pool, leaver.node, "waiting" if leaver.note else "removed")

    def _restore(self) -> None:
        for original in self.plan.target.restores:
            delivery = RestoreDelivery(self._operation, self.plan, original)
            delivery.prepare()
            Rollout(self._operation, self.plan, delivery).run(delivery.nodes())

    def _delete_orphans(self, originals: tuple[Original, ...], nodes: Iterable[str]) -> None:
        snapshot = self._operation.snapshot()
        self._operation.delete_pods(
            pod
            for name in nodes
            for pod in snapshot.pods_on(name)
            if is_left_behind(pod, self._pool) or (pod.plugin_vendor and takeover.is_orphan(pod, originals))
        )

    def _close(self, verified: set[str]) -> None:
        plan, record, outcome = self.plan, self._journal.record, self._operation.outcome
        if outcome.has_failed(self._pool.name):
            if plan.changed:
                self._journal.save(record.in_state("failed"))
            return
        if outcome.only_skipped(self._pool.name) or (record.is_verified and not plan.changed):
            return
        snapshot = self._operation.snapshot()
        closed = verified_record(plan, record, verified, snapshot)
        self._delete_orphans(closed.originals, snapshot.nodes.keys() - plan.target.members.keys())
        self._journal.save(closed)
