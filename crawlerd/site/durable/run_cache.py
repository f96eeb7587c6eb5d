"""What one process keeps for the runs that it works on."""

import threading
from typing import NamedTuple

from cachetools import TTLCache

from crawlerd.db.database import Database, Session
from crawlerd.net.client import Client
from crawlerd.net.guard import Guard
from crawlerd.site.config import Config, host_policy
from crawlerd.site.durable import runs
from crawlerd.site.durable.robots import SharedRobotsCache
from crawlerd.site.fetch.fetcher import Fetcher
from crawlerd.site.fetch.request import CrawlMetrics
from crawlerd.site.options.plan import Plan
from crawlerd.site.run.visit import Visitor

_FORGET_RUN_AFTER = 30.0
_MAX_RUNS = 10 * runs.MAX_ACTIVE_RUNS


class CachedRun(NamedTuple):
    edition: int
    fetcher: Fetcher
    visitor: Visitor
    slots: threading.Semaphore

    @property
    def plan(self) -> Plan:
        return self.visitor.plan


class RunCache:
    def __init__(self, node: Config, database: Database, metrics: CrawlMetrics) -> None:
        self._node = node
        self._metrics = metrics
        self._robots = SharedRobotsCache(database)
        self._clients: dict[Guard, Client] = {}
        self._runs: TTLCache[str, CachedRun] = TTLCache(_MAX_RUNS, _FORGET_RUN_AFTER)

    def run(self, session: Session, run_id: str, edition: int) -> CachedRun:
        """Call this only inside the save-and-claim transaction, which runs on one thread at a time."""
        run = self._runs.get(run_id)
        if run is None or run.edition != edition:
            plan = runs.plan_of(session, run_id, self._node)
            assert plan is not None
            run = self._prepare(plan, edition)
        self._runs[run_id] = run
        return run

    def _prepare(self, plan: Plan, edition: int) -> CachedRun:
        guard = host_policy(plan.config).guard
        if guard not in self._clients:
            self._clients[guard] = plan.config.http_client()
        fetcher = Fetcher(
            plan.config, client=self._clients[guard], metrics=self._metrics, robots_cache=self._robots
        )
        keeps_bodies = (
            plan.needs_body or bool(plan.options.name) or (plan.config.retention > 0 and not plan.single)
        )
        visitor = Visitor(plan, fetcher, needs_body=keeps_bodies)
        return CachedRun(edition, fetcher, visitor, threading.Semaphore(plan.config.concurrency))
