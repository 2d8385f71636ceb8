"""The base of the structs that name the few fields which are read."""

from msgspec import Struct


class Wire(Struct, rename="camel", gc=False, frozen=True):
    pass
