"""The library's `Crawler`, and `Crawl`, which stores, counts and yields the results that its `Scheduler` brings."""

import logging
import threading
import time
from collections.abc import Callable, Generator, Iterator
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime
from inspect import iscoroutine
from typing import NamedTuple, Protocol, Self, TypeVar, runtime_checkable

from crawlerd.errors import CrawlerdError, shortage
from crawlerd.site.config import Config
from crawlerd.site.content.converter import Converter
from crawlerd.site.content.main_content import ContentRule
from crawlerd.site.fetch.cookies import CookieJars
from crawlerd.site.fetch.fetcher import Fetcher
from crawlerd.site.fetch.pace import Limiter
from crawlerd.site.fetch.request import CrawlMetrics, Fetches, Outcome
from crawlerd.site.frontier import Frontier, Item
from crawlerd.site.local.frontier import MemoryFrontier
from crawlerd.site.local.scheduler import Scheduler
from crawlerd.site.model.document import Document
from crawlerd.site.options.crawl_options import CrawlOptions, check_in_memory, shape_of
from crawlerd.site.options.plan import Plan
from crawlerd.site.render import setup
from crawlerd.site.render.loader import RenderContext
from crawlerd.site.render.messages import NoBrowser
from crawlerd.site.render.pool import BrowserPool
from crawlerd.site.report.link_check import BadLink, references_of, verdict_of
from crawlerd.site.report.link_report import LinkReport
from crawlerd.site.report.result import MAX_ERRORS, FetchError, Result, result_of
from crawlerd.site.run.repeats import once_each, once_for_each_folder
from crawlerd.site.run.run_budget import RunBudget
from crawlerd.site.run.visit import Finding, Visitor, unfetched
from crawlerd.site.store import MemoryStore, Store

T = TypeVar("T")


@runtime_checkable
class Paced(Protocol):
    """A fetcher that has a config and a limiter. A Crawler uses them as its own."""

    config: Config
    limiter: Limiter


@runtime_checkable
class RecordsRuns(Protocol):
    def record_run(self, result: Result) -> None: ...


class CrawlError(CrawlerdError):
    """The frontier, the store or a callback failed. `result` holds the counts so far."""

    def __init__(self, cause: Exception, result: Result) -> None:
        super().__init__(f"the crawl stopped ({result.stopped_by}): {cause}")
        self.result = result
        self._cause = cause

    def __reduce__(self) -> tuple[object, ...]:
        return type(self), (self._cause, self.result)


class _Parts(NamedTuple):
    """The objects that the runs of one Crawler share."""

    fetcher: Fetches
    frontier: Frontier
    store: Store
    limiter: Limiter
    metrics: CrawlMetrics
    log: logging.Logger
    owns_frontier: bool


def _add_content(document: Document, rule: ContentRule) -> None:
    if rule.columns:
        document.rows = Converter(rule).rows(document)
    else:
        document.content, problem = Converter(rule).read(document)
        document.content_error = problem.value if problem else ""


class Crawler:
    """Starts runs. They share a store, so later runs revalidate, and a limiter, so each site has one pace."""

    def __init__(
        self,
        config: Config | None = None,
        *,
        fetcher: Fetches | None = None,
        frontier: Frontier | None = None,
        store: Store | None = None,
        metrics: CrawlMetrics | None = None,
        logger: logging.Logger | None = None,
        clock: Callable[[], datetime] = lambda: datetime.now(UTC),
    ) -> None:
        """`clock` dates the documents, and ages robots.txt and the default store's bodies."""
        self.config = config or (fetcher.config if isinstance(fetcher, Paced) else Config())
        self.store = MemoryStore(lambda: clock().timestamp()) if store is None else store
        self.frontier = MemoryFrontier() if frontier is None else frontier
        self.fetcher = fetcher or Fetcher(
            self.config, store=self.store, metrics=metrics, logger=logger, clock=clock
        )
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
        shape_of(options).check()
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
        """Crawls to the end. Reaching a limit of the budget is not an error."""
        with self.crawl(options) as run:
            for _ in run:
                pass
        return run.result


