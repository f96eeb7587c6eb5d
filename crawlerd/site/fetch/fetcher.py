"""Fetches one URL politely: host policy, robots.txt, pace, retries, redirects and revalidation."""

import logging
from collections.abc import Callable, Collection
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial
from typing import NamedTuple, Self

from crawlerd.net.client import Client
from crawlerd.net.errors import Forbidden, NetError, PrivateAddress
from crawlerd.net.target import REDIRECTS, RequestTarget
from crawlerd.site.config import Config
from crawlerd.site.fetch import reading, revalidation
from crawlerd.site.fetch.access import AccessCheck, Refused
from crawlerd.site.fetch.cookies import CookieJars, with_cookies
from crawlerd.site.fetch.http import FetchState, Requester, is_wanted
from crawlerd.site.fetch.pace import Limiter, Postponed
from crawlerd.site.fetch.reply import Reply
from crawlerd.site.fetch.request import CrawlMetrics, Earlier, FetchRequest, FetchResult, Outcome, Progress
from crawlerd.site.fetch.robots_cache import RobotsCache
from crawlerd.site.formats.media import status_text
from crawlerd.site.formats.robots import Robots
from crawlerd.site.formats.urls import InvalidUrl, normalize_resolved, normalize_url
from crawlerd.site.model.causes import FIXED_REASONS, Cause
from crawlerd.site.model.document import Document
from crawlerd.site.model.purpose import SITEMAP
from crawlerd.site.model.records import Hop
from crawlerd.site.parse.html import HtmlLinkExtractor, LinkExtractor
from crawlerd.site.store import Store


