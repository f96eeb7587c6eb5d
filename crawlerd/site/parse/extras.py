"""The parts of a page that are read only on request, from the tree that is already parsed. No I/O."""

from selectolax.lexbor import LexborHTMLParser

from crawlerd.site.model.records import Link, Page, Reading
from crawlerd.site.parse import references, structured
from crawlerd.site.parse.references import Resolve


def add_extras(page: Page, tree: LexborHTMLParser, base: str, resolve: Resolve, reading: Reading) -> None:
    if reading.structured_data:
        page.microdata, lacks_items = structured.microdata(tree, base)
        page.open_graph, lacks_values = structured.open_graph(tree)
        page.structured_data_cut |= lacks_items or lacks_values
    if reading.requisites:
        found = references.requisites_of_page(tree, resolve)
        page.requisites, page.references_capped = found.urls, found.is_capped
    if reading.targets:
        found = references.targets_of_page(tree, resolve)
        page.targets = found.urls
        page.references_capped |= found.is_capped
    if reading.routes and page.links is not None:
        page.links += map(Link, references.routes_of_page(tree, resolve))
    if reading.expect and not page.markup_cut:
        page.lacks_expected = tree.css_first(reading.expect) is None
    if reading.ids and not page.markup_cut:
        page.ids = references.ids_of_page(tree)


def of_style_sheet(text: str, resolve: Resolve) -> Page:
    found = references.requisites_of_css(text, resolve)
    return Page(requisites=found.urls, references_capped=found.is_capped)
