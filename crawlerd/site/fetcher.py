"""Fetches one URL politely: host policy, robots.txt, pace, retries, redirects and revalidation."""

import logging
import threading
import time
from collections.abc import Callable, Collection
from dataclasses import replace
from datetime import UTC, datetime
from email.utils import format_datetime
from typing import Self
from weakref import WeakValueDictionary

from crawlerd.net.client import Client
from crawlerd.net.errors import Forbidden, NetError
from crawlerd.net.retry import LONGEST_PAUSE, backoff, retry_after
from crawlerd.net.target import REDIRECTS, Target, redirect_url
from crawlerd.site import replies
from crawlerd.site.config import Config, host_policy
from crawlerd.site.credentials import add_cookies
from crawlerd.site.pace import Limiter, Postponed
from crawlerd.site.replies import Reply
from crawlerd.site.request import CrawlMetrics, FetchRequest, FetchResult, Outcome, Progress
from crawlerd.site.robots_cache import FAILURE_SECONDS, RobotsAnswer, RobotsCache
from crawlerd.site.rules.document import Document
from crawlerd.site.rules.html import HtmlLinkExtractor, LinkExtractor
from crawlerd.site.rules.media import is_html, is_retryable_status, status_text
from crawlerd.site.rules.robots import MAX_ROBOTS_BYTES, Robots, product_token
from crawlerd.site.rules.sitemaps import MAX_SITEMAP_BYTES
from crawlerd.site.rules.urls import InvalidUrl, normalize_resolved, normalize_url, registrable_domain
from crawlerd.site.store import Store

DISALLOWED = "disallowed by robots.txt"
ROBOTS_UNAVAILABLE = "robots.txt unavailable"

_ACCEPT = (
    "text/html,application/xhtml+xml,application/xml;q=0.9,text/plain;q=0.8,application/json;q=0.8,*/*;q=0.5"
)
_ROBOTS_REDIRECTS = 5
_MAX_COOKIES = 50


