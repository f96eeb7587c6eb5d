"""The robots.txt cache that all processes share."""

from collections.abc import Sequence
from typing import NamedTuple

from crawlerd.db.leadership import PRUNE_BATCH
from crawlerd.db.sql import Queryable, Statements, to_column
from crawlerd.site.fetch.robots_cache import RobotsAnswer, RobotsCache
from crawlerd.site.postgres.group_commit import Batched

SQL = Statements(__file__)


class RobotsRow(NamedTuple):
    origin: str
    body: bytes
    failure: str
    seconds: float
    """How much longer it may be trusted."""
    asker: str


def read(db: Queryable, origins: Sequence[str]) -> list[RobotsRow | None]:
    rows = db.records(RobotsRow, SQL["read"], {"origins": [to_column(each) for each in origins]})
    found = {row.origin: row for row in rows}
    return [found.get(origin) for origin in origins]


def prune(db: Queryable) -> int:
    return len(db.rows(SQL["prune"], {"limit": PRUNE_BATCH}))


class SharedRobotsCache(RobotsCache):
    def __init__(self, db: Queryable) -> None:
        super().__init__()
        self._db = db
        self._read: Batched[str, RobotsRow | None] = Batched(lambda origins: read(db, origins))
        self._write = Batched(self._write_all)

    def load(self, origin: str, asker: str) -> RobotsAnswer | None:
        if answer := self.get(origin, asker):
            return answer
        row = self._read(origin)
        if row is None or row.asker not in ("", asker):
            return None
        return super().put(origin, row.asker, row.body, row.failure, row.seconds)

    def put(self, origin: str, asker: str, body: bytes, failure: str, seconds: float) -> RobotsAnswer:
        self._write(RobotsRow(origin, body, failure, float(seconds), asker))
        return super().put(origin, asker, body, failure, seconds)

    def _write_all(self, entries: Sequence[RobotsRow]) -> list[None]:
        last_of_each = {entry.origin: entry for entry in entries}
        rows = sorted(last_of_each.values())  # one order of locks for all processes
        columns = {
            "origins": [row.origin for row in rows],
            "bodies": [row.body for row in rows],
            "failures": [row.failure for row in rows],
            "askers": [row.asker for row in rows],
            "seconds": [row.seconds for row in rows],
        }
        self._db.rows(SQL["write"], columns)
        return [None] * len(entries)
