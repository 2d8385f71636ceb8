"""A diagnosis of one node or the whole cluster."""

from dataclasses import replace

from gputui import vendors
from gputui.cluster.session import Session
from gputui.doctor.clusterwide import cluster_wide, left_cordoned
from gputui.doctor.members import unlabelled
from gputui.doctor.nodecheck import NodeCheck
from gputui.doctor.podreader import PodReader
from gputui.errors import GputuiError
from gputui.fleet.fleet import Fleet
from gputui.fleet.nodeview import NodeView
from gputui.fleet.plugins import Owner
from gputui.model.findings import Finding, Remedy, ranked
from gputui.model.platforms import platform_of
from gputui.text import did_you_mean


def diagnose(session: Session, node: str | None = None) -> list[Finding]:
    fleet = Fleet(session.store.fresh())
    reader = PodReader(session.pods)
    views = [view_of(fleet, node)] if node else sorted(fleet.views.values(), key=lambda view: view.name)
    serving = {owner.daemon_set for view in fleet.gpu_nodes if view.node.advertised for owner in view.owners}

    def is_worth_a_look(view: NodeView, vendor: str) -> bool:
        """A plugin idles on nodes without a GPU. That is news only if it works nowhere, or if one asks."""
        owners = view.owners_of(vendor)
        if vendor in view.gpus or (node and owners):
            return True
        return any(owner.daemon_set not in serving for owner in owners) and _may_hide_gpus(view)

    cases = [(view, vendor) for view in views for vendor in vendors.ALL if is_worth_a_look(view, vendor)]
    if node and not cases:
        message = "No label tells of a GPU here, and no plugin runs. That means unknown, not absent."
        fix = "If the node has a card, set it up."
        return [
            Finding("info", "unknown-hardware", message, node=node, fix=fix, where="gputui", remedy=Remedy("setup"))
        ]
    per_case = session.in_parallel(lambda case: examine(fleet, *case, reader), cases)
    findings = [finding for found in per_case for finding in found]
    findings += [left_cordoned(view.node) for view in views if view.node.cordoned and view.node.cordoned_by]
    findings += [finding for view in views if view.gpus for finding in unlabelled(view, fleet)]
    return ranked(findings if node else [*findings, *cluster_wide(fleet)])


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
    findings = [finding.on(view.name) for finding in NodeCheck(fleet, view, vendor, reader).follow(owners)]
    if not owners or any(owner.kind.settings_can_change for owner in owners):
        return findings
    return [_through(owners[0], finding) for finding in findings]


def _through(owner: Owner, finding: Finding) -> Finding:
    """gputui may restart anyone's plugin, but a setting of this one is its owner's to change."""
    if finding.where != "gputui" or (finding.remedy and finding.remedy.kind == "restart"):
        return finding
    return replace(finding, where="cluster", remedy=None, fix=f"{finding.fix} Change that through {owner}.")
