"""Sitemaps: XML, index, text, RSS and Atom, plain or gzipped. No I/O.

Real sitemaps are often not well-formed, and an XML parser that stops at a bare `&` loses the rest. So this
reads tags one after the other. It knows no document type, and so can expand no entity.
"""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Literal, NamedTuple

from crawlerd.errors import CrawlerdError
from crawlerd.net.errors import Corrupt
from crawlerd.net.inflate import gunzipped, prefix

MAX_SITEMAP_BYTES = 50 * 1024 * 1024
MAX_SITEMAP_ENTRIES = 200_000
"""Four times what the protocol allows."""

Kind = Literal["urlset", "index", "text", "rss", "atom"]
_ROOTS: dict[str, tuple[Kind, str]] = {
    "urlset": ("urlset", "url"),
    "sitemapindex": ("index", "sitemap"),
    "rss": ("rss", "item"),
    "rdf": ("rss", "item"),
    "feed": ("atom", "entry"),
}
_DATES = ("lastmod", "pubdate", "updated", "date")
_FIELDS = ("loc", "link", "guid", "changefreq", "priority", *_DATES)
_TOKEN = re.compile(
    r"<!--.*?(?:-->|\Z)|<!\[CDATA\[(?P<cdata>.*?)(?:\]\]>|\Z)"
    r"|<(?P<closes>/?)(?P<name>[^\s<>/]*+)(?P<rest>[^<>]*+)>?|(?P<text>[^<]+)",
    re.DOTALL,
)
_HREF = re.compile(r"""\shref\s*=\s*["']([^"']*)""")
_REFERENCE = re.compile(r"&(?:(amp|lt|gt|quot|apos)|#([0-9]{1,6})|#x([0-9A-Fa-f]{1,5}));")
_NAMED = {"amp": "&", "lt": "<", "gt": ">", "quot": '"', "apos": "'"}
_URL_LINE = re.compile(r"^[^\S\n]*+(https?://\S++)[^\S\n]*$", re.IGNORECASE | re.MULTILINE)


class NotASitemap(CrawlerdError, ValueError):
    """Unlike a sitemap with no entries."""


class SitemapEntry(NamedTuple):
    loc: str
    lastmod: str | None = None
    changefreq: str | None = None
    priority: float | None = None


@dataclass(frozen=True)
class Sitemap:
    kind: Kind
    pages: list[SitemapEntry]
    sitemaps: list[SitemapEntry]
    """The entries of an index."""


def parse_sitemap(body: bytes) -> Sitemap:
    """Reads up to 50 MiB unpacked and 200,000 entries. URLs are trimmed but not normalised."""
    try:
        body, cut = prefix(gunzipped([body]), MAX_SITEMAP_BYTES)
    except Corrupt as error:
        raise NotASitemap(str(error)) from None
    text = body.decode("utf-16" if body.startswith((b"\xff\xfe", b"\xfe\xff")) else "utf-8-sig", "replace")
    del body
    is_markup = re.match(r"[\s\ufeff]*<", text)
    if cut:  # never take a URL that the limit has shortened
        text = text[: max(0, text.rfind("<" if is_markup else "\n"))]
    if not is_markup:
        lines = zip(range(MAX_SITEMAP_ENTRIES), _URL_LINE.finditer(text.replace("\r", "\n")), strict=False)
        if not (pages := [SitemapEntry(line[1]) for _, line in lines]):
            raise NotASitemap("it is neither XML nor a list of URLs")
        return Sitemap("text", pages, [])
    tokens = _TOKEN.finditer(text)
    root = next((token["name"] for token in tokens if (token["name"] or "?")[0] not in "?!"), "")
    if (known := _ROOTS.get(root.rpartition(":")[2].lower())) is None:
        raise NotASitemap("its root element is not that of a sitemap or a feed")
    entries = [
        entry for _, entry in zip(range(MAX_SITEMAP_ENTRIES), _entries(tokens, known[1]), strict=False)
    ]
    return Sitemap(known[0], [], entries) if known[0] == "index" else Sitemap(known[0], entries, [])


def _entries(tokens: Iterator[re.Match[str]], entry_name: str) -> Iterator[SitemapEntry]:
    fields: dict[str, list[str]] | None = None
    namespace, current = "", "own text"
    for token in tokens:
        if token["name"] is None:
            if fields is not None and current and (piece := token["cdata"] or _unescape(token["text"] or "")):
                fields.setdefault(current, []).append(piece)
            continue
        space, _, name = token["name"].lower().rpartition(":")
        current = ""
        if name == entry_name and (fields is None or space == namespace):
            yield from _entry(fields)
            fields, namespace, current = None if token["closes"] else {}, space, "own text"
        elif (
            fields is not None
            and not token["closes"]
            and name in _FIELDS
            and (space == namespace or name in _DATES)
        ):
            if name == "loc" and "loc" in fields:  # two in one entry are two entries
                yield from _entry(fields)
                fields = {}
            if name == "link" and (href := _HREF.search(token["rest"])):
                fields.setdefault("link", [_unescape(href[1])])
            elif name not in fields:
                current = name
    if fields and current in ("loc", "link", "guid", "own text"):
        fields.pop(current, None)  # the file ends inside the URL
    yield from _entry(fields)


def _entry(fields: dict[str, list[str]] | None) -> Iterator[SitemapEntry]:
    values = {name: "".join(pieces).strip() for name, pieces in (fields or {}).items()}
    if loc := next(filter(None, map(values.get, ("loc", "link", "guid", "own text"))), None):
        priority = None
        with suppress(ValueError):
            priority = float(values.get("priority", ""))
        yield SitemapEntry(
            loc, next(filter(None, map(values.get, _DATES)), None), values.get("changefreq"), priority
        )


def _unescape(text: str) -> str:
    def replace(found: re.Match[str]) -> str:
        return _NAMED[found[1]] if found[1] else chr(int(found[2]) if found[2] else int(found[3], 16))

    return _REFERENCE.sub(replace, text) if "&" in text else text
