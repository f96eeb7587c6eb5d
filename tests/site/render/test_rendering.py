"""Pages that need JavaScript, in the system's Chromium."""

import json
import os
import socket
import subprocess
import sys
from collections import Counter

import psutil
import pytest
from warcio.archiveiterator import ArchiveIterator

from crawlerd.sandbox.host import Host
from crawlerd.sandbox.server import Reply
from crawlerd.site import Budget, Config, Crawler, CrawlOptions, extract_content
from crawlerd.site.parse.html import describe
from crawlerd.site.render import isolation
from tests import shop
from tests.support import (
    COMMAND,
    Daemon,
    crawlerd,
    environment,
    gaps,
    other_site,
    page,
    program,
    running,
    wait_for,
)

WORDS = "Rye, spelt and wheat are milled here on stone, every day but Sunday, and sold by the bag. " * 2
LOCAL = ("--allow-private-hosts", "--delay", 0)


@pytest.fixture(autouse=True)
def chromium():
    return program("chromium")


@pytest.fixture
def titles(host):
    if not shop.VUE.exists():
        pytest.skip("Debian's libjs-vue is not installed")
    return shop.serve_shop(host)


def scripted(host, path, script, markup=""):
    return host.put(
        path, f"<title>served</title><p>{WORDS}</p>{markup}<script>{script}</script>", "text/html"
    )


def render(*seeds, config=None, **options):
    """Returns the documents by path, and the result, of a crawl in memory."""
    config = Config(**{"per_host_delay": 0, "private_hosts": ["127.0.0.0/8"], **(config or {})})
    crawling = Crawler(config).crawl(CrawlOptions(seeds=seeds, render="always", **options))
    return {"/" + each.url.split("/", 3)[3]: each for each in crawling}, crawling.result


def browsers_under(pid):
    return [each for each in psutil.Process(pid).children(recursive=True) if is_live_chromium(each)]


def is_live_chromium(process):
    try:
        return "chrom" in process.name() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False


@pytest.mark.parametrize(
    ("markup", "is_empty"),
    [
        (shop.SHELL, True),
        (f"<nav>{WORDS}</nav><div></div><footer>{WORDS}</footer><script></script>", True),
        (f"<div class=cookies>{WORDS}</div><div id=root>Loading</div><script></script>", True),
        (f"<body><noscript>{WORDS}</noscript><script>/* {WORDS} */</script>", True),
        (f"<div id=root><p>{WORDS}</div><script></script>", False),
        (f"<div id=app></div><p>{WORDS * 6}</p><script></script>", False),
        (f"<p>{WORDS}</p><script></script>", False),
        ("<p>Short, and without scripts.", False),
        ("<p>Short.<script type=application/ld+json>{}</script>", False),
    ],
)
def test_which_pages_look_empty(markup, is_empty):
    assert describe("https://mill.example/", markup.encode(), "bot", None).needs_javascript is is_empty


def test_every_route_of_an_application_is_found_and_read(crawl, engine, host, titles):
    crawled = crawl("/", render="auto")
    assert {path: each.title for path, each in crawled.documents.items()} == titles
    rye = crawled.documents["/flour/3"]
    assert rye.raw == shop.SHELL.encode()
    assert not rye.needs_javascript
    assert rye.json_ld == [{"@type": "Product", "name": "Flour 3"}]
    assert extract_content(rye).startswith("# Flour 3\n")
    asked = Counter(host.requested())
    assert [asked[path] for path in ("/vue.js", "/shop.js", "/shop.css", "/logo.png")] == [1, 1, 1, 0]
    assert min(gaps(host)) >= engine[1]


def test_an_unchanged_shell_with_new_data_is_a_changed_page(crawl, host, titles):
    options = {"render": "auto", "wait_for": "main h1", "follow_links": False}
    crawl("/flour/1", "/flour/2", **options)
    shop.describe(host, "/flour/1", "Spelt", ["/"])
    documents = crawl("/flour/1", "/flour/2", **options).documents
    assert (documents["/flour/1"].title, documents["/flour/1"].change) == ("Spelt", "changed")
    assert (documents["/flour/2"].title, documents["/flour/2"].change) == ("Flour 2", "unchanged")


