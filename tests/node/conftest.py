"""One real node for a whole test run. Under pytest-xdist the workers share it, and take turns."""

import fcntl
import os
from pathlib import Path

import pytest

from tests.node import install
from tests.node.node import RealNode

_HERE = Path(__file__).parent


@pytest.fixture
def node(request, tmp_path_factory):
    if reason := install.unfit_machine() or install.missing_packages():
        pytest.skip(reason)
    shared, test_run = tmp_path_factory.getbasetemp(), os.getpid()
    if hasattr(request.config, "workerinput"):
        shared, test_run = shared.parent, os.getppid()
    # Every worker collects every test, so whichever runs the last one knows to stop the node.
    users = [test for test in request.session.items if "node" in test.fixturenames and test.path.parent == _HERE]
    real = RealNode(shared / "real-node")
    with (shared / "real-node-turns").open("a+") as turns:
        fcntl.flock(turns, fcntl.LOCK_EX)
        try:
            if not real.folder.exists():
                real.start(test_run)
            yield real
        finally:
            print(request.node.nodeid, file=turns)
            turns.seek(0)
            if len(turns.readlines()) == len(users):
                real.stop()
