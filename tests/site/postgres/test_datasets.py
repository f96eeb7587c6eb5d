"""Named runs: changes against the dataset's own last captures, retention, buckets, and going on."""

import json
import os
import re
import signal
import subprocess
import sys
import threading

import pytest

from crawlerd import blobs
from crawlerd.sandbox.server import Reply
from crawlerd.site import Budget
from crawlerd.site.durable import deletion, runs
from crawlerd.site.postgres import datasets, results, store
from tests.bucket import Bucket
from tests.support import Daemon, crawlerd, page, pages_requested, wait_for

LOCAL = ("--allow-private-hosts", "--delay", "0")
durable_only = pytest.mark.parametrize("engine", ["durable"], indirect=True)


def changes(crawled):
    return {path: each.change for path, each in crawled.documents.items() if each.change != "unchanged"}


@pytest.fixture
def tree(host):
    page(host, "/", "/hub", "/leaf")
    page(host, "/hub", "/deep")
    page(host, "/deep", "/deeper")
    page(host, "/deeper"), page(host, "/leaf")


@pytest.fixture
def command(dsn):
    def run(*arguments, expect=0, **env):
        return crawlerd(*arguments, expect=expect, DATABASE_URL=dsn, CRAWLERD_WORKERS=1, **env)

    return run


def written(done):
    return {"/" + line["url"].split("/", 3)[3]: line for line in map(json.loads, done.stdout.splitlines())}


@pytest.mark.parametrize("engine", ["durable", "fleet"], indirect=True)
def test_changes_are_against_the_dataset_whatever_other_runs_did(crawl, host, tree):
    assert set(changes(crawl("/", name="docs", depth=None)).values()) == {"new"}
    page(host, "/leaf", "/fresh"), page(host, "/fresh"), page(host, "/hub")
    crawl("/", depth=None)
    crawl("/", name="other", depth=None)
    again = crawl("/", name="docs", depth=None)
    assert (changes(again), again.result.changes) == (
        {"/leaf": "changed", "/hub": "changed", "/fresh": "new"},
        {"unchanged": 3, "changed": 2, "new": 1},
    )
    assert changes(crawl("/", name="docs", depth=None)) == {}
    assert changes(crawl("/", name="docs", depth=None)) == {"/deep": "removed", "/deeper": "removed"}
    del host.files["/fresh"]
    gone = crawl("/", name="docs", depth=None)
    assert (changes(gone), gone.documents["/fresh"].status) == ({"/fresh": "removed"}, 404)
    assert changes(crawl("/", name="docs", depth=None)) == {}


@durable_only
def test_what_proves_nothing_removes_nothing(crawl, host, tree):
    def again(*seeds, **options):
        return changes(crawl(*seeds or ["/"], name="docs", **{"depth": None} | options))

    again()
    assert again(budget=Budget(pages=2)) == again(budget=Budget(host_pages=2)) == {}
    assert again("/leaf") == again(depth=1) == {}
    host.routes["/"] = lambda request: Reply(403)
    assert [again() for _ in range(3)] == [{}] * 3
    host.routes = {"/hub": lambda request: Reply(403)}
    page(host, "/", "/hub")
    assert [again() for _ in range(4)] == [{"/": "changed"}, {}, {"/leaf": "removed"}, {}]


@durable_only
@pytest.mark.parametrize("trouble", ["notice", "login"])
def test_pages_that_no_link_leads_to_are_asked_for(crawl, host, tree, trouble):
    def again():
        return changes(crawl("/", name="docs", depth=None))

    again()
    reply = Reply(302, headers={"Location": page(host, "/login")})
    if trouble == "login":
        host.routes["/"] = lambda request: reply
    page(host, "/", text="Back in five minutes"), page(host, "/deep", "/deeper", text="edited")
    first = {"/login": "new"} if trouble == "login" else {"/": "changed"}
    assert (again(), again()) == (first | {"/deep": "changed"}, {})
    host.routes.clear(), page(host, "/", "/hub", "/leaf"), again()
    page(host, "/", text="Back in five minutes")
    assert "removed" not in again().values()


