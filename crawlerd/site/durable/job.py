"""The visit job. Only the holder of a site's lease sends it requests, so its pace holds across all nodes."""

import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import NamedTuple

from crawlerd.blobs import BodyStore
from crawlerd.config.settings import Settings
from crawlerd.db import queue, retention
from crawlerd.db.database import Database, DatabaseUnavailable, Session
from crawlerd.db.leadership import CLOCK_CHECK_SECONDS, PRUNE_BATCH, Chore, prune_every
from crawlerd.db.queue import DONE, JobKind, Lease
from crawlerd.db.sql import Queryable
from crawlerd.metrics import Metrics
from crawlerd.site.config import config_from
from crawlerd.site.durable import LINKS, NOTIFY, VISIT, deletion, notify, robots, runs
from crawlerd.site.durable.counts import PrometheusCounts
from crawlerd.site.durable.exchange import Batch, Claim, Leave, SaveRequest, SaveResult
from crawlerd.site.durable.fetch_batch import BatchFetch
from crawlerd.site.durable.leased_limiter import SLOT_WAIT, LeasedLimiter
from crawlerd.site.durable.run_cache import CachedRun, RunCache
from crawlerd.site.durable.save_and_claim import RunsEnded, SaveAndClaim
from crawlerd.site.fetch.pace import Limiter, Pace
from crawlerd.site.fetch.request import Outcome
from crawlerd.site.options.plan import Plan
from crawlerd.site.postgres import links, store
from crawlerd.site.postgres.group_commit import Batched
from crawlerd.site.render.pool import BrowserPool
from crawlerd.site.run.visit import LONGEST_SLEEP, Finding

_VISIT_SECONDS = 2.0
"""After this a site goes to the back of the queue, so that others get its thread."""
_BATCH_SECONDS = 0.25
"""A visit saves its pages about this often, so a killed worker loses no more work than this."""
_MOST_PER_BATCH = 128
_FIRST_CLAIM = Claim(2)
_PAUSE_FOR_ROBOTS_ELSEWHERE = 1.0
_PAUSE_FOR_BUCKET = 1.0


class _Saved(NamedTuple):
    answer: SaveResult
    run: CachedRun | None
    """The run of the claimed URLs. None if the visit has ended."""


