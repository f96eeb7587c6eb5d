"""Reads the Go crawler's tables, and turns its cursors into catalogs and claims."""

from collections.abc import Sequence

from crawlerd.catalog.rules import jsonio
from crawlerd.catalog.rules.jsonio import Json
from crawlerd.catalog.rules.messages import Envelope, Presentation
from crawlerd.catalog.rules.onix import Cursor, Tables
from crawlerd.catalog.rules.state import imported_revision
from crawlerd.catalog.store import SYNC
from crawlerd.catalog.store.catalogs import as_text
from crawlerd.db import queue
from crawlerd.db.database import Session
from crawlerd.db.queue import Job
from crawlerd.db.sql import Queryable, Statements, as_json, to_column
from crawlerd.errors import CrawlerdError
from crawlerd.ids import fingerprint

SQL = Statements(__file__)
_BATCH = 2000
_UNKNOWN_TYPE = "(imported)"
"""No catalog has this @type, so the first push clears whatever the Go crawler left in the search index."""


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
        rows = [{"id": row_id, **_row(*pair, repush=repush)} for row_id, pair in batch.items()]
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
        queue.enqueue(
            db, SYNC, (Job(*row) for row in db.rows(SQL["doubt_unpushed"], {"marker": _UNKNOWN_TYPE}))
        )
    return added


def _row(node_id: str, cursor: Cursor, *, repush: bool) -> dict[str, object]:
    name, row, version = cursor.catalog_id, cursor.row, cursor.version or 0
    kind = "MASTER" if str(row.get("catalog_type")).upper() == "MASTER" else "REGULAR"
    # Early builds kept no descriptor or provider. A wipe needs both, and any valid ones will do.
    plain = Envelope.plain(node_id, kind)
    entry = {
        "catalogId": name,
        "entryVersion": cursor.entry_version,
        "baseline": {"version": version, "url": "-"},
    }
    return {
        "node_id": node_id,
        "catalog_id": to_column(name),
        "index_id": fingerprint(cursor.index_url),
        "entry": as_json(entry),
        "entry_version": cursor.entry_version,
        "version": version,
        "tombstone": cursor.retired or cursor.must_retire,
        "state": "retired" if cursor.retired else "new" if cursor.version is None else "live",
        "updated_at": row.get("updated_at"),
        "envelope": as_text(
            Envelope(row.get("descriptor") or plain.descriptor, row.get("provider") or plain.provider, kind)
        ),
        "presentation": as_text(Presentation(name, node_id, "", None, kind, (), ())),
        "types": [_UNKNOWN_TYPE],
        "revision": None if repush else imported_revision(cursor.entry_version, version),
    }
