"""What each kind of container would do on a machine, judged from its Pod and ConfigMaps alone."""

from gputui.sandbox import amd, gfd, intel, nvidia
from gputui.sandbox.container import Container, Outcome

_DRM = "/sys/class/drm"
_IMAGE_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"  # Ubuntu's; CUDA images have more
_RUNC_FAILED = (
    "failed to create containerd task: failed to create shim task: OCI runtime create failed: runc create failed: "
    "unable to start container process"
)


def start_error(container: Container) -> str | None:
    """Why the runtime cannot start it. Such a container exits with 128 and has no log."""
    program = next(iter(container.words), "")
    if not container.machine.sys_class_drm and container.volume_at(_DRM).get("hostPath", {}).get("path") == _DRM:
        cause = f'error during container init: error mounting "{_DRM}" to rootfs at "{_DRM}": read-only file system'
    elif _lacks_entrypoint(container) or (program.endswith("nvidia-smi") and not _finds_nvidia_smi(container)):
        cause = f'exec: "{program}": executable file not found in $PATH'
    else:
        return None
    return f"{_RUNC_FAILED}: {cause}: unknown"


def run(container: Container) -> Outcome:
    image, program = container.spec["image"], container.program
    try:
        if program == gfd.PROGRAM:
            return gfd.run(container)
        if program == "mps-control-daemon":
            return nvidia.mps_daemon(container)
        if "intel-gpu-plugin" in image or (container.sees_host(_DRM) and not container.sees_host("/sys")):
            return intel.plugin(container)
        if program.endswith("/k8s-device-plugin") or amd.IMAGE in image:
            return amd.plugin(container)
        if program == "nvidia-device-plugin" or "/k8s-device-plugin" in image:
            return nvidia.plugin(container)
    except ValueError as error:
        return Outcome([str(error)], exit_code=2)
    return _workload(container) if container.pod.get("restartPolicy") == "Never" and program else Outcome()


def _lacks_entrypoint(container: Container) -> bool:
    """AMD's image has none, so its first argument is taken for the program."""
    spec = container.spec
    return amd.IMAGE in spec["image"] and bool(spec.get("args")) and not spec.get("command")


def _names(container: Container, variable: str, folder: str, default: str = "") -> bool:
    """Whether a search path has a folder. No shell is simulated: a command that mentions the folder has added it."""
    return folder in container.env.get(variable, default).split(":") or folder in " ".join(container.words)


def _finds_nvidia_smi(container: Container) -> bool:
    folder = f"{container.machine.driver_prefix}/bin"
    return nvidia.sees_driver(container) and _names(container, "PATH", folder, _IMAGE_PATH)


def _workload(container: Container) -> Outcome:
    if not any("nvidia-smi" in word for word in container.words):
        devices = [path for path in container.words if path.startswith("/dev/")]
        return Outcome([f"crw-rw---- 1 root video 226, 128 {path}" for path in devices], exit_code=0)
    if not _finds_nvidia_smi(container):
        return Outcome(["sh: 1: nvidia-smi: not found"], exit_code=127)
    prefix = container.machine.driver_prefix
    if prefix != "/usr" and not _names(container, "LD_LIBRARY_PATH", f"{prefix}/lib64"):
        return Outcome(["NVIDIA-SMI couldn't find libnvidia-ml.so library in your system."], exit_code=12)
    model = container.machine.cards_of("nvidia")[0].model
    return Outcome([f"GPU 0: NVIDIA {model} (UUID: GPU-simulated)"], exit_code=0)
