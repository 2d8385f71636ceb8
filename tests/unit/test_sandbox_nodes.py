"""`--nodes-from` on files that kubectl did not write."""

import io
import sys

import pytest

from gputui.cli.nodes_from import copy_of
from gputui.errors import GputuiError

BY_HAND = """
kind: Node
metadata: {name: 101, labels: {gpu: true, version: 1.10}, annotations: null}
spec: {unschedulable: true, taints: [{key: tier, value: 1, effect: NoSchedule}]}
status: {capacity: &room {cpu: 64, nvidia.com/gpu: 8}, allocatable: *room}
"""


def nested(first, template):
    levels = [f"a{level}: &a{level} " + template.format(", ".join([f"*a{level - 1}"] * 9)) for level in range(1, 11)]
    return "\n".join([f"a0: &a0 {first}", *levels, "metadata: {name: a}"])


@pytest.fixture
def copy(monkeypatch):
    def from_standard_input(text):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(text.encode())))
        return copy_of("-").machines

    return from_standard_input


def test_unquoted_values_are_read_as_typed(copy):
    (machine,) = copy(BY_HAND)
    assert (machine.name, machine.labels, machine.cordoned) == ("101", {"gpu": "true", "version": "1.10"}, True)
    assert machine.taints[0]["value"] == "1" and len(machine.cards) == 8


@pytest.mark.parametrize(
    "node",
    [
        "{metadata: {name: a}, status: {capacity: {nvidia.com/gpu: 4}}}",
        "{metadata: {name: a}, status: {allocatable: {amd.com/gpu: 4}}}",
        "{metadata: {name: a, labels: {nvidia.com/gpu.count: 4}}}",
    ],
)
def test_a_count_alone_gives_that_many_cards(copy, node):
    assert len(copy(node)[0].cards) == 4


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (nested("[x]", "[{}]"), "aliases repeat more than"),
        (nested("{x: y}", "{{<<: [{}]}}"), "aliases repeat more than"),
        ("items: &self [*self]", "no finished anchor"),
        ("- " * 100_000, "nested deeper than"),
        ("", "Standard input has no nodes"),
        ("just words", "is not a list of nodes"),
    ],
    ids=["aliases", "merges", "circle", "deep", "empty", "text"],
)
def test_what_is_no_list_of_nodes_is_refused(copy, text, cause):
    with pytest.raises(GputuiError, match=cause):
        copy(text)
