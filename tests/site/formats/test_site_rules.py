import base64
import gzip
import re
from contextlib import suppress
from xml.sax.saxutils import escape

import pytest
from hypothesis import given
from hypothesis import strategies as st

from crawlerd import site
from crawlerd.site import Budget, Config, Document, Item, Robots
from crawlerd.site.fetch.pace import Pace, Turn
from crawlerd.site.formats import charsets, urls
from crawlerd.site.parse import html
from crawlerd.site.run.run_budget import RunBudget
from crawlerd.site.run.visit import Finding
from tests.support import cases


def test_robots_conformance():
    overrides = {case["id"]: case["allowed"] for case in cases("conformance/robots_overrides.jsonl")}
    standard = [case for case in cases("conformance/robots.jsonl") if case["type"] == "STANDARD"]
    wrong = [
        case["id"]
        for case in standard
        if Robots.parse(base64.b64decode(case["robots_b64"])).allows(case["agent"], case["url"])
        != overrides.get(case["id"], case["allowed"])
    ]
    assert (len(standard), wrong) == (378, [])


def test_url_conformance():
    def resolved(case):
        with suppress(site.InvalidUrl):
            return urls.resolve(case["input"], case["base"])

    every = cases("conformance/urls.jsonl")
    assert (len(every), [case["id"] for case in every if resolved(case) != case["href"]]) == (445, [])


def test_public_suffix_conformance():
    every = cases("conformance/public_suffix.jsonl")
    for case in every:
        # A host with no registrable domain is its own site.
        expected = case["registrable"].encode("idna").decode() if case["registrable"] else None
        own = ".".join(label.encode("idna").decode() for label in case["host"].lower().split("."))
        assert site.registrable_domain(case["host"]) == (expected or own), case
    assert len(every) == 77


def test_encoding_conformance():
    def detected(case):
        return charsets.declared(base64.b64decode(case["body_b64"]), "", is_html=True) or "windows-1252"

    every = cases("conformance/encodings.jsonl")
    assert len(every) > 75
    assert [case["id"] for case in every if detected(case) != case["encoding"]] == []


def test_sitemap_conformance():
    def read(case):
        with suppress(site.NotASitemap):
            sitemap = site.parse_sitemap(base64.b64decode(case["body_b64"]))
            return sitemap.kind, [entry.loc for entry in sitemap.pages + sitemap.sitemaps]
        return "invalid", []

    every = cases("conformance/sitemaps.jsonl")
    assert {c["id"]: read(c) for c in every} == {c["id"]: (c["kind"], c["urls"]) for c in every}
    assert len(every) == 25


@pytest.mark.parametrize(
    ("typed", "normal"),
    [
        ("HTTP://Site.Example:80", "http://site.example/"),
        ("https://site.example:443/a/./b/../C/?z=1&a=2#top", "https://site.example/a/C/?z=1&a=2"),
        ("https://site.example/%7eme/caf%c3%a9 x", "https://site.example/~me/caf%C3%A9%20x"),
        ("https://site.example:8443/a%2Fb//c", "https://site.example:8443/a%2Fb//c"),
        ("https://user:pw@Bücher.example/é?q=%7e", "https://xn--bcher-kva.example/%C3%A9?q=%7e"),
    ],
)
def test_normalisation(typed, normal):
    assert site.normalize_url(typed) == normal


@given(st.text("/%2eE41.?#&\\ é\0[]:@", max_size=12))
def test_normalising_twice_changes_nothing(rest):
    try:
        normal = site.normalize_url(f"http://a.example/{rest}")
    except site.InvalidUrl:
        assert "\0" in rest
    else:
        assert site.normalize_url(normal) == normal


def test_url_helpers():
    assert urls.duplicate_key("http://a/p?z=1&utm_source=x&a=2&a=1&ref") == "http://a/p?a=2&a=1&z=1"
    assert urls.duplicate_key("http://a/p?gclid=1") == "http://a/p"
    assert site.registrable_domain("WWW.Shop.Example.co.uk.:8080") == "example.co.uk"
    assert [site.registrable_domain(each) for each in ("10.0.0.1:80", "[::1]:80", "::1")] == [
        "10.0.0.1",
        "::1",
        "::1",
    ]
    assert site.is_same_site("http://a.example.org:81/", "b.example.org")
    assert not site.is_same_site("a.github.io", "b.github.io")
    assert site.public_url("HTTPS://Example.org") == "https://example.org/"
    for bad in (
        "ftp://a.example",
        "http:///x",
        "http://u:p@a.example/",
        "http://2130706433/",
        "http://x.localhost",
    ):
        with pytest.raises(site.InvalidUrl):
            site.public_url(bad)


