"""What each node will do after a change, worked out from the rendered objects."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from msgspec import structs

from gputui import vendors
from gputui.fleet.cardcount import hardware_of
from gputui.fleet.fleet import Fleet
from gputui.fleet.nodeview import NodeView
from gputui.fleet.owners import is_left_by
from gputui.model.diff import ObjectChange, comparable
from gputui.model.findings import Finding
from gputui.model.objects import REVISION_HASH, Json, Node, Pod, Ref, dig
from gputui.model.plan import Forecast, Observed, PoolPlan, Step, Target
from gputui.model.podspec import pod_spec
from gputui.model.setting import CHECKSUM_ANNOTATION, Devices, Expected
from gputui.planning import takeover
from gputui.planning.conflicts import Conflicts
from gputui.planning.labelling import borrowed, chart_labels, label_changes
from gputui.text import plural, some
from gputui.vendors import refusal
from gputui.vendors.base import Hardware


@dataclass(frozen=True)
class _Rendered:
    """A DaemonSet of the release, beside its live self."""

    change: ObjectChange
    manifest: Json
    live_hash: str | None

    @cached_property
    def _template_changes(self) -> bool:
        live, wanted = self.change.live or self.manifest, self.manifest
        return bool(comparable(live, wanted)["spec"]["template"] != comparable(wanted, wanted)["spec"]["template"])

    @property
    def checksum(self) -> object:
        return dig(self.manifest, "spec", "template", "metadata", "annotations", CHECKSUM_ANNOTATION)

    def outdates(self, pod: Pod) -> bool:
        if pod.annotations.get(CHECKSUM_ANNOTATION) != self.checksum:
            return True
        # The same settings, yet a hand edit may have made another template: the live one, or the pod's.
        from_live_template = self.live_hash in (None, pod.labels.get(REVISION_HASH))
        return from_live_template == self._template_changes


class Forecaster:
    def __init__(self, target: Target, everyone: Sequence[Target], observed: Observed, fleet: Fleet) -> None:
        self._target, self._observed, self._fleet = target, observed, fleet
        self._pool = pool = target.pool
        self._vendor = vendors.ALL[pool.vendor]
        self._setting = self._vendor.setting(pool)
        self._rivals = {
            each.pool.name: each for each in everyone if each is not target and each.pool.vendor == pool.vendor
        }
        self._labels = label_changes(target, list(self._rivals.values()), fleet.snapshot)
        self._rendered = {
            change.ref.key: _Rendered(change, change.wanted, observed.template_hashes.get(change.ref.name))
            for change in observed.changes
            if change.wanted and change.ref.kind == "DaemonSet"
        }
        official = None if pool.bundled else self._vendor.official
        self._needed = {
            key: each.manifest
            for key, each in self._rendered.items()
            if not official or official.needs(pool, pod_spec(each.manifest))
        }
        self._takes_over = takeover.original(target, fleet)
        self._originals = takeover.with_original(target.record.originals, self._takes_over)
        self._conflicts = Conflicts(target, self._rivals, fleet, self._takes_over, self._originals)
        self._findings: list[Finding] = []
        self._config_unsure: set[str] = set()

    def plan(self) -> PoolPlan:
        target, views = self._target, self._fleet.views
        nodes = self._relabelled()
        forecasts = [self._member(views[name], nodes[name]) for name in target.members]
        forecasts += [
            Forecast(self._pool.name, name, "skip", False, note="has left the cluster") for name in target.gone
        ]
        outsiders = [view for name, view in sorted(views.items()) if name not in target.members]
        forecasts += [self._leaver(view) for view in outsiders if any(map(self._conflicts.is_mine, view.owners))]
        self._check_reach([nodes[view.name] for view in outsiders])
        self._findings += [*takeover.findings(target, self._takes_over, self._fleet), *self._conflicts.on_removal()]
        skipped = [views[each.node] for each in forecasts if each.step == "skip" and each.node in views]
        behind = {each.node for each in forecasts if each.step == "skip" and each.can_wait}
        for view in skipped:
            if view.name not in behind and any(each.name in self._rivals for each in self._conflicts.others(view)):
                message = "The node loses its plugin now, and gets the new one only when it can take a pod again."
                self._findings.append(Finding("warning", "loses-plugin", message, view.name))
        record = structs.replace(
            target.record,
            borrowed=borrowed(target, self._fleet.snapshot),
            devices=target.record.devices
            | dict(self._known_devices(each for each in forecasts if each.node not in behind)),
            originals=self._originals,
            objects=tuple(change.ref for change in self._observed.changes) or target.record.objects,
        )
        if target.intent.recount and record.devices != target.record.devices:
            self._findings.append(Finding("warning", "recounted", "The recorded device counts are replaced."))
        findings = (*target.findings, *self._observed.findings, *self._findings)
        needed = tuple(self._needed.values())
        # A skipped node's old plugin still needs the helper that a borrowed label places.
        needless = {(each.node, each.key) for each in record.borrowed if each.key not in chart_labels(target)}
        kept = {pair for pair in needless if pair[0] in {view.name for view in skipped}}
        labels = tuple(each for each in self._labels if each.node not in behind and (each.node, each.key) not in kept)
        config_unsure = frozenset(self._config_unsure)
        return PoolPlan(
            target, self._observed, record, labels, tuple(forecasts), needed, config_unsure, self._takes_over, findings
        )

    def _relabelled(self) -> dict[str, Node]:
        nodes = dict(self._fleet.snapshot.nodes)
        taken = {name for rival in self._rivals.values() for name in rival.members} - self._target.members.keys()
        handed_over = [(name, self._pool.label, None) for name in taken]
        for name, key, value in [*handed_over, *((each.node, each.key, each.new) for each in self._labels)]:
            labels = {k: v for k, v in {**nodes[name].labels, key: value}.items() if v is not None}
            nodes[name] = structs.replace(nodes[name], labels=labels)
        return nodes

    def _member(self, view: NodeView, relabelled: Node) -> Forecast:
        target, vendor = self._target, self._vendor
        hardware = hardware_of(self._fleet, view, vendor.name, target.config_drifted, target.intent.recount)
        refusals = {key: refusal(pod_spec(each.manifest), relabelled) for key, each in self._rendered.items()}
        refused = next((found for key in self._needed if (found := refusals[key])), None)
        expected = vendor.expect(self._setting, hardware)
        forecast = Forecast(
            self._pool.name,
            view.name,
            self._step(view, expected),
            runs=not refused if self._observed.release else None,
            before=vendors.only(vendor.name, view.node.advertised),
            expected=expected,
            daemon_sets={key: not found for key, found in refusals.items()},
            can_wait=self._conflicts.stays_behind(view),
        )
        obstacles = [*self._conflicts.on_member(view), *vendor.obstacles(self._pool, hardware)]
        obstacles += self._doubts(view, hardware)
        if refused and not refused.passing:
            fix = "Take the node out of the pool, or change what keeps the pod away."
            obstacles.append(
                Finding("error", "no-placement", f"The plugin would get no pod: {refused.reason}.", fix=fix)
            )
            forecast = replace(forecast, expected=None)
        self._findings += [each.on(view.name) for each in obstacles]
        if errors := [each for each in obstacles if each.severity == "error"]:
            return replace(forecast, step="blocked", note=errors[0].code)
        if refused or not view.node.ready:
            return replace(forecast, step="skip", note=refused.reason if refused and view.node.ready else "not Ready")
        return forecast

    def _step(self, view: NodeView, expected: Expected) -> Step:
        if any(not owner.inferred for owner in self._conflicts.others(view)):
            return "move"
        pods = [(pod, self._rendered[pod.daemon_set]) for pod in view.pods if pod.daemon_set in self._rendered]
        left = [pod for pod in view.pods if is_left_by(pod, self._pool) and not pod.terminating]
        if not (pods or left):
            return "new"
        capacity = {
            name: view.node.capacity.get(name, 0) for name in vendors.only(self._vendor.name, view.node.advertised)
        }
        miscounts = bool(capacity) and not expected.met_by(capacity)
        outrun = (pod for pod, _ in pods if self._fleet.ownership.config_changed_since(pod))
        config_unsure = any(pod.restarted or (pod.ready and miscounts) for pod in outrun)
        self._config_unsure.update(pod.uid for pod, _ in pods if config_unsure)  # a helper reads the same config
        checksums = {each.checksum for each in self._rendered.values()}
        unwanted = any(pod.annotations.get(CHECKSUM_ANNOTATION) not in checksums for pod in left)
        return "restart" if config_unsure or unwanted or any(each.outdates(pod) for pod, each in pods) else "keep"

    def _doubts(self, view: NodeView, hardware: Hardware) -> Iterator[Finding]:
        title = self._vendor.title
        if not hardware.evidence:
            others = [each.model for each in view.gpus.values() if each.evidence.confidence != "possible"]
            message = f"Nothing on the Node tells of {title} GPUs; applying will show whether it has any."
            yield Finding("warning" if others else "info", "no-evidence", message, evidence=", ".join(others))

    def _leaver(self, view: NodeView) -> Forecast:
        before = vendors.only(self._vendor.name, view.node.advertised)
        heirs = [f"pool {name}" for name, rival in self._rivals.items() if view.name in rival.members]
        if heirs:
            return Forecast(self._pool.name, view.name, "hand over", False, before, note=f"to {heirs[0]}")
        heirs = [each.key for each in self._target.restores if not refusal(pod_spec(each.manifest), view.node)]
        return Forecast(self._pool.name, view.name, "leave", False, before, note=f"back to {heirs[0]}" if heirs else "")

    def _check_reach(self, outsiders: list[Node]) -> None:
        for manifest in self._needed.values():
            if reached := [node.name for node in outsiders if not refusal(pod_spec(manifest), node)]:
                message = f"{Ref.of(manifest)} would also run on {plural(len(reached), 'node')} outside the pool."
                fix = "Use a chart that honours the value nodeSelector."
                self._findings.append(Finding("error", "outside-pool", message, evidence=some(reached), fix=fix))
        if self._observed.release and not any(vendors.plugin_vendor(pod_spec(each)) for each in self._needed.values()):
            message = f"The chart renders no {self._vendor.title} device plugin."
            self._findings.append(Finding("error", "no-plugin-in-chart", message, fix="Check the pool's `chart`."))

    def _known_devices(self, forecasts: Iterable[Forecast]) -> Iterator[tuple[str, Devices]]:
        for each in forecasts:
            if (expected := each.expected) and expected.names_known and not expected.guess:
                counts = {name: count for name, count in expected.devices.items() if count}
                if len(counts) == len(expected.devices):
                    yield each.node, Devices(counts, self._setting.layout, self._target.members[each.node].uid)
