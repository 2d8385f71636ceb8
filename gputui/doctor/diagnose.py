"""A diagnosis of one node or the whole cluster."""

from collections.abc import Callable, Container, Iterable
from dataclasses import replace
from typing import Any, NamedTuple

from gputui import vendors
from gputui.cluster.session import Session
from gputui.doctor import cards, clusterwide, ineffective, operators, patience, workloads
from gputui.doctor.checklist import Checklist, checklist
from gputui.doctor.members import unlabelled
from gputui.doctor.nodecheck import NodeCheck
from gputui.doctor.reader import Reader
from gputui.doctor.unlike import unlike_peers
from gputui.doctor.waiting import not_bound
from gputui.errors import GputuiError
from gputui.fleet import faults
from gputui.fleet.fleet import Fleet
from gputui.fleet.nodeview import NodeView
from gputui.fleet.ownerkinds import OPERATOR
from gputui.fleet.plugins import Owner
from gputui.model.findings import Finding, Remedy, ranked, reaches
from gputui.model.objects import Pod
from gputui.model.pool import named_in
from gputui.text import did_you_mean

_USUAL_DURING_A_CHANGE = (
    "awaits-turn",
    "mps-daemon",
    "no-daemonset",
    "no-plugin",
    "no-pod",
    "not-restarted",
    "odd-version",
    "wrong-count",
)


class Diagnosis(NamedTuple):
    findings: list[Finding]
    checklists: list[Checklist]
    at: float

    def checklists_of(self, node: str | None) -> list[Checklist]:
        return [checklist for checklist in self.checklists if checklist.node == node]


def diagnose(session: Session, node: str | None = None) -> Diagnosis:
    fleet = Fleet(session.store.fresh())
    reader = Reader(session.pods, session.lookups)
    return diagnose_fleet(fleet, reader, node, _changing_pools(session, fleet), session.in_parallel)


def diagnose_fleet(
    fleet: Fleet,
    reader: Reader,
    node: str | None = None,
    changing: Container[str] = (),
    each: Callable[[Callable[[NodeView], Any], list[NodeView]], Iterable[Any]] = map,
) -> Diagnosis:
    """`changing` are the pools that someone is changing right now."""
    views = [view_of(fleet, node)] if node else sorted(fleet.views.values(), key=lambda view: view.name)
    failed: dict[str, list[Pod]] = {}
    for pod in reader.failed_pods(node) if fleet.snapshot.knows("pods") else ():
        failed.setdefault(pod.node, []).append(pod)
    to_check = {view.name: _vendors_to_check(fleet, view, asked=bool(node)) for view in views}

    def look_at(view: NodeView) -> tuple[list[Finding], list[Checklist]]:
        return _of_node(fleet, view, to_check[view.name], failed.get(view.name, []), reader, bool(node), changing)

    per_node = list(each(look_at, [view for view in views if to_check[view.name] or view.name in failed]))
    findings = [finding for found, _ in per_node for finding in found]
    findings += clusterwide.left_cordoned(views, changing)
    if node and not per_node:
        message = "No label tells of a GPU here, and no plugin runs. That means unknown, not absent."
        fix, remedy = "If the node has a card, set it up.", Remedy("setup")
        findings.append(Finding("info", "unknown-hardware", message, node=node, fix=fix, where="gputui", remedy=remedy))
    if not node:
        starting = (fleet.views[found.node].node for found in findings if found.node and found.code == "starting")
        booting = [new.name for new in starting if patience.is_booting(new, reader)]
        findings += clusterwide.cluster_wide(fleet, changing, booting)
        findings += not_bound(fleet, reader)
        if fleet.snapshot.knows("pods") and fleet.snapshot.knows("daemonsets"):
            findings += operators.cluster_wide(fleet, reader, list(findings))
            findings += clusterwide.refused_daemon_sets(fleet, reader, list(findings))
            findings += ineffective.of_plugins(fleet, reader, list(findings))
        if not (fleet.gpu_nodes or findings):
            findings.append(clusterwide.no_gpu_nodes(fleet))
    findings += [*clusterwide.hidden(fleet), *reader.unread()]
    return Diagnosis(ranked(findings), [one for _, lists in per_node for one in lists], reader.now())


