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


def test_01_a_bom_before_robots(crawl, host):
    robots(host, b"\xef\xbb\xbfUser-agent: *\nDisallow: /\n")
    assert crawl(page(host, "/")).result.reasons == {DISALLOWED: 1}
    assert pages_requested(host) == []


@pytest.mark.parametrize(
    ("body", "counts"), [(b"<h1>Home</h1>", {"fetched": 1}), ("Disallow: /", {"skipped": 1})]
)
def test_02_robots_served_as_html(crawl, host, body, counts):
    robots(host, body, "text/html")
    assert crawl(page(host, "/")).counts == counts


@pytest.mark.parametrize("loops", [False, True])
def test_03_robots_behind_redirects(crawl, host, loops):
    hops = ["/robots.txt", "/1", "/2", "/3", "/4", "/robots.txt" if loops else f"{other_site(host, 2)}/rules"]
    for here, there in itertools.pairwise(hops):
        redirect(host, here, there)
    host.put("/rules", "User-agent: *\nDisallow: /x", "text/plain")
    crawled = crawl(page(host, "/x"), page(host, "/y"))
    assert crawled.counts == ({"skipped": 2} if loops else {"skipped": 1, "fetched": 1})
    assert "/x" not in host.requested()
    assert not loops or len(host.log) == 6


@pytest.mark.parametrize("status", [500, 503, 429, "hang", 401, 403, 404, 410])
def test_04_robots_unavailable(crawl, host, status):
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


def test_04_the_failure_is_remembered_for_a_minute_only(host):
    now, url = [datetime.now(UTC)], page(host, "/")
    fetcher = Fetcher(Config(allow_private_hosts=True, per_host_delay=0, max_retries=0), clock=lambda: now[0])
    host.routes["/robots.txt"] = lambda request: host.routes.clear() or Reply(500)
    assert [fetcher.fetch(url).reason for _ in range(2)] == ["robots.txt unavailable"] * 2
    now[0] += timedelta(seconds=60)
    assert fetcher.fetch(url).outcome == "fetched"


def test_05_an_endless_robots_file(crawl, host):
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
def test_06_crawl_delay(crawl, host, rules, least):
    robots(host, rules)
    crawled = crawl(
        page(host, "/a"), page(host, "/b"), config={"per_host_delay": 0.25}, budget=Budget(duration=25)
    )
    assert crawled.counts == {"fetched": 2}
    assert min(gaps(host)) >= least


def test_06_a_crawl_delay_of_a_day_holds_no_worker(crawl, host):
    host.routes["/robots.txt"] = lambda r: (
        Reply(200, b"User-agent: *\nCrawl-delay: 86400") if r.address == "127.0.0.1" else Reply(404)
    )
    crawled = crawl(
        page(host, "/a"), other_site(host, 2) + "/a", config={"concurrency": 1}, budget=Budget(duration=3)
    )
    assert (crawled.counts, crawled.result.stopped_by) == ({"fetched": 1}, "max_duration")
    assert [request.address for request in host.log if request.path == "/a"] == ["127.0.0.2"]


def test_07_wildcards_cover_the_query(crawl, host):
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
def test_08_gzipped_sitemaps(crawl, host, path, layers, headers):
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


def test_09_junk_before_the_declaration(crawl, host):
    page(host, "/a")
    assert list(
        crawl(
            sitemaps=[host.put("/map.php", '\ufeff\n\n  <?xml version="1.0"?>' + urlset(host, "/a"))]
        ).documents
    ) == ["/a"]


def test_10_indexes_that_list_each_other(crawl, host):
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


def test_11_a_text_sitemap(crawl, host):
    text = f"{page(host, '/a')}\r\n\r\nhello\r\n{page(host, '/b')}\r\n"
    assert crawl(sitemaps=[host.put("/s", text, "text/plain")]).result.enqueued == 2


def test_12_a_bare_ampersand(crawl, host):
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
def test_13_encodings(crawl, host, start, text, content_type, expected):
    raw = start + b"<a href=/x>" + text + b"</a>"
    document = crawl(host.put("/", raw, content_type), depth=0).documents["/"]
    assert document.links[0].text == expected
    assert document.body.endswith(f"{expected}</a>".encode())
    assert (document.raw_hash, document.content_hash) == tuple(
        hashlib.sha256(b).hexdigest() for b in (raw, document.body)
    )


@pytest.mark.parametrize(("base", "link"), [("/en/", "/en/guide"), ("javascript:", "/blog/guide")])
def test_14_base_href(crawl, host, base, link):
    crawl(page(host, "/blog/post", "guide", text=f'<base href="{base}"><base href="/second/">'))
    assert pages_requested(host) == ["/blog/post", link]


