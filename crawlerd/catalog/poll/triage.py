"""Compares what an index shows with what is stored, and says which rows change and which catalogs sync."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import orjson

from crawlerd.catalog.formats import jsonio
from crawlerd.catalog.formats.faults import Fault
from crawlerd.catalog.formats.index import Fields, Index
from crawlerd.catalog.formats.jsonio import Json
from crawlerd.catalog.formats.verify import Keyring, VerifiedEntry, verify_entry
from crawlerd.catalog.poll.supersede import Stored, supersedes
from crawlerd.ids import fingerprint


@dataclass
class Sighting:
    """One entry of an index. It has neither `verified` nor `fault` if it equals the stored one."""

    row_id: str
    catalog_id: str
    document: Json
    text: str = ""
    hash: str = ""
    verified: VerifiedEntry | None = None
    fault: Fault | None = None

    @property
    def stated_version(self) -> int | None:
        """What the entry says of itself, even if it is refused."""
        version = self.document.get("entryVersion")
        if type(version) is int and 0 <= version < 2**63:
            return version
        return None


class Row(NamedTuple):
    """What a poll needs to know of a stored catalog."""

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
    refused_here: bool
    refusal: str | None
    lapsed: bool
    untouched: bool
    """The entry is verified, and no sync has reached any verdict on it."""
    awaits_index: bool = False
    """The row comes from a backup, and no index has shown its entry since."""
    refused_hash: str | None = None
    in_stale_index: bool = False

    @property
    def has_entry(self) -> bool:
        return self.entry_version is not None


@dataclass
class Triage:
    accepted: list[Sighting] = field(default_factory=list)
    """Entries that replace the stored ones."""
    listed_or_refused: list[tuple[Sighting, Fault | None]] = field(default_factory=list)
    """Catalogs whose entry stays, but which are newly listed here or whose refusal changed."""
    unlisted: list[Row] = field(default_factory=list)
    woken: list[str] = field(default_factory=list)
    """Catalogs that must sync though their entry stays."""
    read_again: list[str] = field(default_factory=list)
    """Catalogs from a backup whose entry is now known to be the newest."""
    remarks: list[tuple[str, Fault]] = field(default_factory=list)


def read_entries(index: Index) -> tuple[list[Sighting], list[Fault]]:
    """The entries that name a catalog, and what is wrong with those that do not."""
    sightings, nameless = [], []
    for position, document in enumerate(index.entries):
        try:
            catalog_id = Fields(document, f"catalogs[{position}].").identifier("catalogId")
        except Fault as fault:
            nameless.append(fault)
            continue
        sighting = Sighting(fingerprint(index.node_id, catalog_id), catalog_id, document)
        try:
            text = jsonio.dump(document, orjson.OPT_SORT_KEYS)
            sighting.text, sighting.hash = text.decode(), fingerprint(text)
        except Fault as fault:
            sighting.fault = fault
        sightings.append(sighting)
    return sightings, nameless


def verify_changed(sightings: Iterable[Sighting], stored_hashes: Mapping[str, str], keyring: Keyring) -> None:
    """Verifies each entry that differs from the stored one, and sets its `verified` or its `fault`."""
    for each in sightings:
        if not each.fault and stored_hashes.get(each.row_id) != each.hash:
            try:
                each.verified = verify_entry(each.document, keyring)
            except Fault as fault:
                each.fault = fault


class _Verdict(NamedTuple):
    fate: Literal["accepted", "stands", "outranked", "refused"]
    remark: Fault | None = None


def triage(
    sightings: Iterable[Sighting], rows: Mapping[str, Row], revoked: Collection[str], url: str
) -> Triage:
    """Compares the entries of the index at `url` with the stored `rows`. `revoked` are the ids of revoked keys."""
    result = Triage()
    best = _best_for_each_catalog(sightings, rows)
    for sighting in best.values():
        row = rows.get(sighting.row_id)
        _add_listed(result, sighting, row, _judge(sighting, row, revoked), url)
    for row in rows.values():
        if row.listed_here and row.id not in best:
            _add_unlisted(result, row)
    return result


def _add_listed(result: Triage, sighting: Sighting, row: Row | None, verdict: _Verdict, url: str) -> None:
    fate, remark = verdict
    if remark:
        remark = remark.at(url)
        result.remarks.append((sighting.catalog_id, remark))
    if row and row.awaits_index and fate in ("accepted", "stands"):
        result.read_again.append(row.id)
    if fate == "accepted":
        result.accepted.append(sighting)
        return
    refusal = remark if fate == "refused" else None
    if _changes_listing_or_refusal(row, sighting, refusal):
        result.listed_or_refused.append((sighting, refusal))
    if row and _must_sync(row, refusal):
        result.woken.append(row.id)


def _add_unlisted(result: Triage, row: Row) -> None:
    result.unlisted.append(row)
    # Whether it is stale now depends on its other indexes alone.
    if row.has_entry and row.in_stale_index and row.listed_elsewhere:
        result.woken.append(row.id)


def _best_for_each_catalog(sightings: Iterable[Sighting], rows: Mapping[str, Row]) -> dict[str, Sighting]:
    """Picks the highest-ranking entry of each catalog, since an index may list one several times."""
    best: dict[str, Sighting] = {}
    for each in sightings:
        row = rows.get(each.row_id)
        if each.row_id not in best or _rank(each, row) > _rank(best[each.row_id], row):
            best[each.row_id] = each
    return best


def _rank(sighting: Sighting, row: Row | None) -> tuple[bool, int]:
    if row and row.entry_hash == sighting.hash:
        return row.tombstone, row.entry_version or 0
    if sighting.verified:
        return sighting.verified.entry.retired, sighting.verified.entry.version
    return False, -1


def _judge(sighting: Sighting, row: Row | None, revoked: Collection[str]) -> _Verdict:
    if row and row.entry_hash == sighting.hash:
        return _Verdict("stands")
    if sighting.fault:
        return _Verdict("refused", sighting.fault)
    if sighting.verified is None:
        return _Verdict("outranked")  # another poll replaced the entry that this one found unchanged
    if row is None or row.entry_version is None:
        return _Verdict("accepted")
    stored = Stored(
        row.entry_version, row.tombstone, row.copy_version, row.entry_synced, row.key_id in revoked
    )
    return _compare(sighting.verified, stored, row)


def _compare(verified: VerifiedEntry, stored: Stored, row: Row) -> _Verdict:
    try:
        if supersedes(verified.entry, stored):
            return _Verdict("accepted")
    except Fault as fault:
        # Where one node lists a catalog in two indexes, the higher version simply wins.
        if fault.code == "rollback" and row.listed_elsewhere and not row.entry_is_from_here:
            return _Verdict("outranked")
        return _Verdict("refused", fault)
    if not row.tombstone and verified.key_id == row.key_id:
        return _Verdict("stands", Fault("same_version", "the entry changed but its entryVersion did not"))
    return _Verdict("stands")


def _changes_listing_or_refusal(row: Row | None, sighting: Sighting, refusal: Fault | None) -> bool:
    if row is None or not row.listed_here:
        return True
    if refusal is None:
        return row.refused_here
    is_another_entry = row.refused_here and row.refused_hash != sighting.hash
    return is_another_entry or row.refusal != str(refusal)


def _must_sync(row: Row, refusal: Fault | None) -> bool:
    """Whether a catalog whose stored entry stays may still have to change in Discovery."""
    if not row.has_entry:
        return False
    if row.untouched or not (row.listed_here or row.listed_elsewhere):
        return True
    if row.in_stale_index and not row.listed_here:
        return True
    if refusal is None:
        return row.lapsed or row.awaits_index
    is_imported = not row.key_id
    return is_imported and refusal.code == "revoked_key"
