"""Inputs that broke other crawlers, each on the in-memory and on the durable engine."""

import gzip
import hashlib
import itertools
import random
import string
import time
import zlib
from datetime import UTC, datetime, timedelta
from email.utils import format_datetime

import pytest

from crawlerd.sandbox.server import Reply
from crawlerd.site import Budget, Config, Depth, Fetcher
from tests.support import gaps, other_site, page, pages_requested

HTML = {"Content-Type": "text/html"}
DISALLOWED = "skipped: disallowed by robots.txt"


def robots(host, rules, content_type="text/plain"):
    host.put("/robots.txt", rules if isinstance(rules, bytes) else f"User-agent: *\n{rules}\n", content_type)


def redirect(host, path, location, status=302, **headers):
    host.routes[path] = lambda request: Reply(status, headers={"Location": location, **headers})


def urlset(host, *paths):
    return "<urlset>" + "".join(f"<url><loc>{host.url}{path}</loc></url>" for path in paths) + "</urlset>"


def test_a_bom_before_robots_is_dropped(crawl, host):
    robots(host, b"\xef\xbb\xbfUser-agent: *\nDisallow: /\n")
    assert crawl(page(host, "/")).result.reasons == {DISALLOWED: 1}
    assert pages_requested(host) == []


@pytest.mark.parametrize(
    ("body", "counts"), [(b"<h1>Home</h1>", {"fetched": 1}), ("Disallow: /", {"skipped": 1})]
)
def test_robots_is_parsed_whatever_its_type(crawl, host, body, counts):
    robots(host, body, "text/html")
    assert crawl(page(host, "/")).counts == counts


@pytest.mark.parametrize("loops", [False, True])
def test_robots_behind_redirects_applies_to_the_first_origin(crawl, host, loops):
    hops = ["/robots.txt", "/1", "/2", "/3", "/4", "/robots.txt" if loops else f"{other_site(host, 2)}/rules"]
    for here, there in itertools.pairwise(hops):
        redirect(host, here, there)
    host.put("/rules", "User-agent: *\nDisallow: /x", "text/plain")
    crawled = crawl(page(host, "/x"), page(host, "/y"))
    assert crawled.counts == ({"skipped": 2} if loops else {"skipped": 1, "fetched": 1})
    assert "/x" not in host.requested()
    assert not loops or len(host.log) == 6


@pytest.mark.parametrize("status", [500, 503, 429, "hang", 401, 403, 404, 410])
def test_robots_that_is_unavailable_allows_nothing_and_absent_everything(crawl, host, status):
    host.routes["/robots.txt"] = (
        host.hang if status == "hang" else lambda request: Reply(status, b"User-agent: *\nDisallow: /")
    )
    crawled = crawl(
        page(host, "/"), config={"max_retries": 0, "fetch_timeout": 0.3 if status == "hang" else 20}
    )
    if status in (401, 403, 404, 410):
        assert crawled.counts == {"fetched": 1}
    else:
        assert [reason[:31] for reason in crawled.result.reasons] == ["skipped: robots.txt unavailable"]
        assert pages_requested(host) == []


def test_a_robots_failure_is_remembered_for_a_minute_only(host):
    now, url = [datetime.now(UTC)], page(host, "/")
    fetcher = Fetcher(Config(allow_private_hosts=True, per_host_delay=0, max_retries=0), clock=lambda: now[0])
    host.routes["/robots.txt"] = lambda request: host.routes.clear() or Reply(500)
    assert [fetcher.fetch(url).reason for _ in range(2)] == ["robots.txt unavailable"] * 2
    now[0] += timedelta(seconds=60)
    assert fetcher.fetch(url).outcome == "fetched"


def test_an_endless_robots_file_is_read_up_to_its_limit(crawl, host):
    def endless(request):
        start = b"User-agent: *\n" + b"#" * 400 * 1024 + b"\nDisallow: /a\n"
        yield b"HTTP/1.1 200 OK\r\n\r\n" + start.ljust(500 * 1024 - 12, b"#") + b"\nDisallow: /cut-off\n"
        while True:
            yield b"Disallow: /b\n" * 1000

    host.routes["/robots.txt"] = endless
    assert list(crawl(page(host, "/a"), page(host, "/b")).documents) == ["/b"]


