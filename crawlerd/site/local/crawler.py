"""The crawler that runs inside the caller's process. It schedules; `RunBudget` counts and `Visitor` fetches."""

import logging
import threading
import time
from collections import Counter
from collections.abc import Callable, Collection, Generator, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime
from queue import Empty, SimpleQueue
from typing import NamedTuple, Protocol, Self, TypeVar, runtime_checkable

from crawlerd.errors import CrawlerdError
from crawlerd.site.config import Config
from crawlerd.site.fetch.cookies import CookieJars
from crawlerd.site.fetch.fetcher import Fetcher
from crawlerd.site.fetch.pace import Limiter
from crawlerd.site.fetch.request import CrawlMetrics, Fetches, Outcome
from crawlerd.site.frontier import Frontier, Item, MemoryFrontier
from crawlerd.site.model.causes import Note
from crawlerd.site.model.document import Document, once_each
from crawlerd.site.options.plan import CrawlOptions, Plan, check_in_memory
from crawlerd.site.render import setup
from crawlerd.site.render.loader import RenderContext
from crawlerd.site.render.messages import NoBrowser
from crawlerd.site.render.pool import BrowserPool
from crawlerd.site.report.link_check import BadLink, LinkReport, verdict_of
from crawlerd.site.report.result import MAX_ERRORS, FetchError, Result, result_of
from crawlerd.site.run.run_budget import RunBudget
from crawlerd.site.run.visit import Finding, Visitor, already_checked, skipped, unfetched
from crawlerd.site.store import MemoryStore, Store

T = TypeVar("T")
_LONGEST_TICK = 1.0


@runtime_checkable
class Paced(Protocol):
    """A fetcher with a config and a pace of its own, which a crawler then shares."""

    config: Config
    limiter: Limiter


@runtime_checkable
class Interruptible(Protocol):
    """A fetcher whose requests need not be waited for when a run ends."""

    def break_off(self, threads: Collection[int]) -> None: ...

    def close(self) -> None: ...


@runtime_checkable
class RecordsRuns(Protocol):
    def record_run(self, result: Result) -> None: ...


class CrawlError(CrawlerdError):
    """The frontier or the store failed. `result` holds the counts so far."""

    def __init__(self, cause: Exception, result: Result) -> None:
        super().__init__(f"the crawl stopped ({result.stopped_by}): {cause}")
        self.result = result


class _Parts(NamedTuple):
    """What a crawler lends to each of its runs."""

    fetcher: Fetches
    frontier: Frontier
    store: Store
    limiter: Limiter
    metrics: CrawlMetrics
    log: logging.Logger
    owns_frontier: bool


class Crawler:
    """Its runs share the store, so a later one revalidates, and the fetcher, so they are polite together."""

    def __init__(
        self,
        config: Config | None = None,
        *,
        fetcher: Fetches | None = None,
        frontier: Frontier | None = None,
        store: Store | None = None,
        metrics: CrawlMetrics | None = None,
        logger: logging.Logger | None = None,
    ) -> None:
        self.config = config or (fetcher.config if isinstance(fetcher, Paced) else Config())
        self.store = MemoryStore() if store is None else store
        self.frontier = MemoryFrontier() if frontier is None else frontier
        self.fetcher = fetcher or Fetcher(self.config, store=self.store, metrics=metrics, logger=logger)
        self._owns_frontier = frontier is None
        self._limiter = self.fetcher.limiter if isinstance(self.fetcher, Paced) else Limiter()
        self._metrics = metrics or CrawlMetrics()
        self._log = logger or logging.getLogger(__name__)

    def crawl(self, options: CrawlOptions, on_tick: Callable[["Crawl"], object] | None = None) -> "Crawl":
        """Nothing is fetched until the result is iterated. Raises ConfigError for bad options.

        `on_tick` is called at least once a second while the run waits for documents.
        """
        check_in_memory(options)
        plan = Plan(options, self.config, needs_body=self.config.keep_body and self.config.retention > 0)
        if plan.renders:
            setup.require(self.config.browser)
        parts = _Parts(
            self.fetcher,
            self.frontier,
            self.store,
            self._limiter,
            self._metrics,
            self._log,
            self._owns_frontier,
        )
        return Crawl(parts, plan, on_tick)

    def run(self, options: CrawlOptions) -> Result:
        """Crawls to the end. A spent budget is no error."""
        with self.crawl(options) as run:
            for _ in run:
                pass
        return run.result


