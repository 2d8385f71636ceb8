"""The record that a pool keeps in the cluster."""

from gputui.model.record import Record, Revision, read_record
from tests.support.cluster import pool


def test_failed_attempts_never_push_the_last_good_revision_out_of_the_history():
    good = Revision(1, "apply", pool("a"), "verified")
    failed = [Revision(n, "apply", pool("a", replicas=n), "failed", undo_to=1) for n in range(2, 20)]
    stored = read_record(Record(1, (good, *failed)).config_map())
    assert [each.number for each in stored.revisions] == [1, *range(11, 20)]
