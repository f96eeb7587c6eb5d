"""From an index's entries and the stored rows to what a poll changes, as tables."""

import pytest

from crawlerd.catalog.formats.faults import Fault
from crawlerd.catalog.formats.index import Entry, FileRef, Index
from crawlerd.catalog.formats.verify import VerifiedEntry
from crawlerd.catalog.poll.triage import ListedEntry, Row, read_entries, triage

URL = "https://n.example/index.json"
SAME = ListedEntry("row", "n/c", {}, hash="stored")


def table(names, rows):
    return pytest.mark.parametrize(names, rows.values(), ids=rows)


def stored(**changes):
    """A synced catalog of this index at entryVersion 5 and content version 3, but for the changes."""
    return Row(
        id="row",
        node_id="n",
        catalog_id="n/c",
        entry_hash="stored",
        entry_version=5,
        key_id="key",
        tombstone=False,
        entry_synced=True,
        copy_version=3,
        listed_here=True,
        listed_elsewhere=False,
        entry_is_from_here=True,
        refusal=None,
        lapsed=False,
        never_synced=False,
        refused_hash="forged",
    )._replace(**changes)


def signed(version, content=3, key_id="key", retired=False):
    baseline = None if retired else FileRef("baseline", URL, "", 0, None, content)
    entry = Entry("n/c", version, retired=retired, baseline=baseline)
    return ListedEntry("row", "n/c", {}, hash=f"new {version}", verified=VerifiedEntry(entry, key_id))


def unsigned(code="bad_signature"):
    return ListedEntry("row", "n/c", {}, hash="forged", fault=Fault(code, "refused"))


def effects(entries, row):
    result = triage(entries, {row.id: row} if row else {}, {"revoked"}, URL)
    return [
        *(f"accept {each.verified.entry.version}" for each in result.accepted),
        *(f"refuse {fault.code}" if fault else "list" for _, fault in result.listed_or_refused),
        *("unlist" for _ in result.unlisted),
        *("sync" for _ in result.to_sync),
        *(f"report {fault.code}" for _, fault in result.faults),
    ]


def refused(code):
    return [f"refuse {code}", f"report {code}"]


REFUSED = stored(refusal=str(unsigned().fault.at(URL)))
IMPORTED = stored(key_id=None, entry_hash=None, entry_synced=False, copy_version=None)
ONE_ENTRY = {
    "a new catalog": (None, signed(1), ["accept 1"]),
    "a new tombstone": (None, signed(1, retired=True), ["accept 1"]),
    "a new forgery": (None, unsigned(), refused("bad_signature")),
    "the first good entry after a forgery": (
        stored(entry_hash=None, entry_version=None),
        signed(1, 1),
        ["accept 1"],
    ),
    "no change": (stored(), SAME, []),
    "a higher version": (stored(), signed(6, 4), ["accept 6"]),
    "only metadata changed": (stored(), signed(6), ["accept 6"]),
    "a lower version": (stored(), signed(4), refused("rollback")),
    "a lower content version": (stored(), signed(6, 2), refused("rollback")),
    "a lower content version with no copy": (stored(copy_version=None), signed(6, 2), ["accept 6"]),
    "an edit under the same version": (stored(), signed(5), ["report same_version"]),
    "the same version under a new key": (stored(), signed(5, key_id="new"), []),
    "the same version, never synced": (stored(entry_synced=False), signed(5), ["accept 5"]),
    "the same version after a revocation": (stored(key_id="revoked"), signed(5), ["accept 5"]),
    "a tombstone with a lower version": (stored(), signed(1, retired=True), ["accept 1"]),
    "a second tombstone": (stored(tombstone=True), signed(6, retired=True), []),
    "a retired catalog is listed again": (stored(tombstone=True), signed(6), refused("relisted")),
    "a forgery": (stored(), unsigned(), refused("bad_signature")),
    "the same forgery again": (REFUSED, unsigned(), ["report bad_signature"]),
    "another forgery": (REFUSED._replace(refused_hash="older"), unsigned(), refused("bad_signature")),
    "another refusal": (REFUSED, unsigned("unknown_key"), refused("unknown_key")),
    "the good entry is back": (REFUSED, SAME, ["list"]),
    "a second index lists it": (stored(listed_here=False, listed_elsewhere=True), SAME, ["list"]),
    "a second index is behind": (stored(listed_elsewhere=True, entry_is_from_here=False), signed(4), []),
    "the leading index rolls back": (stored(listed_elsewhere=True), signed(4), refused("rollback")),
    "it moved here and rolls back": (stored(entry_is_from_here=False), signed(4), refused("rollback")),
    "a second index lists a retired catalog": (
        stored(tombstone=True, listed_elsewhere=True, entry_is_from_here=False),
        signed(4),
        refused("relisted"),
    ),
    "a missing catalog is back": (stored(listed_here=False), SAME, ["list", "sync"]),
    "a hidden catalog is back": (stored(lapsed=True), SAME, ["sync"]),
    "a forgery does not bring it back": (stored(lapsed=True), unsigned(), refused("bad_signature")),
    "no sync has reached it": (stored(never_synced=True), SAME, ["sync"]),
    "an imported catalog's entry": (IMPORTED, signed(5), ["accept 5"]),
    "an imported catalog rolls back": (IMPORTED, signed(4), refused("rollback")),
    "an imported catalog's entry is forged": (IMPORTED, unsigned(), refused("bad_signature")),
    "an imported catalog's key is revoked": (
        IMPORTED,
        unsigned("revoked_key"),
        ["refuse revoked_key", "sync", "report revoked_key"],
    ),
    "a new entry's key is revoked": (stored(), unsigned("revoked_key"), refused("revoked_key")),
}


@table(("row", "listed", "expected"), ONE_ENTRY)
def test_what_one_entry_changes(row, listed, expected):
    assert effects([listed], row) == expected


TWO_ENTRIES = {
    "the higher version wins": ([signed(6), signed(7)], ["accept 7"]),
    "a tombstone beats a higher version": ([signed(7), signed(1, retired=True)], ["accept 1"]),
    "a good entry beats a forgery": ([unsigned(), signed(6)], ["accept 6"]),
    "the stored entry beats a forgery": ([unsigned(), SAME], []),
    "the stored entry beats an older one": ([signed(4), SAME], []),
    "a newer entry beats the stored one": ([signed(6), SAME], ["accept 6"]),
}


@table(("entries", "expected"), TWO_ENTRIES)
def test_which_of_two_entries_counts_in_either_order(entries, expected):
    assert effects(entries, stored()) == effects(entries[::-1], stored()) == expected


def test_only_a_catalog_that_this_index_listed_can_go_missing_from_it():
    assert effects([], stored()) == ["unlist"]
    assert effects([], stored(listed_here=False, listed_elsewhere=True)) == []


def test_an_entry_without_an_id_does_not_hide_the_others():
    entries, id_faults = read_entries(Index("n", None, [{"entryVersion": 1}, 7, {"catalogId": "n/c"}]))
    assert [each.catalog_id for each in entries] == ["n/c"]
    assert [fault.code for fault in id_faults] == ["bad_shape", "bad_shape"]


def test_an_entrys_hash_depends_on_its_values_and_not_on_their_order():
    entries = [{"catalogId": "c", "a": 1}, {"a": 1, "catalogId": "c"}, {"catalogId": "c", "a": 2}]
    (first, reordered, edited), _ = read_entries(Index("n", None, entries))
    assert first.hash == reordered.hash != edited.hash
