"""A node's chain as a checklist: each link, and whether it holds."""

from collections.abc import Iterator
from typing import Literal, NamedTuple

from gputui import vendors
from gputui.doctor.stack import BEFORE_PLUGIN, Stack
from gputui.fleet.fleet import Fleet
from gputui.fleet.nodeview import NodeView
from gputui.model.findings import Finding
from gputui.model.objects import Json
from gputui.model.setting import describe
from gputui.vendors.nvidia import operator

State = Literal["ok", "broken", "doubtful", "starting", "waiting", "unknown"]
_ORDER = ("node", "discovery", *BEFORE_PLUGIN, "plugin", "MPS daemon", "DRA driver", "MIG manager", "count", "cards")
_BESIDE = ("labeller", "metrics", "other", "workloads")  # shown when they have a finding


class Link(NamedTuple):
    name: str
    state: State
    detail: str = ""


class Checklist(NamedTuple):
    node: str
    vendor: str
    links: list[Link]

    def to_json(self) -> Json:
        return {"node": self.node, "vendor": self.vendor, "links": [link._asdict() for link in self.links]}


def checklist(fleet: Fleet, view: NodeView, vendor: str, stack: Stack, findings: list[Finding]) -> Checklist:
    """A link is ticked only on evidence. One without any waits for a broken link, or is unknown."""
    holding = dict(_holding(fleet, view, vendor, stack))
    marked = {finding.link or "plugin": state for finding in reversed(findings) if (state := _state(finding))}
    present = {"node", "count", "cards", *holding, *marked, *(link for link in _ORDER if stack.pods(link))}
    if "DRA driver" not in present:
        present.add("plugin")
    is_halted = any(state in ("broken", "starting") for state in marked.values())
    links = []
    for name in (name for name in (*_ORDER, *_BESIDE) if name in present):
        if name in marked:
            links.append(Link(name, marked[name]))
        elif name in holding:
            links.append(Link(name, "ok", holding[name]))
        else:
            links.append(Link(name, "waiting" if is_halted and fleet.snapshot.knows("pods") else "unknown"))
    return Checklist(view.name, vendor, links)


def _state(finding: Finding) -> State | None:
    if finding.severity == "error":
        return "broken"
    if finding.severity == "warning":
        return "doubtful"
    return "starting" if finding.code in ("starting", "no-placement") else None


def _holding(fleet: Fleet, view: NodeView, vendor: str, stack: Stack) -> Iterator[tuple[str, str]]:
    node, gpus = view.node, view.gpus.get(vendor)
    if not node.ready:
        return
    yield "node", "Ready, and cordoned" if node.cordoned else "Ready"
    if gpus and stack.operated and (vendor != "nvidia" or operator.is_discovered(node)):
        yield "discovery", gpus.description
    for link in _ORDER:
        pods = stack.pods(link)
        if pods and all(pod.ready for pod in pods):
            yield link, pods[0].key
    advertised = vendors.only(vendor, node.advertised)
    if devices := sum(len(found.devices) for found in view.slices if found.vendor == vendor):
        yield "DRA driver", "publishes its devices"
        yield "count", f"{devices} devices"
    elif advertised:
        if not stack.pods("plugin") and fleet.snapshot.knows("pods"):
            yield "plugin", view.served_by
        yield "count", describe(advertised)
        yield "cards", "none is marked unhealthy"
