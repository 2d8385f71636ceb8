"""Carrying out a plan, in an order that can be cut off at any point and taken up again."""

import logging
from collections.abc import Iterable
from contextlib import ExitStack
from datetime import UTC, datetime

from msgspec.structs import replace

from gputui import vendors
from gputui.changing.operation import DEFAULT_TIMEOUT, Operation
from gputui.changing.preview import make_plan
from gputui.changing.progress import Progress
from gputui.changing.rollout import Rollout
from gputui.changing.verify import full_period
from gputui.cluster.api import Unreachable, ignoring
from gputui.cluster.lease import Lease, operator
from gputui.cluster.session import Session
from gputui.errors import GputuiError, explained
from gputui.fleet.owners import is_left_by
from gputui.model.diff import ObjectChange
from gputui.model.objects import Json, Ref
from gputui.model.plan import Intent, Plan, PoolPlan
from gputui.model.record import LabelChange, Original, Record
from gputui.model.snapshot import Snapshot
from gputui.planning import takeover
from gputui.planning.labelling import chart_labels
from gputui.planning.values import namespace_of
from gputui.text import plural


class PlanChanged(GputuiError):
    def __init__(self, plan: Plan) -> None:
        super().__init__("The cluster changed since the preview, so nothing was written.")
        self.plan = plan


def require_applicable(plan: Plan, recover: bool) -> None:
    if plan.blocked:
        raise GputuiError("The plan has errors, so nothing was written.")
    if plan.to_recover and not recover:
        raise GputuiError(plan.to_recover[0].message, plan.to_recover[0].fix)


def apply(
    session: Session, plan: Plan, progress: Progress, timeout: float = DEFAULT_TIMEOUT, recover: bool = False
) -> None:
    """Raises only while nothing is written. From then on, how it ended is in `progress`."""
    require_applicable(plan, recover)
    with ExitStack() as stack:
        writes = plan.changed or any(each.record.current.state != "verified" for each in plan.pools)
        names = sorted(each.pool.release for each in plan.pools) if writes else []
        leases = [stack.enter_context(Lease(session.api, name, recover)) for name in names]
        if writes:
            progress.announce("Checking that the preview still holds")
            again = make_plan(session, plan.intents, locked=True)
            if again.blocked or again.agreed != plan.agreed:
                raise PlanChanged(again)
            plan = again
        for pool in plan.pools:
            for each in pool.forecasts:
                if each.step != "hand over":
                    progress.reached(each.pool, each.node, "skipped" if each.step == "skip" else "waiting", each.note)
        operation = Operation(session, progress, timeout, leases)
        try:
            _carry_out(operation, plan)
        except Exception as error:
            # Without an answer, the first write may have happened.
            if plan.changed and not (progress.begun or isinstance(error, Unreachable)):
                raise
            logging.getLogger(__name__).exception("The apply stopped")
            progress.error = explained(error)


def _carry_out(operation: Operation, plan: Plan) -> None:
    changes = [_Change(operation, pool) for pool in plan.pools]
    # Every record first: pools that trade nodes can then be finished, or undone, together.
    for change in changes:
        change.begin()
    let_go: set[str] = set()
    for pool, change in zip(plan.pools, changes, strict=True):
        # Once new settings have failed, only a pool whose nodes have already lost their plugin goes on.
        if not _new_settings_failed(plan, operation.progress) or any(
            each.node in let_go for each in pool.nodes("move")
        ):
            change.run()
            let_go.update(each.node for each in pool.nodes("hand over") if pool.gives_by_selector)


def _new_settings_failed(plan: Plan, progress: Progress) -> bool:
    """A broken node under settings that have worked before says nothing about this change."""
    failed = {failure.pool for failure in progress.failures}
    return any(each.pool.name in failed and not each.record.proven for each in plan.pools)


def rollback_of(plan: Plan, progress: Progress) -> list[Intent]:
    """What takes back a failed apply. Settings that have worked before stay."""
    intents = []
    for each in plan.pools if progress.error or _new_settings_failed(plan, progress) else ():
        kind, before = each.target.intent.kind, each.target.before
        if each.pool.name not in progress.begun:
            continue
        if kind == "remove" and before and each.nodes("hand over"):
            intents.append(Intent.apply(before.pool))
        elif kind == "apply" and not each.record.proven:
            intents.append(Intent("undo", each.pool.name))
    return intents


