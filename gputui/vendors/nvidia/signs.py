"""How NVIDIA's plugin fails."""

from gputui.model.platforms import PLATFORMS
from gputui.vendors.base import Sign

_NO_LIBRARY = (
    "Incompatible (platform|strategy) detected|ERROR_LIBRARY_NOT_FOUND|could not load NVML library"
    "|only supported on NVML-based"
)
_INVISIBLE = "The driver library is invisible to the pod. Likely causes, in order: "
_NOT_DEFAULT = "the NVIDIA runtime is not the node's default and the pod names no runtime class"
_NO_TOOLKIT = "the NVIDIA Container Toolkit is missing or not wired into the container runtime"
_NO_DRIVER = "the driver is not installed"
_WITH_NVML = ("plugin", "labeller", "metrics", "MIG manager")
_CHECK_HOST = "On the node, check that `nvidia-smi` works and run `nvidia-ctk runtime configure`."

SIGNS = (
    Sign(
        "driver-library",
        _NO_LIBRARY,
        f"{_INVISIBLE}{_NOT_DEFAULT}; {_NO_TOOLKIT}; {_NO_DRIVER}.",
        "Set runtimeClassName to nvidia, for the plugin and for GPU workloads.",
        "gputui",
        "likely",
        changes=(("runtimeClassName", "nvidia"),),
        platforms=tuple(platform.name for platform in PLATFORMS if platform.needs_runtime_class),
        without="runtime class",
    ),
    Sign(
        "driver-library",
        f"{_NO_LIBRARY}|No devices found",
        "The plugin is given no cards. A runtime that is set up for deviceListStrategy volume-mounts heeds "
        "NVIDIA_VISIBLE_DEVICES only in a pod with SYS_ADMIN, and the plugin lacks that.",
        "Add the capability SYS_ADMIN to the plugin's securityContext, or run it privileged.",
        "cluster",
        "likely",
        without="SYS_ADMIN",
        option=("deviceListStrategy", "volume-mounts"),
    ),
    Sign(
        "driver-library",
        _NO_LIBRARY,
        f"{_INVISIBLE}the node's image has no driver; {_NO_TOOLKIT}.",
        "Use the provider's GPU node image, or turn on its driver installation for this node pool.",
        confidence="likely",
        platforms=("AKS", "EKS", "GKE"),
    ),
    Sign(
        "driver-library",
        _NO_LIBRARY,
        f"{_INVISIBLE}{_NO_TOOLKIT}; {_NOT_DEFAULT}; {_NO_DRIVER}.",
        f"{_CHECK_HOST} Then make that runtime the default, or set runtimeClassName.",
        confidence="likely",
        without="runtime class",
        links=_WITH_NVML,
    ),
    Sign(
        "driver-library",
        _NO_LIBRARY,
        f"{_INVISIBLE}{_NO_DRIVER}; {_NO_TOOLKIT}.",
        _CHECK_HOST,
        confidence="likely",
        links=_WITH_NVML,
    ),
    Sign(
        "mig-privileges",
        "Insufficient Permissions",
        "The plugin may not read MIG instances, although it has SYS_ADMIN. "
        "Container Toolkit 1.18.0 to 1.20.0 does not give it the devices for that.",
        "Run the plugin privileged (privileged: true), or upgrade the toolkit on the node.",
        "gputui",
        "likely",
        changes=(("privileged", True),),
        without="privileged",
        despite="SYS_ADMIN",
    ),
    Sign(
        "mig-privileges",
        "Insufficient Permissions",
        "The plugin may not read MIG instances.",
        "It needs SYS_ADMIN and NVIDIA_MIG_MONITOR_DEVICES=all, which a pool with a migStrategy sets.",
        "gputui",
    ),
    Sign(
        "driver-mismatch",
        "(?i)failed to initialize NVML(?!.*(not.found|could not load))",
        "The driver is installed but does not work: it is not loaded, or its version differs from its library's.",
        "Run `nvidia-smi` on the node. After a driver update, reboot.",
        confidence="likely",
        links=(),
    ),
    Sign(
        "mig-not-uniform",
        "(?i)same migEnabled value|more than one MIG device type|error.*has no MIG devices configured",
        "MIG strategy single needs every card split into one and the same profile.",
        "Set options.migStrategy to mixed, or repartition with nvidia-mig-parted.",
        "gputui",
        changes=(("options.migStrategy", "mixed"),),
        setting="Set mig.strategy to mixed, or give every card the same layout.",
    ),
    Sign(
        "mps-with-mig",
        "not supported with MPS|not supported for MIG devices",
        "MPS does not work with MIG.",
        "Use time-slicing, or turn MIG off on the node.",
        "gputui",
        changes=(("sharing.mode", "time-slicing"),),
    ),
    Sign(
        "mps-replicas",
        "maximum allowed replicas exceeded",
        "This card serves fewer MPS clients than the replicas ask for.",
        "Use at most 16 replicas below compute capability 7.5, and 48 from there on.",
        "gputui",
        changes=(("sharing.replicas", 16),),
    ),
    Sign(
        "mps-daemon",
        "error waiting for MPS daemon",
        "The plugin waits for the MPS control daemon.",
        "Check that the daemon's pod runs on this node; the official chart needs nvidia.com/mps.capable=true.",
        "cluster",
    ),
    Sign(
        "bad-config",
        "no resources specified|replicas must be >= 2|unknown version|requires --mps-root|specified config"
        "|unable to (load|parse|finalize) config|error parsing config|no configuration files|all fallbacks failed"
        "|invalid --[a-z-]+ option|unknown MIG strategy",
        "The plugin rejects its configuration.",
        "Correct what the log names. Applying a pool writes a valid configuration.",
        "gputui",
        links=("plugin", "labeller"),
        setting="Correct what the log names, in the ConfigMap of devicePlugin.config.",
    ),
    Sign(
        "kubelet-socket",
        "failed to create FS watcher|Could not register device plugin",
        "The plugin cannot use the kubelet's socket directory.",
        "Check that the kubelet runs, and that the pod mounts the folder that has its device-plugins/kubelet.sock.",
    ),
    Sign(
        "no-devices",
        "No devices found",
        "The plugin sees no GPU. On AKS, the runtime's hook may inject none into an unprivileged pod.",
        "Run the plugin privileged with /dev mounted (privileged: true).",
        "gputui",
        "likely",
        changes=(("privileged", True),),
        platforms=("AKS",),
        without="privileged",
    ),
    Sign(
        "no-devices",
        "No devices found",
        "The plugin sees no GPU: a card has MIG on and no instances, or the driver or the runtime hides the cards.",
        "Run `nvidia-smi -L` on the node. Partition a card that has MIG on, or turn that off. If it lists devices, "
        "try privileged: true.",
        confidence="likely",
        option=("migStrategy", "mixed"),
    ),
    Sign(
        "no-devices",
        "No devices found",
        "The plugin sees no GPU: the node has none, or the driver or the runtime hides it.",
        "Run `nvidia-smi` on the node. If it lists cards, try privileged: true.",
        confidence="likely",
    ),
)
