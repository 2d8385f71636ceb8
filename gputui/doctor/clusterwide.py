"""The checks that concern no single node: permissions, records, and pods that wait for what nobody offers."""

from collections.abc import Container, Iterable, Iterator
from dataclasses import replace

from gputui import vendors
from gputui.errors import GputuiError
from gputui.fleet.fleet import Fleet
from gputui.fleet.nodeview import NodeView
from gputui.model.findings import Finding
from gputui.text import some


def cluster_wide(fleet: Fleet, changing: Container[str]) -> Iterator[Finding]:
    yield from _records(fleet, changing)
    yield from _unoffered(fleet)


def hidden(fleet: Fleet) -> Iterator[Finding]:
    for kind in sorted(fleet.snapshot.forbidden):
        message = f"Cannot list {kind}, so they were not checked."
        yield Finding("info", "not-checked", message, fix="See docs/rbac.md.")


def left_cordoned(views: Iterable[NodeView], changing: Container[str]) -> Iterator[Finding]:
    for node in (view.node for view in views):
        if node.cordoned and node.cordoned_by and node.cordoned_by not in changing:
            message = f"A change to the pool {node.cordoned_by} has cordoned the node."
            fix = "If that run has ended, apply or undo the pool, which lifts the cordon."
            yield Finding("warning", "left-cordoned", message, node=node.name, fix=fix, where="gputui")


def _records(fleet: Fleet, changing: Container[str]) -> Iterator[Finding]:
    snapshot, plugins = fleet.snapshot, fleet.ownership.plugins.values()
    for stored in snapshot.stored.values():
        if isinstance(stored, GputuiError):
            yield Finding("warning", "unreadable-record", stored.message, fix=stored.fix, where="cluster")
    for name, record in snapshot.records.items():
        # Nothing ever marks what Git applies as verified. The checks of its nodes tell whether it works.
        is_export = record.state == "exported" or any(plugin.owner.delivers(record.pool) for plugin in plugins)
        if name in changing:
            yield Finding("info", "unverified-change", f"Someone is changing the pool {name} right now.")
        elif not (record.is_verified or is_export):
            yield Finding(
                "warning",
                "unverified-change",
                f"The last change to the pool {name} is not verified: {record.state}.",
                evidence=f"revision {record.current.number} by {record.current.by} at {record.current.at}",
                fix=f"Apply it again, or run `gputui undo {name}`.",
                where="gputui",
            )


def _unoffered(fleet: Fleet) -> Iterator[Finding]:
    pending = fleet.snapshot.pending
    offered = {resource for view in fleet.gpu_nodes for resource in view.node.advertised}
    for resource in sorted({resource for pod in pending for resource in pod.requests} - offered):
        vendor = vendors.vendor_of(resource)
        waiting = some(pod.key for pod in pending if resource in pod.requests)
        finding = Finding(
            "warning", "unoffered-resource", f"Pods wait for {resource}, which no node offers.", evidence=waiting
        )
        if others := sorted(name for name in offered if vendors.vendor_of(name) == vendor):
            yield replace(finding, fix=f"Ask for {some(others)}.", confidence="likely", where="workload")
        elif not any(vendor in view.gpus for view in fleet.gpu_nodes):  # or that node's finding has the cause
            fix = (
                "No node shows such a GPU. If one has it, run `gputui setup`; if one should join, check the autoscaler."
            )
            yield replace(finding, fix=fix, confidence="possible", where="cluster")
