"""Which deliveries an audit looks at, and what it found."""

import uuid
from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime
from typing import Any, NamedTuple

from crawlerd.catalog import feedback, selection
from crawlerd.catalog.archive import journal
from crawlerd.catalog.archive.journal import Line
from crawlerd.catalog.archive.journal_events import JournalEvent
from crawlerd.catalog.audit import findings
from crawlerd.catalog.audit.findings import AuditDecision, AuditResult, Remedy, Subject
from crawlerd.catalog.feedback import Note
from crawlerd.catalog.kinds import AUDIT
from crawlerd.catalog.push import deliveries
from crawlerd.catalog.selection import Selection
from crawlerd.db import queue
from crawlerd.db.queue import Job
from crawlerd.db.sql import Queryable, Statements, as_json, from_column, to_column

SQL = Statements(__file__, selection.SQL)

_PAGE = 500
_THE_JOB = Job("all", "the audit")


class JournalMark(NamedTuple):
    at: str | None = None
    line: int = 0


class Overview(NamedTuple):
    is_on: bool
    """Whether a daemon audits by itself."""
    error: str | None
    """Why the daemon's last search failed."""
    results: dict[str, int]
    unaudited: int
    newest_age: float | None
    """Seconds since any delivery was audited."""
    oldest_age: float
    """The longest that a delivery has gone without an audit."""


class _SubjectRow(NamedTuple):
    delivery: dict[str, Any]
    acked_at: datetime | None
    node_id: str
    catalog_id: str
    age: float
    size: int
    has_wide_offers: bool
    repairs: int
    last_result: str | None


class _JournalRow(NamedTuple):
    at: datetime
    id: int
    due: list[str]


class _ResultRow(NamedTuple):
    result: str | None
    deliveries: int
    newest_age: float | None
    oldest_age: float


def schedule(db: Queryable, *, is_on: bool) -> None:
    """Adds or drops the audit job. The cluster has only one, so its holder alone keeps the rate of requests."""
    if is_on:
        queue.ensure(db, AUDIT, [_THE_JOB])
    else:
        db.rows(SQL["drop_job"])


def chosen(db: Queryable, wanted: Selection) -> Iterator[list[Subject]]:
    about = {**wanted.columns, "after_id": "", "limit": _PAGE}
    while subjects := _subjects(db, "chosen_subjects", about):
        yield from findings.batches(subjects)
        about["after_id"] = to_column(subjects[-1].id)


def newly_due(db: Queryable, mark: JournalMark, after: float) -> tuple[list[Subject], JournalMark]:
    """Returns the next batch of deliveries pushed at least `after` seconds ago, and the mark to go on from."""
    lines = db.records(
        _JournalRow, SQL["pushed_since"], {**mark._asdict(), "after": float(after), "limit": _PAGE}
    )
    batch, left = _first_batch(db, [each for line in lines for each in line.due])
    for line in lines:
        if not left.isdisjoint(line.due):
            break
        mark = JournalMark(line.at.isoformat(), line.id)
    return batch, mark


def next_in_rotation(db: Queryable, after_id: str, after: float) -> tuple[list[Subject], str]:
    """Returns the rotation's next batch, and the id to go on from, which is empty when the round is over."""
    rows = db.rows(SQL["in_rotation"], {"after_id": after_id, "after": float(after), "limit": _PAGE})
    batch, left = _first_batch(db, [row.id for row in rows if row.is_due])
    if left:
        return batch, to_column(batch[-1].id)
    if len(rows) == _PAGE:
        return batch, rows[-1].id
    return batch, ""


def _first_batch(db: Queryable, stored_ids: list[str]) -> tuple[list[Subject], set[str]]:
    """Returns the first batch of these deliveries, and the stored ids that did not fit into it."""
    if not stored_ids:
        return [], set()
    subjects = _subjects(db, "by_ids", {"ids": stored_ids})
    batch = next(findings.batches(subjects), [])
    return batch, {to_column(each.id) for each in subjects[len(batch) :]}


def sample(db: Queryable, after: float) -> list[Subject]:
    about = {"start": uuid.uuid4(), "after": float(after), "limit": findings.SAMPLE_SIZE}
    return _subjects(db, "sample", about)