@pytest.mark.parametrize(
    ("rules", "least"),
    [
        ("Crawl-delay: 1.5", 1.5),
        ("Crawl-delay: 0.01", 0.25),
        ("Crawl-delay: soon", 0.25),
        ("Allow: /\nUser-agent: other\nCrawl-delay: 30", 0.25),
    ],
)
def test_crawl_delay_only_lengthens_the_gap(crawl, host, rules, least):
    robots(host, rules)
    crawled = crawl(
        page(host, "/a"), page(host, "/b"), config={"per_host_delay": 0.25}, budget=Budget(duration=25)
    )
    assert crawled.counts == {"fetched": 2}
    assert min(gaps(host)) >= least


def test_a_crawl_delay_of_a_day_holds_no_worker(crawl, host):
    host.routes["/robots.txt"] = lambda r: (
        Reply(200, b"User-agent: *\nCrawl-delay: 86400") if r.address == "127.0.0.1" else Reply(404)
    )
    crawled = crawl(
        page(host, "/a"), other_site(host, 2) + "/a", config={"concurrency": 1}, budget=Budget(duration=3)
    )
    assert (crawled.counts, crawled.result.stopped_by) == ({"fetched": 1}, "max_duration")
    assert [request.address for request in host.log if request.path == "/a"] == ["127.0.0.2"]


def test_wildcards_cover_the_query(crawl, host):
    robots(host, "Disallow: /*sort=\nDisallow: /end$")
    seeds = [page(host, path) for path in ("/?sort=up", "/list?p=2&sort=up", "/end", "/sort/", "/end/more")]
    assert crawl(*seeds).result.reasons == {DISALLOWED: 3}
    assert sorted(pages_requested(host)) == ["/end/more", "/sort/"]


@pytest.mark.parametrize(
    ("path", "layers", "headers"),
    [
        ("/s.xml", 1, {}),
        ("/s.xml.gz", 0, {}),
        ("/s.xml.gz", 1, {"Content_Encoding": "gzip"}),
        ("/s.xml.gz", 2, {"Content_Encoding": "gzip"}),
    ],
)
def test_gzipped_sitemaps_are_known_by_their_bytes(crawl, host, path, layers, headers):
    body = urlset(host, "/a").encode()
    for _ in range(layers):
        body = gzip.compress(body)
    page(host, "/a")
    crawled = crawl(sitemaps=[host.put(path, body, "application/octet-stream", **headers)])
    assert (crawled.counts, crawled.result.enqueued, crawled.documents["/a"].source_hint) == (
        {"fetched": 1},
        1,
        "sitemap",
    )


def test_junk_before_a_sitemaps_declaration_is_passed_over(crawl, host):
    page(host, "/a")
    assert list(
        crawl(
            sitemaps=[host.put("/map.php", '\ufeff\n\n  <?xml version="1.0"?>' + urlset(host, "/a"))]
        ).documents
    ) == ["/a"]


def test_indexes_that_list_each_other_are_read_once(crawl, host):
    for name, listed in (("/one", ["/one", "/good", "/absent", "/two"]), ("/two", ["/one"])):
        host.put(
            name,
            "<sitemapindex>"
            + "".join(f"<sitemap><loc>{host.url}{p}</loc></sitemap>" for p in listed)
            + "</sitemapindex>",
        )
    host.put("/good", urlset(host, "/a"))
    page(host, "/a")
    crawled = crawl(sitemaps=["/one"])
    assert sorted(pages_requested(host)) == ["/a", "/absent", "/good", "/one", "/two"]
    assert (crawled.counts, crawled.result.stopped_by) == ({"fetched": 1}, "frontier_drained")
    assert crawled.documents["/a"].source_hint == "sitemap-index"


def test_a_text_sitemap_gives_only_its_urls(crawl, host):
    text = f"{page(host, '/a')}\r\n\r\nhello\r\n{page(host, '/b')}\r\n"
    assert crawl(sitemaps=[host.put("/s", text, "text/plain")]).result.enqueued == 2


def test_a_bare_ampersand_in_a_sitemap_is_kept(crawl, host):
    crawl(sitemaps=[host.put("/s", urlset(host, "/a", "/p?a=1&b=2", "/q?a=1&amp;b=2"))])
    assert sorted(pages_requested(host)) == ["/a", "/p?a=1&b=2", "/q?a=1&b=2", "/s"]


