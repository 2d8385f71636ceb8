"""Turns the watches' changes into fleets for the screens, off the UI's thread and never faster than they draw."""

import logging
import threading
import time
from collections.abc import Callable

from gputui.cluster.session import Session
from gputui.fleet.fleet import Fleet

_PAUSE = 0.1  # batches changes, and leaves time for keys


_PAUSE_WHILE_LOADING = 0.4
_FOR_FIRST_ROWS = 0.15


class LiveFleet:
    def __init__(self, session: Session, deliver: Callable[["LiveFleet", Fleet | Exception], object]) -> None:
        self._session = session
        self._deliver = deliver
        self._drawn = threading.Event()
        self._stopped = False
        threading.Thread(target=self._run, name="fleet", daemon=True).start()

    def drawn(self) -> None:
        self._drawn.set()

    def stop(self) -> None:
        self._stopped = True
        self._drawn.set()

    def _run(self) -> None:
        store, fleet, seen = self._session.store, None, -1
        while not self._stopped:
            version = store.wait(seen, timeout=5)
            if version == seen:
                continue
            seen, began = version, time.monotonic()
            try:
                first = not (fleet and fleet.views)
                fleet = Fleet(store.snapshot(), fleet) if first else Fleet(store.snapshot(), fleet, store.pace.give_way)
                _ = (
                    fleet.totals,
                    fleet.listed,
                    fleet.unserved,
                    fleet.has_exporters,
                )  # worked out here, not on the UI's thread
                if first and fleet.views:
                    store.pace.pause(_FOR_FIRST_ROWS)
                elif not first:
                    store.pace.give_way()
                    if fleet.snapshot.loading:  # the sooner this is drawn, the sooner a key behind it is
                        store.pace.make_room()
            except Exception as error:
                logging.getLogger(__name__).exception("Cannot work out the fleet")
                self._deliver(self, error)
                return
            self._drawn.clear()
            self._deliver(self, fleet)
            self._drawn.wait()
            pause = _PAUSE_WHILE_LOADING if fleet.views and fleet.snapshot.loading else _PAUSE
            time.sleep(max(_PAUSE / 4, pause - (time.monotonic() - began)))
