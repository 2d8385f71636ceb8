"""What stands behind a node's counts: which names a plugin serves, and with which sharing."""

from msgspec.structs import replace

from gputui import vendors
from gputui.fleet.owners import Ownership
from gputui.model.evidence import Evidence
from gputui.model.objects import Counts, Node, Pod
from gputui.model.setting import SHARED_SUFFIX, Devices, Setting

_WHOLE = ("", "none")  # layouts under which no card is split


def in_effect(
    ownership: Ownership, node: Node, evidence: Evidence, pod: Pod | None, counts: Counts
) -> tuple[Setting | None, Devices | None]:
    """The plugin pod's own mark, else the first source that explains the counts. None is unknown."""
    vendor = vendors.ALL[evidence.vendor]
    plugin = ownership.plugins.get(pod.daemon_set) if pod else None
    if pod and (marked := Setting.decode(pod.annotations)):
        if not (plugin and pod.restarted and ownership.config_changed_since(pod)):
            return marked, marked.devices(counts) if pod.ready else None
        # It has read the config again, at a time when that may have said something else.
        return marked if plugin.is_newer_than(pod) else plugin.setting, None
    configured, total = plugin.setting_on(node) if plugin else None, sum(counts.values())
    sources = [configured, vendor.labelled_setting(node.labels)]
    if configured and configured.replicas == 1:  # it may share by means that gputui does not read, as GKE's does
        sources.reverse()
    countable = not evidence.guess or (configured and configured.layout in _WHOLE)
    if pod and plugin and configured and plugin.is_newer_than(pod) and evidence.cards and countable:
        # The pod runs on a config that is gone, and only the counts tell what that said.
        sources.append(replace(configured, replicas=max(1, total // evidence.cards)))
    if len(vendor.modes) == 1:  # it cannot share, so every count is devices
        sources.append(Setting(layout="unknown"))
    explained = [(each, devices) for each in sources if each and (devices := each.devices(counts))]
    if agreeing := [each for each in explained if sum(each[1].counts.values()) == evidence.cards]:
        return agreeing[0]
    if explained and not _shared_unseen(explained[0][0], evidence, total):
        return explained[0]
    return None if counts else configured, None


def _shared_unseen(setting: Setting, evidence: Evidence, total: int) -> bool:
    """Whole cards by the settings, yet a multiple of the cards that a labeller counted."""
    whole = setting.replicas == 1 and setting.layout in _WHOLE
    return whole and not evidence.guess and evidence.cards is not None and total % evidence.cards == 0


def served(node: Node, vendor: str, pod: Pod | None, now: float) -> Counts:
    """The capacity of each name that has a plugin. One with nothing allocatable is left over, or all unhealthy."""
    advertised = vendors.only(vendor, node.advertised)
    registered = pod and pod.ready and pod.age(now) > node.grace

    def is_dead(name: str) -> bool:
        # A sidecar changes names without a restart. So beside live names, only one more MIG profile counts.
        sibling = any(each.partition("-")[0] == name.partition("-")[0] for each in advertised)
        renamed = name.removesuffix(SHARED_SUFFIX) in {each.removesuffix(SHARED_SUFFIX) for each in advertised}
        return bool(registered) and (not advertised or (sibling and not renamed))

    capacity = vendors.only(vendor, node.capacity)
    return {name: count for name, count in capacity.items() if name in advertised or (count and is_dead(name))}