@pytest.mark.parametrize(
    ("start", "text", "content_type", "expected"),
    [
        (b"\xef\xbb\xbf", "é".encode(), "text/html; charset=windows-1251", "é"),
        (b"<meta charset=gbk>", b"\xd6\xd0", "text/html", "中"),
        (b"", b"\x93a\x94", "text/html; charset=iso-8859-1", "“a”"),
        (b"", b"caf\xe9", "text/html", "café"),
    ],
)
def test_text_is_stored_as_utf8_whatever_its_encoding(crawl, host, start, text, content_type, expected):
    raw = start + b"<a href=/x>" + text + b"</a>"
    document = crawl(host.put("/", raw, content_type), depth=0).documents["/"]
    assert document.links[0].text == expected
    assert document.body.endswith(f"{expected}</a>".encode())
    assert (document.raw_hash, document.content_hash) == tuple(
        hashlib.sha256(b).hexdigest() for b in (raw, document.body)
    )


@pytest.mark.parametrize(("base", "link"), [("/en/", "/en/guide"), ("javascript:", "/blog/guide")])
def test_the_first_usable_base_counts(crawl, host, base, link):
    crawl(page(host, "/blog/post", "guide", text=f'<base href="{base}"><base href="/second/">'))
    assert pages_requested(host) == ["/blog/post", link]


def test_endless_links_end_at_the_depth(crawl, host):
    def trap(request):
        link = f"/cal?y={int(request.target[7:]) + 1}" if request.path == "/cal" else "more/"
        return Reply(200, f'<a href="{link}"></a>'.encode(), HTML) if request.path != "/robots.txt" else None

    host.intercept = trap
    crawled = crawl("/cal?y=0", "/t/", depth=Depth.DEEP, config={"concurrency": 1})
    assert (crawled.counts, crawled.result.stopped_by) == ({"fetched": 10}, "frontier_drained")
    assert [each.depth for each in crawled.documents.values()] == [0, 0, 1, 1, 2, 2, 3, 3, 4, 4]


def test_a_redirect_loop_fails_after_six_requests(crawl, host):
    redirect(host, "/a", "/b")
    redirect(host, "/b", "/a")
    assert crawl("/a").counts == {"failed": 1}
    assert (len(pages_requested(host)), crawl.store.stats().documents) == (6, 0)


def test_a_redirect_that_waits_for_its_cookie(crawl, host):
    again = Reply(302, headers={"Location": "/a", "Set-Cookie": "k=v; Path=/"})
    host.routes["/a"] = lambda r: (
        Reply(200, b"<a href=/b></a>", HTML) if r.headers.get("cookie") == "k=v" else again
    )
    assert crawl("/a", config={"per_host_delay": 0.1}).documents["/a"].redirect_chain == [host.url + "/a"]
    assert (host.log[-1].path, host.log[-1].headers.get("cookie")) == ("/b", "k=v")
    assert min(gaps(host)) >= 0.1


@pytest.mark.parametrize("site", [1, 2])
def test_a_redirect_to_a_forbidden_path_is_not_requested(crawl, host, site):
    rules = Reply(200, b"User-agent: *\nDisallow: /private")
    host.routes["/robots.txt"] = lambda request: rules if request.address == f"127.0.0.{site}" else Reply(404)
    redirect(host, "/a", f"{other_site(host, site)}/private")
    assert crawl("/a").result.reasons == {DISALLOWED: 1}
    assert pages_requested(host) == ["/a"]


@pytest.mark.parametrize(
    ("raw", "escaped"), [("\xc3\xa9", "%C3%A9"), ("\xe9", "%E9"), ("\xc3\xa0", "%C3%A0")]
)
def test_raw_bytes_in_location_are_escaped_as_they_came(crawl, host, raw, escaped):
    redirect(host, "/a", f"/caf{raw}")
    crawl("/a")
    assert pages_requested(host) == ["/a", f"/caf{escaped}"]


def test_a_redirect_without_location_fails(crawl, host):
    host.routes["/a"] = lambda request: Reply(301, b"<a href=/b>moved</a>", HTML)
    [error] = crawl("/a").result.errors
    assert (error.status, error.reason, error.error, pages_requested(host)) == (
        301,
        "redirect not followed",
        None,
        ["/a"],
    )


def bomb(start):
    packer = zlib.compressobj(wbits=31)
    head, block = (packer.compress(text) + packer.flush(zlib.Z_FULL_FLUSH) for text in (start, b" " * 2**20))
    return head + block * 1024


