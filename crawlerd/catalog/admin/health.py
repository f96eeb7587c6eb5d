"""The console's queries about failures, takedowns, audits and recent syncs. Ids in the rows are in column form."""

from datetime import datetime, timedelta
from typing import NamedTuple

from crawlerd.catalog.admin import publishers
from crawlerd.catalog.admin.status import FAILURE_KINDS
from crawlerd.catalog.audit.findings import AuditResult
from crawlerd.catalog.selection import Selection
from crawlerd.db import queue
from crawlerd.db.paging import PagedStatement, Slice, Window
from crawlerd.db.sql import Queryable, Statements, to_column

SQL = Statements(__file__, publishers.SQL)


class Minute(NamedTuple):
    start: datetime
    synced: int = 0
    failed: int = 0

    @property
    def total(self) -> int:
        return self.synced + self.failed


class FailingLine(NamedTuple):
    """A line of `crawlerd status --failing`."""

    kind: str
    name: str
    error: str
    row_id: str | None
    node_id: str | None
    """For an index that was never read, the publisher who lists it."""


class WaitingTakedown(NamedTuple):
    row_id: str
    node_id: str
    catalog_id: str
    cause: str
    due_at: datetime


class AuditRow(NamedTuple):
    row_id: str
    node_id: str
    catalog_id: str
    result: str
    detail: str
    repairs: int
    audited_at: datetime


def activity(db: Queryable, minutes: int) -> list[Minute]:
    """The syncs of each of the last `minutes` minutes, oldest first, including minutes with none."""
    found = {row.minute: Minute(*row) for row in db.rows(SQL["activity"], {"minutes": minutes})}
    now = queue.now(db).replace(second=0, microsecond=0)
    starts = (now - timedelta(minutes=back) for back in reversed(range(minutes)))
    return [found.get(start, Minute(start)) for start in starts]


def problems(db: Queryable, window: Window, *, kind: str = "", node_id: str = "") -> Slice[FailingLine]:
    parameters = {"kind": to_column(kind), "node_id": to_column(node_id), "kinds": list(FAILURE_KINDS)}
    return PagedStatement(SQL, "problems", FailingLine).read(db, parameters, window)


def waiting_takedowns(db: Queryable, window: Window, *, node_id: str = "") -> Slice[WaitingTakedown]:
    return PagedStatement(SQL, "waiting", WaitingTakedown).read(db, {"node_id": to_column(node_id)}, window)


def audited(db: Queryable, result: AuditResult | None, window: Window) -> Slice[AuditRow]:
    """Each delivery's last audit. Damaged deliveries come first."""
    return PagedStatement(SQL, "audited", AuditRow).read(db, {"result": result and result.value}, window)


def is_retrying(db: Queryable, chosen: Selection) -> bool:
    """Whether a retry's polls and syncs for one publisher have yet to end."""
    return bool(
        db.rows(SQL["is_retrying"], chosen.columns | {"node_id": to_column(chosen.nodes[0])})[0].is_retrying
    )


def last_confirmed(db: Queryable) -> datetime | None:
    """When an audit last found Discovery equal to what it had acknowledged."""
    moment: datetime | None = db.rows(SQL["last_confirmed"])[0].at
    return moment
