"""Fetches the URLs that a visit has claimed: it downloads them side by side, and then reads them on one thread.

Running each step for the whole batch keeps that step's code in the processor's cache.
"""

import logging
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

from crawlerd.blobs import BodyStore, BucketUnavailable, Packed
from crawlerd.db.database import Database, DatabaseUnavailable
from crawlerd.db.queue import LeaseLost
from crawlerd.errors import shortage
from crawlerd.site.durable.exchange import Batch, Claimed, SaveResult
from crawlerd.site.durable.leased_limiter import LeasedLimiter
from crawlerd.site.durable.run_cache import CachedRun
from crawlerd.site.fetch.cookies import CookieJars
from crawlerd.site.fetch.request import Earlier, Outcome
from crawlerd.site.postgres import captures, datasets, results, store
from crawlerd.site.postgres.captures import NewCapture
from crawlerd.site.postgres.codec import Capture, read_document
from crawlerd.site.render.loader import RenderContext
from crawlerd.site.render.messages import NoBrowser
from crawlerd.site.render.pool import BrowserPool
from crawlerd.site.run.visit import Finding, put_back, unfetched
from crawlerd.site.store import document_id

log = logging.getLogger(__name__)

_BUCKET_PAUSE = 2.0
_MOST_BYTES_TO_HOLD = 256 * 1024
"""A larger body is read and compressed as soon as it has arrived, so that a batch holds little memory."""


class BatchFetch:
    def __init__(
        self,
        database: Database,
        body_store: BodyStore,
        browsers: BrowserPool,
        run: CachedRun,
        claim: SaveResult,
        limiter: LeasedLimiter,
    ) -> None:
        self._database = database
        self._body_store = body_store
        self._run = run
        self._claim = claim
        self._limiter = limiter
        self._jars = CookieJars()
        self._render_context = RenderContext(
            browsers,
            limiter.for_rendering,
            claim.bytes_left,
            lambda url: results.asset(database, run.plan.run_id, url),
        )
        # A browser, a bucket or a converter would leave the one reading thread waiting.
        self._reading_waits = run.plan.renders or body_store.is_remote or run.plan.content is not None
        self._earlier: dict[str, Capture | None] = {}
        self._findings: dict[str, Finding] = {}
        self._captures: list[NewCapture] = []

    def run(self, site: str, threads: ThreadPoolExecutor, width: int) -> Batch:
        claimed = self._claim.claimed
        self._limiter.slots = self._run.slots
        self._jars.restore(site, self._claim.jar)
        self._load_earlier([each.item.url for each in claimed if each.may_be_stored])
        fetches = [self._fetch(each) for each in claimed]
        _start_side_by_side(fetches, threads, min(width, len(claimed)))
        for fetch in fetches:
            next(fetch, None)
        jar = self._jars.of_site(site)
        findings = [self._findings[each.item.key] for each in claimed]
        return Batch(findings, self._captures, None if jar == self._claim.jar else jar)

    def _fetch(self, claimed: Claimed) -> Iterator[None]:
        """Fetches one URL. It yields once the reply has arrived, if the reading can wait for the others."""
        item, visitor = claimed.item, self._run.visitor
        try:
            request = visitor.request(
                item, self._limiter, self._jars, self._recall, revalidate=claimed.may_be_stored
            )
            download = self._run.fetcher.download(request)
            if download.size <= _MOST_BYTES_TO_HOLD and not self._reading_waits:
                yield
            finding = visitor.finish(item, request, download.read(), self._jars, self._render_context)
            if finding.document is not None:
                self._captures.append(captures.prepare(self._run.plan, finding, self._prepare_blob))
        except BucketUnavailable:
            finding = put_back(item, _BUCKET_PAUSE)
        except NoBrowser as error:
            log.warning("%s", error)
            finding = put_back(item, 0)
        except (DatabaseUnavailable, LeaseLost):
            raise
        except Exception as error:
            if shortage(error):
                raise
            log.exception("%s failed unexpectedly", item.url)
            finding = unfetched(item, Outcome.FAILED, f"unexpected {type(error).__name__}", error)
        self._findings[item.key] = finding

    def _prepare_blob(self, raw: bytes) -> Packed:
        return self._body_store.prepare_blob(self._database, raw)

    def _load_earlier(self, urls: Sequence[str]) -> None:
        """A run of a dataset compares with that dataset alone, whatever other runs have fetched."""
        if urls:
            name, ids = self._run.plan.options.name, list(map(document_id, urls))
            rows = (
                datasets.read_captures(self._database, name, ids)
                if name
                else store.read_captures(self._database, ids)
            )
            found = {row.id: row for row in rows}
            self._earlier |= {url: found.get(each) for url, each in zip(urls, ids, strict=True)}

    def _recall(self, url: str) -> Earlier | None:
        if url not in self._earlier:
            self._load_earlier([url])
        if (row := self._earlier[url]) is None:
            return None
        database = self._database
        return Earlier(read_document(row), row.blob, lambda: captures.with_bodies(database, [row])[0])


def _start_side_by_side(fetches: Sequence[Iterator[None]], threads: ThreadPoolExecutor, width: int) -> None:
    """Runs each fetch until it yields or ends, on `width` threads, of which the caller's is one."""
    waiting = iter(fetches)

    def work() -> None:
        for fetch in waiting:
            next(fetch, None)

    others = [threads.submit(work) for _ in range(width - 1)]
    work()
    for future in others:
        future.result()
