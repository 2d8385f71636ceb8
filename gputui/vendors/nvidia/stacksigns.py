"""How the driver, the toolkit, the validator and the cards fail. The first sign that matches counts."""

from gputui.vendors.base import Sign, Tried
from gputui.vendors.nvidia import driversigns, hooksigns

_ANY = ()
_OF_THE_STACK = ("toolkit", "validator", "plugin", "MIG manager", "DRA driver", "labeller", "metrics", "other")

_CARDS = (
    Sign(
        "gpu-lost",
        r"(?i)fallen off the bus|GPU[ _]is[ _]lost|Unable to determine the device handle|RmInitAdapter failed"
        r"|GPU requires reset|ERROR_RESET_REQUIRED",
        "The driver has lost a card, or cannot start it.",
        "Cordon the node. Save `dmesg | grep NVRM` and `nvidia-bug-report.sh`, then reboot. If it comes back,"
        " have the card, its slot and its power checked.",
        confidence="likely",
        links=_ANY,
        cordons=True,
    ),
    Sign(
        "gpu-lost",
        r"driver rpc error: timed out",
        "The driver does not answer, most often because a card hangs.",
        "Cordon the node, look for an Xid with `dmesg | grep NVRM`, and reboot.",
        confidence="likely",
        links=_ANY,
        cordons=True,
    ),
    Sign(
        "card-fault",
        r"infoROM is corrupted",
        "A card's infoROM is corrupted, so nvidia-smi fails.",
        "Cordon the node, and have the card replaced.",
        links=_ANY,
        cordons=True,
    ),
    Sign(
        "card-fault",
        r"(?i)uncorrectable ECC error",
        "A card has an uncorrectable memory error.",
        "Cordon and empty the node, and reset the card. If it comes back, have it replaced.",
        confidence="likely",
        links=_ANY,
        cordons=True,
    ),
    Sign(
        "fabric-manager",
        r"system not yet initialized|SYSTEM_NOT_READY|[Ee]rror 802|fabric manager .*(match|fail)",
        "CUDA cannot start: on a node with NVSwitches, Fabric Manager does not run or does not match the driver.",
        "Install nvidia-fabricmanager in exactly the driver's version, and start it.",
        confidence="likely",
        links=_ANY,
    ),
)

