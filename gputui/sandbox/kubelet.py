"""One thread that plays the kubelet of every simulated machine."""

import heapq
import itertools
import logging
import threading
import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

import msgspec

from gputui.cluster.api import Api, ApiError, Json, Unreachable, ignoring
from gputui.cluster.mirror import Mirror
from gputui.sandbox import behaviour, podstatus
from gputui.sandbox.container import Container
from gputui.sandbox.machine import Machine

# Delays, in status periods. A real period is 10 s, and capacity outlives its plugin by 5 minutes.
_START, _REGISTER, _STOP, _RETRY, _BACK_OFF, _FORGET = 0.3, 0.2, 0.2, 1.0, 4.0, 30.0

log = logging.getLogger(__name__)


class _Metadata(msgspec.Struct, rename="camel"):
    name: str
    namespace: str
    uid: str
    deletion_timestamp: str = ""


class _Phase(msgspec.Struct):
    phase: str = "Pending"


class _Pod(msgspec.Struct):
    metadata: _Metadata
    spec: Json
    status: _Phase


@dataclass
class Run:
    """A pod that a kubelet has taken on."""

    pod: _Pod
    machine: Machine
    address: str
    logs: dict[str, list[str]] = field(default_factory=dict)
    config_maps: dict[str, dict[str, str]] = field(default_factory=dict)
    restarts: int = 0
    stopped: bool = False

    @property
    def path(self) -> str:
        return f"/api/v1/namespaces/{self.pod.metadata.namespace}/pods/{self.pod.metadata.name}"


@dataclass
class _Registration:
    run: Run
    count: int
    unhealthy: int = 0
    ended: float | None = None