def test_15_traps(crawl, host):
    def trap(request):
        link = f"/cal?y={int(request.target[7:]) + 1}" if request.path == "/cal" else "more/"
        return Reply(200, f'<a href="{link}"></a>'.encode(), HTML) if request.path != "/robots.txt" else None

    host.intercept = trap
    crawled = crawl("/cal?y=0", "/t/", depth=Depth.DEEP, config={"concurrency": 1})
    assert (crawled.counts, crawled.result.stopped_by) == ({"fetched": 10}, "frontier_drained")
    assert [each.depth for each in crawled.documents.values()] == [0, 0, 1, 1, 2, 2, 3, 3, 4, 4]


def test_16_a_redirect_loop(crawl, host):
    redirect(host, "/a", "/b")
    redirect(host, "/b", "/a")
    assert crawl("/a").counts == {"failed": 1}
    assert (len(pages_requested(host)), crawl.store.stats().documents) == (6, 0)


def test_16_a_redirect_that_waits_for_its_cookie(crawl, host):
    again = Reply(302, headers={"Location": "/a", "Set-Cookie": "k=v; Path=/"})
    host.routes["/a"] = lambda r: (
        Reply(200, b"<a href=/b></a>", HTML) if r.headers.get("cookie") == "k=v" else again
    )
    assert crawl("/a", config={"per_host_delay": 0.1}).documents["/a"].redirect_chain == [host.url + "/a"]
    assert (host.log[-1].path, host.log[-1].headers.get("cookie")) == ("/b", "k=v")
    assert min(gaps(host)) >= 0.1


@pytest.mark.parametrize("site", [1, 2])
def test_17_a_redirect_to_a_forbidden_path(crawl, host, site):
    rules = Reply(200, b"User-agent: *\nDisallow: /private")
    host.routes["/robots.txt"] = lambda request: rules if request.address == f"127.0.0.{site}" else Reply(404)
    redirect(host, "/a", f"{other_site(host, site)}/private")
    assert crawl("/a").result.reasons == {DISALLOWED: 1}
    assert pages_requested(host) == ["/a"]


@pytest.mark.parametrize(
    ("raw", "escaped"), [("\xc3\xa9", "%C3%A9"), ("\xe9", "%E9"), ("\xc3\xa0", "%C3%A0")]
)
def test_18_raw_bytes_in_location(crawl, host, raw, escaped):
    redirect(host, "/a", f"/caf{raw}")
    crawl("/a")
    assert pages_requested(host) == ["/a", f"/caf{escaped}"]


def test_19_a_redirect_without_location(crawl, host):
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


def test_20_gzip_bombs(crawl, host):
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


def test_21_dripping_and_endless_replies(crawl, host):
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
def test_22_retry_after(crawl, host, header, least):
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


def test_22_an_absurd_retry_after(crawl, host):
    host.routes["/a"] = lambda request: Reply(503, headers={"Retry-After": "9999999999"})
    crawled = crawl("/a")
    assert (crawled.counts, crawled.result.stopped_by, pages_requested(host)) == (
        {"failed": 1},
        "frontier_drained",
        ["/a"],
    )


def test_22_the_pause_is_capped_at_an_hour(host):
    host.routes["/a"] = lambda request: Reply(503, headers={"Retry-After": "9999999999"})
    fetcher = Fetcher(Config(allow_private_hosts=True))
    started = time.monotonic()
    fetcher.fetch(host.url + "/a")
    assert 3600 - (time.monotonic() - started) - 1 < fetcher.limiter.wait("127.0.0.1", fetcher.config) <= 3600


def test_23_nul_bytes(crawl, host):
    markup = b'<title>a\0b</title><a href="/file.pdf">x\0y&#0;</a>'
    markup += b'<script type="application/ld+json">["\\u0000"]</script>'
    host.put("/file.pdf", b"%PDF\0\xff", "application/pdf")
    crawl(host.put("/", markup, "text/html"))
    stored, pdf = crawl.store.last(host.url + "/"), crawl.store.last(host.url + "/file.pdf")
    assert (stored.body, pdf.body, stored.json_ld) == (markup, b"%PDF\0\xff", [["\0"]])
    assert "\0" not in stored.title + stored.links[0].text


def test_24_very_long_links(crawl, host):
    long, absurd = (
        "/" + "".join(random.Random(1).choices(string.ascii_letters, k=n)) for n in (4000, 100_000)
    )
    page(host, long)
    page(host, "/plain")
    assert crawl(page(host, "/", long, absurd, "/plain")).counts == {"fetched": 3}
    assert crawl.store.last(host.url + long).url == host.url + long


@pytest.mark.parametrize("etag", ['W/"abc"', "abc"])
def test_25_a_recrawl_is_all_304s(crawl, host, etag):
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
