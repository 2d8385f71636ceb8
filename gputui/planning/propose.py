"""What the wizard proposes, and why."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from gputui import vendors
from gputui.fleet.fleet import Fleet
from gputui.fleet.nodeview import NodeView
from gputui.model.findings import Remedy
from gputui.model.objects import Json
from gputui.model.platforms import platform_of
from gputui.model.pool import Pool
from gputui.model.setting import Expected
from gputui.planning import adoption, units
from gputui.text import plural, some
from gputui.vendors.validate import changed, validate


class Defaults(NamedTuple):
    fields: Json
    reasons: list[str]


class Result(NamedTuple):
    """What a node would get, as "2 cards → 8 slots", or what stands in the way."""

    text: str
    blocked: bool = False


def nodes(fleet: Fleet) -> set[str]:
    """A pool has one vendor, so these are the unserved nodes of the most common one."""
    waiting = [view for view in fleet.unserved if view.node.ready and view.node.runs_linux]
    chosen = vendor(waiting)
    return {view.name for view in waiting if chosen in view.unserved}


def vendor(views: Sequence[NodeView]) -> str:
    votes = Counter(name for view in views for name in view.unserved) or Counter(
        name for view in views for name in view.gpus
    )
    return max(vendors.ALL, key=lambda name: votes[name])


def pool_name(fleet: Fleet, vendor_name: str) -> str:
    names = (vendor_name, *(f"{vendor_name}-{number}" for number in range(2, len(fleet.snapshot.records) + 2)))
    return next(name for name in names if name not in fleet.snapshot.records)


def platform_defaults(views: Sequence[NodeView], vendor_name: str, runtime_classes: Sequence[str] | None) -> Defaults:
    """`runtime_classes` is None where they cannot be listed."""
    wanted = vendors.ALL[vendor_name].runtime_class
    defaults = Defaults({}, [])
    for platform in filter(None, dict.fromkeys(platform_of(view.node) for view in views)):
        defaults.reasons.append(platform.advice if wanted else f"Platform: {platform.name}.")
        if wanted and platform.needs_runtime_class and (runtime_classes is None or wanted in runtime_classes):
            defaults.fields["runtimeClassName"] = wanted
            defaults.reasons.append(
                f"Proposed: runtimeClassName {wanted}, for workloads too. The class can exist without the runtime."
            )
        elif wanted and platform.needs_runtime_class:
            defaults.reasons.append(
                f"The cluster has no RuntimeClass {wanted}: create it, unless that runtime is the default."
            )
    return defaults


def result(fleet: Fleet, pool: Pool, views: Sequence[NodeView]) -> dict[Result, list[str]]:
    """Each result with the nodes that it holds for."""
    maker = vendors.ALL[pool.vendor]
    setting = maker.setting(pool)
    groups: dict[Result, list[str]] = {}
    for view in views:
        hardware = fleet.hardware(view, pool.vendor)
        errors = [obstacle.message for obstacle in maker.obstacles(pool, hardware) if obstacle.severity == "error"]
        expected = maker.expect(setting, hardware)
        whole = all(maker.are_cards(name, hardware) for name in expected.devices)
        found = Result(errors[0], blocked=True) if errors else Result(_arithmetic(expected, whole))
        groups.setdefault(found, []).append(view.name)
    return groups


def against_mixed_units(fleet: Fleet, pool: Pool, views: Sequence[NodeView]) -> str:
    """Empty, unless the pool would offer slots under a name that is a whole card on other nodes."""
    maker, members = vendors.ALL[pool.vendor], {view.name for view in views}
    setting = maker.setting(pool)
    resources = {name for view in views for name in maker.expect(setting, fleet.hardware(view, pool.vendor)).counts}
    for resource in sorted(resources):
        if whole := units.whole_elsewhere(pool, resource, members, fleet):
            return f"{resource} is a whole card on {some(whole)}. {maker.mixed_units_fix}"
    return ""


def _arithmetic(expected: Expected, whole: bool) -> str:
    unit, names = "card" if whole else "device", ", ".join(expected.counts)
    slots = "GPU" if whole else "device"
    if expected.setting.replicas > 1:
        slots = "slot"
    if None in expected.devices.values():
        return f"each {unit} → {plural(expected.setting.replicas, slots)} of {names}; the count is unknown"
    before, after = (sum(filter(None, counts.values())) for counts in (expected.devices, expected.counts))
    doubt = " (a guess)" if expected.guess else ""
    return f"{plural(before, unit)} → {plural(after, slots)} of {names}{doubt}"


def remedied(fleet: Fleet, view: NodeView, remedy: Remedy) -> Pool:
    """The pool that carries out a fix: the node's own, one that takes its plugin over, or a new one."""
    for owner in view.owners_of(remedy.vendor):
        if owner.pool in fleet.ownership.pools:
            return changed(fleet.ownership.pools[owner.name], remedy.fields)
        if owner.kind.can_take_over:
            return changed(
                adoption.read_pool(fleet, owner.daemon_set, pool_name(fleet, remedy.vendor)).pool, remedy.fields
            )
    return changed(
        validate({"name": pool_name(fleet, remedy.vendor), "vendor": remedy.vendor, "nodes": [view.name]}),
        remedy.fields,
    )
