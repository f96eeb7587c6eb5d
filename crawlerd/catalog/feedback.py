"""What publishers are told: each refusal and warning, with repeats collapsed into one row."""

import uuid
from collections import Counter
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime, timedelta
from typing import Any, NamedTuple

from crawlerd.catalog import selection
from crawlerd.catalog.formats.faults import CODES, Fault, shown_url
from crawlerd.catalog.selection import Selection
from crawlerd.db.leadership import PRUNE_BATCH
from crawlerd.db.sql import Queryable, Statements, as_json, from_column, to_column
from crawlerd.ids import fingerprint
from crawlerd.text import format_time

SQL = Statements(__file__, selection.SQL)
KEPT_PER_NODE = 5000
_WARNINGS = [code for code, about in CODES.items() if about.severity == "warning"]
_CONTENT_WARNINGS = sorted(
    set(_WARNINGS) - {"missing", "delisted", "stale_index", "same_version", "many_changes"}
)
_EPOCH = datetime.fromtimestamp(0, UTC)
_MICROSECOND = timedelta(microseconds=1)


class Note(NamedTuple):
    node_id: str
    catalog_id: str
    fault: Fault


class Checked(NamedTuple):
    """A catalog, or with no `catalog_id` the index at `url`, that has just been checked again."""

    node_id: str
    catalog_id: str
    url: str = ""
    with_warnings: bool = True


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
    resolved_at: datetime | None
    node_id: str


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


def resolve(db: Queryable, checked: Sequence[Checked]) -> None:
    """Marks the feedback that these checks did not record again. Call it after `record`, in the same transaction."""
    if checked:
        rows = [
            each._asdict() | {"catalog_id": to_column(each.catalog_id), "url": shown_url(each.url)}
            for each in checked
        ]
        db.rows(SQL["resolve"], {"checked": as_json(rows), "content_warnings": _CONTENT_WARNINGS})


def warnings(db: Queryable, chosen: Selection) -> list[dict[str, Any]]:
    """Every unresolved warning of the chosen publishers or catalogs."""
    rows = db.records(_Row, SQL["warnings"], chosen.columns | {"codes": _WARNINGS})
    return [{"nodeId": row.node_id} | _item(row) for row in rows]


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
        **({"resolvedAt": format_time(row.resolved_at)} if row.resolved_at else {}),
    }
