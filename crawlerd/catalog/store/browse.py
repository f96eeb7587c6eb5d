"""Reads for the console: searching, paging and history. Ids are left as they are stored."""

import uuid
from datetime import datetime, timedelta
from typing import Any, NamedTuple

from crawlerd.catalog.store import status
from crawlerd.db import queue
from crawlerd.db.sql import Queryable, Statements, to_column

SQL = Statements(__file__, status.SQL)


class Minute(NamedTuple):
    start: datetime
    synced: int = 0
    failed: int = 0


def activity(db: Queryable, minutes: int) -> list[Minute]:
    """The last minutes, oldest first, the quiet ones too."""
    found = {row.minute: Minute(*row) for row in db.rows(SQL["activity"], {"minutes": minutes})}
    now = queue.now(db).replace(second=0, microsecond=0)
    starts = (now - timedelta(minutes=back) for back in reversed(range(minutes)))
    return [found.get(start, Minute(start)) for start in starts]


def publishers(db: Queryable, text: str, after: str, limit: int) -> list[Any]:
    return db.rows(SQL["publishers"], {"text": to_column(text), "after": to_column(after), "limit": limit})


def catalogs(
    db: Queryable, text: str, node_id: str, state: str, after: uuid.UUID | None, limit: int
) -> list[Any]:
    """`state` may also be `failing`. Empty values choose all."""
    chosen = {"text": to_column(text), "node_id": to_column(node_id), "state": to_column(state)}
    return db.rows(SQL["catalogs"], {**chosen, "after": after, "limit": limit})


def catalog(db: Queryable, row_id: uuid.UUID) -> Any:
    return next(iter(db.rows(SQL["catalog"], {"id": row_id})), None)


def history(db: Queryable, row_id: uuid.UUID, limit: int) -> list[Any]:
    return db.rows(SQL["history"], {"id": row_id, "limit": limit})
