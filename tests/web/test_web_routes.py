"""The hermes contract, against a real daemon."""

import hashlib
import json
import os
import signal
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest
from falcon.testing import TestClient

from crawlerd.config.settings import Settings
from crawlerd.metrics import Metrics
from crawlerd.sandbox.host import Host
from crawlerd.sandbox.network import NETWORK
from crawlerd.sandbox.server import Reply
from crawlerd.web.app import create_app
from crawlerd.web.context import Context
from tests.support import Daemon, crawlerd, gaps, goods, other_site, page, pages_requested, wait_for

QUICK = {"CRAWLER_ALLOW_PRIVATE_HOSTS": "Yes", "CRAWLER_PER_HOST_DELAY": "0"}


@pytest.fixture
def daemon(dsn):
    with Daemon(DATABASE_URL=dsn, CRAWLERD_SHUTDOWN_GRACE_SECONDS=1, **QUICK) as daemon:
        yield daemon


def error(reply):
    keys = ["error", "detail"] if reply.status == 400 else ["error"]
    assert (reply.headers["Content-Type"], list(reply.json())) == ("application/json", keys)
    return reply.status, reply.json()["error"]


def test_a_crawl_and_everything_that_can_be_read_after_it(daemon, host):
    host.put(
        "/robots.txt",
        "User-agent: *\nDisallow: /tmp\nAllow: /tmp/pub\nCrawl-delay: 0.01\nSitemap: http://x/s",
        "text/plain",
    )
    host.put("/i.png", b"", "image/png")
    page(host, "/b", Last_Modified="Sat, 01 Mar 2025 08:00:00 GMT")
    seed = page(host, "/", "/b", "/old", "/tmp", "/i.png")
    reply = daemon.post("/v1/crawl", {"SEEDS": [seed, seed], "follow_links": True, "depth": None}).json()
    run_id, size = reply.pop("run_id"), len(host.files["/"].body)
    assert len(run_id) == 32
    assert reply.pop("duration_ms") > 0
    assert reply == {
        "seeds": 2,
        "enqueued": 5,
        "fetched": 2,
        "skipped": 1,
        "failed": 1,
        "not_modified": 0,
        "filtered": 1,
        "bytes_retained": size,
        "stopped_by": "frontier_drained",
        "errors": [{"URL": f"{seed}old", "Status": 404, "Reason": "gone", "Attempt": 1, "Err": None}],
    }

    document = daemon.get(
        "/v1/documents", fields={"url": f"{seed.upper()}x/../b#top".replace("X", "x")}
    ).json()
    assert daemon.get(f"/v1/documents/{document['id']}").json() == document
    empty = hashlib.sha256(b"").hexdigest()
    assert {k: v for k, v in document.items() if k not in ("id", "fetched_at", "elapsed_ms")} == {
        "url": f"{seed}b",
        "requested_url": f"{seed}b",
        "status": 200,
        "status_text": "ok",
        "depth": 1,
        "content_type": "text/html",
        "charset": "utf-8",
        "content_length": 0,
        "body_truncated": False,
        "etag": host.files["/b"].headers["ETag"],
        "last_modified": "2025-03-01T08:00:00Z",
        "content_hash": empty,
        "raw_hash": empty,
        "source_hint": f"link:{seed}",
        "run_id": run_id,
    }
    first = daemon.get(f"/v1/runs/{run_id}/documents?limit=1").json()
    assert first["documents"][0]["links"][0] == {
        "Href": f"{seed}b",
        "Text": "/b",
        "Rel": "",
        "Internal": True,
        "NoFollow": False,
    }
    rest = daemon.get(f"/v1/runs/{run_id}/documents?cursor={first['next']}").json()
    assert ([each["url"] for each in rest["documents"]], "next" in rest) == ([f"{seed}b"], False)
    body = daemon.get(f"/v1/documents/{first['documents'][0]['id']}/body")
    assert (body.data, body.headers["Content-Type"]) == (host.files["/"].body, "text/plain; charset=utf-8")
    assert (body.headers["X-Content-Type-Options"], body.headers["Content-Security-Policy"][:7]) == (
        "nosniff",
        "sandbox",
    )

    assert daemon.get(f"/v1/hosts/127.0.0.1:{host.port}/robots").json() == {
        "origin": host.url,
        "host": host.url,
        "crawl_delay_ms": 10,
        "sitemaps": ["http://x/s"],
        "rules": ["user-agent: *", "disallow: /tmp", "allow: /tmp/pub"],
    }
    stats = daemon.get(f"/v1/stats?run_id={run_id}").json()
    assert (
        stats["stats"].items()
        >= {"documents": 2, "skipped": 1, "failed": 1, "stopped_by": "frontier_drained"}.items()
    )
    assert daemon.get("/v1/stats").json()["stats"].items() >= {"documents": 2, "bytes_retained": size}.items()
    wait_for(lambda: daemon.metric("crawler_fetched_documents_total") == 5)
    assert daemon.metric("crawler_fetch_duration_seconds_count", outcome="fetch") == 5
    assert daemon.metric("crawler_response_bytes_total", content_type="text/html") == size
    assert [
        daemon.metric("crawler_requests_total", outcome=each)
        for each in ("ok", "gone", "robots", "filtered_type")
    ] == [2, 1, 1, 1]
    assert (
        daemon.metric("crawler_skipped_total", reason="policy") == daemon.metric("crawler_errors_total") == 1
    )


