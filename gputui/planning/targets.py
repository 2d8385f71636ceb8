"""From what was asked to the pool that should exist: its nodes, and the revision that records it."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from msgspec.structs import replace

from gputui import vendors
from gputui.errors import GputuiError
from gputui.fleet.fleet import Fleet
from gputui.model import labels
from gputui.model.findings import Finding
from gputui.model.objects import Node
from gputui.model.placement import lasting_taints, toleration_for
from gputui.model.plan import Intent, Target
from gputui.model.pool import FORMAT_VERSION, Pool
from gputui.model.record import Record, Revision
from gputui.model.snapshot import Snapshot
from gputui.planning.values import declared_tolerations
from gputui.text import did_you_mean, plural, some

_MOST_SUGGESTIONS = 10  # each compares a name with every node's


def recorded(snapshot: Snapshot, names: Sequence[str] = ()) -> list[Record]:
    """The records of the named pools, or of all."""
    pools = snapshot.records
    if not snapshot.knows("configmaps"):
        raise GputuiError("You may not list ConfigMaps, where the pools are recorded.", "docs/rbac.md has the role.")
    if not pools:
        raise GputuiError("This cluster has no pools.", "`gputui setup` makes one.")
    for name in set(names) - pools.keys():
        raise GputuiError(f"There is no pool {name}.", f"{did_you_mean(name, pools)}The pools are {some(pools, 8)}.")
    return [pools[name] for name in names or sorted(pools)]


def resolve(intent: Intent, fleet: Fleet, before: Record | None) -> Target:
    if intent.pool:
        return _applying(intent, intent.pool, fleet, before)
    before = before or recorded(fleet.snapshot, [intent.name])[0]
    current = before.current
    if intent.kind == "undo" and before.removing != "undo":
        if before.removing:
            return _undoing(intent, fleet, before, current.number)
        if before.undoing:  # asking again means finishing that undo, not going back further
            return _target(intent, fleet.snapshot, before, before)
        if current.undo_to is not None:
            return _undoing(intent, fleet, before, current.undo_to)
    kind = before.removing or ("undo" if intent.kind == "undo" else "remove")
    return Target(intent, before.pool, before, replace(before, removing=kind), {})


def still_to_do(intents: Sequence[Intent], records: Mapping[str, Record]) -> list[Intent]:
    """When an undo of several pools is taken up again, those that it has finished stay as they are."""
    if not any(intent.kind == "undo" and intent.name in records and records[intent.name].undoing for intent in intents):
        return list(intents)

    def finished(record: Record | None) -> bool:
        return not record or (record.current.action == "undo" and record.is_verified)

    return [intent for intent in intents if intent.kind != "undo" or not finished(records.get(intent.name))]


def rebuilt(pool: Pool, fleet: Fleet) -> Record:
    """A record for a pool that has lost its own. What came before is unknown, so there is no undo."""
    record = _applying(Intent.apply(pool), pool, fleet, None).record
    return replace(record, revisions=(replace(record.current, state="released", undo_to=0),))


def _tolerating(revision: Revision, snapshot: Snapshot) -> Revision:
    pool = Pool.model_validate(revision.pool)
    tolerated = declared_tolerations(pool) + [toleration_for(taint) for taint in revision.derived]
    members = _members(pool, revision, snapshot).values()
    return replace(revision, derived=(*revision.derived, *lasting_taints(members, tolerated)))


def _undoing(intent: Intent, fleet: Fleet, before: Record, number: int) -> Target:
    earlier = before.revision(number)
    if not earlier:
        raise GputuiError(f"The history of {intent.name} goes back no further.", "Apply a pool file, or remove it.")
    drifted = _config_drifted(fleet, before)
    revision = replace(
        _tolerating(earlier, fleet.snapshot),
        number=before.current.number + 1,
        action="undo",
        state="started",
        restored=earlier.restored or earlier.number,
        restarts=_more_restarts(before) if drifted else earlier.restarts,
    )
    record = replace(before, revisions=(*before.revisions, revision), removing="")
    return _target(intent, fleet.snapshot, before, record, drifted)


def _applying(intent: Intent, pool: Pool, fleet: Fleet, before: Record | None) -> Target:
    aliases, findings = _aliases(intent, pool, fleet.snapshot, before)
    kept = before.current.derived if before else ()
    revision = _tolerating(
        Revision(1, "apply", pool.to_json(), "started", aliases=aliases, derived=kept), fleet.snapshot
    )
    if not before:
        return _target(intent, fleet.snapshot, None, Record(FORMAT_VERSION, (revision,)), findings=findings)
    current, drifted = before.current, _config_drifted(fleet, before)
    findings += _fixed_fields(before.pool, pool)
    same_pool = current.pool == revision.pool
    if same_pool and not (drifted or before.removing) and (current.aliases, kept) == (aliases, revision.derived):
        return _target(intent, fleet.snapshot, before, before, findings=findings)
    # Undo skips repairs, which changed no setting, and changes that never worked.
    skipped = same_pool or (not before.proven and before.revision(current.undo_to) is not None)
    revision = replace(
        revision,
        number=current.number + 1,
        undo_to=current.undo_to if skipped else current.number,
        restarts=_more_restarts(before) if drifted else current.restarts,
    )
    record = replace(before, revisions=(*before.revisions, revision), removing="")
    return _target(intent, fleet.snapshot, before, record, drifted, findings)


def _target(
    intent: Intent,
    snapshot: Snapshot,
    before: Record | None,
    record: Record,
    drifted: bool = False,
    findings: list[Finding] | None = None,
) -> Target:
    pool = record.pool
    members = _members(pool, record.current, snapshot)
    gone = tuple(sorted(_ever_members(before).intersection(record.current.nodes) - members.keys()))
    found = [*(findings or ()), *(_empty_selector(pool, snapshot, intent) if pool.selector and not members else ())]
    return Target(intent, pool, before, record, members, gone, drifted, tuple(found))


def _members(pool: Pool, revision: Revision, snapshot: Snapshot) -> dict[str, Node]:
    nodes = snapshot.nodes
    if pool.selector:
        return {name: nodes[name] for name in sorted(nodes) if labels.matches(pool.selector, nodes[name].labels)}
    return {name: nodes[name] for name in sorted(revision.nodes) if name in nodes}


def _ever_members(record: Record | None) -> set[str]:
    return {*record.devices, *(name for revision in record.revisions for name in revision.nodes)} if record else set()


def _aliases(
    intent: Intent, pool: Pool, snapshot: Snapshot, before: Record | None
) -> tuple[dict[str, str], list[Finding]]:
    """Hostnames and addresses as node names. A node that has left keeps the name that it had."""
    unknown = [typed for typed in pool.nodes if typed not in snapshot.nodes]
    if not unknown:
        return {}, []
    answers_to = defaultdict(set)
    for node in snapshot.nodes.values():
        for alias in (node.name, node.labels.get("kubernetes.io/hostname", ""), *node.addresses):
            answers_to[alias.lower()].add(node.name)
    history = before.revisions if before else ()
    remembered = {typed: name for revision in history for typed, name in revision.aliases.items()}
    former = _ever_members(before)
    aliases: dict[str, str] = {}
    findings: list[Finding] = []
    for typed in unknown:
        names = sorted(answers_to.get(typed.lower(), ()))
        place = f"{intent.places[typed]}: " if typed in intent.places else ""
        if len(names) > 1:
            message = f"{place}{typed} belongs to several nodes: {some(names)}."
            findings.append(Finding("error", "ambiguous-node", message, fix="Use the node's name."))
        elif names or typed in remembered:
            aliases[typed] = names[0] if names else remembered[typed]
        elif typed not in former:
            nearest = did_you_mean(typed, answers_to) if len(findings) < _MOST_SUGGESTIONS else ""
            message = f"{place}No node has the name, hostname or address {typed}."
            findings.append(
                Finding("error", "unknown-node", message, fix=f"{nearest}`gputui status --all` lists them.")
            )
    return aliases, findings


def _fixed_fields(old: Pool, new: Pool) -> Iterator[Finding]:
    kinds = {True: "the bundled chart", False: "the official chart"}
    for was, wanted in (
        (f"namespace {old.namespace}", f"namespace {new.namespace}"),
        (f"vendor {old.vendor}", f"vendor {new.vendor}"),
        (kinds[old.bundled], kinds[new.bundled]),
    ):
        if was != wanted:
            message = f"The pool {old.name} exists with {was}, which cannot change to {wanted} in place."
            yield Finding("error", "fixed-field", message, fix=f"Run `gputui remove {old.name}` first.")


def _empty_selector(pool: Pool, snapshot: Snapshot, intent: Intent) -> Iterator[Finding]:
    left, steps = list(snapshot.nodes.values()), []
    for key, value in pool.selector.items():
        count = len(left)
        left = [node for node in left if node.labels.get(key) == value]
        steps.append(f"{key}={value}: {plural(count, 'node')} → {len(left)}")
        if not left:
            break
    message = f"The selector of {pool.name} matches no node ({'; '.join(steps)})."
    if pool.allow_empty or intent.kind == "undo":
        yield Finding("info", "no-nodes", message, fix="Nodes that join later get the plugin, unverified.")
    else:
        fix = "Correct the label. For a node pool that is scaled to zero, set allowEmpty: true."
        yield Finding("error", "no-nodes", message, fix=fix)


def _more_restarts(record: Record) -> int:
    return max(revision.restarts for revision in record.revisions) + 1


def _config_drifted(fleet: Fleet, record: Record) -> bool:
    """Someone edited the plugin's ConfigMap. Pods may have read that edit, so the repair must restart them."""
    if record.current.state == "started":
        return False
    written = {text.strip() for text in vendors.ALL[record.pool.vendor].workloads(record.pool).config.values()}
    if not written:
        return False
    for plugin in fleet.ownership.plugins.values():
        if plugin.owner.pool == record.name:
            mounted = filter(None, fleet.snapshot.configs_of(plugin.daemon_set).values())
            return all({text.strip() for text in config.data.values()} != written for config in mounted)
    return False