class Fetcher:
    """Safe to share between threads. Given a store, it revalidates what that holds; it never saves to it."""

    def __init__(
        self,
        config: Config | None = None,
        *,
        store: Store | None = None,
        client: Client | None = None,
        limiter: Limiter | None = None,
        link_extractor: LinkExtractor | None = None,
        metrics: CrawlMetrics | None = None,
        logger: logging.Logger | None = None,
        clock: Callable[[], datetime] = lambda: datetime.now(UTC),
    ) -> None:
        self.config = config or Config()
        self._hosts = host_policy(self.config)
        self.limiter = limiter or Limiter()
        self._store = store
        self._client = client or self.config.http_client()
        self._extractor = link_extractor or HtmlLinkExtractor(self.config.max_links)
        self._metrics = metrics or CrawlMetrics()
        self._log = logger or logging.getLogger(__name__)
        self._clock = clock
        self._robots = RobotsCache(lambda: clock().timestamp())
        self._robots_locks: WeakValueDictionary[str, threading.Semaphore] = WeakValueDictionary()
        self._lock = threading.Lock()
        self._agent = self.config.user_agent.partition("/")[0].strip().lower()
        self._token = product_token(self.config.user_agent)
        self._headers = {
            "User-Agent": self.config.user_agent,
            "Accept": _ACCEPT,
            "Accept-Language": "en",
            "Accept-Encoding": "gzip",
            "Cache-Control": "no-cache",
        }

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Closes idle connections. The fetcher can still be used."""
        self._client.close()

    def robots(self, url: str) -> Robots | None:
        """The cached rules of the URL's origin. This never causes a fetch."""
        answer = self._robots.get(Target.split(normalize_url(url)).origin)
        return answer.robots if answer else None

    def fetch(self, request: FetchRequest | str) -> FetchResult:
        request = FetchRequest(request) if isinstance(request, str) else request
        document = Document(url=request.url, depth=request.depth, source_hint=request.source_hint)
        document.user_agent = self.config.user_agent
        try:
            document.requested_url = request.url if request.progress else normalize_url(request.url)
            progress = request.progress or Progress(document.requested_url)
            return self._follow(request, progress, document)
        except Postponed as later:
            return FetchResult(
                document, Outcome.POSTPONED, progress=progress, wait=later.wait, next_site=later.site
            )
        except Forbidden as error:
            return _skipped(document, str(error), error)
        except (NetError, InvalidUrl) as error:
            document.status_text = status_text(document.status)
            return FetchResult(
                document, Outcome.FAILED, str(error), error, getattr(error, "retryable", False)
            )

    def _interrupt(self, threads: Collection[int]) -> None:
        self._client.interrupt(threads)

    def _follow(self, request: FetchRequest, progress: Progress, document: Document) -> FetchResult:
        while True:
            target = Target.split(progress.url)
            document.url, document.redirect_chain, document.status = progress.url, list(progress.chain), 0
            self._hosts.check(target.host)
            if self.config.respect_robots and (
                refusal := self._obey_robots(request, progress, target, document)
            ):
                return refusal
            stored = self._stored(request, progress)
            conditions = self._conditions(request, progress, stored)
            headers = conditions | (request.credentials.headers_for(target) if request.credentials else {})
            add_cookies(headers, list(progress.cookies.get(target.host, {}).values()))
            reply = self._ask(request, progress, target, headers, "sitemap" if request.is_sitemap else "page")
            document.status, document.status_text = reply.status, status_text(reply.status)
            document.attempt, document.fetched_at = progress.retries + 1, self._clock()
            document.elapsed_ms += round(reply.seconds * 1000)
            if reply.status == 304 and conditions:
                return _not_modified(document, stored, request)
            if len(progress.chain) >= self.config.max_redirects or not (
                url := _redirect(progress.url, reply)
            ):
                return self._conclude(request, document, reply, stored)
            _keep_cookies(progress.cookies.setdefault(target.host, {}), reply)
            progress.chain.append(progress.url)
            progress.url = url

    def _conclude(
        self, request: FetchRequest, document: Document, reply: Reply, stored: Document | None
    ) -> FetchResult:
        replies.note_headers(document, reply.headers)
        if not 200 <= reply.status < 300:
            reason = f"upstream returned {reply.status} {document.status_text}"
            return FetchResult(document, Outcome.FAILED, reason, retryable=_is_worth_retrying(reply))
        if reply.body is None:
            return _filtered(document, f"content type {document.content_type or '(none)'} is not retained")
        if request.is_sitemap:
            document.raw, document.body_truncated = reply.body, reply.truncated
            return FetchResult(document, Outcome.FETCHED)
        replies.note_body(document, reply, self._agent, self._extractor if request.take_links else None)
        if stored:
            document.change = "unchanged" if stored.content_hash == document.content_hash else "changed"
            if document.change == "unchanged" and not request.take_links:
                document.links, document.links_capped = stored.links, stored.links_capped
        if self.config.skip_noindex and (document.noindex or document.noai):
            return _filtered(document, f"the page is marked {'noindex' if document.noindex else 'noai'}")
        return FetchResult(document, Outcome.FETCHED)

    def _stored(self, request: FetchRequest, progress: Progress) -> Document | None:
        wanted = self._store and not request.is_sitemap and (request.revalidate or progress.chain)
        return self._store.last(progress.url) if self._store and wanted else None

    def _conditions(
        self, request: FetchRequest, progress: Progress, stored: Document | None
    ) -> dict[str, str]:
        etag, since = ("", None) if progress.chain else (request.etag, request.if_modified_since)
        if stored and not (etag or since) and self._can_stand_in(stored, request):
            etag, since = stored.etag, stored.last_modified
        if etag:
            return {"If-None-Match": etag}
        return {"If-Modified-Since": format_datetime(since.astimezone(UTC), usegmt=True)} if since else {}

    def _can_stand_in(self, stored: Document, request: FetchRequest) -> bool:
        """Whether the stored copy has all that a fresh one would bring."""
        if (request.needs_body and stored.raw is None) or (
            self.config.skip_noindex and (stored.noindex or stored.noai)
        ):
            return False
        if stored.body_truncated:
            return stored.size >= self.config.max_response_bytes
        if request.take_links and is_html(stored.content_type):
            return stored.links is not None and not (
                stored.links_capped and len(stored.links) < self.config.max_links
            )
        return True

    def _obey_robots(
        self, request: FetchRequest, progress: Progress, target: Target, document: Document
    ) -> FetchResult | None:
        answer = self._robots.get(target.origin)
        if answer is None and progress.allowed_url == progress.url:
            return None
        if answer is None:
            with self._lock:
                one_at_a_time = self._robots_locks.setdefault(target.origin, threading.Semaphore())
            with one_at_a_time:
                answer = self._robots.load(target.origin) or self._fetch_robots(
                    request, progress, target.origin
                )
        if progress.robots_url:
            progress.robots_url, progress.robots_hops, progress.retries = "", 0, 0
        if answer.robots is None:
            return _skipped(document, ROBOTS_UNAVAILABLE, NetError(answer.failure))
        if delay := answer.robots.crawl_delay(self._token):
            (request.limiter or self.limiter).note_crawl_delay(registrable_domain(target.host), delay)
        if not answer.robots.allows(self._token, target.path):
            return _skipped(document, DISALLOWED)
        progress.allowed_url = progress.url
        return None

    def _fetch_robots(self, request: FetchRequest, progress: Progress, origin: str) -> RobotsAnswer:
        """RFC 9309 section 2.3.1: a 4xx means no rules; a file that cannot be reached means wait."""
        progress.robots_url = progress.robots_url or f"{origin}/robots.txt"
        try:
            while True:
                target = Target.split(progress.robots_url)
                self._hosts.check(target.host)
                reply = self._ask(request, progress, target, {}, "robots")
                if progress.robots_hops >= _ROBOTS_REDIRECTS or not (
                    url := _redirect(progress.robots_url, reply)
                ):
                    break
                progress.robots_url, progress.robots_hops = url, progress.robots_hops + 1
            available = 200 <= reply.status < 300 or (400 <= reply.status < 500 and reply.status != 429)
            body, failure = reply.body or b"", "" if available else f"it answered HTTP {reply.status}"
        except (NetError, InvalidUrl) as error:
            if isinstance(error, Forbidden) and not progress.robots_hops:
                raise
            body, failure = b"", str(error)
        seconds = min(self.config.robots_ttl, FAILURE_SECONDS) if failure else self.config.robots_ttl
        return self._robots.put(origin, body, failure, seconds)

    def _ask(
        self, request: FetchRequest, progress: Progress, target: Target, headers: dict[str, str], what: str
    ) -> Reply:
        """One URL's reply, after any retries. Raises NetError if there was none."""
        wait = 0.0
        while True:
            try:
                reply = self._attempt(request, target, headers, what, wait)
                if progress.retries >= self.config.max_retries or not _is_worth_retrying(reply):
                    return reply
            except NetError as error:
                self._log.debug("%s: %s %s", target.origin, error, error.detail)
                if progress.retries >= self.config.max_retries or not error.retryable:
                    raise
            progress.retries += 1
            wait = backoff(progress.retries, 0.5, 15, jitter=0.5)

    def _attempt(
        self, request: FetchRequest, target: Target, headers: dict[str, str], what: str, wait: float
    ) -> Reply:
        config, site = self.config, registrable_domain(target.host)
        with (request.limiter or self.limiter).turn(site, config, wait, request.patience) as turn:
            started, outcome = time.monotonic(), "error"
            try:
                with self._client.open(
                    "GET", target, started + config.fetch_timeout, self._headers | headers
                ) as response:
                    status = turn.status = response.status
                    turn.latency = time.monotonic() - started
                    if is_retryable_status(status):
                        turn.retry_after = retry_after(response.headers.get("Retry-After"))
                    # One byte over a parser's limit tells it that the file was cut.
                    limit = {"robots": MAX_ROBOTS_BYTES + 1, "sitemap": MAX_SITEMAP_BYTES + 1}.get(what)
                    kept = limit or config.allows_content_type(response.headers.get("Content-Type", ""))
                    body, truncated = None, False
                    if kept and 200 <= status < 300:
                        body, truncated = replies.read_body(response, limit or config.max_response_bytes)
                outcome = _request_outcome(what, status, body)
                return Reply(status, response.headers, body, truncated, time.monotonic() - started)
            finally:
                self._metrics.request(outcome, time.monotonic() - started)


