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
_LONGEST_WAIT_FOR_PACE = 120.0
_MAX_PAGE_HEADER_BYTES = 16 * 1024
_NOT_FROM_THE_PAGE = (
    "user-agent", "cookie", "host", "connection", "content-length", "transfer-encoding", "te", "upgrade",
    "accept-encoding", "range", "if-none-match", "if-modified-since", "proxy-authorization",
)  # fmt: skip
_NOT_FOR_THE_BROWSER = (
    "content-encoding",
    "content-length",
    "transfer-encoding",
    "content-disposition",
    "link",
)


class RenderContext(NamedTuple):
    """What an engine lends to the rendering of a page."""

    browsers: BrowserPool
    limiter: Limiter
    """It lets a request to any site wait for its turn."""
    bytes_left: float = math.inf
    """Of the run's budget."""
    recall_asset: Callable[[str], Document | None] = lambda url: None
    """Finds a script or a style sheet that another process has fetched for the run."""


class Unsettled(Exception):
    """A request failed for a reason that may pass, so the page would lack a part."""

    def __init__(self, result: FetchResult) -> None:
        self.result = result


class Loader:
    """Its `answer` is called from several threads."""

    def __init__(
        self,
        plan: Plan,
        fetcher: Fetches,
        assets: Assets,
        stage: RenderContext,
        jars: CookieJars,
        page_url: str,
    ) -> None:
        self._plan = plan
        self._fetcher = fetcher
        self._assets = assets
        self._stage = stage
        self._jars = jars
        self._via = Via(Source.REQUISITE, 0, page_url)
        self._lock = threading.Lock()
        self._redirected: dict[str, Document] = {}
        """Responses that are waiting for the browser to follow their redirect."""
        self._responses: dict[str, LoadedResource] = {}
        self._asked = 0
        self._bytes_shown = 0
        self.requests_made = 0
        self.bytes_fetched = 0
        self.is_private = False
        self.is_cut = False
        """A limit has refused a request."""

    @property
    def responses(self) -> list[LoadedResource]:
        """The responses that the run does not have yet."""
        return list(self._responses.values())

    def answer(self, ask: BrowserRequest) -> BrowserReply:
        """Raises Unsettled."""
        refusal = BrowserReply(ask.id, 0, [], b"")
        try:
            url = normalize_url(ask.url)
        except InvalidUrl:
            return refusal
        if ask.method not in ("GET", "HEAD") or self._plan.excludes(url):
            return refusal
        if arrived := self._redirected.pop(url, None):
            return answer_with(ask.id, arrived)
        if not self._has_room():
            return refusal
        document = self._load(url, ask)
        if not document.status or document.body_truncated:
            return refusal
        # The browser must know the final URL, for its origin and for relative references.
        if document.url != url:
            self._redirected[document.url] = document
            return BrowserReply(ask.id, 307, [("Location", document.url), *_permissions(ask)], b"")
        return answer_with(ask.id, document)

    def _has_room(self) -> bool:
        with self._lock:
            self._asked += 1
            is_spent = self.bytes_fetched >= self._stage.bytes_left
            if self._asked > MAX_REQUESTS or self._bytes_shown >= MAX_BYTES or is_spent:
                self.is_cut = True
            return not self.is_cut

    def _load(self, url: str, ask: BrowserRequest) -> Document:
        if ask.is_code:
            asset = self._assets.get(url, lambda: self._load_asset(url, ask))
        else:
            asset = Asset(self._fetch(url, ask))
        document = asset.document
        with self._lock:
            self._bytes_shown += document.size
            self.is_private = self.is_private or document.private
            if document.status and not asset.is_saved and ask.method == "GET":
                self._responses.setdefault(
                    url, LoadedResource(replace(document, raw=document.raw or b""), ask.is_code)
                )
        return document

    def _load_asset(self, url: str, ask: BrowserRequest) -> Asset:
        if stored := self._stage.recall_asset(url):
            return Asset(stored, is_saved=True)
        return Asset(self._fetch(url, ask))

    def _fetch(self, url: str, ask: BrowserRequest) -> Document:
        request = FetchRequest(
            url,
            source_hint=self._via.hint,
            take_links=False,
            credentials=self._plan.credentials,
            limiter=self._stage.limiter,
            patience=_LONGEST_WAIT_FOR_PACE,
            kind="requisite",
            jars=self._jars,
            recall=lambda _: None,
            may_redirect_to=lambda target: not self._plan.excludes(target),
            method=ask.method,
            page_headers=_passed_on(ask.headers),
        )
        with self._lock:
            self.requests_made += 1
        result = self._fetcher.fetch(request)
        with self._lock:
            self.bytes_fetched += result.document.size
        may_pass = result.outcome == Outcome.POSTPONED or result.retryable
        # A broken tracker or advertisement on another site must not cost the page.
        if may_pass and site_of(url) == site_of(self._via.referrer):
            raise Unsettled(result)
        return result.document


def answer_with(identifier: str, document: Document) -> BrowserReply:
    headers = [(name, value) for name, value in document.headers if name.lower() not in _NOT_FOR_THE_BROWSER]
    return BrowserReply(identifier, document.status, headers, document.raw or b"")


def _passed_on(headers: dict[str, str]) -> dict[str, str]:
    """Returns the headers that the page itself may set, such as the public key of its API."""
    kept = {
        name.title(): value
        for name, value in headers.items()
        if name.lower() not in _NOT_FROM_THE_PAGE and value.isascii() and value.isprintable()
    }
    return kept if sum(len(name + value) for name, value in kept.items()) <= _MAX_PAGE_HEADER_BYTES else {}


def _permissions(ask: BrowserRequest) -> Headers:
    """Lets a request across origins follow a redirect. The final response still decides whether it may be read."""
    origin = ask.headers.get("Origin", "*")
    return [("Access-Control-Allow-Origin", origin), ("Access-Control-Allow-Credentials", "true")]
