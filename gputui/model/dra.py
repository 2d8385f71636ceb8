"""Slim copies of the objects of Dynamic Resource Allocation."""

from msgspec import Struct


class DeviceSlice(Struct, frozen=True, gc=False):
    """The GPUs of one DRA ResourceSlice."""

    name: str
    node: str
    vendor: str
    driver: str
    devices: tuple[tuple[str, str], ...]  # name, description
    cards: frozenset[str]  # several devices may be parts of one