def to_refill(db: Queryable, after_id: str, lost_at: datetime) -> tuple[list[Subject], str | None]:
    """Returns a page of the deliveries that Discovery held before the loss, and the id to go on from, if any."""
    subjects = _subjects(db, "after", {"after_id": after_id, "limit": _PAGE})
    lost = [each for each in subjects if _was_held_before(each, lost_at)]
    if len(subjects) < _PAGE:
        return lost, None
    return lost, to_column(subjects[-1].id)


def _was_held_before(subject: Subject, moment: datetime) -> bool:
    if not subject.is_at_rest or subject.revision is None:
        return False
    return subject.acked_at is not None and subject.acked_at < moment


def is_sync_queue_long(db: Queryable) -> bool:
    return bool(db.rows(SQL["syncs_wait"], {"most": _PAGE})[0].too_many)


def record(db: Queryable, verdicts: Sequence[AuditDecision]) -> list[AuditDecision]:
    """Stores the verdicts and queues the repairs. Returns the verdicts that no later push has overtaken."""
    if not verdicts:
        return []
    stored = {row.id for row in db.rows(SQL["record"], {"verdicts": as_json(list(map(_row, verdicts)))})}
    held = [each for each in verdicts if to_column(each.subject.id) in stored]
    deliveries.put_in_doubt(db, [to_column(each.subject.id) for each in held if each.remedy is Remedy.REPAIR])
    journal.append(db, [_line(each) for each in held if each.is_news])
    feedback.record(db, _notes_of_giving_up(held))
    return held


def _notes_of_giving_up(verdicts: Sequence[AuditDecision]) -> Iterator[Note]:
    for verdict in verdicts:
        if verdict.fault and verdict.remedy is Remedy.GIVE_UP:
            yield Note(verdict.subject.node_id, verdict.subject.catalog_id, verdict.fault)


def overview(db: Queryable) -> Overview:
    jobs, rows = db.rows(SQL["job"]), db.records(_ResultRow, SQL["results"])
    counts = {row.result: row.deliveries for row in rows}
    return Overview(
        is_on=bool(jobs),
        error=jobs[0].error if jobs else None,
        results={result.value: counts.get(result, 0) for result in AuditResult},
        unaudited=counts.get(None, 0),
        newest_age=min((row.newest_age for row in rows if row.newest_age is not None), default=None),
        oldest_age=max((row.oldest_age for row in rows), default=0.0),
    )


def _subjects(db: Queryable, statement: str, parameters: Mapping[str, object]) -> list[Subject]:
    return [_subject(row) for row in db.records(_SubjectRow, SQL[statement], parameters)]


def _subject(row: _SubjectRow) -> Subject:
    return Subject(
        id=from_column(row.delivery["id"]),
        target=row.delivery["target"],
        node_id=row.node_id,
        catalog_id=from_column(row.catalog_id),
        delivery=deliveries.read(row.delivery),
        acked_at=row.acked_at,
        age=row.age,
        size=row.size,
        has_wide_offers=row.has_wide_offers,
        repairs=row.repairs,
        last_result=AuditResult(row.last_result) if row.last_result else None,
    )


def _row(verdict: AuditDecision) -> dict[str, object]:
    subject, fault = verdict.subject, verdict.fault
    return {
        "id": to_column(subject.id),
        "target": subject.target,
        "acked_at": subject.acked_at,
        "revision": subject.revision,
        "result": verdict.finding.result,
        "detail": verdict.finding.detail,
        "repairs": verdict.repairs,
        "error": str(fault) if fault else None,
    }


def _line(verdict: AuditDecision) -> Line:
    subject, finding = verdict.subject, verdict.finding
    detail = {
        "id": subject.id,
        "finding": str(finding),
        "repair": verdict.repairs if verdict.remedy is Remedy.REPAIR else None,
    }
    error = str(verdict.fault) if verdict.remedy is Remedy.GIVE_UP else None
    event = JournalEvent("audit", finding.result, subject.revision, error=error, detail=detail)
    return Line(subject.node_id, subject.catalog_id, event)
