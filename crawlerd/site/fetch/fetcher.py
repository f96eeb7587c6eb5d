"""Fetches one URL politely: host policy, robots.txt, pace, retries, redirects and revalidation."""

import logging
from collections.abc import Callable, Collection
from dataclasses import replace
from datetime import UTC, datetime
from typing import Self

from crawlerd.net.client import Client
from crawlerd.net.errors import Forbidden, NetError, PrivateAddress
from crawlerd.net.target import REDIRECTS, RequestTarget
from crawlerd.site.config import Config
from crawlerd.site.fetch import replies, revalidation
from crawlerd.site.fetch.access import AccessCheck, Refused
from crawlerd.site.fetch.cookies import CookieJars, with_cookies
from crawlerd.site.fetch.http import FetchState, Reply, Requester, is_wanted
from crawlerd.site.fetch.pace import Limiter, Postponed
from crawlerd.site.fetch.request import CrawlMetrics, Earlier, FetchRequest, FetchResult, Outcome, Progress
from crawlerd.site.fetch.robots_cache import RobotsCache
from crawlerd.site.formats.media import status_text
from crawlerd.site.formats.robots import Robots
from crawlerd.site.formats.urls import InvalidUrl, normalize_resolved, normalize_url
from crawlerd.site.model.causes import FIXED_REASONS, Cause
from crawlerd.site.model.document import Document, document_of
from crawlerd.site.model.purpose import SITEMAP
from crawlerd.site.model.records import Capture, Hop, Page
from crawlerd.site.parse.html import HtmlLinkExtractor, LinkExtractor
from crawlerd.site.store import Store


