"""A run keeps what it fetched, and shares only what anyone could have fetched."""

import itertools
import time
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from crawlerd import site
from crawlerd.net.target import RequestTarget
from crawlerd.sandbox.host import Host
from crawlerd.sandbox.server import Reply
from crawlerd.site import Budget, Config, Cookie, Crawler, CrawlOptions
from crawlerd.site.durable import deletion, runs
from crawlerd.site.fetch.cookies import CookieJars
from crawlerd.site.options.plan import Plan
from crawlerd.site.postgres import PostgresFrontier, PostgresStore
from tests.site.conftest import stored_documents
from tests.support import crawlerd, other_site, page, pages_requested, wait_for

HTML = {"Content-Type": "text/html"}
QUICK = Config(allow_private_hosts=True, per_host_delay=0)
durable_only = pytest.mark.parametrize("engine", ["durable"], indirect=True)


@durable_only
def test_an_older_run_keeps_its_own_content(crawl, host):
    first = crawl(page(host, "/", text="one"))
    crawl(page(host, "/", text="two"))
    [kept] = stored_documents(crawl.database, first.result.run_id)
    assert (kept.text, crawl.store.last(host.url + "/").text) == ("one", "two")


def test_a_private_page_is_never_shared_and_a_public_one_never_stands_in_for_it(crawl, host):
    def one_etag(request):
        if request.headers.get("if-none-match") == "same":
            return Reply(304)
        return Reply(200, request.headers.get("authorization", "public").encode(), HTML | {"ETag": "same"})

    host.routes["/"] = one_etag
    users = ["alice", None, "bob", "alice", None]
    texts = [
        crawl("/", headers={"Authorization": user} if user else {}).documents["/"].text for user in users
    ]
    assert texts == ["alice", "public", "bob", "alice", "public"]
    assert (crawl.store.last(host.url + "/").text, host.log[-1].status) == ("public", 304)


def test_a_program_still_finds_the_private_pages_that_it_stored(host, dsn):
    options = CrawlOptions(seeds=[page(host, "/", text="mine")], headers={"Authorization": "x"})
    with PostgresStore(dsn) as postgres:
        for store in (site.MemoryStore(), postgres):
            [document] = Crawler(QUICK, store=store).crawl(options)
            assert (store.get(document.id).text, store.last(document.url)) == ("mine", None)


@pytest.mark.parametrize(("vary", "status"), [("Accept-Encoding", 304), ("User-Agent", 200), ("*", 200)])
def test_vary_decides_whether_a_capture_is_a_validator(crawl, host, vary, status):
    page(host, "/", Vary=vary)
    for agent in ("one", "two"):
        crawl("/", config={"user_agent": agent})
    assert host.log[-1].status == status


def test_a_page_that_varies_with_a_cookie_is_not_revalidated_without_it(crawl, host):
    page(host, "/a", Vary="Cookie")
    crawl(page(host, "/", "/a", Set_Cookie="lang=de"))
    crawl("/a")
    assert [(r.headers.get("cookie"), r.status) for r in host.log if r.path == "/a"] == [
        ("lang=de", 200),
        (None, 200),
    ]


@durable_only
def test_a_304_keeps_the_body_for_the_new_retention_and_stores_none(crawl, host):
    crawl(page(host, "/", text="body"), config={"retention": 3600})
    again = crawl("/", config={"retention": 72 * 3600})
    for table, column in (("document", "body_until"), ("capture", "body_until"), ("blob", "keep_until")):
        crawl.database.rows(f"UPDATE crawlerd.{table} SET {column} = {column} - interval '2 hours'")
    assert crawl.database.rows("SELECT keep_until > now() FROM crawlerd.blob") == [(True,)]
    [kept] = stored_documents(crawl.database, again.result.run_id)
    assert (kept.not_modified, kept.text, crawl.store.last(kept.url).text) == (True, "body", "body")


