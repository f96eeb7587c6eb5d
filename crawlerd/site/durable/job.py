"""The visit job. Only the holder of a site's lease sends it requests, so its pace holds across all nodes."""

import logging
import threading
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import NamedTuple

from crawlerd.config.settings import Settings
from crawlerd.db.batch import batched_transaction
from crawlerd.db.database import Database, DatabaseUnavailable, Session
from crawlerd.db.leadership import PRUNE_BATCH, Chore, prune_every
from crawlerd.db.queue import JobKind, Lease, LeaseLost
from crawlerd.db.sql import Queryable
from crawlerd.metrics import Metrics
from crawlerd.net.client import Client
from crawlerd.net.errors import Timeout
from crawlerd.net.guard import Guard
from crawlerd.site.config import Config, config_from, host_policy
from crawlerd.site.durable import VISIT, robots, runs
from crawlerd.site.durable.counts import PrometheusCounts
from crawlerd.site.durable.ledger import Answer, Claimed, Exchange, Ledger
from crawlerd.site.fetcher import Fetcher
from crawlerd.site.pace import Limiter, Pace, Postponed, Turn
from crawlerd.site.plan import Plan
from crawlerd.site.postgres import store
from crawlerd.site.postgres.store import Packed, PostgresStore
from crawlerd.site.request import Outcome
from crawlerd.site.visit import PATIENCE, Finding, Visitor, unfetched

log = logging.getLogger(__name__)

_VISIT_SECONDS = 2.0
"""After this a site goes to the back of the queue, so that others get its thread."""
_MOMENT = 0.1
"""The most fetching that a visit saves in one transaction, and so the most that a death undoes."""
_SLOT_WAIT = 1.0
_FORGET_RUN_AFTER = 30.0
_SHORTEST_RETENTION_FOR_OUTPUT = 24 * 3600.0


class _RunHere(NamedTuple):
    """What one process keeps for a run."""

    visitor: Visitor
    slots: threading.Semaphore


class _LeasedLimiter(Limiter):
    """Lets requests go to the leased site alone, while the lease holds and the run has a slot."""

    def __init__(self, lease: Lease, pace: Pace) -> None:
        super().__init__()
        self._lease = lease
        self._sites[lease.key] = pace
        self.slots = threading.Semaphore()
        self.crowded = False

    @contextmanager
    def turn(
        self, site: str, config: Config, after: float = 0.0, patience: float = PATIENCE
    ) -> Iterator[Turn]:
        must_end = self._lease.stalled or self._lease.wanted_back or self.crowded
        if must_end or site != self._lease.key or max(after, self.wait(site, config)) > patience:
            raise Postponed(site, after)
        if not self.slots.acquire(timeout=_SLOT_WAIT):
            self.crowded = True
            raise Postponed(site, after)
        try:
            with super().turn(site, config, after, patience) as turn:
                self._lease.check()
                try:
                    yield turn
                except Timeout:
                    self._lease.stalled = True
                    raise
        finally:
            self.slots.release()


