"""Everything that a diagnosis reads beyond the snapshot, each thing once. What it cannot read, it says."""

import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple, TypeVar

from gputui import vendors
from gputui.cluster.lookups import Lookups
from gputui.cluster.pods import Pods
from gputui.doctor.podreader import PodReader
from gputui.errors import GputuiError
from gputui.model.findings import Finding
from gputui.model.objects import Json, Node, Pod, dig
from gputui.model.podspec import host_paths, pod_spec
from gputui.vendors.stack import part_of

T = TypeVar("T")
_EXPORTER_FAILURES = 8  # in a row. Each may take a timeout, so the rest are then left alone


class Installed(NamedTuple):
    """A DaemonSet of the GPU stack."""

    key: str
    link: str
    vendor: str
    spec: Json
    is_complete: bool  # by its own status, it has every pod that it should


class Reader(PodReader):
    def __init__(self, pods: Pods, lookups: Lookups, patient: bool = True) -> None:
        super().__init__(pods, patient)
        self._lookups = lookups
        self._lock = threading.Lock()
        self._read_once: dict[str, list[Any]] = {}
        self._exporter_failures = 0

    def failed_pods(self, node: str | None) -> list[Pod]:
        return self._once("pods that the kubelet rejected", lambda: self._lookups.failed_pods(node))

    def daemon_sets(self) -> list[Installed]:
        def read() -> list[Installed]:
            return list(filter(None, map(_installed, self._lookups.daemon_sets())))

        return self._once("the GPU stack's DaemonSets", read)

    def config_maps(self, namespace: str) -> list[Json]:
        return self._once(f"the ConfigMaps in {namespace}", lambda: self._lookups.config_maps(namespace))

    def operator_resources(self, vendor: str, known_name: str = "") -> list[Json]:
        """The ClusterPolicy and its like, which come first, and then the operator's other resources."""
        maker = vendors.ALL[vendor]
        first, *others = maker.operator_resources

        def read() -> list[Json]:
            found = self._lookups.custom_resources(first, "" if maker.operator_is_namespaced else known_name)
            for resource in others if found else ():
                with suppress(GputuiError):  # few clusters have them, and few roles
                    found += self._lookups.custom_resources(resource)
            return found

        return self._once(f"the {maker.operator_kind}", read)

    def has_operator_resource(self, vendor: str) -> bool:
        """For a cluster that shows no other trace of the operator. Not to be let in is then no gap."""

        def read() -> list[Json]:
            with suppress(GputuiError):
                return self._lookups.custom_resources(vendors.ALL[vendor].operator_resources[0])
            return []

        return bool(self._once(f"any resource of {vendor}", read))

    def since_written(self, node: Node, field: str) -> float:
        """How long a label or a taint has stood at least. Unknown counts as long."""
        with suppress(GputuiError):
            return self.since(self._lookups.written_at(node.name, field))
        return self.since("")

    def metrics(self, pod: Pod, port: int) -> str:
        if self._exporter_failures >= _EXPORTER_FAILURES:
            return ""
        try:
            text = self._pods.metrics(pod, port)
        except GputuiError as error:
            self._exporter_failures += 1
            self._unread.setdefault("the exporters' Xid and memory errors", error.message)
            return ""
        self._exporter_failures = 0
        return text

    def unread(self) -> list[Finding]:
        return [
            Finding("info", "not-checked", f"Could not read {what}.", evidence=why, fix="See docs/rbac.md.")
            for what, why in sorted(self._unread.items())
        ]

    def _once(self, what: str, read: Callable[[], list[T]]) -> list[T]:
        with self._lock:
            if what not in self._read_once:
                try:
                    self._read_once[what] = read()
                except GputuiError as error:
                    self._read_once[what], self._unread[what] = [], error.message
            return self._read_once[what]


def _installed(manifest: Json) -> Installed | None:
    metadata, spec = manifest["metadata"], pod_spec(manifest)
    images = tuple(container.get("image", "") for container in spec["containers"])
    part = part_of("DaemonSet", metadata["name"], "", images, tuple(host_paths(spec)))
    wanted, made = (dig(manifest, "status", f"{kind}NumberScheduled") or 0 for kind in ("desired", "current"))
    key = f"{metadata['namespace']}/{metadata['name']}"
    return part and Installed(key, part.link, part.vendor, spec, 0 < wanted <= made)
