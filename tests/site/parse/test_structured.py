"""Microdata and Open Graph, with extruct as the oracle."""

import random

import extruct
import orjson
import pytest
from extruct.w3cmicrodata import MicrodataExtractor
from selectolax.lexbor import LexborHTMLParser

from crawlerd.site import crawl
from crawlerd.site.model.causes import Note
from crawlerd.site.parse import structured

BASE = "https://example.org/shop/"
PRODUCT = """
<div itemscope itemtype="https://schema.org/Product https://example.org/Flour" itemid="urn:gtin:1" itemref="more">
  <h1 itemprop="name alternateName">Dark <b>rye</b>
     flour<script>no()</script></h1>
  <img itemprop=image src=a.png><img itemprop=image src=/b.png><a itemprop=url href="?id=1#top">here</a>
  <object itemprop=manual data=m.pdf></object><a itemprop=email href="mailto:mill@example.org">mail</a>
  <div itemprop=offers itemscope itemtype="https://schema.org/Offer">
    <meta itemprop=priceCurrency content=EUR><span itemprop=price content="3.50">3,50 €</span>
    <link itemprop=availability href="https://schema.org/InStock"><time itemprop=until datetime=2030-01-01>soon</time>
  </div>
  <data itemprop=sku value=7>seven</data><meter itemprop=rating value=4></meter>
  <div itemscope><span itemprop=name>A separate item</span></div>
</div>
<p id=more><span itemprop=brand>Mill</span></p>
"""


def ours(markup):
    return structured.microdata(LexborHTMLParser(markup), BASE)[0]


def theirs(markup):
    return MicrodataExtractor(strict=True).extract(f"<html><body>{markup}", BASE)


def test_a_product_is_read_as_extruct_reads_it():
    assert ours(PRODUCT) == theirs(PRODUCT)
    assert ours(PRODUCT)[0]["properties"]["offers"][0]["properties"]["price"] == ["3.50"]


def test_generated_items_are_read_as_extruct_reads_them():
    rng = random.Random(3)

    def content(depth):
        name, word = rng.choice(["a", "b", "c d"]), rng.choice(["rye", "é &amp; è", " two  words "])
        plain = [f'<span itemprop="{name}">{word}</span>', f'<meta itemprop="{name}" content="{word}">']
        plain.append(f'<a itemprop="{name}" href="../{depth}">x</a>')
        wrappers = ["<div>", "<div itemprop=e itemscope>", "<div itemscope itemtype=urn:t>"]
        inner = [f"{rng.choice(wrappers)}{content(depth - 1)}</div>" for _ in range(rng.randint(0, depth))]
        return rng.choice(plain) + "".join(inner)

    for _ in range(100):
        markup = f"<div itemscope>{content(3)}</div>"
        assert ours(markup) == theirs(markup), markup


DIFFERENCES = {
    "a time without datetime has its text, as the standard says": (
        "<div itemscope><time itemprop=a>2030</time></div>",
        [{"properties": {"a": ["2030"]}}],
    ),
    "a missing URL is empty, not the page's own": (
        "<div itemscope><a itemprop=a>x</a></div>",
        [{"properties": {"a": [""]}}],
    ),
    "itemid is a URL, so it is made absolute": (
        "<div itemscope itemtype=urn:t itemid=#it><i itemprop=a>x</i></div>",
        [{"type": ["urn:t"], "id": f"{BASE}#it", "properties": {"a": ["x"]}}],
    ),
    "an empty item has the same keys as any other": ("<div itemscope>x</div>", [{"properties": {}}]),
    "a property of no item is not a top-level item": (
        "<div itemprop=a itemscope><i itemprop=b>x</i></div>",
        [],
    ),
    "values are in page order, and an element counts once": (
        "<i id=r itemprop=a>1</i><div itemscope itemref='r r'><i itemprop=a>2</i></div>",
        [{"properties": {"a": ["1", "2"]}}],
    ),
    "two items may share a third": (
        "<p itemscope itemref=r></p><p itemscope itemref=r></p><p id=r itemprop=a itemscope><i itemprop=b>x</i>",
        [{"properties": {"a": [{"properties": {"b": ["x"]}}]}}] * 2,
    ),
    "a loop ends in the standard's ERROR": (
        "<div itemscope><div id=r itemprop=a itemscope><p itemprop=b itemscope itemref=r>",
        [{"properties": {"a": [{"properties": {"b": [{"properties": {"a": ["ERROR"]}}]}}]}}],
    ),
    "text is one line": (
        "<div itemscope><div itemprop=a>1<br>2<p>3</p>4<!-- no --></div></div>",
        [{"properties": {"a": ["1 2 3 4"]}}],
    ),
    "Schema.org's action inputs are ordinary properties": (
        "<div itemscope><input itemprop=query-input name=q required></div>",
        [{"properties": {"query-input": [""]}}],
    ),
}


