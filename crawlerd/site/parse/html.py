"""Reads an HTML page: parses it within the limits, and applies this package's rules to the tree."""

from functools import partial
from itertools import islice
from typing import Protocol

from crawlerd.site.formats.urls import site_of
from crawlerd.site.model.records import Link, Page, Reading
from crawlerd.site.parse.directives import add_directives
from crawlerd.site.parse.elements import Elements
from crawlerd.site.parse.emptiness import looks_empty
from crawlerd.site.parse.extras import add_extras
from crawlerd.site.parse.links import links_of, resolver_for
from crawlerd.site.parse.metadata import Metadata, language_of, title_of
from crawlerd.site.parse.resolver import Resolver
from crawlerd.site.parse.tree import ParsedPage, parse, read

_NO_EXTRAS = Reading()


class LinkExtractor(Protocol):
    def extract(self, html: str, url: str) -> list[Link]:
        """The links of the page at `url`, absolute, in page order."""


class HtmlLinkExtractor:
    """Takes anchors, areas, frames and embedded pages: absolute, normalised, http(s) only and without repeats."""

    def __init__(self, max_links: int = 500, *, include_nofollow: bool = False) -> None:
        self.max_links = max_links
        self.include_nofollow = include_nofollow

    def extract(self, html: str, url: str) -> list[Link]:
        elements = Elements(parse(html.encode("utf-8", "replace"), "text/html").tree)
        resolve = resolver_for(elements.by_tag["base"], url, "utf-8")
        return list(islice(links_of(elements.linking, url, resolve, self.include_nofollow), self.max_links))


def describe(
    url: str,
    body: bytes,
    agent: str,
    extractor: LinkExtractor | None,
    reading: Reading = _NO_EXTRAS,
    *,
    content_type: str = "text/html",
    charset: str = "utf-8",
) -> Page:
    """Reads a page's metadata and, given an extractor, its links. `body` is UTF-8, and was served in `charset`."""
    is_built_in = type(extractor) is HtmlLinkExtractor
    built_in = extractor if isinstance(extractor, HtmlLinkExtractor) and is_built_in else None
    # A selector can take any amount of time, so it runs only in a helper process.
    use = partial(_describe, url, agent, built_in, reading, charset)
    page, may_refresh_in_noscript = read(body, content_type, use, always_apart=bool(reading.expect))
    if extractor and not is_built_in:
        page.links = extractor.extract(body.decode(), url)
    if may_refresh_in_noscript and not _only_redirects(page, url):
        page.refresh_url = _refresh_with_scripts(body, content_type, url, charset)
    return page


def _describe(
    url: str,
    agent: str,
    extractor: HtmlLinkExtractor | None,
    reading: Reading,
    charset: str,
    parsed: ParsedPage,
) -> tuple[Page, bool]:
    """Also returns whether the page has both a refresh and a `<noscript>`."""
    tree, is_cut = parsed
    elements = Elements(tree)
    resolve = resolver_for(elements.by_tag["base"], url, charset)
    metadata = Metadata(agent, resolve, language=language_of(tree))
    metadata.read(elements)
    links, links_capped = _links(extractor, elements, url, resolve)
    page = Page(
        links=links,
        links_capped=links_capped,
        markup_cut=is_cut,
        title=title_of(elements),
        description=metadata.description,
        canonical_url=metadata.canonical_url,
        language=metadata.language,
        json_ld=metadata.json_ld,
        structured_data_cut=metadata.json_ld_cut,
        refresh_url=metadata.refresh_url,
    )
    add_extras(page, tree, resolve.base, resolve, reading)
    add_directives(page, metadata.directives)
    page.references_capped |= resolve.is_spent
    page.needs_javascript = metadata.has_script and looks_empty(tree)
    return page, bool(page.refresh_url and tree.tags("noscript"))


def _links(
    extractor: HtmlLinkExtractor | None, elements: Elements, url: str, resolve: Resolver
) -> tuple[list[Link] | None, bool]:
    """Also returns whether a cap left links out."""
    if extractor is None:
        return None, False
    found = links_of(elements.linking, url, resolve, extractor.include_nofollow)
    links = list(islice(found, extractor.max_links + 1))
    is_capped = len(links) > extractor.max_links or resolve.is_spent
    return links[: extractor.max_links], is_capped


def _only_redirects(page: Page, url: str) -> bool:
    """True if the page has no link but a refresh within its site. Such a refresh counts even in `<noscript>`."""
    others = [link for link in page.links or () if link.href != page.refresh_url]
    return not others and site_of(page.refresh_url) == site_of(url)


def _refresh_with_scripts(body: bytes, content_type: str, url: str, charset: str) -> str:
    """Returns the refresh outside `<noscript>`. That takes a second parse, since an `<img>` can end it early."""
    tree = parse(body, content_type, scripting=True).tree
    metadata = Metadata("", resolver_for(tree.tags("base"), url, charset), "")
    for node in tree.tags("meta"):
        metadata.read_meta(node.attributes)
    return metadata.refresh_url
