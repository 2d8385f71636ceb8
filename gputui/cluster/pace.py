"""Lets bulk work step aside for a moment. Threads share one interpreter, and a key must not queue behind them."""

import time

_PAUSE = 0.06
_LEAST_RUN = 0.02  # between two pauses, so that a key that is held down cannot starve the loading


class Pace:
    def __init__(self) -> None:
        self._until = 0.0

    def make_room(self) -> None:
        now = time.monotonic()
        if now > self._until + _LEAST_RUN:
            self._until = now + _PAUSE

    def give_way(self) -> None:
        if (left := self._until - time.monotonic()) > 0:
            time.sleep(left)
