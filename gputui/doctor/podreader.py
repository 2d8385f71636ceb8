"""Events and logs for a diagnosis, each fetched once and only when asked for."""

from contextlib import suppress

from gputui.cluster.api import ApiError
from gputui.cluster.pods import Pods
from gputui.errors import GputuiError
from gputui.model.objects import ContainerState, Event, Node, Pod, seconds_since

_SETTLING_PERIODS = 2
_THE_ONLY_ONE = ContainerState("", "", init=False, state="running")  # a Ready workload's containers are not kept


class PodReader:
    """Evidence is welcome but not required: what cannot be read is said, and the diagnosis goes on."""

    def __init__(self, pods: Pods, patient: bool = True) -> None:
        self._pods = pods
        self.patient = patient  # False once a rollout has done the waiting
        self._events: dict[tuple[str, str], list[Event]] = {}
        self._logs: dict[str, list[str]] = {}
        self._unread: dict[str, str] = {}  # what, and why

    def events(self, namespace: str, name: str) -> list[Event]:
        if (namespace, name) not in self._events:
            try:
                self._events[namespace, name] = self._pods.events(namespace, name)
            except GputuiError as error:
                self._note_if_forbidden("events", error)
                self._events[namespace, name] = [Event(False, "Events unreadable", error.message, "")]
        return self._events[namespace, name]

    def log(self, pod: Pod) -> list[str]:
        """Of the container that is in trouble, or else the plugin's, after that of its previous run."""
        if pod.key not in self._logs:
            container = telling_container(pod) or (_THE_ONLY_ONE if pod.ready else None)
            has_run = container and (container.state != "waiting" or container.restarts)
            self._logs[pod.key] = self._read(pod, container) if container and has_run else []
        return self._logs[pod.key]

    def _read(self, pod: Pod, container: ContainerState) -> list[str]:
        earlier: list[str] = []
        if container.restarts:
            with suppress(GputuiError):
                earlier = self._pods.log(pod, container.name, previous=True)
        try:
            latest = self._pods.log(pod, container.name)
        except GputuiError as error:
            self._note_if_forbidden("pods' logs", error)
            return earlier or [f"(log unreadable: {error.message})"]
        return latest if latest == earlier else earlier + latest

    def _note_if_forbidden(self, what: str, error: GputuiError) -> None:
        if isinstance(error, ApiError) and error.status == 403:
            self._unread.setdefault(what, error.message)

    def last_failed(self, daemon_set: str, node: Node) -> Pod | None:
        """The watches leave finished pods out, and an evicted one is finished."""
        with suppress(GputuiError):
            own = self._pods.failed(daemon_set.partition("/")[0], node.name)
            return max((pod for pod in own if pod.daemon_set == daemon_set), key=lambda pod: pod.created, default=None)
        return None

    def now(self) -> float:
        return self._pods.now()

    def since(self, timestamp: str) -> float:
        """In seconds, by the server's clock."""
        return seconds_since(timestamp, self._pods.now())

    def age(self, pod: Pod) -> float:
        return pod.age(self._pods.now())

    def just_started(self, pod: Pod, node: Node) -> bool:
        """Too young for the kubelet to have reported on it."""
        return self.patient and self.age(pod) < _SETTLING_PERIODS * node.status_period


def telling_container(pod: Pod) -> ContainerState | None:
    def rank(container: ContainerState) -> tuple[bool, bool, bool]:
        failing = bool(container.exit_code) and container.state != "running"
        unfinished_init = (
            container.init and container.state == "running" and pod.status in ("Pending", "PodInitializing")
        )
        return (
            not (failing or unfinished_init),
            container.init,
            "sidecar" in container.name or "config" in container.name,
        )

    return min(pod.containers, key=rank, default=None)