class VisitJob:
    def __init__(self, settings: Settings, database: Database, metrics: Metrics) -> None:
        self._database = database
        self._counts = PrometheusCounts(metrics)
        self._body_store = BodyStore(settings.web_body_store)
        self._runs = RunCache(config_from(settings), database, self._counts)
        self._browsers = BrowserPool(settings.web_browser)
        self._shared_transaction: Batched[SaveRequest, _Saved] = Batched(self._save_all)
        self._threads = ThreadPoolExecutor(settings.fetch_threads, "request")
        self._limiter = Limiter()
        self._max_parallel = max(1, settings.fetch_threads // 4)

    def close(self) -> None:
        self._browsers.close()

    def __call__(self, lease: Lease) -> None:
        started = time.monotonic()
        pace = self._limiter.adopt(lease.key, Pace.from_memo(lease.memo, lease.memo_time))
        if lease.interrupted:
            pace.last = started  # The previous holder may have sent a request just now.
        limiter = LeasedLimiter(self._limiter, lease)
        claim = _FIRST_CLAIM
        then = self._reason_to_leave(started, pace, limiter) or claim
        answer, run = self._save(SaveRequest(lease, pace, Batch(), then, recover=lease.interrupted), None)
        fetched_at = time.monotonic()
        while run:
            fetch = BatchFetch(self._database, self._body_store, self._browsers, run, answer, limiter)
            batch = fetch.run(lease.key, self._threads, min(run.plan.site_concurrency, self._max_parallel))
            # The wait for the last save counts, so that busy visits share 250 ms of their process's work.
            before, fetched_at = fetched_at, time.monotonic()
            served = int(len(batch.captures) * _BATCH_SECONDS / (fetched_at - before))
            claim = Claim(min(4 * claim.most, _MOST_PER_BATCH), served)
            _hold_if_postponed(pace, run.plan, batch.findings, lease.key)
            then = self._reason_to_leave(started, pace, limiter) or claim
            if lease.deaths and isinstance(then, Claim):
                then = Leave()  # Releasing the job resets its count of deaths.
            answer, run = self._save(SaveRequest(lease, pace, batch, then), run)

    def _reason_to_leave(self, started: float, pace: Pace, limiter: LeasedLimiter) -> Leave | None:
        now = time.monotonic()
        if limiter.timed_out_for_slot:
            return Leave(SLOT_WAIT)
        if self._body_store.is_down():
            return Leave(_PAUSE_FOR_BUCKET)
        if limiter.must_end or now - started > _VISIT_SECONDS or pace.hold - now > LONGEST_SLEEP:
            return Leave()
        return None

    def _save(self, request: SaveRequest, run: CachedRun | None) -> _Saved:
        """Saves the findings of `run`, and claims more URLs or releases the site."""
        try:
            served = self._shared_transaction(request)
        except DatabaseUnavailable:
            self._counts.store_failed()
            raise
        for finding in served.answer.counted:
            if run:
                run.visitor.note_saved(finding)
            if finding.is_final:
                self._counts.finished_item(finding)
        return served

    def _save_all(self, requests: Sequence[SaveRequest]) -> list[_Saved]:
        ended: set[str] = set()
        while True:
            try:
                return self._database.transact(lambda session: self._save_in(session, requests, ended))
            except RunsEnded as found:
                ended.update(found.ids)

    def _save_in(self, session: Session, requests: Sequence[SaveRequest], ended: set[str]) -> list[_Saved]:
        here: dict[str, CachedRun] = {}

        def plan_of(db: Session, run_id: str, edition: int) -> Plan:
            here[run_id] = self._runs.run(db, run_id, edition)
            return here[run_id].plan

        transaction = SaveAndClaim(session, requests, plan_of, ended, self._browsers)
        answers = transaction.run()
        self._counts.left_for_lack_of_pages(transaction.left_for_lack_of_pages)
        return [_Saved(each, here[each.claimed[0].item.run_id] if each.claimed else None) for each in answers]


def _hold_if_postponed(pace: Pace, plan: Plan, findings: Sequence[Finding], site: str) -> None:
    """Holds the site back after a postponed fetch, since the next would wait too or ask for the same robots.txt."""
    postponed = [each.item for each in findings if each.result.outcome == Outcome.POSTPONED]
    if not postponed:
        return
    pause = 0.0
    if any(item.site != site and item.progress and item.progress.robots_url for item in postponed):
        pause = _PAUSE_FOR_ROBOTS_ELSEWHERE
    pace.hold = max(pace.ready_at(plan.config), time.monotonic() + pause)


def _store_links(settings: Settings, database: Database, lease: Lease) -> None:
    if plan := runs.plan_of(database, lease.key, config_from(settings)):
        database.transact(lambda db: links.store_if_ended(db, plan))
    queue.settle(database, [(lease, DONE)])


def job_kinds(settings: Settings, database: Database, metrics: Metrics) -> list[JobKind]:
    job = VisitJob(settings, database, metrics)
    return [
        JobKind(VISIT, job, is_long=True, close=job.close),
        JobKind(LINKS, partial(_store_links, settings, database)),
        JobKind(NOTIFY, partial(notify.run_job, settings, database)),
    ]


def chores(settings: Settings) -> list[Chore]:
    def prune(db: Queryable) -> bool:
        kept = retention.in_force(db, settings)
        has_more = [deletion.prune(db, kept.history_seconds), robots.prune(db) == PRUNE_BATCH]
        if settings.web_metadata_retention:
            has_more.append(store.prune(db, settings.web_metadata_retention, PRUNE_BATCH))
        return any(has_more)

    return [
        Chore(
            "web.clock",
            CLOCK_CHECK_SECONDS,
            lambda db: queue.undo_future_times(db, [VISIT], settings.lease_seconds),
        ),
        Chore("web.deadlines", 0, runs.end_overdue),
        Chore("web.prune", prune_every(settings.history_seconds), prune),
    ]
