"""`--nodes-from`: simulated machines that look like an operator's own nodes.

The copies start without plugins. Their hidden cards are what the real nodes' labels and counts tell.
"""

from pathlib import Path
from typing import Any

import msgspec
import yaml

from gputui import vendors
from gputui.cluster import decode
from gputui.errors import GputuiError
from gputui.fleet.fleet import Fleet
from gputui.fleet.nodeview import Gpus, NodeView
from gputui.model.platforms import platform_of
from gputui.model.setting import SHARED_SUFFIX
from gputui.model.snapshot import Snapshot
from gputui.sandbox.machine import Card, Machine
from gputui.sandbox.manifests import runtime_class
from gputui.sandbox.scenarios import Scenario

MAX_BYTES = 256 * 2**20
_MOST_CARDS = 128
_HOW = "Save the output of `kubectl get nodes -o yaml` or `-o json`."


class _Loader(yaml.CSafeLoader):
    """Timestamps stay text, as in JSON."""


_Loader.add_constructor("tag:yaml.org,2002:timestamp", lambda loader, node: node.value)


def copy_of(name: str) -> Scenario:
    try:
        with Path(name).open("rb") as file:  # may be a pipe, which has no size
            text = file.read(MAX_BYTES + 1)
        if len(text) > MAX_BYTES:
            raise GputuiError(
                f"{name} is larger than the limit of {MAX_BYTES // 2**20} MiB.", "Copy fewer nodes, with -l."
            )
        documents: list[Any] = [document for document in yaml.load_all(text, _Loader) if document]
        lists = (
            document if isinstance(document, list) else document.get("items", [document]) for document in documents
        )
        items = [item for found in lists for item in found]
        nodes = [decode.node(msgspec.json.encode(item)) for item in items if item.get("kind", "Node") == "Node"]
    except OSError as error:
        raise GputuiError(f"Cannot read {name}: {error.strerror}.", _HOW) from error
    except (AttributeError, TypeError) as error:
        raise GputuiError(f"{name} is not a list of nodes.", _HOW) from error
    except (yaml.YAMLError, msgspec.MsgspecError, ValueError) as error:
        raise GputuiError(f"{name} is not a list of nodes: {error}", _HOW) from error
    if not nodes:
        raise GputuiError(f"{name} has no nodes.", _HOW)
    machines = [_machine(view) for view in Fleet(Snapshot({node.name: node for node in nodes})).views.values()]
    needs_class = any(machine.nvidia_runtime == "by class" for machine in machines)
    return Scenario(machines, [runtime_class()] if needs_class else [])


def _machine(view: NodeView) -> Machine:
    node, platform = view.node, platform_of(view.node)
    return Machine(
        node.name,
        [card for gpus in view.gpus.values() for card in _cards(view, gpus)],
        {key: value for key, value in node.labels.items() if not key.startswith("gputui.io/")},
        msgspec.to_builtins(node.taints),
        [{"type": "InternalIP", "address": address} for address in dict.fromkeys(node.addresses)],
        node.ready,
        node.cordoned,
        node.kubelet_version,
        node.os_image,
        nvidia_runtime="by class" if platform and platform.needs_runtime_class else "default",
        host_plugin=node.advertised if any(vendor.host_plugin(node) for vendor in vendors.ALL.values()) else {},
    )


def _cards(view: NodeView, gpus: Gpus) -> list[Card]:
    counts = (
        gpus.counted.devices.counts
        if gpus.counted.devices
        else {usage.resource: usage.capacity for usage in gpus.usage}
    )
    devices = {
        name.partition("/")[2].removesuffix(SHARED_SUFFIX): min(count, _MOST_CARDS) for name, count in counts.items()
    }
    cards = min(gpus.cards or sum(devices.values()) or 1, _MOST_CARDS)
    return [
        Card(gpus.vendor, gpus.evidence.model, shape.instances, shape.driver or Card.driver, shape.partition)
        for shape in vendors.ALL[gpus.vendor].card_shapes(devices, view.node.labels, cards)
    ]
