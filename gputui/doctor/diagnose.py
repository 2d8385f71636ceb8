"""A diagnosis of one node or the whole cluster."""

from collections.abc import Iterator
from dataclasses import replace

from gputui import vendors
from gputui.cluster.objects import in_parallel
from gputui.cluster.session import Session
from gputui.doctor.nodecheck import NodeCheck
from gputui.doctor.podreader import PodReader
from gputui.errors import GputuiError
from gputui.fleet.fleet import Fleet
from gputui.fleet.nodeview import NodeView
from gputui.model.findings import Finding, Remedy, ranked
from gputui.model.platforms import platform_of
from gputui.text import did_you_mean, some


def diagnose(session: Session, node: str | None = None) -> list[Finding]:
    fleet = Fleet(session.store.fresh())
    reader = PodReader(session.api)
    views = [view_of(fleet, node)] if node else sorted(fleet.views.values(), key=lambda view: view.name)
    serving = {owner.daemon_set for view in fleet.gpu_nodes if view.node.advertised for owner in view.owners}
    cases = [
        (view, vendor)
        for view in views
        for vendor in vendors.ALL
        if vendor in view.gpus
        # A plugin idles on nodes without a GPU. That is news only if it works nowhere, or if one asks.
        or any(node or (owner.daemon_set not in serving and _may_hide_gpus(view)) for owner in view.owners_of(vendor))
    ]
    found = in_parallel(lambda case: examine(fleet, case[0], case[1], reader), cases)
    if node and not cases:
        message = "No label tells of a GPU here, and no plugin runs. That means unknown, not absent."
        fix = "If the node has a card, set it up."
        return [Finding("info", "unknown-hardware", message, node, fix=fix, where="gputui", remedy=Remedy("setup", ""))]
    return ranked([*(finding for each in found for finding in each), *(() if node else _cluster_wide(fleet))])


def _may_hide_gpus(view: NodeView) -> bool:
    platform = platform_of(view.node)
    return not (platform and platform.labels_gpus)


def view_of(fleet: Fleet, node: str) -> NodeView:
    if node not in fleet.views:
        raise GputuiError(
            f"There is no node {node}.", f"{did_you_mean(node, fleet.views)}`gputui status --all` lists them."
        )
    return fleet.views[node]


def examine(fleet: Fleet, view: NodeView, vendor: str, reader: PodReader) -> list[Finding]:
    owners = view.owners_of(vendor)
    findings = [each.on(view.name) for each in NodeCheck(fleet, view, vendor, reader).follow(owners)]
    if any(owner.kind in ("pool", "manual") for owner in owners):
        return findings
    # gputui changes the settings of its own pools and of plugins that it can take over, and no others.
    return [
        replace(each, where="cluster", remedy=None, fix=f"{each.fix} Change that through {owners[0]}.")
        if owners and each.where == "gputui" and not (each.remedy and each.remedy.kind == "restart")
        else each
        for each in findings
    ]


def _cluster_wide(fleet: Fleet) -> Iterator[Finding]:
    snapshot = fleet.snapshot
    for kind in sorted(snapshot.forbidden):
        yield Finding(
            "info", "not-checked", f"You may not list {kind}, so they were not checked.", fix="See docs/rbac.md."
        )
    for stored in snapshot.stored.values():
        if isinstance(stored, GputuiError):
            yield Finding("warning", "unreadable-record", stored.message, fix=stored.fix, where="cluster")
    for name, record in snapshot.records.items():
        if record.state != "verified":
            message = f"The last change to the pool {name} is not verified: {record.state}."
            evidence = f"revision {record.current.number} by {record.current.by} at {record.current.at}"
            fix = f"Apply it again, or run `gputui undo {name}`."
            yield Finding("warning", "unverified-change", message, None, evidence, fix, where="gputui")
    offered = {name for view in fleet.gpu_nodes for name in view.node.advertised}
    for name in sorted({name for pod in snapshot.pending for name in pod.requests} - offered):
        vendor, waiting = vendors.vendor_of(name), some(pod.key for pod in snapshot.pending if name in pod.requests)
        message = f"Pods wait for {name}, which no node offers."
        if others := sorted(each for each in offered if vendors.vendor_of(each) == vendor):
            fix = f"Ask for {some(others)}."
            yield Finding("warning", "unoffered-resource", message, None, waiting, fix, "likely", "workload")
        elif not any(vendor in view.gpus for view in fleet.gpu_nodes):  # or that node's finding has the cause
            fix = (
                "No node shows such a GPU. If one has it, run `gputui setup`; if one should join, check the autoscaler."
            )
            yield Finding("warning", "unoffered-resource", message, None, waiting, fix, "possible", "cluster")
