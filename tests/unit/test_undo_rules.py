"""Where undo leads, after each kind of history."""

import pytest

from gputui.errors import GputuiError
from tests.support.cluster import pool
from tests.support.scene import Scene, found, node, steps

REMOVAL = "removal"
WHOLE, TWO, THREE, FOUR = (pool("a", replicas=replicas) for replicas in (0, 2, 3, 4))


def after(*history):
    """Each entry is a change that verified, or a change and the state in which it ended."""
    scene = Scene(node("a"))
    for entry in history:
        wanted, state = entry if isinstance(entry, tuple) else (entry, "verified")
        scene.after(wanted, state=state)
    return scene


@pytest.mark.parametrize(
    ("history", "expected"),
    [
        ([WHOLE], REMOVAL),
        ([(WHOLE, "failed")], REMOVAL),
        ([WHOLE, TWO], WHOLE),
        ([WHOLE, TWO, THREE], TWO),
        ([WHOLE, (TWO, "failed")], WHOLE),
        ([WHOLE, (TWO, "started")], WHOLE),
        ([WHOLE, (TWO, "released")], WHOLE),
        ([WHOLE, (TWO, "failed"), THREE], WHOLE),
        ([WHOLE, (TWO, "failed"), (THREE, "failed"), (FOUR, "failed")], WHOLE),
        ([WHOLE, TWO, THREE, "undo dev"], WHOLE),
        ([WHOLE, TWO, "undo dev"], REMOVAL),
        ([WHOLE, TWO, THREE, ("undo dev", "failed")], TWO),
        ([WHOLE, TWO, THREE, ("undo dev", "started")], TWO),
        ([WHOLE, TWO, "undo dev", THREE], WHOLE),
        ([WHOLE, TWO, TWO], WHOLE),
        ([(WHOLE, "failed"), TWO], REMOVAL),
        ([(WHOLE, "failed"), TWO, THREE], TWO),
    ],
)
def test_undo_leads_to(history, expected):
    (plan,) = after(*history).plan("undo dev").pools
    assert (REMOVAL if plan.target.removing else plan.pool.to_json()) == expected


def test_a_repair_is_no_step_of_its_own():
    scene = after(WHOLE, TWO)
    scene.nodes["a"] = node("a", labels=scene.nodes["a"].labels, taints=["team=ml:NoSchedule"])
    assert scene.after(TWO).record().current.number == 3
    assert scene.plan("undo dev").pools[0].pool.to_json() == WHOLE


def test_an_undo_of_two_pools_that_is_taken_up_again_leaves_the_finished_one_alone():
    scene = Scene(node("a"), node("b")).after(WHOLE, pool("b", name="two"))
    scene.after(TWO).after(pool("b", name="two", replicas=2))
    scene.after("undo dev").after("undo two", state="started")
    assert [plan.pool.name for plan in scene.plan("undo dev", "undo two").pools if plan.writes] == ["two"]


def test_an_unknown_pool_is_named_with_the_nearest():
    with pytest.raises(GputuiError, match="Did you mean dev"):
        after(WHOLE).plan("undo dve")


@pytest.mark.parametrize("named", ["dev", "two"])
def test_a_move_is_undone_in_both_pools_whichever_is_named(named):
    scene = Scene(node("a"), node("b"), node("c")).after(pool("a", "b")).after(pool("c", name="two", replicas=2))
    plan = scene.after(pool("a"), pool("b", "c", name="two", replicas=2)).plan(f"undo {named}")
    assert steps(plan) == {"dev/a": "keep", "dev/b": "move", "two/b": "hand over", "two/c": "keep"}
    assert "whole-change" in found(plan.findings, "warning") and not plan.blocked


def test_an_undo_leaves_a_pool_alone_that_has_changed_since_and_says_so():
    scene = Scene(node("a"), node("b")).after(WHOLE).after(pool("b", name="two"))
    scene.after(TWO, pool("b", name="two", replicas=2)).after(pool("b", name="two", replicas=3))
    plan = scene.plan("undo dev")
    assert steps(plan) == {"dev/a": "restart"} and "whole-change" in found(plan.findings, "warning")
