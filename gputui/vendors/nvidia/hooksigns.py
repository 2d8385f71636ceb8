"""How the toolkit's hook fails. It names the stage, and only one of them is about the driver."""

from gputui.vendors.base import Sign

_ANY = ()
_HOOK = r"nvidia-container-cli[\w.]*: "
# runc gives only a hook's number, and so its message may name nothing of the GPUs.
ANY_HOOK = r"[Rr]unning (\w+ )?hook #?\d|error executing hook"

SIGNS = (
    Sign(
        "runtime-hook",
        rf"({ANY_HOOK}).*(No help topic|flag provided but not defined|unknown (command|flag))",
        "The node's container toolkit does not know a hook that the CDI spec calls: it is older than the plugin or "
        "the DRA driver that wrote the spec.",
        "Upgrade the container toolkit on the node, or use an older plugin or DRA driver.",
        confidence="likely",
        links=_ANY,
        setting="Raise toolkit.version, or upgrade the toolkit on the node if the Operator does not install it.",
    ),
    Sign(
        "runtime-hook",
        _HOOK + r"(initialization|driver) error: .*(load library failed|change root failed|no such file)",
        "The NVIDIA runtime does not find the driver's libraries: there is no driver, or not under the root that the "
        "runtime is set to.",
        "Run `nvidia-smi` on the node. If that works, correct `root` in the runtime's config.toml.",
        confidence="likely",
        links=_ANY,
    ),
    Sign(
        "runtime-hook",
        _HOOK + r"(initialization|driver|detection) error: (?!.*[Pp]ermission)",
        "The NVIDIA runtime cannot reach the driver, most often because its module is not loaded.",
        "Run `nvidia-smi` and `nvidia-container-cli info` on the node. After a driver update, reboot.",
        confidence="likely",
        links=_ANY,
    ),
    Sign(
        "runtime-hook",
        _HOOK + r"device error: .*(unknown device|invalid|out of range)",
        "The NVIDIA runtime is asked for a device that the node does not have.",
        "Restart the plugin if the cards or their MIG layout have changed. Check NVIDIA_VISIBLE_DEVICES in the pod, "
        "and that the plugin's deviceListStrategy suits the runtime's mode.",
        confidence="likely",
        links=_ANY,
    ),
    Sign(
        "runtime-hook",
        _HOOK + r"(mount|container) error: .*(device rules|cgroup|bpf)",
        "The NVIDIA runtime cannot set the container's device rules in its cgroup. The driver is not at fault.",
        "Upgrade the container toolkit, since cgroup v2 needs 1.8, and check that the sysctl net.core.bpf_jit_harden "
        "is at most 1. CDI mode does without this step.",
        confidence="likely",
        links=_ANY,
    ),
    Sign(
        "runtime-hook",
        _HOOK + r"mount error: .*file exists",
        "The NVIDIA runtime cannot mount a driver file, since the image has its own, or two hooks run.",
        "Take the driver's files out of the image. Keep only one of the NVIDIA runtime and its OCI hook.",
        confidence="likely",
        links=_ANY,
    ),
    Sign(
        "runtime-hook",
        _HOOK + r".*error|Auto-detected mode as .*error|nvidia-(ctk|cdi-hook)\b.*(error|fail)",
        "The container toolkit's hook fails on this node, at the step that the evidence names.",
        "Upgrade the container toolkit, or go back to the version that worked, and check its config.toml and the "
        "node's security policy. CDI mode does without the legacy hook.",
        confidence="likely",
        links=_ANY,
    ),
    Sign(
        "runtime-missing",
        r"nvidia-container-(cli|runtime)[\w.-]*\W+.*(no such file|not found)",
        "The container runtime is set to a program of the NVIDIA toolkit that is not there.",
        "Install the container toolkit, or correct its path in the container runtime's config, and restart that.",
        links=_ANY,
    ),
)
