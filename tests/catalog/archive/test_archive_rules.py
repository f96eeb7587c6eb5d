"""What the archive answers about one moment, as a table."""

from datetime import UTC, datetime

from crawlerd.catalog.archive.point_in_time import Absent, Held, Moment, NotRecorded, answer
from tests.catalog.sync.test_goal import table

NOON = datetime(2027, 1, 1, 12, tzinfo=UTC)
LIVE = Moment(
    "live", 4, NOON, True, failed_push_at=None, first_acknowledged_at=NOON, lacks_early_history=False
)
BEFORE = LIVE._replace(state=None, revision=None, since=None)
MOMENTS = {
    "on sale": (LIVE, Held, "as revision 4"),
    "hidden": (LIVE._replace(state="hidden"), Held, "not on sale"),
    "after a failed push": (LIVE._replace(failed_push_at=NOON), Held, "may have applied some of it"),
    "retired": (LIVE._replace(state="retired"), Absent, "wiped"),
    "pushed by the Go crawler": (LIVE._replace(revision=None), NotRecorded, "no revision of"),
    "a pruned revision": (LIVE._replace(archived=False), NotRecorded, "archiveSeconds"),
    "before the first push": (BEFORE, Absent, "The first was at 2027-01-01T12:00:00Z"),
    "before the archive": (BEFORE._replace(lacks_early_history=True), NotRecorded, "begins for it at 2027"),
}


@table(("moment", "kind", "words"), MOMENTS)
def test_the_archive_says_only_what_it_knows(moment, kind, words):
    found = answer(moment)
    assert type(found) is kind
    assert words in found.statement
