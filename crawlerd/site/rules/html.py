"""What an HTML page says about itself and where it links, parsed as a browser would. No I/O."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import lru_cache
from itertools import islice
from typing import Any, Protocol

import orjson
from selectolax.lexbor import LexborHTMLParser, LexborNode

from crawlerd.site.rules.extras import with_extras
from crawlerd.site.rules.records import Link, Page, Reading
from crawlerd.site.rules.urls import InvalidUrl, normalize_resolved, resolve

MAX_TAGS = 400_000
_MAX_STEPS = 100_000_000
_SAFE_TAG_COUNT = 3_000
_MAX_REOPENED = 1_000_000
_TAG = re.compile(rb"<(/?)([A-Za-z][A-Za-z0-9-]{0,30})")
_SELF_ENDING = frozenset(
    b"area base br col embed hr img input link meta param source track wbr p li dd dt td th tr option".split()
)
_FORMATTING = frozenset(b"b big code em font i nobr s small strike strong tt u".split())
# A refresh after 100 s or more is a session that times out, not a redirect.
_REFRESH = re.compile(
    r"""\s*+[0-9]{0,2}(?:\.[0-9]*)?\s*+[;,]\s*(?:url\s*=\s*)?["']?([^"']+)""", re.IGNORECASE
)
_ABOUT_THE_PAGE = "title, meta, base[href], link[rel], script"
_WITH_A_VALUE = ("unavailable_after", "max-snippet", "max-image-preview", "max-video-preview")
_MAX_JSON_LD_CHARS = 256 * 1024
_PLAIN_READING = Reading()
_EDGES = "".join(map(chr, range(0x21)))


class LinkExtractor(Protocol):
    def extract(self, html: str, url: str) -> list[Link]:
        """The links of the page at `url`, absolute, in page order."""


class HtmlLinkExtractor:
    """Takes `<a href>` links: absolute, normalised, http(s) only and without repeats."""

    def __init__(self, max_links: int = 500, *, include_nofollow: bool = False) -> None:
        self.max_links = max_links
        self.include_nofollow = include_nofollow

    def extract(self, html: str, url: str) -> list[Link]:
        tree = LexborHTMLParser(_affordable(html.encode("utf-8", "replace")))
        return list(islice(self._links(tree, url, _base(tree.css_first("base[href]"), url)), self.max_links))

    def _links(self, tree: LexborHTMLParser, url: str, base: str) -> Iterator[Link]:
        seen = set()
        folder = base[: base.partition("?")[0].rfind("/") + 1]
        authority = url.split("/", 3)[2]
        for anchor in tree.tags("a"):
            attributes = anchor.attributes
            href = attributes.get("href")
            if href is None or (href := href.strip(_EDGES)).startswith("#"):
                continue
            href = href.partition("#")[0]
            # Pages in one folder repeat the same links, so most need no parsing.
            cacheable = href[:1] not in ("", "?") and len(href) + len(folder) < 400 and not href.endswith(":")
            link = _cached_absolute(href, folder) if cacheable else absolute(href, base)
            if not link or link in seen:
                continue
            rel = _clean(attributes["rel"], 200).lower() if "rel" in attributes else ""
            nofollow = "nofollow" in rel.replace(",", " ").split()
            if self.include_nofollow or not nofollow:
                seen.add(link)
                yield Link(
                    link, _clean(anchor.text(), 200), rel, link.split("/", 3)[2] == authority, nofollow
                )


def absolute(href: str, base: str) -> str:
    """Empty if the reference does not lead to a URL that can be fetched."""
    try:
        return normalize_resolved(resolve(href, base))
    except InvalidUrl:
        return ""


_cached_absolute = lru_cache(maxsize=16_384)(absolute)


def _affordable(body: bytes) -> bytes:
    """As much of a page as can be parsed at a cost in proportion to its size.

    The standard's algorithm looks through all open elements for many tags, and reopens every unclosed
    formatting element in each new block, so a hostile page could cost the square of its length. The depth
    here is an upper bound, which `<path/>` and `a<b` in scripts raise too, so only the work as a whole is capped.
    """
    if body.count(b"<") <= _SAFE_TAG_COUNT:
        return body
    still_open: Counter[bytes] = Counter()
    depth = formatting = reopened = steps = 0
    for count, tag in enumerate(_TAG.finditer(body)):
        if (name := tag[2].lower()) in _SELF_ENDING or name == b"div":
            reopened += formatting
        if name not in _SELF_ENDING and (step := -min(1, still_open[name]) if tag[1] else 1):
            still_open[name] += step
            depth += step
            formatting += step * (name in _FORMATTING)
        if count > MAX_TAGS or (steps := steps + depth) > _MAX_STEPS or reopened > _MAX_REOPENED:
            return body[: tag.start()]
    return body


