"""`check_links`: what is broken, what could not be checked, and who links to it."""

import json
import socket
import subprocess
import sys
from collections import Counter, defaultdict
from pathlib import Path

import pytest

from crawlerd import site
from crawlerd.db.database import Database, Dsn
from crawlerd.sandbox.server import Reply
from crawlerd.site import Budget, Config
from crawlerd.site.report.link_check import has_fragment
from tests.support import Daemon, crawlerd, other_site, page, wait_for

LOCAL = ("--allow-private-hosts", "--delay", "0")


def states(crawled):
    return {link.url.split("/", 3)[3]: link.state for link in crawled.result.bad_links}


def test_every_kind_of_reference_is_checked_once_and_other_sites_are_not_followed(crawl, host):
    away = other_site(host, 2)
    host.put("/robots.txt", "User-agent: *\nDisallow: /private", "text/plain")
    host.routes["/members"] = lambda request: Reply(403)
    host.routes["/loop"] = lambda request: Reply(302, headers={"Location": "/loop"})
    host.routes["/moved"] = lambda request: Reply(301, headers={"Location": "/there"})
    host.put("/logo.png", b"png", "image/png")
    page(host, "/there", "/never", text="<p id=part>")
    page(host, "/a", "/gone", "/#nowhere", text="<h1 id=café></h1><a name=old></a>")
    loads = "<img src=/logo.png srcset='/big.png 2x'><script src=/app.js></script><link rel=stylesheet href=/s.css>"
    others = "<iframe src=/frame></iframe><a rel=nofollow href=/ad></a><a href=mailto:a@b></a>"
    links = [
        "/a#caf%C3%A9",
        "/a#old",
        "/a#top",
        "/a#lost",
        "/gone#x",
        "/private",
        "/members",
        "/loop",
        "/logo.png#x",
    ]
    page(host, "/", *links, f"{away}/moved#part", f"{away}/moved#other", text=loads + others)
    crawled = crawl("/", check_links=True, depth=None)

    broken = [
        "#nowhere",
        "a#lost",
        "ad",
        "app.js",
        "big.png",
        "frame",
        "gone",
        "loop",
        "moved#other",
        "s.css",
    ]
    assert states(crawled) == dict.fromkeys(broken, "broken") | {
        "private": "unchecked",
        "members": "unchecked",
    }
    [gone] = [link for link in crawled.result.bad_links if link.url.endswith("/gone")]
    assert (gone.linked_from, "404" in gone.cause) == ([host.url + "/", host.url + "/a"], True)
    asked = Counter(request.path for request in host.log)
    assert (asked["/never"], asked["/private"], asked["/moved"], asked["/app.js"]) == (0, 0, 1, 1)
    assert crawled.documents.keys() == {"/", "/a"}
    assert states(crawl("/", check_links=True, depth=None)) == states(
        crawled
    )  # now from captures that a 304 keeps


def test_links_are_checked_beyond_the_page_budget_and_not_if_excluded(crawl, host):
    page(host, "/", page(host, "/a", "/unseen"), "/gone", "/logout")
    crawl("/", depth=0)  # its capture has no targets, so it must not stand in
    crawled = crawl("/", check_links=True, budget=Budget(pages=1), exclude=["logout"])
    assert (states(crawled), crawled.counts, crawled.result.stopped_by) == (
        {"gone": "broken"},
        {"fetched": 1},
        "max_pages",
    )
    assert "/logout" not in host.requested()


def test_a_host_that_does_not_exist_is_broken_and_one_that_is_guarded_is_unchecked(host):
    def resolver(name):
        if name == "inside.example":
            return ["127.0.0.2"]
        raise socket.gaierror(socket.EAI_NONAME, "no such name")

    config = Config(private_hosts=["127.0.0.1"], per_host_delay=0)
    fetcher = site.Fetcher(config, client=config.http_client(resolver))
    seed = page(host, "/", "http://gone.example/", "http://inside.example/")
    result = site.Crawler(fetcher=fetcher).run(site.CrawlOptions(seeds=[seed], check_links=True))
    assert [(link.url, link.state) for link in result.bad_links] == [
        ("http://gone.example/", "broken"),
        ("http://inside.example/", "unchecked"),
    ]


@pytest.mark.parametrize(
    ("fragment", "is_found"),
    [
        ("a", True),
        ("A", False),
        ("TOP", True),
        ("%61", True),
        ("a:~:text=x", True),
        ("b:~:text=x", False),
        ("/route", True),
    ],
)
def test_which_fragments_a_page_has(fragment, is_found):
    assert has_fragment(frozenset("a"), fragment) == is_found


def test_the_command_and_the_api_report_the_same(host, dsn):
    seed = page(host, "/", "/gone")
    printed = crawlerd("crawl", seed, *LOCAL, "--check-links", expect=1).stdout
    assert f"Broken: 1 link\n  {host.url}/gone: upstream returned 404 gone\n    on {seed}" in printed
    done = crawlerd("crawl", seed, *LOCAL, "--check-links", "--durable", "--json", expect=1, DATABASE_URL=dsn)
    with Daemon(DATABASE_URL=dsn, CRAWLERD_WEB_PRIVATE_HOSTS="127.0.0.1") as daemon:
        run = "/v1/runs/" + daemon.post("/v1/runs", {"seeds": [seed], "check_links": True}).json()["run_id"]
        wait_for(lambda: daemon.get(run).json()["state"] == "finished")
        with Database(Dsn(dsn)) as database:  # The result is stored before anyone asks for it.
            wait_for(
                lambda: database.rows(
                    "SELECT 1 FROM crawlerd.bad_link WHERE run_id = %(id)s", {"id": run.rpartition("/")[2]}
                )
            )
        assert daemon.get(f"{run}/links").json()["bad_links"] == json.loads(done.stdout)["bad_links"] != []
    page(host, "/gone")
    crawlerd("crawl", seed, *LOCAL, "--check-links")


def test_the_python_manual_beside_lychee(host):
    root = Path("/usr/share/doc/python3.11/html")
    if not root.exists():
        pytest.skip(f"Debian's manual is not installed in {root}")

    def serve(request):
        file = root / request.path.lstrip("/")
        kind = "text/html" if file.suffix == ".html" else "application/octet-stream"
        return Reply(200, file.read_bytes(), {"Content-Type": kind}) if file.is_file() else None

    host.intercept = serve
    seed = f"{host.url}/index.html"
    # Neither tool may leave the test's own server.
    elsewhere = f"^(?!{host.url}/)"
    done = crawlerd(
        "crawl", seed, *LOCAL, "--max-pages", -1, "--check-links", "--exclude", elsewhere, "--json", expect=1
    )
    ours = {
        link["url"].removeprefix(host.url): link["linked_from"]
        for link in json.loads(done.stdout)["bad_links"]
    }

    lychee = [
        Path(sys.executable).with_name("lychee"),
        "--offline",
        "--include-fragments",
        "--format",
        "json",
    ]
    report = subprocess.run([*lychee, "--root-dir", root, f"{root}/**/*.html"], capture_output=True).stdout
    theirs = defaultdict(set)
    for file, errors in json.loads(report)["error_map"].items():
        for error in errors:
            target = error["url"].removeprefix(root.as_uri())
            # The one difference: lychee lists a missing page once for each of its fragments, and crawlerd once.
            if not (root / target.partition("#")[0].lstrip("/")).exists():
                target = target.partition("#")[0]
            theirs[target].add(file.replace(str(root), host.url))
    assert ours == {target: sorted(pages) for target, pages in theirs.items()}
    assert "/whatsnew/changelog.html" in ours and "/glossary.html#index-19" in ours