@pytest.mark.parametrize(("markup", "expected"), DIFFERENCES.values(), ids=DIFFERENCES)
def test_deliberate_differences_from_extruct(markup, expected):
    assert ours(markup) == expected != theirs(markup)


IDS = " ".join(f"n{n}" for n in range(30))
COSTLY = {
    "all refer to all": f"<p itemscope itemref='{IDS}'></p>"
    + "".join(f"<p id={each} itemprop=a itemscope itemref='{IDS}'></p>" for each in IDS.split()),
    "names multiply": "<div itemscope>" + "<div itemscope itemprop='a b c d e f g h'>" * 40,
    "deep items": "<div itemscope>" + "<div itemscope itemprop=a>" * 2000,
    "nested text": "<div itemscope>" + f"<span itemprop=a>{'word ' * 100}" * 2000,
    "nested nothing": "<div itemscope>" + "<span itemprop=a>" * 20_000,
    "a shared tree": "<p itemscope itemref=r></p>" * 10_000 + "<div id=r>" + "<br>" * 20_000,
    "a shared value": "<p itemscope itemref=r></p>" * 10_000
    + f"<meta id=r itemprop=a content={'x' * 99_999}>",
}


@pytest.mark.parametrize("markup", COSTLY.values(), ids=COSTLY)
def test_a_costly_page_gives_a_bounded_result_that_fits_in_a_reply(markup):
    items = ours(markup)
    assert items
    assert len(orjson.dumps({"documents": [{"microdata": items}]})) < 2 * structured.MAX_MICRODATA_CHARS


def test_elements_beyond_the_limit_are_not_seen(monkeypatch):
    monkeypatch.setattr(structured, "MAX_ELEMENTS", 2)
    assert ours("<p itemscope><i itemprop=a>1</i>" + "<i itemprop=a>2</i>" * 3000 + "<p itemscope>") == [
        {"properties": {"a": ["1"]}}
    ]


def test_a_long_list_of_products_is_read_whole():
    assert len(ours(PRODUCT * 300)) == 600


def test_open_graph_is_read_as_extruct_reads_it():
    pairs = [
        ("og:title", "R&amp;B"),
        ("og:image", "a.png"),
        ("og:image", "b.png"),
        ("article:tag", "é"),
        ("x", "y"),
    ]
    markup = "<html><head>" + "".join(f'<meta property="{name}" content="{value}">' for name, value in pairs)
    [expected] = extruct.extract(markup, syntaxes=["opengraph"])["opengraph"]
    found, _ = structured.open_graph(LexborHTMLParser(markup))
    assert [(name, value) for name in found for value in found[name]] == expected["properties"]


@pytest.mark.parametrize(
    "markup",
    ["<head><meta name=og:title content=a>", "<head></head><body><p><meta property=og:title content=a>"],
)
def test_open_graph_forgives_common_mistakes_that_extruct_does_not(markup):
    assert structured.open_graph(LexborHTMLParser(markup)) == ({"og:title": ["a"]}, False)
    assert extruct.extract(markup, syntaxes=["opengraph"])["opengraph"] == []


def test_open_graph_has_a_limit():
    found, _ = structured.open_graph(LexborHTMLParser(f"<meta property=og:a content={'x' * 988}>" * 100))
    assert len(found["og:a"]) == structured.MAX_OPEN_GRAPH_CHARS // 1000


OVER_A_LIMIT = COSTLY | {
    "many elements": "<p itemscope>" + "<i itemprop=a></i>" * structured.MAX_ELEMENTS,
    "Open Graph": f"<meta property=og:a content={'x' * 70_000}>",
    "JSON-LD": f'<script type="application/ld+json">{{"name": "{"x" * 300_000}"}}</script>',
}


@pytest.mark.parametrize("name", ["none", *OVER_A_LIMIT])
def test_a_page_says_when_a_limit_cut_its_structured_data(host, name):
    url = host.put("/", OVER_A_LIMIT.get(name, PRODUCT), "text/html")
    with crawl(url, structured_data=True, follow_links=False, allow_private_hosts=True, delay=0) as run:
        [document] = run
    expected = (None, None) if name == "none" else (True, 1)
    assert (
        document.to_json().get("structured_data_cut"),
        run.result.notes.get(Note.STRUCTURED_DATA_CUT),
    ) == expected
