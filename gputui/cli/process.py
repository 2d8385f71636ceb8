"""What makes gputui's own process start and end sooner. Another program that imports gputui gets none of it."""

import atexit
import gc
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib import import_module
from types import ModuleType

# Of `kubernetes`, gputui uses the kubeconfig's loader, the connection pool and quantities. Importing any of them would
# load the typed client, WebSockets, OAuth and `requests` too, which takes a tenth of the time to the first rows.
UNUSED = (
    "kubernetes.client.api_client",
    "kubernetes.dynamic",
    "kubernetes.informer",
    "kubernetes.leaderelection",
    "kubernetes.stream",
    "kubernetes.watch",
    "oauthlib",
    "oauthlib.oauth2",
    "requests_oauthlib",
)
_OBJECTS_BETWEEN_COLLECTIONS = 100_000
_OBJECTS_BETWEEN_COLLECTIONS_IN_THE_APP = 20_000  # a key may wait for one


class _NotLoaded(ModuleType):
    """Stands in for a module until one of its names is called."""

    def __getattr__(self, name: str) -> Callable[..., object]:
        if name.startswith("__"):
            raise AttributeError(name)

        def call(*arguments: object, **options: object) -> object:
            for unused in UNUSED:
                if isinstance(sys.modules.get(unused), _NotLoaded):
                    del sys.modules[unused]
            return getattr(import_module(self.__name__), name)(*arguments, **options)

        return call


def prepare_process() -> None:
    for name in UNUSED:
        sys.modules.setdefault(name, _NotLoaded(name))
    # Most objects live until the end, so collect garbage seldom, and skip the collection at exit.
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    atexit.register(gc.freeze)


@contextmanager
def loading_the_app() -> Iterator[None]:
    gc.disable()  # imports make no garbage, and collecting during them costs a tenth of the start
    try:
        yield
    finally:
        # Keys must not wait for the threads that decode, nor for a collection of everything that was imported.
        sys.setswitchinterval(0.001)
        gc.freeze()
        gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS_IN_THE_APP)
        gc.enable()
