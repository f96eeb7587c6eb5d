"""The URLs that a page or a style sheet loads (its requisites), and those that a link check tests. No I/O."""

import re
from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from typing import NamedTuple

from selectolax.lexbor import LexborHTMLParser, LexborNode

MAX_REQUISITES = 1000
MAX_TARGETS = 50_000
MAX_IDS = 100_000
_MAX_FRAGMENT = 1000
_ROUTE = re.compile(r"(?:!/?+|/)[!-~]+")

Resolve = Callable[[str], str]
"""Makes a reference absolute, without its fragment. Returns an empty string if it cannot be fetched."""

_LOADING_ELEMENTS = (
    "img, source, script[src], link[rel], frame[src], iframe[src], embed[src], object[data], video, audio[src],"
    " track[src], input[src], image, use, style, [style], [background]"
)
_URL_ATTRIBUTES = {
    "object": ("data",),
    "video": ("src", "poster"),
    "image": ("href", "xlink:href"),
    "use": ("href", "xlink:href"),
} | dict.fromkeys(
    ("img", "source", "script", "frame", "iframe", "embed", "audio", "track", "input"), ("src",)
)
_LOADED_RELS = frozenset((
    "stylesheet", "icon", "apple-touch-icon", "apple-touch-icon-precomposed", "mask-icon", "manifest", "preload",
    "modulepreload",
))  # fmt: skip
_HAS_BACKGROUND = ("body", "table", "thead", "tbody", "tfoot", "tr", "td", "th")
_SPACE = " \t\n\f\r"
# HTML Standard 4.8.4.3.10: a URL runs to white space, and its descriptors to the next comma outside brackets.
_SRCSET_CANDIDATE = re.compile(rf"([^{_SPACE},][^{_SPACE}]*+)(?:(?<=,)|(?:[^,(]|\([^)]*+)*+)")

# CSS Syntax, section 4.3. Every alternative that starts to match also ends, so no text is read twice.
_CSS_NEWLINE = re.compile(r"\r\n?|\f")
_ESCAPE = r"\\(?:[0-9A-Fa-f]{1,6}[ \t\n]?|.)"
_CSS_TOKEN = re.compile(
    rf"""
      /\*.*?(?:\*/|\Z)
    | (?P<quote>["']) (?P<string>(?:(?!(?P=quote))[^\\\n]|{_ESCAPE})*+) (?:(?P=quote)|\Z|(?P<broken>))
    | url\( [ \t\n]*+ (?!["']) (?P<bare>(?:[^)\\]|\\.)*+) \)?
    | (?P<word>(?:[-@\w\x80-\U0010ffff]|{_ESCAPE})++ \(? | [(){{}};])
    """,
    re.IGNORECASE | re.DOTALL | re.VERBOSE | re.ASCII,
)
_BARE_URL = re.compile(rf"""((?:[^ \t\n"'(\\]|{_ESCAPE})*+)[ \t\n]*+""")
_TAKES_URLS = ("url(", "image-set(", "-webkit-image-set(")
_CSS_ESCAPE = re.compile(r"\\(?:([0-9A-Fa-f]{1,6})[ \t\n]?|\n|(.))", re.DOTALL)


class References(NamedTuple):
    urls: list[str]
    is_capped: bool


def requisites_of_page(tree: LexborHTMLParser, resolve: Resolve) -> References:
    return _first_unique(map(resolve, _loaded(tree)), MAX_REQUISITES)


def requisites_of_css(text: str, resolve: Resolve) -> References:
    return _first_unique(map(resolve, _loadable(css_urls(text))), MAX_REQUISITES)


def targets_of_page(tree: LexborHTMLParser, resolve: Resolve) -> References:
    """Returns every link with its fragment, nofollow ones too, and all that the page loads."""
    hrefs = (_href(node.attributes) for node in tree.css("a[href], area[href]"))
    links = (_with_fragment(href.strip(_SPACE), resolve) for href in hrefs)
    return _first_unique(chain(links, map(resolve, _loaded(tree))), MAX_TARGETS)


def routes_of_page(tree: LexborHTMLParser, resolve: Resolve) -> list[str]:
    """Returns the links to routes. The empty route is the page itself, and docsify's `?id=` only names a heading."""
    hrefs = (_href(node.attributes).strip(_SPACE).partition("?id=")[0] for node in tree.css('a[href*="#"]'))
    routes = (href for href in hrefs if _ROUTE.fullmatch(href.partition("#")[2]))
    return _first_unique((_with_fragment(href, resolve) for href in routes), MAX_TARGETS).urls


