"""Compares an index's entries with the stored ones, and says which rows change and which catalogs sync."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple

import orjson

from crawlerd.catalog.formats import jsonio
from crawlerd.catalog.formats.faults import RECHECKED_BY_SWEEP, Fault
from crawlerd.catalog.formats.index import Fields, Index
from crawlerd.catalog.formats.jsonio import Json
from crawlerd.catalog.formats.verify import Keyring, VerifiedEntry, verify_entry
from crawlerd.catalog.poll.supersede import Stored, supersedes
from crawlerd.errors import without_traceback
from crawlerd.ids import fingerprint


@dataclass
class ListedEntry:
    """One entry of an index. It has neither `verified` nor `fault` if it equals the stored one."""

    row_id: str
    catalog_id: str
    document: Json
    text: str = ""
    hash: str = ""
    verified: VerifiedEntry | None = None
    fault: Fault | None = None
    versions_by_key: dict[str, int] = field(default_factory=dict)
    """Once accepted: the last entryVersion that each other key signed."""

    @property
    def takes_off_sale(self) -> bool:
        entry = self.verified and self.verified.entry
        return entry is not None and (entry.retired or entry.is_active is False)

    @property
    def stated_version(self) -> int | None:
        """The entry's unverified entryVersion, which is stored with a refusal."""
        version = self.document.get("entryVersion")
        if type(version) is int and 0 <= version < 2**63:
            return version
        return None


class Row(NamedTuple):
    """The columns of a stored catalog that a poll needs. "Here" means in the index that is being polled."""

    id: str
    node_id: str
    catalog_id: str
    entry_hash: str | None
    """None if the next entry must be verified even if it is the stored one."""
    entry_version: int | None
    """None if no entry was ever verified or imported."""
    key_id: str | None
    tombstone: bool
    entry_synced: bool
    copy_version: int | None
    listed_here: bool
    listed_elsewhere: bool
    entry_is_from_here: bool
    refusal: str | None
    """Why this index's entry was refused."""
    lapsed: bool
    """No index has listed the catalog for longer than hideMissingAfterSeconds."""
    never_synced: bool
    """The entry is verified, and no sync of the catalog has succeeded or failed yet."""
    awaits_index: bool = False
    """The row comes from a backup, and no index has shown its entry since."""
    refused_hash: str | None = None
    in_stale_index: bool = False
    is_on_sale: bool = False
    copy_keys: Sequence[str] = ()
    """The keys that signed the files of the newest revision."""
    versions_by_key: dict[str, int] | None = None

    @property
    def has_entry(self) -> bool:
        return self.entry_version is not None

    def valid_versions(self, revoked: Collection[str]) -> dict[str, int]:
        """The last entryVersion that each key signed, except the revoked keys."""
        signed = (self.versions_by_key or {}) | (
            {self.key_id: self.entry_version or 0} if self.key_id else {}
        )
        return {key: version for key, version in signed.items() if key not in revoked}


@dataclass
class Triage:
    accepted: list[ListedEntry] = field(default_factory=list)
    """Entries that replace the stored ones."""
    listed_or_refused: list[tuple[ListedEntry, Fault | None]] = field(default_factory=list)
    """Catalogs whose entry stays, but which are newly listed here or whose refusal changed."""
    unlisted: list[Row] = field(default_factory=list)
    to_sync: list[str] = field(default_factory=list)
    """Catalogs that need a sync although their stored entry is unchanged."""
    to_recheck: list[str] = field(default_factory=list)
    """Catalogs with a newly refused entry that may pass later."""
    confirmed: list[str] = field(default_factory=list)
    """Catalogs from a backup whose entry is now known to be the newest."""
    faults: list[tuple[str, Fault]] = field(default_factory=list)


def read_entries(index: Index) -> tuple[list[ListedEntry], list[Fault]]:
    """Returns the entries that have a usable catalogId, and a fault for each entry that has none."""
    entries, id_faults = [], []
    for position, document in enumerate(index.entries):
        try:
            catalog_id = Fields(document, f"catalogs[{position}].").identifier("catalogId")
        except Fault as fault:
            id_faults.append(without_traceback(fault))
            continue
        listed = ListedEntry(fingerprint(index.node_id, catalog_id), catalog_id, document)
        try:
            text = jsonio.dump(document, orjson.OPT_SORT_KEYS)
            listed.text, listed.hash = text.decode(), fingerprint(text)
        except Fault as fault:
            listed.fault = without_traceback(fault)
        entries.append(listed)
    return entries, id_faults


def verify_changed(
    entries: Iterable[ListedEntry], stored_hashes: Mapping[str, str], keyring: Keyring
) -> None:
    """Verifies each entry that differs from the stored one, and sets its `verified` or its `fault`."""
    for each in entries:
        if not each.fault and not each.verified and stored_hashes.get(each.row_id) != each.hash:
            try:
                each.verified = verify_entry(each.document, keyring)
            except Fault as fault:
                each.fault = without_traceback(fault)


class _Decision(NamedTuple):
    outcome: Literal["accepted", "unchanged", "outranked", "refused"]
    fault: Fault | None = None


def triage(
    entries: Iterable[ListedEntry], rows: Mapping[str, Row], revoked: Collection[str], url: str
) -> Triage:
    """Compares the entries of the index at `url` with the stored `rows`. `revoked` are the ids of revoked keys."""
    result = Triage()
    best = _best_for_each_catalog(entries, rows, revoked)
    for listed in best.values():
        row = rows.get(listed.row_id)
        _add_listed(result, listed, row, _decide(listed, row, revoked), url)
        if row and listed.verified:
            listed.versions_by_key = row.valid_versions({*revoked, listed.verified.key_id})
    for row in rows.values():
        if row.listed_here and row.id not in best:
            _add_unlisted(result, row)
    return result


