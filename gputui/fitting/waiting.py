"""Why a pod has no node, from a snapshot alone."""

import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import NamedTuple

from gputui.fitting import hearsay, vgpu
from gputui.fitting.answer import Answer
from gputui.fitting.ask import Ask
from gputui.fitting.misses import explain_miss, other_ways
from gputui.fitting.rollout import with_rollout_in_mind
from gputui.fitting.survey import Rooms, Trial, distance
from gputui.fleet.fleet import Fleet
from gputui.model.findings import Finding
from gputui.model.objects import Pod, seconds_since
from gputui.text import age, nodes_text, some

_KUEUE = "kueue.x-k8s.io/"
# In the scheduler's message, and what that is in a few words.
_UNMODELLED = {
    r"(?i)volume": "its volumes",
    r"topology spread": "topology spread",
    r"anti-affinity": "pod anti-affinity",
    r"pod affinity": "pod affinity",
    r"free ports": "host ports",
    r"(?i)\bgang\b|pod ?group|minAvailable|minMember": "its gang",
}
_CURES = {
    "its volumes": "Check that its claims are bound, and that their volumes are in a GPU node's zone. A StorageClass "
    "with WaitForFirstConsumer puts them there.",
    "topology spread": "GPU nodes may be missing in some zones. Raise maxSkew, or use ScheduleAnyway.",
    "pod anti-affinity": "Each GPU node with room has a pod that it must avoid. Make that rule a preferred one.",
    "pod affinity": "The pods that it must run beside are on no GPU node with room. Move them, or drop that affinity.",
    "its gang": "Its pods start only together. Check that as many exist as its PodGroup's minimum, that all of them "
    "fit at once, and that its queue has the quota.",
    "host ports": "Another pod on those nodes has its host port. Drop hostPort or hostNetwork, or use another port.",
}


class Waiting(NamedTuple):
    pod: Pod
    ask: Ask
    answer: Answer

    @property
    def why(self) -> str:
        cause, summary = self.answer.cause, self.answer.summary
        return summary if cause == "other" else f"{cause}: {summary}"

    def age(self, now: float) -> str:
        return age(seconds_since(self.pod.created, now)) if self.pod.created else "?"


def waiting_pods(fleet: Fleet, give_way: Callable[[], None] = lambda: None) -> list[Waiting]:
    """Pods that ask for the same share one answer. It keeps no nodes, which for many pods would be large."""
    rooms = Rooms(fleet)
    answers: dict[tuple[bytes, str], Answer] = {}
    found = []
    for pod in fleet.snapshot.pending:
        ask = Ask.of(pod)
        key = (ask.key, pod.short_reason)
        if key not in answers:
            give_way()
            answers[key] = replace(explain_waiting(ask, pod.short_reason, rooms), trials=())
        found.append(Waiting(pod, ask, with_rollout_in_mind(pod, answers[key], rooms)))
    return found


def explain_waiting(ask: Ask, said: str, rooms: Rooms) -> Answer:
    """`said` is the scheduler's message, if it has left one."""
    on_nodes = weigh(ask, rooms)
    if ask.gates:
        return _gated(ask.gates).before(on_nodes)
    if ask.has_claims and not (ask.gpus and on_nodes.cause):
        answer = _claim().before(on_nodes)
    elif on_nodes.cause:
        answer = on_nodes
    else:
        answer = _despite_room(ask, said, on_nodes, rooms)
    if said:
        scheduler = f"The scheduler {ask.other_scheduler}".strip()
        answer = answer.adding(Finding("info", "scheduler-says", f"{scheduler} says: {said}"))
    return answer


def weigh(ask: Ask, rooms: Rooms) -> Answer:
    """By the nodes alone. There is no cause while some node may take the pod."""
    if not rooms.fleet.snapshot.knows("nodes"):
        return Answer(None, "", tuple(unchecked(ask, rooms)))
    ask = without_private_resources(ask, rooms)
    trials = sorted(rooms.survey(ask), key=distance)
    if not ask.gpus:  # a claim or a fraction, which only a node with GPUs can serve
        trials = [trial for trial in trials if trial.room.view.slices or ask.fractions]
    clear = [trial.room.name for trial in trials if not trial.obstacles]
    if not clear and (trials or ask.gpus):
        return explain_miss(ask, trials, rooms).adding(*unchecked(ask, rooms))
    doubts = [*([] if rooms.sees_all_pods else ["other namespaces' pods"]), *ask.unmodelled]
    doubt = f"no obstacle, but not checked: {', '.join(doubts)}" if doubts else ""
    return Answer(None, "", tuple(unchecked(ask, rooms)), trials, doubt)