@durable_only
def test_a_page_that_has_moved_or_is_now_excluded_is_removed_with_the_cause(crawl, host, tree):
    crawl("/", name="docs", depth=None)
    host.routes["/leaf"] = lambda request: Reply(301, headers={"Location": page(host, "/moved")})
    again = crawl("/", name="docs", depth=None, exclude=["deeper"])
    assert changes(again) == {"/leaf": "removed", "/moved": "new", "/deeper": "removed"}
    assert "has moved" in again.documents["/leaf"].status_text
    assert "patterns" in again.documents["/deeper"].status_text


@pytest.fixture
def shelf(host):
    def fill(text, count=20):
        paths = [f"/{number}" for number in range(count)]
        page(host, "/", *paths)
        for path in paths:
            page(host, path, text=text)
        return set(paths)

    return fill


def test_many_removals_wait_until_they_are_allowed(command, host, shelf, tmp_path):
    nightly = ("crawl", host.url, *LOCAL, "--name", "docs", "-o", f"{tmp_path}/")
    paths = shelf("one")
    command(*nightly)
    for path in paths:
        del host.files[path]
    assert "20 pages seem gone" in command(*nightly, expect=1).stdout
    assert len(list(tmp_path.rglob("*.md"))) == 21
    assert "20 removed" in command(*nightly, "--allow-removals").stdout
    assert len(list(tmp_path.rglob("*.md"))) == 1


@pytest.mark.parametrize("trouble", ["kill", "write"])
def test_a_feed_that_was_not_delivered_is_repeated(command, dsn, host, shelf, trouble):
    nightly = ("crawl", host.url, *LOCAL, "--name", "docs", "--only-changes", "-o")
    shelf("one")
    command(*nightly, "-")
    paths = shelf("two")
    if trouble == "write":
        assert "cannot write" in command(*nightly, "/dev/full", expect=1).stderr
    else:
        asked, may_answer = threading.Event(), threading.Event()
        host.intercept = lambda request: (
            (asked.set() or (may_answer.wait() and None)) if request.path == "/15" else None
        )
        env = os.environ | {"DATABASE_URL": dsn, "CRAWLERD_WORKERS": "1", "CRAWLERD_LEASE_SECONDS": "3"}
        arguments = [sys.executable, "-m", "crawlerd", *nightly, "-"]
        with subprocess.Popen(arguments, env=env, stdout=subprocess.DEVNULL, start_new_session=True) as first:
            assert asked.wait(30)
            assert "is being crawled" in command(*nightly, "-", expect=1).stderr
            os.killpg(first.pid, signal.SIGKILL)
        may_answer.set()
    assert written(command(*nightly, "-")).keys() == paths
    assert written(command(*nightly, "-")) == {}


def test_datasets_over_rest(database, host, shelf):
    env = {"CRAWLERD_WEB_PER_HOST_DELAY": "0", "CRAWLERD_WEB_PRIVATE_HOSTS": "127.0.0.1"}
    body = {"seeds": [host.url], "follow_links": True, "name": "docs"}
    with Daemon(DATABASE_URL=database.dsn.main, **env) as daemon:

        def start(key, **more):
            return daemon.post("/v1/runs", body | more, headers={"Idempotency-Key": key})

        def run(key):
            path = f"/v1/runs/{start(key).json()['run_id']}"
            return wait_for(lambda: (found := daemon.get(path).json())["state"] == "finished" and found, 60)

        def lines(path):
            return [json.loads(line) for line in daemon.get(f"/v1/datasets/docs/{path}").data.splitlines()]

        shelf("one", 520)
        may_answer = threading.Event()
        host.intercept = lambda request: may_answer.wait() and None
        assert [start("a").status, start("a").status, start("b").status] == [202, 202, 409]
        assert start("a", scope="host").status == 422
        body["max_pages"] = 600
        daemon.post(f"/v1/runs/{start('a').json()['run_id']}/cancel", {})
        may_answer.set()
        first = run("c")
        assert (first["fetched"], len(lines("export"))) == (521, 521)
        page(host, "/1", text="two"), run("d")
        for number in range(200, 520):
            del host.files[f"/{number}"]
        last = run("e")
        assert [each["change"] for each in lines(f"changes?since={first['run_id']}")] == ["changed"]
        assert (
            daemon.post(f"/v1/runs/{last['run_id']}/allow-removals", {}).json()["changes"]["removed"] == 320
        )
        assert len(lines(f"changes?since={last['run_id']}")) == last["held_removals"] == 320
        [dataset] = daemon.get("/v1/datasets").json()["datasets"]
        assert (dataset["pages"], dataset["as_of_run"]) == (201, last["run_id"])
        assert [daemon.get(f"/v1/runs?{query}").status for query in ("dataset=docs", "name=docs")] == [
            400,
            200,
        ]