class _Change:
    """One pool. The record goes first, so that a later run knows what this one may have touched."""

    def __init__(self, operation: Operation, plan: PoolPlan) -> None:
        self._operation, self._plan, self._pool = operation, plan, plan.pool
        self._session, self._progress, self._objects = operation.session, operation.progress, operation.session.objects
        self._rollout = Rollout(operation, plan)
        self._record = plan.record

    def run(self) -> None:
        if self._plan.target.removing:
            self._remove()
            return
        moving = {each.node for each in self._plan.nodes("move")}
        own = [each for each in self._plan.labels if each.node not in moving or each.key != self._pool.label]
        added = [each for each in own if self._is_wanted(each)]
        if self._plan.takes_over:
            self._delete_but_keep_pods(Ref.of(self._plan.takes_over.manifest))
        if self._plan.target.before:
            self._label("Labelling", added)
        if self._pool.selector and moving:
            self._operation.checkpoint(f"Waiting for the previous plugin to leave {plural(len(moving), 'node')}")
            self._rollout.move(self._plan.nodes("move"))
        if self._plan.needs_helm:
            self._release()
        wanted = self._rollout.await_controller()
        if not self._plan.target.before:
            self._label("Labelling", added)
        dropped = [each for each in own if not self._is_wanted(each)]
        # A helper that a label places must outlast the old plugin's pod on its node.
        last = [each for each in dropped if each.key != self._pool.label and each.node in self._plan.target.members]
        self._label("Taking labels off", [each for each in dropped if each not in last])
        self._await_leavers()
        self._restore()
        self._rollout.run(wanted)
        self._label(
            "Taking labels off", [each for each in last if self._progress.has_verified(self._pool.name, each.node)]
        )
        self._finish()

    def _is_wanted(self, change: LabelChange) -> bool:
        needed = {self._pool.label: self._pool.name, **chart_labels(self._plan.target)}
        return (
            change.node in self._plan.target.members and change.new is not None and needed.get(change.key) == change.new
        )

    def begin(self) -> None:
        if not self._plan.changed:
            return
        self._operation.checkpoint(f"Recording the pool {self._pool.name}")
        if self._plan.observed.namespace_missing:
            with ignoring(409):
                self._objects.create(namespace_of(self._pool))
        record, before = self._record, self._plan.target.before
        if not before or record.current.number != before.current.number:
            stamped = replace(record.current, at=f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}", by=operator())
            record = replace(record, revisions=(*record.revisions[:-1], stamped))
        self._save(record)
        self._progress.begun.append(self._pool.name)

    def _save(self, record: Record) -> None:
        self._operation.checkpoint()
        self._objects.save(record.config_map())
        self._record = record

    def _label(self, verb: str, changes: list[LabelChange]) -> None:
        if changes:
            self._operation.checkpoint(f"{verb} {plural(len({each.node for each in changes}), 'node')}")
            self._operation.write_labels(changes)

    def _delete_but_keep_pods(self, ref: Ref) -> None:
        self._operation.checkpoint(f"Deleting the DaemonSet {ref.key}; its pods stay until their turn")
        self._objects.delete(ref, keep_pods=True)
        self._operation.wait_until(lambda _: not self._objects.find(ref), f"{ref} to go")

    def _delete_orphans(self, originals: tuple[Original, ...], nodes: Iterable[str]) -> None:
        snapshot = self._session.store.snapshot()
        pods = [pod for name in nodes for pod in snapshot.pods_on(name)]
        taken_over = (pod for pod in pods if pod.plugin_vendor and takeover.is_orphan(pod, originals))
        self._rollout.delete([*taken_over, *(pod for pod in pods if is_left_by(pod, self._pool))])

    def _release(self) -> None:
        release, state = self._plan.observed.release, self._plan.observed.release_state
        assert release
        if state and state.stuck:
            # Helm's own way out is a rollback or an uninstall, and either could take pods away.
            self._operation.checkpoint(f"Discarding the stuck revision {state.revision}")
            self._objects.delete(Ref("v1", "Secret", release.namespace, state.secret))
        for change in self._plan.observed.changes:
            if change.ref.kind == "DaemonSet" and not change.wanted:  # Helm would end its pods on all nodes at once
                self._delete_but_keep_pods(change.ref)
        self._operation.checkpoint(f"Running Helm for the release {release.name}")
        self._session.helm.upgrade(release)
        for change in self._plan.observed.changes:
            self._repair(change.ref, change.wanted if change.diff else None, doomed=not change.wanted)
        if self._record.current.state == "started":
            self._save(self._record.in_state("released"))

    def _repair(self, ref: Ref, wanted: Json | None, doomed: bool) -> None:
        """Helm leaves fields that someone added by hand, and objects of a revision that was discarded."""
        live = self._objects.find(ref) if wanted or doomed else None
        if live and doomed:
            self._objects.delete(ref)
        elif live and wanted and ObjectChange(ref, live, wanted).diff:
            self._objects.overwrite(live, wanted)

    def _await_leavers(self) -> None:
        leavers = self._plan.nodes("leave")
        if not leavers:
            return
        own = {change.ref.key for change in self._plan.observed.changes}

        def ready(snapshot: Snapshot) -> list[str]:
            return [each.node for each in leavers if each.node in snapshot.nodes and snapshot.nodes[each.node].ready]

        self._operation.checkpoint(f"Waiting for the plugin to leave {plural(len(leavers), 'node')}")
        self._operation.wait_until(
            lambda now: not any(pod.daemon_set in own for name in ready(now) for pod in now.pods_on(name)),
            "the plugin's pods to end",
        )
        # A count that lingers would look like another owner to the next plan.
        nodes = self._session.store.snapshot().nodes
        longest = max((full_period(nodes[each.node]) for each in leavers if each.node in nodes), default=0)
        for now in self._operation.ticks(2 * longest):
            if not any(vendors.only(self._pool.vendor, now.nodes[name].advertised) for name in ready(now)):
                break
        for each in leavers:
            self._progress.reached(each.pool, each.node, "waiting" if each.note else "removed")

    def _restore(self) -> None:
        for original in self._plan.target.restores:
            self._operation.checkpoint(f"Restoring the DaemonSet {original.key}")
            with ignoring(409):
                self._objects.create(original.manifest)
            self._rollout.verify_restored(original)

    def _remove(self) -> None:
        pool, state = self._pool, self._plan.observed.release_state
        self._label("Taking labels off", list(self._plan.labels))
        if not pool.selector:
            self._await_leavers()
        if not state or state.revision:
            self._operation.checkpoint(f"Uninstalling the release {pool.release}")
            self._session.helm.uninstall(pool.release, pool.namespace)
        for change in self._plan.observed.changes:
            self._repair(change.ref, None, doomed=True)
        if pool.selector:
            self._await_leavers()
        self._restore()
        self._delete_orphans(
            () if self._plan.target.restores else self._record.originals, self._session.store.snapshot().nodes
        )
        self._operation.checkpoint()
        self._objects.delete(Ref.of(self._record.config_map()))

    def _finish(self) -> None:
        plan, record = self._plan, self._record
        if self._rollout.halted:
            if plan.changed:
                self._save(record.in_state("failed"))
            return
        if self._progress.only_skipped(self._pool.name):
            return
        if not plan.changed and record.current.state == "verified":
            return
        snapshot, members = self._session.store.snapshot(), plan.target.members
        restored = plan.target.restores
        originals = tuple(each for each in record.originals if each not in restored)
        self._delete_orphans(originals, snapshot.nodes.keys() - members.keys())
        devices = {name: each for name, each in record.devices.items() if name in members}
        for each in plan.forecasts:
            if each.expected and self._progress.has_verified(each.pool, each.node) and each.node in snapshot.nodes:
                node = snapshot.nodes[each.node]
                if seen := each.expected.setting.devices(vendors.only(self._pool.vendor, node.advertised)):
                    devices[node.name] = replace(seen, uid=node.uid)
        borrowed = (
            each
            for each in record.borrowed
            if each.node in members
            and (each.key in chart_labels(plan.target) or not self._progress.has_verified(self._pool.name, each.node))
        )
        self._save(
            replace(
                record.in_state("verified"),
                devices=devices,
                borrowed=tuple(borrowed),
                originals=originals,
                objects=tuple(change.ref for change in plan.observed.changes if change.wanted),
            )
        )
