"""The toolkit's pod rewrites the container runtime's config and restarts it. The harm of that shows elsewhere."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace

from gputui.doctor.telling import last_error, matching
from gputui.fleet import faults
from gputui.model.findings import Finding
from gputui.model.objects import Node, Pod

_SOURCE = "RUNTIME_CONFIG_SOURCE"
# As opposed to a network plugin that runs and fails, as for lack of addresses.
_CNI_IS_LOST = r"(?i)failed to find plugin|not initialized|no (valid )?networks? (config|found)"


def on_a_lost_node(finding: Finding, node: Node, toolkit: Pod, settings: Mapping[str, str]) -> Finding:
    """A node that has served GPUs with its toolkit at rest is NotReady for some other reason."""
    has_run = any(not one.init and (one.state != "waiting" or one.restarts) for one in toolkit.containers)
    blames_runtime = re.search("(?i)runtime|cni", finding.evidence)
    if not (blames_runtime or (has_run and (faults.fails(toolkit) or not node.capacity))):
        return finding
    evidence = f"{finding.evidence}\n{toolkit.key} is {toolkit.status}".strip()
    return replace(finding, evidence=evidence, fix=f"{finding.fix} {_fix(settings)}")


def on_a_lost_network(finding: Finding, settings: Mapping[str, str]) -> Finding:
    """For a node whose toolkit is Ready, so that pods could start there before it ran."""
    if not re.search(_CNI_IS_LOST, finding.evidence):
        return finding
    message = "The container runtime no longer finds its network plugin, although the toolkit's pod could start."
    fix = f"{_fix(settings)} If the CNI's paths in that config are right, check the CNI's pod on this node."
    return replace(finding, message=message, fix=fix, confidence="likely", link="toolkit")


def on_its_own_crash(finding: Finding, log: Sequence[str], settings: Mapping[str, str]) -> Finding:
    restarted = matching("(?i)(signal+ed|restarted) (containerd|cri-?o|docker)", list(log))
    if not restarted or last_error(list(log)):
        return finding
    message = "The toolkit's pod ends without an error of its own, after it has restarted the container runtime."
    fix = f"Use a newer toolkit or Operator: an old one does not outlive that restart. {_fix(settings)}"
    return replace(finding, message=message, evidence=restarted, fix=fix, confidence="likely")


def _fix(settings: Mapping[str, str]) -> str:
    check = (
        "The toolkit's pod rewrites the runtime's config and restarts it: see in the runtime's journal whether it "
        "refuses that config, and whether a setting was dropped."
    )
    if settings.get(f"toolkit.env.{_SOURCE}", "").startswith("file"):
        return f"{check} If so, try another toolkit.version, since {_SOURCE} is set already."
    return f"{check} If so, set {_SOURCE}=file in the ClusterPolicy's toolkit.env, which keeps to the config on disk."
