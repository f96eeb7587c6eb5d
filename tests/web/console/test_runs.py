"""The console's pages of web runs. The tests share one daemon and one browser."""

import html
import json
import re
import socket
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlencode, urlsplit

import pytest
from falcon.testing import TestClient
from selenium.webdriver import ActionChains, Keys
from selenium.webdriver.common.by import By

from crawlerd.config.settings import Settings
from crawlerd.db.database import Database, Dsn
from crawlerd.metrics import Metrics
from crawlerd.sandbox.server import Reply
from crawlerd.site.durable import runs
from crawlerd.web.app import create_app
from crawlerd.web.context import Context
from tests.conftest import new_database
from tests.support import World, other_site, page, wait_for
from tests.web.console.test_console import open_browser

AS_BROWSER = {"Accept": "text/html", "Authorization": "Bearer secret"}
HOSTILE = (
    "<title>&lt;i&gt;Home</title><script>document.title='run'</script><img src=x><p>Fresh flour daily.</p>"
)
API_WORDS = "drained|upstream|404 gone|401 forbidden|not followed|max_pages<|seeds\\["


class Console:
    def __init__(self, daemon):
        self.daemon = daemon

    def get(self, path):
        return self.daemon.get(path, headers=AS_BROWSER)

    def post(self, path, **form):
        return self.daemon.post(path, urlencode(form), headers=AS_BROWSER)

    def text(self, path):
        reply = self.get(path)
        assert reply.status == 200
        return words_of(reply.data.decode())

    def href(self, path, label):
        found = re.search(f'href="([^"#]+)[^>]*>{re.escape(label)}<', self.get(path).data.decode())
        return html.unescape(found[1])

    def ended(self, reply):
        assert reply.status == 303
        path = reply.headers["Location"]
        wait_for(lambda: self.get(path.replace("/console", "/v1")).json()["state"] == "finished")
        return path

    def crawl(self, seeds, **form):
        return self.ended(self.post("/console/runs", seeds=seeds, **form))

    def why(self, run, url):
        return self.text(f"{run}/why?{urlencode({'url': url})}")

    def count(self):
        return len(self.get("/v1/runs?limit=1000").json()["runs"])


def words_of(markup):
    return " ".join(html.unescape(re.sub("<[^>]*>", " ", markup)).split())


def typed_seeds(markup):
    return html.unescape(re.search("<textarea[^>]*>\n(.*)</textarea>", markup, re.DOTALL)[1])


def many_urls(host):
    return "\n".join(f"{host.url}/a/rather/long/path/number/{number}" for number in range(300))


def redirect(host, path, target):
    host.routes[path] = lambda request: Reply(302, headers={"Location": target})


def node(database, folder):
    """A further node's routes, with no workers."""
    context = Context(Settings(api_key="secret"), database, Metrics(), folder)
    return TestClient(create_app(context), headers={"Host": "localhost", "Authorization": "Bearer secret"})


@pytest.fixture(scope="module")
def console(server_dsn, template, tmp_path_factory):
    with (
        new_database(server_dsn, template) as (_, dsn),
        Database(Dsn(dsn)) as database,
        World(database, tmp_path_factory.mktemp("runs")) as world,
    ):
        keys = {"webPrivateHosts": "127.0.0.0/8", "webPerHostDelay": "0s", "webMaxRetries": 0}
        yield Console(world.daemon(apiKey="secret", **keys))


@pytest.fixture(scope="module")
def shared_browser():
    with open_browser() as browser:
        yield browser


@pytest.fixture
def browser(shared_browser, console):
    shared_browser.get(f"{console.daemon.url}/console/runs")
    if shared_browser.find_elements(By.NAME, "key"):
        shared_browser.press("key", "secret")
    yield shared_browser
    errors = [each for each in shared_browser.get_log("browser") if each["level"] == "SEVERE"]
    assert [each for each in errors if each["source"] != "network"] == []