def test_gzip_bombs_are_cut_at_the_limit(crawl, host):
    host.put("/page", bomb(b"<a href=/never></a>"), "text/html", Content_Encoding="gzip")
    host.put("/map", bomb(urlset(host, "/page").encode()))
    document = crawl(sitemaps=["/map"], config={"max_response_bytes": 100_000}).documents["/page"]
    assert (document.body_truncated, document.size, pages_requested(host)) == (
        True,
        100_000,
        ["/map", "/page"],
    )
    exact = crawl(host.put("/exact", "x" * 1000, "text/plain"), config={"max_response_bytes": 1000})
    assert not exact.documents["/exact"].body_truncated


def test_dripping_and_endless_replies_end_at_the_deadline(crawl, host):
    def drip(start):
        yield start
        while not host.closed.wait(0.05):
            yield b"a"

    host.routes["/body"] = lambda request: drip(b"HTTP/1.1 200 OK\r\nContent-Type: text/html\r\n\r\n")
    host.routes["/headers"] = lambda request: drip(b"HTTP/1.1 200 OK\r\nX-Slow: ")
    host.routes["/audio"] = lambda request: drip(b"HTTP/1.1 200 OK\r\nContent-Type: audio/mpeg\r\n\r\n")
    page(host, "/fine")
    seeds = [other_site(host, n) + path for n, path in enumerate(("/body", "/headers", "/audio", "/fine"), 1)]
    crawled = crawl(*seeds, config={"fetch_timeout": 0.7, "max_retries": 0})
    assert crawled.counts == {"fetched": 1, "filtered": 1, "failed": 2}
    assert [(error.attempt, str(error.error)) for error in crawled.result.errors] == [(3, "timed out")] * 2
    assert (pages_requested(host).count("/body"), pages_requested(host).count("/audio")) == (3, 1)


@pytest.mark.parametrize(("header", "least"), [("2", 2), ("date", 2), ("1m0s", 0.25), ("-5", 0.25)])
def test_retry_after_pauses_the_site(crawl, host, header, least):
    def busy(request):
        del host.routes["/a"]
        in_three = format_datetime(datetime.now(UTC) + timedelta(seconds=3), usegmt=True)
        return Reply(429, headers={"Retry-After": in_three if header == "date" else header})

    host.routes["/a"] = busy
    seeds = [page(host, "/a"), *([page(host, "/b")] if least == 2 else [])]
    assert crawl(*seeds, config={"concurrency": 1}, budget=Budget(duration=30)).counts == {
        "fetched": len(seeds)
    }
    assert gaps(host)[1] >= least - 0.05


def test_an_absurd_retry_after_fails_at_once(crawl, host):
    host.routes["/a"] = lambda request: Reply(503, headers={"Retry-After": "9999999999"})
    crawled = crawl("/a")
    assert (crawled.counts, crawled.result.stopped_by, pages_requested(host)) == (
        {"failed": 1},
        "frontier_drained",
        ["/a"],
    )


def test_the_pause_is_capped_at_an_hour(host):
    host.routes["/a"] = lambda request: Reply(503, headers={"Retry-After": "9999999999"})
    fetcher = Fetcher(Config(allow_private_hosts=True))
    started = time.monotonic()
    fetcher.fetch(host.url + "/a")
    assert 3600 - (time.monotonic() - started) - 1 < fetcher.limiter.wait("127.0.0.1", fetcher.config) <= 3600


def test_nul_bytes_stay_in_bodies_and_out_of_text(crawl, host):
    markup = b'<title>a\0b</title><a href="/file.pdf">x\0y&#0;</a>'
    markup += b'<script type="application/ld+json">["\\u0000"]</script>'
    host.put("/file.pdf", b"%PDF\0\xff", "application/pdf")
    crawl(host.put("/", markup, "text/html"))
    stored, pdf = crawl.store.last(host.url + "/"), crawl.store.last(host.url + "/file.pdf")
    assert (stored.body, pdf.body, stored.json_ld) == (markup, b"%PDF\0\xff", [["\0"]])
    assert "\0" not in stored.title + stored.links[0].text


def test_long_links_are_stored_and_absurd_ones_dropped(crawl, host):
    long, absurd = (
        "/" + "".join(random.Random(1).choices(string.ascii_letters, k=n)) for n in (4000, 100_000)
    )
    page(host, long)
    page(host, "/plain")
    assert crawl(page(host, "/", long, absurd, "/plain")).counts == {"fetched": 3}
    assert crawl.store.last(host.url + long).url == host.url + long


