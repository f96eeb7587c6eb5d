"""Awkward replies and pages give the title and links that Chromium finds in them."""

import gzip
import os
import threading
import zlib

import pytest
from selenium import webdriver

from crawlerd.site import Config, Fetcher
from tests.support import program, wait_for

START = "<!DOCTYPE html><title>чай</title><a href='/a?q=чай'>один</a>"
PAGE = f"{START}</html>".encode()
LEGACY = START.encode("cp1251")
UTF8 = "Content-Type: text/html; charset=utf-8"
CHUNKED, GZIP = "Transfer-Encoding: chunked", "Content-Encoding: gzip"
PACKED = gzip.compress(PAGE)


def reply(body, *headers, status="HTTP/1.1 200 OK", end="\r\n"):
    return end.join([status, *headers, "Connection: close", "", ""]).encode("latin-1") + body


def html(markup):
    return reply(markup.encode(), UTF8)


def xhtml(markup):
    root = f'<?xml version="1.0"?><html xmlns="http://www.w3.org/1999/xhtml">{markup}</html>'
    return reply(root.encode(), "Content-Type: application/xhtml+xml")


def chunks(end):
    return b"".join(b"%x%b%b%b" % (len(part), end, part, end) for part in (PAGE[:20], PAGE[20:], b""))


REPLIES = {
    "HTTP/1.0 and bare LF": reply(PAGE, UTF8, status="HTTP/1.0 200 OK", end="\n"),
    "a lower-case status line": reply(PAGE, UTF8, status="http/1.1 200"),
    "a BOM before the status line": reply(PAGE, UTF8, status="\xef\xbb\xbfHTTP/1.1 200 OK"),
    "version 2": reply(PAGE, UTF8, status="HTTP/2 200"),
    "a length too small": reply(PAGE + b"<a href=/b>b</a>", UTF8, f"Content-Length: {len(PAGE)}"),
    "chunks with bare LF": reply(chunks(b"\n"), UTF8, CHUNKED),
    "junk after gzip": reply(PACKED + b"\n<!-- cached -->", UTF8, GZIP),
    "gzip without its trailer": reply(PACKED[:-8], UTF8, GZIP),
    "gzip without trailer or end tag": reply(gzip.compress(START.encode())[:-8], UTF8, GZIP),
    "gzip with a wrong checksum": reply(PACKED[:-8] + bytes(8), UTF8, GZIP),
    "raw deflate": reply(zlib.compress(PAGE, wbits=-15), UTF8, "Content-Encoding: deflate"),
    "an unknown coding": reply(PAGE, UTF8, "Content-Encoding: utf-8"),
    "no type": reply(b"\n <HTML><meta charset=utf-8>" + PAGE),
    "a type that says nothing": reply(PAGE, "Content-Type: unknown/unknown; charset=utf-8"),
    "any type": reply(b"<head><meta charset=utf-8>" + PAGE, "Content-Type: */*"),
    "two types": reply(PAGE, "Content-Type: text/plain; charset=koi8-r", UTF8),
    "a charset on the first of two": reply(LEGACY, "Content-Type: text/html;charset=cp1251, text/html"),
    "a quoted parameter": reply(LEGACY, 'Content-Type: TEXT/HTML;a=",;charset=gbk";Charset="cp1251"'),
    "a late meta": reply(
        b"<script>'<meta charset=gbk>%b'</script><meta charset=cp1251>%b" % (b"x" * 3000, LEGACY),
        "Content-Type: text/html",
    ),
    "a query outside the encoding": reply(
        b"<a href='?a=&#20013;&amp;b=\xe9 \x80#x'>x</a>", "Content-Type: text/html; charset=latin1"
    ),
    "a query in Shift_JIS": reply(
        "<a href=/表?表>x</a>".encode("sjis"), "Content-Type: text/html; charset=sjis"
    ),
    "UTF-16": reply(START.encode("utf-16"), "Content-Type: text/html"),
    "an SVG title": html("<svg><g><title>icon</title></g><a xlink:href=/s>s</a></svg><title>real</title>"),
    "an empty first title": html("<title></title><title>second</title>"),
    "a template": html(
        "<template><title>no</title><base href=/t/><a href=/no>n</a></template><a href=y>y</a>"
    ),
    "areas and frames": html("<a href=/a>a</a><map><area href=/b></map><iframe src=/c><a href=/no></iframe>"),
    "a frameset": html("<frameset><frame src=/a><frame src=b></frameset><noframes><a href=/no></noframes>"),
    "misnested anchors": html("<a href=/a>1<p>2<a href=' /b\n'>3<b>4</a><table><a href=/c>5<td>6</table>"),
    "XHTML's empty elements": xhtml(
        '<title/><script src="a.js"/><a href="/a"/><textarea/><a href="/b">b</a>'
    ),
    "XHTML's CDATA": xhtml('<title><![CDATA[a<b]]></title><![CDATA[><a href="/no">]]><a href="/a">a</a>'),
}
SEEN = """
const links = new Map();
for (const node of document.querySelectorAll("a[*|href], area[href], frame[src], iframe[src]")) {
  const url = new URL(node.src ?? node.href.baseVal ?? node.href, document.baseURI).href.split("#")[0];
  if (!links.has(url)) links.set(url, node.localName == "a" ? node.textContent.trim() : "");
}
return [document.title, [...links]];
"""


