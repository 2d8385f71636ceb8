"""The pods that hold GPUs, their waste and their quotas, in words."""

from collections import Counter
from collections.abc import Iterable, Sequence

from gputui import vendors
from gputui.model.objects import Counts
from gputui.model.quota import Quota, resource_of
from gputui.present.cards import gibibytes, percent, span
from gputui.text import Line, age, plural
from gputui.usage.holders import Holder, Waste, waste_of

SHARED = "*"
SHARED_NOTE = f"{SHARED} The card is shared: load and memory are the card's, not the pod's."
_BY_DEVICE_CLASS = ".deviceclass.resource.k8s.io/devices"


def workload(holder: Holder) -> str:
    kind, _, key = holder.pod.workload.partition(" ")
    return "-" if kind == "Pod" else f"{kind} {key.partition('/')[2]}"


def count(units: Counts) -> str:
    return ", ".join(plural(number, unit.removesuffix("s")) for unit, number in sorted(units.items()))


def held_for(holder: Holder, now: float) -> str:
    return age(now - holder.since) if holder.since else "?"


def load(holder: Holder) -> str:
    return percent(holder.load) + _mark(holder, holder.load)


def memory(holder: Holder) -> str:
    return ("?" if holder.memory is None else f"{gibibytes(holder.memory)}Gi") + _mark(holder, holder.memory)


def idle(holder: Holder) -> str:
    if holder.idle:
        return age(holder.idle_seconds or 0)
    if holder.idle_cards:
        return f"{len(holder.idle_cards)} of {len(holder.cards)}"
    return "?" if holder.idle is None else "-"


def headline(waste: Waste, pods: int, idle_after: float) -> Line:
    """It calls nothing well that it has not seen."""
    if waste.watched is None or waste.unknown == pods:
        return Line(f"{plural(pods, 'pod')} with GPUs. Their load is unknown.", "dim")
    unknown = f" Load unknown for {plural(waste.unknown, 'pod')}." if waste.unknown else ""
    if waste.idle:
        return Line(f"{_idle_counts(waste)} held and idle for over {age(waste.shortest)}.{unknown}", "warn")
    if waste.undecided:
        return Line(
            f"{plural(waste.undecided, 'pod')} with no load on a GPU so far; idle takes {span(idle_after)}.{unknown}"
        )
    if unknown:
        return Line(f"None of the measured GPUs has been idle for {span(idle_after)}.{unknown}")
    return Line(f"No held GPU has been idle for {span(idle_after)}.", "good")


def namespace_summary(holders: Sequence[Holder], quota: str) -> tuple[str, str, str]:
    """What it holds, its quota, and what of it is idle."""
    units: Counter[str] = Counter()
    for holder in {holder.claimed or holder.pod.key: holder for holder in holders}.values():  # a shared claim, once
        units.update(holder.units)
    waste = waste_of(holders)
    return count(units), quota, f"{_idle_counts(waste)} idle" if waste.idle else ""


def gpu_limits(quota: Quota) -> list[str]:
    """The API server counts only `requests.` of an extended resource."""
    return [
        name
        for name in sorted(quota.hard)
        if (name.startswith("requests.") and vendors.is_gpu(resource_of(name)))
        or (name.endswith(_BY_DEVICE_CLASS) and any(vendor in name for vendor in ("gpu", "mig")))
    ]


def quota_text(quotas: Iterable[Quota]) -> str:
    """A quota counts the pods that wait too."""
    parts = [
        f"{quota.used.get(name, 0):,} of {quota.hard[name]:,} {resource_of(name).removesuffix(_BY_DEVICE_CLASS)}"
        + (" (some pods)" if quota.scopes else "")
        for quota in quotas
        for name in gpu_limits(quota)
    ]
    return f"quota {', '.join(parts)}" if parts else ""


def _idle_counts(waste: Waste) -> str:
    return " and ".join(plural(number, noun) for noun, number in waste.idle.items())


def _mark(holder: Holder, value: float | None) -> str:
    return SHARED if holder.shared and value is not None else " "