@pytest.mark.parametrize("etag", ['W/"abc"', "abc"])
def test_a_recrawl_is_all_304s(crawl, host, etag):
    for here, there in (("/", "/a"), ("/a", "/b"), ("/b", "/")):
        page(host, here, there, ETag=etag)

    def lasting(crawled):
        return {
            path: (d.id, d.body, d.content_hash, d.etag, d.links) for path, d in crawled.documents.items()
        }

    first = crawl("/")
    for _ in range(2):
        host.log.clear()
        again = crawl("/")
        assert (again.counts, lasting(again)) == ({"not_modified": 3}, lasting(first))
        assert [(r.status, r.headers["if-none-match"]) for r in host.log if r.path != "/robots.txt"] == [
            (304, etag)
        ] * 3


def test_a_location_is_requested_as_it_came(crawl, host):
    host.intercept = lambda r: {
        "/news/%D0%BC": Reply(301, headers={"Location": "/news/%d0%bc"}),
        "/news/%d0%bc": Reply(200, b"news", HTML),
    }.get(r.target)
    assert list(crawl(page(host, "/", "/news/%D0%BC")).documents) == ["/", "/news/%D0%BC"]
    assert pages_requested(host) == ["/", "/news/%D0%BC", "/news/%d0%bc"]


def test_a_crawl_reaches_all_that_a_reader_would(crawl, host):
    frames = b"<!DOCTYPE html><frameset><frame src=/tea><frame src=/xhtml></frameset>"
    host.routes["/"] = lambda request: [b"HTTP/1.1 200 OK\r\nConnection: close\r\n\r\n" + frames]
    host.put("/tea", '<a href="/чай?q=чай">x</a>'.encode("cp1251"), "text/html; charset=windows-1251")
    host.put("/xhtml", '<html><script src="a.js"/><a href="/late">x</a></html>', "application/xhtml+xml")
    late = f"<script>{'x' * 3000}</script><meta charset=shift_jis><title>日本語</title>"
    late += '<script type="application/ld+json">{"a": "b\nc"}</script>'
    host.put("/late", late.encode("shift_jis"), "text/html")
    document = crawl("/").documents["/late"]
    assert (document.title, document.json_ld) == ("日本語", [{"a": "b\nc"}])
    assert sorted(pages_requested(host)) == [
        "/",
        "/%D1%87%D0%B0%D0%B9?q=%F7%E0%E9",
        "/late",
        "/tea",
        "/xhtml",
    ]


def test_a_refresh_in_noscript_does_not_widen_the_scope(crawl, host):
    refresh = f'<noscript><meta http-equiv=refresh content="0; url={other_site(host, 2)}/"></noscript>'
    crawl(page(host, "/", "/a", text=refresh), follow_refresh=True, widen_on_redirect=True)
    assert (pages_requested(host), {each.address for each in host.log}) == (["/", "/a"], {"127.0.0.1"})


def test_a_redirect_to_an_excluded_url_is_not_requested(crawl, host):
    redirect(host, "/orders", "/%6cogin?next=orders")
    assert crawl(page(host, "/", "/orders"), exclude=["/login"]).counts == {"fetched": 1, "skipped": 1}
    assert pages_requested(host) == ["/", "/orders"]


def test_session_ids_in_links_make_no_duplicates(crawl, host):
    sessions = itertools.count()

    def shop(request):
        session = next(sessions)
        suffix = "" if "cookie" in request.headers else f";jsessionid={session:032X}"
        links = "".join(f'<a href="/p{n}{suffix}">x</a>' for n in range(10))
        return Reply(200, links.encode(), HTML | {"Set-Cookie": f"JSESSIONID={session}; Path=/"})

    host.intercept = lambda request: None if request.path == "/robots.txt" else shop(request)
    assert crawl("/p0").counts == {"fetched": 10}
    assert ["cookie" in each.headers for each in host.log if each.path != "/robots.txt"] == [False] + [
        True
    ] * 9


def test_the_alternate_link_of_an_atom_entry_is_crawled(crawl, host):
    links = "".join(f'<link rel="{rel}" href="/{rel}"/>' for rel in ("replies", "edit", "alternate"))
    crawl(sitemaps=[host.put("/feed", f"<feed><entry>{links}</entry></feed>")])
    assert pages_requested(host) == ["/feed", "/alternate"]