def capture_count(database):
    return len(database.rows("SELECT 1 FROM crawlerd.capture"))


def delete_run(database, run_id):
    database.transact(lambda db: deletion.delete_run(db, run_id))
    while database.transact(deletion.purge):
        continue


@durable_only
def test_a_urls_latest_capture_outlives_its_run_until_a_newer_one_replaces_it(crawl, host):
    url = page(host, "/", text="one")
    delete_run(crawl.database, crawl(url).result.run_id)
    assert (crawl.store.last(url).text, capture_count(crawl.database)) == ("one", 1)
    second = crawl(page(host, "/", text="two")).result.run_id
    assert (crawl.store.last(url).text, capture_count(crawl.database)) == ("two", 1)
    for text in (b"three", b"four"):
        crawl.store.save(site.Document(url=url, raw=text))
    assert (crawl.store.last(url).raw, capture_count(crawl.database)) == (b"four", 2)
    assert [each.text for each in stored_documents(crawl.database, second)] == ["two"]
    delete_run(crawl.database, second)
    assert capture_count(crawl.database) == 1


@durable_only
def test_a_run_that_takes_a_deleted_runs_id_does_not_get_its_captures(crawl, host):
    def run_as_nightly(text):
        plan = Plan(CrawlOptions(seeds=[page(host, "/", text=text)], run_id="nightly"), QUICK)
        crawl.database.transact(lambda db: runs.start_once(db, plan, ""))
        wait_for(lambda: runs.read(crawl.database, "nightly").state == "finished")
        return [each.text for each in stored_documents(crawl.database, "nightly")]

    assert run_as_nightly("one") == ["one"]
    delete_run(crawl.database, "nightly")
    assert (run_as_nightly("two"), capture_count(crawl.database)) == (["two"], 1)


def test_a_304_renews_the_body_in_a_programs_store(host, dsn):
    options = CrawlOptions(seeds=[page(host, "/", text="body")])
    with PostgresStore(dsn) as postgres:
        for store in (site.MemoryStore(), postgres):
            first = Crawler(replace(QUICK, retention=1.5), store=store)
            first.run(options)
            clock = store.save(site.Document(url="http://clock.example/", raw=b"x"), 1.5)
            Crawler(QUICK, store=store).run(options)
            wait_for(lambda store=store, clock=clock: store.get(clock).raw is None)
            assert store.last(host.url + "/").text == "body"


@durable_only
def test_a_blob_that_is_collected_under_a_304_has_its_page_fetched_again(crawl, host):
    crawl(page(host, "/", text="body"))

    def lose_the_blob(request):
        if "if-none-match" in request.headers:
            crawl.database.rows("DELETE FROM crawlerd.blob")
            crawl.database.rows("UPDATE crawlerd.document SET body_until = now()")

    host.intercept = lose_the_blob
    again = crawl("/")
    assert (again.counts, again.documents["/"].text) == ({"fetched": 1}, "body")


def test_no_sitemap_is_lost_between_two_workers_at_the_default_pace(dsn):
    with Host([f"127.0.0.{number}" for number in range(1, 121)]) as host:
        host.put("/robots.txt", "Sitemap: /map", "text/plain")
        host.routes["/map"] = lambda request: Reply(200, f"http://{request.headers['host']}/listed".encode())
        page(host, "/"), page(host, "/listed")
        seeds = [other_site(host, number) for number in range(1, 121)]
        done = crawlerd(
            "crawl", *seeds, "--allow-private-hosts", "--durable", "--workers", 2, DATABASE_URL=dsn
        )
    assert done.stdout.startswith("240 fetched")


def test_a_fetcher_that_only_delegates_makes_the_same_crawl(host):
    class Delegate:
        def fetch(self, request):
            return inner.fetch(request)

    inner = site.Fetcher(QUICK)
    host.put("/robots.txt", f"Sitemap: {host.put('/map', page(host, '/listed'))}", "text/plain")
    options = CrawlOptions(seeds=[page(host, "/")], robots_sitemaps=True)
    assert Crawler(QUICK, fetcher=Delegate()).run(options).fetched == 2


