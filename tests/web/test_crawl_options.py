"""One set of options on every front, and a run's export."""

import io
import json
import re
from dataclasses import fields

import pytest
from falcon.testing import TestClient, create_environ
from warcio.archiveiterator import ArchiveIterator

from crawlerd.cli.crawl import crawl as command
from crawlerd.config.settings import Settings
from crawlerd.db import operator_key
from crawlerd.metrics import Metrics
from crawlerd.sandbox.server import Reply
from crawlerd.site import Budget, Config, CrawlOptions, Document
from crawlerd.site.durable import runs, whole_run
from crawlerd.site.options.table import OPTIONS, OUTPUT_OPTIONS, Part
from crawlerd.web.app import create_app
from crawlerd.web.console.run_form import FORM
from crawlerd.web.context import MAX_WAITING_CALLS, Context
from crawlerd.web.crawl_request import CRAWL_KEYS
from crawlerd.web.export import BROKEN_OFF
from tests.support import ROOT, Daemon, page
from tests.web.conftest import DESCRIPTION

SEEDS = {"seeds": ["https://a.example/"]}
RELEASED_FLAGS = """--seeds-file --sitemap --no-robots-sitemaps --depth --scope --include --exclude --max-pages
--max-bytes --max-duration --max-host-pages --max-host-errors --max-links --delay --concurrency --user-agent --header
-H --cookies --skip-noindex --allow-private-hosts --output -o --content --durable --resume --config --workers --json"""


@pytest.fixture
def client(database, tmp_path):
    """The routes with no worker behind them, so nothing is fetched."""
    app = create_app(Context(Settings(), database, Metrics(), tmp_path))
    return TestClient(app, headers={"Host": "localhost"})


def started(client, database, **keys):
    return runs.plan_of(database, client.post("/v1/runs", json=SEEDS | keys).json["run_id"], Config())


def test_the_fronts_and_their_descriptions_agree():
    records = {Part.RUN: CrawlOptions, Part.BUDGET: Budget, Part.CONFIG: Config}
    for option in OPTIONS:
        assert (option.field or option.name) in {each.name for each in fields(records[option.part])}
    flags = {flag for each in command.params for flag in each.opts}
    assert flags >= {*RELEASED_FLAGS.split(), *(flag for each in OPTIONS for flag in each.flags.split())}

    types = {"string": str, "integer": int, "boolean": bool, "array": list, "object": dict}
    described = DESCRIPTION["components"]["schemas"]["CrawlRequest"]["properties"]
    assert {name: types[each.get("type", "string")] for name, each in described.items()} == CRAWL_KEYS
    for option in OPTIONS:
        if option.kind.json_type is str and option.kind.choices:
            assert tuple(described[option.name]["enum"]) == option.kind.choices
    parameters = DESCRIPTION["paths"]["/v1/runs/{id}/export"]["get"]["parameters"]
    assert {each["name"] for each in parameters} == {
        "id",
        "format",
        "change",
        *(o.name for o in OUTPUT_OPTIONS),
    }
    manual = (ROOT / "docs" / "http-api.md").read_text()
    assert [name for name in CRAWL_KEYS if f"`{name}`" not in manual] == []


def test_hermes_defaults_stay(client, database):
    plan = started(client, database)
    options = plan.options
    assert (plan.hops, plan.budget) == (2, Budget(pages=500, duration=600))
    assert not any(
        (options.follow_links, options.robots_sitemaps, options.widen_on_redirect, options.follow_refresh)
    )


def test_a_caller_can_tighten_but_not_loosen(client, database):
    def pace(**keys):
        config = started(client, database, **keys).config
        return config.per_host_delay, config.concurrency, config.fetch_timeout, config.max_links

    assert pace(delay="2s", concurrency=1, timeout="5s", max_links=9) == (2, 1, 5, 9)
    assert pace(delay="0", concurrency=99, timeout="1h") == (0.25, 10, 20, 500)


def test_a_400_names_the_key_and_no_secret(client):
    for key, value in [
        ("user_agent", "x"),
        ("allow_private_hosts", True),
        ("max_pages", "5"),
        ("depth", "9"),
        ("max_duration", "30"),
        ("sitemaps", ["ftp://me:secret@a/"]),
        ("scope", "all"),
        ("include", ["(?=a)"]),
        ("exclude", ["a{999}b{999}"]),
        ("delay", "2m"),
        ("concurrency", 0),
        ("name", "a b"),
        ("keep", "1h"),
        ("content", "pdf"),
        ("select", "p["),
        ("drop", ["p"] * 51),
        ("fields", ["nothing"]),
        ("headers", {"A": "secret\n"}),
        ("headers", {"A: secret": ""}),
        ("headers", {"A": ["secret"]}),
        ("headers", {"A": "secret" * 3000}),
        ("headers", {"user-agent": "secret"}),
        ("cookies", {"a": "secret; b=c"}),
    ]:
        reply = client.post("/v1/runs", json=SEEDS | {key: value})
        assert (reply.status_code, re.match(r"\w+", reply.json["detail"])[0]) == (400, key)
        assert "secret" not in reply.text


