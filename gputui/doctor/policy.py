"""An operator's own resource, such as the ClusterPolicy: where it is, and what it has set."""

from typing import Any

from gputui.doctor.reader import Reader
from gputui.fleet.fleet import Fleet
from gputui.fleet.ownerkinds import OPERATOR
from gputui.model.objects import Json


def name_of(fleet: Fleet, vendor: str) -> str:
    """As the operator's plugin names it; empty without one."""
    owners = (plugin.owner for plugin in fleet.ownership.plugins.values())
    return next(
        (owner.name.partition("/")[2] for owner in owners if (owner.kind, owner.vendor) == (OPERATOR, vendor)), ""
    )


def resources(fleet: Fleet, vendor: str, reader: Reader) -> list[Json]:
    return reader.operator_resources(vendor, name_of(fleet, vendor))


def settings(fleet: Fleet, vendor: str, reader: Reader) -> dict[str, str]:
    """By dotted path, in which a variable goes by its name: toolkit.env.CONTAINERD_SOCKET."""
    found, name = resources(fleet, vendor, reader), name_of(fleet, vendor)
    in_charge = min(found, key=lambda resource: resource["metadata"]["name"] != name, default={})
    return _flat(in_charge.get("spec"), "")


def _flat(tree: Any, path: str) -> dict[str, str]:
    if isinstance(tree, list):
        tree = {entry["name"]: entry.get("value", "") for entry in tree if isinstance(entry, dict) and "name" in entry}
    if not isinstance(tree, dict):
        return {path[1:]: str(tree).lower() if isinstance(tree, bool) else str(tree)}
    return {key: value for name, branch in tree.items() for key, value in _flat(branch, f"{path}.{name}").items()}
