"""What one process keeps for the runs that it works on, and how it fetches a URL for one of them."""

import logging
import threading
from typing import NamedTuple

from cachetools import TTLCache

from crawlerd.blobs import BodyStore, BucketUnavailable
from crawlerd.db.database import Database, DatabaseUnavailable, Session
from crawlerd.db.queue import LeaseLost
from crawlerd.errors import shortage
from crawlerd.net.client import Client
from crawlerd.net.guard import Guard
from crawlerd.site.config import Config, host_policy
from crawlerd.site.durable import runs
from crawlerd.site.durable.exchange import Claimed
from crawlerd.site.durable.leased_limiter import LeasedLimiter
from crawlerd.site.durable.robots import SharedRobotsCache
from crawlerd.site.fetch.cookies import CookieJars
from crawlerd.site.fetch.fetcher import Fetcher
from crawlerd.site.fetch.request import CrawlMetrics, Earlier, Outcome
from crawlerd.site.options.plan import Plan
from crawlerd.site.postgres import captures, datasets, results, store
from crawlerd.site.postgres.captures import NewCapture
from crawlerd.site.postgres.codec import DocumentRow, read_document
from crawlerd.site.postgres.datasets import PageId
from crawlerd.site.postgres.group_commit import Batched
from crawlerd.site.render.loader import RenderContext
from crawlerd.site.render.messages import NoBrowser
from crawlerd.site.render.pool import BrowserPool
from crawlerd.site.run.visit import Finding, Visitor, put_back, unfetched
from crawlerd.site.store import document_id

log = logging.getLogger(__name__)

_FORGET_RUN_AFTER = 30.0
_MAX_RUNS = 10 * runs.MAX_ACTIVE_RUNS
_BUCKET_PAUSE = 2.0


class CachedRun(NamedTuple):
    edition: int
    visitor: Visitor
    slots: threading.Semaphore

    @property
    def plan(self) -> Plan:
        return self.visitor.plan


class RunCache:
    def __init__(
        self, node: Config, database: Database, body_store: BodyStore, metrics: CrawlMetrics
    ) -> None:
        self._node = node
        self._database = database
        self._body_store = body_store
        self._metrics = metrics
        self.browsers = BrowserPool(node.browser)
        self._robots = SharedRobotsCache(database)
        self._clients: dict[Guard, Client] = {}
        self._runs: TTLCache[str, CachedRun] = TTLCache(_MAX_RUNS, _FORGET_RUN_AFTER)
        self._shared_row: Batched[str, DocumentRow | None] = Batched(
            lambda ids: store.read_rows(database, ids)
        )
        self._dataset_row: Batched[PageId, DocumentRow | None] = Batched(
            lambda ids: datasets.read_rows(database, ids)
        )

    def run(self, session: Session, run_id: str, edition: int) -> CachedRun:
        """Call this only inside the save-and-claim transaction, which runs on one thread at a time."""
        run = self._runs.get(run_id)
        if run is None or run.edition != edition:
            plan = runs.plan_of(session, run_id, self._node)
            assert plan is not None
            run = CachedRun(edition, self._visitor(plan), threading.Semaphore(plan.config.concurrency))
        self._runs[run_id] = run
        return run

    def fetch(
        self, run: CachedRun, claimed: Claimed, limiter: LeasedLimiter, jars: CookieJars, bytes_left: float
    ) -> tuple[Finding, NewCapture | None]:
        item, plan = claimed.item, run.plan
        context = RenderContext(
            self.browsers,
            limiter.for_rendering,
            bytes_left,
            lambda url: results.asset(self._database, plan.run_id, url),
        )
        try:
            finding = run.visitor.visit(
                item,
                limiter,
                jars,
                context,
                lambda url: self._earlier_capture(plan, url),
                revalidate=claimed.may_be_stored,
            )
            if finding.document is None:
                return finding, None
            return finding, captures.prepare(
                run.plan, finding, lambda raw: self._body_store.prepare_blob(self._database, raw)
            )
        except BucketUnavailable:
            return put_back(item, _BUCKET_PAUSE), None
        except NoBrowser as error:
            log.warning("%s", error)
            return put_back(item, 0), None
        except (DatabaseUnavailable, LeaseLost):
            raise
        except Exception as error:
            if shortage(error):
                raise
            log.exception("%s failed unexpectedly", item.url)
            return unfetched(item, Outcome.FAILED, f"unexpected {type(error).__name__}", error), None

    def _visitor(self, plan: Plan) -> Visitor:
        guard = host_policy(plan.config).guard
        if guard not in self._clients:
            self._clients[guard] = plan.config.http_client()
        fetcher = Fetcher(
            plan.config, client=self._clients[guard], metrics=self._metrics, robots_cache=self._robots
        )
        keeps_bodies = (
            plan.needs_body or bool(plan.options.name) or (plan.config.retention > 0 and not plan.single)
        )
        return Visitor(plan, fetcher, needs_body=keeps_bodies)

    def _earlier_capture(self, plan: Plan, url: str) -> Earlier | None:
        """A run of a dataset compares with that dataset alone, whatever other runs have fetched."""
        if plan.options.name:
            row = self._dataset_row(PageId(plan.options.name, document_id(url)))
        else:
            row = self._shared_row(document_id(url))
        if row is None:
            return None
        return Earlier(read_document(row), row.blob, lambda: store.with_bodies(self._database, [row])[0])
