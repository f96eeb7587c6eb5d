"""Reads a catalog's row and the related records into `Facts`."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple

import orjson

from crawlerd.catalog.archive import revisions
from crawlerd.catalog.formats.index import read_entry
from crawlerd.catalog.formats.revision import Revision, SignedEntry
from crawlerd.catalog.poll import indexes
from crawlerd.catalog.poll.indexes import read_key_statuses
from crawlerd.catalog.push import deliveries, targets
from crawlerd.catalog.push.delivery import CatalogState
from crawlerd.catalog.sync.facts import Block, Claim, Facts, Imported, Takedown, Target
from crawlerd.db.queue import Job
from crawlerd.db.sql import Queryable, Statements, from_column, to_column

SQL = Statements(__file__, indexes.SQL, targets.SQL, revisions.SQL)


class _Row(NamedTuple):
    """A row of the statement `load`. Its dicts and lists are JSON, which is NULL where there is nothing."""

    id: str
    node_id: str
    catalog_id: str
    entry: str | None
    """None for an imported catalog, and only then are `entry_hash` and `key_id` NULL too."""
    entry_hash: str
    entry_version: int
    entry_epoch: int
    key_id: str
    key_record: str | None
    tombstone: bool
    entry_synced: bool
    state: CatalogState
    has_error: bool
    was_blocked: bool
    failed_audit: bool
    target_validates: bool
    repairs: int
    has_left_out: bool
    refusal_code: str | None
    lapsed: bool
    restored: Literal["unread", "read"] | None
    revision: int | None
    acked_revision: int | None
    target: int
    target_hash: str | None
    paused_for: float
    refused_bytes: int | None
    may_hold_unknown: bool
    snapshot_digest: str | None
    last_number: int | None
    listed: bool
    stale: bool
    block: dict[str, Any] | None
    blocked_providers: dict[str, str] | None
    takedown: dict[str, Any] | None
    networks: list[str]
    listings: dict[str, bool] | None
    awaits_listing: bool
    keys: dict[str, list[Any]] | None
    revisions: list[dict[str, Any]] | None
    itemised: list[int] | None
    claims: list[dict[str, Any]] | None
    told: str | None
    rival: dict[str, Any] | None


def load(db: Queryable, ids: Sequence[str]) -> list[Facts | None]:
    found = {row.id: row for row in db.records(_Row, SQL["load"], {"ids": list(ids)})}
    return [_facts(found[each]) if each in found else None for each in ids]


def rival(db: Queryable, facts: Facts, identifier: str) -> Claim | None:
    """Another catalog's claim on an id."""
    wanted = {"id": to_column(identifier), "catalog": facts.id, "node_id": facts.node_id}
    rows = db.rows(SQL["rival"], wanted | {"target": facts.target.id})
    return _claim(rows[0].claim) if rows else None


def waiting_for_free(db: Queryable, identifiers: Sequence[str]) -> list[Job]:
    """The sync jobs of the catalogs that were refused one of these ids, if no one holds it any more."""
    return db.records(Job, SQL["waiting_for_free"], {"ids": [to_column(each) for each in identifiers]})


def _facts(row: _Row) -> Facts:
    catalog_id = from_column(row.catalog_id)
    by_number = {each["number"]: revisions.read(each) for each in row.revisions or ()}
    newest, acknowledged = by_number.pop(row.revision, None), by_number.pop(row.acked_revision, None)
    if row.revision == row.acked_revision:
        acknowledged = newest
    member_of, unlisted_in = _listings(row)
    return Facts(
        id=row.id,
        node_id=row.node_id,
        catalog_id=catalog_id,
        source=_source(row),
        tombstone=row.tombstone,
        entry_synced=row.entry_synced,
        shown=row.state,
        has_error=row.has_error,
        was_blocked=row.was_blocked,
        failed_audit=row.failed_audit,
        repairs=row.repairs,
        has_left_out=row.has_left_out,
        refusal_code=row.refusal_code,
        listed=row.listed,
        lapsed=row.lapsed,
        stale=row.stale,
        block=Block(**row.block) if row.block else None,
        restored=row.restored,
        networks=row.networks,
        unlisted_in=unlisted_in,
        member_of=member_of,
        blocked_providers={from_column(name): why for name, why in (row.blocked_providers or {}).items()},
        takedown=Takedown(**row.takedown) if row.takedown else None,
        awaits_listing=row.awaits_listing,
        told_networks=deliveries.read_presentation(row.told).visible_to if row.told else None,
        key_statuses=read_key_statuses(row.keys),
        newest=newest,
        acknowledged=acknowledged,
        other_revisions=list(by_number.values()),
        is_itemised=_is_itemised(row, newest),
        target=Target(
            row.target,
            row.target_hash,
            row.paused_for,
            row.refused_bytes,
            row.may_hold_unknown,
            row.target_validates,
        ),
        snapshot_digest=row.snapshot_digest or "",
        last_number=row.last_number or 0,
        claims=_own_claims(row),
        rivals={catalog_id: _claim(row.rival)} if row.rival else {},
    )


def _is_itemised(row: _Row, newest: Revision | None) -> bool:
    return newest is not None and row.itemised == [newest.chain.id, newest.chain.length]


def _listings(row: _Row) -> tuple[list[str], list[str]]:
    """The entry's networks whose listing has the publisher, and those whose listing lacks it."""
    member_of, unlisted_in = [], []
    for network, is_member in (row.listings or {}).items():
        if is_member:
            member_of.append(network)
        else:
            unlisted_in.append(network)
    return member_of, unlisted_in


def _own_claims(row: _Row) -> dict[str, Claim]:
    return {claim.id: claim for claim in map(_claim, row.claims or ())}


def _source(row: _Row) -> SignedEntry | Imported:
    if row.entry is None:
        return Imported(row.entry_version)
    entry = read_entry(orjson.loads(row.entry))
    return SignedEntry(entry, row.entry, row.entry_hash, row.key_id, row.key_record, row.entry_epoch)


def _claim(stored: Mapping[str, Any]) -> Claim:
    delivery = deliveries.read(stored["delivery"]) if stored.get("delivery") else None
    since_sent, since_full_allowed = stored.get("ages") or (None, None)
    claim = Claim(from_column(stored["id"]), stored["catalog"], stored["node_id"], stored["held"], delivery)
    if since_sent is None or since_sent < -1:  # A time in the future means that the clock was put back.
        return claim
    return claim._replace(since_sent=since_sent, full_wait=-(since_full_allowed or 0))
