import base64
import gzip
import json
import re
import signal
import subprocess
from collections import Counter
from pathlib import Path

import pytest
from warcio.archiveiterator import ArchiveIterator

from crawlerd.sandbox.server import Reply
from crawlerd.site import Config
from crawlerd.site.durable import runs, why
from tests.support import COMMAND, crawlerd, environment, page, pages_requested, running, wait_for

LOCAL = ("--allow-private-hosts", "--delay", "0")


def lines(path):
    return [json.loads(line) for line in path.read_bytes().splitlines()]


def test_json_lines_and_the_summary(host, tmp_path):
    host.put("/robots.txt", "User-agent: *\nDisallow: /private", "text/plain")
    host.put("/a.pdf", b"%PDF\xff", "application/pdf")
    host.put("/a.png", b"", "image/png")
    page(host, "/app", text="<script src=app.js></script>")
    seed = page(
        host, "/", "/a.pdf", "/a.png", "/private", "/gone", "/app", "/later", text="<title>Café</title>"
    )
    printed = crawlerd("crawl", seed, *LOCAL, "--max-pages", 6, "--output", tmp_path / "out.jsonl").stdout
    written = {line["url"].removeprefix(host.url): line for line in lines(tmp_path / "out.jsonl")}
    assert (written["/"]["title"], written["/"]["body"], written["/"]["change"]) == (
        "Café",
        host.files["/"].body.decode(),
        "new",
    )
    assert (base64.b64decode(written["/a.pdf"]["body"]), written["/a.pdf"]["body_encoding"]) == (
        b"%PDF\xff",
        "base64",
    )
    for expected in (
        "3 fetched",
        "1 skipped: disallowed by robots.txt",
        "image/png",
        "404 gone",
        "JavaScript",
        "1 URLs left",
    ):
        assert expected in printed


def test_warc_reads_back(host, tmp_path):
    seed = host.put("/", b"caf\xe9", "text/html; charset=latin1", Set_Cookie="session=secret")
    crawlerd("crawl", seed, *LOCAL, "-o", tmp_path / "out.warc.gz")
    with (tmp_path / "out.warc.gz").open("rb") as file:
        records = [(r, r.content_stream().read()) for r in ArchiveIterator(file, check_digests="raise")]
    response, body = records[1]
    assert (response.rec_headers["WARC-Target-URI"], body) == (seed, b"caf\xe9")
    assert (response.http_headers["Content-Type"], response.http_headers["Set-Cookie"]) == (
        "text/html; charset=latin1",
        None,
    )


def test_main_content_to_stdout(host):
    article = (
        "<nav>Menu</nav><article><h1>Rye</h1><p>"
        + "Rye flour makes a dense, dark loaf. " * 20
        + "</p></article>"
    )
    line = json.loads(
        crawlerd("crawl", page(host, "/", text=article), *LOCAL, "-o", "-", "--content", "markdown").stdout
    )
    assert line["content"].startswith("# Rye")


def test_seeds_and_cookies_as_people_save_them(host, tmp_path):
    (tmp_path / "seeds").write_bytes(
        f'\ufeff# mine\r\n\r\n "{page(host, "/a")}" \r\n{page(host, "/b").upper()[:-1]}b'.encode()
    )
    jar = "\ufeff# Netscape\r\n#HttpOnly_127.0.0.1\tfalse\t/\tFALSE\t0\tid\tsecret\r\n"
    jar += "127.0.0.1 FALSE / FALSE 1 old secret\r\n"
    (tmp_path / "jar").write_bytes(jar.encode())
    files = ("--seeds-file", tmp_path / "seeds", "--cookies", tmp_path / "jar", "-H", "X-Token: secret")
    done = crawlerd("crawl", *LOCAL, *files, "--user-agent", "mine/1", "-o", "-", LOG_LEVEL="debug")
    sent = {
        (r.path, r.headers["cookie"], r.headers["x-token"], r.headers["user-agent"]) for r in host.log[1:]
    }
    assert sent == {(path, "id=secret", "secret", "mine/1") for path in ("/a", "/b", "/sitemap.xml")}
    assert "secret" not in done.stdout + done.stderr


def test_refusals_name_the_cause(host, tmp_path):
    assert "--allow-private-hosts" in crawlerd("crawl", host.url, expect=1).stdout
    assert "ftp://x cannot be fetched" in crawlerd("crawl", "ftp://x", expect=2).stderr
    assert "not a regular expression" in crawlerd("crawl", host.url, "--include", "(", expect=2).stderr
    assert "cannot write" in crawlerd("crawl", host.url, "-o", tmp_path / "no" / "file", expect=1).stderr


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
def test_a_durable_crawl_resumes_and_repeats_only_what_was_in_flight(host, dsn, tmp_path, stop):
    seed = page(host, "/", *(page(host, f"/{number}") for number in range(150)))
    out, env = tmp_path / "out.jsonl", {"DATABASE_URL": dsn, "CRAWLERD_LEASE_SECONDS": 2}
    command = [*COMMAND, "crawl", seed, "--allow-private-hosts", "--delay", "15ms", "--durable", "-o", out]
    first = subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, env=environment(**env)
    )
    wait_for(lambda: len(host.log) > 20)
    first.send_signal(stop)
    printed = first.communicate()[0]
    run_id = re.search("run ([0-9a-f]{32})", printed)[1]
    assert stop == signal.SIGKILL or f"crawlerd crawl --resume {run_id} --output {out}" in printed

    assert "151 fetched" in crawlerd("crawl", "--resume", run_id, "-o", out, **env).stdout
    assert len({line["url"] for line in lines(out)}) == len(lines(out)) == 151
    assert len(pages_requested(host)) <= 152 + (stop == signal.SIGKILL)

    host.log.clear()
    crawlerd("crawl", seed, *LOCAL, "--durable", "-o", out, **env)
    assert Counter(request.status for request in host.log) == {304: 151, 404: 1}
    assert {(line["change"], "body" in line) for line in lines(out)} == {("unchanged", True)}


