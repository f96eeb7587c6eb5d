"""From how a sync ended to what it stores, as tables."""

from crawlerd.catalog.formats.faults import Fault
from crawlerd.catalog.formats.scope import IdConflict
from crawlerd.catalog.sync import outcome
from crawlerd.catalog.sync.goal import OffSaleCause, Retire, Show, Withdraw
from crawlerd.catalog.sync.outcome import Reached, SyncResult
from tests.catalog.sync.test_goal import AB, facts, revision, signed, table

EDITED = facts(source=signed(entryVersion=2), newest=revision(2, entryVersion=2), entry_synced=False)
NEWEST, OLDER = Reached("live", EDITED.newest), Reached("live", EDITED.acknowledged)
REFUSED, TIMEOUT, DOWN = (
    Fault(code, "") for code in ("discovery_refused", "timeout", "discovery_unavailable")
)
BRAKED = Fault("awaits_approval", "")

REACHED = {
    "the newest revision arrived": (Show(AB), NEWEST, [], (2, True, None)),
    "an older one stood in": (Show(AB), OLDER, [REFUSED], (1, False, REFUSED)),
    "an older one is never the entry's": (Show(AB), OLDER, [], (1, False, None)),
    "an edit arrives behind the brake": (Show(AB, BRAKED), NEWEST, [BRAKED], (2, True, BRAKED)),
    "a refusal outranks the brake": (Show(AB, BRAKED), OLDER, [BRAKED, REFUSED], (1, False, REFUSED)),
    "a withdrawal": (Withdraw(OffSaleCause.MISSING), Reached("withdrawn", None), [], (None, True, None)),
    "nothing to withdraw": (Withdraw(OffSaleCause.MISSING), Reached("new", None), [], (None, False, None)),
    "a retirement forgets its faults": (Retire(), Reached("retired", None), [REFUSED], (None, True, None)),
}


@table(("goal", "end", "faults", "expected"), REACHED)
def test_the_entry_counts_as_synced_only_when_discovery_reflects_it(goal, end, faults, expected):
    result = outcome.reached(EDITED, goal, end, faults)
    assert (result.revision, result.applied, result.fault) == expected


CHIEF = {
    "a passing fault before a lasting one": ([REFUSED, TIMEOUT], TIMEOUT),
    "the last passing fault": ([TIMEOUT, REFUSED, DOWN], DOWN),
    "the first lasting fault": ([REFUSED, Fault("gap", "")], REFUSED),
}


@table(("faults", "chief"), CHIEF)
def test_which_fault_a_failed_sync_reports(faults, chief):
    assert outcome.missed(EDITED, Show(AB), faults) == SyncResult("live", fault=chief)


def test_a_tombstone_counts_though_its_wipe_failed_unless_the_id_is_anothers():
    assert outcome.missed(EDITED, Retire(), [DOWN]).retires
    assert not outcome.missed(EDITED, Retire(), [IdConflict("n/c")]).retires


NEWS = {
    "nothing changed": (facts(), SyncResult("live", 1, applied=True), False),
    "a fault": (facts(), SyncResult("live", fault=DOWN), True),
    "a fault has cleared": (facts(has_error=True), SyncResult("live", 1, applied=True), True),
    "another state": (facts(), SyncResult("paused", 1, applied=True), True),
    "another revision": (facts(), SyncResult("live", 2), True),
    "the entry is now synced": (facts(entry_synced=False), SyncResult("live", 1, applied=True), True),
}


@table(("given", "result", "expected"), NEWS)
def test_when_a_catalogs_row_is_written(given, result, expected):
    assert outcome.changes_row(given, result, []) is expected