def test_the_consoles_form_has_the_commands_defaults(client, database):
    key = {"Authorization": f"Bearer {operator_key.of(database, Settings())}"}
    html = client.get("/console/runs", headers=key).text
    assert set(re.findall(r'<(?:input|select|textarea) name="(\w+)"', html)) == {
        option.name for option in FORM
    }
    reply = client.post("/console/runs", headers=key, body="seeds=a.example&exclude=/a+/b&max_pages=")
    plan = runs.plan_of(database, reply.headers["Location"].rpartition("/")[2], Config())
    assert (plan.budget, plan.hops > 1000) == (Budget(pages=500, duration=-1), True)
    assert (plan.options.widen_on_redirect, plan.options.exclude) == (True, ["/a", "/b"])
    refused = client.post("/console/runs", headers=key, body="seeds=a.example&include=(?!kept)")
    assert (refused.status_code, 'value="(?!kept)"' in refused.text) == (400, True)


def test_a_crawl_with_the_new_keys_and_its_export(database, host):
    host.routes["/"] = lambda request: Reply(301, headers={"Location": "/home"})
    page(host, "/home", page(host, "/a", "/deep"), f"/{'a' * 60}!/skip", text="<p>" + "Rye is dark. " * 30)
    body = {
        "seeds": [host.url],
        "follow_links": True,
        "max_depth": 1,
        "exclude": ["(a+)+$b", "skip"],
        "headers": {"X-Token": "secret"},
        "cookies": {"id": "secret"},
        "content": "text",
    }
    env = {"CRAWLER_ALLOW_PRIVATE_HOSTS": 1, "CRAWLER_PER_HOST_DELAY": 0, "LOG_LEVEL": "debug"}
    with Daemon(DATABASE_URL=database.dsn.main, **env) as daemon:
        run = f"/v1/runs/{daemon.post('/v1/crawl', body).json()['run_id']}"
        assert {(r.path, r.headers["x-token"], r.headers["cookie"]) for r in host.log[1:]} == {
            (path, "secret", "id=secret") for path in ("/", "/home", "/a")
        }
        replies = [daemon.get(run + tail) for tail in ("", "/documents", "/export", "/export?format=warc")]
        lines = [json.loads(line) for line in replies[2].data.splitlines()]
        assert (len(lines), lines[0]["content"][:12]) == (2, "Rye is dark.")
        records = ArchiveIterator(io.BytesIO(replies[3].data), check_digests="raise")
        assert [record.rec_type for record in records] == ["warcinfo", *["response", "request"] * 3]
        assert daemon.get(f"{run}/export?change=changed,removed").data == b""
        listed = [daemon.get(f"{run}/documents?change={each}").json() for each in ("new", "changed")]
        assert [len(each["documents"]) for each in listed] == [2, 0]
        shaped = daemon.get(f"{run}/export?fields=depth,content&select=body+p&drop=b,+a&drop=i").data
        assert json.loads(shaped.splitlines()[1]) == {
            "depth": 1,
            "content": "",
            "content_error": "select matched nothing",
        }
        for query in ("format=xlsx", "drop=[", "change=old", "content=pdf", "content=text&format=warc"):
            assert daemon.get(f"{run}/export?{query}").json()["detail"].startswith(query.partition("=")[0])
        database.rows("UPDATE crawlerd.capture SET body_until = now()")
        assert daemon.get(f"{run}/export").status == 410
    assert "secret" not in "".join(daemon.output) + "".join(each.data.decode() for each in replies)


def test_an_export_gives_its_place_back(client, database):
    path = f"/v1/runs/{started(client, database).run_id}/export"
    assert {client.get(path).status_code for _ in range(MAX_WAITING_CALLS + 1)} == {200}


def test_a_body_that_expires_midway_breaks_the_stream(client, database, monkeypatch):
    documents = [Document(url="1", raw=b"x"), Document(url="2", change="removed"), Document(url="3")]
    monkeypatch.setattr(whole_run, "Pager", lambda *_, **__: enumerate(documents))
    environ = create_environ(f"/v1/runs/{started(client, database).run_id}/export", host="localhost")
    chunks = []
    with pytest.raises(ConnectionAbortedError):
        chunks.extend(client.app(environ, lambda *_: None))
    *lines, last = b"".join(chunks).splitlines(keepends=True)
    assert ([json.loads(line)["url"] for line in lines], last) == (["1", "2"], BROKEN_OFF)


def test_a_filtered_page_reaches_past_documents_that_it_leaves_out(database, host):
    body = {"seeds": [page(host, "/", page(host, "/a"))], "follow_links": True}
    env = {"CRAWLER_ALLOW_PRIVATE_HOSTS": 1, "CRAWLER_PER_HOST_DELAY": 0}
    with Daemon(DATABASE_URL=database.dsn.main, **env) as daemon:
        daemon.post("/v1/crawl", body)
        edited = page(host, "/a", text="edited")
        run_id = daemon.post("/v1/crawl", body).json()["run_id"]
        found = daemon.get(f"/v1/runs/{run_id}/documents?change=changed&limit=1").json()
    assert [each["url"] for each in found["documents"]] == [edited]