class VisitJob:
    def __init__(self, settings: Settings, database: Database, metrics: Metrics) -> None:
        self._node_config = config_from(settings)
        self._store = PostgresStore(database)
        self._robots = robots.SharedRobotsCache(database)
        self._counts = PrometheusCounts(metrics)
        self._exchange = batched_transaction(database, self._serve)
        self._helpers = ThreadPoolExecutor(settings.fetch_threads, "request")
        self._widest = max(1, settings.fetch_threads // 4)
        self._clients: dict[Guard, Client] = {}
        # Written only inside the batched transaction, which one thread runs at a time.
        self._runs: dict[str, _RunHere] = {}
        self._used_at: dict[str, float] = {}

    def __call__(self, lease: Lease) -> None:
        started = time.monotonic()
        pace = Pace.from_memo(lease.memo, lease.memo_time)
        if lease.interrupted:
            pace.last = started  # its last holder may have sent a request just now
        limiter = _LeasedLimiter(lease, pace)
        exchange = Exchange(lease, pace, (), (), 2, recover=lease.interrupted)
        run: _RunHere | None = None
        while True:
            now = time.monotonic()
            must_end = now - started > _VISIT_SECONDS or lease.wanted_back or lease.stalled or limiter.crowded
            if must_end or pace.hold - now > PATIENCE or (run and lease.deaths):
                exchange.width, exchange.rest = 0, _SLOT_WAIT * limiter.crowded
            try:
                answer, next_run = self._exchange(exchange)
            except DatabaseUnavailable:
                self._counts.store_failed()
                raise
            self._account(answer, run)
            if (run := next_run) is None:
                return
            limiter.slots = run.slots
            began = time.monotonic()
            findings, documents = self._fetch_all(run.visitor, answer.claimed, limiter)
            quick = int(sum(bool(each.document) for each in findings) * _MOMENT / (time.monotonic() - began))
            exchange = Exchange(
                lease, pace, findings, documents, min(4 * exchange.width, 2 * self._widest), quick
            )
            if any(each.result.outcome == Outcome.POSTPONED for each in findings):
                # Whatever is next would wait too, or would ask for the same robots.txt again.
                pace.hold = max(
                    pace.ready_at(run.visitor.plan.config), time.monotonic() + self._detour(findings, lease)
                )

    @staticmethod
    def _detour(findings: Sequence[Finding], lease: Lease) -> float:
        elsewhere = (f.item.progress for f in findings if f.retry_in is not None and f.item.site != lease.key)
        return 1.0 if any(progress and progress.robots_url for progress in elsewhere) else 0.0

    def _fetch_all(
        self, visitor: Visitor, claimed: Sequence[Claimed], limiter: Limiter
    ) -> tuple[list[Finding], list[Packed]]:
        waiting, fetched = iter(claimed), {}

        def work() -> None:
            for each in waiting:
                fetched[each.item.key] = self._fetch(visitor, limiter, each)

        width = min(len(claimed), visitor.plan.site_concurrency, self._widest)
        others = [self._helpers.submit(work) for _ in range(width - 1)]
        work()
        for future in others:
            future.result()
        results = [fetched[each.item.key] for each in claimed]
        return [finding for finding, _ in results], [packed for _, packed in results if packed]

    def _fetch(self, visitor: Visitor, limiter: Limiter, claimed: Claimed) -> tuple[Finding, Packed | None]:
        plan, item = visitor.plan, claimed.item
        try:
            finding = visitor.visit(item, limiter, revalidate=claimed.is_stored)
            if finding.document is None or finding.result.outcome != Outcome.FETCHED:
                return finding, None
            # A command's output is written from the store, so its bodies must last until it is complete.
            retention = max(plan.config.retention, _SHORTEST_RETENTION_FOR_OUTPUT * plan.needs_body)
            packed = store.pack(finding.document, retention)
            finding.document.raw = None
            return finding, packed
        except (DatabaseUnavailable, LeaseLost):
            raise
        except Exception as error:
            log.exception("%s failed unexpectedly", item.url)
            return unfetched(item, Outcome.FAILED, f"unexpected {type(error).__name__}", error), None

    def _account(self, answer: Answer, run: _RunHere | None) -> None:
        for finding in answer.counted:
            if run and finding.found:
                run.visitor.note_queued(finding.found)
            if finding.retry_in is None:
                self._counts.finished_item(finding)

    def _serve(self, session: Session, exchanges: Sequence[Exchange]) -> list[tuple[Answer, _RunHere | None]]:
        stale = time.monotonic() - _FORGET_RUN_AFTER
        for run_id in [run_id for run_id, used_at in self._used_at.items() if used_at < stale]:
            del self._runs[run_id], self._used_at[run_id]
        ledger = Ledger(session, exchanges, self._plan)
        answers = ledger.serve()
        self._counts.left_for_lack_of_pages(ledger.left_for_lack_of_pages)
        return [(each, self._runs[each.claimed[0].item.run_id] if each.claimed else None) for each in answers]

    def _plan(self, session: Session, run_id: str) -> Plan:
        if run_id not in self._runs:
            plan = runs.plan_of(session, run_id, self._node_config)
            assert plan is not None
            if host_policy(plan.config).guard not in self._clients:
                self._clients[host_policy(plan.config).guard] = plan.config.http_client()
            fetcher = Fetcher(
                plan.config,
                store=self._store,
                client=self._clients[host_policy(plan.config).guard],
                metrics=self._counts,
            )
            fetcher._robots = self._robots
            self._runs[run_id] = _RunHere(
                Visitor(plan, fetcher), threading.Semaphore(plan.config.concurrency)
            )
        self._used_at[run_id] = time.monotonic()
        return self._runs[run_id].visitor.plan


def job_kinds(settings: Settings, database: Database, metrics: Metrics) -> list[JobKind]:
    return [JobKind(VISIT, VisitJob(settings, database, metrics), is_long=True)]


def chores(settings: Settings) -> list[Chore]:
    def prune(db: Queryable) -> bool:
        return any(
            (runs.prune(db, settings.history_seconds), PRUNE_BATCH in (store.prune(db), robots.prune(db)))
        )

    return [
        Chore("web.deadlines", 0, runs.end_overdue),
        Chore("web.prune", prune_every(settings.history_seconds), prune),
    ]
