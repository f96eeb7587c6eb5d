"""What a page says about itself: its title, language, `<meta>` elements and JSON-LD. No I/O."""

from dataclasses import dataclass, field
from typing import Any

from selectolax.lexbor import LexborHTMLParser, LexborNode

from crawlerd.site.parse import json_ld
from crawlerd.site.parse.directives import directives, refresh_target
from crawlerd.site.parse.elements import Elements
from crawlerd.site.parse.links import clean
from crawlerd.site.parse.resolver import Resolver

_MAX_JSON_LD_CHARS = 256 * 1024
_MAX_DIRECTIVE_CHARS = 10_000
_MAX_TITLES = 1000
_MAX_SVG_DEPTH = 50


def language_of(tree: LexborHTMLParser) -> str:
    attributes = tree.root.attributes if tree.root else {}
    return clean(attributes.get("lang") or attributes.get("xml:lang"), 50)


def title_of(elements: Elements) -> str:
    for node in elements.by_tag["title"][:_MAX_TITLES]:
        if not _is_in_svg_or_math(node):
            return clean(node.text(deep=False), 1000)
    return ""


def _is_in_svg_or_math(node: LexborNode) -> bool:
    for _ in range(_MAX_SVG_DEPTH):
        if (parent := node.parent) is None or parent.tag == "foreignObject":
            return False
        if parent.tag in ("svg", "math"):
            return True
        node = parent
    return False


@dataclass
class Metadata:
    """Gathers a page's metadata from its elements. If a page gives a value twice, the first counts."""

    agent: str
    resolve: Resolver
    language: str
    description: str = ""
    canonical_url: str = ""
    refresh_url: str = ""
    has_script: bool = False
    json_ld: list[Any] = field(default_factory=list)
    json_ld_cut: bool = False
    directives: set[str] = field(default_factory=set)
    json_chars_left: int = _MAX_JSON_LD_CHARS

    def read(self, elements: Elements) -> None:
        for node in elements.by_tag["meta"]:
            self.read_meta(node.attributes)
        for node in elements.by_tag["link"]:
            self._read_link(node.attributes)
        for node in elements.by_tag["script"]:
            self._read_script(node)

    def read_meta(self, attributes: dict[str, str | None]) -> None:
        content = (attributes.get("content") or "")[:_MAX_DIRECTIVE_CHARS]
        if name := attributes.get("name"):
            self._read_named(name.strip().lower(), content)
        if header := attributes.get("http-equiv"):
            self._read_header(header.strip().lower(), content)

    def _read_named(self, name: str, content: str) -> None:
        if name == "description":
            self.description = self.description or clean(content, 2000)
        elif name in ("robots", self.agent):
            self.directives |= directives([content], self.agent)

    def _read_header(self, header: str, content: str) -> None:
        if header == "refresh" and (target := refresh_target(content)):
            self.refresh_url = self.refresh_url or self.resolve(target)
        elif header == "content-language":
            self.language = self.language or clean(content, 50)

    def _read_link(self, attributes: dict[str, str | None]) -> None:
        if "canonical" in (attributes.get("rel") or "").lower().split():
            self.canonical_url = self.canonical_url or self.resolve(attributes.get("href") or "")

    def _read_script(self, node: LexborNode) -> None:
        if "ld+json" not in (node.attributes.get("type") or "").lower():
            self.has_script = True
        elif len(text := node.text(deep=False)) <= self.json_chars_left:
            self.json_chars_left -= len(text)
            self.json_ld += json_ld.values_of(text)
        else:
            self.json_ld_cut = True
