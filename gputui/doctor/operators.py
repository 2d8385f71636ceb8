"""The vendors' operators: what their resources say, and why one leaves a node out."""

from collections.abc import Iterator
from dataclasses import replace

from gputui import vendors
from gputui.doctor import patience
from gputui.doctor.perfleet import once_per_fleet
from gputui.doctor.reader import Reader
from gputui.doctor.stack import Stack
from gputui.doctor.symptoms import Case
from gputui.fleet import faults
from gputui.fleet.fleet import Fleet
from gputui.fleet.ownerkinds import OPERATOR
from gputui.model.findings import Finding, Severity
from gputui.model.objects import Json, Node, Pod, dig
from gputui.model.podspec import pod_spec
from gputui.vendors import stack
from gputui.vendors.base import Vendor
from gputui.vendors.nvidia import operator
from gputui.vendors.nvidia.migmanager import PLUGIN_LABEL

_CONTROLLERS = ("operator", "discovery master", "scheduler")
_TAKES_TIME = ("OperandNotReady", "DriverNotReady")
_NO_NODES = ("NoGPUNodes", "NFDLabelsMissing")
_A_ROLLOUT = 1300.0  # seconds: a driver's build


def is_installed(fleet: Fleet, vendor: str) -> bool:
    return bool(_resource_name(fleet, vendor)) or any(
        pod.stack_vendor == vendor for pod in _controllers(fleet, "operator")
    )


def failing_controller(fleet: Fleet, vendor: str) -> Pod | None:
    return next(
        (pod for pod in _controllers(fleet, "operator") if pod.stack_vendor == vendor and faults.fails(pod)), None
    )


def discovery_workers(reader: Reader) -> dict[str, Json]:
    """Node Feature Discovery's DaemonSets, with their pods' specs."""
    return {
        "{namespace}/{name}".format(**found["metadata"]): pod_spec(found)
        for found in reader.daemon_sets()
        if stack.part_of("DaemonSet", found["metadata"]["name"], "", (), ()) == ("discovery", "")
    }


def left_out(fleet: Fleet, node: Node, vendor: Vendor, pods: Stack, reader: Reader) -> Finding | None:
    """Why the operator runs no plugin on a node that has its vendor's GPUs."""
    if worker := next(iter(pods.pods("discovery")), None):  # it is kept only while it is not Ready
        return pods.examine(worker)
    if vendor.name == "nvidia" and not operator.is_discovered(node):
        return _undiscovered(node, reader)
    if pod := failing_controller(fleet, vendor.name):
        return _of_controller(fleet, pod, "error", reader)
    if vendor.name == "nvidia" and PLUGIN_LABEL in (missing := operator.missing_deploy_labels(node)):
        return _unlabelled(node, missing)
    resources = reader.operator_resources(vendor.name, _resource_name(fleet, vendor.name))
    for resource in resources:
        if (condition := _complaint(resource)) and condition.get("reason") not in _TAKES_TIME + _NO_NODES:
            return _of_resource(resource, condition, "error")
    if resources and dig(resources[0], "spec", "devicePlugin", "enabled") is False:
        message = "The operator's plugin is turned off, and no other runs on the node."
        fix = f"Set devicePlugin.enabled to true in the {vendor.operator_kind}, or run `gputui setup`."
        return Finding("error", "no-plugin", message, fix=fix, where="cluster")
    if not resources and not _resource_name(fleet, vendor.name) and not reader.unread():
        message = f"The operator runs, and has no {vendor.operator_kind} that tells it what to install."
        return Finding("error", "operator-state", message, fix="Create one.", confidence="likely", where="cluster")
    return None


def cluster_wide(fleet: Fleet, reader: Reader, told: list[Finding]) -> Iterator[Finding]:
    """What no node's finding has told yet."""
    quoted = "\n".join(finding.evidence for finding in told)
    for pod in _controllers(fleet, *_CONTROLLERS):
        if faults.fails(pod) and pod.key not in quoted:
            yield _of_controller(fleet, pod, "error" if pod.link == "scheduler" else "warning", reader)
    has_errors = any(finding.severity == "error" for finding in told)
    for vendor in (name for name in vendors.ALL if is_installed(fleet, name)):
        for resource in reader.operator_resources(vendor, _resource_name(fleet, vendor)):
            condition = _complaint(resource)
            if condition and _words(condition) not in quoted:
                yield _of_resource(resource, condition, _severity(fleet, condition, has_errors, told, reader))


def _controllers(fleet: Fleet, *links: str) -> list[Pod]:
    return [pod for pod in _all_controllers(fleet) if pod.link in links]


@once_per_fleet
def _all_controllers(fleet: Fleet) -> list[Pod]:
    return [pod for pod in fleet.snapshot.pods.values() if pod.link in _CONTROLLERS]