def test_fetch(daemon, host):
    def fetch(path):
        reply = daemon.post("/v1/fetch", {"url": host.url + path}).json()
        assert reply.pop("elapsed_ms") >= 0
        return reply

    page(host, "/a", text="hello")
    host.put("/i.png", b"", "image/png")
    host.routes["/busy"] = lambda request: Reply(500)
    flags = {"not_modified": False, "filtered": False, "body_truncated": False}
    same = {
        "url": f"{host.url}/a",
        "content_type": "text/html",
        "etag": host.files["/a"].headers["ETag"],
        **flags,
    }
    digest = hashlib.sha256(b"hello").hexdigest()
    assert fetch("/a") == same | {
        "outcome": "fetched",
        "status": 200,
        "status_text": "ok",
        "content_hash": digest,
        "bytes": 5,
    }
    unchanged = {
        "outcome": "not_modified",
        "status": 304,
        "status_text": "not modified",
        "not_modified": True,
    }
    assert fetch("/a") == same | unchanged | {"content_hash": "", "bytes": 0}
    stored = daemon.get("/v1/documents", fields={"url": host.url + "/a"}).json()
    assert (stored["source_hint"], stored["content_hash"], stored["status"]) == ("api", digest, 200)
    assert (
        fetch("/i.png")["reason"]
        == fetch("/i.png")["status_text"]
        == "content type image/png is not retained"
    )
    assert fetch("/busy")["reason"] == "upstream returned 500 server error"
    assert host.requested().count("/busy") == 3


def test_bad_requests(daemon):
    seeds = {"seeds": ["http://a.example/"]}
    for body in (
        "",
        "{",
        [],
        {"seed": []},
        {"seeds": "x"},
        {"seeds": [1]},
        seeds | {"depth": 1},
        seeds | {"max_pages": 1.5},
    ):
        assert error(daemon.post("/v1/crawl", body)) == (400, "invalid request body")
    for body, message in (
        ({"depth": "x"}, "at least one of seeds or sitemaps is required"),
        ({"seeds": ["x"], "depth": "3", "max_duration": "1d"}, "invalid depth: "),
        ({"seeds": ["x"], "max_duration": "30"}, "invalid max_duration: "),
        (seeds | {"sitemaps": ["ftp://a/"]}, "seeds[1] is not a fetchable http(s) URL"),
        ({"seeds": ["http://a.example/\0"]}, "seeds[0] is not a fetchable http(s) URL"),
    ):
        assert error(daemon.post("/v1/crawl", body))[1].startswith(message)
    assert error(daemon.post("/v1/fetch", {"url": "x" * 70_000})) == (400, "invalid request body")
    assert error(daemon.post("/v1/fetch", {"url": "/a"})) == (
        400,
        "url must be an absolute http or https URL",
    )
    assert (error(reply := daemon.get("/v1/crawl")), "POST" in reply.headers["Allow"]) == (
        (405, "method not allowed"),
        True,
    )
    for path, expected in {
        "documents": (400, "url query parameter is required"),
        "documents?url=http://[": (400, "url is not parseable"),
        "documents?url=ftp://a/": (
            400,
            "url is not fetchable: it must start with http:// or https:// and a host",
        ),
        "documents?url=http://a/": (404, "that URL has never been fetched"),
        "documents/%00": (404, "no document with that id"),
        "hosts/a%00b/robots": (404, "robots.txt has not been fetched for that host yet"),
        "runs/%00": (404, "no run with that id"),
    }.items():
        assert error(daemon.get(f"/v1/{path}")) == expected
    zeros = dict.fromkeys(
        ("documents", "bytes_retained", "skipped", "failed", "not_modified", "filtered", "duration_ms"), 0
    )
    times = dict.fromkeys(("started_at", "finished_at"), "0001-01-01T00:00:00Z")
    assert daemon.get("/v1/stats?run_id=x").json() == {
        "frontier_depth": 0,
        "frontier_failed": 0,
        "run_id": "x",
        "stats": zeros | times,
    }


