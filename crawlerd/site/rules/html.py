"""What an HTML page says about itself and where it links, parsed as a browser would. No I/O."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import lru_cache
from itertools import islice
from typing import Protocol

import orjson
from selectolax.lexbor import LexborHTMLParser, LexborNode

from crawlerd.site.rules.document import Document, Link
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


def note_directives(document: Document, values: Iterable[str], agent: str) -> None:
    """Reads X-Robots-Tag or `<meta name=robots>` values. Those after `otherbot:` are not for us."""
    for value in values:
        applies = True
        for part in value.lower().split(","):
            name, colon, rest = part.partition(":")
            if colon and name.strip() not in _WITH_A_VALUE and " " not in name.strip():
                applies, part = name.strip() == agent, rest
            words = part.split() if applies else []
            document.noindex |= "noindex" in words or words == ["none"]
            document.nofollow |= "nofollow" in words or words == ["none"]
            document.noai |= "noai" in words


def describe(document: Document, body: bytes, agent: str, extractor: LinkExtractor | None) -> None:
    """Fills in the document's metadata and, given an extractor, its links."""
    tree = LexborHTMLParser(readable := _affordable(body))
    document.markup_cut = len(readable) < len(body)
    nodes = tree.css(_ABOUT_THE_PAGE)
    base = _base(next((node for node in nodes if node.tag == "base"), None), document.url)
    document.language = _clean(tree.root.attributes.get("lang") if tree.root else "", 50)
    room_for_json, has_script = _MAX_JSON_LD_CHARS, False
    for node in nodes:
        attributes = node.attributes
        if node.tag == "title":
            document.title = document.title or _clean(node.text(), 1000)
        elif node.tag == "meta":
            _read_meta(document, attributes, agent, base)
        elif node.tag == "link" and "canonical" in (attributes["rel"] or "").lower().split():
            document.canonical_url = document.canonical_url or absolute(attributes.get("href") or "", base)
        elif node.tag == "script" and "ld+json" not in (attributes.get("type") or "").lower():
            has_script = True
        elif node.tag == "script" and len(text := node.text()) <= room_for_json:
            room_for_json -= len(text)
            with suppress(orjson.JSONDecodeError, orjson.JSONEncodeError):
                orjson.dumps([[[[value := orjson.loads(text)]]]])  # it must still fit inside a reply
                document.json_ld.append(value)

    if type(extractor) is HtmlLinkExtractor:
        links = list(islice(extractor._links(tree, document.url, base), extractor.max_links + 1))
        document.links, document.links_capped = links[: extractor.max_links], len(links) > extractor.max_links
    elif extractor:
        document.links = extractor.extract(body.decode(), document.url)
    if has_script and tree.body and len(document.links or ()) < 2:
        tree.strip_tags(["script", "style", "noscript", "template"])
        document.needs_javascript = len(_clean(tree.body.text(), 200)) < 100


def _read_meta(document: Document, attributes: dict[str, str | None], agent: str, base: str) -> None:
    name, content = (attributes.get("name") or "").strip().lower(), attributes.get("content") or ""
    header = (attributes.get("http-equiv") or "").strip().lower()
    if name == "description":
        document.description = document.description or _clean(content, 2000)
    elif name and name in ("robots", agent):
        note_directives(document, [content], agent)
    elif header == "refresh" and (target := _REFRESH.match(content[:10_000])):
        document.refresh_url = document.refresh_url or absolute(target[1], base)
    elif header == "content-language":
        document.language = document.language or _clean(content, 50)


def _base(element: LexborNode | None, url: str) -> str:
    return (absolute(element.attributes["href"] or "", url) if element else "") or url


def _clean(text: str | None, limit: int) -> str:
    """Whitespace collapsed, without NUL, and at most `limit` bytes."""
    text = " ".join((text or "")[: limit * 50].replace("\0", "").split())
    return text.encode()[:limit].decode("utf-8", "ignore").rstrip() if len(text) * 4 > limit else text
