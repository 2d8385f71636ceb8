"""Replacing a hand-applied plugin DaemonSet with a pool that keeps its settings."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from gputui import vendors
from gputui.errors import GputuiError
from gputui.fleet.fleet import Fleet
from gputui.fleet.nodeview import NodeView
from gputui.fleet.owners import Plugin
from gputui.model import labels
from gputui.model.findings import Finding
from gputui.model.objects import Json, Pod, dig
from gputui.model.plan import Target
from gputui.model.podspec import all_containers, host_paths, main_container, pod_spec
from gputui.model.pool import Pool
from gputui.model.record import Original
from gputui.text import did_you_mean, some
from gputui.vendors import refusal
from gputui.vendors.base import PLUGIN
from gputui.vendors.validate import InvalidPool, validate

_POD_FIELDS = ("runtimeClassName", "priorityClassName", "imagePullSecrets")
_SERVER_ANNOTATIONS = ("deprecated.daemonset.template.generation",)


class Takeover(NamedTuple):
    pool: Pool
    lost: list[str]


def candidates(fleet: Fleet) -> dict[str, Plugin]:
    return {key: plugin for key, plugin in fleet.ownership.plugins.items() if plugin.owner.kind == "manual"}


def read_pool(fleet: Fleet, key: str, name: str) -> Takeover:
    """The pool lists its nodes by name, which lets them change over one at a time."""
    plugin = fleet.ownership.plugins.get(key)
    if not plugin:
        choices = candidates(fleet)
        listed = f"Hand-applied plugins: {some(choices, 8)}." if choices else "No plugin here is hand-applied."
        raise GputuiError(f"{key} is not a GPU plugin's DaemonSet.", did_you_mean(key, choices) + listed)
    if plugin.owner.kind != "manual":
        raise GputuiError(f"{key} belongs to {plugin.owner}, which would bring it back.", plugin.owner.off_switch)
    vendor, spec, adoption = plugin.daemon_set.vendor, plugin.daemon_set.pod_spec, plugin.adoption
    served = _served(fleet, key)
    nodes = [view.name for view in served if vendor in view.gpus] or [view.name for view in served]
    if not nodes:
        raise GputuiError(f"{key} runs on no node, so there is nothing to take over.", "Delete it and make a pool.")
    container = main_container(spec)
    data: Json = {"name": name, "vendor": vendor, "nodes": nodes, "takeOver": key}
    validate(data)
    carried: list[tuple[str, object]] = [
        ("image", container["image"]),
        *((field, spec.get(field)) for field in _POD_FIELDS),
        ("resources", container.get("resources") or None),
        ("privileged", dig(container, "securityContext", "privileged")),
    ]
    lost = list(adoption.lost)

    def carry(label: str, fields: Json) -> None:
        try:
            validate(data | fields)
            data.update(fields)
        except InvalidPool as error:
            lost.append(f"{label} ({error.problems[0].message})")

    for field, value in carried:
        carry(field, {field: value})
    carry("sharing", {"sharing": adoption.sharing})
    for option, value in adoption.options.items():
        carry(option, {"options": {**data.get("options", {}), option: value}})
    for toleration in spec.get("tolerations", ()):
        if toleration.get("key"):
            carry(f"toleration {toleration['key']}", {"tolerations": [*data.get("tolerations", ()), toleration]})
        else:
            lost.append("tolerating every taint (the nodes' own taints are tolerated)")
    pool = validate(data)
    return Takeover(pool, lost + list(_left_behind(spec, pool)))


def _left_behind(spec: Json, pool: Pool) -> Iterator[str]:
    new = vendors.ALL[pool.vendor].workloads(pool).pods[PLUGIN]
    main, kept_images = (
        main_container(spec),
        {each["image"].rpartition("/")[2] for each in new.get("initContainers", ())},
    )
    for container in all_containers(spec):
        if container is not main and container["image"].rpartition("/")[2] not in kept_images:
            yield f"container {container['name']}"
    mounted = host_paths(new)
    yield from (
        f"host path {path}" for path in host_paths(spec) if not any(f"{path}/".startswith(f"{m}/") for m in mounted)
    )
    kept_env = {each["name"] for each in main_container(new).get("env", ())}
    yield from (
        f"variable {each['name']}"
        for each in main.get("env", ())
        if "valueFrom" in each and each["name"] not in kept_env
    )
    added = [set(dig(each, "securityContext", "capabilities", "add") or ()) for each in (main, main_container(new))]
    yield from (f"capability {name}" for name in sorted(added[0] - added[1]) if not pool.privileged)
    yield from (field for field in ("hostNetwork", "hostPID", "serviceAccountName") if spec.get(field))
    if main.get("envFrom"):
        yield "envFrom"
    if spec.get("imagePullSecrets"):
        yield f"pull secrets, unless they exist in {pool.namespace} too"
    if not pool.selector:
        yield "covering nodes that join later (give the pool a selector afterwards)"


def _served(fleet: Fleet, key: str) -> list[NodeView]:
    return [view for view in fleet.views.values() if any(owner.daemon_set == key for owner in view.owners)]


def original(target: Target, fleet: Fleet) -> Original | None:
    """The DaemonSet that this change replaces, as undo will need it."""
    plugin = candidates(fleet).get(target.pool.take_over or "")
    if not plugin or plugin.daemon_set.vendor != target.pool.vendor or target.intent.kind != "apply":
        return None
    manifest = plugin.daemon_set.manifest
    metadata = {
        key: manifest["metadata"][key] for key in ("name", "namespace", "labels") if key in manifest["metadata"]
    }
    annotations = manifest["metadata"].get("annotations", {})
    metadata["annotations"] = {key: value for key, value in annotations.items() if key not in _SERVER_ANNOTATIONS}
    return Original(target.record.current.number, {**manifest, "metadata": metadata})


def with_original(recorded: tuple[Original, ...], new: Original | None) -> tuple[Original, ...]:
    return (*(each for each in recorded if each.key != new.key), new) if new else recorded


def is_orphan(pod: Pod, originals: Iterable[Original]) -> bool:
    """A pod of a taken-over DaemonSet. It keeps serving its node until that node's turn."""
    return any(
        pod.daemon_set == each.key
        or (
            not pod.owner_kind
            and pod.namespace == each.manifest["metadata"]["namespace"]
            and labels.matches(each.manifest["spec"]["template"]["metadata"]["labels"], pod.labels)
        )
        for each in originals
    )


