"""A fetcher's request and result, and the interfaces that a program can implement."""

from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import datetime
from enum import StrEnum
from typing import Any, NamedTuple, Protocol

from crawlerd.errors import without_traceback
from crawlerd.site.fetch.cookies import CookieJars
from crawlerd.site.fetch.credentials import Credentials
from crawlerd.site.fetch.pace import Limiter
from crawlerd.site.model.causes import Cause
from crawlerd.site.model.document import Document
from crawlerd.site.model.purpose import PURPOSES, Kind, Purpose
from crawlerd.site.model.records import Hop, Reading
from crawlerd.text import format_time


class Outcome(StrEnum):
    FETCHED = "fetched"
    NOT_MODIFIED = "not_modified"
    FILTERED = "filtered"
    SKIPPED = "skipped"
    FAILED = "failed"
    POSTPONED = "postponed"
    """The request would have waited longer than its `patience`. A crawl continues such a fetch later."""


@dataclass(slots=True)
class Progress:
    """The state of a postponed fetch, from which another thread or node can continue it."""

    url: str
    chain: list[str] = field(default_factory=list)
    hops: list[Hop] = field(default_factory=list)
    retries: int = 0
    robots_url: str = ""
    robots_hops: int = 0
    allowed_url: str = ""
    """The URL that robots.txt last allowed. The cached file may expire before the request is sent."""
    sitemaps: list[str] | None = None
    """The sitemaps in the robots.txt of `allowed_url`, if the request asked for them."""
    private: bool = False
    """The user's credentials were sent with a request in the redirect chain."""
    jars: CookieJars | None = field(default=None, repr=False, compare=False)
    """The cookies set during the redirects, if the request has no `jars`. They are never stored."""
    location: str = ""
    """The last redirect's URL before normalising. It is requested in place of `url`."""


@dataclass(frozen=True, slots=True)
class Earlier:
    """The last capture of a URL."""

    document: Document
    blob: bytes | None = None
    """The hash of the body, if the body is stored but was not loaded."""
    read_whole: Callable[[], Document] | None = None

    @property
    def has_body(self) -> bool:
        return self.document.raw is not None or self.blob is not None

    def with_body(self) -> Document:
        return self.read_whole() if self.read_whole else self.document


class LoadedResource(NamedTuple):
    """Something that the browser loaded for a page."""

    document: Document
    is_shared: bool
    """It is a script or a style sheet, which the run fetches once for all its pages."""


Recall = Callable[[str], Earlier | None]


@dataclass(slots=True)
class FetchRequest:
    url: str
    depth: int = 0
    priority: int = 0
    etag: str = ""
    if_modified_since: datetime | None = None
    source_hint: str = ""
    take_links: bool = True
    revalidate: bool = True
    """Whether to look in the store for a copy of the URL."""
    needs_body: bool = False
    """Fetches again, rather than revalidating, if the stored body has expired."""
    credentials: Credentials | None = None
    limiter: Limiter | None = None
    patience: float = float("inf")
    """The most seconds to wait for the site's pace or for a retry. A longer wait gives POSTPONED."""
    progress: Progress | None = None
    kind: Kind = "page"
    """Why the URL is fetched. A `sitemap` keeps its body whatever the type, and is not parsed."""
    take_sitemaps: bool = False
    jars: CookieJars | None = None
    """The run's cookies. Without them, cookies last for one chain of redirects."""
    recall: Recall | None = None
    """Finds the URL's last capture, in place of the fetcher's store."""
    reading: Reading = field(default_factory=Reading)
    may_redirect_to: Callable[[str], bool] | None = None
    """Checks each redirect's URL against the run's patterns and link filter."""
    max_redirects: int = 0
    """Applies if it is above the config's."""
    may_reuse: Callable[[Document], bool] | None = None
    """Returns False for a stored document that a 304 does not prove current, such as a rendered page."""
    method: str = "GET"
    body: bytes | None = field(default=None, repr=False)
    keeps_error_body: bool = False
    """A script may need the body of a 401 or a 404."""
    page_headers: dict[str, str] = field(default_factory=dict, repr=False)
    """Headers that a rendered page has set. They go only to the origin of `url`."""

    @property
    def purpose(self) -> Purpose:
        return PURPOSES[self.kind]


@dataclass(slots=True)
class FetchResult:
    """A failed fetch is a result, not an exception."""

    document: Document
    outcome: Outcome
    reason: str = ""
    error: Exception | None = None
    """None for a failure that is only an HTTP status. The traceback is dropped, since it would keep the body."""
    retryable: bool = False
    progress: Progress | None = None
    wait: float = 0.0
    next_site: str = ""
    """With POSTPONED: where the next request goes."""
    cause: Cause = Cause.OTHER
    """The kind of `reason`."""
    sitemaps: list[str] = field(default_factory=list)
    """The sitemaps in the robots.txt of the document's origin, if the request asked for them."""
    earlier: Earlier | None = None
    """The earlier capture that the document was compared with."""
    responses: list[LoadedResource] = field(default_factory=list)
    loaded_bytes: int = 0
    """The bytes that were fetched to render the page."""

    is_broken_off: bool = False
    """The connection ended before the page did."""

    @property
    def is_worse_than_earlier(self) -> bool:
        return self.is_broken_off and self.earlier is not None and not self.earlier.document.body_truncated

    def __post_init__(self) -> None:
        if self.error is not None:
            self.error = without_traceback(self.error)

    def to_json(self) -> dict[str, Any]:
        """The reply of POST /v1/fetch."""
        document, fetched = self.document, self.outcome == Outcome.FETCHED
        modified = document.last_modified and format_time(document.last_modified)
        optional = {"etag": document.etag, "last_modified": modified, "reason": self.reason}
        return {
            "outcome": self.outcome.value,
            "url": document.url,
            "status": document.status,
            "status_text": document.status_text,
            "content_type": document.content_type,
            "content_hash": document.content_hash if fetched else "",
            "not_modified": document.not_modified,
            "filtered": document.filtered,
            "body_truncated": document.body_truncated and fetched,
            "bytes": document.size if fetched else 0,
            "elapsed_ms": document.elapsed_ms,
            **{name: value for name, value in optional.items() if value},
        }


class Fetches(Protocol):
    """A replacement for `Fetcher`. It keeps the pace by making each request inside `request.limiter.turn`."""

    def fetch(self, request: FetchRequest) -> FetchResult: ...


class CrawlMetrics:
    """Subclass this to count. The methods are called from several threads."""

    def request(self, outcome: str, seconds: float) -> None:
        """One HTTP request. `outcome` is a status text, or `not_modified`, `filtered_type`, `error`, `robots`."""

    def finished(self, result: FetchResult) -> None:
        """One URL's final outcome in a crawl."""
