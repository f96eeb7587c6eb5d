"""The crawler that runs inside the caller's process."""

import logging
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime
from queue import Empty, SimpleQueue
from typing import Any, Self, TypeVar

from crawlerd.errors import CrawlerdError
from crawlerd.net.target import Target
from crawlerd.site.config import Budget, Config, Depth
from crawlerd.site.fetcher import Fetcher
from crawlerd.site.frontier import Frontier, Item, MemoryFrontier
from crawlerd.site.pace import Limiter
from crawlerd.site.plan import CrawlOptions, Plan
from crawlerd.site.request import CrawlMetrics, Fetches, Outcome
from crawlerd.site.result import MAX_ERRORS, FetchError, Result, result_of
from crawlerd.site.rules.document import Document, once_each
from crawlerd.site.store import ForgetfulStore, MemoryStore, Store
from crawlerd.site.tally import HostTally, Tally
from crawlerd.site.visit import Finding, Visitor, unfetched

T = TypeVar("T")


class CrawlError(CrawlerdError):
    """The frontier or the store failed. `result` holds the counts so far."""

    def __init__(self, cause: Exception, result: Result) -> None:
        super().__init__(f"the crawl stopped ({result.stopped_by}): {cause}")
        self.result = result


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
        self.config = config or (fetcher.config if isinstance(fetcher, Fetcher) else Config())
        self.store = MemoryStore() if store is None else store
        self.frontier = MemoryFrontier() if frontier is None else frontier
        self.fetcher = fetcher or Fetcher(self.config, store=self.store, metrics=metrics, logger=logger)
        self._owns_frontier = frontier is None
        self._limiter = self.fetcher.limiter if isinstance(self.fetcher, Fetcher) else Limiter()
        self._metrics = metrics or CrawlMetrics()
        self._log = logger or logging.getLogger(__name__)

    def crawl(self, options: CrawlOptions) -> "Crawl":
        """Nothing is fetched until the result is iterated. Raises ConfigError for bad options."""
        return Crawl(
            self, Plan(options, self.config, needs_body=self.config.keep_body and self.config.retention > 0)
        )

    def run(self, options: CrawlOptions) -> Result:
        """Crawls to the end. A spent budget is no error."""
        with self.crawl(options) as run:
            for _ in run:
                pass
        return run.result