def directives(values: Iterable[str], agent: str) -> set[str]:
    """Returns the words of X-Robots-Tag or `<meta name=robots>` values, without those for other agents."""
    found: set[str] = set()
    for value in values:
        applies = True
        for part in value.lower().split(","):
            name, colon, rest = part.partition(":")
            if colon and name.strip() not in _WITH_A_VALUE and " " not in name.strip():
                applies, part = name.strip() == agent, rest
            if applies:
                found.update(["noindex", "nofollow"] if part.split() == ["none"] else part.split())
    return found


def with_directives(page: Page, words: set[str]) -> Page:
    if not words:
        return page
    return replace(
        page,
        noindex=page.noindex or "noindex" in words,
        nofollow=page.nofollow or "nofollow" in words,
        noai=page.noai or "noai" in words,
    )


def describe(
    url: str, body: bytes, agent: str, extractor: LinkExtractor | None, reading: Reading = _PLAIN_READING
) -> Page:
    """Reads a page's metadata and, given an extractor, its links. `body` is UTF-8."""
    tree = LexborHTMLParser(readable := _affordable(body))
    nodes = tree.css(_ABOUT_THE_PAGE)
    base = _base(next((node for node in nodes if node.tag == "base"), None), url)
    about = _About(agent, base, language=_clean(tree.root.attributes.get("lang") if tree.root else "", 50))
    for node in nodes:
        about.read(node)
    links, links_capped = None, False
    if type(extractor) is HtmlLinkExtractor:
        links = list(islice(extractor._links(tree, url, base), extractor.max_links + 1))
        links, links_capped = links[: extractor.max_links], len(links) > extractor.max_links
    elif extractor:
        links = extractor.extract(body.decode(), url)
    page = Page(
        links=links,
        links_capped=links_capped,
        markup_cut=len(readable) < len(body),
        title=about.title,
        description=about.description,
        canonical_url=about.canonical_url,
        language=about.language,
        json_ld=about.json_ld,
        refresh_url=about.refresh_url,
    )
    page = with_extras(page, tree, base, lambda reference: absolute(reference, base), reading)
    if about.has_script and len(links or ()) < 2 and _has_little_text(tree):
        page = replace(page, needs_javascript=True)
    return with_directives(page, about.directives)


def _has_little_text(tree: LexborHTMLParser) -> bool:
    tree.strip_tags(["script", "style", "noscript", "template"])
    return tree.body is not None and len(_clean(tree.body.text(), 200)) < 100


@dataclass
class _About:
    """Gathers a page's metadata from its elements. The first of each kind counts."""

    agent: str
    base: str
    language: str
    title: str = ""
    description: str = ""
    canonical_url: str = ""
    refresh_url: str = ""
    has_script: bool = False
    json_ld: list[Any] = field(default_factory=list)
    directives: set[str] = field(default_factory=set)
    room_for_json: int = _MAX_JSON_LD_CHARS

    def read(self, node: LexborNode) -> None:
        attributes = node.attributes
        if node.tag == "title":
            self.title = self.title or _clean(node.text(), 1000)
        elif node.tag == "meta":
            self._read_meta(attributes)
        elif node.tag == "link" and "canonical" in (attributes["rel"] or "").lower().split():
            self.canonical_url = self.canonical_url or absolute(attributes.get("href") or "", self.base)
        elif node.tag == "script":
            self._read_script(node)

    def _read_script(self, node: LexborNode) -> None:
        if "ld+json" not in (node.attributes.get("type") or "").lower():
            self.has_script = True
        elif len(text := node.text()) <= self.room_for_json:
            self.room_for_json -= len(text)
            with suppress(orjson.JSONDecodeError, orjson.JSONEncodeError):
                orjson.dumps([[[[value := orjson.loads(text)]]]])  # it must still fit inside a reply
                self.json_ld.append(value)

    def _read_meta(self, attributes: dict[str, str | None]) -> None:
        name, content = (attributes.get("name") or "").strip().lower(), attributes.get("content") or ""
        header = (attributes.get("http-equiv") or "").strip().lower()
        if name == "description":
            self.description = self.description or _clean(content, 2000)
        elif name and name in ("robots", self.agent):
            self.directives |= directives([content], self.agent)
        elif header == "refresh" and (target := _REFRESH.match(content[:10_000])):
            self.refresh_url = self.refresh_url or absolute(target[1], self.base)
        elif header == "content-language":
            self.language = self.language or _clean(content, 50)


def _base(element: LexborNode | None, url: str) -> str:
    return (absolute(element.attributes["href"] or "", url) if element else "") or url


def _clean(text: str | None, limit: int) -> str:
    """Whitespace collapsed, without NUL, and at most `limit` bytes."""
    text = " ".join((text or "")[: limit * 50].replace("\0", "").split())
    return text.encode()[:limit].decode("utf-8", "ignore").rstrip() if len(text) * 4 > limit else text
