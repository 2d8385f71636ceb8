"""Delivery by the pool's own Helm release. Its DaemonSets are OnDelete, so a node switches when its pod is deleted."""

from collections.abc import Sequence

from msgspec.structs import replace

from gputui import vendors
from gputui.changing import release
from gputui.changing.journal import Journal
from gputui.changing.operation import Operation
from gputui.changing.verify import Check, Wanted
from gputui.model.objects import Node, Pod, Ref
from gputui.model.plan import Forecast, Phase, PoolPlan
from gputui.model.podspec import pod_spec
from gputui.model.poolpods import is_left_behind
from gputui.model.snapshot import Snapshot
from gputui.planning import takeover
from gputui.text import plural


class HelmDelivery:
    _wanted: Wanted  # known once the release is prepared

    def __init__(self, operation: Operation, plan: PoolPlan, journal: Journal) -> None:
        self._operation, self._plan, self._journal = operation, plan, journal

    def prepare(self) -> None:
        operation, plan = self._operation, self._plan
        if plan.takes_over:
            release.delete_but_keep_pods(operation, Ref.of(plan.takes_over.manifest))
        operation.write_labels(plan.labels_at(Phase.BEFORE_RELEASE), "Labelling")
        if plan.pool.selector and (moving := plan.nodes("move")):
            # The release lands on all that the selector matches, so these cannot wait for a turn.
            operation.checkpoint(f"Waiting for the previous plugin to leave {plural(len(moving), 'node')}")
            self.begin_turn(moving)
        if plan.needs_helm:
            release.upgrade(operation, plan)
            if self._journal.record.current.state == "started":
                self._journal.save(self._journal.record.in_state("released"))
        self._wanted = self._await_controller()
        late = plan.labels_at(Phase.AFTER_RELEASE)
        joining = [change for change in late if change.new and change.node in plan.target.members]
        operation.write_labels(joining, "Labelling")
        operation.write_labels([change for change in late if change not in joining], "Taking labels off")

    def is_old(self, forecast: Forecast, snapshot: Snapshot) -> bool:
        if forecast.step == "move":
            return not self._plan.pool.selector
        return bool(forecast.before) and any(map(self._wanted.is_outdated, snapshot.pods_on(forecast.node)))

    def absence(self, node: Node | None) -> str | None:
        return self._wanted.absence(node)

    def begin_turn(self, batch: Sequence[Forecast]) -> None:
        """Another plugin must be gone before this one starts: two would fight over one socket."""
        operation, plan = self._operation, self._plan
        moving = {forecast.node for forecast in batch if forecast.step == "move"}
        changes = [change for change in plan.labels_at(Phase.AT_TURN) if change.node in moving]
        operation.write_labels([replace(change, new=None) for change in changes if change.old is not None])
        others = self._other_plugins(moving, operation.snapshot())
        operation.delete_pods(
            pod for pod in others if is_left_behind(pod) or takeover.is_orphan(pod, plan.record.originals)
        )
        operation.wait_until(lambda now: not self._other_plugins(moving, now), "the previous plugin's pods to end")
        operation.write_labels([replace(change, old=None) for change in changes if change.new is not None])

    def keep_switching(self, nodes: Sequence[str], snapshot: Snapshot) -> None:
        if self._plan.changed:
            pods = (pod for name in nodes for pod in snapshot.pods_on(name))
            self._operation.delete_pods(filter(self._wanted.is_outdated, pods))

    def check(self, forecast: Forecast, now: float) -> Check:
        assert forecast.expected
        return Check(forecast.node, forecast.expected, self._wanted, now)

    def _await_controller(self) -> Wanted:
        plan = self._plan
        hashes = {
            change.ref.key: release.await_template(self._operation, change.ref)
            for change in plan.observed.changes
            if change.wanted and change.ref.kind == "DaemonSet"
        }
        specs = {Ref.of(daemon_set).key: pod_spec(daemon_set) for daemon_set in plan.needed}
        return Wanted(plan.pool.vendor, specs, plan.pool, hashes, plan.config_unsure)

    def _other_plugins(self, nodes: set[str], snapshot: Snapshot) -> list[Pod]:
        """On a node that is down, a pod never ends."""
        own, vendor = self._plan.daemon_sets, self._plan.pool.vendor
        pods = (pod for name in nodes if snapshot.is_ready(name) for pod in snapshot.pods_on(name))
        return [pod for pod in pods if vendors.serves(pod, vendor) and pod.daemon_set not in own]
