"""What NVIDIA's plugin and its MPS daemon would do in a container."""

from collections import Counter
from typing import Any

import yaml

from gputui.cluster.api import Json
from gputui.sandbox.container import Container, Outcome, exits
from gputui.sandbox.machine import Card

_NEWEST = (0, 20, 0)
_IDLE = "I main.go:279] No devices found. Waiting indefinitely."


def sees_driver(container: Container) -> bool:
    runtime = container.machine.nvidia_runtime
    wired = runtime == "default" or (runtime == "by class" and container.pod.get("runtimeClassName") == "nvidia")
    return wired and bool(container.machine.cards_of("nvidia"))


def _config(container: Container) -> Json:
    path = container.env.get("CONFIG_FILE")
    if not path:
        return {}
    volume = container.volume_at(path)
    name = path.rpartition("/")[2]
    if "emptyDir" in volume:  # config-manager has linked the default config there
        volume, name = container.volume_at("/available-configs"), "default"
    config: Json = yaml.safe_load(container.config_maps[volume["configMap"]["name"]][name])
    if config.get("version", "v1") != "v1":
        raise ValueError(f"unknown version: {config['version']}")
    for block in config.get("sharing", {}).values():
        if not (block or {}).get("resources"):
            raise ValueError("no resources specified")
        if any(each["replicas"] < 2 for each in block["resources"]):
            raise ValueError("number of replicas must be >= 2")
    return config


def _devices(cards: list[Card], strategy: str, container: Container) -> Counter[str]:
    instances = Counter(f"mig-{profile}".replace("+", ".") for card in cards for profile in card.mig)
    whole = sum(not card.mig for card in cards)
    if strategy == "none" or not instances:
        return Counter(gpu=len(cards))
    if not container.administers or container.env.get("NVIDIA_MIG_MONITOR_DEVICES") != "all":
        raise ValueError("error getting MIG devices: Insufficient Permissions")
    if strategy == "mixed":
        return instances + Counter(gpu=whole)
    if whole:
        raise ValueError("all devices on the node must be configured with the same migEnabled value")
    if len(instances) > 1:
        raise ValueError("more than one MIG device type present on node")
    return Counter(gpu=instances.total())


def plugin(container: Container) -> Outcome:
    try:
        return _run_plugin(container)
    except (ValueError, LookupError, TypeError, AttributeError, yaml.YAMLError) as error:
        return exits("I main.go:235] Starting NVIDIA Device Plugin", f"E main.go:149] error starting plugins: {error}")


def _run_plugin(container: Container) -> Outcome:
    config, env, machine = _config(container), container.env, container.machine

    def flag(variable: str, key: str, default: Any) -> str:
        return str(env.get(variable, config.get("flags", {}).get(key, default))).lower()

    if not container.sees_host("/var/lib/kubelet/device-plugins"):
        raise ValueError("failed to create FS watcher: no such file or directory")
    strategy, sharing = flag("MIG_STRATEGY", "migStrategy", "none"), config.get("sharing", {})
    if strategy not in ("none", "single", "mixed"):
        raise ValueError(f"unknown MIG strategy: {strategy}")
    if "mps" in sharing and strategy == "mixed":
        raise ValueError("using --mig-strategy=mixed is not supported with MPS")
    if "mps" in sharing and not flag("MPS_ROOT", "mpsRoot", ""):
        raise ValueError("using MPS requires --mps-root to be specified")
    log = ["I main.go:235] Starting NVIDIA Device Plugin", "I main.go:315] Retrieving plugins."]
    if not sees_driver(container):
        if "cdi" in env.get("DEVICE_LIST_STRATEGY", str(config.get("flags", {}).get("plugin"))):
            raise ValueError("CDI --device-list-strategy options are only supported on NVML-based systems")
        old = container.version(_NEWEST) < (0, 19, 1)
        cause = "Incompatible strategy detected auto" if old else "Failed to initialize NVML: ERROR_LIBRARY_NOT_FOUND"
        log.append(f"E factory.go:112] {cause}")
        tolerated = flag("FAIL_ON_INIT_ERROR", "failOnInitError", True) == "false"
        return Outcome([*log, _IDLE]) if tolerated else exits(*log)
    injected = machine.hook_injects and env.get("NVIDIA_VISIBLE_DEVICES", "all") not in ("void", "none")
    if not injected and not (container.privileged and container.sees_host("/dev")):
        return Outcome([*log, _IDLE])
    cards = machine.cards_of("nvidia")
    devices = _devices(cards, strategy, container)
    if "mps" in sharing:
        if any(card.mig for card in cards):
            raise ValueError("sharing using MPS is not supported for MIG devices")
        if not (container.mps_daemon_runs and container.sees_host("/mps")):
            return Outcome([*log, "E main.go:301] error waiting for MPS daemon"], retries=True)
    block = sharing.get("mps") or sharing.get("timeSlicing") or {}
    replicas = {each["name"].removeprefix("nvidia.com/"): each["replicas"] for each in block.get("resources", ())}
    resources = {
        f"nvidia.com/{name}{'.shared' if name in replicas and block.get('renameByDefault') else ''}": count
        * replicas.get(name, 1)
        for name, count in devices.items()
    }
    log += [f"I server.go:125] Registered device plugin for '{name}' with Kubelet" for name in resources]
    return Outcome(log, resources=resources)


def mps_daemon(container: Container) -> Outcome:
    block = _config(container).get("sharing", {}).get("mps")
    if not block:
        return Outcome(["I main.go:187] Sharing strategy is not MPS; nothing to do"])
    if not sees_driver(container):
        return exits("E main.go:84] Failed to initialize NVML: ERROR_LIBRARY_NOT_FOUND")
    if not container.privileged:
        return exits("E main.go:84] error setting compute mode: Insufficient Permissions")
    volta = any("V100" in card.model for card in container.machine.cards)
    if (replicas := block["resources"][0]["replicas"]) > (most := 16 if volta else 48):
        return exits(f"E main.go:84] maximum allowed replicas exceeded: {replicas} > {most}")
    return Outcome(["I daemon.go:97] Starting MPS daemon"], serves_mps=True)