def ids_of_page(tree: LexborHTMLParser) -> list[str] | None:
    """Returns the page's element ids and anchor names, or None if there are over 100,000."""
    ids = {node.attributes.get("id") or "" for node in tree.css("[id]")}
    ids |= {node.attributes.get("name") or "" for node in tree.css("a[name]")}
    return sorted(each[:_MAX_FRAGMENT] for each in ids) if len(ids) <= MAX_IDS else None


def srcset_urls(value: str) -> list[str]:
    return [found[1].rstrip(",") for found in _SRCSET_CANDIDATE.finditer(value)]


def css_urls(text: str) -> Iterator[str]:
    """Yields the references in `url()`, `@import` and `image-set()`."""
    context = _CssContext()
    for token in _CSS_TOKEN.finditer(_CSS_NEWLINE.sub("\n", text)):
        kind = token.lastgroup
        if kind == "word":
            context.advance(token[kind].lower())
        elif kind == "string" and context.takes_string:
            yield _unescaped(token[kind])
        elif kind == "bare" and context.takes_url and (url := _BARE_URL.fullmatch(token[kind])):
            yield _unescaped(url[1])


class _CssContext:
    """Where a token stands in a style sheet, which decides whether a browser loads it."""

    def __init__(self) -> None:
        self._at_rule = ""
        self._functions: list[str] = []

    @property
    def takes_url(self) -> bool:
        return self._at_rule not in ("@namespace", "@supports", "@document", "@-moz-document")

    @property
    def takes_string(self) -> bool:
        if self._functions:
            return self.takes_url and self._functions[-1] in _TAKES_URLS
        return self._at_rule == "@import"

    def advance(self, word: str) -> None:
        if word in ("{", "}", ";"):
            self._at_rule, self._functions = "", []
        elif word.endswith("("):
            self._functions.append(word)
        elif word == ")":
            del self._functions[-1:]
        elif word.startswith("@"):
            self._at_rule = word


def _unescaped(text: str) -> str:
    def character(escape: re.Match[str]) -> str:
        if not escape[1]:
            return escape[2] or ""
        code = int(escape[1], 16)
        return chr(code) if 0 < code <= 0x10FFFF and not 0xD800 <= code <= 0xDFFF else "\ufffd"

    return _CSS_ESCAPE.sub(character, text)


def _loaded(tree: LexborHTMLParser) -> Iterator[str]:
    return _loadable(url for node in tree.css(_LOADING_ELEMENTS) for url in _loaded_by(node))


def _loadable(references: Iterable[str]) -> Iterator[str]:
    """Leaves out fragments and `data:` URLs, which need no request."""
    stripped = (each.strip(_SPACE) for each in references)
    return (each for each in stripped if each and not each.startswith(("#", "data:")))


def _loaded_by(node: LexborNode) -> Iterator[str]:
    attributes = {name: value or "" for name, value in node.attributes.items()}
    for name in _URL_ATTRIBUTES.get(node.tag or "", ()):
        yield attributes.get(name, "")
    if node.tag in _HAS_BACKGROUND:
        yield attributes.get("background", "")
    yield from srcset_urls(attributes.get("srcset", ""))
    if node.tag in ("img", "source"):  # A script moves these into place when the reader scrolls to them.
        yield attributes.get("data-src", "")
        yield from srcset_urls(attributes.get("data-srcset", ""))
    yield from css_urls(attributes.get("style", ""))
    if node.tag == "style":
        yield from css_urls(node.text(deep=False))  # in SVG, styles can nest
    if node.tag == "link" and _LOADED_RELS.intersection(attributes.get("rel", "").lower().split()):
        yield attributes.get("href", "")
        yield from srcset_urls(attributes.get("imagesrcset", ""))


def _href(attributes: dict[str, str | None]) -> str:
    """The selector `[href]` also matches SVG's `xlink:href`."""
    return attributes.get("href") or attributes.get("xlink:href") or ""


def _with_fragment(href: str, resolve: Resolve) -> str:
    url, fragment = resolve(href), href.partition("#")[2]
    return f"{url}#{fragment[:_MAX_FRAGMENT]}" if url and fragment else url


def _first_unique(urls: Iterable[str], limit: int) -> References:
    unique: dict[str, None] = {}
    for url in filter(None, urls):
        if len(unique) == limit and url not in unique:
            return References(list(unique), is_capped=True)
        unique[url] = None
    return References(list(unique), is_capped=False)
