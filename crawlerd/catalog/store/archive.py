"""Reads the journal for `crawlerd history` and `crawlerd export`."""

from datetime import datetime
from typing import Any, NamedTuple

import orjson

from crawlerd.catalog.rules.archive import Moment
from crawlerd.catalog.rules.history import Event
from crawlerd.catalog.rules.jsonio import Json
from crawlerd.catalog.store import selection
from crawlerd.catalog.store.selection import Selection
from crawlerd.db.sql import Queryable, Statements, from_column, to_column

SQL = Statements(__file__, selection.SQL)


class Catalog(NamedTuple):
    id: str
    node_id: str
    catalog_id: str
    state: str
    revision: int | None
    """The last one that was acknowledged, or the newest if none was."""


def history(db: Queryable, chosen: Selection, limit: int) -> list[Event]:
    """The newest `limit` rows about the chosen catalogs and their nodes, oldest first."""
    rows = db.rows(SQL["history"], {**chosen.columns, "limit": limit})
    return [_event(row) for row in reversed(rows)]


def _event(row: Any) -> Event:
    return Event(
        at=row.at,
        node_id=row.node_id,
        catalog_id=from_column(row.catalog_id),
        kind=row.kind,
        outcome=row.outcome,
        revision=row.revision,
        entry_version=row.entry_version,
        shown=row.shown,
        error=row.error,
        detail=_detail(row),
        archived=row.archived,
    )


def _detail(row: Any) -> Json:
    detail: Json = orjson.loads(row.detail or "{}")
    if row.kind == "act" and "providerId" in detail:
        detail["providerId"] = from_column(detail["providerId"])
        detail["catalogIds"] = [from_column(each) for each in detail["catalogIds"]]
    return detail


def catalogs(db: Queryable, chosen: Selection) -> list[Catalog]:
    rows = db.rows(SQL["catalogs"], chosen.columns)
    return [
        Catalog(row.id, row.node_id, from_column(row.catalog_id), row.state, row.revision) for row in rows
    ]


def moment(db: Queryable, catalog: Catalog, at: datetime) -> Moment:
    names = {"id": catalog.id, "node_id": catalog.node_id, "catalog_id": to_column(catalog.catalog_id)}
    [row] = db.rows(SQL["moment"], {**names, "at": at})
    return Moment(**row._asdict())
