"""Pod statuses as a kubelet writes them."""

from datetime import UTC, datetime
from typing import NamedTuple

from gputui.cluster.api import Json


class Obstacle(NamedTuple):
    waiting: str
    event: str
    message: str


class Ending(NamedTuple):
    container: str
    exit_code: int
    start_error: str = ""

    def state(self) -> Json:
        if self.start_error:
            return {"terminated": {"exitCode": self.exit_code, "reason": "StartError", "message": self.start_error}}
        reason = "Error" if self.exit_code else "Completed"
        return {"terminated": {"exitCode": self.exit_code, "reason": reason, "finishedAt": now()}}


CREATING = Obstacle("ContainerCreating", "", "")
NO_RUNTIME = Obstacle(
    "ContainerCreating",
    "FailedCreatePodSandBox",
    'Failed to create pod sandbox: failed to get sandbox runtime: no runtime for "nvidia" is configured',
)


def unmountable(volume: str, config_map: str) -> Obstacle:
    message = f'MountVolume.SetUp failed for volume "{volume}" : configmap "{config_map}" not found'
    return Obstacle("ContainerCreating", "FailedMount", message)


def now() -> str:
    return f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}"


def _status(spec: Json, phase: str, state: Json, restarts: int = 0) -> Json:
    ready = "running" in state

    def statuses(key: str, its_state: Json) -> list[Json]:
        common = {"state": its_state, "ready": ready, "restartCount": restarts, "imageID": ""}
        return [{"name": entry["name"], "image": entry["image"], **common} for entry in spec.get(key, ())]

    done = {"terminated": {"exitCode": 0, "reason": "Completed"}}
    return {
        "phase": phase,
        "conditions": [
            {"type": "PodScheduled", "status": "True"},
            {"type": "Ready", "status": str(ready), "lastTransitionTime": now()},
        ],
        "initContainerStatuses": statuses("initContainers", state if phase == "Pending" else done),
        "containerStatuses": statuses("containers", state),
    }


def waiting(spec: Json, obstacle: Obstacle) -> Json:
    message = obstacle.message if obstacle.waiting != "ContainerCreating" else ""
    return _status(spec, "Pending", {"waiting": {"reason": obstacle.waiting, "message": message}})


def running(spec: Json, address: str, restarts: int = 0) -> Json:
    return {**_status(spec, "Running", {"running": {"startedAt": now()}}, restarts), "podIP": address}


def finished(spec: Json, ending: Ending) -> Json:
    return _status(spec, "Failed" if ending.exit_code else "Succeeded", ending.state())


def rejected(reason: str, message: str) -> Json:
    return {
        "phase": "Failed",
        "reason": reason,
        "message": f"Pod was rejected: {message}",
        "conditions": None,
        "initContainerStatuses": None,
        "containerStatuses": None,
    }


def exited(spec: Json, ending: Ending, restarts: int) -> Json:
    """Just after a failure, before the status speaks of a back-off."""
    if ending.start_error:
        return _failing(
            spec, ending, restarts, {"waiting": {"reason": "RunContainerError", "message": ending.start_error}}
        )
    return _failing(spec, ending, restarts, ending.state())


def backing_off(spec: Json, ending: Ending, restarts: int, seconds: int, pod: str) -> Json:
    pause = f"{seconds // 60}m{seconds % 60}s" if seconds >= 60 else f"{seconds}s"
    message = f"back-off {pause} restarting failed container={ending.container} pod={pod}"
    return _failing(spec, ending, restarts, {"waiting": {"reason": "CrashLoopBackOff", "message": message}})


def _failing(spec: Json, ending: Ending, restarts: int, state: Json) -> Json:
    """The pod's other containers go on running."""
    status = _status(spec, "Running", {"running": {"startedAt": now()}})
    status["conditions"][1]["status"] = "False"
    for container in status["containerStatuses"]:
        if container["name"] == ending.container:
            container |= {"ready": False, "restartCount": restarts, "state": state}
            if restarts or "waiting" in state:
                container["lastState"] = ending.state()
    return status
