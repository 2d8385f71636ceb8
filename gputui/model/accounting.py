"""What a pod holds, counted as the scheduler counts it."""

import math
from collections import Counter
from collections.abc import Callable, Iterable

from kubernetes.utils.quantity import parse_quantity

from gputui.model.objects import Counts, Json, Pod, dig


def counts(quantities: Json | None, wanted: Callable[[str], bool] = bool) -> Counts:
    """Whole numbers for the wanted resources, and CPU in thousandths. The API server writes 1000 as `1k`."""
    return {
        name: math.ceil(parse_quantity(value) * (1000 if name == "cpu" else 1))
        for name, value in (quantities or {}).items()
        if wanted(name)
    }


def demand(spec: Json, wanted: Callable[[str], bool] = bool) -> Counts:
    def asked(container: Json) -> Counter[str]:
        resources = container.get("resources") or {}
        return Counter(counts({**resources.get("limits", {}), **resources.get("requests", {})}, wanted))

    sidecars: Counter[str] = Counter()
    start_up_peak: Counter[str] = Counter()
    for container in spec.get("initContainers") or ():
        if container.get("restartPolicy") == "Always":
            sidecars += asked(container)
        else:
            start_up_peak |= sidecars + asked(container)
    running = sum(map(asked, spec["containers"]), sidecars)
    total = running | start_up_peak
    for name, amount in counts(dig(spec, "resources", "requests"), wanted).items():  # set for the pod as a whole
        total[name] = amount
    return dict(total + Counter(counts(spec.get("overhead"), wanted)))


def holds_devices(pod: Pod) -> bool:
    """Terminating pods still hold theirs; finished ones don't."""
    return bool(pod.node and pod.requests) and pod.phase not in ("Succeeded", "Failed")


def used(pods: Iterable[Pod]) -> Counts:
    total: Counts = {}
    for pod in filter(holds_devices, pods):
        for name, count in pod.requests.items():
            total[name] = total.get(name, 0) + count
    return total
