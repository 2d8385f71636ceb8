"""The objects of Dynamic Resource Allocation."""

from gputui import vendors
from gputui.model.dra import DeviceSlice
from gputui.model.objects import Json, dig


def device_slice(manifest: Json) -> DeviceSlice | None:
    spec = manifest["spec"]
    vendor = next((vendor for vendor in vendors.ALL.values() if vendor.dra_driver == spec["driver"]), None)
    if not vendor or not spec.get("nodeName"):
        return None
    devices, cards = [], set()
    for device in spec.get("devices") or ():
        detail = device.get("basic", device)  # v1beta1 nests the details
        names = (dig(detail, "attributes", key, "string") for key in ("productName", "model", "profile"))
        words = [*names, dig(detail, "capacity", "memory", "value")]
        devices.append((device["name"], " ".join(filter(None, words))))
        identities = (dig(detail, "attributes", key, "string") for key in ("parentUUID", "uuid"))
        cards.add(next(filter(None, identities), device["name"]))
    name = manifest["metadata"]["name"]
    return DeviceSlice(name, spec["nodeName"], vendor.name, spec["driver"], tuple(devices), frozenset(cards))
