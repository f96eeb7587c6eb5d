"""Sitemaps: XML, index, text, RSS and Atom, plain or gzipped. No I/O.

Real sitemaps are often not well-formed, and an XML parser that stops at a bare `&` loses the rest. So this
module reads one tag after another. It ignores the DTD, and so never expands a custom entity.
"""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from typing import Literal, NamedTuple
from urllib.parse import urljoin

import webencodings

from crawlerd.errors import CrawlerdError
from crawlerd.net.errors import Corrupt, TooLarge
from crawlerd.net.inflate import gunzipped, prefix
from crawlerd.site.formats import charsets

MAX_SITEMAP_BYTES = 50 * 1024 * 1024
MAX_SITEMAP_ENTRIES = 200_000
"""Four times what the protocol allows."""
MAX_SITEMAP_TOKENS = 4_000_000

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
_ATTRIBUTE = re.compile(r"""\s([\w:]++)\s*+=\s*+(?:"([^"]*+)|'([^']*+))""")
_ALTERNATE = ("", "alternate", "http://www.iana.org/assignments/relation/alternate")
_URL_FIELDS = ("loc", "link", "other link", "guid", "own text")
_MAX_BASE = 256
_REFERENCE = re.compile(r"&(?:(amp|lt|gt|quot|apos)|#([0-9]{1,6})|#x([0-9A-Fa-f]{1,5}));")
_NAMED = {"amp": "&", "lt": "<", "gt": ">", "quot": '"', "apos": "'"}
_URL_LINE = re.compile(r"^[^\S\n]*+(https?://\S++)[^\S\n]*$", re.IGNORECASE | re.MULTILINE)


class NotASitemap(CrawlerdError, ValueError):
    """The body is not a sitemap or a feed. A sitemap with no entries is no error."""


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
    except (Corrupt, TooLarge) as error:
        raise NotASitemap(str(error)) from None
    text = webencodings.decode(body, charsets.declared(body, "", is_html=False) or "utf-8")[0]
    del body
    is_markup = re.match(r"[\s\ufeff]*<", text)
    if cut:  # never take a URL that the limit has shortened
        text = text[: max(0, text.rfind("<" if is_markup else "\n"))]
    if not is_markup:
        lines = islice(_URL_LINE.finditer(text.replace("\r", "\n")), MAX_SITEMAP_ENTRIES)
        if not (pages := [SitemapEntry(line[1]) for line in lines]):
            raise NotASitemap("it is neither XML nor a list of URLs")
        return Sitemap("text", pages, [])
    return _from_markup(islice(_TOKEN.finditer(text), MAX_SITEMAP_TOKENS))


def _from_markup(tokens: Iterator[re.Match[str]]) -> Sitemap:
    root = next((token for token in tokens if (token["name"] or "?")[0] not in "?!"), None)
    if root is None or (known := _ROOTS.get(root["name"].rpartition(":")[2].lower())) is None:
        raise NotASitemap("its root element is not that of a sitemap or a feed")
    kind, entry_name = known
    entries = list(islice(_EntryReader(entry_name, _base(root, "")).read(tokens), MAX_SITEMAP_ENTRIES))
    return Sitemap(kind, [], entries) if kind == "index" else Sitemap(kind, entries, [])


class _EntryReader:
    """Reads a sitemap's entries from its tokens."""

    def __init__(self, entry_name: str, base: str) -> None:
        self._entry_name = entry_name
        self._root_base = self._base = base
        self._fields: dict[str, list[str]] = {}
        self._namespace: str | None = None
        """The namespace prefix of the open entry; None between entries."""
        self._current = ""
        """The field that text belongs to."""
        self._is_in_source = False

    def read(self, tokens: Iterator[re.Match[str]]) -> Iterator[SitemapEntry]:
        for token in tokens:
            if token["name"] is None:
                if self._current and (piece := token["cdata"] or _unescape(token["text"] or "")):
                    self._fields.setdefault(self._current, []).append(piece)
            elif ended := self._read_tag(token):
                yield from _entry(ended)
        if self._current in _URL_FIELDS:
            self._fields.pop(self._current, None)  # the file ends inside the URL
        yield from _entry(self._fields)

    def _read_tag(self, token: re.Match[str]) -> dict[str, list[str]] | None:
        """Returns the fields of the entry that the tag ends."""
        xmlns, _, name = token["name"].lower().rpartition(":")
        self._current, ended = "", None
        if name == self._entry_name and self._namespace in (None, xmlns):
            ended, self._fields, self._namespace, self._is_in_source = self._fields, {}, None, False
            if not token["closes"]:
                self._namespace, self._current, self._base = xmlns, "own text", _base(token, self._root_base)
        elif name == "source":  # <source> describes the feed that the entry was copied from
            self._is_in_source = not token["closes"] and not token["rest"].endswith("/")
        elif not token["closes"] and self._is_a_field(xmlns, name):
            if name == "loc" and "loc" in self._fields:  # a second <loc> starts a new entry
                ended, self._fields = self._fields, {}
            self._open_field(name, token)
        return ended

    def _is_a_field(self, xmlns: str, name: str) -> bool:
        if name not in _FIELDS or self._namespace is None or self._is_in_source:
            return False
        return xmlns == self._namespace or name in _DATES

    def _open_field(self, name: str, token: re.Match[str]) -> None:
        attributes = _attributes(token)
        if name == "link" and "href" in attributes:
            # RFC 4287 section 4.2.7.2: only an alternate link is the entry's own page.
            if attributes.get("rel", "").lower() in _ALTERNATE:
                field = "link" if "html" in attributes.get("type", "html") else "other link"
                self._fields.setdefault(field, [_joined(_base(token, self._base), attributes["href"])])
        elif name not in self._fields:
            self._current = name


def _attributes(token: re.Match[str]) -> dict[str, str]:
    if not token["rest"]:
        return {}
    found = _ATTRIBUTE.findall(token["rest"][:20_000])
    return {name.lower(): _unescape(one or other).strip() for name, one, other in found}


def _base(token: re.Match[str], outer: str) -> str:
    """A long `xml:base` is ignored, since every entry would repeat it."""
    if "xml:base" not in token["rest"]:
        return outer
    base = _joined(outer, _attributes(token).get("xml:base", ""))
    return base if len(base) <= _MAX_BASE else outer


def _joined(base: str, reference: str) -> str:
    """Both arguments may be relative to the sitemap, whose URL is not known here."""
    try:
        return urljoin(base, reference)
    except ValueError:
        return reference


def _entry(fields: dict[str, list[str]]) -> Iterator[SitemapEntry]:
    values = {name: "".join(pieces).strip() for name, pieces in fields.items()}
    if loc := next(filter(None, map(values.get, _URL_FIELDS)), None):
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