@pytest.fixture(scope="module")
def chromium():
    options = webdriver.ChromeOptions()
    options.binary_location = program("chromium")
    options.add_argument("--headless")
    options.add_argument("--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1")
    options.add_argument("--no-proxy-server")
    for feature in ("gpu", "quic", "background-networking", "component-update", "sync", "dev-shm-usage"):
        options.add_argument(f"--disable-{feature}")
    if os.geteuid() == 0:
        options.add_argument("--no-sandbox")
    options.page_load_strategy = "none"  # a page that breaks off never fires its load event
    with webdriver.Chrome(options, webdriver.ChromeService(program("chromedriver"))) as browser:
        yield browser


def fetch(url, **config):
    with Fetcher(Config(private_hosts=["127.0.0.0/8"], per_host_delay=0, **config)) as fetcher:
        return fetcher.fetch(url)


def run_once_loaded(chromium, url, script):
    loaded = "return document.URL == arguments[0] && document.readyState == 'complete'"
    wait_for(lambda: chromium.execute_script(loaded, url), 15)
    return chromium.execute_script(script)


def test_titles_and_links_are_those_that_chromium_finds(chromium, host):
    ours, theirs = {}, {}
    for number, (name, raw) in enumerate(REPLIES.items()):
        host.routes[f"/{number}"] = lambda request, raw=raw: [raw]
        document = fetch(url := f"{host.url}/{number}").document
        ours[name] = [document.title, [[link.href, link.text] for link in document.links or ()]]
        chromium.get(url)
        theirs[name] = run_once_loaded(chromium, url, SEEN)
    assert {name: (ours[name], theirs[name]) for name in REPLIES if ours[name] != theirs[name]} == {}


@pytest.mark.parametrize(
    "raw",
    [reply(PAGE, UTF8, "Content-Length: 999"), reply(chunks(b"\r\n")[:-5], UTF8, CHUNKED)],
    ids=["a length too large", "no last chunk"],
)
def test_a_whole_page_in_a_body_that_never_ends_is_read_as_chromium_shows_it(chromium, host, raw):
    is_shown = threading.Event()

    def stall(request):
        yield raw
        is_shown.wait(30)

    host.routes["/"] = stall
    chromium.get(url := host.url + "/")
    wait_for(
        lambda: chromium.execute_script("return document.URL == arguments[0] && document.links[0]?.text", url)
    )
    seen = chromium.execute_script(SEEN)
    is_shown.set()
    document = fetch(url).document
    assert [document.title, [[link.href, link.text] for link in document.links]] == seen
    assert (document.attempt, document.body_truncated) == (1, False)


def test_a_refresh_header_leads_where_it_leads_chromium(chromium, host):
    url = host.put("/", "<p>moved", "text/html", Refresh="0;URL='next?a=1'")
    target = host.put("/next?a=1", "<title>next</title>", "text/html")
    chromium.get(url)
    assert run_once_loaded(chromium, target, "return document.URL") == fetch(url).document.refresh_url


def test_a_page_that_breaks_off_is_retried_and_then_kept_as_truncated(host):
    host.routes["/"] = lambda request: [reply(START.encode(), UTF8, "Content-Length: 999")]
    document = fetch(host.url + "/", max_retries=1).document
    assert (document.attempt, document.body_truncated, len(document.links)) == (2, True, 1)


def test_any_other_body_that_breaks_off_fails(host):
    host.routes["/"] = lambda request: [
        reply(b"%PDF-", "Content-Type: application/pdf", "Content-Length: 999")
    ]
    assert fetch(host.url + "/", max_retries=0).outcome == "failed"


@pytest.mark.parametrize(
    ("body", "headers", "content_type"),
    [
        (b"%PDF-1.7\0", [], "application/pdf"),
        (b"<?xml version='1.0'?><a/>", [], "text/xml"),
        (b"<bold> words", [], "text/plain"),
        (PAGE, ["X-Content-Type-Options: nosniff"], "text/plain"),
        (PAGE, ["Content-Type: text/plain"], "text/plain"),
        (b"\x89PNG\r\n\x1a\n", [], ""),
    ],
)
def test_only_a_body_without_a_type_is_sniffed(host, body, headers, content_type):
    host.routes["/"] = lambda request: [reply(body, *headers)]
    assert fetch(host.url + "/").document.content_type == content_type
