"""Appends to the journal."""

from collections.abc import Iterable
from typing import NamedTuple

from crawlerd.catalog.archive.journal_events import JournalEvent
from crawlerd.db.sql import Queryable, Statements, as_json, to_column

SQL = Statements(__file__)


class Line(NamedTuple):
    node_id: str
    catalog_id: str
    event: JournalEvent


def append(db: Queryable, lines: Iterable[Line]) -> None:
    if rows := [_row(each) for each in lines]:
        db.rows(SQL["append"], {"lines": as_json(rows)})


def _row(line: Line) -> dict[str, object]:
    row = line.event._asdict()
    row["node_id"] = line.node_id
    row["catalog_id"] = to_column(line.catalog_id)
    row["detail"] = None if line.event.detail is None else as_json(line.event.detail)
    return row
