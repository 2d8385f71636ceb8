"""Pod statuses as a kubelet writes them."""

from datetime import UTC, datetime
from typing import NamedTuple

from gputui.cluster.api import Json


class Obstacle(NamedTuple):
    waiting: str
    event: str
    message: str


NO_RUNTIME = Obstacle(
    "ContainerCreating",
    "FailedCreatePodSandBox",
    'Failed to create pod sandbox: failed to get sandbox runtime: no runtime for "nvidia" is configured',
)


def unmountable(config_map: str) -> Obstacle:
    return Obstacle("ContainerCreating", "FailedMount", f'MountVolume.SetUp failed: configmap "{config_map}" not found')


def unpullable(image: str) -> Obstacle:
    return Obstacle("ImagePullBackOff", "Failed", f'Failed to pull image "{image}": no such host')


def now() -> str:
    return f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}"


def _status(spec: Json, phase: str, state: Json, restarts: int = 0) -> Json:
    ready = "running" in state

    def each_of(key: str, its_state: Json) -> list[Json]:
        common = {"state": its_state, "ready": ready, "restartCount": restarts, "imageID": ""}
        return [{"name": each["name"], "image": each["image"], **common} for each in spec.get(key, ())]

    done = {"terminated": {"exitCode": 0, "reason": "Completed"}}
    return {
        "phase": phase,
        "conditions": [
            {"type": "PodScheduled", "status": "True"},
            {"type": "Ready", "status": str(ready), "lastTransitionTime": now()},
        ],
        "initContainerStatuses": each_of("initContainers", state if phase == "Pending" else done),
        "containerStatuses": each_of("containers", state),
    }


def waiting(spec: Json, obstacle: Obstacle) -> Json:
    message = obstacle.message if obstacle.waiting != "ContainerCreating" else ""
    return _status(spec, "Pending", {"waiting": {"reason": obstacle.waiting, "message": message}})


def running(spec: Json, address: str, restarts: int = 0) -> Json:
    return {**_status(spec, "Running", {"running": {"startedAt": now()}}, restarts), "podIP": address}


def finished(spec: Json, exit_code: int) -> Json:
    ending = {"exitCode": exit_code, "reason": "Error" if exit_code else "Completed"}
    return _status(spec, "Failed" if exit_code else "Succeeded", {"terminated": ending})


def crashing(spec: Json, container: str, exit_code: int, restarts: int) -> Json:
    status = _status(spec, "Running", {"running": {"startedAt": now()}})
    status["conditions"][1]["status"] = "False"
    for each in status["containerStatuses"]:
        if each["name"] == container:
            each |= {
                "ready": False,
                "restartCount": restarts,
                "state": {"waiting": {"reason": "CrashLoopBackOff", "message": "back-off restarting failed container"}},
                "lastState": {"terminated": {"exitCode": exit_code, "reason": "Error"}},
            }
    return status
