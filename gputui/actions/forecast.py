"""What each node will do after a change, worked out from the rendered objects."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from msgspec import structs

from gputui import vendors
from gputui.actions import takeover
from gputui.actions.fleet import Fleet
from gputui.actions.inventory import hardware_of
from gputui.actions.labelling import borrowed, label_changes
from gputui.actions.nodeview import NodeView
from gputui.actions.owners import Owner
from gputui.cluster.objects import REVISION_HASH
from gputui.model.diff import ObjectChange, comparable
from gputui.model.findings import Finding
from gputui.model.objects import Json, Node, Pod, Ref, dig
from gputui.model.placement import refusal
from gputui.model.plan import Forecast, Observed, PoolPlan, Step, Target
from gputui.model.podspec import pod_spec
from gputui.model.setting import CHECKSUM_ANNOTATION, Devices
from gputui.text import plural, some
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

    def outdates(self, pod: Pod) -> bool:
        checksum = dig(self.manifest, "spec", "template", "metadata", "annotations", CHECKSUM_ANNOTATION)
        if pod.annotations.get(CHECKSUM_ANNOTATION) != checksum:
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
        self._findings: list[Finding] = []

    def plan(self) -> PoolPlan:
        target, views = self._target, self._fleet.views
        nodes = self._relabelled()
        forecasts = [self._member(views[name], nodes[name]) for name in target.members]
        forecasts += [
            Forecast(self._pool.name, name, "skip", False, note="has left the cluster") for name in target.gone
        ]
        outsiders = [view for name, view in sorted(views.items()) if name not in target.members]
        forecasts += [self._leaver(view) for view in outsiders if any(map(self._is_mine, view.owners))]
        self._check_reach([nodes[view.name] for view in outsiders])
        self._findings += takeover.findings(target, self._takes_over, self._fleet)
        record = structs.replace(
            target.record,
            borrowed=borrowed(target, self._fleet.snapshot),
            devices=target.record.devices | dict(self._known_devices(forecasts)),
            originals=self._originals,
            objects=tuple(change.ref for change in self._observed.changes) or target.record.objects,
        )
        if target.intent.recount and record.devices != target.record.devices:
            self._findings.append(Finding("warning", "recounted", "The recorded device counts are replaced."))
        findings = (*target.findings, *self._observed.findings, *self._findings)
        needed = tuple(self._needed.values())
        # A skipped node keeps the old plugin's pod, and so must not get the label until it can have its turn.
        waiting = {
            each.node
            for each in forecasts
            if each.step == "skip" and takeover.has_orphan(views.get(each.node), self._originals)
        }
        labels = tuple(each for each in self._labels if each.node not in waiting)
        return PoolPlan(target, self._observed, record, labels, tuple(forecasts), needed, self._takes_over, findings)

    def _relabelled(self) -> dict[str, Node]:
        nodes = dict(self._fleet.snapshot.nodes)
        taken = {name for rival in self._rivals.values() for name in rival.members} - self._target.members.keys()
        handed_over = [(name, self._pool.label, None) for name in taken]
        for name, key, value in [*handed_over, *((each.node, each.key, each.new) for each in self._labels)]:
            labels = {k: v for k, v in {**nodes[name].labels, key: value}.items() if v is not None}
            nodes[name] = structs.replace(nodes[name], labels=labels)
        return nodes

    def _is_mine(self, owner: Owner) -> bool:
        return (owner.kind, owner.name) == ("pool", self._pool.name)

    def _member(self, view: NodeView, relabelled: Node) -> Forecast:
        target, vendor = self._target, self._vendor
        hardware = hardware_of(self._fleet, view, vendor.name, target.config_drifted, target.intent.recount)
        refusals = {key: refusal(pod_spec(each.manifest), relabelled) for key, each in self._rendered.items()}
        refused = next((found for key in self._needed if (found := refusals[key])), None)
        forecast = Forecast(
            self._pool.name,
            view.name,
            self._step(view),
            runs=not refused if self._observed.release else None,
            before=vendors.only(vendor.name, view.node.advertised),
            expected=vendor.expect(self._setting, hardware),
            daemon_sets={key: not found for key, found in refusals.items()},
        )
        obstacles = [*self._conflicts(view), *vendor.obstacles(self._pool, hardware), *self._doubts(view, hardware)]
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

    def _step(self, view: NodeView) -> Step:
        if any(not self._is_mine(owner) and not owner.inferred for owner in view.owners_of(self._vendor.name)):
            return "move"
        pods = [(pod, self._rendered[pod.daemon_set]) for pod in view.pods if pod.daemon_set in self._rendered]
        if not pods:
            return "new"
        return "restart" if any(each.outdates(pod) for pod, each in pods) else "keep"

    def _conflicts(self, view: NodeView) -> Iterator[Finding]:
        for rival in self._rivals.values():
            if view.name in rival.members:
                message = f"The node is in both pools {' and '.join(sorted([self._pool.name, rival.pool.name]))}."
                yield Finding("error", "overlap", message, fix="A node has one plugin per vendor: keep it in one pool.")
        for owner in view.owners_of(self._vendor.name):
            if not (self._is_mine(owner) or self._makes_way(owner, view)):
                code = {"pool": "overlap", "manual": "hand-applied"}.get(owner.kind, "other-owner")
                message = f"The node's {self._vendor.title} GPUs are served by {owner}; a second plugin would fight it."
                yield Finding("error", code, message, evidence=owner.daemon_set, fix=owner.off_switch)

    def _makes_way(self, owner: Owner, view: NodeView) -> bool:
        if owner.inferred:  # a count outlives its plugin, so on a pool's former node it proves no owner
            return any(view.name in each.devices for each in self._fleet.snapshot.records.values())
        if owner.kind == "pod":
            return owner.leaving or takeover.is_orphan(self._fleet.snapshot.pods[owner.name], self._originals)
        replaced = self._takes_over is not None and owner.daemon_set == self._takes_over.key
        return owner.leaving or replaced or (owner.kind == "pool" and owner.name in self._rivals)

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

    def _known_devices(self, forecasts: list[Forecast]) -> Iterator[tuple[str, Devices]]:
        for each in forecasts:
            if (expected := each.expected) and expected.names_known and not expected.guess:
                counts = {name: count for name, count in expected.devices.items() if count}
                if len(counts) == len(expected.devices):
                    yield each.node, Devices(counts, self._setting.layout)
