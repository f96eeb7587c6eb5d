"""Reads the journal for `crawlerd history`, `crawlerd export` and the console."""

import re
from datetime import UTC, datetime, timedelta
from typing import Any, NamedTuple

import orjson

from crawlerd.catalog import selection
from crawlerd.catalog.archive import prune
from crawlerd.catalog.archive.history import HistoryRow
from crawlerd.catalog.archive.point_in_time import Moment
from crawlerd.catalog.formats.jsonio import Json
from crawlerd.catalog.selection import Selection
from crawlerd.db.paging import Slice, Window
from crawlerd.db.sql import Queryable, Statements, from_column, to_column
from crawlerd.errors import CrawlerdError

SQL = Statements(__file__, selection.SQL)
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)
_SETTLING_SECONDS = 0.1
"""A transaction takes its start time a moment before others can see that it is open."""


class BadCursor(CrawlerdError):
    def __init__(self, message: str, *, is_pruned: bool) -> None:
        super().__init__(message)
        self.is_pruned = is_pruned


class ArchivedCatalog(NamedTuple):
    id: str
    node_id: str
    catalog_id: str
    state: str
    revision: int | None
    """The last acknowledged revision, or the newest if none was acknowledged."""


def history(db: Queryable, chosen: Selection, limit: int) -> list[HistoryRow]:
    """The newest `limit` rows about the chosen catalogs and their nodes, oldest first."""
    return _events(db, chosen, Window(limit))[::-1]


def newest_first(db: Queryable, chosen: Selection, window: Window) -> Slice[HistoryRow]:
    """One page of the rows about the chosen catalogs and their nodes, newest first."""
    [(total,)] = db.rows(SQL["history_total"], chosen.columns)
    return Slice(_events(db, chosen, window), total)


def after(db: Queryable, chosen: Selection, cursor: str, limit: int) -> list[HistoryRow]:
    """The rows after a cursor, oldest first. It stops before any row that an open transaction could precede.

    A cursor also says how far the journal was pruned when it was made, so that it can tell if rows were missed.
    """
    position, pruned_then = prune.START, None
    if cursor:
        if not (parts := re.fullmatch(r"([0-9]{1,17})-([0-9]{1,18})-([0-9]{1,18})", cursor)):
            raise BadCursor("cursor: expected the cursor of an earlier event", is_pruned=False)
        position, pruned_then = (
            prune.Mark(_EPOCH + int(parts[1]) * _MICROSECOND, int(parts[2])),
            int(parts[3]),
        )
    pruned = prune.journal_pruned_until(db)
    bounds = position._asdict() | {"until": prune.cutoff(db, _SETTLING_SECONDS).at, "limit": limit}
    rows = db.rows(SQL["history_after"], chosen.columns | bounds)
    latest = prune.journal_pruned_until(db)
    if pruned_then is not None and latest > position and latest.id != pruned_then:
        raise BadCursor(
            "events after that cursor have been pruned; start again with an empty cursor", is_pruned=True
        )
    return [_event(row, pruned) for row in rows]


def _events(db: Queryable, chosen: Selection, window: Window) -> list[HistoryRow]:
    pruned = prune.journal_pruned_until(db)
    return [_event(row, pruned) for row in db.rows(SQL["history"], chosen.columns | window._asdict())]


def _event(row: Any, pruned: prune.Mark) -> HistoryRow:
    columns = row._asdict() | {
        "catalog_id": from_column(row.catalog_id),
        "detail": _detail(row.kind, row.detail),
    }
    cursor = f"{(row.at - _EPOCH) // _MICROSECOND}-{columns.pop('id')}-{pruned.id}"
    return HistoryRow(**columns, cursor=cursor)


def _detail(kind: str, stored: str | None) -> Json:
    detail: Json = orjson.loads(stored or "{}")
    if kind == "act" and "providerId" in detail:
        detail["providerId"] = from_column(detail["providerId"])
        detail["catalogIds"] = [from_column(each) for each in detail["catalogIds"]]
    return detail


def catalogs(db: Queryable, chosen: Selection) -> list[ArchivedCatalog]:
    rows = db.rows(SQL["catalogs"], chosen.columns)
    return [
        ArchivedCatalog(row.id, row.node_id, from_column(row.catalog_id), row.state, row.revision)
        for row in rows
    ]


def moment(db: Queryable, catalog: ArchivedCatalog, at: datetime) -> Moment:
    names = {"id": catalog.id, "node_id": catalog.node_id, "catalog_id": to_column(catalog.catalog_id)}
    [row] = db.rows(SQL["moment"], {**names, "at": at})
    return Moment(**row._asdict())
