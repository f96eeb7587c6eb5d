"""Deletes old revisions and journal rows.

Whatever makes a revision or a journal row obsolete also writes a journal row. So each function here reads the
journal forward from its own stored position (its mark), and looks only at the catalogs in those rows. Call each
function in a transaction.
"""

from datetime import UTC, datetime
from typing import NamedTuple

from crawlerd import blobs
from crawlerd.db.leadership import PRUNE_BATCH
from crawlerd.db.sql import Queryable, Statements, as_json

SQL = Statements(__file__)
_REVISIONS = "revisions"
_JOURNAL = "journal"


class Mark(NamedTuple):
    """A position in the journal."""

    at: datetime
    id: int


class _JournalRow(NamedTuple):
    at: datetime
    id: int
    node_id: str
    catalog_id: str


class _JournalBatch(NamedTuple):
    """The last position and the catalogs of up to `limit` journal rows after a mark."""

    end: Mark
    catalogs: set[tuple[str, str]]
    is_full: bool

    @property
    def parameters(self) -> dict[str, object]:
        named = [{"node_id": node_id, "catalog_id": catalog_id} for node_id, catalog_id in self.catalogs]
        return {"catalogs": as_json(named), **self.end._asdict()}


START = Mark(datetime.min.replace(tzinfo=UTC), 0)


def revisions(db: Queryable, seconds: float, limit: int = PRUNE_BATCH) -> bool:
    """Deletes the revisions and files that nothing in the last `seconds` needs. Returns whether there are more."""
    batch = _read_batch(db, _REVISIONS, cutoff(db, seconds), limit)
    if batch is None:
        return False
    parameters = {**batch.parameters, "limit": limit}
    deleted = db.rows(SQL["delete_revisions"], parameters)
    files = db.rows(SQL["delete_files"], parameters)
    db.rows(SQL["delete_listed_changes"], parameters)
    blobs.release(db, [file.blob for file in files])
    if len(deleted) == limit or len(files) == limit:
        return True  # The mark stays, so the next call goes on with the same catalogs.
    _move_mark(db, _REVISIONS, batch.end)
    return batch.is_full


def journal(db: Queryable, seconds: float, limit: int = PRUNE_BATCH) -> bool:
    """Deletes rows older than `seconds`, once `revisions` has read them. Returns whether there are more."""
    until = min(cutoff(db, seconds), _mark(db, _REVISIONS))
    batch = _read_batch(db, _JOURNAL, until, limit)
    if batch is None:
        return False
    db.rows(SQL["delete_rows"], batch.parameters)
    _move_mark(db, _JOURNAL, batch.end)
    return batch.is_full


def journal_pruned_until(db: Queryable) -> Mark:
    return _mark(db, _JOURNAL)


def cutoff(db: Queryable, seconds: float) -> Mark:
    [row] = db.rows(SQL["cutoff"], {"seconds": float(seconds)})
    return Mark(row.at, 0)


def _mark(db: Queryable, name: str) -> Mark:
    rows = db.records(Mark, SQL["mark"], {"name": name})
    return rows[0] if rows else START


def _move_mark(db: Queryable, name: str, mark: Mark) -> None:
    db.rows(SQL["move_mark"], {"name": name, **mark._asdict()})


def _read_batch(db: Queryable, name: str, until: Mark, limit: int) -> _JournalBatch | None:
    after = _mark(db, name)
    bounds = {"after_at": after.at, "after_id": after.id, "until_at": until.at, "until_id": until.id}
    rows = db.records(_JournalRow, SQL["read_batch"], {**bounds, "limit": limit})
    if not rows:
        return None
    catalogs = {(row.node_id, row.catalog_id) for row in rows}
    return _JournalBatch(Mark(rows[-1].at, rows[-1].id), catalogs, is_full=len(rows) == limit)
