"""Reads the Go crawler's tables, and turns its cursors into catalogs and claims."""

from collections.abc import Sequence

from crawlerd.catalog.rules import jsonio
from crawlerd.catalog.rules.delivery import Inherited
from crawlerd.catalog.rules.jsonio import Json
from crawlerd.catalog.rules.messages import Presentation
from crawlerd.catalog.rules.onix import Cursor, Tables
from crawlerd.catalog.rules.state import Shown
from crawlerd.catalog.store import SYNC, deliveries
from crawlerd.db import queue
from crawlerd.db.database import Session
from crawlerd.db.queue import Job
from crawlerd.db.sql import Queryable, Statements, as_json, to_column
from crawlerd.errors import CrawlerdError
from crawlerd.ids import fingerprint

SQL = Statements(__file__)
_BATCH = 2000


def read_tables(session: Session) -> Tables:
    def read(statement: str, table: str) -> list[Json] | None:
        if not session.rows(SQL["exists"], {"table": table})[0].found:
            return None
        return [jsonio.parse(each.row.encode()) for each in session.rows(SQL[statement])]

    with session.transaction():
        session.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY")
        if (catalogs := read("catalogs", "crawler_catalog")) is None:
            raise CrawlerdError(
                "that database has no table crawler_catalog; name the Go crawler's with --from"
            )
        return Tables(catalogs, read("queue", "crawler_queue") or [], read("indexes", "crawler_index") or [])


def add(db: Queryable, owned: Sequence[tuple[str, Cursor]], *, repush: bool) -> list[Cursor]:
    """Takes cursors with their nodes, and returns those that were new. Run it in a transaction."""
    added: list[Cursor] = []
    for start in range(0, len(owned), _BATCH):
        batch = {
            fingerprint(node, each.catalog_id): (node, each) for node, each in owned[start : start + _BATCH]
        }
        rows = [{"id": row_id, **_row(*pair)} for row_id, pair in batch.items()]
        new = {row.id: batch[row.id] for row in db.rows(SQL["add_catalogs"], {"rows": as_json(rows)})}
        indexes = [
            {
                "id": fingerprint(each.index_url),
                "url": each.index_url,
                "node_id": node,
                "listed": bool(each.owner),
            }
            for node, each in new.values()
        ]
        db.rows(SQL["add_indexes"], {"rows": as_json(indexes)})
        queue.enqueue(
            db, SYNC, (Job(row_id, node) for row_id, (node, each) in new.items() if each.must_retire)
        )
        added += [each for _, each in new.values()]
    if repush:  # also those of an earlier import
        deliveries.doubt(db, [row.id for row in db.rows(SQL["never_pushed"])])
    return added


def _row(node_id: str, cursor: Cursor) -> dict[str, object]:
    name, row, version = cursor.catalog_id, cursor.row, cursor.version or 0
    kind = "MASTER" if str(row.get("catalog_type")).upper() == "MASTER" else "REGULAR"
    # Early builds kept no descriptor or provider.
    descriptor = row.get("descriptor") or {"name": node_id}
    provider = row.get("provider") or {"id": node_id, "descriptor": {"name": node_id}}
    inherited = Inherited(descriptor, provider, is_active=True, versions=(cursor.entry_version, version))
    return {
        "node_id": node_id,
        "catalog_id": to_column(name),
        "index_id": fingerprint(cursor.index_url),
        "entry_version": cursor.entry_version,
        "version": version,
        "tombstone": cursor.retired or cursor.must_retire,
        "state": _state(cursor),
        "updated_at": row.get("updated_at"),
        "inherited": deliveries.inherited_text(inherited),
        "presentation": deliveries.presentation_text(Presentation(name, node_id, "", None, kind, (), ())),
    }


def _state(cursor: Cursor) -> Shown:
    if cursor.retired:
        return "retired"
    return "new" if cursor.version is None else "live"