@pytest.fixture
def site(host):
    """A seed that redirects to another site, where a URL can meet each fate."""
    home = other_site(host, 2)
    host.put("/robots.txt", "User-agent: *\nDisallow: /private", "text/plain")
    redirect(host, "/", f"{home}/home")
    links = (
        "/gone",
        "/login",
        "/loop",
        "/to-private",
        "/to-missing",
        "/first",
        "/private",
        "/logo",
        "/end#no",
    )
    page(host, "/home", *links, text=HOSTILE + '<a rel=nofollow href="/shy">shy</a>')
    page(host, "/end", "/deep")
    host.put("/logo", b"GIF89a", "image/gif")
    host.routes["/login"] = lambda request: Reply(401)
    targets = {"/loop": "/loop", "/to-private": "/private/x", "/to-missing": "/missing"}
    for path, target in (targets | {"/first": "/second", "/second": "/last"}).items():
        redirect(host, path, target)
    page(host, "/last", "/hidden", X_Robots_Tag="nofollow")
    return home


def test_a_download_is_named_after_its_page_and_opens_in_the_right_encoding(console, host):
    markup = "<meta charset=windows-1251><title>Rye</title>Ржаной хлеб"
    host.put("/shop/rye", markup.encode("cp1251"), "text/html")
    download = console.get(
        console.href(console.href(console.crawl(f"{host.url}/shop/rye"), "Rye"), "Download")
    )
    assert download.data == markup.encode("utf-8-sig")
    assert download.headers["Content-Disposition"] == 'attachment; filename="rye.html"'


def test_a_page_is_read_as_text_and_downloaded_as_an_attachment(console, host, site):
    run = console.crawl(host.url)
    assert f"<i>Home {host.url}/ redirects to {site}/home fetched" in console.text(run)
    home = console.href(run, "&lt;i&gt;Home")
    body = host.files["/home"].body
    assert f"Size {len(body)} Bytes" in console.text(home)
    assert "Fresh flour daily." in console.text(home)
    assert "<script>" not in console.text(home)
    assert HOSTILE in console.text(console.href(home, "Source"))
    download = console.get(console.href(home, "Download"))
    assert download.data == body
    assert download.headers["Content-Type"].startswith("text/plain")
    assert download.headers["Content-Disposition"].startswith("attachment")
    assert download.headers["Content-Security-Policy"].startswith("sandbox")
    assert {console.get(f"{run}/pages/{place}").status for place in (0, 999, "9" * 30, "x")} == {404}
    for path in (home, f"{home}/download", f"{run}/export", f"{run}/links", f"{run}/why"):
        assert console.daemon.get(path).status == 401


def test_causes_and_broken_links_are_in_peoples_words(console, host, site):
    host.put("/robots.txt", f"User-agent: *\nDisallow: /private\nSitemap: {site}/map.xml", "text/plain")
    run = console.crawl(host.url, check_links="true")
    listed, links = console.text(run), console.text(console.href(run, "Broken links"))
    for text in (listed, links):
        assert f"/gone Not found (HTTP 404) linked from {site}/home" in text
        assert "/login It needs a login (HTTP 401)" in text
        assert "/loop Its redirects go in a loop" in text
    assert "/end#no the page has no element with that id" in links
    assert "unreadable sitemaps: 1" in listed
    assert not re.search(API_WORDS, listed + links + console.text("/console/runs"))
    assert (
        "upstream returned 404 gone" in console.get(run.replace("/console", "/v1") + "/links").data.decode()
    )


def test_a_url_is_explained_by_its_true_cause(console, host, site):
    run = console.crawl(host.url, depth="1", exclude="/left-out")
    for url, answer in [
        (f"{site}/private", "It was not collected. Forbidden by the site's robots.txt."),
        (f"{site}/private/x", "/to-private redirects to it. It was not collected. Forbidden by"),
        (f"{site}/private/unlinked", "never queued, and the site's robots.txt forbids it"),
        (f"{site}/missing", "/to-missing redirects to it. It was not collected. Not found (HTTP 404)."),
        (f"{site}/end".removeprefix("http://"), "It was fetched."),
        (f"{site}/end?utm_source=x", f"a duplicate of {site}/end. It was fetched."),
        (f"{site}/second", f"a redirect on the way from {site}/first to {site}/last"),
        (f"{site}/shy", "Links marked nofollow do not count"),
        (f"{site}/hidden", f"{site}/last links to it, but asks that none of its links be followed"),
        (f"{site}/deep", f"{site}/end links to it, but that page is at the run's limit of link hops (1)"),
        (f"{site}/logo", "does not keep (image/gif)"),
        (f"{site}/left-out", "patterns leave it out"),
        (f"{site}/orphan", "no link to it was found"),
        (f"{site}/end".replace("//", "//me:hunter2@"), "The name and password were left out"),
        ("elsewhere.example", "outside the run's scope"),
        ("not a url\0", "It cannot be fetched"),
    ]:
        assert answer in console.why(run, url)


