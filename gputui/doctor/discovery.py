"""Node Feature Discovery, by whose labels the GPU Operator knows a GPU node."""

from dataclasses import replace

from gputui import vendors
from gputui.doctor import patience
from gputui.doctor.missingpod import last_refusal, refusal
from gputui.doctor.reader import Installed, Reader
from gputui.doctor.symptoms import Case
from gputui.fleet import faults
from gputui.fleet.fleet import Fleet
from gputui.model.findings import Finding
from gputui.model.objects import Json, Node
from gputui.vendors.nvidia import operator

AN_INSTALL = 320.0  # seconds, in which a chart's pods have started
_PREFIX = "feature.node.kubernetes.io/"
_INSTALL = "Install Node Feature Discovery: nfd.enabled in the Operator's chart."


def workers(reader: Reader) -> list[Installed]:
    return [daemon_set for daemon_set in reader.daemon_sets() if daemon_set.link == "discovery"]


def refused(reader: Reader) -> Finding | None:
    for worker in workers(reader):
        if not worker.is_complete and (event := last_refusal(reader.events(*worker.key.split("/")))):
            return replace(refusal(worker.key, event), link="discovery")
    return None


def has_run_on(node: Node) -> bool:
    return any(key.startswith(_PREFIX) for key in node.labels)


def of_node(node: Node, reader: Reader) -> Finding:
    """For a node with NVIDIA's cards that lacks their label."""
    if not has_run_on(node) and (admission := refused(reader)):
        return admission
    refusals = {worker.key: vendors.refusal(worker.spec, node) for worker in workers(reader)}
    evidence = [f"{key} puts no pod here: {why.reason}" for key, why in refusals.items() if why]
    if refusals and len(evidence) == len(refusals):
        fix = (
            "Let Node Feature Discovery's worker onto the node: node-feature-discovery.worker.tolerations in the chart."
        )
    elif has_run_on(node):
        fix = (
            "Check that `lspci -d 10de:` shows the card, and that Node Feature Discovery labels PCI devices by vendor."
        )
    elif refusals:
        fix = "Read the logs of Node Feature Discovery's worker on this node, and of its master."
    else:
        fix = _INSTALL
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


def of_cluster(fleet: Fleet, resource: Json, reader: Reader) -> Finding | None:
    """It labels every node that it runs on, so without a single label the Operator would miss any card."""
    nodes = [view.node for view in fleet.views.values()]
    if not nodes or any(has_run_on(node) or operator.is_managed(node) for node in nodes):
        return None
    if admission := refused(reader):
        return admission
    finding = Finding(
        "error",
        "not-discovered",
        "The GPU Operator can find no GPU node: Node Feature Discovery has labelled no node at all.",
        evidence=f"no node has a label {_PREFIX}*",
        fix="Read the logs of Node Feature Discovery's workers, and of its master." if workers(reader) else _INSTALL,
        confidence="likely",
        where="cluster",
        link="discovery",
    )
    if pod := next(
        (pod for pod in fleet.snapshot.pods.values() if pod.link == "discovery" and faults.fails(pod)), None
    ):
        cause = Case(
            vendors.ALL["nvidia"], fleet.snapshot.nodes.get(pod.node) or Node(pod.node), pod, reader
        ).not_ready()
        evidence = f"{pod.key} is {pod.status}\n{cause.evidence}".strip()
        return replace(finding, message=f"{finding.message} {cause.message}", evidence=evidence, fix=cause.fix)
    is_new = reader.since(resource["metadata"].get("creationTimestamp", "")) < AN_INSTALL
    # Where the workers are kept to GPU nodes, an autoscaler may have none just now.
    lands = any(not vendors.refusal(worker.spec, node) for worker in workers(reader) for node in nodes)
    is_scaled_down = workers(reader) and not lands and all(map(patience.is_in_a_cloud, nodes))
    return replace(finding, severity="info") if is_new or is_scaled_down else finding