@durable_only
def test_an_unreadable_sitemap_and_a_lost_login_remove_nothing(crawl, host, tree):
    host.put("/map", host.url + "/leaf")
    crawl(sitemaps=["/map"], name="listed")
    host.put("/map", "<html>Down for maintenance</html>")
    assert changes(crawl(sitemaps=["/map"], name="listed")) == {}

    login = {"headers": {"Cookie": "session=1"}, "name": "members"}
    crawl("/", **login)
    host.routes["/"] = lambda request: Reply(302, headers={"Location": page(host, "/login")})
    assert changes(crawl("/", **login)) == {"/login": "new"}


@durable_only
def test_a_dataset_outlives_its_runs_and_leaves_nothing_when_deleted(crawl, host, tree):
    database = crawl.database

    def a_year_passes():
        database.rows("UPDATE crawlerd.crawl_run SET finished_at = finished_at - interval '1 year'")
        while database.transact(lambda db: deletion.prune(db, 3600)):
            continue
        database.rows("UPDATE crawlerd.blob SET keep_until = now() - interval '1s'")
        with database.direct() as session:
            blobs.expire(session)
        return [run.id for run in runs.newest(database, "", 9)]

    first = crawl("/", name="docs", depth=None, keep=500 * 86400).result.run_id
    page(host, "/leaf", text="edited")
    second = crawl("/", name="docs", depth=None, budget=Budget(pages=3)).result.run_id
    assert a_year_passes() == [second, first]
    assert (results.without_bodies(database, first), a_year_passes()) == (0, [second])
    latest = {
        each.url.removeprefix(host.url): each.raw for each in datasets.latest_documents(database, "docs")
    }
    assert latest == {path: file.body for path, file in host.files.items()}
    database.transact(lambda db: deletion.delete_dataset(db, "docs"))
    a_year_passes()
    assert database.rows("SELECT 1 FROM crawlerd.blob") == []
    assert (
        len(database.rows("SELECT 1 FROM crawlerd.capture")) == store.stats(database).documents == len(latest)
    )
    database.rows("UPDATE crawlerd.document SET body_until = now() - interval '1 day'")
    database.transact(lambda db: store.prune(db, 3600, 100))
    for table in ("dataset", "dataset_page", "crawl_run", "result", "capture", "document", "frontier"):
        assert database.rows(f"SELECT 1 FROM crawlerd.{table}") == [], table


def article(host, path, text, token):
    words = f"{text} makes a dense, dark loaf. " * 20
    markup = (
        f"<html><body><nav><a href=/a>a</a><a href=/b>b</a></nav><main><p>{words}</p></main><!-- {token} -->"
    )
    return host.put(path, markup, "text/html")


def test_a_new_session_id_in_a_link_is_no_change_of_content(command, host):
    nightly = ("crawl", host.url, *LOCAL, "--depth", 0, "--name", "docs", "--content", "markdown", "-o", "-")
    changes = []
    for path, session in [("rye", "A1"), ("rye", "B2"), ("spelt", "B2")]:
        article(host, "/", f'<a href="/{path};jsessionid={session * 16}">Flour</a>', 1)
        changes.append(written(command(*nightly))["/"]["change"])
    assert changes == ["new", "unchanged", "changed"]


def test_a_change_feed_from_the_command(command, host):
    for path in ("/", "/a", "/b"):
        article(host, path, "Rye", 1)
    nightly = ("crawl", host.url, *LOCAL, "--name", "docs", "-o", "-", "--only-changes")
    assert len(written(command(*nightly))) == 3
    article(host, "/", "Rye", 2), article(host, "/a", "Spelt", 2), host.files.pop("/b")
    feed = {path: line["change"] for path, line in written(command(*nightly)).items()}
    assert feed == {"/": "changed", "/a": "changed", "/b": "removed"}
    by_content = command("export", "--name", "docs", "-o", "-", "--only-changes", "--content", "text")
    assert written(by_content).keys() == {"/a", "/b"}
    article(host, "/", "Rye", 3)
    assert command(*nightly, "--content", "text").stdout == ""

    state = written(command("export", "--name", "docs", "-o", "-"))
    assert {path: line["body"].encode() for path, line in state.items()} == {
        p: f.body for p, f in host.files.items()
    }
    listed = json.loads(command("runs", "--json").stdout)
    assert ([each["pages"] for each in listed["datasets"]], len(listed["runs"])) == ([2], 3)
    command("runs", "--delete", oldest := listed["runs"][-1]["run_id"])
    assert oldest not in command("runs").stdout
    command("runs", "--delete-dataset", "docs")
    assert "no dataset docs" in command("export", "--name", "docs", "-o", "-", expect=1).stderr


