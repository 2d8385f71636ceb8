"""How the driver fails to install. The first sign that matches counts."""

from gputui.vendors.base import Sign, Tried

_DRIVER = ("driver",)

SIGNS = (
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
        r"|appears to already be loaded"
        r"|[Mm]odule nvidia\w* is in use|violate the pod's disruption budget|cannot delete [Pp]ods",
        "The loaded driver is in use, so the new one cannot be installed.",
        "Drain the node and stop whatever else has the cards open, or reboot it.",
        links=_DRIVER,
        setting="Drain the node, or reboot it. To let the Operator drain, set driver.upgradePolicy.drain.enable.",
        tried=Tried("driver.upgradePolicy.drain.enable", "Stop what has the cards open on the host, or reboot."),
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
        "driver-waits",
        r"[Ww]aiting for MOFED|Mellanox drivers.*not|MOFED.*not (installed|ready)",
        "The driver waits for Mellanox's network driver, which RDMA needs.",
        "Install that driver, or turn RDMA off.",
        links=("driver", "validator"),
        setting="Install the Network Operator. Set driver.rdma.useHostMofed if the host has that driver, or else "
        "driver.rdma.enabled to false.",
    ),
    Sign(
        "driver-waits",
        r"(?i)RHCOS.*(image tag|image).*missing|RHCOS_IMAGE_MISSING=true|Waiting for openshift-driver-toolkit",
        "The driver waits for OpenShift's Driver Toolkit to build it.",
        "Read the log of the container openshift-driver-toolkit-ctr, and check that the image stream "
        "openshift/driver-toolkit has this node's RHCOS version.",
        "cluster",
        "likely",
        links=_DRIVER,
    ),
    Sign(
        "driver-unsupported",
        r"No devices were found",
        "The module is loaded, and nvidia-smi finds no card: the driver cannot start it.",
        "`dmesg | grep NVRM` says why. Newer cards need the open modules; a card in a VM needs enough MMIO space, "
        "or the guest driver.",
        confidence="likely",
        links=("driver", "toolkit", "validator", "MIG manager", "DRA driver"),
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