def without_private_resources(ask: Ask, rooms: Rooms) -> Ask:
    """Beside a real one, another scheduler may take names that no node lists, such as HAMi's nvidia.com/gpumem."""
    if not ask.other_scheduler or rooms.offered.isdisjoint(ask.gpus):
        return ask
    private = ask.gpus.keys() - rooms.offered
    return replace(ask, amounts={name: count for name, count in ask.amounts.items() if name not in private})


def unchecked(ask: Ask, rooms: Rooms) -> Iterator[Finding]:
    if not rooms.fleet.snapshot.knows("nodes"):
        message = "You may not list nodes. That hides their GPUs, labels and taints, and who holds the GPUs."
        yield Finding("warning", "not-checked", message, fix="Ask for the right to list nodes.")
    elif not rooms.sees_all_pods:
        message = "You may not list pods in all namespaces. That hides how much is free, and who holds the rest."
        yield Finding("warning", "not-checked", message)
    if ask.unmodelled:
        yield Finding("info", "not-modelled", f"gputui does not work out: {', '.join(ask.unmodelled)}.")


def _gated(gates: list[str]) -> Answer:
    by_kueue = any(gate.startswith(_KUEUE) for gate in gates)
    message = f"The scheduling gate {some(gates)} holds it back, so no scheduler looks at it."
    fix = "The controller that set the gate lifts it. Check that it runs, and what it waits for."
    if by_kueue:
        fix = "Kueue lifts the gate when its queue has quota. `kubectl get workloads` shows the state."
    finding = Finding("error", "gated", message, fix=fix, where="cluster")
    return Answer.of("gated", "queued by Kueue" if by_kueue else f"gated by {gates[0]}", finding)


def _claim() -> Answer:
    finding = Finding("error", "claim-waits", "It asks for its devices through a ResourceClaim, and has no node yet.")
    return Answer.of("claim", "waits for a claim", finding)


def _despite_room(ask: Ask, said: str, on_nodes: Answer, rooms: Rooms) -> Answer:
    """No obstacle was found on some node, and yet the pod waits."""
    clear = [trial for trial in on_nodes.trials if not trial.obstacles]
    guess = None
    if not rooms.fleet.snapshot.knows("nodes"):
        guess = hearsay.without_nodes(ask, said)
    elif not rooms.sees_all_pods and not _unmodelled_in(said):
        guess = _by_hidden_pods(ask, said, on_nodes, rooms)
    answer = (vgpu.beyond_the_cards(ask, clear) or guess or _unexplained(ask, said, clear)).before(on_nodes)
    if said and not answer.doubt:
        return replace(answer, doubt="no obstacle found, but the scheduler has refused the pod")
    return answer


def _by_hidden_pods(ask: Ask, said: str, on_nodes: Answer, rooms: Rooms) -> Answer | None:
    guess = hearsay.by_shortage(ask, said)
    return guess and guess.adding(*other_ways(on_nodes.trials, rooms, set()))


def _unmodelled_in(said: str) -> str:
    return next((words for pattern, words in _UNMODELLED.items() if re.search(pattern, said)), "")


def _unexplained(ask: Ask, said: str, clear: list[Trial]) -> Answer:
    names = nodes_text([trial.room.name for trial in clear])
    room = f"Nothing that gputui checks is in the way on {names}. " if clear else ""
    scheduler = ask.other_scheduler or "the scheduler"
    if not said:
        message = f"{room}There is no word from {scheduler} on this pod."
        fix = f"A new pod needs a moment. If this lasts, check that {scheduler} runs and takes this pod's queue."
        finding = Finding("error", "scheduler-silent", message, fix=fix, where="cluster")
        return Answer.of("other", f"no word from {scheduler}", finding)
    if culprit := _unmodelled_in(said):
        message = f"{room}It is refused over {culprit}, which gputui does not work out: {said}"
        finding = Finding("error", "scheduler-refuses", message, fix=_CURES[culprit], where="workload")
        return Answer.of("other", f"refused over {culprit}", finding)
    message = f"{room}It is refused by {scheduler}: {said}"
    fix = "Go by that message."
    if not ask.other_scheduler:
        fix += " It may be older than the free room, or a pod of higher priority may be promised that room."
    finding = Finding("error", "scheduler-refuses", message, fix=fix)
    return Answer.of("other", f"held back by {scheduler}", finding)
