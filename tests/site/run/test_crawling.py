"""Scope, budgets and options, on both engines."""

import pytest

from crawlerd.sandbox.server import Reply
from crawlerd.site import Budget, Cookie
from tests.support import other_site, page, pages_requested


def hub(host, count, sites=(1,)):
    for number in range(count):
        page(host, f"/{number}", text="x" * 100)
    return page(host, "/", *(f"{other_site(host, site)}/{n}" for n in range(count) for site in sites))


@pytest.mark.parametrize(
    ("pages", "stopped_by"), [(7, "max_pages"), (21, "max_pages"), (22, "frontier_drained")]
)
def test_the_page_budget_is_exact(crawl, host, pages, stopped_by):
    crawled = crawl(hub(host, 10, (1, 2)), scope="any", budget=Budget(pages=pages))
    assert (crawled.result.stopped_by, crawled.result.enqueued) == (stopped_by, 21)
    assert crawled.result.fetched == len(pages_requested(host)) == min(pages, 21)


def test_a_retry_reuses_its_slot_and_counts_once(crawl, host):
    answers = [Reply(500), Reply(200, b"ok", {"Content-Type": "text/plain"})]
    host.routes["/0"] = lambda request: answers.pop(0)
    crawled = crawl(hub(host, 5), budget=Budget(pages=3), config={"max_retries": 0})
    assert (crawled.counts, sorted(pages_requested(host))) == ({"fetched": 3}, ["/", "/0", "/0", "/1"])


def test_the_other_budgets(crawl, host):
    seed, one_by_one = hub(host, 10, (1, 2)), {"concurrency": 1}
    crawled = crawl(seed, scope="any", budget=Budget(host_pages=3))
    assert (crawled.counts, crawled.result.stopped_by) == ({"fetched": 6, "skipped": 15}, "frontier_drained")
    crawled = crawl(
        *(page(host, f"/b{n}", text="x" * 100) for n in range(9)), budget=Budget(bytes=250), config=one_by_one
    )
    assert (crawled.result.bytes_retained, crawled.result.stopped_by) == (300, "max_bytes")
    crawled = crawl(*(f"/absent{n}" for n in range(5)), budget=Budget(errors=2), config=one_by_one)
    assert crawled.counts == {"failed": 2, "skipped": 3}


def test_repeated_failures_stop_a_run(crawl, host):
    host.intercept = lambda request: None if request.path == "/robots.txt" else Reply(500)
    crawled = crawl(*(f"/{n}" for n in range(9)), config={"concurrency": 1, "max_retries": 0})
    assert crawled.result.stopped_by == "repeated_fetch_failures"
    assert len(pages_requested(host)) == 3


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, ["/docs/a", "/docs/b.pdf", "/other"]),
        ({"scope": "prefix"}, ["/docs/a", "/docs/b.pdf"]),
        ({"scope": "any"}, ["/away", "/docs/a", "/docs/b.pdf", "/other"]),
        ({"include": ["docs"], "exclude": [r"\.pdf$"]}, ["/docs/a"]),
        ({"scope": "any", "config": {"denied_hosts": ["127.0.0.2"]}}, ["/docs/a", "/docs/b.pdf", "/other"]),
        ({"follow_links": False}, []),
    ],
)
def test_scope_and_patterns(crawl, host, options, expected):
    crawl(
        page(host, "/docs/", "a", "a?utm_source=x", "b.pdf", "/other", f"{other_site(host, 2)}/away"),
        **options,
    )
    assert sorted(pages_requested(host)[1:]) == expected


@pytest.mark.parametrize("widen", [False, True])
def test_a_seeds_redirect_joins_the_scope_only_on_request(crawl, host, widen):
    host.routes["/old"] = lambda request: Reply(301, headers={"Location": f"{other_site(host, 2)}/new"})
    page(host, "/new", "/new", "/next")
    document = crawl("/old", widen_on_redirect=widen).documents["/new"]
    assert (document.requested_url, document.redirect_chain) == (host.url + "/old", [host.url + "/old"])
    assert pages_requested(host) == ["/old", "/new", *["/next"] * widen]


def test_meta_refresh_and_sitemaps_from_robots(crawl, host):
    host.put("/robots.txt", f"Sitemap: {host.url}/map", "text/plain")
    host.put("/map", f"{host.url}/listed\n{other_site(host, 2)}/elsewhere", "text/plain")
    seed = page(host, "/", text='<meta http-equiv=refresh content="0;url=/next">')
    crawl(seed)
    assert pages_requested(host) == ["/"]
    crawl(seed, follow_refresh=True, robots_sitemaps=True)
    assert sorted(pages_requested(host)[2:]) == ["/listed", "/map", "/next"]


def test_robots_directives(crawl, host):
    page(host, "/hidden", "/behind-noindex", X_Robots_Tag="otherbot: nofollow, crawlerd: noindex")
    page(host, "/closed", "/behind-nofollow", text="<meta name=robots content=nofollow>")
    crawled = crawl("/hidden", "/closed", config={"skip_noindex": True})
    assert list(crawled.documents) == ["/closed"]
    assert sorted(pages_requested(host)) == ["/behind-noindex", "/closed", "/hidden"]
    assert crawl("/hidden").documents["/hidden"].noindex