def _request_outcome(what: str, status: int, body: bytes | None) -> str:
    if what == "robots":
        return "robots"
    if status == 304:
        return "not_modified"
    return "filtered_type" if body is None and 200 <= status < 300 else status_text(status)


def _is_worth_retrying(reply: Reply) -> bool:
    return (
        is_retryable_status(reply.status) and retry_after(reply.headers.get("Retry-After")) <= LONGEST_PAUSE
    )


def _redirect(url: str, reply: Reply) -> str | None:
    if (
        reply.status not in REDIRECTS
        or not (location := reply.headers.getlist("Location"))
        or not location[0]
    ):
        return None
    try:
        return normalize_resolved(redirect_url(url, location[0]))
    except (Forbidden, InvalidUrl) as error:
        raise InvalidUrl(f"unusable redirect: {error}") from None


def _keep_cookies(jar: dict[str, str], reply: Reply) -> None:
    """Some sites redirect until their cookie comes back. It is kept for this one chain, and for that host."""
    for header in reply.headers.getlist("Set-Cookie"):
        pair = header.partition(";")[0].strip()
        if "=" in pair and len(pair) <= 4096 and len(jar) < _MAX_COOKIES:
            jar[pair.partition("=")[0]] = pair


def _skipped(document: Document, reason: str, error: Exception | None = None) -> FetchResult:
    document.status, document.status_text = 0, reason
    return FetchResult(document, Outcome.SKIPPED, reason, error)


def _filtered(document: Document, reason: str) -> FetchResult:
    document.filtered, document.filter_reason, document.status_text = True, reason, reason
    return FetchResult(document, Outcome.FILTERED, reason)


def _not_modified(document: Document, stored: Document | None, request: FetchRequest) -> FetchResult:
    if stored:
        this_time = (
            "requested_url",
            "redirect_chain",
            "status",
            "status_text",
            "depth",
            "source_hint",
            "elapsed_ms",
        )
        document = replace(stored, **{name: getattr(document, name) for name in this_time})
    else:
        document.etag, document.last_modified = request.etag, request.if_modified_since
    document.not_modified, document.change = True, "unchanged"
    return FetchResult(document, Outcome.NOT_MODIFIED)
