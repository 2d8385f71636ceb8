"""GPUs that other pods have: who they are, and which of them would have to end."""

from collections import Counter
from collections.abc import Sequence

from gputui.fitting.answer import Answer
from gputui.fitting.obstacles import Kind, Obstacle
from gputui.fitting.survey import Rooms, Trial
from gputui.model import accounting
from gputui.model.findings import Finding
from gputui.model.objects import Pod, seconds_since
from gputui.model.quota import amount_text
from gputui.text import age, plural, some

_MOST_LISTED = 8
_ONLY_ROOM = {Kind.HELD, Kind.SHORT, Kind.FEW}


def held(nearest: Trial, trials: Sequence[Trial], rooms: Rooms) -> Answer:
    short = nearest.of(Kind.HELD)[0]
    resource, unit = short.resource, nearest.room.unit(short.resource)
    usable = [trial for trial in trials if trial.kinds <= _ONLY_ROOM | nearest.kinds]
    spare = {trial.room.name: free for trial in usable if (free := trial.room.left.get(resource, 0))}
    # A node with enough GPUs, and too little CPU, is another matter.
    spare = {name: free for name, free in spare.items() if free < short.asked}
    free = sum(spare.values())
    target = min((trial for trial in usable if trial.kinds - {Kind.SHORT} == nearest.kinds - {Kind.SHORT}), key=_cost)
    fix = _once_ended(target)
    if spare:
        fix += f" Or ask for at most {max(spare.values())}."
    shares = some((f"{count} on {name}" for name, count in Counter(spare).most_common()), 6)
    if free >= short.asked and rooms.sees_all_pods:
        message = f"It asks for {short.asked} {resource} on one node. {free} {unit} are free, but as {shares}."
        finding = Finding("error", "gpus-fragmented", message, fix=fix, where="workload")
        return Answer.of("fragmented", f"{free} free, but apart", finding)
    state = "all are held"
    if spare:
        state = f"{'only' if rooms.sees_all_pods else 'at most'} {free} {'is' if free == 1 else 'are'} free ({shares})"
    message = f"It asks for {short.asked} {resource}, and on the nodes that it may use {state}."
    finding = Finding("error", "gpus-held", message, fix=fix, where="workload")
    return Answer.of("full", f"only {free} free" if free else "all GPUs are held", finding)


def who_holds(trials: Sequence[Trial], now: float) -> list[Finding]:
    """On the nodes that the pod selects and finds full, by workload, the largest first."""
    counts: Counter[tuple[str, str]] = Counter()
    pods: dict[tuple[str, str], list[Pod]] = {}
    for trial in trials:
        for short in () if Kind.SELECTOR in trial.kinds else trial.of(Kind.HELD):
            for pod in _holders(trial, short.resource):
                counts[pod.workload, short.resource] += pod.requests[short.resource]
                pods.setdefault((pod.workload, short.resource), []).append(pod)
    lines = []
    for (workload, resource), count in counts.most_common(_MOST_LISTED):
        own = pods[workload, resource]
        since = min(pod.placed or pod.created for pod in own)
        duration = f", for {age(seconds_since(since, now))}" if since else ""
        lines.append(f"{workload}: {count} {resource} on {some(sorted({pod.node for pod in own}), 3)}{duration}")
    if len(counts) > _MOST_LISTED:
        lines.append(f"and {len(counts) - _MOST_LISTED:,} more")
    verb = "holds" if len(counts) == 1 else "hold"
    message = f"{plural(len(counts), 'workload')} {verb} the GPUs on the nodes that it selects."
    return [Finding("info", "gpu-holders", message, evidence="\n".join(lines))] if lines else []


def must_end(trial: Trial) -> list[Pod]:
    """Few pods whose end frees the missing GPUs: those on their way out, and then the largest that are needed."""
    chosen: list[Pod] = []
    for short in trial.of(Kind.HELD):
        resource = short.resource
        others = [pod for pod in _holders(trial, resource) if pod not in chosen]
        # After a card has failed, pods may hold more than the node has.
        excess = max(0, sum(pod.requests[resource] for pod in _holders(trial, resource)) - short.total)
        while others and (missing := excess + _missing(short, chosen)) > 0:
            enough = [pod for pod in others if pod.requests[resource] >= missing]
            leaving = [pod for pod in others if pod.terminating]
            if enough and not leaving:
                chosen.append(min(enough, key=lambda pod: (pod.requests[resource], pod.key)))
            else:
                chosen.append(max(leaving or others, key=lambda pod: (pod.requests[resource], pod.key)))
            others.remove(chosen[-1])
    return chosen


def _holders(trial: Trial, resource: str) -> list[Pod]:
    return [pod for pod in trial.room.view.pods if accounting.holds_devices(pod) and pod.requests.get(resource)]


def _missing(short: Obstacle, ended: list[Pod]) -> int:
    """What the node lacks once these pods are gone."""
    if short.resource == "pods":
        return short.asked - short.left - len(ended)
    return short.asked - short.left - sum((pod.requests | pod.needs).get(short.resource, 0) for pod in ended)


def _cost(trial: Trial) -> tuple[int, int]:
    return sum(short.asked - short.left for short in trial.of(Kind.HELD)), len(trial.obstacles)


def _once_ended(trial: Trial) -> str:
    ending = must_end(trial)
    if not ending:  # they hold another stack's resource
        return f"Wait: {trial.room.name} is the nearest to having room."
    names = some((pod.key + (" (terminating)" if pod.terminating else "") for pod in ending), 6)
    lacking = [
        f"{amount_text(short.resource, missing)} more {short.resource}"
        for short in trial.of(Kind.SHORT)
        if (missing := _missing(short, ending)) > 0
    ]
    also = f", and others free {' and '.join(lacking)}" if lacking else ""
    return f"Wait: {trial.room.name} has room once {names} {'ends' if len(ending) == 1 else 'end'}{also}."
