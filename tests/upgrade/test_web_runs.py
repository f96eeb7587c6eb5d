"""Web runs that the released code wrote can still be read, exported and resumed."""

import json
import re
import signal
import subprocess
import threading
from types import SimpleNamespace

import pytest

from crawlerd.db.database import Database, Dsn
from crawlerd.sandbox.server import Reply
from crawlerd.site import Link
from crawlerd.site.durable import runs
from crawlerd.site.postgres import PostgresStore, results
from crawlerd.site.postgres.results import ResultFilter
from tests.site.output.test_archives import responses
from tests.support import COMMAND, ROOT, crawlerd, environment, other_site, page, running, wait_for

DURABLE = ("--allow-private-hosts", "--delay", "0", "--durable", "--json")
NUL_IN_JSON_LD = '<script type="application/ld+json">["\\u0000"]</script>'


@pytest.fixture
def versions(release, empty_dsn):
    """Runs commands of the release and of today's code on one database. Today's first command migrates it."""
    settings = {"DATABASE_URL": empty_dsn, "CRAWLERD_WORKERS": 1, "CRAWLERD_SHUTDOWN_GRACE_SECONDS": 1}

    def start_old_crawl(*arguments):
        command = [*COMMAND, "crawl", *map(str, arguments), *DURABLE]
        return running(*command, cwd=release, env=environment(**settings), stdout=subprocess.PIPE)

    def old_crawl(*arguments):
        with start_old_crawl(*arguments) as process:
            return json.loads(process.communicate()[0])["run_id"]

    def new(*arguments, expect=0):
        return crawlerd(*arguments, expect=expect, **settings)

    with Database(Dsn(empty_dsn)) as database:
        yield SimpleNamespace(
            start_old_crawl=start_old_crawl, old_crawl=old_crawl, new=new, database=database
        )


def by_path(done):
    return {"/" + line["url"].split("/", 3)[3]: line for line in map(json.loads, done.stdout.splitlines())}


def redirect(host, path, target):
    host.routes[path] = lambda request: Reply(302, headers={"Location": target})


def redirects_in(archive):
    return [(url, target) for url, status, target, _ in responses(archive.read_bytes()) if status == 302]


def test_finished_runs_keep_their_pages_links_redirects_and_causes(versions, release, host, tmp_path):
    many = [page(host, f"/{number}", "/") for number in range(60)]  # More than the migration reads at once.
    page(host, "/", "/leaf", "/moved", "/missing", "/denied", *many)
    page(host, "/leaf")
    page(host, "/target", "/", text=NUL_IN_JSON_LD)
    redirect(host, "/moved", f"{host.url}/again")
    redirect(host, "/again", f"{host.url}/target")
    host.routes["/denied"] = lambda request: Reply(403)
    first = versions.old_crawl(host.url)
    page(host, "/leaf", text="edited")
    second = versions.old_crawl(host.url)

    versions.new("migrate")
    lines = by_path(versions.new("export", "--run", second, "-o", "-"))
    assert {path: line["body"].encode() for path, line in lines.items()} == {
        path: file.body for path, file in host.files.items()
    }
    home = {"Href": f"{host.url}/", "Text": "/", "Rel": "", "Internal": True, "NoFollow": False}
    assert [lines[f"/{number}"]["links"] for number in range(60)] == [[home]] * 60
    assert (lines["/target"]["json_ld"], lines["/leaf"]["change"]) == ([["\0"]], "changed")
    latest = PostgresStore(versions.database).last(f"{host.url}/target")
    assert (latest.links, len(latest.hops)) == ([Link(f"{host.url}/", "/", internal=True)], 2)

    versions.new("export", "--run", second, "-o", tmp_path / "run.warc.gz")
    assert redirects_in(tmp_path / "run.warc.gz") == [
        (f"{host.url}/moved", f"{host.url}/again"),
        (f"{host.url}/again", f"{host.url}/target"),
    ]
    failed = results.page(versions.database, ResultFilter(second, ["failed"]), 0, 10)
    assert {each.report.in_words() for each in failed} == {
        "Not found (HTTP 404)",
        "The server denies access (HTTP 403)",
    }
    assert runs.read(versions.database, second).tally.places == 65

    # 55e7fbf kept one body for each URL, so its second run replaced that of the edited page.
    lost = ["/leaf"] if release.name == "55e7fbf" else []
    whole = versions.new("export", "--run", first, "-o", "-", expect=1 if lost else 0)
    assert ("the bodies of 1 page" in whole.stderr) == bool(lost)
    partial = by_path(versions.new("export", "--run", first, "-o", "-", "--partial"))
    assert [path for path, line in partial.items() if "body" not in line] == lost

    host.log.clear()
    versions.new("crawl", f"{host.url}/0", "--depth", "0", *DURABLE)
    assert [request.status for request in host.log if request.path != "/robots.txt"] == [304]


