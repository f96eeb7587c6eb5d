"""What a page or a style sheet refers to: its requisites, and the targets of a link check. No I/O."""

import re
from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from typing import NamedTuple

from selectolax.lexbor import LexborHTMLParser, LexborNode

MAX_REQUISITES = 1000
MAX_TARGETS = 50_000
MAX_IDS = 100_000
_MAX_FRAGMENT = 1000

Resolve = Callable[[str], str]
"""Makes a reference absolute, without its fragment. Returns an empty string if it cannot be fetched."""

_LOADERS = (
    "img, source, script[src], link[href], frame[src], iframe[src], embed[src], object[data], video, audio[src],"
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
_LOADED_RELS = frozenset(
    [
        "stylesheet",
        "icon",
        "apple-touch-icon",
        "apple-touch-icon-precomposed",
        "mask-icon",
        "manifest",
        "preload",
        "modulepreload",
    ]
)
# HTML Standard 4.8.4.3.10: a URL runs to white space, and its descriptors to the next comma.
_SRCSET_CANDIDATE = re.compile(r"[\s,]*+(\S++)(?:(?<=,)|[^,]*+)")
_CSS_STRING = r"""  "(?:[^"\\\n]|\\.)*+"?  |  '(?:[^'\\\n]|\\.)*+'?  """
_CSS_TOKEN = re.compile(
    rf"""
      /\*.*?(?:\*/|\Z)
    | (?P<unloaded>@namespace[^;]*+)
    | (?<![\w-]) url\( \s*+ (?: (?P<quoted>{_CSS_STRING}) | (?P<bare>(?:[^)\\]|\\.)*+) )
    | @import \s*+ (?P<imported>{_CSS_STRING})
    | (?P<opens_set>image-set\()
    | (?P<string>{_CSS_STRING})
    | (?P<ends_value>[;}}])
    """,
    re.IGNORECASE | re.DOTALL | re.VERBOSE,
)
_CSS_ESCAPE = re.compile(r"\\(?:([0-9A-Fa-f]{1,6})\s?|\n|(.))", re.DOTALL)


class Found(NamedTuple):
    urls: list[str]
    is_capped: bool


def requisites_of_page(tree: LexborHTMLParser, resolve: Resolve) -> Found:
    return _first(map(resolve, _loaded(tree)), MAX_REQUISITES)


def requisites_of_css(text: str, resolve: Resolve) -> Found:
    return _first(map(resolve, _loadable(css_urls(text))), MAX_REQUISITES)


def targets_of_page(tree: LexborHTMLParser, resolve: Resolve) -> Found:
    """Returns every link with its fragment, nofollow ones too, and all that the page loads."""
    hrefs = (node.attributes["href"] or "" for node in tree.css("a[href], area[href]"))
    links = (_with_fragment(href.strip(), resolve) for href in hrefs)
    return _first(chain(links, map(resolve, _loaded(tree))), MAX_TARGETS)


def ids_of_page(tree: LexborHTMLParser) -> list[str] | None:
    """Returns None if there are too many."""
    ids = {node.attributes["id"] or "" for node in tree.css("[id]")}
    ids |= {node.attributes["name"] or "" for node in tree.css("a[name]")}
    return sorted(each[:_MAX_FRAGMENT] for each in ids) if len(ids) <= MAX_IDS else None


def srcset_urls(value: str) -> list[str]:
    return [
        url
        for found in _SRCSET_CANDIDATE.finditer(value.rstrip(", \t\r\n\f"))
        if (url := found[1].rstrip(","))
    ]


def css_urls(text: str) -> Iterator[str]:
    """Yields the references in `url()`, `@import` and `image-set()` (CSS Syntax, section 4.3)."""
    is_in_image_set = False
    for token in _CSS_TOKEN.finditer(text):
        kind = token.lastgroup
        if kind in ("opens_set", "ends_value"):
            is_in_image_set = kind == "opens_set"
        elif kind == "bare":
            yield _unescaped(token[kind].strip())
        elif kind in ("quoted", "imported") or (
            kind == "string" and is_in_image_set and not text.endswith("type(", 0, token.start())
        ):
            yield _unescaped(token[kind][1:-1])


def _unescaped(text: str) -> str:
    def character(escape: re.Match[str]) -> str:
        if not escape[1]:
            return escape[2] or ""
        code = int(escape[1], 16)
        return chr(code) if 0 < code <= 0x10FFFF and not 0xD800 <= code <= 0xDFFF else "\ufffd"

    return _CSS_ESCAPE.sub(character, text)


def _loaded(tree: LexborHTMLParser) -> Iterator[str]:
    return _loadable(url for node in tree.css(_LOADERS) for url in _loaded_by(node))


def _loadable(references: Iterable[str]) -> Iterator[str]:
    """Leaves out what a browser takes from the document itself."""
    return (each for each in map(str.strip, references) if each and not each.startswith(("#", "data:")))


def _loaded_by(node: LexborNode) -> Iterator[str]:
    attributes = {name: value or "" for name, value in node.attributes.items()}
    for name in (*_URL_ATTRIBUTES.get(node.tag or "", ()), "background"):
        yield attributes.get(name, "")
    yield from srcset_urls(attributes.get("srcset", ""))
    yield from css_urls(attributes.get("style", ""))
    if node.tag == "style":
        yield from css_urls(node.text())
    if node.tag == "link" and _LOADED_RELS.intersection(attributes.get("rel", "").lower().split()):
        yield attributes.get("href", "")
        yield from srcset_urls(attributes.get("imagesrcset", ""))


def _with_fragment(href: str, resolve: Resolve) -> str:
    url, fragment = resolve(href), href.partition("#")[2]
    return f"{url}#{fragment[:_MAX_FRAGMENT]}" if url and fragment else url


def _first(urls: Iterable[str], limit: int) -> Found:
    unique: dict[str, None] = {}
    for url in filter(None, urls):
        if len(unique) == limit and url not in unique:
            return Found(list(unique), is_capped=True)
        unique[url] = None
    return Found(list(unique), is_capped=False)