def test_credentials_go_to_the_seeds_origin_only(crawl, host):
    host.routes["/out"] = lambda request: Reply(302, headers={"Location": f"{other_site(host, 2)}/landing"})
    cookies = [Cookie(f"127.0.0.{n}", False, "/", False, 0, "session", "secret") for n in (1, 2)]
    crawl(page(host, "/", "/out"), headers={"authorization": "Bearer secret"}, cookies=cookies)
    sent = {r.path: [r.headers.get(name) for name in ("authorization", "cookie")] for r in host.log}
    assert sent["/"] == sent["/out"] == ["Bearer secret", "session=secret"]
    assert sent["/landing"] == sent["/robots.txt"] == [None, None]


def test_the_guard_covers_seeds_and_redirects(crawl, host):
    host.routes["/out"] = lambda request: Reply(302, headers={"Location": f"{other_site(host, 2)}/"})
    crawled = crawl("/out", other_site(host, 3), config={"private_hosts": ["127.0.0.1"]})
    assert crawled.counts == {"skipped": 2}
    assert {request.address for request in host.log} == {"127.0.0.1"}


def test_a_recrawl_marks_changes_and_fetches_links_that_were_never_taken(crawl, host):
    page(host, "/", "/same", "/edited", "/no-validator")
    for path in ("/same", "/edited", "/no-validator"):
        page(host, path)
    del host.files["/no-validator"].headers["ETag"]
    host.files["/no-validator"].headers["Last-Modified"] = "Sat, 01 Mar 2025 08:00:00 GMT"
    crawl("/", follow_links=False)
    assert len(crawl("/").documents) == 4
    page(host, "/edited", "/new")
    page(host, "/new")
    changes = {path: document.change for path, document in crawl("/").documents.items()}
    assert changes == dict.fromkeys(("/", "/same", "/no-validator"), "unchanged") | {
        "/edited": "changed",
        "/new": "new",
    }
    assert [r.headers.get("if-modified-since") for r in host.log if r.path == "/no-validator"][
        1
    ] == "Sat, 01 Mar 2025 08:00:00 GMT"


def test_one_slow_site_does_not_hold_up_another(crawl, host):
    hub(host, 30)
    host.intercept = lambda r: host.hang() if r.address == "127.0.0.2" and r.path != "/robots.txt" else None
    seeds = [f"{other_site(host, site)}/{n}" for site in (2, 1) for n in range(30)]
    crawled = crawl(*seeds, budget=Budget(bytes=3000), config={"fetch_timeout": 60})
    assert crawled.counts == {"fetched": 30}


def test_icons_and_scripts_do_not_hide_a_pages_links(crawl, host):
    clutter = (
        '<svg><path d="M0 0"/><circle r="1"/></svg>' * 2000
        + f"<script>{'for(i=0;i<n;i++)f(i);' * 3100}</script>"
    )
    page(host, "/", "/a", text=clutter)
    page(host, "/a", "/never", text="<div>" * 50_000)
    crawled = crawl("/")
    assert crawled.documents.keys() == {"/", "/a"}
    assert crawled.result.notes["pages with too much markup to read to the end"] == 1


@pytest.mark.parametrize("agent", ["bot2/1.0", "MJ12bot/1.4", "acme.bot", "mybot (+https://lab.example/bot)"])
def test_an_agents_own_group_is_found_whatever_its_name(crawl, host, agent):
    host.put("/robots.txt", f"User-agent: {agent.split('/')[0].split()[0]}\nDisallow: /", "text/plain")
    assert crawl("/", config={"user_agent": agent}).counts == {"skipped": 1}


def test_robots_that_expire_within_the_pace_do_not_loop(crawl, host):
    page(host, "/")
    assert crawl("/", config={"robots_ttl": 0, "per_host_delay": 0.2}).counts == {"fetched": 1}


def test_a_failed_refresh_of_robots_loses_no_page(crawl, host):
    answers = iter([404, 503])
    host.routes["/robots.txt"] = lambda request: Reply(next(answers, 404))
    page(host, "/", "/a")
    page(host, "/a")
    assert crawl("/", config={"robots_ttl": 0, "max_retries": 0}).counts == {"fetched": 2}


def test_a_meta_refresh_keeps_to_the_patterns_and_the_depth(crawl, host):
    for path, target in [
        ("/", "0;url=/logout"),
        ("/1", "0;url=/2"),
        ("/2", "0;url=/3"),
        ("/idle", "1800;url=/bye"),
    ]:
        page(host, path, text=f'<meta http-equiv="refresh" content="{target}">')
    crawl("/", "/1", "/idle", depth=0, exclude=["logout"], follow_refresh=True, widen_on_redirect=True)
    assert sorted(pages_requested(host)) == ["/", "/1", "/2", "/idle"]


def test_sitemaps_from_robots_do_not_hold_up_a_small_budget(crawl, host):
    host.put("/robots.txt", "".join(f"Sitemap: {host.url}/map{n}\n" for n in range(50)), "text/plain")
    page(host, "/", "/a")
    page(host, "/a")
    crawl("/", robots_sitemaps=True, budget=Budget(pages=2))
    assert pages_requested(host) == ["/", "/a"]


def test_credentials_do_not_go_to_a_sitemaps_origin(crawl, host):
    crawl("/", sitemaps=[other_site(host, 2) + "/map"], headers={"Authorization": "Bearer s"})
    assert {request.address for request in host.log if "authorization" in request.headers} == {"127.0.0.1"}


def test_a_fetch_without_links_keeps_the_stored_ones(crawl, host):
    page(host, "/", "/a")
    del host.files["/"].headers["ETag"]
    crawl("/", depth=0)
    crawl("/", follow_links=False)
    assert [link.href for link in crawl.store.last(host.url + "/").links] == [host.url + "/a"]