class Crawl:
    """One run, as an iterable of documents. It goes no faster than they are taken, and `break` ends it."""

    def __init__(self, parts: _Parts, plan: Plan, on_tick: Callable[["Crawl"], object] | None = None) -> None:
        self._parts = parts
        self._plan = plan
        self._on_tick = on_tick
        self._visitor = Visitor(plan, parts.fetcher, needs_body=plan.needs_body)
        self._book = RunBudget(plan.budget, plan.config.concurrency)
        self._jars = CookieJars()
        self._browsers = BrowserPool(plan.config.browser)
        self._links = LinkReport(plan.excludes)
        self._bad_links: list[BadLink] = []
        self._errors: list[FetchError] = []
        self._claimed: dict[str, Item] = {}
        """All that this run has taken from the frontier and not settled."""
        self._set_aside: dict[str, Item] = {}
        """The claimed items that the budget has no use for now."""
        self._startable = self._book.startable_kinds()
        self._admitted: set[str] = set()
        """The keys of unfinished items that have their slot in this run's budget, and not in another process's."""
        self._in_flight: dict[Future[Finding], str] = {}
        self._recent_sites: set[str] = set()
        self._earned: Counter[str] = Counter()
        self._done: SimpleQueue[Future[Finding] | None] = SimpleQueue()
        self._threads: set[int] = set()
        self._workers = ThreadPoolExecutor(plan.config.concurrency, "crawl", _note_thread, (self._threads,))
        self._driving = threading.Lock()
        """Held while the run's own loop is at work, and free while the caller has a document."""
        self._stopped_by = ""
        self._began = False
        self._started_at = datetime.now(UTC)
        self._finished_at: datetime | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.cancel()

    def __iter__(self) -> Iterator[Document]:
        return self._begin(repeats=False)

    def with_repeats(self) -> Iterator[Document]:
        """Iterates for a `Writer`. A document comes again, with `is_repeat`, for each other URL that leads to it."""
        return self._begin(repeats=True)

    def _begin(self, *, repeats: bool) -> Iterator[Document]:
        if self._began:
            raise CrawlerdError("a Crawl can be iterated only once; start another")
        self._began = True
        return self._documents(repeats=repeats)

    @property
    def result(self) -> Result:
        """The counts so far; final once the iteration has ended."""
        seeds = len(self._plan.options.seeds)
        times = (self._started_at, self._finished_at)
        counts = result_of(self._plan.run_id, seeds, self._book.tally, self._errors, self._stopped_by, times)
        return replace(counts, bad_links=self._bad_links)

    def cancel(self) -> None:
        """May be called from any thread. The iteration then ends, with `stopped_by` `cancelled`."""
        self._stopped_by = self._stopped_by or "cancelled"
        self._done.put(None)
        may_wait_for_workers = threading.get_ident() not in self._threads
        if self._began and may_wait_for_workers and self._driving.acquire(blocking=False):
            try:
                self._finish()
            finally:
                self._driving.release()

    def _documents(self, *, repeats: bool) -> Generator[Document, None, None]:
        steps, is_new = self._steps(), once_each()
        try:
            while True:
                with self._driving:
                    document = next(steps, None)
                if document is None:
                    return
                if is_new(document):
                    yield document
                elif repeats:
                    yield replace(document, is_repeat=True)
        finally:
            self.cancel()

    def _steps(self) -> Iterator[Document]:
        if self._stopped_by:
            return
        self._started_at, started = datetime.now(UTC), time.monotonic()
        stage = "seed_error"
        try:
            self._enqueue(self._plan.first_items(), listed=True)
            stage = "frontier_error"
            while not self._has_stopped(time.monotonic() - started):
                for finding in self._collect(self._dispatch()):
                    if not self._stopped_by and (document := self._record(finding)):
                        yield document
                if self._on_tick:
                    self._on_tick(self)
        except Exception as error:
            self._stopped_by = stage
            self._finish()
            raise CrawlError(error, self.result) from error
        self._finish()

    def _has_stopped(self, elapsed: float) -> bool:
        if not self._stopped_by:
            drained = not self._in_flight and self._has_nothing_left()
            self._stopped_by = self._stopped_by or self._book.stop_reason(elapsed, drained=drained) or ""
        return bool(self._stopped_by)

    def _has_nothing_left(self) -> bool:
        # What this run queued for its pages may have been taken by another process that shares the frontier.
        has_tried_all = self._book.is_full and not self._admitted and not self._recent_sites
        return has_tried_all or self._parts.frontier.pending(self._plan.run_id) is None

    def _dispatch(self) -> float:
        """Starts what the pace allows, and returns how long there is no need to try again."""
        busy = Counter(self._in_flight.values())
        waits = self._waits_of_recent_sites(busy)
        blocked = {site for site, seconds in waits.items() if seconds > 0 or busy[site] >= self._width(site)}
        self._give_back_what_may_start()
        while len(self._in_flight) < self._plan.config.concurrency and (item := self._claim(blocked)):
            if finding := self._settled_without_request(item):
                self._record(finding)
                return 0.0
            site = item.site
            busy[site] += 1
            if busy[site] >= self._width(site):
                blocked.add(site)
            self._start(item)
        return self._time_to_next_dispatch(waits.values())

    def _waits_of_recent_sites(self, busy: Counter[str]) -> dict[str, float]:
        """Returns the wait for each site that is busy or must be left alone, and forgets the other sites."""
        waits = {}
        for site in self._recent_sites:
            seconds = self._parts.limiter.wait(site, self._plan.config)
            if seconds > 0 or busy[site]:
                waits[site] = seconds
        self._recent_sites = set(waits)
        return waits

    def _give_back_what_may_start(self) -> None:
        kinds = self._book.startable_kinds()
        if kinds != self._startable:
            self._startable = kinds
            self._give_back([item for item in self._set_aside.values() if item.kind in kinds])

    def _settled_without_request(self, item: Item) -> Finding | None:
        """Returns None if the item must be fetched. It then has its slot in the budget."""
        if item.kind == "check" and self._links.knows(item.url):
            return already_checked(item)
        if cause := self._book.admit(item):
            return skipped(item, cause)
        return None

    def _time_to_next_dispatch(self, waits: Collection[float]) -> float:
        pending = self._parts.frontier.pending(self._plan.run_id) or 0.0
        pauses = [seconds for seconds in (*waits, pending) if seconds > 0]
        return min(self._plan.options.idle_poll, _LONGEST_TICK, *pauses)

    def _claim(self, blocked: Collection[str]) -> Item | None:
        frontier, run_id = self._parts.frontier, self._plan.run_id
        while claimed := frontier.claim(
            run_id, skip_sites=blocked, started_only=not self._book.startable_kinds()
        ):
            item = claimed[0]
            item.started = item.key in self._admitted
            self._claimed[item.key] = item
            if not self._book.must_wait(item):
                self._set_aside.pop(item.key, None)
                return item
            self._set_aside[item.key] = item
        return None

    def _start(self, item: Item) -> None:
        self._admitted.add(item.key)
        self._recent_sites.add(site := item.site)
        future = self._workers.submit(self._visit, item)
        self._in_flight[future] = site
        future.add_done_callback(self._done.put)

    def _width(self, site: str) -> int:
        """A site earns parallel requests one by one, and only if it needs no gap between them."""
        if self._parts.limiter.is_paced(site, self._plan.config):
            return 1
        return min(1 + self._earned[site], self._plan.site_concurrency)

    def _visit(self, item: Item) -> Finding:
        try:
            stage = RenderContext(self._browsers, self._parts.limiter, self._book.bytes_left)
            return self._visitor.visit(item, self._parts.limiter, self._jars, stage)
        except NoBrowser as error:
            return unfetched(item, Outcome.FAILED, str(error), error)
        except Exception as error:
            self._parts.log.warning("%s failed unexpectedly", item.url, exc_info=True)
            return unfetched(item, Outcome.FAILED, f"unexpected {type(error).__name__}", error)

    def _collect(self, timeout: float) -> Iterator[Finding]:
        with suppress(Empty):
            future = self._done.get(timeout=timeout)
            while future:
                self._earned[self._in_flight.pop(future)] += 1
                yield future.result()
                future = self._done.get_nowait()

    def _record(self, finding: Finding) -> Document | None:
        item, frontier = finding.item, self._parts.frontier
        self._store(finding)
        self._enqueue(finding.found, listed=item.kind == "sitemap")
        self._visitor.note_saved(finding)
        self._book.count(finding)
        self._claimed.pop(item.key, None)
        self._recent_sites.add(item.site)
        if finding.retry_in is not None:
            frontier.release(item, finding.retry_in)
            return None
        self._admitted.discard(item.key)
        frontier.complete(item)
        self._note_links(finding)
        return self._report(finding)

    def _note_links(self, finding: Finding) -> None:
        if self._plan.options.check_links and finding.is_recorded:
            document = finding.result.document
            self._links.note_verdict((finding.item.url, document.url), verdict_of(finding.result))
            if finding.document and finding.item.purpose.is_page:
                self._links.note_page(document.url, document.targets or ())

    def _store(self, finding: Finding) -> None:
        store, retention = self._parts.store, self._plan.config.retention
        if finding.document is None:
            return
        if finding.result.outcome == Outcome.FETCHED:
            store.save(finding.document, retention)
        elif retention > 0:
            store.renew(finding.document, retention)

    def _report(self, finding: Finding) -> Document | None:
        options = self._plan.options
        if finding.item.purpose.is_page:
            self._parts.metrics.finished(finding.result)
        if failure := finding.failure:
            if len(self._errors) < MAX_ERRORS:
                self._errors.append(failure)
            self._call(options.on_failure, failure)
        if (document := finding.document) is None:
            return None
        if not self._plan.config.keep_body:
            document = document.without_bodies()
        if finding.result.outcome == Outcome.FETCHED:
            self._call(options.on_document, document)
        return document

    def _enqueue(self, items: Sequence[Item], *, listed: bool) -> None:
        frontier = self._parts.frontier
        evicted = getattr(frontier, "evictions", 0)
        if others := [item for item in items if item.kind in ("sitemap", "seen")]:
            frontier.enqueue(others)
        if serving := [item for item in items if item.purpose.serves_a_page]:
            self._book.note_serving(frontier.enqueue(serving))
        if pages := [item for item in items if item.kind == "page"]:
            self._book.note_queued(frontier.enqueue(pages), listed=listed)
        self._book.note(Note.EVICTED, getattr(frontier, "evictions", 0) - evicted)

    def _give_back(self, items: Collection[Item]) -> None:
        for item in list(items):
            self._parts.frontier.release(replace(item, started=False))
            self._claimed.pop(item.key, None)
            self._set_aside.pop(item.key, None)

    def _call(self, callback: Callable[[T], object] | None, value: T) -> None:
        try:
            if callback:
                callback(value)
        except Exception:
            self._parts.log.exception("a callback failed")

    def _finish(self) -> None:
        """Breaks off the requests in flight, waits for the threads and gives back what is unfinished."""
        if self._finished_at:
            return
        self._finished_at = datetime.now(UTC)
        self._bad_links = self._links.bad_links()
        self._browsers.close()
        parts = self._parts
        if isinstance(parts.fetcher, Interruptible):
            while wait(self._in_flight, 0.02).not_done:
                parts.fetcher.break_off(self._threads)
            parts.fetcher.close()
        self._workers.shutdown()
        with suppress(CrawlerdError):
            self._give_back(self._claimed.values())
            if parts.owns_frontier:
                parts.frontier.reset(self._plan.run_id)
            if isinstance(parts.store, RecordsRuns):
                parts.store.record_run(self.result)


def _note_thread(threads: set[int]) -> None:
    threads.add(threading.get_ident())
