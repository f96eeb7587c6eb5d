"""The parts of a page that are read only on request, from the tree that is already parsed. No I/O."""

from dataclasses import replace

from selectolax.lexbor import LexborHTMLParser

from crawlerd.site.model.records import Link, Page, Reading
from crawlerd.site.parse import references, structured
from crawlerd.site.parse.references import Resolve


def with_extras(page: Page, tree: LexborHTMLParser, base: str, resolve: Resolve, reading: Reading) -> Page:
    if reading.structured_data:
        page = replace(
            page, microdata=structured.microdata(tree, base), open_graph=structured.open_graph(tree)
        )
    if reading.requisites:
        found = references.requisites_of_page(tree, resolve)
        page = replace(page, requisites=found.urls, references_capped=found.is_capped)
    if reading.targets:
        found = references.targets_of_page(tree, resolve)
        page = replace(page, targets=found.urls, references_capped=page.references_capped or found.is_capped)
    if reading.routes and page.links is not None:
        page = replace(page, links=[*page.links, *map(Link, references.routes_of_page(tree, resolve))])
    if reading.expect and not page.markup_cut:
        page = replace(page, lacks_expected=tree.css_first(reading.expect) is None)
    if reading.ids and not page.markup_cut:
        page = replace(page, ids=references.ids_of_page(tree))
    return page


def of_style_sheet(text: str, resolve: Resolve) -> Page:
    found = references.requisites_of_css(text, resolve)
    return Page(requisites=found.urls, references_capped=found.is_capped)
