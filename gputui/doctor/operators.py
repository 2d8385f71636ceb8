"""The vendors' operators: what their resources say, and why one leaves a node out."""

from collections.abc import Iterator
from dataclasses import replace

from gputui import vendors
from gputui.doctor import discovery, patience, policy
from gputui.doctor.perfleet import once_per_fleet
from gputui.doctor.reader import Reader
from gputui.doctor.stack import Stack
from gputui.doctor.symptoms import Case
from gputui.doctor.telling import last_error
from gputui.fleet import faults
from gputui.fleet.fleet import Fleet
from gputui.model.findings import Finding, Severity
from gputui.model.objects import Json, Node, Pod, dig
from gputui.vendors.base import Vendor
from gputui.vendors.nvidia import operator
from gputui.vendors.nvidia.migmanager import PLUGIN_LABEL

_CONTROLLERS = ("operator", "discovery master", "scheduler")
_TAKES_TIME = ("OperandNotReady", "DriverNotReady", "notReady")
_STATES = {"notReady": "its state gives no reason", "ignored": "another one is in charge"}
_NO_NODES = ("NoGPUNodes", "NFDLabelsMissing")
_A_ROLLOUT = 1300.0  # seconds: a driver's build


def is_installed(fleet: Fleet, vendor: str, reader: Reader) -> bool:
    if policy.name_of(fleet, vendor) or any(pod.stack_vendor == vendor for pod in _controllers(fleet, "operator")):
        return True
    return vendor not in _vendors_served(fleet) and reader.has_operator_resource(vendor)


@once_per_fleet
def _vendors_served(fleet: Fleet) -> set[str]:
    of_nodes = {owner.vendor for view in fleet.gpu_nodes for owner in view.owners}
    return of_nodes | {plugin.owner.vendor for plugin in fleet.ownership.plugins.values()}


def failing_controller(fleet: Fleet, vendor: str) -> Pod | None:
    return next(
        (pod for pod in _controllers(fleet, "operator") if pod.stack_vendor == vendor and faults.fails(pod)), None
    )


def left_out(fleet: Fleet, node: Node, vendor: Vendor, pods: Stack, reader: Reader) -> Finding | None:
    """Why the operator runs no plugin on a node that has its vendor's GPUs."""
    if worker := next(iter(pods.pods("discovery")), None):  # it is kept only while it is not Ready
        return pods.examine(worker)
    if vendor.name == "nvidia" and not operator.is_discovered(node):
        return discovery.of_node(node, reader)
    if pod := failing_controller(fleet, vendor.name):
        return _of_controller(fleet, pod, "error", reader)
    if vendor.name == "nvidia" and PLUGIN_LABEL in (missing := operator.missing_deploy_labels(node)):
        return _unlabelled(node, missing)
    resources = policy.resources(fleet, vendor.name, reader)
    for resource in resources:
        if (condition := _complaint(resource)) and condition.get("reason") not in (*_TAKES_TIME, *_NO_NODES, "ignored"):
            return _of_resource(resource, condition, "error")
        if _is_unheeded(fleet, vendor.name, resource, reader):
            return _unheeded(fleet, vendor.name, resource, reader)
    if resources and dig(resources[0], "spec", "devicePlugin", "enabled") is False:
        message = "The operator's plugin is turned off, and no other runs on the node."
        fix = f"Set devicePlugin.enabled to true in the {vendor.operator_kind}, or run `gputui setup`."
        return Finding("error", "no-plugin", message, fix=fix, where="cluster")
    if not resources and not policy.name_of(fleet, vendor.name) and not reader.unread():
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
    for vendor in (name for name in vendors.ALL if is_installed(fleet, name, reader)):
        resources = policy.resources(fleet, vendor, reader)
        # It says NoGPUNodes only where it has found the discovery's labels.
        may_lack_labels = vendor == "nvidia" and resources and dig(_complaint(resources[0]), "reason") != "NoGPUNodes"
        undiscovered = discovery.of_cluster(fleet, resources[0], reader) if may_lack_labels else None
        if undiscovered and not any(finding.link == "discovery" for finding in told):
            yield undiscovered
        for resource in resources:
            condition = _complaint(resource)
            if condition and _words(condition) not in quoted:
                if not (undiscovered and condition.get("reason") in _NO_NODES):
                    severity = _severity(fleet, condition, has_errors, told, reader)
                    yield _with_log(fleet, vendor, _of_resource(resource, condition, severity), reader)
            elif _is_unheeded(fleet, vendor, resource, reader) and not any(
                one.code == "operator-state" for one in told
            ):
                yield _unheeded(fleet, vendor, resource, reader)


