"""The audit job, which checks one batch of deliveries and queues a push for each that differs.

The job takes nothing from the syncs' memory budget or from maxConcurrentPushes.
"""

import logging
import time
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from datetime import datetime

from crawlerd.backoff import backoff
from crawlerd.catalog.audit import audits, findings
from crawlerd.catalog.audit.auditor import Auditor
from crawlerd.catalog.audit.audits import JournalMark
from crawlerd.catalog.audit.findings import AuditResult, Finding, Remedy, Subject
from crawlerd.catalog.audit.search import SearchClient, SearchFailed
from crawlerd.config.settings import Settings
from crawlerd.db import queue
from crawlerd.db.database import Database, Session
from crawlerd.db.queue import Lease, LeaseLost, Verdict
from crawlerd.logs import fields
from crawlerd.metrics import Metrics

log = logging.getLogger(__name__)

_LONGEST_IDLE = 10.0
_SHORTEST_IDLE = 0.25
_LONGEST_BACKOFF = 300.0
_WAKE_EVERY = 0.1
_TEXT_SAMPLES = 3
_DEATHS_THAT_SKIP_A_BATCH = 3
_PRESUMED_LOST = Finding(AuditResult.LOST, "samples show a mass loss, so it is taken to be lost too")


@dataclass(frozen=True)
class Progress:
    """The job's position, which is stored in the job's memo between leases."""

    journal_at: str | None = None
    journal_line: int = 0
    rotation_id: str = ""
    is_rotations_turn: bool = False
    lost_at: str | None = None
    """When a mass loss was found. It stays set until every catalog has been queued again."""
    refill_id: str = ""
    failures: int = 0
    error: str | None = None


class _RateLimit:
    """Keeps requests at least 60 / auditRequestsPerMinute seconds apart. `wait` also delays the next lease."""

    def __init__(self, lease: Lease, per_minute: float) -> None:
        self._lease = lease
        self._gap = 60 / per_minute
        # The previous worker died, and may have sent a request just now.
        self._next_at = time.monotonic() + self._gap if lease.interrupted else 0.0

    @property
    def wait(self) -> float:
        return max(0.0, self._next_at - time.monotonic())

    def wait_for_request(self) -> None:
        while self.wait and not self._lease.wanted_back:
            time.sleep(min(self.wait, _WAKE_EVERY))
        if self._lease.wanted_back:
            raise LeaseLost
        self._lease.check()
        self._next_at = time.monotonic() + self._gap


