"""Reads the Go crawler's tables, and turns its cursors into catalogs and claims."""

from collections.abc import Iterator, Mapping, Sequence
from typing import TypeVar

from crawlerd.catalog.formats import jsonio
from crawlerd.catalog.formats.jsonio import Json
from crawlerd.catalog.kinds import SYNC
from crawlerd.catalog.onix.go_tables import Cursor, Identity, NoInnerId, Owned, Tables, provider_of
from crawlerd.catalog.poll.indexes import SQL as INDEX_SQL
from crawlerd.catalog.push import deliveries, footprints
from crawlerd.catalog.push.delivery import CatalogState, Inherited
from crawlerd.catalog.push.footprint import Footprint
from crawlerd.catalog.push.messages import Presentation
from crawlerd.catalog.push.screening import Seller
from crawlerd.db import queue
from crawlerd.db.database import Session
from crawlerd.db.queue import Job, Priority
from crawlerd.db.sql import Queryable, Statements, as_json, to_column
from crawlerd.errors import CrawlerdError
from crawlerd.ids import fingerprint

T = TypeVar("T")

SQL = Statements(__file__, INDEX_SQL)
_BATCH = 2000


def read_tables(session: Session) -> Tables:
    def read(statement: str, table: str) -> list[Json] | None:
        if not session.rows(SQL["exists"], {"table": table})[0].found:
            return None
        return [jsonio.parse(each.row.encode()) for each in session.rows(SQL[statement])]

    with session.transaction():
        session.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY")
        catalogs = read("catalogs", "crawler_catalog")
        if catalogs is None:
            raise CrawlerdError(
                "that database has no table crawler_catalog; name the Go crawler's with --from"
            )
        return Tables(catalogs, read("queue", "crawler_queue") or [], read("indexes", "crawler_index") or [])


def settled(db: Queryable) -> set[str]:
    return {row.id for row in db.rows(SQL["settled"])}


def add(db: Queryable, owned: Sequence[Owned], found: Mapping[Owned, Identity | NoInnerId]) -> list[Owned]:
    """Imports the catalogs, and returns those that were new. Run it in a transaction."""
    added: list[Owned] = []
    for batch in _batches(owned):
        by_id = {each.row_id: each for each in batch}
        rows = as_json([_catalog_row(each) for each in batch])
        new = [by_id[row.id] for row in db.rows(SQL["add_catalogs"], {"rows": rows})]
        db.rows(SQL["add_indexes"], {"rows": as_json([_index_row(each) for each in new])})
        queue.enqueue(
            db,
            SYNC,
            (Job(each.row_id, each.node_id) for each in new if each.cursor.must_retire),
            Priority.URGENT,
        )
        _take(db, [(each.cursor.catalog_id, each) for each in new if each.is_in_discovery], found)
        added += new
    return added


def add_inner_ids(db: Queryable, found: Mapping[Owned, Identity | NoInnerId]) -> list[Owned]:
    """Claims the inner ids, and returns the catalogs that were refused. Run it after `add`, in its transaction."""
    synced_meanwhile = settled(db)
    wanted = []
    for each, identity in found.items():
        if not isinstance(identity, Identity) or each.row_id in synced_meanwhile:
            continue
        if identity.inner_id != each.cursor.catalog_id:
            wanted.append((identity.inner_id, each))
    refused = []
    for batch in _batches(wanted):
        _take(db, batch, found)
        holders = {
            row.id: row.catalog
            for row in db.rows(SQL["holders"], {"ids": [to_column(name) for name, _ in batch]})
        }
        refused += [each for name, each in batch if holders[to_column(name)] != each.row_id]
    return refused


def repush(db: Queryable) -> None:
    """Has every imported catalog pushed again that crawlerd has not pushed itself, from earlier imports too."""
    deliveries.put_in_doubt(db, [row.id for row in db.rows(SQL["never_pushed"])])


def _batches(items: Sequence[T]) -> Iterator[Sequence[T]]:
    return (items[start : start + _BATCH] for start in range(0, len(items), _BATCH))


def _take(
    db: Queryable, wanted: Sequence[tuple[str, Owned]], found: Mapping[Owned, Identity | NoInnerId]
) -> None:
    """Records that Discovery holds each catalog under the id beside it, unless that id is claimed."""
    rows = as_json([_delivery_row(*pair) for pair in wanted])
    free = {row.id for row in db.rows(SQL["add_deliveries"], {"rows": rows})}
    taken = [(name, each) for name, each in wanted if to_column(name) in free]
    footprints.add(db, [_footprint(name, each, found.get(each)) for name, each in taken])


def _footprint(identifier: str, owned: Owned, found: Identity | NoInnerId | None) -> Footprint:
    """An imported catalog's footprint has only its provider, which is enough to keep a newcomer from owning that."""
    seller = Seller(owned.node_id, is_master=False, is_trusted=False)
    return Footprint(
        identifier, owned.row_id, seller, provider_of(owned.cursor, found), resources=[], offers=[]
    )


def _index_row(owned: Owned) -> dict[str, object]:
    url = owned.cursor.index_url
    return {"id": fingerprint(url), "url": url, "node_id": owned.node_id, "listed": bool(owned.cursor.owner)}


def _catalog_row(owned: Owned) -> dict[str, object]:
    cursor = owned.cursor
    return {
        "id": owned.row_id,
        "node_id": owned.node_id,
        "catalog_id": to_column(cursor.catalog_id),
        "index_id": fingerprint(cursor.index_url),
        "entry_version": cursor.entry_version,
        "version": cursor.version or 0,
        "tombstone": cursor.retired or cursor.must_retire,
        "state": _state(cursor),
        "updated_at": cursor.row.get("updated_at"),
    }


def _delivery_row(identifier: str, owned: Owned) -> dict[str, object]:
    node_id, cursor, row = owned.node_id, owned.cursor, owned.cursor.row
    kind = "MASTER" if str(row.get("catalog_type")).upper() == "MASTER" else "REGULAR"
    # Early builds kept no descriptor or provider.
    descriptor = row.get("descriptor") or {"name": node_id}
    provider = row.get("provider") or {"id": node_id, "descriptor": {"name": node_id}}
    versions = (cursor.entry_version, cursor.version or 0)
    return {
        "id": to_column(identifier),
        "catalog": owned.row_id,
        "node_id": node_id,
        "inherited": deliveries.inherited_text(
            Inherited(descriptor, provider, is_active=True, versions=versions)
        ),
        "presentation": deliveries.presentation_text(
            Presentation(identifier, node_id, "", None, kind, (), ())
        ),
    }


def _state(cursor: Cursor) -> CatalogState:
    if cursor.retired:
        return "retired"
    return "new" if cursor.version is None else "live"
