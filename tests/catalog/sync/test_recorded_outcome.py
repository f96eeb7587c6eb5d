"""How a sync that ends with a fault is recorded."""

from types import SimpleNamespace

import pytest

from crawlerd.catalog.archive.journal_events import JournalEvent
from crawlerd.catalog.formats.faults import Fault
from crawlerd.catalog.sync import outcome

PUSHED, WIPED = JournalEvent("push", "pushed", shown="live"), JournalEvent("push", "wiped", shown="live")
FAILED, REVISION = JournalEvent("push", "failed"), JournalEvent("revision")


@pytest.mark.parametrize(
    ("code", "was_failing", "events", "recorded", "closing"),
    [
        pytest.param("blocked", False, [PUSHED], "pushed", [None], id="a block"),
        pytest.param("blocked", False, [WIPED], "wiped", [None], id="a release"),
        pytest.param("blocked", True, [], "skipped", ["skipped"], id="an edit while blocked"),
        pytest.param("digest_mismatch", True, [PUSHED], "pushed", [None], id="a resync"),
        pytest.param(
            "discovery_refused", True, [FAILED, PUSHED], "pushed", [None], id="a resync that falls back"
        ),
        pytest.param("digest_mismatch", False, [PUSHED], "failed", ["failed"], id="a bad edit with a pause"),
        pytest.param(
            "discovery_refused", True, [REVISION, FAILED, PUSHED], "failed", ["failed"], id="a refused edit"
        ),
        pytest.param(
            "discovery_unavailable", True, [PUSHED, FAILED], "failed", [], id="a last push that fails"
        ),
    ],
)
def test_a_sync_that_got_through_is_recorded_by_what_it_sent(code, was_failing, events, recorded, closing):
    facts = SimpleNamespace(has_error=was_failing, shown="live", source=SimpleNamespace(entry_version=1))
    result = outcome.SyncResult("live", fault=Fault(code, "why"))
    assert outcome.of_sync(facts, result, events) == recorded
    assert [event.outcome for event in outcome.closing_events(facts, result, events)] == closing