@pytest.mark.parametrize("durable", [False, True])
def test_the_archive_holds_every_response(host, titles, tmp_path, dsn, durable):
    flags = ["--render", "always", "--wait-for", "main h1", "--depth", 0, *["--durable"] * durable]
    crawlerd("crawl", host.url, *LOCAL, *flags, "-o", tmp_path / "shop.warc", DATABASE_URL=dsn)
    with (tmp_path / "shop.warc").open("rb") as file:
        bodies = {
            record.rec_headers["WARC-Target-URI"].removeprefix(host.url): record.content_stream().read()
            for record in ArchiveIterator(file)
            if record.rec_type == "response"
        }
    paths = ("/", "/api/", "/vue.js", "/shop.js", "/shop.css")
    assert bodies == {path: host.files[path].body for path in paths}


def test_without_rendering_a_shell_is_marked(host, titles):
    done = crawlerd("crawl", host.url, *LOCAL, "-o", "-")
    assert json.loads(done.stdout)["needs_javascript"] is True
    assert "--render auto" in done.stderr


def test_auto_loads_nothing_of_the_browser_on_a_static_site(host):
    scripted(host, "/", "")
    check = f"""
import sys
from crawlerd.site import Config, Crawler, CrawlOptions
crawling = Crawler(Config(allow_private_hosts=True)).crawl(CrawlOptions(seeds=["{host.url}"], render="auto"))
print([each.rendered for each in crawling], [m for m in sys.modules if m.startswith(("playwright", "psutil"))])
"""
    assert subprocess.check_output([sys.executable, "-c", check], text=True) == "[None] []\n"


ESCAPES = """
const attempts = [
  () => fetch(FORBIDDEN + '/fetch', {mode: 'no-cors'}),
  () => fetch('/hop', {mode: 'no-cors'}),
  () => { const request = new XMLHttpRequest(); request.open('GET', FORBIDDEN + '/xhr', false); request.send(); },
  () => navigator.sendBeacon(FORBIDDEN + '/beacon', 'x'),
  () => new WebSocket(FORBIDDEN.replace('http', 'ws')),
  () => new EventSource(FORBIDDEN + '/events'),
  () => new WebTransport('https://' + UDP),
  () => import(FORBIDDEN + '/module.js'),
  () => new Worker('/worker.js'),
  () => new SharedWorker('/worker.js'),
  () => navigator.serviceWorker.register('/worker.js'),
  () => window.open(FORBIDDEN + '/popup'),
  () => fetch('file:///etc/passwd').then(() => { document.title = 'read a file'; }),
  () => Object.assign(document.createElement('a'), {href: FORBIDDEN + '/download', download: 'x'}).click(),
  async () => {
    const relay = {urls: 'turn:' + FORBIDDEN.slice(7) + '?transport=tcp', username: 'a', credential: 'b'};
    const peer = window.peer = new RTCPeerConnection({iceServers: [{urls: 'stun:' + UDP}, relay]});
    peer.createDataChannel('x');
    await peer.setLocalDescription();
  },
];
document.title = 'tried';
for (const attempt of attempts) (async () => attempt())().catch(() => {});
setTimeout(() => document.body.append(document.createElement('hr')), 1500);
"""


@pytest.mark.parametrize("has_namespaces", [True, False])
def test_a_page_cannot_reach_what_the_guard_forbids(host, has_namespaces, tmp_path, monkeypatch):
    if not has_namespaces:
        (tmp_path / "sitecustomize.py").write_text(
            f"import {isolation.__name__} as isolation\nisolation.leave_the_network = lambda: False\n"
        )
        monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    with socket.create_server(("127.0.0.9", 0)) as tcp, socket.socket(type=socket.SOCK_DGRAM) as udp:
        udp.bind(("127.0.0.9", 0))
        forbidden = f"http://127.0.0.9:{tcp.getsockname()[1]}"
        names = f"const FORBIDDEN = '{forbidden}', UDP = '127.0.0.9:{udp.getsockname()[1]}';"
        hints = ("preconnect", "prefetch", "preload", "stylesheet", "dns-prefetch")
        markup = "".join(f"<link rel={hint} as=script href={forbidden}/{hint}>" for hint in hints)
        markup += (
            f"<img src={forbidden}/i><iframe src={forbidden}/f></iframe><script src={forbidden}/s></script>"
        )
        markup += f'<script type=speculationrules>{{"prefetch": [{{"urls": ["{forbidden}/next"]}}]}}</script>'
        scripted(host, "/", names + ESCAPES, markup)
        worker = "fetch(FORBIDDEN, {mode: 'no-cors'}); new WebSocket(FORBIDDEN.replace('http', 'ws'));"
        host.put("/worker.js", names + worker, "text/javascript")
        host.routes["/hop"] = lambda _: Reply(302, b"", {"Location": f"{forbidden}/hopped"})
        documents, _ = render(
            host.url, config={"private_hosts": ["127.0.0.1"]}, wait_for="hr", requisites=True
        )
        assert documents["/"].title == "tried"
        assert {"/hop", "/worker.js"} <= set(host.requested())
        for listener, take in ((tcp, tcp.accept), (udp, lambda: udp.recv(100))):
            listener.setblocking(False)
            with pytest.raises(BlockingIOError):
                take()


