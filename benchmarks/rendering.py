"""Rendering beside a bare Playwright loop, what `auto` costs a static site, and catalog sync meanwhile."""

import itertools
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import orjson

from benchmarks import edits
from benchmarks.harness import arguments, check, report, timed, wait_for
from benchmarks.versions import compared_with
from crawlerd.sandbox.host import Host
from tests.shop import serve_shop

BARE_LOOP = """
import shutil, sys
from playwright.sync_api import sync_playwright

with sync_playwright() as playwright:
    page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
    for url in sys.argv[2:]:
        page.goto(url, wait_until="commit" if sys.argv[1] else "networkidle")
        if sys.argv[1]:
            page.wait_for_selector(sys.argv[1], state="attached")
        assert "milled on stone" in page.content()
"""
LOCAL = ["--delay", 0, "--max-pages", -1, "--allow-private-hosts"]


def beside_playwright(versions, folder, pages, repeat):
    with Host() as host:
        titles = serve_shop(host, pages - 1)
        urls, output = [host.url + path for path in titles], folder / "shop.jsonl"
        for name, selector in (("until quiet", ""), ("until a selector matches", "main h1")):
            flags = ["--render", "always", *(["--wait-for", selector] if selector else [])]
            theirs = []
            for order in versions.rounds(repeat):
                theirs.append(timed(sys.executable, "-c", BARE_LOOP, selector, *urls).seconds)
                for version in order:
                    version.run(name, "crawl", host.url, *LOCAL, *flags, "-o", output)
                    read = {orjson.loads(line)["title"] for line in output.read_bytes().splitlines()}
                    check(read == set(titles.values()), "a route was not read")
            ours = versions.today.seconds[name]
            report(f"{pages} pages {name}, Playwright", theirs, "crawlerd", ours, "at least 0.8")


def auto_on_a_static_site(versions, folder, manual, repeat):
    with Host() as host:
        host.keeps_log = False
        for file in Path(manual).glob("*.html"):
            host.put(f"/{file.name}", file.read_bytes() + b"<script src=/counter.js></script>", "text/html")
        output = folder / "manual.jsonl"
        command = ["crawl", f"{host.url}/index.html", *LOCAL, "-o", output, "--render"]
        for order in versions.rounds(repeat):
            for mode, version in itertools.product(("never", "auto"), order):
                version.run(f"--render {mode}", *command, mode)
                check(b'"rendered_hash"' not in output.read_bytes(), "a static page was rendered")
        never, auto = (versions.today.seconds[f"--render {mode}"] for mode in ("never", "auto"))
        report("a static site with auto", auto, "without", never, "under 1.05")


def trigger_while_rendering(versions, repeat):
    """The daemon that syncs also renders, from before the first trigger until after the last."""
    with Host() as host:
        serve_shop(host, 2000)

        def start_rendering(daemon):
            rendered = {"render": "always", "wait_for": "main h1"}
            daemon.post(
                "/v1/runs", {"seeds": [host.url], "follow_links": True, "max_pages": 2000, **rendered}
            )
            wait_for(lambda: any(path.startswith("/api/flour") for path in host.requested()))

        settings = {"CRAWLER_ALLOW_PRIVATE_HOSTS": "true", "CRAWLER_PER_HOST_DELAY": "1ms"}
        edits.trigger_to_push(versions, repeat, start_rendering, settings)
        print(f"  {sum(path.startswith('/api/') for path in host.requested())} pages were rendered meanwhile")


def main():
    given = arguments(__doc__, pages=100, manual="/usr/share/doc/postgresql-doc-15/html", against="")
    with compared_with(given.against) as versions, TemporaryDirectory() as folder:
        beside_playwright(versions, Path(folder), given.pages, given.repeat)
        auto_on_a_static_site(versions, Path(folder), given.manual, 3 * given.repeat)
        trigger_while_rendering(versions, 5 * given.repeat)


if __name__ == "__main__":
    main()