def test_a_run_that_a_budget_ended_goes_on_with_a_larger_one(command, host, tree):
    printed = command("crawl", host.url, *LOCAL, "--durable", "--max-pages", 2, "-H", "X-Key: 1").stdout
    resume = ("crawl", "--resume", re.search(r"--resume (\w+) --max-pages -1", printed)[1], "-o", "-")
    assert len(written(command(*resume))) == 2
    assert "larger --max-pages" in command(*resume, "--max-pages", 2, expect=2).stderr
    assert "--header" in command(*resume, "--max-pages", 9, expect=2).stderr
    assert (
        len(written(command(*resume, "--max-pages", 9, "-H", "X-Key: 1")))
        == len(pages_requested(host)) - 1
        == 5
    )
    assert all("x-key" in request.headers for request in host.log[1:])


@durable_only
@pytest.mark.parametrize("ending", ["max_duration", "repeated_fetch_failures"])
def test_a_run_that_a_deadline_or_failures_ended_goes_on(crawl, command, host, ending):
    mended = threading.Event()

    def trouble(request):
        if request.path != "/robots.txt" and not mended.is_set():
            return Reply(500) if ending != "max_duration" else mended.wait() and None
        return None

    host.intercept = trouble
    seeds = [page(host, f"/{number}") for number in range(4)]
    budget = Budget(duration=1 if ending == "max_duration" else 60)
    result = crawl(*seeds, budget=budget, config={"concurrency": 1, "max_retries": 0}).result
    mended.set()
    assert result.stopped_by == ending
    assert command("crawl", "--resume", result.run_id, "--max-duration", "1m").stdout.startswith("4 fetched")


def test_bodies_in_a_bucket_wait_out_an_outage_and_survive_a_kill_and_a_switch(command, database, host, tree):
    before = json.loads(
        command("crawl", page(host, "/old", text="old"), *LOCAL, "--durable", "--json").stdout
    )
    uploaded, may_answer = threading.Event(), threading.Event()

    def hold_the_first_upload(method, path):
        if method == "PUT" and not uploaded.is_set():
            uploaded.set()
            may_answer.wait()

    with Bucket() as bucket:
        env = {"CRAWLERD_WEB_BODY_STORE": bucket.location, "CRAWLERD_WEB_PRIVATE_HOSTS": "127.0.0.1"}
        with Daemon(DATABASE_URL=database.dsn.main, CRAWLERD_WEB_PER_HOST_DELAY="0", **env) as daemon:
            bucket.intercept = hold_the_first_upload
            body = {"seeds": [host.url], "follow_links": True, "max_depth": 9}
            run = "/v1/runs/" + daemon.post("/v1/runs", body).json()["run_id"]
            wait_for(uploaded.is_set)
            os.kill(daemon.child("fetcher-0"), signal.SIGKILL)
            may_answer.set()
            wait_for(bucket.keys)
            with bucket.down():
                wait_for(lambda: pages_requested(host).count("/") >= 3, 60)
                assert (
                    daemon.get(run).json().items() >= {"state": "running", "fetched": 0, "failed": 0}.items()
                )
            wait_for(lambda: daemon.get(run).json()["state"] == "finished", 60)
            first = daemon.get(f"{run}/documents").json()["documents"][0]
            assert daemon.get(f"{run}/documents/{first['id']}/body").data == host.files["/"].body
        assert len(written(command("export", "--run", run.split("/")[-1], "-o", "-"))) == 5
        assert (
            written(command("export", "--run", before["run_id"], "-o", "-", **env))["/old"]["body"] == "old"
        )
        database.rows("UPDATE crawlerd.blob SET keep_until = now() - interval '1 day'")
        database.rows("UPDATE crawlerd.loose_object SET delete_at = now() - interval '1 day'")
        with database.direct() as session:
            blobs.expire(session)
        assert bucket.keys() == []