def test_a_pages_requests_obey_robots_methods_and_the_rules_for_credentials(host):
    host.put("/robots.txt", "User-agent: *\nDisallow: /private", "text/plain")
    elsewhere = other_site(host, 2)
    host.put("/data", "{}", Access_Control_Allow_Origin="*")
    host.routes["/moved"] = lambda _: Reply(302, b"", {"Location": f"{elsewhere}/data?moved"})
    script = f"""
    const key = {{headers: {{'X-Key': 'public'}}}};
    Promise.allSettled([
      fetch('/private'), fetch('/order', {{method: 'POST', body: 'x'}}), fetch('/data?head', {{method: 'HEAD'}}),
      fetch('/data?own', key), fetch('{elsewhere}/data?other', key), fetch('/moved', key),
    ]).then(all => {{ document.title = all.map(each => each.status[0]).join(''); }});
    """
    documents, _ = render(scripted(host, "/", script), headers={"Authorization": "Bearer secret"})
    assert documents["/"].title == "rrffff"
    seen = {
        each.target: (each.method, each.headers.get("authorization"), each.headers.get("x-key"))
        for each in host.log
        if each.path not in ("/", "/robots.txt")
    }
    assert seen == {
        "/data?head": ("HEAD", "Bearer secret", None),
        "/data?own": ("GET", "Bearer secret", "public"),
        "/moved": ("GET", "Bearer secret", "public"),
        "/data?other": ("GET", None, "public"),
        "/data?moved": ("GET", None, None),
    }


def test_another_sites_pace_is_kept(host):
    script = f"for (const n of [1, 2, 3, 4]) fetch('{other_site(host, 2)}/data?' + n, {{mode: 'no-cors'}});"
    render(scripted(host, "/a", script), scripted(host, "/b", script), config={"per_host_delay": 0.1})
    assert len(gaps(host, "127.0.0.2")) == 8
    assert min(gaps(host, "127.0.0.2")) >= 0.1


def test_a_page_in_an_old_encoding_keeps_its_text(host):
    markup = f"<meta charset=windows-1251><p>{WORDS}<script>document.title = 'Мука'</script>"
    documents, _ = render(host.put("/", markup.encode("cp1251"), "text/html"))
    assert documents["/"].title == "Мука"


def test_a_page_that_misbehaves_affects_no_other(host):
    pages = [
        scripted(host, "/loop", "while (true) {}"),
        scripted(host, "/bomb", "const all = []; while (true) all.push(new Uint8Array(1e8).fill(1));"),
        scripted(
            host, "/restless", "document.title = 'ticks'; setInterval(() => document.body.append('.'), 20);"
        ),
        scripted(host, "/flood", "for (let n = 0; n < 300; n++) fetch('/data?' + n);"),
        scripted(host, "/huge", "document.body.append('x'.repeat(2e6));"),
        scripted(host, "/dialog", "alert('a'); confirm('b'); document.title = 'went on';"),
        scripted(host, "/good", "document.title = 'good';"),
    ]
    documents, result = render(*pages, config={"fetch_timeout": 6, "max_response_bytes": 1_000_000})
    assert {path: (each.title, each.rendering_cut) for path, each in documents.items()} == {
        "/restless": ("ticks", True),
        "/flood": ("served", True),
        "/dialog": ("went on", False),
        "/good": ("good", False),
    }
    causes = {each.url.removeprefix(host.url): str(each.error).partition(": ")[2] for each in result.errors}
    assert causes.keys() == {"/loop", "/bomb", "/huge"}
    assert causes["/loop"] == "its scripts do not end"
    assert causes["/huge"] == "the rendered page is larger than the size cap"
    assert sum(each.path == "/data" for each in host.log) <= 200