def test_a_site_that_forbids_all_is_the_cause_even_once_its_rules_have_expired(console, host):
    host.put("/robots.txt", "User-agent: *\nDisallow: /", "text/plain")
    run = console.crawl(host.url)
    assert "robots.txt forbids it" in console.why(run, f"{host.url}/a")
    uncached = f"https://127.0.0.1:{host.port}/a"
    assert f"no links to follow. {host.url}/: Forbidden by" in console.why(run, uncached)


def test_a_run_that_got_nothing_looks_failed(console):
    with socket.socket() as closed:
        closed.bind(("127.0.0.9", 0))
        run = console.crawl(f"http://127.0.0.9:{closed.getsockname()[1]}/")
    markup = console.get(run).data.decode()
    assert re.search(
        r'"verdict bad">\s*<b>Failed: it collected nothing.*connection refused', markup, re.DOTALL
    )
    assert "<progress" not in markup
    assert "0 failed" not in markup
    newest = re.search('<li id="run-.*?</li>', console.get("/console/runs").data.decode(), re.DOTALL)[0]
    assert ('"badge bad">failed' in newest, "<progress" in newest) == (True, False)


def test_changes_are_listed_and_exported(console, host):
    page(host, "/", "/same", "/edited", "/dropped")
    for path in ("/same", "/edited", "/dropped"):
        page(host, path, text=path)
    console.crawl(host.url, name="shop")
    page(host, "/", "/same", "/edited")
    page(host, "/edited", text="anew")
    del host.files["/dropped"]
    run = console.crawl(host.url, name="shop")
    assert "/dropped Not found (HTTP 404) gone removed 1 URL" in console.text(console.href(run, "1 removed"))
    changed = console.text(console.href(run, "2 changed"))
    assert ("/edited" in changed, "/same" in changed) == (True, False)

    def exported(label):
        lines = console.get(console.href(run, label)).data.splitlines()
        return sorted(json.loads(line)["change"] for line in lines)

    assert exported("Export the changes") == ["changed", "changed", "removed"]
    assert exported("JSON Lines") == ["changed", "changed", "removed", "unchanged"]
    assert console.get(console.href(run, "WACZ")).data.startswith(b"PK")


def test_a_run_shows_its_options_and_goes_on_past_a_limit(console, host):
    page(host, "/", *(f"/{number}" for number in range(59)))
    for number in range(59):
        page(host, f"/{number}")
    run = console.crawl(host.url, max_pages="2", scope="host", max_duration="90m")
    text = console.text(run)
    assert "Stopped at its page limit, with 2 pages collected and 58 URLs left." in text
    assert re.search("Link hops any Scope host.* Most pages 2 Time limit 90m", text)
    for typed, problem in [("2", "has reached that already"), ("many", "expected a whole number")]:
        refused = console.post(f"{run}/go-on", max_pages=typed)
        assert (refused.status, problem in refused.data.decode()) == (400, True)
        assert f'value="{typed}"' in refused.data.decode()
    console.ended(console.post(f"{run}/go-on", max_pages="", max_duration=""))
    console.ended(console.post(f"{run}/go-on", max_pages="3"))
    text = console.text(run)
    assert re.search("Finished with 60 pages collected.*Most pages no limit.* 1 to 50 of 60 URLs", text)
    assert "Go on" not in text
    second = console.href(run, "Next")
    assert "51 to 60 of 60" in console.text(second)
    assert console.get(second).data.count(b'<li id="url-') == 10
    assert "1 to 50 of 60" in console.text(console.href(second, "Previous"))


