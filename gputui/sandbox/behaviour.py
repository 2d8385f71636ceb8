"""What each kind of container would do on a machine, judged from its Pod and ConfigMaps alone."""

from collections import Counter

from gputui.sandbox import nvidia
from gputui.sandbox.container import Container, Outcome, exits

_SOCKETS = "/var/lib/kubelet/device-plugins"
_INTEL_FLAGS = {
    "shared-dev-num": (0,),
    "v": (0,),
    "enable-monitoring": (0, 21),
    "allocation-policy": (0, 23),
    "health-management": (0, 31),
    "allow-ids": (0, 34),
    "deny-ids": (0, 34),
    "monitoring-mode": (0, 36),
}
_AMD_FLAGS = {
    "pulse": (0,),
    "v": (0,),
    "logtostderr": (0,),
    "stderrthreshold": (0,),
    "resource_naming_strategy": (1, 31, 0, 7),
}
_AMD_PARTITIONS = {"dpx": 2, "qpx": 4, "cpx": 8}


def run(container: Container) -> Outcome:
    image, program = container.spec["image"], next(iter(container.spec.get("command", ())), "")
    try:
        if program == "config-manager":
            return Outcome(["I main.go:246] Waiting for a change of the config label"])
        if program == "mps-control-daemon":
            return nvidia.mps_daemon(container)
        if "intel-gpu-plugin" in image or container.sees_host("/sys/class/drm/card0") > container.sees_host("/sys"):
            return _intel(container)
        if program.endswith("/k8s-device-plugin") or "rocm/k8s-device-plugin" in image:
            return _amd(container)
        if program == "nvidia-device-plugin" or "/k8s-device-plugin" in image:
            return nvidia.plugin(container)
    except ValueError as error:
        return Outcome([str(error)], exit_code=2)
    return _workload(container) if container.pod.get("restartPolicy") == "Never" and program else Outcome()


def _intel(container: Container) -> Outcome:
    version = container.version((0, 36, 0))
    flags = container.flags(_INTEL_FLAGS, version)
    shares, policy = int(flags.get("shared-dev-num", 1)), flags.get("allocation-policy", "none")
    if shares < 1 or policy not in ("none", "balanced", "packed"):
        return exits("E gpu_plugin.go:838] Argument check failed")
    log = [f"I gpu_plugin.go:843] GPU device plugin started with {policy} preferred allocation policy"]
    if not container.sees_host("/sys/class/drm"):
        return Outcome([*log, "W gpu_plugin.go:511] Failed to scan: Can't read sysfs folder"])
    cards = container.machine.cards_of("intel") if container.sees_host("/dev/dri") else []
    drivers = Counter(card.driver for card in cards if card.driver == "i915" or version >= (0, 30))
    if drivers and not container.sees_host(_SOCKETS):
        return exits(*log, "E manager.go:146] Cannot register to kubelet service")
    resources = {driver: count * shares for driver, count in drivers.items()}
    if flags.get("enable-monitoring") == "true":
        resources |= {"monitoring" if version >= (0, 36) else f"{driver}_monitoring": 1 for driver in drivers}
    if flags.get("v", "0") != "0":
        log += [
            f"I gpu_plugin.go:530] GPU scan update: 0->{n} '{name}' resources found" for name, n in resources.items()
        ]
    # It scans every five seconds, so a driver that is loaded later is found.
    return Outcome(log, resources={f"gpu.intel.com/{name}": n for name, n in resources.items()}, retries=not drivers)


def _amd(container: Container) -> Outcome:
    if container.spec.get("args") and not container.spec.get("command"):
        return Outcome([f'exec: "{container.words[0]}": executable file not found in $PATH'], exit_code=128)
    strategy = container.flags(_AMD_FLAGS, container.version((1, 31, 0, 10))).get("resource_naming_strategy", "single")
    log = ["I main.go:120] AMD GPU device plugin for Kubernetes"]
    if strategy not in ("single", "mixed"):
        return exits(*log, f"E main.go:116] invalid resource naming strategy: {strategy}")
    cards = container.machine.cards_of("amd") if container.sees_host("/sys") else []
    if not cards:
        return Outcome(log)
    if not container.sees_host(_SOCKETS):
        return Outcome([*log, "E plugin.go:140] Registration failed"])
    modes: Counter[str] = Counter()
    for card in cards:
        modes[card.partition or "gpu"] += _AMD_PARTITIONS.get(card.partition[:3], 1)
    if strategy == "single" and len(modes) > 1:
        return exits(*log, "E main.go:144] Partitions of different styles across GPUs in a node is not supported")
    named = modes if strategy == "mixed" else {"gpu": modes.total()}
    log.append(f"I plugin.go:197] Found {modes.total()} AMDGPUs")
    return Outcome(log, resources={f"amd.com/{name}": count for name, count in named.items()})


def _workload(container: Container) -> Outcome:
    if container.words[0] != "nvidia-smi":
        devices = [path for path in container.words if path.startswith("/dev/")]
        return Outcome([f"crw-rw---- 1 root video 226, 128 {path}" for path in devices], exit_code=0)
    if not nvidia.sees_driver(container):
        return Outcome(['exec: "nvidia-smi": executable file not found in $PATH'], exit_code=128)
    model = container.machine.cards_of("nvidia")[0].model
    return Outcome([f"GPU 0: NVIDIA {model} (UUID: GPU-simulated)"], exit_code=0)