class AuditJob:
    def __init__(self, settings: Settings, database: Database, metrics: Metrics) -> None:
        self._settings = settings
        self._after = settings.audit_after_seconds
        self._database = database
        self._metrics = metrics
        self._search = SearchClient(settings, metrics)

    def __call__(self, lease: Lease) -> None:
        before = Progress(**lease.memo or {})
        rate_limit = _RateLimit(lease, self._settings.audit_requests_per_minute)
        try:
            if before.lost_at:
                progress, delay = self._refill(lease, before, datetime.fromisoformat(before.lost_at))
            else:
                auditor = Auditor(self._database, self._search, self._settings, rate_limit.wait_for_request)
                progress, delay = self._audit_next(lease, before, auditor)
        except SearchFailed as failure:
            log.warning("audit: %s", failure)
            progress = replace(before, failures=before.failures + 1, error=str(failure))
            delay = max(min(failure.wait, _LONGEST_BACKOFF), backoff(progress.failures, 1, _LONGEST_BACKOFF))
        except LeaseLost:
            progress, delay = before, 0.0
        queue.settle(
            self._database, [(lease, Verdict("later", max(delay, rate_limit.wait), asdict(progress)))]
        )

    def _audit_next(self, lease: Lease, before: Progress, auditor: Auditor) -> tuple[Progress, float]:
        """Audits the next batch. Returns the new position, and the seconds until the job is due again."""
        batch, progress = self._next_batch(before)
        if not batch:
            if progress.rotation_id or progress.journal_at != before.journal_at:
                return progress, 0.0  # A later page may have deliveries that are due.
            return progress, min(_LONGEST_IDLE, max(_SHORTEST_IDLE, self._after / 4))
        if lease.deaths >= _DEATHS_THAT_SKIP_A_BATCH:
            log.error(
                "audit: skipping a batch that keeps killing its worker", extra=fields(first=batch[0].id)
            )
            return progress, 0.0
        began = queue.now(self._database)
        if self._finds_mass_loss(lease, batch, auditor):
            log.warning("audit: samples show that Discovery has lost most catalogs, so all are pushed again")
            return replace(before, lost_at=began.isoformat(), refill_id="", failures=0, error=None), 0.0
        return replace(progress, failures=0, error=None), 0.0

    def _next_batch(self, progress: Progress) -> tuple[list[Subject], Progress]:
        """Alternates between new pushes and the rotation through all deliveries, so that neither starves."""
        for _ in range(2):
            if progress.is_rotations_turn:
                batch, rotation_id = audits.next_in_rotation(
                    self._database, progress.rotation_id, self._after
                )
                progress = replace(progress, rotation_id=rotation_id, is_rotations_turn=False)
            else:
                mark = JournalMark(progress.journal_at, progress.journal_line)
                batch, mark = audits.newly_due(self._database, mark, self._after)
                progress = replace(
                    progress, journal_at=mark.at, journal_line=mark.line, is_rotations_turn=True
                )
            if batch:
                break
        return batch, progress

    def _finds_mass_loss(self, lease: Lease, batch: Sequence[Subject], auditor: Auditor) -> bool:
        """Audits the batch. At the first repair, samples other catalogs, and returns True if most are damaged."""
        undamaged, has_sampled = [], False
        for subject, finding in auditor.inspect(batch, _TEXT_SAMPLES):
            if finding.is_too_early and subject.is_damaged:
                continue  # The last finding stands.
            decision = findings.decide(subject, finding, may_repair=True)
            if not finding.result.is_damage:
                undamaged.append(decision)
                continue
            self._record(lease, [decision])
            log.warning(
                "audit: %s", decision.fault, extra=fields(node=subject.node_id, catalog=subject.catalog_id)
            )
            if decision.remedy is Remedy.REPAIR and not has_sampled:
                has_sampled = True
                # Content that Discovery has never stored would look like a mass loss again and again.
                sampled = audits.sample(self._database, self._after)
                samples = [each for each in sampled if each.was_stored or not each.is_damaged]
                if findings.is_mass_loss(auditor.inspect_sample(samples)):
                    return True
        self._record(lease, undamaged)
        return False

    def _refill(self, lease: Lease, before: Progress, lost_at: datetime) -> tuple[Progress, float]:
        """Queues 500 deliveries to be pushed again, unless over 500 syncs wait, which would delay new edits."""
        if audits.is_sync_queue_long(self._database):
            return before, _SHORTEST_IDLE
        subjects, next_id = audits.to_refill(self._database, before.refill_id, lost_at)
        lost = [
            each._replace(others_were_lost=True)
            for each in subjects
            if each.may_be_repaired or each.was_stored
        ]
        self._record(lease, [findings.decide(each, _PRESUMED_LOST, may_repair=True) for each in lost])
        if next_id is None:
            return replace(before, lost_at=None, refill_id=""), 0.0
        return replace(before, refill_id=next_id), 0.0

    def _record(self, lease: Lease, decisions: Sequence[findings.AuditDecision]) -> None:
        def write(session: Session) -> list[findings.AuditDecision]:
            if not queue.hold(session, [lease]):
                raise LeaseLost
            return audits.record(session, decisions)

        for decision in self._database.transact(write):
            self._metrics.audits.labels(decision.finding.result.value).inc()
