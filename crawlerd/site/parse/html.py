"""What an HTML page says about itself and where it links, parsed as a browser would. No I/O."""

from dataclasses import dataclass, field, replace
from itertools import islice
from typing import Any

from selectolax.lexbor import LexborHTMLParser, LexborNode

from crawlerd.site.formats.urls import site_of
from crawlerd.site.model.records import Link, Page, Reading
from crawlerd.site.parse import json_ld
from crawlerd.site.parse.directives import directives, refresh_target, with_directives
from crawlerd.site.parse.emptiness import looks_empty
from crawlerd.site.parse.extras import with_extras
from crawlerd.site.parse.links import HtmlLinkExtractor, LinkExtractor, clean, links_of, resolver_for
from crawlerd.site.parse.resolver import Resolver
from crawlerd.site.parse.tree import parse

_MAX_JSON_LD_CHARS = 256 * 1024
_MAX_DIRECTIVE_CHARS = 10_000
_MAX_TITLES = 1000
_MAX_SVG_DEPTH = 50
_PLAIN_READING = Reading()


def describe(
    url: str,
    body: bytes,
    agent: str,
    extractor: LinkExtractor | None,
    reading: Reading = _PLAIN_READING,
    *,
    content_type: str = "text/html",
    charset: str = "utf-8",
) -> Page:
    """Reads a page's metadata and, given an extractor, its links. `body` is UTF-8, and came as `charset`."""
    tree, is_cut = parse(body, content_type)
    base = next((node for node in tree.tags("base") if "href" in node.attributes), None)
    resolve = resolver_for(base, url, charset)
    about = _About(agent, resolve, language=_language(tree))
    about.read(tree)
    links, links_capped = _links(extractor, tree, body, url, resolve)
    page = Page(
        links=links,
        links_capped=links_capped,
        markup_cut=is_cut,
        title=_title(tree),
        description=about.description,
        canonical_url=about.canonical_url,
        language=about.language,
        json_ld=about.json_ld,
        refresh_url=about.refresh_url,
    )
    page = with_extras(page, tree, resolve.base, resolve, reading)
    if resolve.is_spent:
        page = replace(page, references_capped=True)
    if page.refresh_url and tree.tags("noscript") and not _is_a_stub(page, url):
        page = replace(page, refresh_url=_refresh_with_scripts(body, content_type, resolve))
    if about.has_script and looks_empty(tree):
        page = replace(page, needs_javascript=True)
    return with_directives(page, about.directives)


def _links(
    extractor: LinkExtractor | None, tree: LexborHTMLParser, body: bytes, url: str, resolve: Resolver
) -> tuple[list[Link] | None, bool]:
    """Also returns whether a cap left links out. The built-in extractor reuses the tree; another gets the text."""
    if extractor is None:
        return None, False
    if type(extractor) is not HtmlLinkExtractor:
        return extractor.extract(body.decode(), url), False
    links = list(islice(links_of(tree, url, resolve, extractor.include_nofollow), extractor.max_links + 1))
    is_capped = len(links) > extractor.max_links or resolve.is_spent
    return links[: extractor.max_links], is_capped


def _language(tree: LexborHTMLParser) -> str:
    attributes = tree.root.attributes if tree.root else {}
    return clean(attributes.get("lang") or attributes.get("xml:lang"), 50)


def _title(tree: LexborHTMLParser) -> str:
    for node in tree.tags("title")[:_MAX_TITLES]:
        if not _is_in_a_drawing(node):
            return clean(node.text(deep=False), 1000)
    return ""


def _is_in_a_drawing(node: LexborNode) -> bool:
    for _ in range(_MAX_SVG_DEPTH):
        if (parent := node.parent) is None or parent.tag == "foreignObject":
            return False
        if parent.tag in ("svg", "math"):
            return True
        node = parent
    return False


def _is_a_stub(page: Page, url: str) -> bool:
    """Returns whether all that the page offers is a refresh within its site. That counts in `<noscript>` too."""
    others = [link for link in page.links or () if link.href != page.refresh_url]
    return not others and site_of(page.refresh_url) == site_of(url)


def _refresh_with_scripts(body: bytes, content_type: str, resolve: Resolver) -> str:
    """An `<img>` can end a `<noscript>` early, so only a second parse tells what was inside it."""
    about = _About("", resolve, "")
    for node in parse(body, content_type, scripting=True).tree.tags("meta"):
        about.read_meta(node.attributes)
    return about.refresh_url


@dataclass
class _About:
    """Gathers a page's metadata from its elements. The first of each kind counts."""

    agent: str
    resolve: Resolver
    language: str
    description: str = ""
    canonical_url: str = ""
    refresh_url: str = ""
    has_script: bool = False
    json_ld: list[Any] = field(default_factory=list)
    directives: set[str] = field(default_factory=set)
    room_for_json: int = _MAX_JSON_LD_CHARS

    def read(self, tree: LexborHTMLParser) -> None:
        for node in tree.tags("meta"):
            self.read_meta(node.attributes)
        for node in tree.tags("link"):
            self._read_link(node.attributes)
        for node in tree.tags("script"):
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
        elif len(text := node.text(deep=False)) <= self.room_for_json:
            self.room_for_json -= len(text)
            self.json_ld += json_ld.values_of(text)
