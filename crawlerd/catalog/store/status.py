"""Reads of stored state, for the status route, the commands and the metrics."""

from datetime import datetime
from typing import Any, NamedTuple

from crawlerd.catalog.store import selection
from crawlerd.catalog.store.selection import Selection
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


def with_node(name: str, node_id: str) -> str:
    """Two nodes may list one id, so the node is named unless the id already does."""
    return name if not node_id or name.startswith(f"{node_id}/") else f"{name} (of {node_id})"


def catalogs(db: Queryable, node_id: str, catalog_id: str | None) -> list[dict[str, Any]]:
    """The reply of GET /crawl/status."""
    wanted = {"node_id": to_column(node_id), "catalog_id": catalog_id and to_column(catalog_id)}
    return [_item(row) for row in db.rows(SQL["of_catalog" if catalog_id else "of_node"], wanted)]


def for_operator(db: Queryable, chosen: Selection) -> list[dict[str, Any]]:
    """The same with `nodeId`, `state` and the catalogs that are out of scope."""
    rows = db.rows(SQL["of_chosen"], chosen.columns)
    return [{"nodeId": row.node_id, "state": row.shown} | _item(row) for row in rows]


class _Work(NamedTuple):
    state: str | None
    park_count: int | None
    abandoned_at: datetime | None


def _work(row: Any) -> _Work:
    """A refused entry has no job, but is parked and abandoned like one."""
    if row.job_state or not row.refusal_parks:
        return _Work(row.job_state, row.park_count, row.abandoned_at)
    state = "abandoned" if row.refusal_abandoned_at else "parked"
    return _Work(state, row.refusal_park_count, row.refusal_abandoned_at)


def _item(row: Any) -> dict[str, Any]:
    work = _work(row)
    queued, parked, abandoned = (work.state == each for each in ("queued", "parked", "abandoned"))
    item = {
        "catalogId": from_column(row.catalog_id),
        "indexUrl": row.url and without_credentials(row.url),
        "everSynced": row.synced_version is not None,
        "entryVersion": row.synced_version or 0,
        "retired": row.shown == "retired",
        "queued": queued,
        "attempts": row.attempts if queued else None,
        "nextAttemptAt": row.due_at if queued and (row.attempts or row.last_error) else None,
        "parked": parked or None,
        "parkCount": work.park_count or int(parked) or None,
        "abandoned": abandoned or None,
        "abandonedAt": work.abandoned_at,
        "lastError": row.last_error,
        "heldBack": row.held_back,
        "updatedAt": row.updated_at,
        "indexLastPolledAt": row.polled_at,
        "indexLastSucceededAt": row.succeeded_at,
        "indexError": row.index_error,
        "seenEntryVersion": row.seen_version,
        "behindSince": row.behind_since,
        "auditResult": row.audit_result,
        "auditedAt": row.audited_at,
    }
    return {k: format_time(v) if isinstance(v, datetime) else v for k, v in item.items() if v is not None}


def failures(db: Queryable, limit: int | None = None, chosen: Selection = _EVERYTHING) -> list[Failure]:
    """Every network, index, catalog and audit that is not in order, with the cause."""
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


def indexes(db: Queryable) -> Any:
    """`total`, `oldest_poll_age` and `oldest_success_age` of the indexes that are polled regularly."""
    return db.rows(SQL["indexes"])[0]


def refused_entries(db: Queryable) -> Any:
    """Their `total`, and how many are `parked` and `abandoned`."""
    return db.rows(SQL["refused_entries"])[0]


def takedowns_waiting(db: Queryable) -> int:
    return int(db.rows(SQL["takedowns_waiting"])[0].count)


def scope(db: Queryable) -> set[str]:
    return {row.id for row in db.rows(SQL["scope"])}


def knows_key(db: Queryable, node_id: str, key_id: str) -> bool:
    return bool(db.rows(SQL["knows_key"], {"node_id": node_id, "key_id": key_id}))
