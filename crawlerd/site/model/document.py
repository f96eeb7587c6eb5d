"""A fetched document, and its JSON form."""

from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from typing import Any, Literal

from crawlerd.site.formats import charsets
from crawlerd.site.model.records import Hop, Link, Page
from crawlerd.site.model.via import Source
from crawlerd.text import format_time

Change = Literal["new", "changed", "unchanged", "removed"]


@dataclass(kw_only=True, slots=True)
class Document:
    """What a fetch brought back. For a URL that was skipped or failed, only the first few fields are set."""

    url: str
    """After redirects."""
    requested_url: str = ""
    redirect_chain: list[str] = field(default_factory=list)
    hops: list[Hop] = field(default_factory=list, repr=False)
    """The status and headers of each redirect in `redirect_chain`."""
    status: int = 0
    status_text: str = ""
    depth: int = 0
    source_hint: str = ""
    run_id: str = ""
    attempt: int = 1
    user_agent: str = ""
    fetched_at: datetime = field(default_factory=lambda: datetime.now(UTC))
    elapsed_ms: int = 0
    private: bool = False
    """It was fetched with the run's headers or cookies, so it is never reused for another fetch of its URL."""
    cookie_variant: str = field(default="", repr=False)
    """A hash of the cookies that were sent, if the reply says that it varies with them."""

    id: str = ""
    """Assigned by the store."""
    content_type: str = ""
    charset: str = ""
    """The encoding of `raw`; empty for a binary document."""
    content_length: int = -1
    """As the server declared it."""
    headers: list[tuple[str, str]] = field(default_factory=list, repr=False)
    """Without cookies."""
    etag: str = ""
    last_modified: datetime | None = None
    raw: bytes | None = field(default=None, repr=False)
    """The kept bytes, unpacked but not converted. None if the body was not kept or has expired."""
    size: int = 0
    """The length of `body`."""
    content_hash: str = ""
    raw_hash: str = ""
    body_truncated: bool = False
    not_modified: bool = False
    change: Change = "new"
    """Compared with what the store, or the run's dataset, held. A removed page has little more than its URL."""
    is_repeat: bool = False
    """The run has delivered it already, by another URL. Only its redirects are new, and only archives store them."""
    filtered: bool = False
    filter_reason: str = ""

    links: list[Link] | None = field(default=None, repr=False)
    """None if links were not taken."""
    links_capped: bool = False
    markup_cut: bool = False
    """The page has too many tags or nests too deeply, so links and metadata come from its start only."""
    title: str = ""
    description: str = ""
    canonical_url: str = ""
    language: str = ""
    json_ld: list[Any] = field(default_factory=list, repr=False)
    structured_data_cut: bool = False
    """A limit left out some of its JSON-LD, microdata or Open Graph."""
    refresh_url: str = ""
    """Where a meta refresh leads."""
    noindex: bool = False
    noai: bool = False
    nofollow: bool = False
    needs_javascript: bool = False
    """A guess: the page has scripts, and looks empty without them. It is False once the page is rendered."""

    # Each of these is None unless the run asked for it.
    microdata: list[Any] | None = field(default=None, repr=False)
    open_graph: dict[str, Any] | None = field(default=None, repr=False)
    requisites: list[str] | None = field(default=None, repr=False)
    """The URLs that a browser loads to show this page or style sheet."""
    targets: list[str] | None = field(default=None, repr=False)
    """The URLs that a link check looks at, with their fragments."""
    ids: list[str] | None = field(default=None, repr=False)
    """The element ids and anchor names of this page. It is also None if they are not all known."""
    references_capped: bool = False
    lacks_expected: bool = False
    """Nothing in it matches the run's `expect`."""
    content: str = field(default="", repr=False)
    """Its main content, if `crawl()` was asked for that."""
    content_error: str = ""
    rows: list[dict[str, str]] = field(default_factory=list, repr=False)
    """Its rows, if `crawl()` was given columns."""

    rendered: str | None = field(default=None, repr=False)
    """The markup after its scripts ran, from which links and metadata were read. It expires with `raw`."""
    rendered_hash: str = ""
    """Empty if the page was not rendered."""
    rendering_cut: bool = False
    """A limit ended the rendering before the page was ready."""
    refused_request: bool = False
    """Its scripts tried to POST to its own site, and that was not allowed."""
    responses: "list[Document]" = field(default_factory=list, repr=False)
    """What the browser loaded for it. A script or a style sheet comes only with the first page that used it."""

    @property
    def is_requisite(self) -> bool:
        """True if it was fetched because a page needs it, and not as a page."""
        return self.source_hint.partition(":")[0] == Source.REQUISITE

    @property
    def body(self) -> bytes | None:
        """Text as UTF-8, anything else as it came."""
        return charsets.to_utf8(self.raw, self.charset) if self.raw is not None and self.charset else self.raw

    @property
    def text(self) -> str:
        """Empty for a binary document, or one without its body."""
        return charsets.to_text(self.raw, self.charset) if self.raw and self.charset else ""

    def add_page(self, page: Page) -> None:
        for name, value in vars(page).items():
            setattr(self, name, value)

    def without_bodies(self) -> "Document":
        return replace(self, raw=None, rendered=None, responses=[])

    def to_json(self) -> dict[str, Any]:
        """The reply of GET /v1/documents/{id}."""
        links = [
            {
                "Href": link.href,
                "Text": link.text,
                "Rel": link.rel,
                "Internal": link.internal,
                "NoFollow": link.nofollow,
            }
            for link in self.links or ()
        ]
        modified = self.last_modified and format_time(self.last_modified)
        optional = {name: getattr(self, name) for name in OPTIONAL_IN_JSON} | {
            "last_modified": modified,
            "links": links,
        }
        return {
            **{name: getattr(self, name) for name in ALWAYS_IN_JSON},
            "fetched_at": format_time(self.fetched_at, fraction=True),
            **{name: value for name, value in optional.items() if value},
        }


ALWAYS_IN_JSON = (
    "id", "url", "requested_url", "status", "status_text", "content_type", "content_length", "content_hash",
    "body_truncated", "depth", "elapsed_ms",
)  # fmt: skip
OPTIONAL_IN_JSON = (
    "redirect_chain", "charset", "etag", "raw_hash", "source_hint", "run_id", "title", "description",
    "canonical_url", "language", "json_ld", "noindex", "noai", "nofollow", "microdata", "open_graph",
    "needs_javascript", "rendered_hash", "rendering_cut", "structured_data_cut",
)  # fmt: skip
