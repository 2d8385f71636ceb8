"""From the API's JSON to slim objects. Most of a Node, and most Pods, are skipped without being built."""

import re
from sys import intern

import msgspec
from msgspec import Raw, Struct, field

from gputui import vendors
from gputui.errors import GputuiError
from gputui.model import accounting
from gputui.model.objects import (
    CORDON_ANNOTATION,
    DEFAULT_STATUS_PERIOD,
    HIDDEN_ANNOTATION,
    ContainerState,
    DaemonSet,
    DeviceSlice,
    Event,
    Json,
    Node,
    Pod,
    Taint,
    dig,
)
from gputui.model.podspec import config_map_names, reaches_sockets
from gputui.model.record import Record, Revision
from gputui.model.recordfile import read_record
from gputui.model.setting import SETTING_ANNOTATION


class _Wire(Struct, rename="camel", gc=False, frozen=True):
    pass


class _NodeAnnotations(_Wire, frozen=True):
    status_period: str = field(name="gputui.io/status-period-seconds", default="")
    cordoned_by: str = field(name=CORDON_ANNOTATION, default="")


class _NodeMetadata(_Wire, frozen=True):
    name: str
    uid: str = ""
    labels: dict[str, str] = {}
    annotations: _NodeAnnotations = _NodeAnnotations()


class _NodeSpec(_Wire, frozen=True):
    taints: tuple[Taint, ...] = ()
    unschedulable: bool = False


class _Condition(_Wire, frozen=True):
    type: str = ""
    status: str = ""


class _Address(_Wire, frozen=True):
    address: str = ""


class _NodeInfo(_Wire, frozen=True):
    kubelet_version: str = ""
    os_image: str = ""


class _NodeStatus(_Wire, frozen=True):
    capacity: dict[str, str] = {}
    allocatable: dict[str, str] = {}
    conditions: tuple[_Condition, ...] = ()
    addresses: tuple[_Address, ...] = ()
    node_info: _NodeInfo = _NodeInfo()


class _Node(_Wire, frozen=True):
    metadata: _NodeMetadata
    spec: _NodeSpec = _NodeSpec()
    status: _NodeStatus = _NodeStatus()


class _Limits(_Wire, frozen=True):
    limits: dict[str, str] = {}  # an extended resource always has a limit


class _ContainerGlance(_Wire, frozen=True):
    image: str = ""
    resources: _Limits = _Limits()


class _HostPath(_Wire, frozen=True):
    path: str = ""


class _Volume(_Wire, frozen=True):
    host_path: _HostPath | None = None


class _SpecGlance(_Wire, frozen=True):
    containers: tuple[_ContainerGlance, ...] = ()
    init_containers: tuple[_ContainerGlance, ...] = ()
    volumes: tuple[_Volume, ...] = ()


class _PodGlance(_Wire, frozen=True):
    spec: _SpecGlance


class _Metadata(_Wire, frozen=True):
    name: str
    namespace: str
    uid: str = ""
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}
    owner_references: tuple[Json, ...] = ()
    creation_timestamp: str = ""
    deletion_timestamp: str = ""


class _Pod(_Wire, frozen=True):
    metadata: _Metadata
    spec: Json
    status: Json = {}


_node = msgspec.json.Decoder(_Node).decode
_glance = msgspec.json.Decoder(_PodGlance).decode
_pod = msgspec.json.Decoder(_Pod).decode
_PAIR = re.compile("([^,=]+)=([^,]*)")
_READY = _Condition("Ready", "True")


def node(raw: Raw | bytes) -> Node:
    wire = _node(raw)
    status, labels = wire.status, wire.metadata.labels
    period = wire.metadata.annotations.status_period
    return Node(
        name=wire.metadata.name,
        uid=wire.metadata.uid,
        # Thousands of nodes repeat the same few dozen keys and values.
        labels=dict(zip(map(intern, labels), map(intern, labels.values()), strict=True)),
        taints=wire.spec.taints,
        ready=_READY in status.conditions,
        cordoned=wire.spec.unschedulable,
        cordoned_by=wire.metadata.annotations.cordoned_by,
        addresses=tuple(address.address for address in status.addresses),
        capacity=accounting.counts(status.capacity, vendors.is_gpu),
        allocatable=accounting.counts(status.allocatable, vendors.is_gpu),
        kubelet_version=intern(status.node_info.kubelet_version),
        os_image=intern(status.node_info.os_image),
        status_period=(period.replace(".", "", 1).isdecimal() and float(period)) or DEFAULT_STATUS_PERIOD,
    )


def _may_matter(spec: _SpecGlance) -> bool:
    for container in spec.containers + spec.init_containers:
        if any(map(vendors.is_gpu, container.resources.limits)) or vendors.exported_by(container.image):
            return True
        if vendors.is_partitioner(container.image):
            return True
    return any(volume.host_path and vendors.is_plugin_path(volume.host_path.path) for volume in spec.volumes)