def has_orphan(view: NodeView, originals: Iterable[Original]) -> bool:
    return any(pod.plugin_vendor and is_orphan(pod, originals) for pod in view.pods)


def findings(target: Target, replaced: Original | None, fleet: Fleet) -> Iterator[Finding]:
    if target.record.removing == "remove" and target.record.originals:
        message = f"{some(each.key for each in target.record.originals)}, which it replaced, is gone for good."
        yield Finding("warning", "not-restored", message, fix="To have it back, stop here and run undo.")
    for each in target.restores:
        yield from _restoring(each, target, fleet)
    if replaced:
        message = f"The DaemonSet {replaced.key} is deleted. Its manifest is kept, and undo restores it."
        yield Finding("info", "take-over", message)
        if _served(fleet, replaced.key):
            lost = read_pool(fleet, replaced.key, target.pool.name).lost
            yield Finding("warning", "not-carried-over", f"Not carried over from {replaced.key}: {'; '.join(lost)}.")
    ending = [each for each in with_original(target.record.originals, replaced) if each not in target.restores]
    still_served = [view for view in fleet.views.values() if has_orphan(view, ending)] if ending else []
    for view in still_served if not target.removing else ():
        if view.name not in target.members and vendors.only(target.pool.vendor, view.node.advertised):
            message = "The hand-applied plugin also serves this node, which would be left without one."
            yield Finding("error", "left-out", message, view.name, fix="Add the node to the pool.")
    if target.pool.selector and sum(view.name in target.members for view in still_served) > 1:
        message = "With a selector, every node would lose its old plugin at once, with no canary."
        yield Finding("error", "take-over-by-selector", message, fix="Take over by name, then switch to the selector.")


def _restoring(original: Original, target: Target, fleet: Fleet) -> Iterator[Finding]:
    yield Finding("info", "restores", f"The hand-applied DaemonSet {original.key} is restored.")
    for view in fleet.views.values():
        for owner in view.owners_of(target.pool.vendor):
            own = owner.name in (target.pool.name, original.key) or owner.kind == "pod" or owner.inferred
            if not (own or owner.leaving or refusal(pod_spec(original.manifest), view.node)):
                message = f"{original.key} would come back as a second plugin beside {owner}."
                yield Finding("error", "other-owner", message, view.name, fix=owner.off_switch)
