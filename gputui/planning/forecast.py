"""What each node will do after a change, worked out from the rendered objects."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from msgspec import structs

from gputui import vendors
from gputui.fleet.fleet import Fleet
from gputui.fleet.nodeview import NodeView
from gputui.model.findings import Finding
from gputui.model.objects import Node, Pod
from gputui.model.placement import Refusal
from gputui.model.plan import Forecast, Observed, PoolPlan, Step, Target
from gputui.model.podspec import pod_spec
from gputui.model.poolpods import belongs_to
from gputui.model.record import Record
from gputui.model.setting import Devices, Expected
from gputui.planning import takeover
from gputui.planning.conflicts import Conflicts
from gputui.planning.labelling import borrowed, label_changes, label_writes
from gputui.planning.rendered import Rendered
from gputui.vendors.base import Hardware


class _Member(NamedTuple):
    forecast: Forecast
    findings: list[Finding]
    config_unsure: list[Pod]


class Forecaster:
    def __init__(self, target: Target, everyone: Sequence[Target], observed: Observed, fleet: Fleet) -> None:
        self._target, self._observed, self._fleet = target, observed, fleet
        self._pool = pool = target.pool
        self._vendor = vendors.ALL[pool.vendor]
        self._setting = self._vendor.setting(pool)
        self._rivals = {
            other.pool.name: other for other in everyone if other is not target and other.pool.vendor == pool.vendor
        }
        self._labels = label_changes(target, list(self._rivals.values()), fleet.snapshot)
        self._rendered = Rendered(pool, observed)
        self._takes_over = takeover.original(target, fleet)
        self._originals = takeover.with_original(target.record.originals, self._takes_over)
        self._conflicts = Conflicts(target, self._rivals, fleet, self._takes_over, self._originals)

    def plan(self) -> PoolPlan:
        target, views = self._target, self._fleet.views
        relabelled = self._relabelled()
        members = [self._member(views[name], relabelled[name]) for name in target.members]
        outsiders = sorted(views.keys() - target.members.keys())
        forecasts = [*(member.forecast for member in members), *self._gone(), *self._leavers(outsiders)]
        record = self._record(forecasts)
        findings = [
            *target.findings,
            *self._observed.findings,
            *(finding for member in members for finding in member.findings),
            *self._rendered.faults([relabelled[name] for name in outsiders]),
            *takeover.findings(target, self._takes_over, self._fleet),
        ]
        if target.removing:
            findings += self._conflicts.on_removal()
        recounted = target.intent.recount and record.devices != target.record.devices
        if recounted:
            findings.append(Finding("warning", "recounted", "The recorded device counts are replaced."))
        return PoolPlan(
            target=target,
            observed=self._observed,
            record=record,
            labels=tuple(label_writes(target, self._labels, forecasts)),
            forecasts=tuple(forecasts),
            needed=tuple(self._rendered.needed.values()),
            config_unsure=frozenset(pod.uid for member in members for pod in member.config_unsure),
            takes_over=self._takes_over,
            recounted=recounted,
            findings=tuple(findings),
        )

    def _relabelled(self) -> dict[str, Node]:
        """The nodes as they will be labelled once the whole plan is carried out."""
        nodes = dict(self._fleet.snapshot.nodes)
        taken = {name for rival in self._rivals.values() for name in rival.members} - self._target.members.keys()
        for name in taken:
            nodes[name] = nodes[name].with_label(self._pool.label, None)
        for change in self._labels:
            nodes[change.node] = nodes[change.node].with_label(change.key, change.new)
        return nodes

    def _member(self, view: NodeView, relabelled: Node) -> _Member:
        target, vendor = self._target, self._vendor
        hardware = self._fleet.hardware(
            view, vendor.name, ask_plugin=not target.config_drifted, ask_record=not target.intent.recount
        )
        expected = vendor.expect(self._setting, hardware)
        refusals = self._rendered.refusals(relabelled)
        refused = next(filter(None, (refusals[key] for key in self._rendered.needed)), None)
        step, config_unsure = self._step(view, expected)
        forecast = Forecast(
            pool=self._pool.name,
            node=view.name,
            step=step,
            runs=not refused if self._observed.release else None,
            before=vendors.only(vendor.name, view.node.advertised),
            expected=None if refused and not refused.passing else expected,
            daemon_sets={key: not refusal for key, refusal in refusals.items()},
            can_wait=self._conflicts.keeps_plugin_if_skipped(view),
        )
        findings = [finding.on(view.name) for finding in self._obstacles(view, hardware, refused)]
        if errors := [finding for finding in findings if finding.severity == "error"]:
            forecast = replace(forecast, step="blocked", note=errors[0].code)
        elif not view.node.ready:
            forecast = replace(forecast, step="skip", note="not Ready")
        elif refused:
            forecast = replace(forecast, step="skip", note=refused.reason)
        if forecast.step == "skip" and not forecast.can_wait and self._conflicts.givers(view):
            message = "The node loses its plugin now, and gets the new one only when it can take a pod again."
            findings.append(Finding("warning", "loses-plugin", message, node=view.name))
        return _Member(forecast, findings, config_unsure)

    def _step(self, view: NodeView, expected: Expected) -> tuple[Step, list[Pod]]:
        """And the pods that look up to date, yet must restart."""
        if any(not owner.kind.is_inferred for owner in self._conflicts.others(view)):
            return "move", []
        pods = [
            pod
            for pod in view.pods
            if belongs_to(pod, self._pool, self._rendered.daemon_sets) and (pod.daemon_set or not pod.terminating)
        ]
        if not pods:
            return "new", []
        if any(self._may_run_other_config(pod, view.node, expected) for pod in pods):
            return "restart", [pod for pod in pods if pod.daemon_set]  # a helper reads the same config
        if any(map(self._rendered.outdates, pods)):
            return "restart", []
        return "keep", []

    def _may_run_other_config(self, pod: Pod, node: Node, expected: Expected) -> bool:
        """A change to ×4 halted, the node rebooted and read ×4, and undo goes back to the pod's own ×2."""
        if not self._fleet.ownership.config_changed_since(pod):
            return False
        capacity = {name: node.capacity.get(name, 0) for name in vendors.only(self._vendor.name, node.advertised)}
        miscounts = bool(capacity) and not expected.met_by(capacity)
        return pod.restarted or (pod.ready and miscounts)

    def _obstacles(self, view: NodeView, hardware: Hardware, refused: Refusal | None) -> Iterator[Finding]:
        yield from self._conflicts.on_member(view)
        yield from self._vendor.obstacles(self._pool, hardware)
        if not hardware.evidence:
            others = [gpus.model for gpus in view.gpus.values() if gpus.evidence.confidence != "possible"]
            message = f"Nothing on the Node tells of {self._vendor.title} GPUs; applying will show whether it has any."
            yield Finding("warning" if others else "info", "no-evidence", message, evidence=", ".join(others))
        if refused and not refused.passing:
            fix = "Take the node out of the pool, or change what keeps the pod away."
            yield Finding("error", "no-placement", f"The plugin would get no pod: {refused.reason}.", fix=fix)

    def _gone(self) -> Iterator[Forecast]:
        for name in self._target.gone:
            yield Forecast(self._pool.name, name, "skip", runs=False, note="has left the cluster")

    def _leavers(self, outsiders: list[str]) -> Iterator[Forecast]:
        for name in outsiders:
            view = self._fleet.views[name]
            if any(owner.pool == self._pool.name for owner in view.owners):
                step, note = self._heir(view)
                before = vendors.only(self._vendor.name, view.node.advertised)
                yield Forecast(self._pool.name, name, step, runs=False, before=before, note=note)

    def _heir(self, view: NodeView) -> tuple[Step, str]:
        for name, rival in self._rivals.items():
            if view.name in rival.members:
                return "hand over", f"to pool {name}"
        for original in self._target.restores:
            if not vendors.refusal(pod_spec(original.manifest), view.node):
                return "leave", f"back to {original.key}"
        return "leave", ""

    def _record(self, forecasts: list[Forecast]) -> Record:
        """As it is written before any other change."""
        record = self._target.record
        return structs.replace(
            record,
            borrowed=borrowed(self._target, self._fleet.snapshot),
            devices=record.devices | dict(self._known_devices(forecasts)),
            originals=self._originals,
            objects=tuple(change.ref for change in self._observed.changes) or record.objects,
        )

    def _known_devices(self, forecasts: list[Forecast]) -> Iterator[tuple[str, Devices]]:
        """A failed change takes a node's count to 0, and the next plan must still know its cards."""
        for forecast in forecasts:
            expected = forecast.expected
            stays_behind = forecast.step == "skip" and forecast.can_wait
            if not expected or not expected.names_known or expected.guess or stays_behind:
                continue
            counts = {name: count for name, count in expected.devices.items() if count}
            if len(counts) == len(expected.devices):
                yield forecast.node, Devices(counts, self._setting.layout, self._target.members[forecast.node].uid)
