"""Compares what an index shows with what is stored, and says which rows change and which catalogs sync."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import orjson

from crawlerd.catalog.rules import jsonio
from crawlerd.catalog.rules.decide import Stored, supersedes
from crawlerd.catalog.rules.faults import Fault
from crawlerd.catalog.rules.jsonio import Json
from crawlerd.catalog.rules.verify import Keyring, VerifiedEntry, verify_entry
from crawlerd.catalog.rules.wire import Fields, Index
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


class Row(NamedTuple):
    """What a poll needs to know of a stored catalog."""

    id: str
    node_id: str
    catalog_id: str
    entry_hash: str | None
    entry_version: int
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
    """Verified, and no sync has reached any verdict on it."""


@dataclass
class Triage:
    accepted: list[Sighting] = field(default_factory=list)
    """Entries that replace the stored ones."""
    restated: list[tuple[Sighting, Fault | None]] = field(default_factory=list)
    """Catalogs whose entry stays, but which are newly listed here or whose refusal changed."""
    unlisted: list[Row] = field(default_factory=list)
    woken: list[str] = field(default_factory=list)
    remarks: list[tuple[str, Fault]] = field(default_factory=list)


def sight(index: Index) -> tuple[list[Sighting], list[Fault]]:
    """The entries that name a catalog, and what is wrong with those that do not."""
    sightings, nameless = [], []
    for place, document in enumerate(index.entries):
        try:
            catalog_id = Fields(document, f"catalogs[{place}].").identifier("catalogId")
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
    for each in sightings:
        if not each.fault and stored_hashes.get(each.row_id) != each.hash:
            try:
                each.verified = verify_entry(each.document, keyring)
            except Fault as fault:
                each.fault = fault


def triage(
    sightings: Iterable[Sighting], rows: Mapping[str, Row], revoked: Collection[str], url: str
) -> Triage:
    result = Triage()
    best: dict[str, Sighting] = {}
    for each in sightings:
        row = rows.get(each.row_id)
        if each.row_id not in best or _rank(each, row) > _rank(best[each.row_id], row):
            best[each.row_id] = each

    for sighting in best.values():
        row = rows.get(sighting.row_id)
        refusal = None
        if row is None or row.entry_hash != sighting.hash:
            refusal = sighting.fault
            try:
                if sighting.verified and _replaces(sighting.verified, row, revoked, result, url):
                    result.accepted.append(sighting)
                    continue
            except Fault as fault:
                # Where one node lists a catalog in two indexes, the higher version simply wins.
                outranked = row and row.listed_elsewhere and not row.entry_is_from_here
                refusal = None if outranked and fault.code == "rollback" else fault
        if refusal:
            refusal = refusal.at(url)
            result.remarks.append((sighting.catalog_id, refusal))
        if (
            row is None
            or not row.listed_here
            or (row.refusal != str(refusal) if refusal else row.refused_here)
        ):
            result.restated.append((sighting, refusal))
        if row and row.entry_hash and _must_sync(row, refusal):
            result.woken.append(row.id)
    result.unlisted = [row for row in rows.values() if row.listed_here and row.id not in best]
    return result


def _must_sync(row: Row, refusal: Fault | None) -> bool:
    """Whether a catalog whose stored entry stays may still have to change in Discovery."""
    is_back = not (row.listed_here or row.listed_elsewhere) or (row.lapsed and not refusal)
    is_imported_and_revoked = not row.key_id and refusal is not None and refusal.code == "revoked_key"
    return row.untouched or is_back or is_imported_and_revoked


def _rank(sighting: Sighting, row: Row | None) -> tuple[bool, int]:
    if row and row.entry_hash == sighting.hash:
        return row.tombstone, row.entry_version
    return (
        (sighting.verified.entry.retired, sighting.verified.entry.version)
        if sighting.verified
        else (False, -1)
    )


def _replaces(
    verified: VerifiedEntry, row: Row | None, revoked: Collection[str], result: Triage, url: str
) -> bool:
    if row is None or row.entry_hash is None:
        return True
    stored = Stored(
        row.entry_version, row.tombstone, row.copy_version, row.entry_synced, row.key_id in revoked
    )
    if supersedes(verified.entry, stored):
        return True
    if not row.tombstone and verified.key_id == row.key_id:
        warning = Fault("same_version", "the entry changed but its entryVersion did not", url=url)
        result.remarks.append((verified.entry.catalog_id, warning))
    return False
