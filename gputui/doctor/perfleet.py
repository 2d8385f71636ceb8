"""What takes a pass over all pods is worked out once, however many nodes ask."""

from collections.abc import Callable
from typing import TypeVar
from weakref import WeakKeyDictionary

from gputui.fleet.fleet import Fleet

T = TypeVar("T")


def once_per_fleet(work: Callable[[Fleet], T]) -> Callable[[Fleet], T]:
    results: WeakKeyDictionary[Fleet, T] = WeakKeyDictionary()

    def remembered(fleet: Fleet) -> T:
        if fleet not in results:
            results[fleet] = work(fleet)
        return results[fleet]

    return remembered
