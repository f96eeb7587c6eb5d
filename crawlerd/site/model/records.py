"""The frozen records that a Document is built from."""

from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any, NamedTuple


class Link(NamedTuple):
    href: str
    """Absolute and normalised."""
    text: str = ""
    rel: str = ""
    internal: bool = False
    """On the same host and port as the page."""
    nofollow: bool = False


class Reading(NamedTuple):
    """What to read from a page besides its links and metadata."""

    structured_data: bool = False
    requisites: bool = False
    targets: bool = False
    ids: bool = False
    expect: str = ""
    """A CSS selector that the page must match."""
    routes: bool = False
    """Links to an application's routes, behind `#/` or `#!`, count as links."""


@dataclass(frozen=True, slots=True)
class Hop:
    """A redirect on the way to a document."""

    url: str
    status: int
    headers: list[tuple[str, str]] = field(repr=False)


@dataclass(frozen=True, kw_only=True)
class Capture:
    """What a server answered. `Document` describes the fields."""

    url: str
    requested_url: str = ""
    redirect_chain: list[str] = field(default_factory=list)
    hops: list[Hop] = field(default_factory=list)
    status: int = 0
    status_text: str = ""
    attempt: int = 1
    user_agent: str = ""
    fetched_at: datetime = field(default_factory=lambda: datetime.now(UTC))
    elapsed_ms: int = 0
    private: bool = False
    cookie_variant: str = ""
    content_type: str = ""
    charset: str = ""
    content_length: int = -1
    headers: list[tuple[str, str]] = field(default_factory=list, repr=False)
    etag: str = ""
    last_modified: datetime | None = None
    raw: bytes | None = field(default=None, repr=False)
    size: int = 0
    content_hash: str = ""
    raw_hash: str = ""
    body_truncated: bool = False


@dataclass(frozen=True, kw_only=True)
class Page:
    """The metadata and links that were read from a capture. `Document` describes the fields."""

    links: list[Link] | None = None
    links_capped: bool = False
    markup_cut: bool = False
    title: str = ""
    description: str = ""
    canonical_url: str = ""
    language: str = ""
    json_ld: list[Any] = field(default_factory=list)
    refresh_url: str = ""
    noindex: bool = False
    noai: bool = False
    nofollow: bool = False
    needs_javascript: bool = False
    microdata: list[Any] | None = None
    open_graph: dict[str, Any] | None = None
    requisites: list[str] | None = None
    targets: list[str] | None = None
    ids: list[str] | None = None
    references_capped: bool = False
    lacks_expected: bool = False