def triage_delisted(
    entries: Iterable[ListedEntry], rows: Mapping[str, Row], revoked: Collection[str], url: str
) -> Triage:
    """An index that no network lists counts as listing nothing, but may still edit what is on sale."""
    on_sale = {name: row for name, row in rows.items() if row.is_on_sale and row.entry_is_from_here}
    edits = triage([each for each in entries if each.row_id in on_sale], on_sale, revoked, url)
    return replace(triage([], rows, revoked, url), accepted=edits.accepted, faults=edits.faults)


def _add_listed(result: Triage, listed: ListedEntry, row: Row | None, decision: _Decision, url: str) -> None:
    outcome, fault = decision
    if fault:
        fault = fault.at(url)
        result.faults.append((listed.catalog_id, fault))
    if row and row.awaits_index and outcome in ("accepted", "unchanged"):
        result.confirmed.append(row.id)
    if outcome == "accepted":
        result.accepted.append(listed)
        return
    refusal = fault if outcome == "refused" else None
    if _changes_listing_or_refusal(row, listed, refusal):
        result.listed_or_refused.append((listed, refusal))
    if refusal and _needs_new_recheck(row, listed, refusal):
        result.to_recheck.append(listed.row_id)
    if row and _must_sync(row, refusal):
        result.to_sync.append(row.id)


def _add_unlisted(result: Triage, row: Row) -> None:
    result.unlisted.append(row)
    # From now on, only its other indexes decide whether the catalog is stale.
    if row.has_entry and row.in_stale_index and row.listed_elsewhere:
        result.to_sync.append(row.id)


def _best_for_each_catalog(
    entries: Iterable[ListedEntry], rows: Mapping[str, Row], revoked: Collection[str]
) -> dict[str, ListedEntry]:
    """Picks the highest-ranking entry of each catalog, since an index may list one several times."""
    best: dict[str, ListedEntry] = {}
    for each in entries:
        row = rows.get(each.row_id)
        if each.row_id not in best or _rank(each, row, revoked) > _rank(best[each.row_id], row, revoked):
            best[each.row_id] = each
    return best


def _rank(listed: ListedEntry, row: Row | None, revoked: Collection[str]) -> tuple[bool, int]:
    if row and row.entry_hash == listed.hash and row.key_id not in revoked:
        return row.tombstone, row.entry_version or 0
    if listed.verified:
        return listed.verified.entry.retired, listed.verified.entry.version
    return False, -1


def _decide(listed: ListedEntry, row: Row | None, revoked: Collection[str]) -> _Decision:
    if row and row.entry_hash == listed.hash:
        return _Decision("unchanged")
    if listed.fault:
        return _Decision("refused", listed.fault)
    if listed.verified is None:
        return _Decision("outranked")  # Another poll replaced the entry that this poll found unchanged.
    if row is None or row.entry_version is None:
        return _Decision("accepted")
    # What a revoked key signed counts for nothing, or a thief's version or tombstone would lock the seller out.
    copy_version = None if any(key in revoked for key in row.copy_keys) else row.copy_version
    stored = Stored(row.entry_version, row.tombstone, copy_version, row.entry_synced)
    if row.key_id in revoked:
        stored = Stored(max(row.valid_versions(revoked).values(), default=0), False, copy_version, False)
    return _compare(listed.verified, stored, row)


def _compare(verified: VerifiedEntry, stored: Stored, row: Row) -> _Decision:
    try:
        if supersedes(verified.entry, stored):
            return _Decision("accepted")
    except Fault as fault:
        # Where a publisher lists a catalog in two indexes, the higher version simply wins.
        if fault.code == "rollback" and row.listed_elsewhere and not row.entry_is_from_here:
            return _Decision("outranked")
        return _Decision("refused", without_traceback(fault))
    if not row.tombstone and verified.key_id == row.key_id:
        return _Decision("unchanged", Fault("same_version", "the entry changed but its entryVersion did not"))
    return _Decision("unchanged")


def _changes_listing_or_refusal(row: Row | None, listed: ListedEntry, refusal: Fault | None) -> bool:
    if row is None or not row.listed_here:
        return True
    if refusal is None:
        return row.refusal is not None
    return (row.refusal, row.refused_hash) != (str(refusal), listed.hash)


def _needs_new_recheck(row: Row | None, listed: ListedEntry, refusal: Fault) -> bool:
    """A different refused entry restarts the count of parks, as a new entry does for a sync job."""
    if refusal.code not in RECHECKED_BY_SWEEP:
        return False
    if row is None or row.refusal is None:
        return True
    return row.refused_hash != listed.hash or row.refusal.partition(":")[0] not in RECHECKED_BY_SWEEP


def _must_sync(row: Row, refusal: Fault | None) -> bool:
    """Whether a catalog whose stored entry stays may still have to change in Discovery."""
    if not row.has_entry:
        return False
    if row.never_synced or not (row.listed_here or row.listed_elsewhere):
        return True
    if row.in_stale_index and not row.listed_here:
        return True
    if refusal is None:
        return row.lapsed or row.awaits_index
    is_imported = not row.key_id
    return is_imported and refusal.code == "revoked_key"