class Fetcher:
    """Fetches single URLs, from any thread. It revalidates the documents in `store`, but never saves any."""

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
        robots_cache: RobotsCache | None = None,
    ) -> None:
        self.config = config or Config()
        self.limiter = limiter or Limiter()
        self._store = store
        self._client = client or self.config.http_client()
        self._extractor = link_extractor or HtmlLinkExtractor(self.config.max_links)
        self._clock = clock
        self._robots = robots_cache or RobotsCache(lambda: clock().timestamp())
        self._requester = Requester(
            self.config, self._client, metrics or CrawlMetrics(), logger or logging.getLogger(__name__)
        )
        self._access = AccessCheck(self.config, self._requester, self._robots)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Closes idle connections. The fetcher can still be used."""
        self._client.close()

    def break_off(self, threads: Collection[int]) -> None:
        """Aborts the requests that these threads are waiting on."""
        self._client.interrupt(threads)

    def robots(self, url: str) -> Robots | None:
        """Returns the cached rules of the URL's origin. This never causes a fetch."""
        answer = self._access.cached(RequestTarget.split(normalize_url(url)).origin)
        return answer.robots if answer else None

    def fetch(self, request: FetchRequest | str) -> FetchResult:
        request = FetchRequest(request) if isinstance(request, str) else request
        state = FetchState(
            request, request.progress or Progress(request.url), request.limiter or self.limiter
        )
        return self._run(state)

    def _run(self, state: FetchState) -> FetchResult:
        """Runs the fetch, and turns each expected exception into a result."""
        request = state.request
        try:
            if request.progress is None:
                state.progress.url = normalize_url(request.url)
            result = self._follow_redirects(state)
        except Postponed as postponed:
            document = self._empty_document(state, "")
            return FetchResult(
                document,
                Outcome.POSTPONED,
                progress=state.progress,
                wait=postponed.wait,
                next_site=postponed.site,
            )
        except Refused as refusal:
            return self._skipped(state, FIXED_REASONS[refusal.cause], refusal.cause, refusal.error)
        except Forbidden as error:
            cause = Cause.PRIVATE_ADDRESS if isinstance(error, PrivateAddress) else Cause.DENIED_HOST
            return self._skipped(state, str(error), cause, error)
        except NetError as error:
            document = self._empty_document(state, status_text(0))
            return FetchResult(
                document, Outcome.FAILED, str(error), error, error.retryable, cause=Cause.NETWORK
            )
        except InvalidUrl as error:
            document = self._empty_document(state, status_text(0))
            return FetchResult(document, Outcome.FAILED, str(error), error, cause=Cause.BAD_URL)
        result.sitemaps = state.progress.sitemaps or []
        return result

    def _follow_redirects(self, state: FetchState) -> FetchResult:
        progress, seconds = state.progress, 0.0
        while True:
            raw_url = progress.location or progress.url
            self._access.check(state, target := RequestTarget.split(raw_url))
            earlier = self._find_earlier(state)
            reply, sent = self._send(state, target, earlier)
            seconds += reply.seconds
            capture = self._capture(state, reply.status, status_text(reply.status), seconds)
            if reply.status == 304 and sent.keys() & {"If-None-Match", "If-Modified-Since"}:
                return _not_modified(state.request, capture, earlier)
            try:
                may_redirect = len(progress.chain) < max(
                    self.config.max_redirects, state.request.max_redirects
                )
                url = reply.redirect_from(raw_url) if may_redirect else None
            except InvalidUrl as error:
                document = _document(state.request, capture)
                return FetchResult(document, Outcome.FAILED, str(error), error, cause=Cause.BAD_URL)
            if url is None:
                result = self._result_of_reply(state.request, replies.with_head(capture, reply), reply)
                result.document.cookie_variant = revalidation.cookie_variant(result.document.headers, sent)
                return _with_change(result, earlier)
            progress.chain.append(progress.url)
            progress.hops.append(Hop(progress.url, reply.status, replies.kept_headers(reply.headers)))
            progress.url, progress.location = normalize_resolved(url), url

    def _find_earlier(self, state: FetchState) -> Earlier | None:
        request, url = state.request, state.progress.url
        if not request.purpose.is_captured or not (request.revalidate or state.progress.chain):
            return None
        if request.recall:
            return request.recall(url)
        stored = self._store.last(url) if self._store is not None else None
        return Earlier(stored) if stored else None

    def _send(
        self, state: FetchState, target: RequestTarget, earlier: Earlier | None
    ) -> tuple[Reply, dict[str, str]]:
        """Returns the reply, and the headers that were sent besides the standard ones."""
        request, progress = state.request, state.progress
        jars = _jars_of(state)
        headers: dict[str, str] = {}
        if request.page_headers and target.origin == RequestTarget.split(request.url).origin:
            headers = request.page_headers
        private = False
        if request.credentials and target.origin in request.credentials.origins:
            headers = _overridden(headers, request.credentials.headers_for(target))
            private = progress.private = True
        headers = with_cookies(headers, jars.to_send(target, private=private))
        headers = revalidation.conditions(state, self.config, earlier, headers) | headers
        reply = self._requester.send(state, target, headers, request.purpose)
        jars.receive(target, reply.headers.get_all("Set-Cookie"), private=private)
        return reply, headers

    def _result_of_reply(self, request: FetchRequest, capture: Capture, reply: Reply) -> FetchResult:
        if not reply.is_success:
            reason = f"upstream returned {reply.status} {capture.status_text}"
            document, retryable = (
                _document(request, replace(capture, raw=reply.body)),
                reply.is_worth_retrying,
            )
            return FetchResult(document, Outcome.FAILED, reason, None, retryable, cause=_cause_of(reply))
        unwanted = f"content type {capture.content_type or '(none)'} is not retained"
        if reply.body is None:
            return _filtered(_document(request, capture), unwanted, Cause.CONTENT_TYPE)
        if request.purpose is SITEMAP:
            capture = replace(capture, raw=reply.body, size=len(reply.body), body_truncated=reply.truncated)
            return FetchResult(_document(request, capture), Outcome.FETCHED)
        capture, page = replies.read(
            capture,
            reply,
            self.config.agent_name,
            self._extractor if request.take_links else None,
            request.reading,
        )
        document = _document(request, capture, page)
        if not is_wanted(capture.content_type, request.purpose, self.config):
            return _filtered(document.without_bodies(), unwanted, Cause.CONTENT_TYPE)
        if self.config.skip_noindex and request.purpose.is_page:
            if page.noindex:
                return _filtered(document, "the page is marked noindex", Cause.NOINDEX)
            if page.noai:
                return _filtered(document, "the page is marked noai", Cause.NOINDEX)
        return FetchResult(document, Outcome.FETCHED, is_broken_off=reply.is_broken_off)

    def _capture(self, state: FetchState, status: int, text: str, seconds: float = 0) -> Capture:
        progress = state.progress
        return Capture(
            url=progress.url,
            requested_url=progress.chain[0] if progress.chain else progress.url,
            redirect_chain=list(progress.chain),
            hops=list(progress.hops),
            status=status,
            status_text=text,
            attempt=progress.retries + 1,
            user_agent=self.config.user_agent,
            fetched_at=self._clock(),
            elapsed_ms=round(seconds * 1000),
            private=progress.private,
        )

    def _empty_document(self, state: FetchState, text: str) -> Document:
        return _document(state.request, self._capture(state, 0, text))

    def _skipped(self, state: FetchState, reason: str, cause: Cause, error: Exception | None) -> FetchResult:
        return FetchResult(self._empty_document(state, reason), Outcome.SKIPPED, reason, error, cause=cause)