def test_access(daemon, dsn):
    for header in ({"Host": "rebound.example"}, {"Origin": "https://evil.example"}, {"Origin": "null"}):
        assert daemon.get("/v1/stats", headers=header).status == 403
    with Daemon("--roles", "web", DATABASE_URL=dsn, HTTP_API_KEY="secret") as keyed:
        for path in ("/v1/stats", "/anything"):
            reply = keyed.get(path, headers={"Authorization": "Bearer wrong"})
            assert (error(reply), reply.headers["WWW-Authenticate"]) == (
                (401, "unauthorized"),
                'Bearer realm="crawld"',
            )
        assert (
            keyed.get("/v1/stats", headers={"Authorization": "Bearer secret", "Host": "a.example"}).status
            == 200
        )
    assert "CRAWLER_MAX_BYTES" in crawlerd("serve", CRAWLER_MAX_BYTES="10MB", expect=2).stderr


def test_a_public_bind_without_a_key_refuses_v1(database, tmp_path):
    client = TestClient(create_app(Context(Settings(http_addr=":8080"), database, Metrics(), tmp_path)))
    reply = client.get("/v1/stats", host="localhost")
    assert (reply.status_code, "CRAWLD_API_KEY" in reply.json["error"], client.get("/healthz").text) == (
        403,
        True,
        "ok",
    )


def test_a_run_can_be_listed_and_cancelled(daemon, host):
    host.routes["/"] = host.hang
    with ThreadPoolExecutor() as threads:
        waiting = threads.submit(daemon.post, "/v1/crawl", {"seeds": [host.url]})
        [run] = wait_for(lambda: daemon.get("/v1/runs").json()["runs"])
        wait_for(lambda: daemon.metric("crawler_frontier_depth", run=run["run_id"]) == 1)
        assert daemon.request("DELETE", f"/v1/runs/{run['run_id']}").json()["stopped_by"] == "cancelled"
        assert error(waiting.result())[0] == 504


def test_the_limit_of_active_runs(daemon, host):
    host.routes["/robots.txt"] = host.hang
    start = {"seeds": [host.url]}
    started = [daemon.post("/v1/runs", start).json()["run_id"] for _ in range(200)]
    status, message = error(daemon.post("/v1/runs", start))
    assert (status, message.partition(";")[0]) == (429, "200 runs are active")
    daemon.request("DELETE", f"/v1/runs/{started[-1]}")
    assert daemon.post("/v1/runs", start).status == 202


def test_a_run_outlives_its_client_a_killed_worker_and_a_restart(dsn, host):
    seed = page(host, "/", *(page(host, f"/{number}") for number in range(60)))
    env = {**QUICK, "DATABASE_URL": dsn, "CRAWLER_PER_HOST_DELAY": "30ms"}
    with Daemon(**env) as first:
        body = json.dumps({"seeds": [seed], "follow_links": True})
        with socket.create_connection(("127.0.0.1", int(first.url.rpartition(":")[2]))) as client:
            client.sendall(
                f"POST /v1/crawl HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(body)}\r\n\r\n{body}".encode()
            )
            wait_for(lambda: len(host.log) > 5)
        os.kill(first.child("fetcher-0"), signal.SIGKILL)
        wait_for(lambda: len(host.log) > 15)
    with Daemon(**env) as second:
        wait_for(lambda: second.get("/v1/runs").json()["runs"][0]["fetched"] == 61)
    assert len(pages_requested(host)) <= 62
    assert min(gaps(host)) >= 0.03


def test_two_daemons_keep_one_pace_and_exact_budgets(dsn, host):
    seed = page(host, "/", *(f"{other_site(host, site)}/{n}" for n in range(40) for site in (1, 2)))
    env = {**QUICK, "DATABASE_URL": dsn, "CRAWLER_PER_HOST_DELAY": "60ms", "CRAWLERD_WORKERS": 2}
    body = {"seeds": [seed], "follow_links": True, "scope": "any", "max_pages": 25}
    with Daemon(**env) as one, Daemon(**env) as two, ThreadPoolExecutor() as threads:
        replies = list(threads.map(lambda daemon: daemon.post("/v1/crawl", body).json(), (one, two)))
    assert [each["stopped_by"] for each in replies] == ["max_pages"] * 2
    assert len(pages_requested(host)) == 50
    assert min(gaps(host) + gaps(host, "127.0.0.2")) >= 0.06


def test_a_big_crawl_does_not_hold_up_catalog_sync(world):
    mill = world.publisher("mill.example")
    with Host([f"127.0.1.{number}" for number in range(1, 41)]) as sites:
        sites.intercept = sites.hang
        daemon = world.daemon(env=QUICK, webConcurrency=100)
        daemon.post(
            "/v1/runs", {"seeds": [f"http://127.0.1.{number}:{sites.port}/" for number in range(1, 41)]}
        )
        wait_for(lambda: len(sites.log) >= 14)
        mill.publish(goods("mill.example/flour"))
        daemon.post("/crawl/trigger", {"networkId": NETWORK})
        wait_for(lambda: world.holds(goods("mill.example/flour")))
        assert len(sites.log) == 14