class Kubelets:
    def __init__(self, api: Api, status_period: float) -> None:
        self.machines: dict[str, Machine] = {}
        self.runs: dict[str, Run] = {}  # by namespace/name
        self.status_period = status_period
        self._api = api
        self._lock = threading.Condition()
        self._agenda: list[tuple[float, int, Callable[[], None]]] = []
        self._order = itertools.count()
        self._registered: dict[str, dict[str, _Registration]] = defaultdict(dict)
        self._reported: dict[str, Json] = {}
        self._mps_daemons: dict[str, Run] = {}
        self._stopped = False
        bound = {"fieldSelector": "spec.nodeName!="}
        self._pods = Mirror(api, ("/api/v1/pods",), msgspec.json.Decoder(_Pod).decode, self._lock, bound, self._seen)

    def start(self) -> None:
        self._pods.start()
        self._after(1, self._report)
        threading.Thread(target=self._work, name="kubelets", daemon=True).start()

    def stop(self) -> None:
        self._pods.stop()
        with self._lock:
            self._stopped = True
            self._lock.notify_all()

    def add(self, machine: Machine) -> None:
        self.machines[machine.name] = machine
        self._registered.pop(machine.name, None)
        self._reported.pop(machine.name, None)

    def _after(self, periods: float, task: Callable[[], None]) -> None:
        with self._lock:
            heapq.heappush(self._agenda, (time.monotonic() + periods * self.status_period, next(self._order), task))
            self._lock.notify_all()

    def _work(self) -> None:
        while True:
            with self._lock:
                while not self._stopped and (wait := self._agenda[0][0] - time.monotonic()) > 0:
                    self._lock.wait(wait)
                if self._stopped:
                    return
                task = heapq.heappop(self._agenda)[2]
            try:
                with ignoring(404, 409):  # the pod went away meanwhile
                    task()
            except (Unreachable, ApiError):
                if task != self._report:
                    self._after(_RETRY, task)
            except Exception:
                log.exception("A simulated kubelet failed")

    def _seen(self, old: _Pod | None, new: _Pod | None) -> None:
        pod = new or old
        assert pod
        key = f"{pod.metadata.namespace}/{pod.metadata.name}"
        run = self.runs.get(key)
        if run and (not new or run.pod.metadata.uid != pod.metadata.uid):
            self._after(0, partial(self._end, self.runs.pop(key)))
            run = None
        if not new:
            return
        if not run:
            # A node that someone added by hand is a machine without cards.
            machine = self.machines.get(new.spec["nodeName"]) or Machine(new.spec["nodeName"])
            number = next(self._order)
            run = self.runs[key] = Run(
                new, machine, f"198.{18 + number // 2**16 % 2}.{number // 256 % 256}.{number % 256}"
            )
            if new.status.phase == "Pending":
                self._after(_START, partial(self._start, run))
        if new.metadata.deletion_timestamp:
            self._after(_STOP, partial(self._finish_deletion, run))

    def _start(self, run: Run) -> None:
        if run.stopped or not run.machine.ready:
            return
        if obstacle := self._obstacle(run):
            self._set_status(run, podstatus.waiting(run.pod.spec, obstacle))
            self._warn(run, obstacle.event, obstacle.message)
            self._after(_BACK_OFF, partial(self._start, run))
            return
        # Without a readiness probe, even a container that is about to crash is Ready for a moment.
        self._set_status(run, podstatus.running(run.pod.spec, run.address, run.restarts))
        self._after(_REGISTER, partial(self._execute, run))

    def _obstacle(self, run: Run) -> podstatus.Obstacle | None:
        spec = run.pod.spec
        for volume in spec.get("volumes", ()):
            if name := volume.get("configMap", {}).get("name"):
                found = self._api.find(f"/api/v1/namespaces/{run.pod.metadata.namespace}/configmaps/{name}")
                if not found:
                    return podstatus.unmountable(name)
                run.config_maps[name] = found.get("data", {})
        if spec.get("runtimeClassName") == "nvidia" and run.machine.nvidia_runtime == "missing":
            return podstatus.NO_RUNTIME
        # The reserved top-level domain stands for any registry that cannot be reached.
        images = (each["image"] for each in spec["containers"])
        return next((podstatus.unpullable(image) for image in images if ".invalid/" in image), None)

    def _execute(self, run: Run) -> None:
        if run.stopped:
            return
        spec, name = run.pod.spec, run.machine.name
        daemon = self._mps_daemons.get(name)
        for each in spec["containers"]:
            outcome = behaviour.run(
                Container(each, spec, run.machine, run.config_maps, bool(daemon and not daemon.stopped))
            )
            run.logs[each["name"]] = outcome.log
            if outcome.exit_code is not None:
                self._exited(run, each["name"], outcome.exit_code)
                return
            if outcome.retries:
                self._after(_RETRY, partial(self._execute, run))
            if outcome.serves_mps:
                self._mps_daemons[name] = run
            for resource, count in outcome.resources.items():
                self._registered[name][resource] = _Registration(run, count)

    def _exited(self, run: Run, container: str, exit_code: int) -> None:
        if run.pod.spec.get("restartPolicy") == "Never":
            self._set_status(run, podstatus.finished(run.pod.spec, exit_code))
            return
        run.restarts += 1
        self._set_status(run, podstatus.crashing(run.pod.spec, container, exit_code, run.restarts))
        self._warn(run, "BackOff", f"Back-off restarting failed container {container}")
        self._after(_BACK_OFF * run.restarts, partial(self._start, run))

    def _end(self, run: Run) -> None:
        run.stopped = True
        for registration in self._registered.get(run.machine.name, {}).values():
            if registration.run is run and not registration.ended:
                registration.ended = time.monotonic()

    def _finish_deletion(self, run: Run) -> None:
        if run.machine.ready:
            self._end(run)
            self._api.send(
                "DELETE", run.path, {"gracePeriodSeconds": 0, "preconditions": {"uid": run.pod.metadata.uid}}
            )

    def _report(self) -> None:
        """Node status goes out once a period, so a count can outlive its plugin without a dip."""
        self._after(1, self._report)
        for name, registrations in list(self._registered.items()):
            machine = self.machines.get(name)
            if not machine or not machine.ready:
                continue
            status: Json = {"capacity": {}, "allocatable": {}}
            for resource, each in registrations.items():
                if each.run.machine is not machine:  # an earlier machine of the same name
                    continue
                if machine.unhealthy and not each.ended:
                    each.unhealthy, machine.unhealthy = machine.unhealthy, 0
                    for lines in each.run.logs.values():
                        lines.append(f"I server.go:276] '{resource}' device marked unhealthy: XidCriticalError: Xid=79")
                forgotten = each.ended and time.monotonic() - each.ended > _FORGET * self.status_period
                status["capacity"][resource] = str(0 if forgotten else each.count)
                status["allocatable"][resource] = str(0 if each.ended else each.count - each.unhealthy)
            if status["capacity"] and status != self._reported.get(name):
                with ignoring(404):
                    self._api.patch(f"/api/v1/nodes/{name}/status", {"status": status})
                if self.machines[name] is machine:  # not replaced meanwhile by one of the same name
                    self._reported[name] = status

    def _set_status(self, run: Run, status: Json) -> None:
        with ignoring(422):  # a newer pod has the name
            self._api.patch(f"{run.path}/status", {"metadata": {"uid": run.pod.metadata.uid}, "status": status})

    def _warn(self, run: Run, reason: str, message: str) -> None:
        metadata = run.pod.metadata
        event = {
            "metadata": {"name": f"{metadata.uid}.{reason.lower()}"},
            "involvedObject": {
                "kind": "Pod",
                "namespace": metadata.namespace,
                "name": metadata.name,
                "uid": metadata.uid,
            },
            "type": "Warning",
            "reason": reason,
            "message": message,
            "lastTimestamp": podstatus.now(),
        }
        with ignoring(409):
            self._api.send("POST", f"/api/v1/namespaces/{metadata.namespace}/events", event)
