"""Pools as files: the pool file, or a folder that needs only helm and kubectl."""

import shlex
import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace

from gputui.cluster.session import Session
from gputui.errors import GputuiError
from gputui.fleet.fleet import Fleet
from gputui.model import recordfile
from gputui.model.diff import to_yaml
from gputui.model.plan import Target
from gputui.model.pool import Pool
from gputui.model.record import FORMAT, HISTORY_UNKNOWN, Record
from gputui.planning import poolfile
from gputui.planning.format1 import ran_of
from gputui.planning.labelling import borrowed, chart_labels, label_changes
from gputui.planning.values import namespace_of, release_of
from gputui.planning.versions import pinned


def write_file(path: Path, pools: Sequence[Pool]) -> None:
    try:
        with path.open("x", encoding="utf-8") as file:
            file.write(poolfile.write(pools))
    except OSError as error:
        raise GputuiError(f"Cannot write {path}: {error.strerror}.", "Choose another name.") from error


def write_folder(session: Session, folder: Path, targets: Sequence[Target], fleet: Fleet) -> None:
    """Builds it aside and moves it into place, so that a failure leaves nothing half written."""
    for target in targets:
        for finding in target.findings:
            if finding.severity == "error":
                raise GputuiError(finding.message, finding.fix)
    _require_free_nodes(targets, fleet)
    try:
        if folder.exists() and any(folder.iterdir()):
            raise GputuiError(f"{folder} is not empty.", "Choose a new folder.")
        with tempfile.TemporaryDirectory(dir=folder.absolute().parent) as scratch:
            built = Path(scratch) / "export"
            built.mkdir()
            write_file(built / "pools.yaml", [pinned(target.pool, ran_of(target.record.current)) for target in targets])
            for target in targets:
                _write_pool(session, built / target.pool.name, target, fleet)
            folder.mkdir(exist_ok=True)
            for entry in built.iterdir():
                entry.rename(folder / entry.name)
    except OSError as error:
        raise GputuiError(f"Cannot write {folder}: {error.strerror}.", "Choose another place.") from error


def _require_free_nodes(targets: Sequence[Target], fleet: Fleet) -> None:
    """A script cannot wait for another plugin to leave, as an apply does."""
    claimed: dict[tuple[str, str], str] = {}
    for target in targets:
        pool = target.pool
        own = {key for key, plugin in fleet.ownership.plugins.items() if plugin.is_of(pool)}
        for view in filter(None, map(fleet.views.get, target.members)):
            if (other := claimed.setdefault((pool.vendor, view.name), pool.name)) != pool.name:
                raise GputuiError(f"{view.name} is in both pools {other} and {pool.name}.", "Keep it in one.")
            for owner in fleet.occupants(view, pool):
                if owner.daemon_set not in own:
                    problem = f"{view.name} is served by {owner}, so the export would put a second plugin there."
                    raise GputuiError(problem, "Apply the change with gputui first, and export the result.")


def _write_pool(session: Session, folder: Path, target: Target, fleet: Fleet) -> None:
    pool = target.pool
    release = release_of(pool, ran_of(target.record.current), strategy="RollingUpdate")  # nobody drives this rollout
    folder.mkdir()
    source = session.helm.chart(release.chart)
    chart = "chart" if source.is_dir() else "chart.tgz"
    (shutil.copytree if source.is_dir() else shutil.copyfile)(source, folder / chart)
    # What the export replaces is unknown, so its record offers no undo.
    revision = replace(target.record.current, number=1, action="apply", state="verified", at="", by="export")
    revision = replace(revision, undo_to=HISTORY_UNKNOWN, restored=None, worked="partly", changes=(), removed=())
    record = Record(FORMAT, (revision,), borrowed(target, fleet.snapshot))
    pairs = {**({} if pool.selector else {pool.label: pool.name}), **chart_labels(target)}
    label = ["kubectl", "label", "--overwrite", "node"]
    dropping = [
        [*label, change.node, f"{change.key}-" if change.new is None else f"{change.key}={change.new}"]
        for change in label_changes(target, (), fleet.snapshot)
        if change.node not in target.members or change.key not in pairs
    ]
    adding = [[*label, node, f"{key}={value}"] for node in target.members for key, value in pairs.items()]
    files = {
        "values.yaml": to_yaml(release.values),
        "manifests.yaml": "".join(f"---\n{to_yaml(manifest)}" for manifest in session.helm.render(release)),
        "record.yaml": to_yaml(recordfile.config_map(record)),
        "labels.sh": _script(adding),
    }
    helm = ["helm", "upgrade", "--install", pool.release, f"./{chart}", "--namespace", pool.namespace]
    installing = [
        ["sh", "./labels.sh"],
        [*helm, "--create-namespace", "--values", "values.yaml"],
        ["kubectl", "apply", "--filename", "record.yaml"],
    ]
    if release.beside:
        files["config.yaml"] = "".join(f"---\n{to_yaml(manifest)}" for manifest in release.beside)
        installing.insert(0, ["kubectl", "apply", "--filename", "config.yaml"])
    if session.objects.lacks_namespace(pool.namespace):
        files["namespace.yaml"] = to_yaml(namespace_of(pool))
        installing.insert(0, ["kubectl", "apply", "--filename", "namespace.yaml"])
    if dropping:
        files["unlabel.sh"] = _script(dropping)
        installing.append(["sh", "./unlabel.sh"])
    for name, text in (files | {"install.sh": _script(installing)}).items():
        (folder / name).write_text(text, encoding="utf-8")


def _script(commands: list[list[str]]) -> str:
    return "\n".join(["#!/bin/sh", "set -eu", 'cd "$(dirname "$0")"', *map(shlex.join, commands), ""])
