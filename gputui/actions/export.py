"""Pools as files: the pool file, or a folder that needs only helm and kubectl."""

import shlex
import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace

from gputui.actions import poolfile
from gputui.actions.labelling import chart_labels
from gputui.actions.render import release_of
from gputui.actions.session import Session
from gputui.errors import GputuiError
from gputui.model.diff import to_yaml
from gputui.model.plan import Target
from gputui.model.pool import Pool
from gputui.model.record import Record


def write_file(path: Path, pools: Sequence[Pool]) -> None:
    try:
        with path.open("x", encoding="utf-8") as file:
            file.write(poolfile.write(pools))
    except OSError as error:
        raise GputuiError(f"Cannot write {path}: {error.strerror}.", "Choose another name.") from error


def write_folder(session: Session, folder: Path, targets: Sequence[Target]) -> None:
    """Builds it aside and moves it into place, so that a failure leaves nothing half written."""
    for finding in (each for target in targets for each in target.findings if each.severity == "error"):
        raise GputuiError(finding.message, finding.fix)
    try:
        if folder.exists() and any(folder.iterdir()):
            raise GputuiError(f"{folder} is not empty.", "Choose a new folder.")
        with tempfile.TemporaryDirectory(dir=folder.absolute().parent) as scratch:
            built = Path(scratch) / "export"
            built.mkdir()
            write_file(built / "pools.yaml", [target.pool for target in targets])
            for target in targets:
                _write_pool(session, built / target.pool.name, target)
            folder.mkdir(exist_ok=True)
            for entry in built.iterdir():
                entry.rename(folder / entry.name)
    except OSError as error:
        raise GputuiError(f"Cannot write {folder}: {error.strerror}.", "Choose another place.") from error


def _write_pool(session: Session, folder: Path, target: Target) -> None:
    pool = target.pool
    release = release_of(pool, target.record.current, strategy="RollingUpdate")  # nobody drives this rollout
    folder.mkdir()
    source = session.helm.chart(release.chart)
    chart = "chart" if source.is_dir() else "chart.tgz"
    (shutil.copytree if source.is_dir() else shutil.copyfile)(source, folder / chart)
    revision = replace(
        target.record.current, number=1, state="verified", at="", by="export", undo_to=None, restored=None
    )
    record = Record(target.record.format, (revision,))
    pairs = {**({} if pool.selector else {pool.label: pool.name}), **chart_labels(target)}
    labelling = [
        ["kubectl", "label", "--overwrite", "node", node, *(f"{key}={value}" for key, value in pairs.items())]
        for node in (target.members if pairs else ())
    ]
    installing = [
        [
            "helm",
            "upgrade",
            "--install",
            pool.release,
            f"./{chart}",
            "--namespace",
            pool.namespace,
            "--create-namespace",
            "--values",
            "values.yaml",
        ],
        ["kubectl", "apply", "--filename", "record.yaml"],
        ["sh", "./labels.sh"],
    ]
    files = {
        "values.yaml": to_yaml(release.values),
        "manifests.yaml": "".join(f"---\n{to_yaml(each)}" for each in session.helm.render(release)),
        "record.yaml": to_yaml(record.config_map()),
        "labels.sh": _script(labelling),
        "install.sh": _script(installing),
    }
    for name, text in files.items():
        (folder / name).write_text(text, encoding="utf-8")


def _script(commands: list[list[str]]) -> str:
    return "\n".join(["#!/bin/sh", "set -eu", 'cd "$(dirname "$0")"', *map(shlex.join, commands), ""])
