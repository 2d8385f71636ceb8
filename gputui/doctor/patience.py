"""How long things may take. "That passes by itself" is true only for so long."""

from gputui.doctor.podreader import PodReader
from gputui.model.objects import Node, Pod
from gputui.model.platforms import platform_of

# In status periods, which are 10 s unless the kubelet is set otherwise.
A_REPORT = 3  # for the kubelet to tell of something
A_MOMENT = 6
A_START = 32  # of a pod, with its pull; or of a node
A_LAYOUT = 66  # mig-manager waits five minutes for each of several pods
A_DRIVER = 130  # its build; the Operator's own probe gives up after that
_LEAVING = ("ToBeDeletedByClusterAutoscaler", "karpenter.sh/disrupt", "cloud.google.com/impending-node-termination")


def within(periods: int, seconds: float, node: Node, reader: PodReader) -> bool:
    return reader.patient and seconds < periods * node.status_period


def waited(pod: Pod, reader: PodReader) -> float:
    """The seconds for which a pod has not been Ready."""
    running = [reader.since(one.started) for one in pod.containers if one.state == "running" and one.started]
    return max([reader.since(pod.ready_changed or pod.placed or pod.created), *running])


def is_booting(node: Node, reader: PodReader) -> bool:
    """It has just joined, and has not had a GPU on offer yet."""
    age = max(reader.since(node.created), reader.since(node.ready_changed or node.created))
    return within(A_START, age, node, reader) and not node.capacity


def is_in_a_cloud(node: Node) -> bool:
    """There GPU nodes come and go, and each is known by its labels."""
    platform = platform_of(node)
    return bool(platform and platform.labels_gpus)


def is_leaving(node: Node) -> bool:
    return any(taint.key.startswith(_LEAVING) for taint in node.taints)
