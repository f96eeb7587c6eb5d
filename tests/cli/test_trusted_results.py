"""Crawls that could lose pages, or pass for whole when they are not."""

import io
import json
import pickle
import re
import struct
import zipfile

import pytest

from crawlerd.sandbox.server import Reply
from crawlerd.site import Config, ConfigError, CrawlError, Fetcher, Outcome, crawl, read_cookies
from crawlerd.site.fetch.robots_cache import RobotsCache
from crawlerd.site.options import patterns
from tests.support import crawlerd, other_site, page, pages_requested

LOCAL = ("--allow-private-hosts", "--delay", "0")


def paths(*seeds, **options):
    return sorted(
        "/" + each.url.split("/", 3)[3]
        for each in crawl(*seeds, allow_private_hosts=True, delay=0, **options)
    )


def redirect(host, path, target, status=302):
    host.routes[path] = lambda request: Reply(status, headers={"Location": target})


def test_every_link_of_a_page_is_followed(host):
    page(host, "/", *(f"/{number}" for number in range(520)))
    page(host, "/519")
    assert paths(host.url, max_pages=-1) == ["/", "/519"]


def test_a_partial_crawl_leaves_the_old_file(host, tmp_path):
    page(host, "/", *(page(host, f"/{number}") for number in range(20)))
    arguments = ("crawl", host.url, *LOCAL, "-o", tmp_path / "pages.jsonl")
    crawlerd(*arguments)
    host.intercept = lambda request: Reply(500) if request.path[1:].isdigit() else None
    summary = crawlerd(*arguments, expect=1, CRAWLER_MAX_RETRIES=0).stdout
    assert "upstream returned 500" in summary
    assert f"The part is in {tmp_path}/pages.partial.jsonl" in summary
    assert {path.name: len(path.read_text().splitlines()) for path in tmp_path.iterdir()} == {
        "pages.jsonl": 21,
        "pages.partial.jsonl": 1,
    }


def test_an_error_in_a_callback_ends_the_run_and_an_async_one_is_refused(host):
    async def later(document):
        pass

    page(host, "/", page(host, "/next"))
    with pytest.raises(CrawlError) as raised:
        paths(host.url, on_document=lambda document: 1 / 0)
    result = pickle.loads(pickle.dumps(raised.value)).result
    assert (type(raised.value.__cause__), result.stopped_by, result.fetched) == (
        ZeroDivisionError,
        "callback_error",
        1,
    )
    with pytest.raises(ConfigError, match="async"):
        paths(host.url, on_document=later)
    with pytest.raises(CrawlError, match="plain function"):
        paths(host.url, on_document=lambda document: later(document))


def test_a_crawl_with_a_login_does_not_sign_out(host):
    exits = ["/logout", "/users/sign_out", "/index.php?action=logout"]
    page(host, "/", *exits, page(host, "/help/how-to-log-out"), text="<a href=/bye>Sign out</a>")
    login = {"headers": {"Cookie": "session=1"}}
    paths(host.url, check_links=True, **login)
    assert set(pages_requested(host)) == {"/", "/help/how-to-log-out", "/sitemap.xml"}
    paths(host.url, include=["logout"], **login)
    assert "/logout" in pages_requested(host)


def test_expect_stops_a_run_whose_login_is_lost(host):
    page(host, "/", "/a", text="<b id=me>Me</b>"), page(host, "/a", "/b", text="Please sign in")
    done = crawlerd("crawl", host.url, *LOCAL, "-H", "Cookie: a=1", "--expect", "#me", "--json", expect=1)
    assert json.loads(done.stdout).items() >= {"stopped_by": "login_lost", "fetched": 1}.items()