_RUNNING = (
    Sign(
        "cuda-too-new",
        r"unsatisfied condition: cuda",
        "The node's driver is too old for the CUDA that this pod's image asks for.",
        "Upgrade the driver, or use an older image. Until then, NVIDIA_DISABLE_REQUIRE=true in the container's "
        "environment skips that check.",
        links=_OF_THE_STACK,
        setting="Upgrade the driver (driver.version, or on the host), or use an older Operator. Until then, "
        "NVIDIA_DISABLE_REQUIRE=true in the env of that operand, such as validator.env, skips that check.",
    ),
    Sign(
        "cuda-too-new",
        r"undefined symbol: nvml|ERROR_FUNCTION_NOT_FOUND",
        "The program calls a function that the driver's library lacks: the driver is too old for it, or the pod "
        "has not been given that library.",
        "Upgrade the driver, or use an older image. Check that the pod gets the NVIDIA runtime.",
        confidence="likely",
        links=_OF_THE_STACK,
    ),
    Sign(
        "driver-library",
        r"(failed to get CDI spec|unable to create cdi spec).*(lib(cuda|nvidia)|not found|failed to locate)",
        "The plugin cannot write its CDI spec, since it does not find the driver's files under its driver root.",
        "Set the driver root: / for a driver on the host, /run/nvidia/driver for the Operator's, and "
        "/home/kubernetes/bin/nvidia on GKE. Or use deviceListStrategy envvar.",
        "gputui",
        "likely",
        setting="Set hostPaths.driverInstallDir to where the driver is, or cdi.enabled to false.",
    ),
    Sign(
        "toolkit-too-old",
        r"unsupported config version",
        "This version of the toolkit cannot read the config of the node's containerd.",
        "Use a newer container toolkit: toolkit.version in the ClusterPolicy, or a newer Operator.",
        where="cluster",
        links=("toolkit",),
    ),
    Sign(
        "device-denied",
        r"(?i)(initialize NVML|nvml error|nvml init failed)\W+(insufficient permissions|ERROR_NO_PERMISSION)",
        "The container has the driver, and may not open the cards' device files.",
        "Look for SELinux denials in the node's audit log, and check the mode of /dev/nvidia* against the pod's user.",
        confidence="likely",
        links=_ANY,
    ),
    Sign(
        "containerd-paths",
        r"unable to dial|unable to load containerd config|unable to (restart|signal) containerd",
        "The toolkit does not find containerd's socket or config on this node.",
        "Give the toolkit containerd's real paths.",
        where="cluster",
        links=("toolkit",),
    ),
    Sign(
        "containerd-paths",
        r"nvidia-smi.*executable file not found|toolkit is not ready",
        "Containers get no driver files: the NVIDIA runtime is not in effect.",
        "Wire the NVIDIA runtime into containerd with `nvidia-ctk runtime configure`, and restart containerd.",
        confidence="likely",
        links=("validator",),
    ),
    Sign(
        "validator-symlinks",
        r"[Ff]ailed to create symlinks under /dev/char|error creating symlink creator",
        "The validator cannot create the links under /dev/char.",
        "Make sure that the driver is loaded, and that the Operator is not older than it. Or set "
        "DISABLE_DEV_CHAR_SYMLINK_CREATION=true in validator.driver.env.",
        where="cluster",
        links=("validator", "toolkit"),
        tried=Tried(
            "validator.driver.env.DISABLE_DEV_CHAR_SYMLINK_CREATION",
            "Make sure that the driver is loaded, and that the Operator is not older than it.",
        ),
    ),
    Sign(
        "cdi-missing",
        r"unresolvable CDI devices management\.nvidia\.com/gpu=(?!all)",
        "The pod's GPU is looked up among the CDI devices for management pods, which have no single cards.",
        "Leave the runtime class nvidia-cdi out of the pod, and let the plugin name its CDI devices: "
        "deviceListStrategy cdi-cri or cdi-annotations.",
        "workload",
        "likely",
        links=_ANY,
    ),
    Sign(
        "runtime-hook",
        r"hook.*fork/exec \S*nvidia\S*: no such file",
        "A hook of the NVIDIA toolkit is not at the path that the CDI spec or the runtime's config names.",
        "Find it on the node, and give the plugin that path in NVIDIA_CDI_HOOK_PATH; or install the toolkit there.",
        confidence="likely",
        links=_ANY,
    ),
    Sign(
        "driver-library",
        r"libnvidia-ml\.so\S*: not found|NVIDIA_DRIVER_ROOT|ERROR_LIBRARY_NOT_FOUND|error locating .libnvidia-ml",
        "The DRA driver does not find nvidia-smi or the driver's library under its driver root.",
        "Set nvidiaDriverRoot in its chart: / for a driver on the host, /run/nvidia/driver for the Operator's. Check "
        "that the library is in a usual folder there.",
        "cluster",
        "likely",
        links=("DRA driver",),
    ),
    Sign(
        "cdi-missing",
        r"unresolvable CDI device|CDI device injection failed|failed to (inject|resolve) CDI",
        "The container runtime has no CDI spec for the GPUs, or an outdated one.",
        "Run `nvidia-ctk cdi generate` on the node, and check that containerd has CDI on.",
        confidence="likely",
        links=_ANY,
        setting="Restart the toolkit's and the plugin's pods, which write the specs. If containerd has no CDI, set "
        "cdi.enabled to false.",
        tried=Tried("cdi.enabled", "Check the runtime's mode in the toolkit's config.toml on the node.", "false"),
    ),
    Sign(
        "cuda-too-new",
        r"unsatisfied condition: cuda|CUDA driver version is insufficient|driver on your system is too old"
        r"|forward compatibility was attempted",
        "The image needs a newer driver than the node has.",
        "Upgrade the driver, or use an image for an older CUDA.",
        confidence="likely",
        links=_ANY,
        setting="Raise driver.version, or use an image for an older CUDA.",
    ),
    Sign(
        "driver-mismatch",
        r"(?i)driver/library version mismatch",
        "The driver's libraries and the loaded kernel module are of different versions, most often after an update.",
        "Reboot the node. Hold the driver's packages, so that an unattended upgrade does not do this again. If the "
        "node is new or stays so, its image or its setup installs two versions: use another.",
        links=_ANY,
    ),
    Sign(
        "device-rules",
        r"Failed to initialize NVML: Unknown Error",
        "The container has lost access to its cards, as happens when systemd reloads and drops its device rules.",
        "Restart the pod. To prevent it, use CDI or PASS_DEVICE_SPECS=true, and `nvidia-ctk system "
        "create-dev-char-symlinks --create-all`. If a new container fails too, check that no-cgroups is false in the "
        "runtime's config.toml.",
        confidence="likely",
        links=_ANY,
    ),
    Sign(
        "driver-mismatch",
        r"unsupported display driver / cuda driver combination|[Ee]rror 803",
        "The CUDA library in the container is not the one of the loaded driver.",
        "Reboot the node if its driver was upgraded. Otherwise take the driver's compat libraries out of the image, "
        "or upgrade the container toolkit.",
        confidence="likely",
        links=_ANY,
    ),
    Sign(
        "cuda-fails",
        r"Failed to allocate device vector.*(busy or unavailable|not supported)",
        "CUDA finds the card, and may not use it.",
        "A vGPU needs its licence, and a profile for compute. Otherwise check the compute mode in `nvidia-smi`, and "
        "what holds the card.",
        confidence="likely",
        links=("validator",),
    ),
    Sign(
        "cuda-fails",
        r"Failed to allocate device vector",
        "The driver answers, and CUDA cannot start on it.",
        "On the node, check that nvidia_uvm is loaded, that no card has MIG on without instances, that Fabric Manager "
        "runs where there are NVSwitches, and what `dmesg | grep -i nvidia` says.",
        confidence="likely",
        links=("validator",),
    ),
    *hooksigns.SIGNS,
    Sign(
        "driver-mismatch",
        r"NVIDIA-SMI has failed|Driver Not Loaded|DRIVER_NOT_LOADED",
        "The driver's tools are installed, and its kernel module is not loaded.",
        "Run `modprobe nvidia` on the node. After a kernel update, rebuild the module; under Secure Boot, sign it.",
        confidence="likely",
        links=_ANY,
    ),
    Sign(
        "plugin-too-old",
        r"(?i)error getting (device|GPU|total)? ?memory.*Not Supported",
        "The card has no memory of its own, as a GB10, and the plugin copes with that only from v0.17.4.",
        "Use v0.17.4 or newer.",
        where="gputui",
        field="image",
        older_than=(0, 17, 4),
        links=("plugin", "labeller"),
        setting="Set devicePlugin.version and gfd.version to v0.17.4 or newer, or upgrade the Operator.",
    ),
    Sign(
        "plugin-too-old",
        r"No devices found",
        "On WSL2, the plugin finds the cards only from v0.15.",
        "Use v0.15.0 or newer.",
        where="gputui",
        confidence="likely",
        field="image",
        older_than=(0, 15),
        kernel="WSL2",
    ),
    Sign(
        "mig-unconfigured",
        r"migEnabled=true was not configured correctly(?!.*(?i:more than one|same))"
        r"|[Ii]nvalid MIG configuration.*(no MIG devices|not configured)",
        "A card has MIG turned on, and no instances.",
        "Partition it, or turn MIG off with `nvidia-smi -mig 0`.",
        links=("plugin", "labeller"),
        setting="Label the node nvidia.com/mig.config with a layout, or with all-disabled.",
    ),
    Sign(
        "exporter-engine",
        r"Failed to connect to remote hostengine|[Hh]ost engine connection invalid",
        "The exporter cannot reach DCGM's host engine.",
        "Let it reach the DCGM pod on port 5555: check NetworkPolicies and firewalls.",
        where="cluster",
        links=("metrics",),
        setting="Let it reach the DCGM pod on port 5555, or set dcgm.enabled to false.",
        tried=Tried("dcgm.enabled", "Take DCGM_REMOTE_HOSTENGINE_INFO out of dcgmExporter.env.", "false"),
    ),
)

SIGNS = _CARDS + driversigns.SIGNS + _RUNNING
