"""Pods that wait for what no node of this cluster can ever give them."""

from collections.abc import Iterator
from dataclasses import replace

from gputui import vendors
from gputui.fitting import spelling, vgpu
from gputui.fitting.survey import Rooms
from gputui.fitting.waiting import Waiting, waiting_pods, without_private_resources
from gputui.fleet.fleet import Fleet
from gputui.model.findings import Finding
from gputui.text import some


def never_running(fleet: Fleet) -> Iterator[Finding]:
    rooms = Rooms(fleet)
    unoffered: dict[str, list[str]] = {}
    hopeless: dict[str, list[Waiting]] = {}
    for waiting in waiting_pods(fleet):
        names = without_private_resources(waiting.ask, rooms).gpus.keys() - rooms.offered
        for name in names:
            unoffered.setdefault(name, []).append(waiting.pod.key)
        if (first := waiting.answer.findings[0]).code == "rollout-stuck":
            yield replace(first, severity="warning", fix=f"`gputui why {waiting.pod.key}` has the strategy to paste.")
        elif waiting.answer.lasting and not names:
            hopeless.setdefault(waiting.answer.explanation, []).append(waiting)
    for name, pods in sorted(unoffered.items()):
        yield from _unoffered(name, pods, rooms)
    for explanation, alike in hopeless.items():
        key = alike[0].pod.key
        yield Finding(
            "warning",
            "never-runs",
            f"{key} can run on no node of this cluster. {explanation}",
            evidence=some(waiting.pod.key for waiting in alike),
            fix=f"Unless an autoscaler adds such a node, change the pod. `gputui why {key}` says how.",
            confidence="likely",
            where="workload",
        )


def _unoffered(resource: str, pods: list[str], rooms: Rooms) -> Iterator[Finding]:
    vendor = vendors.vendor_of(resource)
    message = f"Pods wait for {resource}, which no node offers."
    finding = Finding("warning", "unoffered-resource", message, evidence=some(pods))
    if bypassed := vgpu.past_its_scheduler(resource):
        fix = f"{bypassed.explanation} Check that HAMi's webhook runs. It skips privileged containers."
        yield replace(finding, fix=fix, confidence="likely", where="cluster")
        return
    if vendor:
        others = sorted(name for name in rooms.offered if vendors.vendor_of(name) == vendor)
    else:
        others = list(filter(None, [spelling.meant_resource(resource, rooms)[0]]))
    if others:
        yield replace(finding, fix=f"Ask for {some(others)}.", confidence="likely", where="workload")
    elif not any(vendor in view.gpus for view in rooms.fleet.gpu_nodes):  # or that node's finding has the cause
        fix = "No node shows such a GPU. If one has it, run `gputui setup`; if one should join, check the autoscaler."
        yield replace(finding, fix=fix, confidence="possible", where="cluster")
