"""How the driver, the toolkit, the validator and the cards fail. The first sign that matches counts."""

from gputui.vendors.base import Sign

_ANY = ()
_DRIVER = ("driver",)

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

_INSTALLING = (
    Sign(
        "driver-nouveau",
        r"(?i)(fail|unable|could not|in use|error).*nouveau|nouveau.*(in use|is loaded|fail)",
        "The nouveau module holds the cards.",
        "Blacklist nouveau, rebuild the initramfs, and reboot.",
        links=_DRIVER,
    ),
    Sign(
        "driver-busy",
        r"driver is in use|until all GPU pods are drained"
        r"|(?i:(failed to|could not|unable to) (unload|cleanup).*(driver|module))"
        r"|[Mm]odule nvidia\w* is in use|violate the pod's disruption budget|cannot delete [Pp]ods",
        "The loaded driver is in use, so the new one cannot be installed.",
        "Drain the node and stop whatever else has the cards open, or reboot it.",
        links=_DRIVER,
        setting="Drain the node, or reboot it. To let the Operator drain, set driver.upgradePolicy.drain.enable.",
    ),
    Sign(
        "driver-headers",
        r"Could not resolve Linux kernel version"
        r"|(?i:(unable to (locate|find)|no match|no package).*(headers|kernel-devel))"
        r"|Unable to find the kernel source",
        "The headers of the node's kernel cannot be had, so the driver cannot be built.",
        "Update the node to a kernel that its distribution still has headers for.",
        links=_DRIVER,
        setting="Update the node's kernel. Or set driver.usePrecompiled, or a mirror that has the headers in "
        "driver.repoConfig.",
    ),
    Sign(
        "driver-offline",
        r"Failed to update package cache|Could not resolve (host|')|Temporary failure resolving"
        r"|Failed to download metadata|Failed to fetch http|Unable to connect to|Couldn't resolve host",
        "The driver's pod cannot reach the package repositories.",
        "Give the pod DNS and a way out, a proxy or a mirror.",
        links=_DRIVER,
        setting="Check the pod's DNS and egress. Set a proxy in driver.env or a mirror in driver.repoConfig, or set "
        "driver.usePrecompiled.",
    ),
    Sign(
        "driver-build",
        r"modpost: |GPL-incompatible|\.[ch]:\d+:\d+: (fatal )?error|unrecognized command.line option"
        r"|compiler version check failed|Failed CC version check",
        "This version of the driver does not build against the node's kernel.",
        "Use a newer driver, or go back to the earlier kernel.",
        confidence="likely",
        links=_DRIVER,
        setting="Set driver.version to one that supports this kernel. Or install the driver on the host, and set "
        "driver.enabled to false.",
    ),
    Sign(
        "driver-unsigned",
        r"Key was rejected by service|Required key not available|could not insert .*Operation not permitted",
        "The kernel refuses the unsigned module: Secure Boot is on.",
        "Turn Secure Boot off, or install a signed driver on the host.",
        confidence="likely",
        links=_DRIVER,
        setting="Turn Secure Boot off. Or install a signed driver on the host, and set driver.enabled to false.",
    ),
    Sign(
        "driver-unsupported",
        r"could not insert .*No such device|not supported by (the|open)|requires use of the NVIDIA open kernel"
        r"|No NVIDIA GPU found|do not appear to have an NVIDIA GPU",
        "The module loads and takes no card: the driver does not support it, or nouveau or vfio-pci holds it.",
        "`dmesg | grep NVRM` says which. Blackwell needs the open modules, cards before Turing the "
        "proprietary ones, and a vGPU the guest driver.",
        confidence="likely",
        links=_DRIVER,
        setting="`dmesg | grep NVRM` says which. Set driver.kernelModuleType (open for Blackwell, proprietary before "
        "Turing) or driver.version. A vGPU needs the guest driver.",
    ),
    Sign(
        "driver-unsigned",
        r"Unable to load the kernel module",
        "The kernel does not load the module, most often because of Secure Boot or nouveau.",
        "`dmesg` says why. Turn Secure Boot off, or install a signed driver on the host.",
        confidence="possible",
        links=_DRIVER,
        setting="`dmesg` says why. Turn Secure Boot off; or install a signed driver on the host, and set "
        "driver.enabled to false.",
    ),
    Sign(
        "driver-build",
        r"make(\[\d+\])?: \*\*\* |error occurred while performing the step",
        "The driver's kernel module does not build.",
        "Use a driver that supports the node's kernel.",
        confidence="likely",
        links=_DRIVER,
        setting="Set driver.version to one that supports the node's kernel.",
    ),
    Sign(
        "driver-absent",
        r"GPU driver auto installation is disabled|[Ww]aiting for GPU driver libraries",
        "Nothing installs the driver on this GKE node, and the plugin waits for it.",
        "Give the node pool a gpu-driver-version, or run Google's driver installer.",
        where="cluster",
        confidence="likely",
    ),
)

_RUNNING = (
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
        "Make sure that the driver is loaded; or set DISABLE_DEV_CHAR_SYMLINK_CREATION=true in validator.driver.env.",
        where="cluster",
        links=("validator", "toolkit"),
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
        "The driver's libraries were updated, and the old kernel module is still loaded.",
        "Reboot the node. Hold the driver's packages, so that an unattended upgrade does not do this again.",
        links=_ANY,
    ),
    Sign(
        "device-rules",
        r"Failed to initialize NVML: Unknown Error",
        "The container has lost access to its cards, as happens when systemd reloads and drops its device rules.",
        "Restart the pod. To prevent it, use CDI or PASS_DEVICE_SPECS=true, and `nvidia-ctk system "
        "create-dev-char-symlinks --create-all`.",
        confidence="likely",
        links=_ANY,
    ),
    Sign(
        "runtime-hook",
        r"nvidia-container-(cli|runtime)\S*: .*(error|no such file|not found)|Auto-detected mode as .*error",
        "The NVIDIA runtime cannot start containers on this node, most often because the driver is not loaded.",
        "Run `nvidia-smi` and `nvidia-container-cli info` on the node. After a driver update, reboot.",
        confidence="likely",
        links=_ANY,
    ),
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
        r"migEnabled=true was not configured correctly|[Ii]nvalid MIG configuration.*(no MIG devices|not configured)",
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
    ),
)

SIGNS = _CARDS + _INSTALLING + _RUNNING