def test_reading_an_overdue_run_leaves_ending_it_to_the_leader(database, tmp_path):
    client = node(database, tmp_path)
    path = client.post("/v1/runs", json={"seeds": ["https://example.org/"]}).headers["Location"]
    database.rows("UPDATE crawlerd.crawl_run SET deadline = now()")
    assert client.get(path).json["state"] == "running"
    database.transact(runs.end_overdue)
    assert client.get(path).json["stopped_by"] == "max_duration"


def test_a_crawl_request_ends_at_its_deadline_on_a_node_with_no_leader(database, tmp_path):
    body = {"seeds": ["https://example.org/"], "max_duration": "50ms"}
    assert node(database, tmp_path).post("/v1/crawl", json=body).json["stopped_by"] == "max_duration"


def test_a_run_that_its_time_ended_gets_new_time(console, host):
    host.routes["/"] = host.hang
    run = console.crawl(other_site(host, 3), max_duration="100ms")
    assert "Failed: it collected nothing within its time limit." in console.text(run)
    assert console.post(f"{run}/go-on", max_duration="1h").status == 303
    assert re.search("Running.*Time limit 1h", console.text(run))
    console.post(f"{run}/cancel")


def test_one_form_sent_to_two_nodes_at_once_starts_one_run(database, tmp_path):
    nodes = [node(database, tmp_path) for _ in range(2)]

    def ticket():
        return re.search('name="ticket" value="(\\w+)"', nodes[0].get("/console/runs").text)[1]

    def start(client, body):
        return client.post("/console/runs", body=body).headers["Location"]

    form = f"ticket={ticket()}&seeds=a.example"
    with ThreadPoolExecutor(4) as pool:
        assert len(set(pool.map(start, nodes * 2, [form] * 4))) == 1
    assert runs.count(database) == 1
    start(nodes[0], f"{form}&depth=1")
    start(nodes[0], f"ticket={ticket()}&seeds=a.example")
    assert runs.count(database) == 3


def test_runs_are_listed_with_a_total_and_a_way_back(database, tmp_path):
    client = node(database, tmp_path)
    for number in range(52):
        client.post("/console/runs", body=f"seeds=site{number}.example")
    last = client.get("/console/runs?page=9").text
    assert re.findall(r">https://site(\d+)", last) == ["1", "0"]
    assert "51 to 52 of 52 runs First Previous" in words_of(last)


@pytest.mark.parametrize(
    ("line", "problem"),
    [
        ("not a url", "Line 302, “not a url”, has a space."),
        ("ftp://x", "Line 302, “ftp://x”, is not a web address"),
        ("https://me:hunter2@shop.example/", "Line 302 has a name or password"),
        ("me:hunter2@shop.example", "Line 302 has a name or password"),
        ("</textarea><b>", "Line 302, “</textarea><b>”, is not a web address"),
    ],
)
def test_a_bad_line_is_named_and_all_that_was_typed_comes_back(console, host, line, problem):
    before, seeds = console.count(), f"\n{many_urls(host)}\n{line}"
    reply = console.post("/console/runs", seeds=seeds, include="(?!x)", max_pages="few")
    markup = reply.data.decode()
    assert (reply.status, typed_seeds(markup), console.count()) == (400, seeds, before)
    for each in (problem, "Only links that match: (?!x) is not", "Most pages: expected a whole number"):
        assert each in words_of(markup)
    assert markup.count("hunter2") == line.count("hunter2")
    assert "hunter2" not in "".join(console.daemon.output)


def test_typed_text_survives_a_database_that_is_down(host, tmp_path):
    with Database(Dsn(f"host={tmp_path} dbname=none"), patience=0.2) as database:
        reply = node(database, tmp_path).post(
            "/console/runs", body=urlencode({"seeds": many_urls(host), "ticket": "t"})
        )
    assert (reply.status_code, typed_seeds(reply.text)) == (503, many_urls(host))
    assert "The database did not answer" in reply.text
    assert 'name="ticket" value="t"' in reply.text


