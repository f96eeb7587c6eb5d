"""Reads the journal for `crawlerd history`, `crawlerd export` and the console."""

from datetime import datetime
from typing import NamedTuple

import orjson

from crawlerd.catalog import selection
from crawlerd.catalog.archive.history import HistoryRow
from crawlerd.catalog.archive.point_in_time import Moment
from crawlerd.catalog.formats.jsonio import Json
from crawlerd.catalog.selection import Selection
from crawlerd.db.paging import Slice, Window
from crawlerd.db.sql import Queryable, Statements, from_column, to_column

SQL = Statements(__file__, selection.SQL)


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


def _events(db: Queryable, chosen: Selection, window: Window) -> list[HistoryRow]:
    events = []
    for row in db.rows(SQL["history"], chosen.columns | window._asdict()):
        decoded = {"catalog_id": from_column(row.catalog_id), "detail": _detail(row.kind, row.detail)}
        events.append(HistoryRow(**row._asdict() | decoded))
    return events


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