class Download(NamedTuple):
    """A fetch that needs the network no more."""

    read: Callable[[], FetchResult]
    """Parses the reply, if there was one."""
    size: int = 0

    @classmethod
    def of(cls, result: FetchResult) -> Self:
        """For a fetch that has nothing left to read."""
        return cls(lambda: result)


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
        return self.download(FetchRequest(request) if isinstance(request, str) else request).read()

    def download(self, request: FetchRequest) -> Download:
        """The first half of `fetch`, for a caller that reads many replies in a row."""
        state = FetchState(
            request, request.progress or Progress(request.url), request.limiter or self.limiter
        )
        try:
            if request.progress is None:
                state.progress.url = normalize_url(request.url)
            return self._follow_redirects(state)
        except (Postponed, Refused, NetError, InvalidUrl) as error:
            return Download.of(self._result_without_reply(state, error))

    def _result_without_reply(self, state: FetchState, error: Exception) -> FetchResult:
        if isinstance(error, Postponed):
            return FetchResult(
                self._document(state, 0, ""),
                Outcome.POSTPONED,
                progress=state.progress,
                wait=error.wait,
                next_site=error.site,
            )
        if isinstance(error, Refused):
            return self._skipped(state, FIXED_REASONS[error.cause], error.cause, error.error)
        if isinstance(error, Forbidden):
            cause = Cause.PRIVATE_ADDRESS if isinstance(error, PrivateAddress) else Cause.DENIED_HOST
            return self._skipped(state, str(error), cause, error)
        document = self._document(state, 0, status_text(0))
        if isinstance(error, NetError):
            return FetchResult(
                document, Outcome.FAILED, str(error), error, error.retryable, cause=Cause.NETWORK
            )
        return FetchResult(document, Outcome.FAILED, str(error), error, cause=Cause.BAD_URL)

    def _follow_redirects(self, state: FetchState) -> Download:
        progress, seconds = state.progress, 0.0
        max_redirects = max(self.config.max_redirects, state.request.max_redirects)
        while True:
            raw_url = progress.location or progress.url
            self._access.check(state, target := RequestTarget.split(raw_url))
            earlier = self._find_earlier(state)
            reply, sent = self._send(state, target, earlier)
            seconds += state.seconds
            document = self._document(state, reply.status, status_text(reply.status), seconds)
            try:
                url = reply.redirect_from(raw_url) if len(progress.chain) < max_redirects else None
            except InvalidUrl as error:
                failure = FetchResult(document, Outcome.FAILED, str(error), error, cause=Cause.BAD_URL)
                return Download.of(failure)
            if url is None:
                return Download(
                    partial(self._read, state, document, reply, sent, earlier), len(reply.body or b"")
                )
            progress.chain.append(progress.url)
            progress.hops.append(Hop(progress.url, reply.status, reading.kept_headers(reply.headers)))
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

    def _read(
        self,
        state: FetchState,
        document: Document,
        reply: Reply,
        sent: dict[str, str],
        earlier: Earlier | None,
    ) -> FetchResult:
        if reply.status == 304 and sent.keys() & {"If-None-Match", "If-Modified-Since"}:
            result = _not_modified(state.request, document, earlier)
        else:
            reading.add_head(document, reply)
            document.cookie_variant = revalidation.cookie_variant(document.headers, sent)
            result = _with_change(self._result_of_reply(state.request, document, reply), earlier)
        result.sitemaps = state.progress.sitemaps or []
        return result

    def _result_of_reply(self, request: FetchRequest, document: Document, reply: Reply) -> FetchResult:
        if not reply.is_success:
            document.raw, reason = reply.body, f"upstream returned {reply.status} {document.status_text}"
            return FetchResult(
                document, Outcome.FAILED, reason, None, reply.is_worth_retrying, cause=_cause_of(reply)
            )
        if reply.body is None:
            return _of_unwanted_type(document)
        if request.purpose is SITEMAP:
            document.raw, document.size, document.body_truncated = (
                reply.body,
                len(reply.body),
                reply.is_truncated,
            )
            return FetchResult(document, Outcome.FETCHED)
        body = reading.add_body(document, reply)
        extractor = self._extractor if request.take_links else None
        document.add_page(
            reading.page_of(document, reply, body, self.config.agent_name, extractor, request.reading)
        )
        if not is_wanted(reply.content_type, request.purpose, self.config):
            return _of_unwanted_type(document.without_bodies())
        if self.config.skip_noindex and request.purpose.is_page and (document.noindex or document.noai):
            mark = "noindex" if document.noindex else "noai"
            return _filtered(document, f"the page is marked {mark}", Cause.NOINDEX)
        return FetchResult(document, Outcome.FETCHED, is_broken_off=reply.is_broken_off)

    def _document(self, state: FetchState, status: int, text: str, seconds: float = 0) -> Document:
        progress = state.progress
        return Document(
            url=progress.url,
            requested_url=progress.chain[0] if progress.chain else progress.url,
            redirect_chain=list(progress.chain),
            hops=list(progress.hops),
            status=status,
            status_text=text,
            depth=state.request.depth,
            source_hint=state.request.source_hint,
            attempt=progress.retries + 1,
            user_agent=self.config.user_agent,
            fetched_at=self._clock(),
            elapsed_ms=round(seconds * 1000),
            private=progress.private,
        )

    def _skipped(self, state: FetchState, reason: str, cause: Cause, error: Exception | None) -> FetchResult:
        return FetchResult(self._document(state, 0, reason), Outcome.SKIPPED, reason, error, cause=cause)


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


def _cause_of(reply: Reply) -> Cause:
    if reply.status in (404, 410):
        return Cause.GONE
    if reply.status in REDIRECTS and reply.headers.get("Location"):
        return Cause.REDIRECT_LOOP
    return Cause.STATUS


def _of_unwanted_type(document: Document) -> FetchResult:
    reason = f"content type {document.content_type or '(none)'} is not retained"
    return _filtered(document, reason, Cause.CONTENT_TYPE)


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


def _not_modified(request: FetchRequest, answer: Document, earlier: Earlier | None) -> FetchResult:
    if earlier is None or answer.private or earlier.document.private:
        document, earlier = answer, None
        document.etag, document.last_modified = request.etag, request.if_modified_since
    else:
        document = replace(
            earlier.document,
            requested_url=answer.requested_url,
            redirect_chain=answer.redirect_chain,
            hops=answer.hops,
            status=answer.status,
            status_text=answer.status_text,
            elapsed_ms=answer.elapsed_ms,
            depth=request.depth,
            source_hint=request.source_hint,
        )
        if not request.reading.structured_data:
            document.microdata = document.open_graph = None
    document.not_modified, document.change = True, "unchanged"
    return FetchResult(document, Outcome.NOT_MODIFIED, earlier=earlier)
