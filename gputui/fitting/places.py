"""Where a pod that does not exist yet can run now."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from gputui import vendors
from gputui.fitting import admission, spelling
from gputui.fitting.admission import Rules
from gputui.fitting.answer import Answer
from gputui.fitting.ask import Ask
from gputui.fitting.misses import other_ways
from gputui.fitting.obstacles import Kind
from gputui.fitting.survey import Room, Rooms, distance
from gputui.fitting.waiting import weigh, without_private_resources
from gputui.model.findings import Finding
from gputui.model.objects import Json
from gputui.text import nodes_text, plural, some
from gputui.vendors import naming


class Place(NamedTuple):
    node: str
    model: str
    resource: str
    free: int | None  # None where other namespaces' pods are hidden
    pods: int | None  # how many such pods fit
    unit: str
    subject: str
    sure: bool  # nothing that could keep the pod off was left unchecked


@dataclass(frozen=True)
class Fit:
    subject: str
    places: Sequence[Place]
    findings: Sequence[Finding]


def fit_pod(subject: str, ask: Ask, spec: Json, replicas: int, rooms: Rooms, rules: Rules) -> Fit:
    """`ask` and `spec` are of the pod as it would be admitted."""
    unread = list(admission.unread(spec, rules))
    answer = weigh(ask, rooms)
    if refused := admission.refusal(spec, rules):
        return Fit(subject, (), [*refused.before(answer).findings, *unread])
    ask = without_private_resources(ask, rooms)
    places = _places(subject, ask, answer, rooms, sure=not (answer.doubt or unread)) if ask.gpus else []
    notes = [*_cautions(ask, places, answer, rooms), *_capacity(places, spec, replicas, rules)]
    return Fit(subject, places, [*answer.findings, *notes, *unread])


def fit_count(count: int, model: str, resource: str, rooms: Rooms, rules: Rules) -> Fit:
    """For a pod with nothing else: no CPU, no selector and no toleration."""
    subject = f"A pod with {count} {resource or ('GPU' if count == 1 else 'GPUs')}" + (f" of {model}" if model else "")
    chosen = rooms.only([room for room in rooms.all if _is_model(room, model)])
    if model and not chosen.all and rooms.fleet.snapshot.knows("nodes"):
        return Fit(subject, (), [_no_such_model(model, rooms)])
    # CPU is not given, so the rules about it do not count.
    rules = replace(rules, quotas=rules.quotas and list(map(admission.without_compute, rules.quotas)), limits=())
    names = [resource] if resource else _resources(chosen)
    fits = []
    for name in names:
        spec = admission.admitted({"containers": [{"resources": {"limits": {name: count}}}]}, rules)
        fits.append(fit_pod(subject, Ask({name: count}), spec, 1, chosen, rules))
    if places := [place for fit in fits for place in fit.places]:
        findings = [found for fit in fits for found in fit.findings if fit.places or found.code == "quota-exceeded"]
        findings = [replace(found, severity="warning") if found.severity == "error" else found for found in findings]
        return Fit(subject, sorted(places), [*dict.fromkeys(findings), *_by_dra(chosen)])
    nearest = min(range(len(names)), key=lambda index: _distance(Ask({names[index]: count}), chosen))
    return Fit(subject, (), [*fits[nearest].findings, *_by_dra(chosen)])


def _resources(rooms: Rooms) -> list[str]:
    """What is offered, or else what a plugin would offer."""
    present = {vendor for room in rooms.all for vendor in room.view.gpus} or {"nvidia"}
    return sorted(filter(vendors.is_gpu, rooms.offered)) or sorted(map(naming.usual_resource, present))


def _distance(ask: Ask, rooms: Rooms) -> tuple[object, ...]:
    return min(map(distance, rooms.survey(ask)), default=())


def _is_model(room: Room, model: str) -> bool:
    def plain(text: str) -> str:
        return "".join(filter(str.isalnum, text.lower()))

    labels = naming.model_labels(room.view.node.labels)
    return any(plain(model) in plain(name) for name in (room.model, *labels.values()))


def _no_such_model(model: str, rooms: Rooms) -> Finding:
    models = sorted({room.model for room in rooms.all if room.model})
    meant = spelling.closest(model, models, 0.6, by_parts=True)
    message = f"No GPU's model has {model} in its name." + (f" Did you mean {meant}?" if meant else "")
    return Finding("error", "selector-mismatch", message, evidence=f"The models are {some(models, 10) or 'unknown'}.")


def _by_dra(rooms: Rooms) -> Iterator[Finding]:
    if names := [room.name for room in rooms.all if room.view.slices]:
        message = f"DRA serves the GPUs of {nodes_text(names)}. They take a ResourceClaim, and are not counted."
        yield Finding("info", "not-modelled", message)


def _places(subject: str, ask: Ask, answer: Answer, rooms: Rooms, sure: bool) -> list[Place]:
    resource = min(ask.gpus, key=lambda name: (not vendors.is_gpu(name), name))
    places = []
    for room in (trial.room for trial in answer.trials if not trial.obstacles):
        free, pods = (room.left[resource], room.copies(ask)) if rooms.sees_all_pods else (None, None)
        if pods and ask.scheduling.get("hostPorts"):
            pods = 1
        places.append(Place(room.name, room.model, resource, free, pods, room.unit(resource), subject, sure))
    return sorted(places)


def _cautions(ask: Ask, places: list[Place], answer: Answer, rooms: Rooms) -> Iterator[Finding]:
    if not ask.gpus and not answer.cause:
        message = f"It asks for {ask}, so gputui cannot tell where it fits."
        yield Finding("error", "not-modelled", message, fix="Create the pod, and run `gputui why` on it.")
    if ask.gates:
        yield Finding("warning", "gated", f"It waits until the scheduling gate {some(ask.gates)} is lifted.")
    if sliced := [place.node for place in places if place.unit == "slots" and ask.gpus[place.resource] > 1]:
        message = f"On {nodes_text(sliced)} these are slots. Several may be one card, or the plugin may refuse them."
        yield Finding("warning", "slots-not-cards", message)
    if places:
        yield from other_ways(answer.trials, rooms, told={Kind.HELD, Kind.SHORT, Kind.SELECTOR})


def _capacity(places: list[Place], spec: Json, replicas: int, rules: Rules) -> Iterator[Finding]:
    counts = [place.pods for place in places if place.pods is not None]
    if counts and sum(counts) < replicas:
        yield Finding("warning", "some-fit", f"The nodes have room for {sum(counts)} of its {replicas} pods.")
    room = admission.quota_room(spec, rules)
    if places and room and (not counts or room[0] < max(sum(counts), replicas)):
        message = f"The quota {room[1].key} has room for {plural(room[0], 'such pod')}."
        yield Finding("warning" if room[0] < replicas else "info", "some-fit", message)
