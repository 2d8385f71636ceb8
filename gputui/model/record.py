"""What the cluster remembers about a pool. It is written before any other change, as a journal."""

from typing import Literal

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from gputui.errors import GputuiError
from gputui.model.objects import Json, Node, Ref, Taint
from gputui.model.pool import FORMAT_VERSION, RELEASE_PREFIX, Pool
from gputui.model.setting import Devices

RECORD_LABEL = "gputui.io/record"
HISTORY_LENGTH = 10
_KEY = "record.json"
_LARGEST = 900_000  # a ConfigMap holds 1 MiB

State = Literal["started", "released", "verified", "failed"]


class LabelChange(Struct, frozen=True):
    node: str
    key: str
    old: str | None
    new: str | None


class Revision(Struct, frozen=True, omit_defaults=True, rename="camel"):
    """One change. `state` moves from started over released (Helm is done) to verified or failed."""

    number: int
    action: Literal["apply", "undo"]
    pool: Json
    state: State
    at: str = ""
    by: str = ""
    aliases: dict[str, str] = {}  # hostnames and addresses in pool.nodes → node names
    derived: tuple[Taint, ...] = ()  # taints tolerated because a node had them
    restarts: int = 0  # raised to restart pods whose template is otherwise unchanged
    undo_to: int | None = None  # None: undo takes the pool away
    restored: int | None = None  # for an undo: the revision that it brought back

    @property
    def nodes(self) -> list[str]:
        return [self.aliases.get(name, name) for name in self.pool.get("nodes", ())]


class Original(Struct, frozen=True):
    """A hand-applied DaemonSet as it was when a revision took it over."""

    revision: int
    manifest: Json

    @property
    def key(self) -> str:
        return Ref.of(self.manifest).key


class Record(Struct, frozen=True, omit_defaults=True, rename="camel"):
    format: int
    revisions: tuple[Revision, ...]
    borrowed: tuple[LabelChange, ...] = ()  # others' labels that gputui set, with their old values
    devices: dict[str, Devices] = {}  # by node, as last seen
    originals: tuple[Original, ...] = ()
    objects: tuple[Ref, ...] = ()
    removing: Literal["", "remove", "undo"] = ""

    @property
    def current(self) -> Revision:
        return self.revisions[-1]

    @property
    def name(self) -> str:
        return str(self.current.pool["name"])

    @property
    def pool(self) -> Pool:
        return Pool.model_validate(self.current.pool)

    @property
    def state(self) -> str:
        """In words."""
        if self.removing:
            return "removal unfinished"
        return "unfinished" if self.is_unfinished else self.current.state

    @property
    def is_unfinished(self) -> bool:
        return bool(self.removing) or self.current.state in ("started", "released")

    @property
    def is_verified(self) -> bool:
        return not self.removing and self.current.state == "verified"

    @property
    def last_verified(self) -> Revision | None:
        return next((revision for revision in reversed(self.revisions) if revision.state == "verified"), None)

    @property
    def proven(self) -> bool:
        """The present settings have worked, even if a later repair with the same settings did not."""
        return bool(self.last_verified and self.last_verified.pool == self.current.pool)

    @property
    def undoing(self) -> bool:
        return self.removing == "undo" or (
            not self.removing and self.current.action == "undo" and self.current.state != "verified"
        )

    def devices_of(self, node: Node) -> Devices | None:
        found = self.devices.get(node.name)
        return found if found and found.uid in ("", node.uid) else None

    def revision(self, number: int | None) -> Revision | None:
        return next((revision for revision in self.revisions if revision.number == number), None)

    def in_state(self, state: State) -> "Record":
        return self.with_current(replace(self.current, state=state))

    def with_current(self, revision: Revision) -> "Record":
        return replace(self, revisions=(*self.revisions[:-1], revision))

    def config_map(self) -> Json:
        """The record as a viewer without access to Secrets can read it. Old history makes room."""
        needed = (self.current, self.revision(self.current.undo_to), self.last_verified)
        revisions = list(self.revisions)
        spare = [revision for revision in revisions if revision not in needed]
        while True:
            text = msgspec.json.encode(replace(self, revisions=tuple(revisions)))
            if not spare or (len(revisions) <= HISTORY_LENGTH and len(text) <= _LARGEST):
                break
            revisions.remove(spare.pop(0))
        metadata = {
            "name": f"{RELEASE_PREFIX}{self.name}.record",
            "namespace": self.pool.namespace,
            "labels": {RECORD_LABEL: self.name},
        }
        return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": {_KEY: text.decode()}}


def read_record(config_map: Json) -> Record:
    metadata = config_map["metadata"]
    place = f"ConfigMap {metadata['namespace']}/{metadata['name']}"
    try:
        tree = msgspec.json.decode(config_map["data"][_KEY])
        if tree["format"] != FORMAT_VERSION:
            raise GputuiError(f"{place} has record format {tree['format']}.", "Upgrade gputui.")
        record = msgspec.convert(tree, Record)
        Pool.model_validate(record.current.pool)
    except (LookupError, TypeError, ValueError, msgspec.MsgspecError) as error:
        raise GputuiError(
            f"{place} is not a pool record that this gputui can read.",
            "Upgrade gputui; or delete that ConfigMap and apply the pool again.",
        ) from error
    return record
