"""Archives from the command, read by other people's tools. `.ci/run` installs those."""

import base64
import json
import os
import random
import re
import subprocess
from contextlib import contextmanager

import pytest
from selenium import webdriver

from crawlerd.sandbox.host import Host
from crawlerd.sandbox.server import Reply
from crawlerd.site.formats.urls import normalize_url
from crawlerd.site.output.surt import surt
from tests.site.output.test_archives import redirect, responses
from tests.support import ROOT, accepts, crawlerd, other_site, page, program, reserved_port, running, wait_for

LOCAL = ("--allow-private-hosts", "--delay", "0")
PIXEL = base64.b64decode("R0lGODlhAQABAIAAAAAAAP///yH5BAEAAAAALAAAAAABAAEAAAIBRAA7")
IMAGES = (
    "icon.gif plain.gif w_1,h_1.gif 2x.gif source.gif inline.gif css/back.gif css/set.gif far.gif framed.gif"
)


def tool(package, name):
    path = ROOT / ".venv" / package / "bin" / name
    if not path.exists():
        pytest.skip(f"{package} is not installed; .ci/run installs it")
    return path


@pytest.fixture
def blocking_proxy():
    """A proxy that answers 404 to everything, so that no tool can leave this machine."""
    with Host() as proxy:
        yield proxy.url


def proxy_environment(proxy):
    return os.environ | {"http_proxy": proxy, "https_proxy": proxy, "no_proxy": "localhost,127.0.0.1"}


@pytest.fixture
def seeds(host):
    """Two URLs that redirect to a page with every kind of requisite."""
    far = other_site(host, 2)
    for name in IMAGES.split():
        host.put(f"/{name}", PIXEL, "image/gif")
    host.put(
        "/css/main.css", '@import "more.css"; body{background:url(back.gif); font-family:Own}', "text/css"
    )
    more = (
        '@font-face{font-family:Own; src:url("/own.woff2?v=1&a=2")} h1{background:image-set(url(set.gif) 1x)}'
    )
    host.put("/css/more.css", more, "text/css")
    host.put("/own.woff2", b"wOF2", "font/woff2")
    host.put("/far.js", "document.title = 'ran'", "text/javascript")
    page(host, "/frame", text="<img src=framed.gif>")
    markup = f"""<!doctype html><html><head><title>Rye</title><link rel=icon href=/icon.gif>
        <link rel=stylesheet href=/css/main.css></head><body><script src="{far}/far.js"></script>
        <h1>Rye</h1><p style="background:url(/inline.gif)">Dark</p><iframe src=/frame></iframe>
        <img src=/plain.gif srcset="/w_1,h_1.gif 1x, /2x.gif 2x"><img src=/moved-1><img src=/moved-2>
        <picture><source srcset=/source.gif><img src=/plain.gif></picture>"""
    page(host, "/Home/", text=markup)
    for path, target in [("/", "/Home"), ("/Home", "/Home/"), ("/old", "/Home/")]:
        redirect(host, path, target, 301)
    for path in ("/moved-1", "/moved-2"):
        redirect(host, path, f"{far}/far.gif")
    return [f"{host.url}/", f"{host.url}/old"]


@contextmanager
def pywb(archive, proxy):
    """Yields the address of a server that replays the archive."""
    options, port = {"cwd": archive.parent, "env": proxy_environment(proxy)}, reserved_port()
    (archive.parent / "config.yaml").write_text("framed_replay: false\n")
    for words in (["init", "all"], ["add", "--unpack-wacz", "all", archive]):
        subprocess.run([tool("pywb", "wb-manager"), *words], check=True, capture_output=True, **options)
    with running(tool("pywb", "wayback"), "--bind", "127.0.0.1", "--port", port, **options):
        wait_for(lambda: accepts(port))
        yield f"127.0.0.1:{port}"


def browser_for(address, proxy):
    options = webdriver.ChromeOptions()
    options.binary_location = program("chromium")
    for flag in (
        "--headless",
        "--disable-dev-shm-usage",
        "--disable-background-networking",
        "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
        f"--proxy-server={proxy}",
        f"--proxy-bypass-list=<-loopback>;{address}",
    ):
        options.add_argument(flag)
    if os.geteuid() == 0:
        options.add_argument("--no-sandbox")
    options.set_capability("goog:loggingPrefs", {"performance": "ALL"})
    return webdriver.Chrome(options, webdriver.ChromeService(program("chromedriver")))


def statuses(browser, url, expected):
    """Loads a page, and returns the final status of each request once there is one for each expected name."""
    found = {}

    def has_all():
        for entry in browser.get_log("performance"):
            event = json.loads(entry["message"])["message"]
            if event["method"] == "Network.responseReceived":
                found[event["params"]["response"]["url"]] = event["params"]["response"]["status"]
        return set(found.values()) - {200} or all(any(name in each for each in found) for name in expected)

    browser.get(url)
    wait_for(has_all)
    return found