def test_a_browser_that_is_killed_fails_one_page(host):
    def kill_the_browser(_):
        for process in browsers_under(os.getpid()):
            if process.pid not in others:
                process.kill()
        return Reply(200, b"{}")

    others = {each.pid for each in browsers_under(os.getpid())}
    host.routes["/fatal"] = kill_the_browser
    pages = scripted(host, "/a", "fetch('/fatal')"), scripted(host, "/b", "document.title = 'good'")
    documents, result = render(*pages, config={"concurrency": 1})
    assert ([each.title for each in documents.values()], result.failed) == (["good"], 1)


def test_a_selector_that_never_matches_fails_the_page(host):
    documents, result = render(scripted(host, "/", ""), config={"fetch_timeout": 1}, wait_for="#absent")
    assert (documents, str(result.errors[0].error)) == (
        {},
        "it could not be rendered: nothing matched the selector to wait for",
    )


def test_the_byte_budget_counts_what_pages_load(host):
    host.put("/data", "x" * 100_000, "text/plain")
    script = "(async () => { for (let n = 0; n < 20; n++) await fetch('/data?' + n); })()"
    documents, result = render(scripted(host, "/", script), budget=Budget(bytes=250_000))
    assert sum(each.path == "/data" for each in host.log) == 3
    assert documents["/"].rendering_cut
    assert result.bytes_retained > 300_000


def run_over_rest(daemon, **request):
    reply = daemon.post("/v1/runs", request)
    assert reply.status == 202, reply.data
    return lambda: daemon.get(f"/v1/runs/{reply.json()['run_id']}").json()


def test_a_run_waits_for_a_node_with_a_browser_and_shares_nothing_with_the_next(host, dsn):
    script = "document.title = [localStorage.seen, document.cookie] + ''; localStorage.seen = document.cookie = 'a=1';"
    request = {"seeds": [scripted(host, "/", script)], "render": "always"}
    env = {"DATABASE_URL": dsn, "CRAWLER_ALLOW_PRIVATE_HOSTS": "true"}
    with Daemon(**env, CRAWLERD_WEB_BROWSER="/absent/chromium") as bare:
        first = run_over_rest(bare, **request)
        assert "/absent/chromium" in wait_for(lambda: first().get("waiting"))
        assert host.log == []
        with Daemon("--roles", "worker", **env) as able:
            wait_for(lambda: "finished_at" in first(), 60)
            second = run_over_rest(bare, **request)
            wait_for(lambda: "finished_at" in second(), 60)
            for run in (first(), second()):
                [line] = crawlerd("export", "--run", run["run_id"], "-o", "-", **env).stdout.splitlines()
                assert json.loads(line)["title"] == ","
            fetcher, browsers = psutil.Process(able.child("fetcher-0")), browsers_under(able.process.pid)
            if len(os.sched_getaffinity(0)) > 1 and len(fetcher.cpu_affinity()) == 1:
                assert not set(browsers[0].cpu_affinity()) & set(fetcher.cpu_affinity())
            fetcher.kill()
            wait_for(lambda: not any(map(is_live_chromium, browsers)))


def test_no_browser_outlives_a_command_that_is_killed(host):
    scripted(host, "/", "fetch('/started'); setTimeout(() => { while (true) {} }, 100);")
    with running(*COMMAND, "crawl", host.url, *LOCAL, "--render", "always", env=environment()) as command:
        wait_for(lambda: "/started" in host.requested(), 60)
        browsers = browsers_under(command.pid)
    assert browsers
    wait_for(lambda: not any(map(is_live_chromium, browsers)))


def test_a_missing_browser_is_named_with_the_way_to_install_it(dsn):
    env = {"CRAWLERD_WEB_BROWSER": "/absent/chromium", "DATABASE_URL": dsn}
    with Host() as host:
        refusal = crawlerd("crawl", page(host, "/"), *LOCAL, "--render", "auto", expect=2, **env).stderr
        assert host.log == []
    assert "apt-get install chromium" in refusal
    assert "FAILED  browser: webBrowser names /absent/chromium" in crawlerd("doctor", expect=1, **env).stdout
    assert "OK      browser: Chromium" in crawlerd("doctor", DATABASE_URL=dsn).stdout
