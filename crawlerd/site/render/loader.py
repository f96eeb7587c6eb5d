"""Makes one page's requests for the browser, through the fetcher and under all of its rules."""

import math
import threading
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

from crawlerd.site.fetch.cookies import CookieJars
from crawlerd.site.fetch.pace import Limiter
from crawlerd.site.fetch.request import Fetches, FetchRequest, FetchResult, LoadedResource, Outcome
from crawlerd.site.formats.urls import InvalidUrl, normalize_url, site_of
from crawlerd.site.model.document import Document
from crawlerd.site.model.via import Source, Via
from crawlerd.site.options.plan import Plan
from crawlerd.site.render.assets import Asset, Assets
from crawlerd.site.render.messages import BrowserReply, BrowserRequest, Headers
from crawlerd.site.render.pool import BrowserPool

MAX_REQUESTS = 200
MAX_BYTES = 50 * 1024 * 1024
_MAX_RATE_LIMIT_WAIT = 120.0
_MAX_PAGE_HEADER_BYTES = 16 * 1024
_DROPPED_REQUEST_HEADERS = (
    "user-agent", "cookie", "host", "connection", "content-length", "transfer-encoding", "te", "upgrade",
    "accept-encoding", "range", "if-none-match", "if-modified-since", "proxy-authorization",
)  # fmt: skip
_DROPPED_RESPONSE_HEADERS = (
    "content-encoding",
    "content-length",
    "transfer-encoding",
    "content-disposition",
    "link",
)


class RenderContext(NamedTuple):
    """What rendering a page needs from the in-memory or durable crawl that runs it."""

    browsers: BrowserPool
    limiter: Limiter
    """Paces the page's requests, to any site."""
    bytes_left: float = math.inf
    """What remains of the run's byte budget."""
    recall_asset: Callable[[str], Document | None] = lambda url: None
    """Finds a script or a style sheet that another process has fetched for the run."""


class TransientFailure(Exception):
    """A request to the page's own site failed temporarily, so the whole page should be retried."""

    def __init__(self, result: FetchResult) -> None:
        self.result = result


class Loader:
    """Its `answer` is called from several threads."""

    def __init__(
        self,
        plan: Plan,
        fetcher: Fetches,
        assets: Assets,
        context: RenderContext,
        jars: CookieJars,
        page_url: str,
    ) -> None:
        self._plan = plan
        self._fetcher = fetcher
        self._assets = assets
        self._context = context
        self._jars = jars
        self._via = Via(Source.REQUISITE, 0, page_url)
        self._lock = threading.Lock()
        self._redirected: dict[str, Document] = {}
        """Responses that are waiting for the browser to follow their redirect."""
        self._responses: dict[str, LoadedResource] = {}
        self._requests_received = 0
        self._bytes_served = 0
        self.requests_made = 0
        self.bytes_fetched = 0
        self.is_private = False
        self.has_refused_own = False
        self.is_cut = False
        """A limit has refused a request."""

    @property
    def responses(self) -> list[LoadedResource]:
        """The responses that the run does not have yet."""
        return list(self._responses.values())

    def answer(self, request: BrowserRequest) -> BrowserReply:
        """Raises TransientFailure."""
        refusal = BrowserReply(request.id, 0, [], b"")
        try:
            url = normalize_url(request.url)
        except InvalidUrl:
            return refusal
        if self._plan.excludes(url):
            return refusal
        if request.method not in ("GET", "HEAD"):
            is_own_post = request.method == "POST" and site_of(url) == site_of(self._via.referrer)
            if not (is_own_post and self._plan.may_post_to(url)):
                self.has_refused_own = self.has_refused_own or is_own_post
                return refusal
        if arrived := self._redirected.pop(url, None):
            return reply_with(request.id, arrived)
        if not self._admit_request():
            return refusal
        document = self._load(url, request)
        if not document.status or document.body_truncated:
            return refusal
        # The browser must know the final URL, for its origin and for relative references.
        if document.url != url:
            self._redirected[document.url] = document
            return BrowserReply(request.id, 307, [("Location", document.url), *_cors_headers(request)], b"")
        return reply_with(request.id, document)

    def _admit_request(self) -> bool:
        with self._lock:
            self._requests_received += 1
            is_spent = self.bytes_fetched >= self._context.bytes_left
            if self._requests_received > MAX_REQUESTS or self._bytes_served >= MAX_BYTES or is_spent:
                self.is_cut = True
            return not self.is_cut

    def _load(self, url: str, request: BrowserRequest) -> Document:
        if request.is_code:
            asset = self._assets.get(url, lambda: self._load_asset(url, request))
        else:
            asset = Asset(self._fetch(url, request))
        document = asset.document
        with self._lock:
            self._bytes_served += document.size
            self.is_private = self.is_private or document.private
            if document.status and not asset.is_saved and request.method == "GET":
                self._responses.setdefault(
                    url, LoadedResource(replace(document, raw=document.raw or b""), request.is_code)
                )
        return document

    def _load_asset(self, url: str, request: BrowserRequest) -> Asset:
        if stored := self._context.recall_asset(url):
            return Asset(stored, is_saved=True)
        return Asset(self._fetch(url, request))

    def _fetch(self, url: str, request: BrowserRequest) -> Document:
        fetch_request = FetchRequest(
            url,
            source_hint=self._via.hint,
            take_links=False,
            credentials=self._plan.credentials,
            limiter=self._context.limiter,
            patience=_MAX_RATE_LIMIT_WAIT,
            kind="requisite",
            jars=self._jars,
            recall=lambda _: None,
            may_redirect_to=lambda target: not self._plan.excludes(target),
            method=request.method,
            body=request.body,
            keeps_error_body=not request.is_code,
            page_headers=_forwarded_headers(request.headers),
        )
        with self._lock:
            self.requests_made += 1
        result = self._fetcher.fetch(fetch_request)
        with self._lock:
            self.bytes_fetched += result.document.size
        is_transient = result.outcome == Outcome.POSTPONED or result.retryable
        # A broken tracker or advertisement on another site must not fail the page.
        if is_transient and site_of(url) == site_of(self._via.referrer):
            raise TransientFailure(result)
        return result.document


def reply_with(identifier: str, document: Document) -> BrowserReply:
    headers = [
        (name, value) for name, value in document.headers if name.lower() not in _DROPPED_RESPONSE_HEADERS
    ]
    return BrowserReply(identifier, document.status, headers, document.raw or b"")


def _forwarded_headers(headers: dict[str, str]) -> dict[str, str]:
    """Returns the headers that the page itself may set, such as the public key of its API."""
    kept = {
        name.title(): value
        for name, value in headers.items()
        if name.lower() not in _DROPPED_REQUEST_HEADERS and value.isascii() and value.isprintable()
    }
    return kept if sum(len(name + value) for name, value in kept.items()) <= _MAX_PAGE_HEADER_BYTES else {}


def _cors_headers(request: BrowserRequest) -> Headers:
    """Lets a request across origins follow a redirect. The final response still decides whether it may be read."""
    origin = request.headers.get("Origin", "*")
    return [("Access-Control-Allow-Origin", origin), ("Access-Control-Allow-Credentials", "true")]
