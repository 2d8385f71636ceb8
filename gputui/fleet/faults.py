"""What a snapshot alone shows to be wrong on a node. The table's STATE and the doctor both go by this."""

import re

from gputui.model.objects import Condition, Node, Pod
from gputui.model.poolpods import is_helper
from gputui.vendors.nvidia import schedulers, xids

# Without these no pod can use a GPU, whatever the node advertises.
VITAL_LINKS = ("driver", "validator", "plugin", "MPS daemon", "DRA driver")
_ABOUT_GPUS = re.compile(r"(?i:gpu|xid|nvidia|accelerat|nvlink|nvswitch|dcgm)|ECC")
_OF_THE_GPU_RUNTIME = re.compile(r"(?i)nvidia-(container|ctk|cdi)|\bcdi\b|nvml|/dev/(nvidia|kfd|dri)|libnvidia|libcuda")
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
    refused = (one for one in pod.containers if one.state != "running")
    texts = (text for one in refused for text in (one.message, one.ending) if "Error" in one.reason + one.ending)
    return next((text for text in texts if _OF_THE_GPU_RUNTIME.search(text)), "")


def gpu_conditions(node: Node) -> list[Condition]:
    """As node-problem-detector, EKS's monitoring agent and NVSentinel set them."""
    return [trouble for trouble in node.troubles if _ABOUT_GPUS.search(f"{trouble.type} {trouble.reason}")]


def is_harmless(condition: Condition) -> bool:
    seen = xids.sighting(f"{condition.reason} {condition.message}")
    return bool(seen and seen.xid.is_harmless)


def lacks_vgpu_memory(node: Node) -> bool:
    return node.offers.get(schedulers.VOLCANO_MEMORY) == 0 and bool(node.allocatable.get("volcano.sh/vgpu-number"))
