"""Bringing a pool's nodes to its present template: a canary, growing batches, and a halt at the first failure."""

import dataclasses
import time
from collections.abc import Sequence

from msgspec.structs import replace

from gputui import vendors
from gputui.changing.operation import Operation
from gputui.changing.postmortem import explain
from gputui.changing.progress import FINAL
from gputui.changing.verify import NO_POD, PATIENCE, Check, Wanted
from gputui.cluster import pods
from gputui.cluster.api import ignoring
from gputui.cluster.objects import in_parallel
from gputui.errors import GputuiError
from gputui.model.objects import DEFAULT_STATUS_PERIOD, Pod, Ref
from gputui.model.plan import Forecast, PoolPlan
from gputui.model.podspec import pod_spec
from gputui.model.record import Original
from gputui.model.setting import ANY_GPUS, SETTING_ANNOTATION
from gputui.model.snapshot import Snapshot
from gputui.planning import takeover
from gputui.text import plural
from gputui.vendors import refusal


def _batches_left(nodes: int, size: int) -> int:
    """If each is twice the one before."""
    return ((nodes + size - 1) // size).bit_length()


def _serves(pod: Pod, vendor: str) -> bool:
    """The vendor's plugin, or a pool's helper of it."""
    helps = not pod.plugin_vendor and SETTING_ANNOTATION in pod.annotations and bool(vendors.ALL[vendor].helper_paths)
    return helps or pod.plugin_vendor == vendor


class Rollout:
    def __init__(self, operation: Operation, plan: PoolPlan) -> None:
        self._operation, self._plan = operation, plan
        self._session, self._progress = operation.session, operation.progress
        self._own = {change.ref.key for change in plan.observed.changes if change.ref.kind == "DaemonSet"}
        self._deleted: set[str] = set()
        self.halted = False

    def await_controller(self) -> Wanted:
        """Until the DaemonSet controller has seen the new templates, it would make pods from the old ones."""
        hashes = {}
        for change in self._plan.observed.changes:
            if change.wanted and change.ref.kind == "DaemonSet":
                for _ in self._operation.ticks():
                    live = self._session.objects.find(change.ref)
                    if live and (found := self._session.objects.template_hash(live)):
                        hashes[change.ref.key] = found
                        break
                else:
                    raise GputuiError(f"No controller has picked up {change.ref}.", "Check kube-controller-manager.")
        specs = {Ref.of(each).key: pod_spec(each) for each in self._plan.needed}
        return Wanted(self._plan.pool.vendor, specs, self._plan.pool, hashes, self._plan.config_unsure)

    def run(self, wanted: Wanted) -> None:
        # Nodes that are up to date go first, or each retry of a bad change would break one more. Nodes that
        # advertise nothing have nothing to lose, and go with them.
        snapshot = self._session.store.snapshot()
        serving = (each for each in self._plan.nodes("new", "keep", "restart") if each.before)
        cautious = [each for each in serving if any(map(wanted.is_outdated, snapshot.pods_on(each.node)))]
        cautious += [] if self._plan.pool.selector else self._plan.nodes("move")
        later = {each.node for each in cautious}
        first = [each for each in self._plan.nodes("new", "keep", "restart", "move") if each.node not in later]
        cautious.sort(key=lambda each: sum(bool(pod.requests) for pod in snapshot.pods_on(each.node)))
        if first and not self.halted:
            self._operation.checkpoint(f"Verifying {plural(len(first), 'node')}")
            self._verify(first, wanted)
        number, size = 1, 1
        while cautious and not self.halted:
            name = f"the canary {cautious[0].node}" if size == 1 else plural(min(size, len(cautious)), "node")
            self._operation.checkpoint(f"Batch {number} of {number - 1 + _batches_left(len(cautious), size)}: {name}")
            batch, cautious = cautious[:size], cautious[size:]
            nodes = self._session.store.snapshot().nodes
            absent = {each.node: why for each in batch if (why := wanted.absence(nodes.get(each.node)))}
            for node, why in absent.items():
                self._progress.reached(self._plan.pool.name, node, "skipped", why)
            self.move([each for each in batch if each.step == "move" and not (each.node in absent and each.can_wait)])
            batch = [each for each in batch if each.node not in absent]
            self._verify(batch, wanted)
            # A skipped node says nothing about the change, and so earns no larger batch.
            size += sum(self._progress.has_verified(each.pool, each.node) for each in batch)
            number += 1

    def verify_restored(self, original: Original) -> None:
        spec, nodes = pod_spec(original.manifest), self._session.store.snapshot().nodes
        back = [
            each for each in self._plan.nodes("leave") if each.node in nodes and not refusal(spec, nodes[each.node])
        ]
        wanted = Wanted(self._plan.pool.vendor, {original.key: spec})
        self._verify([dataclasses.replace(each, expected=ANY_GPUS) for each in back], wanted)

    def move(self, nodes: Sequence[Forecast]) -> None:
        """The old plugin must be gone before the new one starts: two would fight over one socket."""
        names, plan = {each.node for each in nodes}, self._plan
        changes = [each for each in plan.labels if each.node in names and each.key == plan.pool.label]
        self._operation.write_labels(replace(each, new=None) for each in changes if each.old is not None)

        def others(snapshot: Snapshot) -> list[Pod]:
            ready = (name for name in names if name in snapshot.nodes and snapshot.nodes[name].ready)
            found = (pod for name in ready for pod in snapshot.pods_on(name) if _serves(pod, plan.pool.vendor))
            return [pod for pod in found if pod.daemon_set not in self._own]

        found = others(self._session.store.snapshot())
        left = [pod for pod in found if not pod.owner_kind and SETTING_ANNOTATION in pod.annotations]
        self.delete([pod for pod in found if pod in left or takeover.is_orphan(pod, plan.record.originals)])
        self._operation.wait_until(lambda snapshot: not others(snapshot), "the previous plugin's pods to end")
        self._operation.write_labels(replace(each, old=None) for each in changes if each.new is not None)

    def delete(self, doomed: Sequence[Pod]) -> None:
        def delete(pod: Pod) -> None:
            self._operation.checkpoint()
            self._session.objects.delete(pods.pod_ref(pod), pod.uid)

        in_parallel(delete, [pod for pod in doomed if pod.uid not in self._deleted and not pod.terminating])
        self._deleted.update(pod.uid for pod in doomed)

    def _verify(self, batch: Sequence[Forecast], wanted: Wanted) -> None:
        if not batch:
            return
        began = last_progress = time.monotonic()
        checks = [Check(each.node, each.expected, wanted, began) for each in batch if each.expected]
        going, first_failure = checks, None
        for snapshot in self._operation.ticks():
            now = time.monotonic()
            if self._session.store.stale_since:
                last_progress = now
                for check in going:
                    check.forget_hold()
                continue
            for check in going:
                check.observe(snapshot, now)
            present = [check for check in going if check.stage != "skipped"]
            if self._plan.changed:
                self.delete([pod for each in present for pod in snapshot.pods_on(each.node) if wanted.is_outdated(pod)])
            periods = (snapshot.nodes[check.node].status_period for check in present)
            patience = PATIENCE * max(periods, default=DEFAULT_STATUS_PERIOD) + 1
            last_progress = max(last_progress, *(check.progressed for check in checks))
            if now - last_progress > patience:
                self._give_up_on_stalled(present)
                last_progress = time.monotonic()
            self._report(going)
            if any(check.stage == "failed" for check in going):
                first_failure = first_failure or now
            going = [check for check in going if check.stage not in FINAL]
            if not going or (first_failure and now - first_failure > patience):
                break
        if going and self._session.store.stale_since:
            raise GputuiError("The connection to the cluster broke.", "Run the same change again to go on.")
        for check in going if not first_failure else ():
            check.fail(f", after {self._operation.timeout:.0f} s")
        self._report(going)
        if failed := [check for check in checks if check.stage == "failed"]:
            self.halted = True
            self._progress.failures += explain(self._session, self._plan, failed)

    def _give_up_on_stalled(self, checks: list[Check]) -> None:
        """A pod that is still starting gets the whole timeout, unless the last word on it is a warning."""

        def is_stuck(check: Check) -> bool:
            if check.stage != "pod placed" or not check.pod:
                return check.stage == "Ready" or check.detail == NO_POD
            with ignoring(403):
                return any(
                    each.warning for each in pods.events(self._session.api, check.pod.namespace, check.pod.name)[-1:]
                )
            return False

        for check, stuck in zip(checks, in_parallel(is_stuck, checks), strict=True):
            if stuck:
                check.fail()

    def _report(self, checks: list[Check]) -> None:
        for check in checks:
            self._progress.reached(self._plan.pool.name, check.node, check.stage, check.detail)
            for name in check.advertised if check.stage == "verified" else ():
                self._progress.resources.setdefault(name, check.node)
