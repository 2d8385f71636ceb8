"""Where DRA has a number of devices free, for a pod that would ask for them with a claim."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from gputui.fitting.admission import Rules
from gputui.fitting.ask import Ask
from gputui.fitting.survey import Room, Rooms
from gputui.fleet.counts import Usage
from gputui.model.findings import Finding
from gputui.model.quota import Quota
from gputui.model.snapshot import Snapshot
from gputui.text import some

_MOST_LISTED = 6
_QUOTA = "{}.deviceclass.resource.k8s.io/devices"
_CLAIM = """\
kind: ResourceClaimTemplate
apiVersion: resource.k8s.io/v1
metadata: {{name: gpus}}
spec: {{spec: {{devices: {{requests: [{{name: gpu, exactly: {{deviceClassName: {}, count: {}}}}}]}}}}}}
# In the pod's spec:
#   resourceClaims: [{{name: gpu, resourceClaimTemplateName: gpus}}]
# In its container:
#   resources: {{claims: [{{name: gpu}}]}}"""


class Offer(NamedTuple):
    """One node's devices of one model and profile."""

    room: Room
    usage: Usage
    device_class: str
    in_the_way: tuple[str, ...]  # beside too few being free

    @property
    def model(self) -> str:
        return f"{self.usage.model or self.room.model} {self.usage.profile}".strip()

    def takes(self, count: int) -> bool:
        free = self.usage.free
        return not self.in_the_way and count <= (self.usage.allocatable if free is None else free)

    def __str__(self) -> str:
        usage = self.usage
        state = f"{'?' if usage.free is None else usage.free} of {usage.allocatable} {usage.unit} free"
        return f"{self.room.name} ({self.model}): {'; '.join((state, *self.in_the_way))}"


def offers(count: int, rooms: Rooms, rules: Rules, wanted: Callable[[Usage], bool]) -> list[Offer]:
    """The nearest first."""
    found = []
    for trial in rooms.survey(Ask({})):
        for usage in trial.room.view.usage:
            if usage.by_dra and usage.served and wanted(usage):
                name = _class_of(usage, rooms.fleet.snapshot)
                refusing = (
                    f"the quota {quota.key} refuses it" for quota in rules.quotas or () if _refuses(quota, name, count)
                )
                found.append(Offer(trial.room, usage, name, (*map(str, trial.obstacles), *refusing)))
    return sorted(found, key=lambda offer: (not offer.takes(count), len(offer.in_the_way), -(offer.usage.free or 0)))


def how_to_ask(count: int, found: Sequence[Offer], is_the_only_way: bool) -> Finding:
    nearest = found[0]
    drivers = some(sorted({offer.usage.resource for offer in found}))
    subject = "These GPUs" if is_the_only_way else "Some GPUs"
    message = f"{subject} are offered through DRA ({drivers}): a pod asks for them with a ResourceClaim, not a limit."
    lines = [str(offer) for offer in found[:_MOST_LISTED]]
    if len(found) > _MOST_LISTED:
        lines.append(f"and {len(found) - _MOST_LISTED:,} more")
    fix = ""
    if not nearest.takes(count):
        message += f" No node has {count} of them for such a pod now."
    if is_the_only_way:
        lead = "Create this in the pod's namespace. To get one model of several, add a selector:"
        fix = f"{lead}\n{_CLAIM.format(nearest.device_class, count)}"
    is_a_miss = is_the_only_way and not nearest.takes(count)
    return Finding("error" if is_a_miss else "info", "dra", message, evidence="\n".join(lines), fix=fix)


def _class_of(usage: Usage, snapshot: Snapshot) -> str:
    """Each driver installs a class of its own name. NVIDIA's has another for MIG instances."""
    own = [name for name, found in sorted(snapshot.device_classes.items()) if found.driver == usage.resource]
    for_partitions = [name for name in own if usage.profile and name.startswith("mig")]
    return next(iter(for_partitions or (own if usage.resource not in own else ())), usage.resource)


def _refuses(quota: Quota, device_class: str, count: int) -> bool:
    name = _QUOTA.format(device_class)
    return name in quota.hard and quota.left(name) < count
