"""A node that differs from its peers, or from its instance type."""

from collections.abc import Iterator

from gputui.doctor import patience
from gputui.doctor.perfleet import once_per_fleet
from gputui.doctor.reader import Reader
from gputui.fleet.fleet import Fleet
from gputui.fleet.nodeview import NodeView
from gputui.fleet.peers import Oddity
from gputui.model.findings import Finding, Remedy
from gputui.model.objects import Pod
from gputui.text import plural

_COUNT_THEM = "Compare `lspci` with the driver's list on the node, and look for errors in `dmesg`."


def unlike_peers(view: NodeView, fleet: Fleet, reader: Reader) -> Iterator[Finding]:
    for oddity in fleet.oddities.get(view.name, ()):
        peers = f"{plural(oddity.peers, 'node')} of the {f'type {oddity.kind}' if oddity.kind else 'same model'}"
        if oddity.aspect == "cards":
            source = "its label" if oddity.by_label else f"the type {oddity.kind}"
            standard = "its label says" if oddity.by_label else "its like have"
            yield Finding(
                "error" if oddity.is_fault else "warning",
                "missing-cards",
                f"The node has {oddity.own} cards, where {standard} {oddity.usual}.",
                evidence=f"{oddity.usual} on {peers}" if oddity.peers else f"{source} has {oddity.usual}",
                fix=_COUNT_THEM,
                confidence="likely",
                where="host",
                remedy=Remedy("cordon"),
                link="count",
            )
        else:
            yield Finding(
                "info" if _is_rolling_out(oddity, view, fleet, reader) else "warning",
                "odd-version",
                f"The node has {oddity.aspect} {oddity.own}, where most of its like have {oddity.usual}.",
                evidence=f"{oddity.usual} on {peers}",
                fix="Unless that is meant, bring it to the same version.",
                where="host" if oddity.aspect == "driver" else "cluster",
                link=oddity.aspect,
            )


def _is_rolling_out(oddity: Oddity, view: NodeView, fleet: Fleet, reader: Reader) -> bool:
    """The node's DaemonSet runs several versions, and has made a pod in the last minutes."""
    own = fleet.snapshot.plugin_pod(view.name, oddity.vendor)
    if oddity.aspect != "plugin" or not own:
        return False
    newest = _rollouts(fleet).get(own.daemon_set)
    return bool(newest and patience.within(patience.A_START, reader.age(newest), view.node, reader))


@once_per_fleet
def _rollouts(fleet: Fleet) -> dict[str, Pod]:
    """The newest pod of each plugin that runs in several versions."""
    siblings: dict[str, list[Pod]] = {}
    for pod in fleet.snapshot.pods.values():
        if pod.plugin_vendor:
            siblings.setdefault(pod.daemon_set, []).append(pod)
    mixed = {key: pods for key, pods in siblings.items() if len({pod.images for pod in pods}) > 1}
    return {key: max(pods, key=lambda pod: pod.started) for key, pods in mixed.items()}
