"""The robots.txt cache that all processes share."""

from collections.abc import Sequence
from typing import Any

from crawlerd.db.batch import Batched
from crawlerd.db.leadership import PRUNE_BATCH
from crawlerd.db.sql import Queryable, Statements, to_column
from crawlerd.site.robots_cache import RobotsAnswer, RobotsCache

SQL = Statements(__file__)


def read(db: Queryable, origins: Sequence[str]) -> list[Any]:
    """For each origin, its row (`body`, `failure`, `seconds`) or None."""
    found = {
        row.origin: row for row in db.rows(SQL["read"], {"origins": [to_column(each) for each in origins]})
    }
    return [found.get(origin) for origin in origins]


def prune(db: Queryable) -> int:
    return len(db.rows(SQL["prune"], {"limit": PRUNE_BATCH}))


class SharedRobotsCache(RobotsCache):
    def __init__(self, db: Queryable) -> None:
        super().__init__()
        self._db = db
        self._read: Batched[str, Any] = Batched(lambda origins: read(db, origins))
        self._write = Batched(self._write_all)

    def load(self, origin: str) -> RobotsAnswer | None:
        if answer := self.get(origin):
            return answer
        row = self._read(origin)
        return super().put(origin, row.body, row.failure, row.seconds) if row else None

    def put(self, origin: str, body: bytes, failure: str, seconds: float) -> RobotsAnswer:
        self._write((origin, body, failure, float(seconds)))
        return super().put(origin, body, failure, seconds)

    def _write_all(self, entries: Sequence[tuple[str, bytes, str, float]]) -> list[None]:
        columns = map(list, zip(*sorted({entry[0]: entry for entry in entries}.values()), strict=True))
        self._db.rows(
            SQL["write"], dict(zip(("origins", "bodies", "failures", "seconds"), columns, strict=True))
        )
        return [None] * len(entries)