def _is_unheeded(fleet: Fleet, vendor: str, resource: Json, reader: Reader) -> bool:
    """It has no status and no plugin, and no failing pod of the operator's explains that."""
    is_old = reader.since(resource["metadata"].get("creationTimestamp", "")) > discovery.AN_INSTALL
    has_effect = (
        resource.get("status") or vendor in _vendors_served(fleet) or (vendor == "nvidia" and _has_labelled(fleet))
    )
    return is_old and not (has_effect or failing_controller(fleet, vendor))


@once_per_fleet
def _has_labelled(fleet: Fleet) -> bool:
    return any(operator.is_managed(view.node) for view in fleet.gpu_nodes)


def _unheeded(fleet: Fleet, vendor: str, resource: Json, reader: Reader) -> Finding:
    finding = Finding(
        "error",
        "operator-state",
        f"No operator has acted on the {_title(resource)}.",
        evidence="it has no status",
        fix="Check the operator's pod and its log. If it has no pod, `kubectl get events -A --field-selector "
        "reason=FailedCreate` says why; on GKE, its namespace needs a ResourceQuota for its priority class.",
        confidence="likely",
        where="cluster",
        link="discovery",
    )
    return _with_log(fleet, vendor, finding, reader)


def _with_log(fleet: Fleet, vendor: str, finding: Finding, reader: Reader) -> Finding:
    """An operator that runs says in its log what it cannot do."""
    running = (pod for pod in _controllers(fleet, "operator") if pod.stack_vendor == vendor and pod.ready)
    said = (
        "" if finding.severity == "info" else next(filter(None, (last_error(reader.log(pod)) for pod in running)), "")
    )
    return replace(finding, evidence=f"{finding.evidence}\n{said}".strip())


def _controllers(fleet: Fleet, *links: str) -> list[Pod]:
    return [pod for pod in _all_controllers(fleet) if pod.link in links]


@once_per_fleet
def _all_controllers(fleet: Fleet) -> list[Pod]:
    return [pod for pod in fleet.snapshot.pods.values() if pod.link in _CONTROLLERS]


def _complaint(resource: Json) -> Json | None:
    """`ready` proves little: it also comes with the reason that there is no GPU node."""
    conditions: list[Json] = dig(resource, "status", "conditions") or []
    for condition in conditions:
        state = condition.get("type"), condition.get("status")
        if state == ("Error", "True") or (state == ("Ready", "True") and condition.get("reason") in _NO_NODES):
            return condition
    unready = (one for one in conditions if (one.get("type"), one.get("status")) == ("Ready", "False"))
    return next(unready, None) or _from_state(resource)


def _from_state(resource: Json) -> Json | None:
    """Older operators write no conditions, and so no time but that of their last write."""
    state, metadata = dig(resource, "status", "state"), resource["metadata"]
    writes = (
        one.get("time", "") for one in metadata.get("managedFields") or () if "f:status" in one.get("fieldsV1", ())
    )
    since = max(writes, default=metadata.get("creationTimestamp", ""))
    return {"reason": state, "message": _STATES[state], "lastTransitionTime": since} if state in _STATES else None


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
    return "warning" if reason in (*_NO_NODES, "ignored") else "error"


def _is_upgrading(fleet: Fleet) -> bool:
    return any(operator.is_upgrading(view.node) for view in fleet.gpu_nodes)


def _words(condition: Json) -> str:
    return f"{condition.get('reason', '')}: {condition.get('message', '')}"


def _title(resource: Json) -> str:
    return f"{resource.get('kind', 'resource')} {resource['metadata']['name']}"


def _of_resource(resource: Json, condition: Json, severity: Severity) -> Finding:
    name = _title(resource)
    if condition.get("reason") in _NO_NODES:
        message = f"The {name} finds no GPU node."
        fix = "If a node has a card, check that Node Feature Discovery runs there, and that `lspci` shows the card."
    elif condition.get("reason") == "ignored":
        message, fix = f"The {name} has no effect.", "Delete it, and make its settings in the one that counts."
    elif condition.get("reason") == "notReady":
        message, fix = (
            f"The {name} is not ready.",
            "Read the operator's log, and see which of its DaemonSets lack pods.",
        )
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