def test_a_redirect_out_of_the_scope_is_left_out_and_a_sign_in_site_does_not_join_it(host):
    page(host, "/", "/out"), page(host, "/there", "/further"), page(host, "/login", "/further")
    redirect(host, "/out", other_site(host, 2) + "/there")
    redirect(host, "/members", other_site(host, 2) + "/login")
    run = crawl(host.url, allow_private_hosts=True, delay=0)
    assert ([each.url for each in run], run.result.causes) == ([host.url + "/"], {"out_of_scope": 1})
    assert paths(host.url + "/members") == []
    assert "/further" not in pages_requested(host)


def test_a_refused_robots_file_binds_only_the_agent_that_was_refused(host):
    host.put("/robots.txt", "User-agent: *\nDisallow: /")
    host.intercept = lambda r: (
        Reply(403) if (r.path, r.headers["user-agent"]) == ("/robots.txt", "bad") else None
    )
    url, cache = page(host, "/"), RobotsCache()
    outcomes = [
        Fetcher(Config(user_agent=agent, allow_private_hosts=True), robots_cache=cache).fetch(url).outcome
        for agent in ("bad", "good")
    ]
    assert outcomes == [Outcome.FETCHED, Outcome.SKIPPED]


def test_output_options_work_or_are_refused(host, tmp_path):
    page(host, "/", text="<h1>One</h1><p>Two</p><div>Three</div>")
    assert (
        "cannot write .xlsx"
        in crawlerd("crawl", host.url, *LOCAL, "-o", tmp_path / "x.xlsx", expect=2).stderr
    )
    assert host.log == []
    both = crawlerd("crawl", host.url, *LOCAL, "--select", "h1", "--select", "p", "-o", "-")
    assert json.loads(both.stdout)["content"].split() == ["#", "One", "Two"]
    [document] = crawl(host.url, allow_private_hosts=True, content="text", select="div")
    assert document.content.strip() == "Three"


@pytest.mark.parametrize("flags", [("--max-host-pages", 10), ("--durable", "--max-pages", 10)])
def test_sitemaps_are_read_in_step_with_the_budget(host, dsn, flags):
    for number in range(20):
        host.put(f"/map{number}", "\n".join(f"{host.url}/{number}/{each}" for each in range(100)))
        page(host, f"/{number}/0")
    maps = "".join(f"<sitemap><loc>{host.url}/map{number}</loc></sitemap>" for number in range(20))
    host.put("/index", f"<sitemapindex>{maps}</sitemapindex>")
    crawlerd("crawl", "--sitemap", host.url + "/index", *LOCAL, *flags, DATABASE_URL=dsn)
    assert 1 <= sum(path.startswith("/map") for path in pages_requested(host)) <= 2


@pytest.mark.parametrize("seed", ["/jobs", "/jobs/"])
def test_a_prefix_is_the_seeds_own_folder(host, seed):
    page(host, "/jobs", page(host, "/jobs/baker"), page(host, "/jobs-fair"), page(host, "/about"))
    redirect(host, "/jobs/", "/jobs")
    assert paths(host.url + seed, scope="prefix") == ["/jobs", "/jobs/baker"]


def test_the_usual_sitemap_is_read_and_a_copy_of_a_folders_page_is_dropped(host):
    page(host, "/", "/guide", "/guide/", "/news", "/news/")
    page(host, "/guide"), page(host, "/guide/"), page(host, "/news", text="a"), page(host, "/news/", text="b")
    host.put("/sitemap.xml", f"<urlset><url><loc>{page(host, '/alone')}</loc></url></urlset>")
    assert [path.rstrip("/") for path in paths(host.url)] == ["", "/alone", "/guide", "/news", "/news"]
    page(host, "/sitemap.xml", text="<html>Not here")
    run = crawl(host.url, allow_private_hosts=True, delay=0)
    assert (len(list(run)), run.result.notes, run.result.causes) == (4, {}, {})


def test_a_cookie_file_with_a_bad_line_still_logs_in(tmp_path):
    lines = ["a.example\tFALSE\t/\tFALSE\t0\tcity\tZürich", "a.example\tFALSE\t/\tFALSE\t0\ta\tb\tc"]
    (tmp_path / "c").write_text("\n".join([*lines, "b.example\tFALSE\t/\tFALSE\t0\tsession\t1"]))
    assert [each.name for each in read_cookies(tmp_path / "c")] == ["session"]


