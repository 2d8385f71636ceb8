"""What a snapshot alone shows to be wrong on a node. The table's STATE and the doctor both go by this."""

import re

from gputui.fleet.plugins import Plugin
from gputui.model.objects import Condition, Node, Pod
from gputui.model.poolpods import is_helper
from gputui.vendors.nvidia import configmanager, hardware, hooksigns, schedulers, xids

# Without these no pod can use a GPU, whatever the node advertises.
VITAL_LINKS = ("driver", "validator", "plugin", "MPS daemon", "DRA driver")
_ABOUT_GPUS = re.compile(r"(?i:gpu|xid|nvidia|accelerat|nvlink|nvswitch|dcgm)|ECC")
_OF_THE_GPU_RUNTIME = re.compile(
    rf"(?i)nvidia-(container|ctk|cdi)|\bcdi\b|nvml|/dev/(nvidia|kfd|dri)|libnvidia|libcuda|{hooksigns.ANY_HOOK}"
)
_NOT_RUN = re.compile("Error|ContainerCannotRun")
# A trouble is a condition that is true, or a false one that ends in Ready or Healthy. These then mean that all is well.
_GOOD_NEWS = re.compile(r"(?<!Not)(Available|Installed|Loaded|Operational|Passed|OK|Ok)$|(Not|Un)(Ready|Healthy)$")
_CRASHES_THAT_TELL = 2


def link_of(pod: Pod) -> str:
    """Its place in the stack; empty for a workload."""
    if pod.plugin_vendor:
        return "plugin"
    if is_helper(pod):
        return "MPS daemon"
    if pod.partitions:
        return "MIG manager"
    return "metrics" if pod.exporter_vendor else pod.link


def is_unwell(pod: Pod) -> bool:
    return bool(link_of(pod)) and not (pod.ready or pod.terminating)


def fails(pod: Pod) -> bool:
    """As opposed to one that starts or waits. A reboot ends every container with the reason Unknown."""
    if pod.is_failing and pod.status != "Error":
        return True
    crashed = [one for one in pod.containers if one.exit_code and not one.ending.startswith("Unknown")]
    return any(one.state == "terminated" or one.restarts >= _CRASHES_THAT_TELL for one in crashed)


def start_error(pod: Pod) -> str:
    """Why the container runtime cannot give a workload its GPUs; empty for any other trouble."""
    if link_of(pod) or pod.terminating:
        return ""
    # A container that ends with plain Error has run, and its message is the application's own.
    refused = (one for one in pod.containers if one.state != "running" and not one.ending.startswith("Error"))
    texts = (text for one in refused for text in (one.message, one.ending) if _NOT_RUN.search(one.reason + one.ending))
    return next((text for text in texts if _OF_THE_GPU_RUNTIME.search(text)), "")


def gpu_conditions(node: Node) -> list[Condition]:
    """As node-problem-detector, EKS's monitoring agent and NVSentinel set them."""
    about_gpus = (trouble for trouble in node.troubles if _ABOUT_GPUS.search(f"{trouble.type} {trouble.reason}"))
    return [trouble for trouble in about_gpus if not _GOOD_NEWS.search(trouble.type)]


def is_harmless(condition: Condition) -> bool:
    seen = xids.sighting(f"{condition.reason} {condition.message}")
    return bool(seen and seen.xid.is_harmless)


def names_no_config(node: Node, plugin: Plugin) -> bool:
    """The node's label picks a key that the ConfigMap of someone else's plugin lacks."""
    chosen = node.labels.get(hardware.CONFIG_LABEL)
    if not (chosen and plugin.by_config) or chosen in plugin.by_config or plugin.owner.kind.is_pool or plugin.stack:
        return False
    return bool(configmanager.manager_of(plugin.daemon_set.pod_spec))


def lacks_vgpu_memory(node: Node) -> bool:
    return node.offers.get(schedulers.VOLCANO_MEMORY) == 0 and bool(node.allocatable.get("volcano.sh/vgpu-number"))
