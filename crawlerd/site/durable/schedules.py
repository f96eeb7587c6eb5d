"""Starts the runs of datasets that have a schedule. Only the leader does this, so each starts once."""

from contextlib import suppress
from typing import NamedTuple

from crawlerd.db.database import Session
from crawlerd.db.leadership import Chore
from crawlerd.db.sql import Queryable, Statements
from crawlerd.errors import Conflict, OverLimit
from crawlerd.site.config import Config
from crawlerd.site.durable import plans, runs

SQL = Statements(__file__)


class Scheduled(NamedTuple):
    name: str
    every_seconds: float
    age: float
    """The seconds since its last run that was whole."""


def _start_due(db: Session) -> None:
    for row in db.rows(SQL["due"]):
        with suppress(Conflict, OverLimit), db.transaction():
            runs.start(db, plans.from_json(row.plan, None, Config()), by="the schedule")
            db.rows(SQL["advance"], {"name": row.name})


CHORE = Chore("web.schedules", 0, _start_due)


def scheduled(db: Queryable) -> list[Scheduled]:
    return db.records(Scheduled, SQL["ages"])