def _jars_of(state: FetchState) -> CookieJars:
    """A fetch that belongs to no run keeps cookies only for its own redirects."""
    if state.request.jars is not None:
        return state.request.jars
    if state.progress.jars is None:
        state.progress.jars = CookieJars()
    return state.progress.jars


def _overridden(headers: dict[str, str], by: dict[str, str]) -> dict[str, str]:
    replaced = {name.lower() for name in by}
    kept = {name: value for name, value in headers.items() if name.lower() not in replaced}
    return kept | by


def _document(request: FetchRequest, capture: Capture, page: Page | None = None) -> Document:
    return document_of(capture, page or Page(), request.depth, request.source_hint)


def _cause_of(reply: Reply) -> Cause:
    if reply.status in (404, 410):
        return Cause.GONE
    if reply.status in REDIRECTS and reply.headers.get("Location"):
        return Cause.REDIRECT_LOOP
    return Cause.STATUS


def _filtered(document: Document, reason: str, cause: Cause) -> FetchResult:
    document.filtered, document.filter_reason, document.status_text = True, reason, reason
    return FetchResult(document, Outcome.FILTERED, reason, cause=cause)


def _with_change(result: FetchResult, earlier: Earlier | None) -> FetchResult:
    result.earlier, document = earlier, result.document
    if earlier is None or document.raw is None:
        return result
    stored = earlier.document
    document.change = "unchanged" if stored.content_hash == document.content_hash else "changed"
    if document.change == "unchanged" and document.links is None:
        document.links, document.links_capped = stored.links, stored.links_capped
    return result


def _not_modified(request: FetchRequest, capture: Capture, earlier: Earlier | None) -> FetchResult:
    if earlier is None or capture.private or earlier.document.private:
        document = _document(
            request, replace(capture, etag=request.etag, last_modified=request.if_modified_since)
        )
        earlier = None
    else:
        document = replace(
            earlier.document,
            requested_url=capture.requested_url,
            redirect_chain=capture.redirect_chain,
            hops=capture.hops,
            status=capture.status,
            status_text=capture.status_text,
            elapsed_ms=capture.elapsed_ms,
            depth=request.depth,
            source_hint=request.source_hint,
        )
        if not request.reading.structured_data:
            document.microdata = document.open_graph = None
    document.not_modified, document.change = True, "unchanged"
    return FetchResult(document, Outcome.NOT_MODIFIED, earlier=earlier)
