"""Plugins that come with a node's image or a cloud."""

import pytest

from tests.support.cluster import GPU, pool
from tests.support.scene import Scene, found, node

BOTTLEROCKET = {"os_image": "Bottlerocket OS 1.60 (aws-k8s-1.34-nvidia)"}
AUTO_MODE = BOTTLEROCKET | {"labels": {"eks.amazonaws.com/compute-type": "auto"}}


@pytest.mark.parametrize(
    ("fields", "errors", "warns"),
    [
        (BOTTLEROCKET, set(), True),
        (BOTTLEROCKET | {"has": {GPU: 0}}, set(), True),
        (BOTTLEROCKET | {"has": {GPU: 2}}, {"other-owner"}, False),
        (AUTO_MODE, {"other-owner"}, False),
    ],
)
def test_a_pool_may_have_a_node_whose_own_plugin_may_be_off(fields, errors, warns):
    findings = Scene(node("a", **fields)).plan(pool("a")).findings
    assert found(findings, "error") == errors
    assert ("host-plugin" in found(findings, "warning")) == warns


def test_the_warning_ends_once_the_pool_serves_the_node():
    scene = Scene(node("a", **BOTTLEROCKET)).after(pool("a"))
    assert "host-plugin" not in found(scene.plan(pool("a", replicas=2)).findings)
    assert scene.diagnose() == []