def index_of_sitemaps(host, files_at, count):
    def sitemap(request):
        urls = [f"{host.url}/page?{request.target[5:]}-{number}" for number in range(3)]
        return Reply(200, "\n".join(urls).encode().ljust(10_000))

    host.routes["/map"] = sitemap
    page(host, "/page")
    listed = "".join(f"<sitemap><loc>{files_at}/map?{number}</loc></sitemap>" for number in range(count))
    return host.put("/index", f"<sitemapindex>{listed}</sitemapindex>")


@pytest.mark.parametrize("files_at", [1, 2])
def test_sitemaps_are_not_read_once_the_page_budget_is_covered(crawl, host, files_at):
    index = index_of_sitemaps(host, other_site(host, files_at), 500)
    result = crawl(sitemaps=[index], budget=Budget(pages=5)).result
    read = sum(request.path == "/map" for request in host.log)
    assert (result.fetched, result.stopped_by, 2 <= read <= 12) == (5, "max_pages", True)
    assert result.bytes_retained >= 20_000


def test_sitemaps_count_as_bytes(crawl, host):
    index = index_of_sitemaps(host, host.url, 500)
    result = crawl(sitemaps=[index], exclude=["page"], budget=Budget(bytes=100_000)).result
    assert (result.stopped_by, len(host.log) < 25) == ("max_bytes", True)


def test_sitemaps_are_read_after_all_if_their_pages_were_passed_over(crawl, host):
    page(host, "/page")
    host.put("/a", "\n".join(f"{other_site(host, 3)}/page?{number}" for number in range(3)))
    host.put("/b", f"{other_site(host, 4)}/page")
    result = crawl(
        sitemaps=["/a", "/b"], budget=Budget(pages=2, host_pages=1), config={"concurrency": 1}
    ).result
    assert (result.fetched, result.stopped_by) == (2, "max_pages")


@pytest.fixture
def shared(host, dsn):
    with PostgresFrontier(dsn) as frontier:
        seed = page(host, "/", *(page(host, f"/{number}") for number in range(30)))
        yield Crawler(QUICK, frontier=frontier), CrawlOptions(seeds=[seed], run_id="shared")


def test_a_library_run_keeps_its_budget_with_urls_that_another_had_started(shared, database):
    crawler, options = shared
    crawler.run(replace(options, budget=Budget(pages=1)))
    database.rows("UPDATE crawlerd.frontier SET started = true WHERE url ~ '/[1-9]$'")
    result = crawler.run(replace(options, budget=Budget(pages=5, duration=60)))
    assert (result.fetched, result.stopped_by) == (5, "max_pages")


def test_a_cancelled_library_run_gives_back_all_that_it_held(shared, database):
    crawler, options = shared
    run = crawler.crawl(options)
    documents = iter(run)
    taken = list(itertools.islice(documents, 10))
    run.cancel()
    waiting = "SELECT ready_at <= now() AND NOT started FROM crawlerd.frontier WHERE NOT done"
    assert database.rows(waiting) == [(True,)] * (31 - len(taken))
    assert list(documents) == []


@durable_only
def test_cookies_are_erased_when_a_run_ends_during_a_redirect(crawl, host):
    host.routes["/"] = lambda request: Reply(302, headers={"Location": "/b", "Set-Cookie": "session=s3cret"})
    plan = Plan(CrawlOptions(seeds=[host.url]), replace(QUICK, per_host_delay=600, respect_robots=False))
    crawl.database.transact(lambda db: runs.start(db, plan))

    def holders():
        tables = ("cookie_jar", "frontier", "crawl_run", "result", "capture")
        return [
            t
            for t in tables
            if crawl.database.rows(f"SELECT 1 FROM crawlerd.{t} AS t WHERE t::text ~ 's3cret'")
        ]

    assert wait_for(holders) == ["cookie_jar"]
    runs.cancel(crawl.database, plan.run_id)
    assert holders() == []


