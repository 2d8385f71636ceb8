"""Which pods are part of a GPU stack, and what each is there for."""

import re
from functools import lru_cache
from typing import NamedTuple


class Part(NamedTuple):
    link: str
    vendor: str = ""  # empty where it serves any, or nothing tells

    @property
    def runs_everywhere(self) -> bool:
        """On thousands of nodes without a GPU too, so it is kept only while it is unhealthy."""
        return self.link == "discovery"


# By a DaemonSet's name. The first that matches counts.
_ON_NODES = (
    ("node-feature-discovery|^nfd-", Part("discovery")),
    ("(nvidia|gpu).*(kubelet-plugin|dra-driver)|dra-driver.*(nvidia|gpu)|gpu-resource-driver", Part("DRA driver")),
    ("nvidia.*(driver|vgpu-manager|vfio-manager)", Part("driver", "nvidia")),
    ("amd-?gpu.*driver", Part("driver", "amd")),
    ("container-toolkit", Part("toolkit", "nvidia")),
    ("nvidia.*validator", Part("validator", "nvidia")),
    ("mig-manager", Part("MIG manager", "nvidia")),
    ("mps-control-daemon|gputui-.*-mps$", Part("MPS daemon", "nvidia")),
    ("gpu-feature-discovery", Part("labeller", "nvidia")),
    ("node-labeller|amd-?gpu.*labeller", Part("labeller", "amd")),
    ("dcgm", Part("metrics", "nvidia")),
    ("gpu.*metrics-exporter|xpum", Part("metrics")),
)
# By a pod's name: Deployments' pods, and those that run once.
_ELSEWHERE = (
    ("(node-feature-discovery|nfd)-master", Part("discovery master")),
    ("node-feature-discovery", None),
    ("^nvidia-(cuda|device-plugin)-validator", Part("validator", "nvidia")),
    ("^kmm-worker-", Part("driver", "amd")),
    ("gpu-operator.*(controller-manager|kmm-controller)", Part("operator", "amd")),
    ("^inteldeviceplugins-controller", Part("operator", "intel")),
    (r"(^|-)gpu-operator-[a-z0-9]{6,10}-[a-z0-9]{5}$", Part("operator", "nvidia")),
    ("hami.*-scheduler", Part("scheduler", "nvidia")),
)
_MAKERS = {"nvidia": "nvidia|dcgm|cuda|hami", "amd": "rocm|amd(?!64)", "intel": "intel(?![a-z])|xpum"}
_GPU_WORDS = re.compile(r"nvidia|gpu|rocm|dcgm|cuda|xpum|(?<![a-z])hami(?![a-z])")
_OTHER_DEVICES = re.compile(
    "rdma|sriov|mellanox|mofed|doca|infiniband|ipam|multus|kubevirt|virt-handler|efa|fuse|fpga|xilinx|qat|sgx|npu|tpu"
    "|neuron|habana|smarter-device|generic-device|akri|network|cni"
)


def is_socket_folder(host_path: str) -> bool:
    return host_path.rstrip("/").endswith("/device-plugins")


def part_of(
    owner_kind: str, owner_name: str, name: str, images: tuple[str, ...], paths: tuple[str, ...]
) -> Part | None:
    if owner_kind == "DaemonSet":
        return _of_daemon_set(owner_name, images, paths)
    if _ANY_ELSEWHERE.search(name):
        return next(part for pattern, part in _ELSEWHERE if re.search(pattern, name))
    return None


_ANY_ELSEWHERE = re.compile("|".join(pattern for pattern, _ in _ELSEWHERE))


@lru_cache(maxsize=1024)
def _of_daemon_set(name: str, images: tuple[str, ...], paths: tuple[str, ...]) -> Part | None:
    words = " ".join((name, *images))
    vendor = next((maker for maker, pattern in _MAKERS.items() if re.search(pattern, words)), "")
    for pattern, part in _ON_NODES:
        if re.search(pattern, name):
            return part if part.runs_everywhere else Part(part.link, part.vendor or vendor)
    if _OTHER_DEVICES.search(words):
        return None
    if any(map(is_socket_folder, paths)):
        return Part("plugin", vendor)
    if _GPU_WORDS.search(words) or any(path.startswith("/run/nvidia") for path in paths):
        return Part("other", vendor)
    return None