@pytest.mark.parametrize("durable", [(), ("--durable",)])
def test_a_link_check_sees_every_link_or_fails(host, dsn, durable):
    def check(*flags, expect):
        done = crawlerd(
            "crawl",
            host.url,
            *LOCAL,
            "--check-links",
            "--json",
            *durable,
            *flags,
            expect=expect,
            DATABASE_URL=dsn,
        )
        return {
            each["url"].rpartition("/")[2]: each["state"] for each in json.loads(done.stdout)["bad_links"]
        }

    for number in range(6):
        redirect(host, f"/hop{number}", f"/hop{number + 1}")
    page(host, "/hop6"), page(host, "/509", "/missing", other_site(host, 2) + "/away")
    host.put("/a.css", "p { background: url(/gone.png) }", "text/css")
    links = [page(host, f"/{number}") for number in range(509)]
    page(host, "/", *links, "/509", "/hop0", text="<link rel=stylesheet href=/a.css>")
    assert check(expect=1) == {"missing": "broken", "gone.png": "broken", "away": "broken"}
    assert check("--internal-only", "--accept", "404", expect=0) == {}
    assert check("--max-pages", 5, "--accept", "404", expect=1) == {}


def test_an_archive_keeps_every_type_and_links_are_followed_through_other_types(host, tmp_path):
    page(host, "/", "/list", text="<img data-src=/late.png>"), page(host, "/list", "/a.zip")
    host.put("/a.zip", b"PK\0", "application/zip"), host.put("/late.png", b"\0", "image/png")
    assert paths(host.url, content_types=["application/*"]) == ["/a.zip"]
    crawlerd("crawl", host.url, *LOCAL, "--requisites", "-o", tmp_path / "a.wacz")
    package = zipfile.ZipFile(io.BytesIO(data := (tmp_path / "a.wacz").read_bytes()))
    assert all(name in package.read("indexes/index.cdx") for name in (b"/a.zip", b"/late.png"))
    for entry in package.infolist():  # ReplayWeb.page finds an entry's data by the central entry's lengths.
        assert struct.unpack_from("<H", data, entry.header_offset + 28) == (len(entry.extra),)


@pytest.mark.parametrize(
    "pattern", ["a{,2}b$", r"(a)\1", "(?i)AAB", "(?<!x)aab", r"aab\Z", r"^http://\w+/a+b"]
)
def test_joined_patterns_match_as_pythons_do(pattern):
    matches = patterns.any_of(["^never", pattern, "Z$"], linear=False)
    assert [matches(url) for url in ("http://h/aab", "http://h/z", "http://h/Z")] == [True, False, True]


def test_credentials_that_came_with_a_resume_are_needed_for_the_next(host, dsn):
    page(host, "/", *(page(host, f"/{number}") for number in range(5)))
    first = crawlerd("crawl", host.url, *LOCAL, "--durable", "--max-pages", 1, "--json", DATABASE_URL=dsn)
    resume = ("crawl", "--resume", json.loads(first.stdout)["run_id"], "--max-pages")
    crawlerd(*resume, 2, "--header", "X-Token: secret", DATABASE_URL=dsn)
    assert "give --header or --cookies again" in crawlerd(*resume, 3, expect=2, DATABASE_URL=dsn).stderr


def test_the_summary_names_the_status_that_ended_a_crawl(host):
    page(host, "/", *(f"/{number}" for number in range(40)))
    host.intercept = lambda request: Reply(500) if request.path[1:].isdigit() else None
    done = crawlerd("crawl", host.url, *LOCAL, "--concurrency", 2, expect=1, CRAWLER_MAX_RETRIES=0)
    assert re.search("gave up.*\nThe last failure was .*500", done.stdout), done.stdout