def test_mend_a_line_start_by_double_click_follow_and_cancel(browser, console, host):
    page(host, "/", "/slow")
    host.routes["/slow"] = host.hang
    before = console.count()
    home = other_site(host, 4)  # a site that hangs is slowed down, which no other test should meet
    browser.press("seeds", f"{home}\nftp://x", Keys.TAB)
    browser.find_element(By.PARTIAL_LINK_TEXT, "Line 2").click()
    browser.switch_to.active_element.send_keys(Keys.DELETE)
    assert browser.find_elements(By.CSS_SELECTOR, "[role=alert].run-problems, [aria-invalid]") == []
    ActionChains(browser).double_click(browser.find_element(By.CLASS_NAME, "run-primary")).perform()
    browser.shows("Running, with 1 page collected so far.")
    assert console.count() == before + 1
    assert "It is queued." in console.why(urlsplit(browser.current_url).path, f"{home}/slow")
    browser.press("Cancel")
    browser.shows("Cancelled with 1 page collected and 1 URL left.")
    browser.find_element(By.NAME, "url").send_keys(f"{home}/slow", Keys.ENTER)
    browser.shows("the run was cancelled before its turn")


def test_the_form_survives_an_ended_session(browser, console, host):
    before, seeds = console.count(), f"{page(host, '/a')}\n{page(host, '/b')}"
    browser.delete_all_cookies()
    browser.press("seeds", seeds, Keys.TAB, "3")
    browser.shows("The crawl was not started.\nYour session had ended.")
    browser.press("key", "wrong")
    browser.shows("not this crawler's API key")
    assert (browser.find_element(By.NAME, "seeds").get_property("value"), console.count()) == (seeds, before)
    browser.press("key", "secret")
    browser.shows("Finished with 2 pages collected.")
    assert "Link hops 3" in " ".join(browser.find_element(By.ID, "options").text.split())


def test_the_pages_fit_a_phone_and_run_nothing_of_a_site(browser, console, host, site):
    run = console.crawl(f"{host.url}/?{'long' * 40}", check_links="true")
    source = console.href(run, "&lt;i&gt;Home") + "?view=source"
    phone = {"width": 360, "height": 740, "deviceScaleFactor": 1, "mobile": False}
    browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", phone)
    for path in ("/console/runs", run, f"{run}/links", f"{run}/why?url={site}/missing", source):
        browser.get(console.daemon.url + path)
        assert browser.execute_script("return document.documentElement.scrollWidth") <= 360
        assert browser.find_elements(By.CSS_SELECTOR, "main :is(img, script, i)") == []
    browser.shows("<script>document.title='run'</script>")
    browser.execute_cdp_cmd("Emulation.clearDeviceMetricsOverride", {})


def test_many_removals_wait_for_the_button(console, host):
    paths = [f"/{number}" for number in range(4)]
    page(host, "/", *paths)
    for path in paths:
        page(host, path)
    console.crawl(host.url, name="held")
    for path in paths:
        del host.files[path]
    run = console.crawl(host.url, name="held")

    def kept():
        return len(console.get("/v1/datasets/held/export").data.splitlines())

    assert ("Remove 4 pages from the dataset" in console.text(run), kept()) == (True, 5)
    assert console.post(f"{run}/allow-removals").status == 303
    assert ("from the dataset" in console.text(run), kept()) == (False, 1)


def test_the_form_refuses_a_budget_of_no_pages_and_takes_none_at_all(console, host):
    refusal = words_of(console.post("/console/runs", seeds=page(host, "/"), max_pages="0").data.decode())
    assert "Most pages: expected 1 or more, or -1 for no limit." in refusal
    assert "Most pages no limit" in console.text(console.crawl(host.url, max_pages="-1"))


def test_the_form_gives_a_dataset_a_schedule(console, host):
    refusal = words_of(console.post("/console/runs", seeds=page(host, "/"), every="24h").data.decode())
    assert "Dataset: a crawl that repeats needs one." in refusal
    console.crawl(host.url, name="daily", every="24h")
    [daily] = [each for each in console.get("/v1/datasets").json()["datasets"] if each["name"] == "daily"]
    assert daily["every_seconds"] == 86400


def test_a_site_that_starts_to_fail_is_named_by_its_status(console, host):
    paths = [f"/{number}" for number in range(60)]
    page(host, "/", *paths)
    host.routes |= dict.fromkeys(paths, lambda request: Reply(500))
    run = console.crawl(host.url)
    for text in (console.text(run), console.why(run, f"{host.url}/0")):
        assert re.search("[Gg]ave up after many failures.*returned 500 server error", text)
    assert "It was asked for and failed" in text