@given(st.text("ab*/", max_size=6), st.booleans(), st.text("ab/", max_size=8))
def test_wildcards_match_as_a_regular_expression_would(pattern, anchored, path):
    robots = Robots.parse(f"User-agent: *\nDisallow: /{pattern}{'$' * anchored}".encode())
    assert robots.allows("x", f"/{path}") == (not re.match(pattern.replace("*", ".*") + "$" * anchored, path))


def test_a_pattern_that_would_make_a_backtracker_hang():
    assert Robots.parse(b"User-agent: *\nDisallow: /" + b"*a" * 4000 + b"*b$").allows("x", "/" + "a" * 8000)


def test_robots_groups_delays_and_dump():
    text = "User-agent: other\nCrawl-delay: 30\nUser-agent: *\nDisallow: /b\n\nAllow: /b/c\nSitemap: http://a/s\n"
    robots = Robots.parse(
        f"{text}User-agent: *\nDisallow: /a\nUser-agent: Me\nCrawl-delay: 1.5\nDisallow:".encode()
    )
    assert robots.rules("bot/1.0") == ["user-agent: *", "disallow: /a", "disallow: /b", "allow: /b/c"]
    assert [robots.crawl_delay(each) for each in ("bot", "other", "ME/2")] == [None, 30, 1.5]
    assert (robots.allows("me", "/a"), robots.sitemaps) == (True, ["http://a/s"])


MARKUP = [
    "<",
    ">",
    "</",
    "/>",
    "urlset",
    "url",
    "loc",
    "<!--",
    "-->",
    "<![CDATA[",
    "]]>",
    "&",
    "&#xD800;",
    "\0",
    " ",
    "a",
]
MARKUP += [
    "<a href=",
    "<meta ",
    "charset=",
    "'",
    "<base href=",
    "http://x/",
    "User-agent: *\n",
    "Allow: ",
    "%",
    "é",
]


@given(st.lists(st.sampled_from(MARKUP), max_size=25).map("".join), st.binary(max_size=5))
def test_no_parser_fails_on_junk(text, tail):
    raw = text.encode() + tail
    assert Robots.parse(raw).allows("x", "/robots.txt")
    with suppress(site.NotASitemap):
        assert all(entry.loc for entry in site.parse_sitemap(b"<urlset><url><loc>" + raw).pages)
    body = charsets.to_utf8(raw, charsets.detect(raw, "", is_html=True))
    for link in site.HtmlLinkExtractor().extract(body.decode(), "http://a.example/"):
        assert site.normalize_url(link.href) == link.href


@given(st.lists(st.text("a&<>/?=é", min_size=1, max_size=8), max_size=5), st.booleans())
def test_a_sitemap_gives_back_what_was_written(paths, packed):
    locs = [f"http://a/{path}" for path in paths]
    entries = "".join(f"<url><loc>\r\n{escape(loc)} </loc><priority>0.5</priority></url>" for loc in locs)
    raw = f"<urlset>{entries}</urlset>".encode()
    assert site.parse_sitemap(gzip.compress(raw) if packed else raw).pages == [
        (loc, None, None, 0.5) for loc in locs
    ]


def test_entities_are_never_expanded():
    raw = b'<!DOCTYPE u [<!ENTITY x SYSTEM "file:///etc/passwd">]><urlset><url><loc>http://a/&x;</loc></url></urlset>'
    assert [entry.loc for entry in site.parse_sitemap(raw).pages] == ["http://a/&x;"]


def described(markup, extractor=None):
    return html.describe(
        "http://a.example/dir/page?q=1", markup.encode(), "crawlerd", extractor or site.HtmlLinkExtractor(3)
    )