def members_area(host, *, renews):
    session, served = ["0"], itertools.count(1)

    def member(request):
        if request.headers.get("cookie") != f"session={session[0]}":
            return Reply(302, headers={"Location": f"/login?next={request.target}"})
        headers = dict(HTML)
        if (count := next(served)) % 3 == 0:
            session[0] = str(count)
            headers |= {"Set-Cookie": f"session={count}; Path=/; HttpOnly"} if renews else {}
        return Reply(200, "".join(f"<a href=/member?{number}></a>" for number in range(10)).encode(), headers)

    host.routes["/member"] = member
    page(host, "/login")


@pytest.mark.parametrize(
    "credentials",
    [
        {"headers": {"Cookie": "session=0"}},
        {"cookies": [Cookie("127.0.0.1", False, "/", False, 0, "session", "0")]},
    ],
)
def test_a_session_that_is_renewed_is_kept(crawl, host, credentials):
    members_area(host, renews=True)
    crawled = crawl("/member", **credentials)
    assert (len(crawled.documents), crawled.result.notes) == (11, {})
    assert not any(path.startswith("/login") for path in pages_requested(host))


def test_a_lost_login_is_warned_of(crawl, host):
    members_area(host, renews=False)
    notes = crawl("/member", headers={"Cookie": "session=0"}).result.notes
    assert notes == {f"URLs that ended at {host.url}/login, as happens when a login is lost": 8}


@pytest.mark.parametrize(
    ("header", "url", "is_sent"),
    [
        ("a=1", "https://www.shop.example/dir/x", True),
        ("a=1", "https://www.shop.example/other", False),
        ("a=1; Path=/", "https://img.shop.example/", False),
        ("a=1; path=/; DOMAIN=.Shop.example", "https://img.shop.example/", True),
        ("a=1; Path=/; Domain=example", "https://www.shop.example/", False),
        ("a=1; Path=/; Domain=img.shop.example", "https://img.shop.example/", False),
        ("a=1; Path=/; Secure", "http://www.shop.example/", False),
        ("a=1; Path=/; Max-Age=0", "https://www.shop.example/", False),
        ("a=1; Path=/; Expires=Thu, 01-Jan-1970 00:00:00 GMT", "https://www.shop.example/", False),
        ("a=1; Path=/; Max-Age=60; Expires=Thu, 01 Jan 1970 00:00:00 GMT", "https://www.shop.example/", True),
    ],
)
def test_where_a_cookie_goes(header, url, is_sent):
    jars = CookieJars()
    jars.receive(RequestTarget.parse("https://www.shop.example/dir/page"), [header], private=False)
    assert bool(jars.to_send(RequestTarget.parse(url), private=False)) == is_sent


def test_a_cookie_from_an_origin_with_credentials_goes_to_no_other():
    jars, home = CookieJars(), RequestTarget.parse("https://shop.example/")
    jars.receive(home, ["session=1; Domain=shop.example"], private=True)
    assert len(jars.to_send(home, private=True)) == 1
    assert jars.to_send(RequestTarget.parse("https://forum.shop.example/"), private=False) == []


PIECES = st.sampled_from(
    [";", "=", "a", "Max-Age", "Expires", "Domain", "Path", "-", "9" * 30, "x" * 3000, "é"]
)


@given(st.lists(st.lists(PIECES, max_size=8).map("".join), max_size=8))
def test_any_cookies_make_a_header_that_servers_accept(headers):
    jars, target = CookieJars(), RequestTarget.parse("https://shop.example/")
    jars.receive(target, headers, private=False)
    cookies = jars.to_send(target, private=False)
    assert sum(len(f"{each.name}={each.value}; ") for each in cookies) < 8000
    assert all(";" not in each.name + each.value and not 0 < each.expires < time.time() for each in cookies)