def view_of(fleet: Fleet, node: str) -> NodeView:
    if node not in fleet.views:
        raise GputuiError(
            f"There is no node {node}.", f"{did_you_mean(node, fleet.views)}`gputui status --all` lists them."
        )
    return fleet.views[node]


def examine(fleet: Fleet, view: NodeView, vendor: str, reader: Reader) -> list[Finding]:
    """One vendor's chain on one node."""
    return _findings_along(NodeCheck(fleet, view, vendor, reader), view, vendor)


def _findings_along(check: NodeCheck, view: NodeView, vendor: str) -> list[Finding]:
    owners = view.owners_of(vendor)
    findings = [finding.on(view.name) for finding in check.follow()]
    if not owners or any(owner.kind.settings_can_change for owner in owners):
        return findings
    return [_sent_to_the_owner(owners[0], finding) for finding in findings]


def _of_node(
    fleet: Fleet,
    view: NodeView,
    vendor_names: list[str],
    failed: list[Pod],
    reader: Reader,
    in_depth: bool,
    changing: Container[str],
) -> tuple[list[Finding], list[Checklist]]:
    checks = {vendor: NodeCheck(fleet, view, vendor, reader, in_depth) for vendor in vendor_names}
    chains = {vendor: _findings_along(check, view, vendor) for vendor, check in checks.items()}
    shared = [*cards.conditions(view.node), *workloads.rejected(view, failed, reader)]
    if view.node.ready:
        told = [*shared, *(finding for found in chains.values() for finding in found)]
        shared += [*cards.exported(view, reader, told), *unlike_peers(view, fleet, reader)]
        if view.node.advertised and not reaches(told, "warning"):
            shared += workloads.ended(view, failed, reader)
    shared += unlabelled(view, fleet) if view.gpus else ()
    shared = [finding.on(view.name) for finding in shared]
    if _is_being_changed(view, fleet, changing):
        shared = list(map(_excused_by_the_change, shared))
        chains = {vendor: list(map(_excused_by_the_change, found)) for vendor, found in chains.items()}
    lists = [
        checklist(fleet, view, vendor, checks[vendor].stack, ranked([*found, *shared]))
        for vendor, found in chains.items()
    ]
    return [*(finding for found in chains.values() for finding in found), *shared], lists


def _vendors_to_check(fleet: Fleet, view: NodeView, asked: bool) -> list[str]:
    """A plugin idles on nodes without its vendor's GPUs. That is news only on a suspect, or if one asks."""
    idling = {owner.vendor for owner in view.owners if asked}
    installing = {pod.stack_vendor for pod in view.pods if pod.link == "driver" and faults.fails(pod)}
    return [
        vendor
        for vendor in vendors.ALL
        if vendor in {*view.gpus, *idling, *installing, *fleet.suspects.get(view.name, ())}
    ]


def _changing_pools(session: Session, fleet: Fleet) -> set[str]:
    changing = set()
    for name, record in fleet.snapshot.records.items():
        holder = None if record.is_verified else session.lease_holder(record.pool.release)
        if holder and holder.alive:
            changing.add(name)
    return changing


def _is_being_changed(view: NodeView, fleet: Fleet, changing: Container[str]) -> bool:
    for name, record in fleet.snapshot.records.items():
        if name in changing:
            pool = record.pool
            is_listed = view.name in record.current.nodes or view.name in record.devices
            if (
                is_listed
                or pool.claims(view.node.labels)
                or named_in(view.node.labels.get(pool.label)) == name
                or fleet.pool_of(view, pool.vendor) == pool
            ):
                return True
    return False


def _excused_by_the_change(finding: Finding) -> Finding:
    if finding.code not in _USUAL_DURING_A_CHANGE:
        return finding
    return replace(
        finding, severity="info", fix="Someone is changing the node's pool right now.", where=None, remedy=None
    )


def _sent_to_the_owner(owner: Owner, finding: Finding) -> Finding:
    """gputui may restart anyone's plugin, but a setting of this one is its owner's to change."""
    if finding.where != "gputui" or (finding.remedy and finding.remedy.kind == "restart"):
        return finding
    place = f", under {vendors.ALL[owner.vendor].operator_settings['plugin']}" if owner.kind is OPERATOR else ""
    return replace(finding, where="cluster", remedy=None, fix=f"{finding.fix} Change that through {owner}{place}.")