@pytest.mark.parametrize("name", ["site.warc.gz", "site.wacz"])
def test_every_request_of_a_replayed_page_answers_200(host, seeds, blocking_proxy, tmp_path, name):
    crawlerd("crawl", *seeds, *LOCAL, "--requisites", "-o", tmp_path / name)
    host.close()
    expected = (
        "main.css more.css own.woff2 far.js icon.gif w_1,h_1.gif source.gif inline.gif back.gif set.gif"
    )
    with pywb(tmp_path / name, blocking_proxy) as address, browser_for(address, blocking_proxy) as browser:
        browser.execute_cdp_cmd("Network.setCacheDisabled", {"cacheDisabled": True})
        for seed, names in zip(seeds, [f"{expected} far.gif framed.gif", "far.js"], strict=True):
            found = statuses(browser, f"http://{address}/all/{seed}", names.split())
            assert {url: status for url, status in found.items() if status != 200} == {}
            assert browser.title == "ran"
            assert browser.execute_script("return [...document.images].map(i => i.naturalWidth)") == [1] * 4


def serve_in_ranges(host, path, data):
    """The viewer reads a ZIP file from its end, with Range requests."""

    def serve(request):
        if not (asked := re.fullmatch(r"bytes=(\d*)-(\d*)", request.headers.get("range", ""))):
            return Reply(200, data, {"Accept-Ranges": "bytes", "Connection": "close"})
        start = int(asked[1]) if asked[1] else max(0, len(data) - int(asked[2]))
        part = data[start : int(asked[2]) + 1 if asked[1] and asked[2] else None]
        return Reply(206, part, {"Content-Range": f"bytes {start}-{start + len(part) - 1}/{len(data)}"})

    host.routes[path] = serve


def test_a_wacz_replays_in_replayweb_page(host, seeds, blocking_proxy, tmp_path):
    code = ROOT / ".venv" / "replaywebpage"
    if not (code / "ui.js").exists():
        pytest.skip("ReplayWeb.page is not installed; .ci/run installs it")
    crawlerd("crawl", *seeds, *LOCAL, "--requisites", "-o", tmp_path / "site.wacz")
    host.close()
    shown = """
        const inner = (root) => [...root.querySelectorAll("*")].flatMap((each) =>
            each.contentDocument ? [each.contentDocument, ...inner(each.contentDocument)]
            : each.shadowRoot ? inner(each.shadowRoot) : []);
        const page = inner(document).find((each) => each.querySelector("h1")?.textContent == "Rye");
        return page && [page.title, ...[...page.images].map((image) => image.naturalWidth)];"""
    with Host() as viewer, browser_for(viewer.url.removeprefix("http://"), blocking_proxy) as browser:
        viewer.put("/ui.js", (code / "ui.js").read_bytes(), "text/javascript")
        viewer.put("/replay/sw.js", (code / "sw.js").read_bytes(), "text/javascript")
        serve_in_ranges(viewer, "/site.wacz", (tmp_path / "site.wacz").read_bytes())
        embed = (
            f'<replay-web-page source="/site.wacz" url="{host.url}/Home/" style="height:500px;display:block">'
        )
        browser.get(viewer.put("/", f"<script src=/ui.js></script>{embed}", "text/html"))
        wait_for(lambda: browser.execute_script(shown) == ["ran", 1, 1, 1, 1])


def test_a_wacz_is_valid(seeds, blocking_proxy, tmp_path):
    command = [tool("wacz", "wacz"), "validate", "--file", tmp_path / "site.wacz"]
    crawlerd("crawl", *seeds, *LOCAL, "--requisites", "-o", tmp_path / "site.wacz")
    done = subprocess.run(command, capture_output=True, text=True, env=proxy_environment(blocking_proxy))
    assert (done.returncode, "Validation succeeded" in done.stdout) == (0, True), done.stdout + done.stderr


def test_a_durable_run_and_its_export_archive_every_redirect_and_list_the_page_once(seeds, dsn, tmp_path):
    paths = [tmp_path / name for name in ("crawl.warc", "export.warc", "export.jsonl")]
    done = crawlerd("crawl", *seeds, *LOCAL, "--durable", "--json", "-o", paths[0], DATABASE_URL=dsn)
    for path in paths[1:]:
        crawlerd("export", "--run", json.loads(done.stdout)["run_id"], "-o", path, DATABASE_URL=dsn)
    pages = [json.loads(line)["url"] for line in paths[2].read_text().splitlines()]
    assert [url.split("/", 3)[3] for url in pages] == ["Home/", "frame"]
    for path in paths[:2]:
        assert sorted(each[1] for each in responses(path.read_bytes())) == [200, 200, 301, 301, 301]


def test_index_keys_are_those_that_pywb_looks_up():
    rng = random.Random(5)
    hosts = [
        "example.org",
        "www.example.org:8080",
        "www2.a.example.org",
        "127.0.0.1",
        "[::1]:81",
        "bücher.example",
    ]
    pieces = [
        *"aB/?&=,;+é |[",
        "%20",
        "%2F",
        "%2541",
        "%23",
        "%26",
        "a=1",
        "a-b=2",
        f"&PHPSESSID={'a1' * 16}&",
    ]
    urls = [
        normalize_url(f"https://{rng.choice(hosts)}/{''.join(rng.choices(pieces, k=rng.randrange(8)))}")
        for _ in range(1000)
    ]
    urls = [url for url in urls if url.count("PHPSESSID") < 2]
    script = "import sys, surt\nfor url in sys.stdin: print(surt.surt(url.strip()))"
    keys = subprocess.check_output([tool("pywb", "python"), "-c", script], input="\n".join(urls), text=True)
    assert dict(zip(urls, map(surt, urls), strict=True)) == dict(zip(urls, keys.splitlines(), strict=True))
