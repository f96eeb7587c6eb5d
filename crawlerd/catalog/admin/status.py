"""Queries about catalogs and failures, for GET /crawl/status, the commands and the metrics."""

import uuid
from collections.abc import Mapping
from datetime import datetime
from typing import Any, NamedTuple

from crawlerd.catalog import selection
from crawlerd.catalog.selection import Selection
from crawlerd.db.paging import Window
from crawlerd.db.sql import Queryable, Statements, from_column, to_column
from crawlerd.text import format_time, without_credentials

SQL = Statements(__file__, selection.SQL)

FAILURE_KINDS = ("network", "index", "catalog", "audit")
"""The kinds that the statement `failing` yields, in the order in which they are shown."""

_EVERYTHING = Selection()


class Failure(NamedTuple):
    kind: str
    node_id: str
    name: str
    error: str
    row_id: str | None

    @property
    def title(self) -> str:
        return f"{self.kind} {with_node(self.name, self.node_id)}"

    @property
    def code(self) -> str:
        return self.error.partition(":")[0]


class Indexes(NamedTuple):
    """The indexes that are polled regularly. Ages are in seconds."""

    total: int
    oldest_poll_age: float
    oldest_success_age: float


class RefusedEntries(NamedTuple):
    total: int
    parked: int
    abandoned: int


class CatalogStatus(NamedTuple):
    """A row of the statement `catalogs`."""

    id: uuid.UUID
    node_id: str
    catalog_id: str
    url: str | None
    polled_at: datetime | None
    succeeded_at: datetime | None
    synced_version: int | None
    shown: str
    reason: str | None
    updated_at: datetime | None
    job_state: str | None
    """The state of its sync job, or else of the job for its refused entry."""
    attempts: int | None
    park_count: int | None
    abandoned_at: datetime | None
    due_at: datetime | None
    last_error: str | None
    audit_result: str | None
    audited_at: datetime | None
    index_error: str | None
    seen_version: int | None
    behind_since: datetime | None
    held_back: str | None
    key_ids: list[str]
    """The keys that signed its entry and its files."""


def with_node(name: str, node_id: str) -> str:
    """Adds the node to a catalog's id, since two nodes may list the same id, unless the id starts with the node."""
    return name if not node_id or name.startswith(f"{node_id}/") else f"{name} (of {node_id})"


def catalogs(db: Queryable, node_id: str, catalog_id: str | None) -> list[dict[str, Any]]:
    """The reply of GET /crawl/status."""
    wanted = {"node_id": to_column(node_id), "catalog_id": catalog_id and to_column(catalog_id)}
    statement = "of_catalog" if catalog_id else "of_node"
    return [_item(row) for row in _read(db, statement, wanted)]


def for_operator(db: Queryable, chosen: Selection, window: Window | None = None) -> list[dict[str, Any]]:
    """The items of GET /crawl/status with `nodeId`, `state` and `reason`, also for catalogs out of scope."""
    return [
        {"nodeId": row.node_id, "state": row.shown, "reason": row.reason} | _item(row)
        for row in of_chosen(db, chosen, window)
    ]


def of_chosen(db: Queryable, chosen: Selection, window: Window | None = None) -> list[CatalogStatus]:
    part = window._asdict() if window else {"offset": 0, "limit": None}
    return _read(db, "of_chosen", {**chosen.columns, **part})


def _read(db: Queryable, statement: str, parameters: Mapping[str, object]) -> list[CatalogStatus]:
    return [CatalogStatus(*row) for row in db.rows(SQL[statement], parameters)]


def _item(row: CatalogStatus) -> dict[str, Any]:
    values = {
        "catalogId": from_column(row.catalog_id),
        "indexUrl": row.url and without_credentials(row.url),
        "everSynced": row.synced_version is not None,
        "entryVersion": row.synced_version or 0,
        "retired": row.shown == "retired",
        **_job_values(row),
        "lastError": row.last_error,
        "heldBack": row.held_back,
        "keyIds": row.key_ids or None,
        "updatedAt": row.updated_at,
        "indexLastPolledAt": row.polled_at,
        "indexLastSucceededAt": row.succeeded_at,
        "indexError": row.index_error,
        "seenEntryVersion": row.seen_version,
        "behindSince": row.behind_since,
        "auditResult": row.audit_result,
        "auditedAt": row.audited_at,
    }
    item: dict[str, Any] = {}
    for key, value in values.items():
        if isinstance(value, datetime):
            item[key] = format_time(value)
        elif value is not None:
            item[key] = value
    return item


def _job_values(row: CatalogStatus) -> dict[str, object]:
    values: dict[str, object] = {"queued": row.job_state == "queued"}
    if row.job_state == "queued":
        values["attempts"] = row.attempts
        if row.attempts or row.last_error:
            values["nextAttemptAt"] = row.due_at
    if row.job_state == "parked":
        values["parked"] = True
        values["parkCount"] = row.park_count or 1
    elif row.park_count:
        values["parkCount"] = row.park_count
    if row.job_state == "abandoned":
        values["abandoned"] = True
    values["abandonedAt"] = row.abandoned_at
    return values


def failures(db: Queryable, limit: int | None = None, chosen: Selection = _EVERYTHING) -> list[Failure]:
    """Every failing network, index, catalog and audit, with the cause."""
    rows = db.rows(SQL["failures"], {**chosen.columns, "kinds": list(FAILURE_KINDS), "limit": limit})
    return [
        Failure(r.kind, r.node_id, without_credentials(from_column(r.name)), r.error, r.row_id) for r in rows
    ]


def failure_counts(db: Queryable) -> dict[str, int]:
    return dict.fromkeys(FAILURE_KINDS, 0) | dict(db.rows(SQL["failure_counts"]))


def states(db: Queryable) -> dict[str, int]:
    return dict(db.rows(SQL["states"]))


def outcomes_since(db: Queryable, since: datetime) -> dict[str, int]:
    return dict(db.rows(SQL["outcomes_since"], {"since": since}))


def indexes(db: Queryable) -> Indexes:
    return Indexes(*db.rows(SQL["indexes"])[0])


def refused_entries(db: Queryable) -> RefusedEntries:
    return RefusedEntries(*db.rows(SQL["refused_entries"])[0])


def takedowns_waiting(db: Queryable) -> int:
    return int(db.rows(SQL["takedowns_waiting"])[0].count)


def knows_key(db: Queryable, node_id: str, key_id: str) -> bool:
    return bool(db.rows(SQL["knows_key"], {"node_id": node_id, "key_id": key_id}))


class Lag(NamedTuple):
    """The seconds that a seller's recent edits took from its trigger, or else the poll before, to the ACK."""

    node_id: str
    edits: int
    median: float
    worst: float


def lags(db: Queryable, chosen: Selection = _EVERYTHING) -> list[Lag]:
    """The worst first."""
    return db.records(Lag, SQL["lags"], chosen.columns)


def type_count(db: Queryable) -> int:
    return int(db.rows(SQL["type_count"])[0].count)
