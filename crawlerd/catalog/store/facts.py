"""Reads the facts that a sync starts from."""

from collections.abc import Mapping, Sequence
from typing import Any

import orjson

from crawlerd.catalog.rules.state import Block, Claim, Facts, Imported, Signed, Takedown, Target
from crawlerd.catalog.rules.wire import read_entry
from crawlerd.catalog.store import deliveries, revisions
from crawlerd.catalog.store.indexes import read_key_statuses
from crawlerd.db.sql import Queryable, Statements, from_column, to_column

SQL = Statements(__file__)


def load(db: Queryable, ids: Sequence[str]) -> list[Facts | None]:
    found = {row.id: row for row in db.rows(SQL["load"], {"ids": list(ids)})}
    return [_facts(found[each]) if each in found else None for each in ids]


def rival(db: Queryable, facts: Facts, identifier: str) -> Claim | None:
    """Another catalog's claim on an id."""
    wanted = {"id": to_column(identifier), "catalog": facts.id, "node_id": facts.node_id}
    rows = db.rows(SQL["rival"], wanted | {"target": facts.target.id})
    return _claim(rows[0].claim) if rows else None


def waiting_for_free(db: Queryable, identifiers: Sequence[str]) -> list[tuple[str, str]]:
    """The catalogs, with their nodes, that were refused one of these ids which no one holds any more."""
    return db.rows(SQL["waiting_for_free"], {"ids": [to_column(each) for each in identifiers]})


def _facts(row: Any) -> Facts:
    catalog_id = from_column(row.catalog_id)
    stored = {each["number"]: revisions.read(each) for each in row.revisions or ()}
    claims = [_claim(each) for each in row.claims or ()]
    newest = stored.get(row.revision)
    listings = row.listings or {}
    return Facts(
        id=row.id,
        node_id=row.node_id,
        catalog_id=catalog_id,
        source=_source(row),
        tombstone=row.tombstone,
        entry_synced=row.entry_synced,
        shown=row.state,
        has_error=row.has_error,
        refusal_code=row.refusal_code,
        listed=row.listed,
        lapsed=row.lapsed,
        stale=row.stale,
        block=Block(**row.block) if row.block else None,
        restored=row.restored,
        networks=row.networks,
        unlisted_in=[network for network, is_member in listings.items() if not is_member],
        member_of=[network for network, is_member in listings.items() if is_member],
        blocked_providers={from_column(name): why for name, why in (row.blocked_providers or {}).items()},
        takedown=Takedown(**row.takedown) if row.takedown else None,
        awaits_listing=row.awaits_listing,
        told_networks=deliveries.read_presentation(row.told).visible_to if row.told else None,
        key_statuses=read_key_statuses(row.keys),
        newest=newest,
        acknowledged=stored.get(row.acked_revision),
        is_itemised=newest is not None and row.itemised == [newest.chain.id, newest.chain.length],
        target=Target(row.target, row.target_hash),
        claims={claim.id: claim for claim in claims},
        rivals={catalog_id: _claim(row.rival)} if row.rival else {},
    )


def _source(row: Any) -> Signed | Imported:
    if row.entry is None:
        return Imported(row.entry_version)
    entry = read_entry(orjson.loads(row.entry))
    return Signed(entry, row.entry, row.entry_hash, row.key_id, row.key_record, row.entry_epoch)


def _claim(stored: Mapping[str, Any]) -> Claim:
    delivery = deliveries.read(stored["delivery"]) if stored.get("delivery") else None
    return Claim(from_column(stored["id"]), stored["catalog"], stored["node_id"], stored["held"], delivery)
