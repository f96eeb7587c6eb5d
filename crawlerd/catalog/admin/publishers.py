"""The console's queries about publishers, including those whose index has never been read."""

from datetime import datetime
from typing import NamedTuple

from crawlerd.catalog.admin import any_case, status
from crawlerd.db.paging import PagedStatement, Slice, Window
from crawlerd.db.sql import Queryable, Statements, to_column

SQL = Statements(__file__, status.SQL)


class Publisher(NamedTuple):
    node_id: str
    catalogs: int
    live: int
    failing: int
    behind: int
    """The number of catalogs whose newest entry Discovery lacks."""
    behind_since: datetime | None
    indexes: int
    failing_indexes: int
    read_at: datetime | None
    """The oldest of its indexes' last successful polls, or None if any index has never been read."""
    is_blocked: bool


class IndexStatus(NamedTuple):
    url: str
    polled_at: datetime | None
    succeeded_at: datetime | None
    next_poll_at: datetime
    is_failing: bool
    retried: bool


def matching(db: Queryable, text: str, window: Window) -> Slice[Publisher]:
    """The publishers whose id contains `text`, in any letter case."""
    parameters = {"pattern": any_case.pattern(to_column(text)), "node_id": None}
    return PagedStatement(SQL, "publishers", Publisher).read(db, parameters, window)


def find(db: Queryable, node_id: str) -> Publisher | None:
    rows = db.rows(SQL["publishers"], {"pattern": "", "node_id": to_column(node_id), **Window(1)._asdict()})
    return Publisher(**rows[0]._asdict()) if rows else None


def indexes(db: Queryable, node_id: str, window: Window) -> Slice[IndexStatus]:
    return PagedStatement(SQL, "publisher_indexes", IndexStatus).read(
        db, {"node_id": to_column(node_id)}, window
    )
