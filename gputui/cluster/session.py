"""One connection to one cluster."""

from functools import cached_property
from typing import TYPE_CHECKING

from gputui.cluster.api import Api
from gputui.cluster.kubeconfig import Target
from gputui.cluster.objects import Objects
from gputui.cluster.store import Store

if TYPE_CHECKING:
    from gputui.cluster.helm import Helm


class Session:
    def __init__(self, target: Target, read_only: bool = False, helm: str | None = None) -> None:
        self.target = target
        self.api = Api(target, read_only)
        self.store = Store(self.api)
        self.objects = Objects(self.api)
        self._helm_executable = helm

    @cached_property
    def helm(self) -> "Helm":
        from gputui.cluster.helm import Helm  # pyhelm3 is slow to import, and looking does not need it

        return Helm(self.api, self._helm_executable)

    def close(self) -> None:
        self.store.stop()
        if "helm" in vars(self):
            self.helm.close()