def test_links():
    markup = f"""<a href="#top">t</a><a href="mailto:x@y">m</a><a name=x></a><a href=" data.html#x" rel="NoOpener"> A
        <b>b</b></a><a href="data.html">again</a><a href="/ad" rel="sponsored nofollow">n</a>
        <a href="?q=2">{"é" * 300}</a><a href="//a.example:81/">port</a>"""
    assert described(markup).links == [
        ("http://a.example/dir/data.html", "A b", "noopener", True, False),
        ("http://a.example/dir/page?q=2", "é" * 100, "", True, False),
        ("http://a.example:81/", "port", "", False, False),
    ]
    wider = described(markup, site.HtmlLinkExtractor(3, include_nofollow=True))
    assert (wider.links[1].nofollow, wider.links_capped, described(markup).links_capped) == (
        True,
        True,
        False,
    )


def test_what_a_page_says_about_itself():
    document = described(
        """<html lang=de><title> A\n title</title><meta name=Description content="About"><link rel=canonical href=/c>
        <meta name=robots content="NOINDEX, noai"><meta name=otherbot content=nofollow><script src=app.js></script>
        <script type="application/ld+json">{"a": 1}</script><script type="application/ld+json">{broken</script>
        <meta http-equiv=refresh content="0; URL='next'"><div id=root></div>"""
    )
    assert (document.title, document.description, document.language) == ("A title", "About", "de")
    assert (document.canonical_url, document.refresh_url) == (
        "http://a.example/c",
        "http://a.example/dir/next",
    )
    assert (document.noindex, document.noai, document.nofollow) == (True, True, False)
    assert (document.json_ld, document.needs_javascript) == ([{"a": 1}], True)


@pytest.mark.parametrize(
    ("text", "values"),
    [
        ('{"a": "b\n\tc"}', [{"a": "b\n\tc"}]),
        ('{"a": [1, 2,], "b": "x,]",, }', [{"a": [1, 2], "b": "x,]"}]),
        ('//<![CDATA[\n{"a": "http://x/*y*/"} /* why */;\n//]]>', [{"a": "http://x/*y*/"}]),
        ('<!-- {"a": 1} -->', [{"a": 1}]),
        ('{"a": 1},\n{"b": 2}{"c": NaN}}', [{"a": 1}, {"b": 2}, {"c": None}]),
        (r"""{"a": "it\'s C:\dir \u00e9"}""", [{"a": "it's C:\\dir é"}]),
        ("""{@type: 'a "b"', ok: true}""", [{"@type": 'a "b"', "ok": True}]),
        ("{&quot;a&quot;: 1}", [{"a": 1}]),
        ("[" * 100_000, []),
        ("{broken", []),
    ],
    ids=lambda value: str(value)[:30],
)
def test_json_ld_is_read_despite_syntax_errors(text, values):
    assert described(f'<script type="application/ld+json">{text}</script>').json_ld == values


@pytest.mark.parametrize(
    ("markup", "target"),
    [
        ("<meta http-equiv=refresh content='0 /a'>", "/a"),
        ("""<meta http-equiv=refresh content="000.5, URL = /it's">""", "/it's"),
        ("""<meta http-equiv=refresh content="1;url='/a'b">""", "/a"),
        ("<meta http-equiv=refresh content='600; url=/a'>", ""),
        ("<meta http-equiv=refresh content='5'>", ""),
        ("<noscript><img><meta http-equiv=refresh content='0;/a'></noscript><a href=/b></a>", ""),
        ("<noscript><meta http-equiv=refresh content='0;//b.example/'></noscript>", ""),
        ("<noscript><meta http-equiv=refresh content='0;/a'></noscript>", "/a"),
        ("<noscript></noscript><meta http-equiv=refresh content='0;/a'><a href=/b></a>", "/a"),
    ],
)
def test_where_a_refresh_leads(markup, target):
    assert described(markup).refresh_url.removeprefix("http://a.example") == target


@pytest.mark.parametrize(
    ("url", "key"),
    [
        ("/p;JSESSIONID=1A.node2?a=1", "/p?a=1"),
        ("/p?PHPSESSID=1&a=1", "/p?a=1"),
        (f"/p?sid={'a1' * 16}", "/p"),
        (f"/(S({'a1' * 12}))/p", "/p"),
        ("/p;v=2?sid=17", "/p;v=2?sid=17"),
    ],
)
def test_a_session_id_is_no_part_of_the_duplicate_key(url, key):
    assert urls.duplicate_key(f"http://a{url}") == f"http://a{key}"


