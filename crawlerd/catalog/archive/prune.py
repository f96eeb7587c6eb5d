"""Bounds the archive and the journal.

Whatever frees a revision or a journal row also writes to the journal. So each kind of pruning reads the journal
forward from a mark of its own, and looks only at the catalogs that it finds there. Run each in a transaction.
"""

from datetime import UTC, datetime
from typing import NamedTuple

from crawlerd import blobs
from crawlerd.db.leadership import PRUNE_BATCH
from crawlerd.db.sql import Queryable, Statements, as_json

SQL = Statements(__file__)
_REVISIONS = "revisions"
_JOURNAL = "journal"


class _Mark(NamedTuple):
    """A point in the journal's order."""

    at: datetime
    id: int


class _JournalRow(NamedTuple):
    at: datetime
    id: int
    node_id: str
    catalog_id: str


class _Stretch(NamedTuple):
    """Some rows that follow a mark."""

    end: _Mark
    catalogs: set[tuple[str, str]]
    is_full: bool

    @property
    def parameters(self) -> dict[str, object]:
        named = [{"node_id": node_id, "catalog_id": catalog_id} for node_id, catalog_id in self.catalogs]
        return {"catalogs": as_json(named), **self.end._asdict()}


_START = _Mark(datetime.min.replace(tzinfo=UTC), 0)


def revisions(db: Queryable, seconds: float, limit: int = PRUNE_BATCH) -> bool:
    """Deletes the revisions and files that nothing in the last `seconds` needs. Returns whether there are more."""
    stretch = _read_on(db, _REVISIONS, _horizon(db, seconds), limit)
    if stretch is None:
        return False
    batch = {**stretch.parameters, "limit": limit}
    deleted = db.rows(SQL["delete_revisions"], batch)
    files = db.rows(SQL["delete_files"], batch)
    blobs.release(db, [file.blob for file in files])
    if len(deleted) == limit or len(files) == limit:
        return True  # The mark stays, so the same catalogs come again.
    _move_mark(db, _REVISIONS, stretch.end)
    return stretch.is_full


def journal(db: Queryable, seconds: float, limit: int = PRUNE_BATCH) -> bool:
    """Deletes rows older than `seconds`, once `revisions` has read them. Returns whether there are more."""
    until = min(_horizon(db, seconds), _mark(db, _REVISIONS))
    stretch = _read_on(db, _JOURNAL, until, limit)
    if stretch is None:
        return False
    db.rows(SQL["delete_rows"], stretch.parameters)
    _move_mark(db, _JOURNAL, stretch.end)
    return stretch.is_full


def _horizon(db: Queryable, seconds: float) -> _Mark:
    [row] = db.rows(SQL["horizon"], {"seconds": float(seconds)})
    return _Mark(row.at, 0)


def _mark(db: Queryable, name: str) -> _Mark:
    rows = db.records(_Mark, SQL["mark"], {"name": name})
    return rows[0] if rows else _START


def _move_mark(db: Queryable, name: str, mark: _Mark) -> None:
    db.rows(SQL["move_mark"], {"name": name, **mark._asdict()})


def _read_on(db: Queryable, name: str, until: _Mark, limit: int) -> _Stretch | None:
    after = _mark(db, name)
    bounds = {"after_at": after.at, "after_id": after.id, "until_at": until.at, "until_id": until.id}
    rows = db.records(_JournalRow, SQL["read_on"], {**bounds, "limit": limit})
    if not rows:
        return None
    catalogs = {(row.node_id, row.catalog_id) for row in rows}
    return _Stretch(_Mark(rows[-1].at, rows[-1].id), catalogs, is_full=len(rows) == limit)