@pytest.mark.parametrize("manual", ["postgresql-doc-15/html", "python3.11/html"])
def test_it_finds_the_pages_that_wget_finds(host, tmp_path, manual):
    root = Path("/usr/share/doc", manual)
    if not root.exists():
        pytest.skip(f"Debian's manual is not installed in {root}")

    def serve(request):
        file = root / request.path.lstrip("/")
        kind = "text/html" if file.suffix == ".html" else "application/octet-stream"
        return Reply(200, file.read_bytes(), {"Content-Type": kind}) if file.is_file() else None

    def pages_found():
        found = {
            request.path for request in host.log if request.status == 200 and request.path.endswith(".html")
        }
        host.log.clear()
        return found

    host.intercept = serve
    subprocess.run(["wget", "-q", "-r", "-l", "inf", "--no-proxy", "-P", tmp_path, f"{host.url}/index.html"])
    by_wget = pages_found()
    crawlerd("crawl", f"{host.url}/index.html", *LOCAL, "--scope", "host", "--max-pages", -1)
    assert (pages_found(), len(by_wget) > 400) == (by_wget, True)


QUICKLY = ("--delay", 0, "--allow-private-hosts")


@pytest.mark.parametrize("durable", [[], ["--durable"]])
def test_a_page_behind_several_redirects_is_written_once(host, dsn, tmp_path, durable):
    page(host, "/", "/d", "/d/", "/x")
    page(host, "/d/")
    host.routes["/d"] = host.routes["/x"] = lambda request: Reply(301, headers={"Location": "/d/"})
    crawlerd(
        "crawl", host.url, *QUICKLY, *durable, "-o", output := tmp_path / "pages.jsonl.gz", DATABASE_URL=dsn
    )
    lines = gzip.decompress(output.read_bytes()).splitlines()
    assert [json.loads(line)["url"] for line in lines] == [f"{host.url}/", f"{host.url}/d/"]


def test_a_late_resume_does_not_overwrite_bodies_that_have_expired(host, database, tmp_path):
    options, env = ["--json", "-o", output := tmp_path / "pages.jsonl"], {"DATABASE_URL": database.dsn.main}
    done = crawlerd("crawl", page(host, "/"), *QUICKLY, "--durable", *options, **env)
    written = output.read_text()
    database.rows("UPDATE crawlerd.capture SET body_until = now()")
    refused = crawlerd("crawl", "--resume", json.loads(done.stdout)["run_id"], *options, **env, expect=1)
    assert ("no longer stored" in refused.stderr, output.read_text()) == (True, written)


def test_ctrl_c_during_a_request_that_hangs_leaves_no_lease(host, database):
    host.routes["/"] = host.hang
    command = [*COMMAND, "crawl", host.url, *QUICKLY, "--durable"]
    with running(
        *command, stdout=subprocess.DEVNULL, env=environment(DATABASE_URL=database.dsn.main)
    ) as process:
        wait_for(lambda: "/" in host.requested())
        process.send_signal(signal.SIGINT)
        assert process.wait(30) == 1
    assert database.rows("SELECT token FROM crawlerd.job") == [(None,)]


@pytest.mark.parametrize(
    "option", [["--max-pages", "9" * 20], ["--include", "a{99999999999}"], ["--resume", "x", "--delay", 0]]
)
def test_unusable_options_are_usage_errors(host, option):
    crawlerd("crawl", *[host.url] * (option[0] != "--resume"), *option, expect=2)


def test_where_a_seed_redirected_to_is_not_explained_as_out_of_scope(host, database):
    moved = f"http://127.0.0.2:{host.port}"
    host.routes["/"] = lambda request: Reply(301, headers={"Location": f"{moved}/home"})
    page(host, "/home", "/a")
    done = crawlerd("crawl", host.url, *QUICKLY, "--durable", "--json", DATABASE_URL=database.dsn.main)
    run = runs.read(database, json.loads(done.stdout)["run_id"])
    inside, outside = (
        why.explain(database, run, url, Config(allow_private_hosts=True))
        for url in (f"{moved}/orphan", "http://elsewhere.example/")
    )
    assert ("It is in scope" in inside, "outside the run's scope" in outside) == (True, True)


def test_the_limit_of_seeds(host, tmp_path):
    (tmp_path / "seeds").write_text("".join(f"{host.url}/{number}\n" for number in range(100_001)))
    refused = crawlerd("crawl", "--seeds-file", tmp_path / "seeds", *LOCAL, expect=2)
    assert "at most 100000" in refused.stderr
    assert host.log == []
