"""Chooses the deliveries to audit, and stores what audits find."""

import uuid
from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime
from typing import Any, NamedTuple

from crawlerd.catalog import feedback, selection
from crawlerd.catalog.archive import journal
from crawlerd.catalog.archive.journal import Line
from crawlerd.catalog.archive.journal_events import JournalEvent
from crawlerd.catalog.audit import findings
from crawlerd.catalog.audit.findings import AuditDecision, AuditResult, Finding, Remedy, Subject
from crawlerd.catalog.feedback import Note
from crawlerd.catalog.kinds import AUDIT
from crawlerd.catalog.push import deliveries, targets
from crawlerd.catalog.push.delivery import State
from crawlerd.catalog.selection import Selection
from crawlerd.db import queue
from crawlerd.db.queue import Job
from crawlerd.db.sql import Queryable, Statements, as_json, from_column, to_column

SQL = Statements(__file__, selection.SQL)

_PAGE = 500
_THE_JOB = Job("all", "the audit")


class JournalMark(NamedTuple):
    """The time and id of the last journal row that the audit has read."""

    at: str | None = None
    line: int = 0


class Overview(NamedTuple):
    is_on: bool
    """Whether the audit job is scheduled."""
    error: str | None
    """Why the daemon's last search failed."""
    results: dict[str, int]
    unaudited: int
    newest_age: float | None
    """Seconds since any delivery was audited."""
    oldest_age: float
    """The longest time, in seconds, that any delivery has gone without an audit."""


class _SubjectRow(NamedTuple):
    delivery: dict[str, Any]
    acked_at: datetime | None
    node_id: str
    catalog_id: str
    first_acked_at: datetime | None
    size: int
    has_wide_offers: bool
    lacks_invalid: bool
    repairs: int
    last_result: str | None
    last_detail: str
    was_stored: bool
    others_were_lost: bool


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
    """Adds or deletes the audit job. The cluster has only one, so its worker alone limits the rate of searches."""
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
    """Returns the next batch of deliveries pushed at least `after` seconds ago, and the new journal position."""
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
    """Returns the next batch of all deliveries in id order, and the id to continue after ("" at the end)."""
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
    """Returns a page of the deliveries acknowledged before `lost_at`, and the id to continue after, if any."""
    subjects = _subjects(db, "page_after", {"after_id": after_id, "limit": _PAGE})
    lost = [each for each in subjects if _was_held_before(each, lost_at)]
    if len(subjects) < _PAGE:
        return lost, None
    return lost, to_column(subjects[-1].id)


def _was_held_before(subject: Subject, moment: datetime) -> bool:
    if subject.delivery.state is State.IN_DOUBT or subject.revision is None:
        return False
    if subject.is_damaged and (
        subject.acked_at is None or subject.acked_at >= moment or subject.delivery.pending
    ):
        return False  # Its own repair has come first.
    return subject.first_acked_at is not None and subject.first_acked_at < moment


def is_sync_queue_long(db: Queryable) -> bool:
    return bool(db.rows(SQL["is_sync_queue_long"], {"most": _PAGE})[0].too_many)


def record(db: Queryable, decisions: Sequence[AuditDecision]) -> list[AuditDecision]:
    """Stores the decisions and queues the repairs. Returns those stored, which excludes ids that changed hands."""
    if not decisions:
        return []
    stored = {row.id for row in db.rows(SQL["record"], {"decisions": as_json(list(map(_row, decisions)))})}
    recorded = [each for each in decisions if to_column(each.subject.id) in stored]
    deliveries.put_in_doubt(
        db, [to_column(each.subject.id) for each in recorded if each.remedy is Remedy.REPAIR]
    )
    for target in {each.subject.target for each in recorded if each.shows_validation}:
        targets.note_validates(db, target)
    journal.append(db, [_line(each) for each in recorded if each.needs_journal_row])
    feedback.record(db, _feedback_on_failed_repairs(recorded))
    return recorded


def _feedback_on_failed_repairs(decisions: Sequence[AuditDecision]) -> Iterator[Note]:
    for decision in decisions:
        if decision.fault and decision.remedy is Remedy.GIVE_UP:
            yield Note(decision.subject.node_id, decision.subject.catalog_id, decision.fault)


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
        first_acked_at=row.first_acked_at,
        size=row.size,
        has_wide_offers=row.has_wide_offers,
        repairs=row.repairs,
        last_finding=Finding(AuditResult(row.last_result), row.last_detail) if row.last_result else None,
        was_stored=row.was_stored,
        lacks_invalid=row.lacks_invalid,
        others_were_lost=row.others_were_lost,
    )


def _row(decision: AuditDecision) -> dict[str, object]:
    subject, finding, fault = decision.subject, decision.finding, decision.fault
    is_final = finding.is_of_one_revision and not finding.is_too_early
    return {
        "id": to_column(subject.id),
        "target": subject.target,
        "catalog": subject.delivery.catalog,
        # Unless the newest push itself was confirmed, it is due for an audit of its own once the edits pause.
        "acked_at": subject.acked_at if is_final else "-infinity",
        "was_stored": subject.was_stored or (is_final and finding.result is AuditResult.EQUAL),
        "revision": subject.revision,
        "result": decision.finding.result,
        "detail": decision.finding.detail,
        "repairs": decision.repairs,
        "error": str(fault) if fault else None,
    }


def _line(decision: AuditDecision) -> Line:
    subject, finding = decision.subject, decision.finding
    detail = {
        "id": subject.id,
        "finding": str(finding),
        "repair": decision.repairs if decision.remedy is Remedy.REPAIR else None,
    }
    error = str(decision.fault) if decision.remedy is Remedy.GIVE_UP else None
    event = JournalEvent("audit", finding.result, subject.revision, error=error, detail=detail)
    return Line(subject.node_id, subject.catalog_id, event)
