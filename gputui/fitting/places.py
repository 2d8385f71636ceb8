"""Where a pod that does not exist yet can run now."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from gputui import vendors
from gputui.fitting import admission, devices, spelling, vgpu
from gputui.fitting.admission import Rules
from gputui.fitting.answer import Answer
from gputui.fitting.ask import Ask
from gputui.fitting.misses import other_ways
from gputui.fitting.obstacles import Kind
from gputui.fitting.survey import Room, Rooms, distance
from gputui.fitting.waiting import weigh, without_private_resources
from gputui.fleet.counts import Usage
from gputui.model import accounting
from gputui.model.findings import Finding
from gputui.model.objects import Json, dig
from gputui.model.podspec import all_containers
from gputui.text import nodes_text, plural, some
from gputui.vendors import naming

_OF_ANY_RESOURCE = ("quota-exceeded", "slots-not-cards")  # news, even where the pod fits under another name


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

    @property
    def is_only_as_slots(self) -> bool:
        """It asks for several GPUs, and wherever it fits they may all be one card."""
        asks_for_several = any(finding.code == "slots-not-cards" for finding in self.findings)
        return asks_for_several and all(place.unit == "slots" for place in self.places)


def fit_pod(subject: str, ask: Ask, spec: Json, replicas: int, rooms: Rooms, rules: Rules) -> Fit:
    """`ask` and `spec` are of the pod as it would be admitted."""
    unread = list(admission.unread(spec, rules))
    ask = vgpu.after_hamis_webhook(ask, rooms)
    answer = weigh(ask, rooms)
    if refused := admission.refusal(spec, rules):
        return Fit(subject, (), [*refused.before(answer).findings, *unread])
    ask = without_private_resources(ask, rooms)
    places = _places(subject, ask, answer, rooms, sure=not (answer.doubt or unread or ask.gates)) if ask.gpus else []
    refusing = _one_slot_only(spec, answer)
    places = [place for place in places if place.node not in refusing]
    notes = [*_cautions(ask, places, answer, rooms), *_capacity(places, spec, replicas, rules)]
    if refusing:
        message = f"The plugin on {nodes_text(refusing)} refuses more than one slot for a container."
        fix = "The scheduler does not know that, and a pod that it puts there fails. Ask for 1, or select whole cards."
        notes.insert(0, Finding("warning" if places else "error", "slots-not-cards", message, fix=fix))
    return Fit(subject, places, [*answer.findings, *notes, *unread])


def fit_count(count: int, model: str, resource: str, rooms: Rooms, rules: Rules) -> Fit:
    """For a pod with nothing else: no CPU, no selector and no toleration."""
    subject = f"A pod with {count} {resource or ('GPU' if count == 1 else 'GPUs')}" + (f" of {model}" if model else "")
    chosen = rooms.only(_of_model(rooms.all, model) if model else rooms.all)
    if model and not chosen.all and rooms.fleet.snapshot.knows("nodes"):
        return Fit(subject, (), [_no_such_model(model, rooms)])
    # CPU is not given, so the rules about it do not count.
    rules = replace(rules, quotas=rules.quotas and list(map(admission.without_compute, rules.quotas)), limits=())
    offers = devices.offers(count, chosen, rules, lambda usage: _is_meant(usage, model, resource))
    is_driver = any(offer.usage.resource == resource for offer in offers)
    by_plugins = [
        room for room in chosen.all if not room.view.slices or any(map(vendors.is_gpu, room.view.node.advertised))
    ]
    only_by_dra = bool(offers) and (is_driver or not (resource or by_plugins))
    fit = Fit(subject, (), ())
    if not only_by_dra:
        fit = _fit_limit(subject, count, resource, chosen if resource or not offers else chosen.only(by_plugins), rules)
    if not offers:
        return fit
    claimable = [
        _place_of(offer, count, subject) for offer in offers if offer.takes(count) and (is_driver or not resource)
    ]
    advice = devices.how_to_ask(count, offers, only_by_dra or (offers[0].takes(count) and not fit.places))
    findings = [advice, *_as_warnings(fit.findings)] if claimable and not fit.places else [*fit.findings, advice]
    return Fit(subject, sorted([*fit.places, *claimable], key=lambda place: place[:3]), findings)


def _fit_limit(subject: str, count: int, resource: str, rooms: Rooms, rules: Rules) -> Fit:
    """Under that name, or under any that a plugin offers."""
    names = [resource] if resource else _resources(rooms)
    fits = []
    for name in names:
        spec = admission.admitted({"containers": [{"resources": {"limits": {name: count}}}]}, rules)
        fits.append(fit_pod(subject, Ask({name: count}), spec, 1, rooms, rules))
    if places := [place for fit in fits for place in fit.places]:
        findings = [found for fit in fits for found in fit.findings if fit.places or found.code in _OF_ANY_RESOURCE]
        return Fit(subject, places, _as_warnings(findings))
    return fits[min(range(len(names)), key=lambda index: _distance(names[index], count, rooms))]


def _as_warnings(findings: Sequence[Finding]) -> list[Finding]:
    milder = (replace(found, severity="warning") if found.severity == "error" else found for found in findings)
    return list(dict.fromkeys(milder))


def _is_meant(usage: Usage, model: str, resource: str) -> bool:
    """A node tells each device's model only where it has several."""
    is_of_model = not (model and usage.model) or any(search(usage.model) for search in _searches(model))
    vendor = vendors.vendor_of(resource)
    return is_of_model and usage.resource in (resource or usage.resource, vendor and vendors.ALL[vendor].dra_driver)


