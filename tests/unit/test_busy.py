"""Which changes make a node busy, and what the plan and the doctor say of it."""

import pytest

from gputui.changing.trials import plugin_pod, restart_cautions
from gputui.fleet.fleet import Fleet
from tests.support.cluster import GPU, pool
from tests.support.scene import Scene, found, node, steps, workload

WHOLE = {}
TWO, FOUR = ({"mode": "time-slicing", "replicas": replicas} for replicas in (2, 4))
RENAMED, MPS = FOUR | {"rename": True}, {"mode": "mps", "replicas": 4}


def holding(sharing, resource=GPU):
    scene = Scene(node("a"), node("b")).after(pool("a", "b", sharing=sharing))
    return scene.add(workload("train", on="a", resource=resource))


@pytest.mark.parametrize(
    ("old", "new", "busy"),
    [
        (WHOLE, FOUR, True),
        (FOUR, WHOLE, True),
        (FOUR, RENAMED, True),
        (FOUR, MPS, True),
        (MPS, MPS | {"replicas": 2}, True),
        (TWO, FOUR, False),
        (FOUR, TWO, False),
        (WHOLE, WHOLE, False),
    ],
)
def test_a_node_is_busy_only_where_its_pods_can_come_to_harm(old, new, busy):
    plan = holding(old).plan(pool("a", "b", sharing=new, priorityClassName=""))
    named = [(finding.node, finding.evidence) for finding in plan.findings if finding.code == "busy"]
    assert named == [("a", "ml/train")] * busy
    assert any("left alone" in finding.message for finding in plan.findings) != busy


@pytest.mark.parametrize(("choice", "step"), [(None, "restart"), ("skip", "skip"), ("wait", "restart")])
def test_only_skip_leaves_the_node_out(choice, step):
    plan = holding(WHOLE).plan(pool("a", "b", sharing=FOUR), when_busy=choice)
    assert steps(plan) == {"dev/a": step, "dev/b": "restart"} and not plan.blocked


@pytest.mark.parametrize(("busy", "warns"), [("a", False), ("ab", True)])
def test_the_preview_says_when_skipping_leaves_no_node(busy, warns):
    scene = holding(WHOLE).add(*(workload(f"on-{name}", on=name) for name in busy))
    findings = scene.plan(pool("a", "b", sharing=FOUR), when_busy="skip").findings
    assert ("all-skipped" in found(findings)) == (findings[0].code == "all-skipped") == warns


def test_a_move_to_another_setting_makes_a_node_busy_too():
    plan = holding(WHOLE).plan(pool("b"), pool("a", name="two", sharing=FOUR), when_busy="skip")
    assert steps(plan)["two/a"] == "skip" and plan.labels == []


def test_a_node_whose_pool_goes_away_cannot_be_skipped():
    plan = holding(WHOLE).plan("remove dev", pool("a", "b", name="two", sharing=FOUR), when_busy="skip")
    assert found(plan.findings, "error") == {"busy"} and not plan.can_skip_busy_nodes


def test_pods_that_outlived_their_plugin_count_too():
    scene = Scene(node("a", has={GPU: 0})).add(workload("train", on="a"))
    assert "busy" in found(scene.plan(pool("a", sharing=FOUR)).findings)


def test_a_node_that_has_not_had_its_turn_is_reported_and_a_restart_there_warns():
    scene = holding(WHOLE).after(pool("a", "b", sharing=FOUR), state="failed")
    assert found(scene.diagnose("a")) == {"awaits-turn"}
    fleet = Fleet(scene.snapshot)
    failed, twice = restart_cautions(fleet, fleet.views["a"], plugin_pod(fleet.views["a"]))
    assert "which is failed" in failed and "ml/train" in twice