class Crawl:
    """One run, as an iterable of documents. A slow loop pauses the run, and `break` ends it."""

    def __init__(self, parts: _Parts, plan: Plan, on_tick: Callable[["Crawl"], object] | None = None) -> None:
        self._parts = parts
        self._plan = plan
        self._on_tick = on_tick
        self._visitor = Visitor(plan, parts.fetcher, needs_body=plan.needs_body)
        self._budget = RunBudget(plan.budget, plan.config.concurrency)
        self._jars = CookieJars()
        self._browsers = BrowserPool(plan.config.browser)
        self._links = LinkReport(plan.leaves_unchecked)
        self._bad_links: list[BadLink] = []
        self._errors: list[FetchError] = []
        self._scheduler = Scheduler(plan, parts.frontier, parts.limiter, self._budget, self._links)
        self._loop_lock = threading.Lock()
        """Held while the run's loop executes, and free while the caller handles a document."""
        self._stopped_by = ""
        self._began = False
        self._content: ContentRule | None = None
        """The rule for each document's `content`. A Writer converts by its own rule."""
        self._started_at = datetime.now(UTC)
        self._finished_at: datetime | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.cancel()

    def __iter__(self) -> Iterator[Document]:
        return self._begin(repeats=False)

    def with_repeats(self) -> Iterator[Document]:
        """Iterates for a `Writer`: yields a document again, with `is_repeat`, for each further URL that led to it."""
        return self._begin(repeats=True)

    def _begin(self, *, repeats: bool) -> Iterator[Document]:
        if self._began:
            raise CrawlerdError("a Crawl can be iterated only once; start another")
        self._began = True
        self._content = None if repeats else self._plan.content
        return self._documents(repeats=repeats)

    @property
    def result(self) -> Result:
        """The counts so far; final once the iteration has ended."""
        seeds = len(self._plan.options.seeds)
        times = (self._started_at, self._finished_at)
        counts = result_of(
            self._plan.run_id, seeds, self._budget.tally, self._errors, self._stopped_by, times
        )
        return replace(counts, bad_links=self._bad_links, checked_links=self._plan.options.check_links)

    def cancel(self) -> None:
        """May be called from any thread. The iteration then ends, with `stopped_by` `cancelled`."""
        self._stopped_by = self._stopped_by or "cancelled"
        self._scheduler.wake()
        may_wait_for_workers = threading.get_ident() not in self._scheduler.thread_ids
        if self._began and may_wait_for_workers and self._loop_lock.acquire(blocking=False):
            try:
                self._finish()
            finally:
                self._loop_lock.release()

    def _documents(self, *, repeats: bool) -> Generator[Document, None, None]:
        steps, is_new, is_original = self._steps(), once_each(), once_for_each_folder()
        keeps_copies = repeats or not self._plan.options.drop_copies
        try:
            while True:
                with self._loop_lock:
                    document = next(steps, None)
                if document is None:
                    return
                if is_new(document) and (keeps_copies or is_original(document)):
                    yield document
                elif repeats:
                    yield replace(document, is_repeat=True)
        finally:
            self.cancel()

    def _steps(self) -> Iterator[Document]:
        if self._stopped_by:
            return
        self._started_at, started = datetime.now(UTC), time.monotonic()
        error_reason = "seed_error"
        try:
            self._scheduler.enqueue(self._plan.first_items(), listed=True)
            error_reason = "frontier_error"
            while not self._has_stopped(time.monotonic() - started):
                for finding in self._scheduler.tick(self._visit):
                    if not self._stopped_by and (document := self._record(finding)):
                        yield document
                if self._on_tick:
                    self._on_tick(self)
        except Exception as error:
            self._stopped_by = self._stopped_by or error_reason
            self._finish()
            raise CrawlError(error, self.result) from error
        self._finish()

    def _has_stopped(self, elapsed: float) -> bool:
        if not self._stopped_by:
            drained = self._scheduler.is_drained()
            self._stopped_by = self._stopped_by or self._budget.stop_reason(elapsed, drained=drained) or ""
        return bool(self._stopped_by)

    def _visit(self, item: Item) -> Finding:
        try:
            context = RenderContext(self._browsers, self._parts.limiter, self._budget.bytes_left)
            finding = self._visitor.visit(item, self._parts.limiter, self._jars, context)
            if self._content and (document := finding.document) and not document.is_requisite:
                _add_content(document, self._content)
            return finding
        except NoBrowser as error:
            return unfetched(item, Outcome.FAILED, str(error), error)
        except Exception as error:
            if lacking := shortage(error):
                raise lacking from None
            self._parts.log.warning("%s failed unexpectedly", item.url, exc_info=True)
            return unfetched(item, Outcome.FAILED, f"unexpected {type(error).__name__}", error)

    def _record(self, finding: Finding) -> Document | None:
        """Stores and counts an item's result, and queues what it leads to. Returns the document to yield."""
        self._store(finding)
        self._scheduler.enqueue(finding.found, listed=finding.item.kind == "sitemap")
        self._visitor.note_saved(finding)
        self._budget.count(finding)
        self._scheduler.finish_item(finding)
        if not finding.is_final:
            return None
        self._note_links(finding)
        return self._report(finding)

    def _note_links(self, finding: Finding) -> None:
        if self._plan.options.check_links and finding.is_recorded:
            document = finding.result.document
            state = self._plan.link_state(finding.item, finding.result)
            self._links.note_verdict((finding.item.url, document.url), verdict_of(finding.result, state))
            self._links.note_page(document.url, references_of(document))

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

    def _call(self, callback: Callable[[T], object] | None, value: T) -> None:
        try:
            if callback and iscoroutine(returned := callback(value)):
                returned.close()
                raise TypeError("a callback must be a plain function, since nothing would await its result")
        except Exception:
            self._stopped_by = "callback_error"
            raise

    def _finish(self) -> None:
        """Ends the run's browsers and threads, and returns its unfinished items to the frontier."""
        if self._finished_at:
            return
        self._finished_at = datetime.now(UTC)
        self._browsers.close()
        parts = self._parts
        self._scheduler.stop_threads(parts.fetcher)
        if self._plan.options.check_links:
            self._bad_links = self._links.bad_links()
        with suppress(CrawlerdError):
            self._scheduler.release_all()
            if parts.owns_frontier:
                parts.frontier.reset(self._plan.run_id)
            if isinstance(parts.store, RecordsRuns):
                parts.store.record_run(self.result)
