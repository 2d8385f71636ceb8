"""Runs the node, and removes it when told to or when the test run ends, even by SIGKILL.

Usage: python -m tests.node.keeper FOLDER PID. It stays outside the namespaces. The logs stay in FOLDER/log.
"""

import os
import select
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

from tests.node import install

ROOT = Path(__file__).parents[2]
STOP, STOPPED = "stop", "stopped"  # files in the node's folder


def environment(folder: Path) -> dict[str, str]:
    """All that a program on the node gets: no proxy, kubeconfig or setting of the user's."""
    unpacked = f"{install.DEBIAN}/usr/bin:{install.DEBIAN}/usr/sbin"
    return {
        "PATH": f"{install.kubernetes_programs()}:{unpacked}:/usr/sbin:/usr/bin:/sbin:/bin",
        "HOME": str(folder / "home"),
        "TMPDIR": str(folder / "tmp"),
        "KUBECONFIG": str(folder / "kubeconfig"),
        "XDG_CACHE_HOME": str(install.cache_dir().parent),
        "HELM_CACHE_HOME": str(folder / "home"),
        "PYTHONPATH": str(ROOT),
        "LANG": "C.UTF-8",
    }


def _launch(folder: Path, cgroup: Path) -> subprocess.Popen:
    for name in ("home", "tmp", "lib", "log"):
        (folder / name).mkdir()
    isolate = ("bash", Path(__file__).with_name("isolate.sh"), install.busybox())
    # Each link dies with the one before: this process, unshare, the namespace's first process, all the rest.
    command = ("setpriv", "--pdeathsig=KILL", *install.UNSHARE, *isolate, sys.executable, "-m", "tests.node.boot")

    def join_cgroup() -> None:
        (cgroup / "cgroup.procs").write_text(str(os.getpid()))

    return subprocess.Popen(command, cwd=folder, env=environment(folder), preexec_fn=join_cgroup)


def _remove(cgroup: Path) -> None:
    while "populated 1" in (cgroup / "cgroup.events").read_text():
        time.sleep(0.1)
    for child, _, _ in os.walk(cgroup, topdown=False):
        Path(child).rmdir()


def _keep(folder: Path, cgroup: Path, test_run: int) -> None:
    node = _launch(folder, cgroup)
    try:
        (folder / "unshare.pid").write_text(str(node.pid))
        endings = [os.pidfd_open(test_run), os.pidfd_open(node.pid)]
        while not (folder / STOP).exists():
            if select.select(endings, [], [], 0.2)[0]:
                return
    finally:
        node.kill()
        node.wait()


def main(folder: Path, test_run: int) -> None:
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    cgroup = install.cgroup_tree() / f"gputui-node-{os.getpid()}"
    cgroup.mkdir()
    try:
        _keep(folder, cgroup, test_run)
    finally:
        _remove(cgroup)
        shutil.rmtree(folder / "lib", ignore_errors=True)
        (folder / STOPPED).touch()


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]))