def pod(raw: Raw | bytes) -> Pod | None:
    """None for a pod that has nothing to do with GPUs."""
    glance = _glance(raw).spec
    if not _may_matter(glance):
        return None
    wire = _pod(raw)
    metadata, spec, status = wire.metadata, wire.spec, wire.status
    requests = accounting.demand(spec, vendors.is_gpu)
    mounts_sockets = any(volume.host_path and reaches_sockets(volume.host_path.path) for volume in glance.volumes)
    plugin = vendors.plugin_vendor(spec) if mounts_sockets else ""
    exporter = next(filter(None, (vendors.exported_by(container.image) for container in glance.containers)), "")
    partitions = any(vendors.is_partitioner(container.image) for container in glance.containers)
    system = bool(plugin or exporter or partitions or SETTING_ANNOTATION in metadata.annotations)
    if not (requests or system):
        return None
    conditions = {condition["type"]: condition for condition in status.get("conditions") or ()}
    owner: Json = next((reference for reference in metadata.owner_references if reference.get("controller")), {})
    hidden = dict(_PAIR.findall(metadata.annotations.get(HIDDEN_ANNOTATION, "")))
    return Pod(
        namespace=intern(metadata.namespace),
        name=metadata.name,
        uid=metadata.uid,
        node=spec.get("nodeName", ""),
        phase=intern(status.get("phase", "Pending")),
        requests=requests,
        created=metadata.creation_timestamp,
        terminating=bool(metadata.deletion_timestamp),
        ready=dig(conditions, "Ready", "status") == "True",
        owner_kind=intern(owner.get("kind", "")),
        owner_name=intern(owner.get("name", "")),
        runtime_class=spec.get("runtimeClassName", ""),
        reason=dig(conditions, "PodScheduled", "message") or status.get("message", ""),
        plugin_vendor=plugin,
        exporter_vendor=exporter,
        meant_for=_pinned_node(spec) if system else "",
        labels=metadata.labels | hidden if system else {},
        annotations=metadata.annotations if system else {},
        containers=container_states(status) if system else (),
        config_maps=tuple(config_map_names(spec)) if system else (),
        partitions=partitions,
        gated=bool(spec.get("schedulingGates")),
        hidden=bool(hidden),
        ports=tuple(port["containerPort"] for container in spec["containers"] for port in container.get("ports") or ()),
    )


def _pinned_node(spec: Json) -> str:
    terms = dig(spec, "affinity", "nodeAffinity", "requiredDuringSchedulingIgnoredDuringExecution", "nodeSelectorTerms")
    return next(
        (name for term in terms or () for expression in term.get("matchFields", ()) for name in expression["values"]),
        "",
    )


def container_states(status: Json) -> tuple[ContainerState, ...]:
    states = []
    for key in ("initContainerStatuses", "containerStatuses"):
        for container in status.get(key) or ():
            state, detail = next(iter((container.get("state") or {"waiting": {}}).items()))
            ended = detail if state == "terminated" else dig(container, "lastState", "terminated") or {}
            states.append(
                ContainerState(
                    name=container["name"],
                    image=container.get("image", ""),
                    init=key.startswith("init"),
                    state=state,
                    reason=detail.get("reason", ""),
                    message=detail.get("message", ""),
                    restarts=container.get("restartCount", 0),
                    started=detail.get("startedAt") or "",
                    exit_code=ended.get("exitCode"),
                    ending=": ".join(filter(None, (ended.get("reason"), ended.get("message")))),
                )
            )
    return tuple(states)


def daemon_set(manifest: Json) -> DaemonSet | None:
    """None unless it is a GPU plugin or belongs to a pool."""
    metadata, template = manifest["metadata"], manifest["spec"]["template"]
    vendor = vendors.plugin_vendor(template["spec"])
    if not vendor and not dig(template, "metadata", "annotations", SETTING_ANNOTATION):
        return None
    kept = {key: value for key, value in metadata.items() if key not in ("managedFields", "resourceVersion")}
    kept["managers"] = sorted({entry.get("manager", "") for entry in metadata.get("managedFields") or ()})
    stable = {"apiVersion": "apps/v1", "kind": "DaemonSet", "metadata": kept, "spec": manifest["spec"]}
    return DaemonSet(metadata["namespace"], metadata["name"], vendor, stable)


def event(manifest: Json) -> Event:
    return Event(
        warning=manifest.get("type") == "Warning",
        reason=manifest.get("reason", ""),
        message=manifest.get("message", "").strip(),
        at=manifest.get("lastTimestamp") or manifest.get("eventTime") or "",
        count=manifest.get("count") or 1,
    )


def record(config_map: Json) -> Record | GputuiError:
    """One that cannot be used is reported, and its pool left alone."""
    try:
        found = read_record(config_map)
    except GputuiError as error:
        return error
    if not all(map(_has_known_options, found.revisions)):
        place = f"ConfigMap {config_map['metadata']['namespace']}/{config_map['metadata']['name']}"
        return GputuiError(f"{place} has a vendor or options that this gputui does not know.", "Upgrade gputui.")
    return found


def _has_known_options(revision: Revision) -> bool:
    pool = revision.as_pool
    try:
        vendors.ALL[pool.vendor].options.model_validate(pool.options)
    except (KeyError, ValueError):
        return False
    return all(map(_has_known_options, revision.removed))


def device_slice(manifest: Json) -> DeviceSlice | None:
    spec = manifest["spec"]
    vendor = next((vendor for vendor in vendors.ALL.values() if vendor.dra_driver == spec["driver"]), None)
    if not vendor or not spec.get("nodeName"):
        return None
    devices, cards = [], set()
    for device in spec.get("devices") or ():
        detail = device.get("basic", device)  # v1beta1 nests the details
        names = (dig(detail, "attributes", key, "string") for key in ("productName", "model", "profile"))
        words = [*names, dig(detail, "capacity", "memory", "value")]
        devices.append((device["name"], " ".join(filter(None, words))))
        identities = (dig(detail, "attributes", key, "string") for key in ("parentUUID", "uuid"))
        cards.add(next(filter(None, identities), device["name"]))
    name = manifest["metadata"]["name"]
    return DeviceSlice(name, spec["nodeName"], vendor.name, spec["driver"], tuple(devices), frozenset(cards))