class Crawl:
    """One run, as an iterable of documents. It goes no faster than they are taken, and `break` ends it."""

    def __init__(self, crawler: Crawler, plan: Plan) -> None:
        self._crawler = crawler
        self._plan = plan
        self._visitor = Visitor(plan, crawler.fetcher)
        self._tally = Tally()
        self._hosts: dict[str, HostTally] = defaultdict(HostTally)
        self._errors: list[FetchError] = []
        self._in_flight: dict[Future[Finding], str] = {}
        self._recent_sites: set[str] = set()
        self._widths: Counter[str] = Counter()
        self._done: SimpleQueue[Future[Finding] | None] = SimpleQueue()
        self._threads: set[int] = set()
        self._stopped_by = ""
        self._began = False
        self._times: tuple[datetime, datetime | None] = (datetime.now(UTC), None)
        self._tick: Callable[[], object] = lambda: None
        self._stop_workers: Callable[[], None] = lambda: None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.cancel()
        self._stop_workers()

    def __iter__(self) -> Iterator[Document]:
        if self._began:
            raise CrawlerdError("a Crawl can be iterated only once; start another")
        self._began = True
        return self._documents()

    @property
    def result(self) -> Result:
        """The counts so far; final once the iteration has ended."""
        seeds = len(self._plan.options.seeds)
        return result_of(self._plan.run_id, seeds, self._tally, self._errors, self._stopped_by, self._times)

    def cancel(self) -> None:
        """May be called from any thread. The iteration then ends, with `stopped_by` `cancelled`."""
        self._stopped_by = self._stopped_by or "cancelled"
        self._done.put(None)

    def _documents(self) -> Generator[Document, None, None]:
        self._times, started = (datetime.now(UTC), None), time.monotonic()
        concurrency, frontier, stage = self._plan.config.concurrency, self._crawler.frontier, "seed_error"
        workers = ThreadPoolExecutor(concurrency, "crawl", lambda: self._threads.add(threading.get_ident()))
        self._stop_workers = lambda: self._finish(workers)
        is_new = once_each()
        try:
            self._enqueue(self._plan.first_items())
            stage = "frontier_error"
            while not self._stopped_by:
                ready_in = 0.0 if self._in_flight else frontier.pending(self._plan.run_id)
                elapsed = time.monotonic() - started
                if reason := self._tally.stop_reason(
                    self._plan.budget, concurrency, elapsed, drained=ready_in is None
                ):
                    self._stopped_by = reason
                    break
                for finding in self._collect(self._dispatch(workers)):
                    document = None if self._stopped_by else self._record(finding)
                    if document and is_new(document):
                        yield document
                self._tick()
        except Exception as error:
            self._stopped_by = stage
            self._finish(workers)
            raise CrawlError(error, self.result) from error
        finally:
            self.cancel()
            self._finish(workers)

    def _dispatch(self, workers: ThreadPoolExecutor) -> float:
        """Starts what the pace allows, and returns how long there is no need to try again."""
        plan, frontier, limiter = self._plan, self._crawler.frontier, self._crawler._limiter
        busy = Counter(self._in_flight.values())
        waits = {site: limiter.wait(site, plan.config) for site in self._recent_sites}
        self._recent_sites = {site for site, seconds in waits.items() if seconds > 0 or busy[site]}
        blocked = {site for site in self._recent_sites if waits[site] > 0 or busy[site] >= self._width(site)}
        while len(self._in_flight) < plan.config.concurrency:
            full = self._tally.is_full(plan.budget)
            if not (claimed := frontier.claim(plan.run_id, skip_sites=blocked, started_only=full)):
                break
            item = claimed[0]
            if reason := self._tally.admit(item, plan.budget, self._host(item)):
                self._record(unfetched(item, Outcome.SKIPPED, reason))
                return 0.0
            self._recent_sites.add(site := item.site)
            busy[site] += 1
            if busy[site] >= self._width(site):
                blocked.add(site)
            future = workers.submit(self._visit, item)
            self._in_flight[future] = site
            future.add_done_callback(self._done.put)
        returns_in = frontier.pending(plan.run_id)
        return min(
            plan.options.idle_poll,
            *(each for each in (*waits.values(), returns_in, 1.0) if each and each > 0),
        )

    def _width(self, site: str) -> int:
        """A site earns parallel requests one by one, and only if it needs no gap between them."""
        paced = self._crawler._limiter.is_paced(site, self._plan.config)
        return 1 if paced else min(1 + self._widths[site], self._plan.site_concurrency)

    def _visit(self, item: Item) -> Finding:
        try:
            return self._visitor.visit(item, self._crawler._limiter)
        except Exception as error:
            self._crawler._log.warning("%s failed unexpectedly", item.url, exc_info=True)
            return unfetched(item, Outcome.FAILED, f"unexpected {type(error).__name__}", error)

    def _collect(self, timeout: float) -> Iterator[Finding]:
        with suppress(Empty):
            future = self._done.get(timeout=timeout)
            while future:
                self._widths[self._in_flight.pop(future)] += 1
                yield future.result()
                future = self._done.get_nowait()

    def _record(self, finding: Finding) -> Document | None:
        crawler, item, options = self._crawler, finding.item, self._plan.options
        if finding.document and finding.result.outcome == Outcome.FETCHED:
            crawler.store.save(finding.document, crawler.config.retention)
        self._enqueue(finding.found)
        self._tally.count(item, finding.result, self._host(item), final=finding.retry_in is None)
        if finding.retry_in is not None:
            self._recent_sites.add(item.site)
            crawler.frontier.release(item, finding.retry_in)
            return None
        crawler.frontier.complete(item)
        if item.kind == "page":
            crawler._metrics.finished(finding.result)
        if failure := finding.failure:
            self._errors += [failure][: MAX_ERRORS - len(self._errors)]
            self._call(options.on_failure, failure)
        if (document := finding.document) is None:
            return None
        document = document if crawler.config.keep_body else replace(document, raw=None)
        if finding.result.outcome == Outcome.FETCHED:
            self._call(options.on_document, document)
        return document

    def _enqueue(self, items: Sequence[Item]) -> None:
        frontier = self._crawler.frontier
        evicted = getattr(frontier, "evictions", 0)
        if others := [item for item in items if item.kind != "page"]:
            frontier.enqueue(others)
        if pages := [item for item in items if item.kind == "page"]:
            self._tally.enqueued += frontier.enqueue(pages)
        self._visitor.note_queued(pages)
        self._tally.note("URLs dropped from a full frontier", getattr(frontier, "evictions", 0) - evicted)

    def _host(self, item: Item) -> HostTally:
        return self._hosts[Target.split(item.url).host]

    def _call(self, callback: Callable[[T], object] | None, value: T) -> None:
        try:
            if callback:
                callback(value)
        except Exception:
            self._crawler._log.exception("a callback failed")

    def _finish(self, workers: ThreadPoolExecutor) -> None:
        """Breaks off the requests in flight and waits for the threads."""
        if self._times[1]:
            return
        self._times = (self._times[0], datetime.now(UTC))
        crawler, fetcher = self._crawler, self._crawler.fetcher
        while isinstance(fetcher, Fetcher) and wait(self._in_flight, 0.02).not_done:
            fetcher._interrupt(self._threads)
        workers.shutdown()
        if isinstance(fetcher, Fetcher):
            fetcher.close()
        with suppress(CrawlerdError):
            for future in self._in_flight:
                crawler.frontier.release(replace(future.result().item, started=False))
            if crawler._owns_frontier:
                crawler.frontier.reset(self._plan.run_id)
            if record_run := getattr(crawler.store, "record_run", None):
                record_run(self.result)


def with_scheme(url: str) -> str:
    """A bare `example.org` means https."""
    return url if "://" in url else f"https://{url.strip()}"


def whole_site(
    seeds: Sequence[str], depth: Depth | int | None, budget: Budget, **options: Any
) -> CrawlOptions:
    """The options of `crawl` and of the command, which do what someone collecting a site expects."""
    eager: dict[str, Any] = {"robots_sitemaps": True, "widen_on_redirect": True, "follow_refresh": True}
    return CrawlOptions(
        seeds=[with_scheme(each) for each in seeds], depth=depth, budget=budget, **eager | options
    )


def crawl(
    *seeds: str,
    max_pages: int = 0,
    depth: Depth | int | None = None,
    config: Config | None = None,
    **options: Any,
) -> Crawl:
    """Crawls the seeds' sites politely and yields documents as they arrive, keeping none of them.

    It stops after `max_pages` (500 unless the config says otherwise; -1 for no limit), and has no limit on hops
    or time unless given one. Other keywords are those of CrawlOptions.
    """
    has_own_limit = config and config.max_duration != Config.max_duration
    budget = options.pop("budget", Budget(duration=0 if has_own_limit else -1))
    budget = replace(budget, pages=max_pages or budget.pages)
    return Crawler(config, store=ForgetfulStore()).crawl(whole_site(seeds, depth, budget, **options))
