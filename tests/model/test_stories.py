"""Orders of events that once broke a promise, and that the random runs are unlikely to find."""

import pytest

from tests.model.machine import NODES, Operator, new_pool
from tests.support.scene import workload

SLICED, MPS = {"mode": "time-slicing", "replicas": 4}, {"mode": "mps", "replicas": 3}
RACK_1 = {"selector": {"rack": "1"}}  # n0 and n2


@pytest.fixture
def operator():
    return Operator()


def named(name, *nodes, **fields):
    return new_pool(name, {"nodes": list(nodes)}, **fields)


def counts(operator):
    return list(operator.world.counts().values())


def hold(operator, node):
    operator.world.workloads[node] = workload("train", on=node)
    operator.when_busy = "skip"


def test_a_change_that_takes_its_canary_down_halts(operator, monkeypatch):
    operator.apply([named("a", *NODES)])
    world, tick = operator.world, operator.world.tick

    def hang_sliced_nodes():
        for pod in world.pods.values():
            if "time-slicing" in str(pod.annotations) and pod.started < world.timestamp and pod.serves:
                world.change_node(pod.node, ready=False)
        tick()

    monkeypatch.setattr(operator.session.clock, "tick", hang_sliced_nodes)
    monkeypatch.setattr("tests.model.world.PERIOD", 10**6)  # no report gets out before the hang
    assert operator.apply([named("a", *NODES, sharing=SLICED)]) == 1
    assert [known.ready for known in world.nodes.values()] == [False, True, True, True]
