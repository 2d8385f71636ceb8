"""gputui's command line against a real kubelet and containerd, on a node with two pretend cards.

The tests pass in any order. In this one, each starts from the pool that the one before has left, which saves an apply.
"""

import json

from tests.node.boot import NAME
from tests.node.node import GPU, eventually, pool

BOTH_CARDS = {"GPU-0", "GPU-1"}


def findings(report, code):
    return [finding for finding in report["findings"] if finding["code"] == code]


def test_an_apply_makes_the_cards_schedulable(node):
    node.start_from(pool())
    assert node.advertised() == 2
    assert node.run_pod("train", gpus=2) == BOTH_CARDS
    assert node.doctor()["findings"] == []
    node.plan(pool(), code=0)


def test_a_pod_that_the_kubelet_rejects_holds_no_card(node):
    node.start_from(pool())
    node.run_pod("train", gpus=1)
    node.create_pod("greedy", gpus=2, nodeName=NAME)  # past the scheduler, which would have kept it Pending
    eventually(lambda: node.get("pod", "greedy")["status"]["phase"] == "Failed")

    rejection = node.get("pod", "greedy")["status"]
    assert rejection["reason"] == "UnexpectedAdmissionError"
    assert f"requested number of devices unavailable for {GPU}. Requested: 2, Available: 1" in rejection["message"]
    (reported,) = json.loads(node.gputui("status", "-o", "json").stdout)["nodes"]
    assert reported["resources"][GPU] == {"capacity": 2, "allocatable": 2, "used": 1, "free": 1}


def test_the_count_comes_back_after_a_kubelet_restart(node):
    node.start_from(pool())
    held = node.run_pod("before", gpus=1)
    plugin = node.plugin_pod()["metadata"]

    def registrations():
        # There is no log while the kubelet is down.
        return node.run("kubectl", "logs", "-n", "kube-system", plugin["name"], code=None).stdout.count("Registered")

    earlier = registrations()
    node.restart_kubelet()
    eventually(lambda: registrations() > earlier)
    eventually(lambda: node.advertised() == 2)

    assert node.run_pod("after", gpus=1) == BOTH_CARDS - held
    node.apply(pool())
    assert node.plugin_pod()["metadata"]["uid"] == plugin["uid"]


def test_a_failed_pull_is_named_and_undone(node):
    node.start_from(pool())
    working_image = node.plugin_pod()["spec"]["containers"][0]["image"]
    output = node.apply(pool(image="v0.99.0"), code=1)

    node.gputui("undo", "dev", "--yes")
    assert node.plugin_pod()["spec"]["containers"][0]["image"] == working_image
    assert node.run_pod("train", gpus=2) == BOTH_CARDS
    assert "Failed to pull image" in output


def test_a_busy_node_is_named_by_the_plan_and_can_be_skipped(node):
    node.start_from(pool())
    node.run_pod("train", gpus=2)
    plugin = node.plugin_pod()["metadata"]["uid"]

    (busy,) = findings(node.plan(pool(replicas=4), code=1), "busy")
    assert (busy["severity"], busy["node"]) == ("warning", NAME)
    assert "default/train" in busy["evidence"]

    node.apply(pool(replicas=4), "--when-busy", "skip", code=1)
    assert node.plugin_pod()["metadata"]["uid"] == plugin
    assert node.advertised() == 2


def test_a_sharing_change_under_a_running_pod_gives_its_cards_out_twice(node):
    node.start_from(pool())
    held_whole = node.run_pod("older", gpus=2)
    node.apply(pool(replicas=4))

    assert node.run_pod("newer", gpus=1) < held_whole
    assert node.get("pod", "older")["status"]["phase"] == "Running"

    (shared,) = findings(node.doctor(), "shared-card")
    assert "default/older" in shared["message"] + shared["evidence"]


def test_a_busy_node_is_drained_for_a_sharing_change(node):
    node.start_from(pool(replicas=4))
    node.run_pod("train", gpus=1)
    start = node.get("pod", "train")["metadata"]["resourceVersion"]

    node.apply(pool(), "--when-busy", "drain")

    assert any(state["spec"].get("unschedulable") for state in node.history("nodes", since=start))
    assert "EvictionByEvictionAPI" in json.dumps(node.history("pods", since=start))
    assert node.get("pods")["items"] == []
    assert node.advertised() == 2
    assert not node.get("node", NAME)["spec"].get("unschedulable")


def test_a_plugin_in_back_off_is_restarted_once_the_host_is_mended(node):
    node.start_from(pool())
    node.break_driver()
    assert "ERROR_LIBRARY_NOT_FOUND" in node.apply(pool(replicas=2), code=1)

    def waits_long():
        """The pause after the third restart is 40 s, so the kubelet will not act before gputui does."""
        (container,) = node.plugin_pod()["status"]["containerStatuses"]
        reason = container["state"].get("waiting", {}).get("reason")
        return container["restartCount"] >= 3 and reason == "CrashLoopBackOff"

    eventually(waits_long)
    crashed = node.plugin_pod()["metadata"]["uid"]
    node.mend_driver()
    node.apply(pool(replicas=2))
    assert node.plugin_pod()["metadata"]["uid"] != crashed
    assert node.advertised() == 4