def _place_of(offer: devices.Offer, count: int, subject: str) -> Place:
    """It is never sure, since no claim's selectors are evaluated."""
    usage = offer.usage
    pods = None if usage.free is None else usage.free // count
    return Place(offer.room.name, offer.model, usage.resource, usage.free, pods, usage.unit, subject, sure=False)


def _resources(rooms: Rooms) -> list[str]:
    """What is offered, or else what a plugin would offer."""
    present = {vendor for room in rooms.all for vendor in room.view.gpus} or {"nvidia"}
    return sorted(filter(vendors.is_gpu, rooms.offered)) or sorted(map(naming.usual_resource, present))


def _distance(name: str, count: int, rooms: Rooms) -> tuple[object, ...]:
    """Who asks for several GPUs hardly means slots."""
    only_slots = all(room.unit(name) == "slots" for room in rooms.all if room.total.get(name))
    return count > 1 and only_slots, min(map(distance, rooms.survey(Ask({name: count}))), default=())


def _of_model(rooms: list[Room], model: str) -> list[Room]:
    for search in _searches(model):
        if chosen := [room for room in rooms if any(map(search, _model_names(room)))]:
            return chosen
    return []


def _searches(model: str) -> list[Callable[[str], object]]:
    """L4 is a part of L40S too, and means that only where no model has it as a word."""
    letters = "[-_ ]*".join(filter(str.isalnum, model)) or re.escape(model)
    return [re.compile(pattern, re.IGNORECASE).search for pattern in (rf"(?<![a-z0-9]){letters}(?![a-z0-9])", letters)]


def _model_names(room: Room) -> list[str]:
    return [
        room.model,
        *(usage.model for usage in room.view.usage),
        *naming.model_labels(room.view.node.labels).values(),
    ]


def _no_such_model(model: str, rooms: Rooms) -> Finding:
    models = sorted({room.model for room in rooms.all if room.model})
    meant = spelling.closest(model, models, 0.6, by_parts=True)
    message = f"No GPU's model has {model} in its name." + (f" Did you mean {meant}?" if meant else "")
    evidence = f"The models are {some(models, 10) or 'unknown'}."
    resources = sorted(name for name in rooms.offered if model.lower() in name.lower())
    fix = f"A resource has: use --resource {resources[0]}." if resources else ""
    return Finding("error", "selector-mismatch", message, evidence=evidence, fix=fix)


def _places(subject: str, ask: Ask, answer: Answer, rooms: Rooms, sure: bool) -> list[Place]:
    resource = min(ask.gpus, key=lambda name: (not vendors.is_gpu(name), name))
    places = []
    for room in (trial.room for trial in answer.trials if not trial.obstacles):
        free, pods = (room.left[resource], room.copies(ask)) if rooms.sees_all_pods else (None, None)
        if pods and ask.scheduling.get("hostPorts"):
            pods = 1
        places.append(Place(room.name, room.model, resource, free, pods, room.unit(resource), subject, sure))
    return sorted(places)


def _one_slot_only(spec: Json, answer: Answer) -> list[str]:
    """The nodes with room whose plugin would fail the pod, by failRequestsGreaterThanOne or under MPS."""
    asked = (accounting.counts(dig(container, "resources", "limits")) for container in all_containers(spec))
    several = {name for limits in asked for name, count in limits.items() if count > 1}
    return [
        trial.room.name
        for trial in answer.trials
        if not trial.obstacles
        and any(one.usage.resource in several and one.largest < (one.usage.free or 0) for one in trial.room.view.stock)
    ]


def _cautions(ask: Ask, places: list[Place], answer: Answer, rooms: Rooms) -> Iterator[Finding]:
    if not ask.gpus and not answer.cause:
        message = f"It asks for {ask}, so gputui cannot tell where it fits."
        yield Finding("error", "not-modelled", message, fix="Create the pod, and run `gputui why` on it.")
    if ask.gates:
        yield Finding("warning", "gated", f"It waits until the scheduling gate {some(ask.gates)} is lifted.")
    if sliced := [place.node for place in places if place.unit == "slots" and ask.gpus[place.resource] > 1]:
        message = f"On {nodes_text(sliced)} these are slots. Several may be one card, or the plugin may refuse them."
        yield Finding("warning", "slots-not-cards", message)
    views = rooms.fleet.views
    if faulty := [place.node for place in places if views[place.node].tone == "bad"]:
        message = f"It may not get a working GPU on {nodes_text(faulty)}."
        evidence, fix = some(f"{name}: {views[name].state}" for name in faulty), f"Run `gputui doctor {faulty[0]}`."
        yield Finding("warning", "node-faulty", message, evidence=evidence, fix=fix, confidence="possible")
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