def test_a_run_that_was_paused_within_a_redirect_resumes_with_its_credentials(versions, host, tmp_path):
    reached = threading.Event()

    def hang_once(request):
        if reached.is_set():
            return Reply(302, headers={"Location": f"{host.url}/last"})
        reached.set()
        return host.hang()

    elsewhere = f"{other_site(host, 2)}/hang"
    host.routes["/hang"] = hang_once
    redirect(host, "/moved", elsewhere)
    page(host, "/last")
    seed = page(host, "/", "/moved")
    cookies = tmp_path / "cookies.txt"
    cookies.write_text("127.0.0.1\tFALSE\t/\tFALSE\t0\tsession\ts3cret\n")
    with versions.start_old_crawl(seed, "-H", "X-Key: 1", "--cookies", cookies) as process:
        wait_for(reached.is_set)
        process.send_signal(signal.SIGINT)
        run_id = json.loads(process.communicate()[0])["run_id"]
    claimed = versions.database.rows("SELECT url FROM crawlerd.frontier WHERE in_flight")
    assert claimed == [(f"{host.url}/moved",)]

    archive = tmp_path / "run.warc.gz"
    assert versions.new("crawl", "--resume", run_id, "-o", archive).stdout.startswith("2 fetched")
    assert redirects_in(archive) == [(f"{host.url}/moved", elsewhere), (elsewhere, f"{host.url}/last")]
    last = host.log[-1]
    assert (last.path, last.headers["x-key"], last.headers["cookie"]) == ("/last", "1", "session=s3cret")


@pytest.mark.parametrize("release", ["975c8de"], indirect=True)
def test_a_dataset_keeps_its_pages_and_still_knows_its_runs(versions, host):
    page(host, "/", page(host, "/kept", text="one"), page(host, "/unlinked"))
    nightly = ("crawl", f"{host.url}/", *DURABLE, "--name", "docs", "--only-changes", "-o", "-")
    versions.old_crawl(f"{host.url}/", "--name", "docs")
    versions.new("migrate")
    state = by_path(versions.new("export", "--name", "docs", "-o", "-"))
    assert {path: line["body"].encode() for path, line in state.items()} == {
        p: f.body for p, f in host.files.items()
    }
    page(host, "/", "/kept")
    del host.files["/unlinked"]
    feed = by_path(versions.new(*nightly))
    assert {path: line["change"] for path, line in feed.items()} == {"/": "changed", "/unlinked": "removed"}
    assert versions.database.rows("SELECT 1 FROM crawlerd.capture WHERE run_id = 'dataset:docs'") == []


@pytest.mark.parametrize("release", ["55e7fbf"], indirect=True)
def test_the_manuals_statement_deletes_the_private_pages_that_schema_3_showed(versions, host):
    private, public = page(host, "/members/", text="secret"), page(host, "/public")
    versions.old_crawl(private, public, "-H", "X-Key: 1")
    versions.new("migrate")
    statement = re.search("```sql(.*?)```", (ROOT / "docs/upgrading.md").read_text(), re.DOTALL)[1]
    with PostgresStore(versions.database.dsn.main) as store:
        assert store.last(private).raw == b"secret"
        versions.database.rows(statement.replace("https://members.example/", private))
        assert (store.last(private), store.last(public).url) == (None, public)