def _resource_name(fleet: Fleet, vendor: str) -> str:
    owners = (plugin.owner for plugin in fleet.ownership.plugins.values())
    return next(
        (owner.name.partition("/")[2] for owner in owners if (owner.kind, owner.vendor) == (OPERATOR, vendor)), ""
    )


def _complaint(resource: Json) -> Json | None:
    """`ready` proves little: it also comes with the reason that there is no GPU node."""
    conditions: list[Json] = dig(resource, "status", "conditions") or []
    for condition in conditions:
        state = condition.get("type"), condition.get("status")
        if state == ("Error", "True") or (state == ("Ready", "True") and condition.get("reason") in _NO_NODES):
            return condition
    return next((one for one in conditions if (one.get("type"), one.get("status")) == ("Ready", "False")), None)


def _severity(fleet: Fleet, condition: Json, has_errors: bool, told: list[Finding], reader: Reader) -> Severity:
    reason = condition.get("reason")
    if reason in _TAKES_TIME:
        is_young = reader.since(condition.get("lastTransitionTime", "")) < _A_ROLLOUT
        is_explained = any(finding.node and finding.code != "leftover-name" for finding in told)
        return "info" if is_young or is_explained or _is_upgrading(fleet) else "warning"
    if reason == "NoGPUNodes" and (
        has_errors or all(patience.is_in_a_cloud(view.node) for view in fleet.views.values())
    ):
        return "info"  # an autoscaler may have none just now
    return "warning" if reason in _NO_NODES else "error"


def _is_upgrading(fleet: Fleet) -> bool:
    return any(operator.is_upgrading(view.node) for view in fleet.gpu_nodes)


def _words(condition: Json) -> str:
    return f"{condition.get('reason', '')}: {condition.get('message', '')}"


def _of_resource(resource: Json, condition: Json, severity: Severity) -> Finding:
    name = f"{resource.get('kind', 'resource')} {resource['metadata']['name']}"
    if condition.get("reason") in _NO_NODES:
        message = f"The {name} finds no GPU node."
        fix = "If a node has a card, check that Node Feature Discovery runs there, and that `lspci` shows the card."
    else:
        message, fix = f"The {name} is not ready.", "Mend what its condition names."
    return Finding(
        severity, "operator-state", message, evidence=_words(condition), fix=fix, where="cluster", link="discovery"
    )


def _of_controller(fleet: Fleet, pod: Pod, severity: Severity, reader: Reader) -> Finding:
    node = fleet.snapshot.nodes.get(pod.node) or Node(pod.node)
    finding = Case(vendors.ALL[pod.stack_vendor or "nvidia"], node, pod, reader).not_ready()
    return replace(
        finding,
        severity=severity,
        message=f"The {pod.link} fails. {finding.message}",
        evidence=f"{pod.key} is {pod.status}\n{finding.evidence}".strip(),
        where="cluster",
        remedy=None,
        link="discovery",
    )


def _undiscovered(node: Node, reader: Reader) -> Finding:
    workers = discovery_workers(reader)
    refusals = {key: vendors.refusal(spec, node) for key, spec in workers.items()}
    evidence = [f"{key} puts no pod here: {refused.reason}" for key, refused in refusals.items() if refused]
    if workers and len(evidence) == len(workers):
        fix = (
            "Let Node Feature Discovery's worker onto the node: node-feature-discovery.worker.tolerations in the chart."
        )
    elif any(key.startswith("feature.node.kubernetes.io/") for key in node.labels):
        fix = (
            "Check that `lspci -d 10de:` shows the card, and that Node Feature Discovery labels PCI devices by vendor."
        )
    elif workers:
        fix = "Read the logs of Node Feature Discovery's worker on this node, and of its master."
    else:
        fix = "Install Node Feature Discovery: nfd.enabled in the Operator's chart."
    return Finding(
        "error",
        "not-discovered",
        "The GPU Operator does not know of the node's GPUs: Node Feature Discovery has not labelled them.",
        evidence="\n".join([f"no label {operator.PCI_LABELS[0]}", *evidence]),
        fix=fix,
        confidence="likely",
        where="cluster",
        link="discovery",
    )


def _unlabelled(node: Node, missing: list[str]) -> Finding:
    labels = " ".join(f"{key}=true" for key in missing)
    return Finding(
        "error",
        "deploy-labels",
        "The node has only some of the GPU Operator's labels, so its other pods do not come.",
        evidence=f"it lacks {', '.join(missing)}",
        fix=f"Run `kubectl label node {node.name} {labels}`, or restart the Operator's pod, which then sets them.",
        where="cluster",
        link="discovery",
    )