@pytest.mark.parametrize(
    ("entry", "locs"),
    [
        ('<link rel="edit" href="/e"/><link href="/a"/>', ["http://a/a"]),
        ('<link type="application/pdf" href="p"/><link type="text/html" href="h"/>', ["http://a/b/h"]),
        ('<source><link href="/feed"/></source><link xml:base="c/" href="d"/>', ["http://a/b/c/d"]),
        ('<link rel="enclosure" href="/e"/>', []),
    ],
)
def test_an_atom_entry_leads_to_its_own_page(entry, locs):
    feed = f'<feed xml:base="http://a/b/"><link href="/"/><entry>{entry}</entry></feed>'
    assert [each.loc for each in site.parse_sitemap(feed.encode()).pages] == locs


@pytest.mark.parametrize("codec", ["utf-8-sig", "utf-16"])
def test_sitemaps_and_robots_may_start_with_a_bom(codec):
    assert site.parse_sitemap("http://a/é".encode(codec)).pages[0].loc == "http://a/é"
    assert not Robots.parse("User-agent: *\nDisallow: /é".encode(codec)).allows("x", "/%C3%A9")


def test_a_sitemap_may_have_many_gzip_members_but_not_endless_ones():
    member = gzip.compress(b"http://a/\n")
    assert len(site.parse_sitemap(member * 80_000).pages) == 80_000
    with pytest.raises(site.NotASitemap, match="members"):
        site.parse_sitemap(member * 100_001)


def test_the_pace_slows_for_a_struggling_site_and_never_goes_below_the_delay():
    config, pace, seen = Config(per_host_delay=0.25), Pace(), []
    for turns in (
        [Turn(200, 0.05)] * 5,
        [Turn(200, 2.0)] * 5,
        [Turn(200, 0.05)] * 20,
        [Turn(429)] * 5,
        [Turn(200, 0.05)] * 20,
    ):
        for turn in turns:
            pace.start(0, config)
            pace.finish(0, config, turn)
        seen.append(pace.gap(config))
    assert seen[::2] == [0.25] * 3
    assert min(seen[1::2]) > 1


def test_the_token_bucket_with_an_injected_clock():
    now, starts = [0.0], []
    limiter = site.Limiter(lambda: now[0], lambda seconds: now.__setitem__(0, now[0] + seconds))
    for _ in range(5):
        with limiter.turn("a", Config(per_host_delay=0, host_rate=2, host_burst=2)):
            starts.append(now[0])
    assert starts == [0, 0, 0.5, 1, 1.5]


def test_budgets_are_tested_in_order():
    book, item = RunBudget(Budget(pages=1, bytes=1, duration=1), 1), Item("http://a/")
    assert [book.admit(item) for _ in range(2)] == [None, None]
    assert (book.tally.started, book.stop_reason(0, drained=False)) == (1, None)
    book.count(Finding(item, site.FetchResult(Document(url="u", size=5), site.Outcome.FETCHED)))
    budgets = (Budget(pages=1, bytes=1), Budget(bytes=1, duration=1), Budget(duration=1), Budget(pages=-1))
    reasons = [RunBudget(each, 1, book.tally).stop_reason(2, drained=True) for each in budgets]
    assert reasons == ["max_pages", "max_bytes", "max_duration", "frontier_drained"]


def test_config_reports_every_problem_and_answers_questions():
    with pytest.raises(site.ConfigError) as caught:
        Config(concurrency=0, per_host_delay=-1, user_agent="a\nb", denied_hosts="x")
    assert len(caught.value.problems) == 4
    config = Config.screen(denied_hosts=[".bad.example"])
    assert [config.allows_host(each) for each in ("a.bad.example:80", "notbad.example", "10.0.0.1")] == [
        False,
        True,
        False,
    ]
    assert (config.allows_content_type("TEXT/HTML; charset=x"), config.allows_content_type("")) == (
        True,
        False,
    )
    assert [(str(d), d.hops, d.suggested_pages) for d in map(site.Depth.parse, ("0", " ", "DEEP"))] == [
        ("screen", 0, 5),
        ("standard", 2, 60),
        ("deep", 4, 300),
    ]
