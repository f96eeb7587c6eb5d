"""The parts of a Document, and what a parser reads for one."""

from dataclasses import dataclass, field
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


@dataclass(kw_only=True)
class Page:
    """The metadata and links that were read from a body. `Document` describes the fields."""

    links: list[Link] | None = None
    links_capped: bool = False
    markup_cut: bool = False
    title: str = ""
    description: str = ""
    canonical_url: str = ""
    language: str = ""
    json_ld: list[Any] = field(default_factory=list)
    structured_data_cut: bool = False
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
