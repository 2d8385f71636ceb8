"""The DaemonSets that Helm rendered for a pool, beside the pods that run now."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from gputui import vendors
from gputui.model.diff import ObjectChange, comparable
from gputui.model.findings import Finding
from gputui.model.objects import REVISION_HASH, Json, Node, Pod
from gputui.model.placement import Refusal
from gputui.model.plan import Observed
from gputui.model.podspec import pod_spec
from gputui.model.pool import Pool
from gputui.model.poolpods import checksum_of, is_left_behind
from gputui.model.setting import CHECKSUM_ANNOTATION
from gputui.text import plural, some


@dataclass(frozen=True)
class _DaemonSet:
    change: ObjectChange
    manifest: Json
    live_hash: str | None

    @cached_property
    def _template_changes(self) -> bool:
        live, wanted = self.change.live or self.manifest, self.manifest
        return bool(comparable(live, wanted)["spec"]["template"] != comparable(wanted, wanted)["spec"]["template"])

    def outdates(self, pod: Pod) -> bool:
        if pod.annotations.get(CHECKSUM_ANNOTATION) != checksum_of(self.manifest):
            return True
        # `kubectl set image` changes the template and leaves the checksum. While that edit is live, the pods made
        # from it are the wrong ones; once it is taken back, those that were not made from the live template.
        from_live_template = self.live_hash in (None, pod.labels.get(REVISION_HASH))
        return from_live_template if self._template_changes else not from_live_template


class Rendered:
    def __init__(self, pool: Pool, observed: Observed) -> None:
        self._pool = pool
        self._was_rendered = observed.release is not None
        self.daemon_sets = {
            change.ref.key: _DaemonSet(change, change.wanted, observed.template_hashes.get(change.ref.name))
            for change in observed.changes
            if change.wanted and change.ref.kind == "DaemonSet"
        }
        # The official chart always renders its MPS daemon, which has work to do only under MPS.
        official = None if pool.bundled else vendors.ALL[pool.vendor].official
        self.needed = {
            key: daemon_set.manifest
            for key, daemon_set in self.daemon_sets.items()
            if not official or official.needs(pool, pod_spec(daemon_set.manifest))
        }

    def refusals(self, node: Node) -> dict[str, Refusal | None]:
        return {
            key: vendors.refusal(pod_spec(daemon_set.manifest), node) for key, daemon_set in self.daemon_sets.items()
        }

    def outdates(self, pod: Pod) -> bool:
        """Of a pod that belongs to the pool."""
        if not is_left_behind(pod, self._pool):
            return self.daemon_sets[pod.daemon_set].outdates(pod)
        checksums = {checksum_of(daemon_set.manifest) for daemon_set in self.daemon_sets.values()}
        return pod.annotations.get(CHECKSUM_ANNOTATION) not in checksums

    def faults(self, outsiders: list[Node]) -> Iterator[Finding]:
        """What is wrong with the chart itself. `outsiders` are the nodes that are not in the pool."""
        for key, manifest in self.needed.items():
            if reached := [node.name for node in outsiders if not vendors.refusal(pod_spec(manifest), node)]:
                message = f"DaemonSet {key} would also run on {plural(len(reached), 'node')} outside the pool."
                fix = "Use a chart that honours the value nodeSelector."
                yield Finding("error", "outside-pool", message, evidence=some(reached), fix=fix)
        has_plugin = any(vendors.plugin_vendor(pod_spec(manifest)) for manifest in self.needed.values())
        if self._was_rendered and not has_plugin:
            message = f"The chart renders no {vendors.ALL[self._pool.vendor].title} device plugin."
            yield Finding("error", "no-plugin-in-chart", message, fix="Check the pool's `chart`.")
