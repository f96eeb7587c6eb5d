"""What publishers are told: each refusal and warning, with repeats collapsed into one row."""

import uuid
from collections import Counter
from collections.abc import Iterable
from datetime import UTC, datetime, timedelta
from typing import Any, NamedTuple

from crawlerd.catalog.formats.faults import CODES, Fault
from crawlerd.db.leadership import PRUNE_BATCH
from crawlerd.db.sql import Queryable, Statements, as_json, from_column, to_column
from crawlerd.ids import fingerprint
from crawlerd.text import format_time

SQL = Statements(__file__)
KEPT_PER_NODE = 5000
_EPOCH = datetime.fromtimestamp(0, UTC)
_MICROSECOND = timedelta(microseconds=1)


class Note(NamedTuple):
    node_id: str
    catalog_id: str
    fault: Fault


class _Row(NamedTuple):
    id: uuid.UUID
    catalog_id: str
    code: str
    message: str
    url: str
    expected: str
    found: str
    times: int
    first_at: datetime
    last_at: datetime


def record(db: Queryable, notes: Iterable[Note]) -> None:
    rows, counts = {}, Counter[str]()
    for node_id, catalog_id, fault in notes:
        counts[node_id] += 1
        if counts[node_id] > KEPT_PER_NODE:
            continue
        row_id = fingerprint(node_id, catalog_id, fault.code, fault.shown_url)
        rows[row_id] = {
            "id": row_id,
            "node_id": node_id,
            "catalog_id": to_column(catalog_id),
            "code": fault.code,
            "message": fault.message,
            "url": fault.shown_url,
            "expected": fault.expected,
            "found": fault.found,
        }
    if rows:
        db.rows(SQL["record"], {"notes": as_json(list(rows.values()))})


def page(
    db: Queryable, node_id: str, catalog_id: str | None, cursor: str | None, limit: int
) -> dict[str, Any]:
    """The reply of GET /crawl/feedback, newest first. Raises ValueError for a cursor that it did not make."""
    before, before_id = None, uuid.UUID(int=0)
    if cursor:
        microseconds, _, row_id = cursor.partition("_")
        before, before_id = _EPOCH + abs(int(microseconds[:17])) * _MICROSECOND, uuid.UUID(row_id)
    parameters = {"node_id": to_column(node_id), "catalog_id": catalog_id and to_column(catalog_id)}
    rows = db.records(
        _Row, SQL["page"], {**parameters, "before": before, "before_id": before_id, "limit": limit + 1}
    )
    reply: dict[str, Any] = {"items": [_item(row) for row in rows[:limit]]}
    if len(rows) > limit:
        last = rows[limit - 1]
        reply["next"] = f"{(last.last_at - _EPOCH) // _MICROSECOND}_{last.id.hex}"
    return reply


def prune(db: Queryable, seconds: float) -> int:
    return len(db.rows(SQL["prune"], {"per_node": KEPT_PER_NODE, "seconds": seconds, "limit": PRUNE_BATCH}))


def _item(row: _Row) -> dict[str, Any]:
    # A newer node may have written a code that this one does not know.
    severity, fix = CODES.get(row.code, ("warning", ""))
    return {
        "time": format_time(row.last_at),
        "firstSeen": format_time(row.first_at),
        "count": row.times,
        "code": row.code,
        "severity": severity,
        "catalogId": from_column(row.catalog_id),
        "url": row.url,
        "message": row.message,
        "expected": row.expected,
        "found": row.found,
        "fix": fix,
    }
