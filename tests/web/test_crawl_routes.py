import re

import pytest

from crawlerd import __version__
from crawlerd.sandbox.network import NETWORK
from crawlerd.sandbox.server import Reply
from tests.support import Daemon, goods, wait_for

ID = "mill.example/flour"
TEXT = "text/plain; charset=utf-8"


def said(reply):
    return reply.status, reply.headers["Content-Type"], reply.data.decode()


def test_trigger_replies(world):
    daemon = world.daemon()
    for body in ({"networkIds": [NETWORK]}, {"NETWORKID": "unknown/net", "networkIds": None, "other": 1}):
        status, kind, text = said(daemon.post("/crawl/trigger", body, headers=daemon.bearer))
        assert (status, kind) == (202, "application/json")
        assert re.fullmatch(
            r'\{"runId":"[0-9a-f]{8}-[0-9a-f]{4}-4[0-9a-f]{3}-[0-9a-f]{4}-[0-9a-f]{12}"\}\n', text
        )
    for body in ("", {}, {"networkIds": []}):
        required = "at least one of networkId or networkIds is required\n"
        assert said(daemon.post("/crawl/trigger", body)) == (400, TEXT, required)
    for body in (
        "{",
        [],
        {"networkIds": "a"},
        {"networkId": 7},
        {"networkId": "a\0"},
        "[" * 5000,
        " " * 70_000,
    ):
        status, kind, text = said(daemon.post("/crawl/trigger", body))
        assert (status, kind, text[:22]) == (400, TEXT, "decoding request body:")
    chunked = daemon.request("PUT", "/crawl/trigger", body=iter([b'{"networkId":', b'"a/b"}']))
    assert (chunked.status, "operator's key" in chunked.json()["error"]) == (403, True)
    assert world.sql("SELECT 1 FROM crawlerd.network WHERE id = 'a/b'") == []
    assert said(daemon.get("/crawl/other")) == (404, TEXT, "404 page not found\n")


@pytest.mark.parametrize(
    ("keys", "error"),
    [
        ({"discoveryPushUrl": "", "networks": ""}, "catalogcrawler: crawler is not running"),
        ({"registryId": "registry", "networks": ""}, "catalogcrawler: no RegistryMetadataLookup configured"),
    ],
)
def test_a_trigger_that_cannot_work(world, keys, error):
    reply = world.daemon(**keys).post("/crawl/trigger", {"networkId": NETWORK})
    assert (reply.status, reply.json()["error"][: len(error)]) == (500, error)


def test_status_replies_and_metrics(world):
    mill = world.publisher("mill.example")
    mill.publish(goods(ID))
    failing = world.path(mill.publish(goods("mill.example/bran"))["baseline"])
    world.host.routes[failing] = lambda request: Reply(503, headers={"Retry-After": "600"})
    daemon = world.daemon("--workers", 2)
    wait_for(lambda: daemon.metric("crawler_syncs_total") == 2)

    bran, flour = daemon.get("/crawl/status?subscriberId=mill.example").json()
    for item, name in [
        (bran, "nextAttemptAt"),
        (bran, "behindSince"),
        *(
            (each, n)
            for each in (bran, flour)
            for n in ("updatedAt", "indexLastPolledAt", "indexLastSucceededAt")
        ),
    ]:
        assert re.fullmatch(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\dZ", item.pop(name))
    assert "HTTP 503" in bran.pop("lastError")
    common = {"keyIds": ["key-1"], "indexUrl": mill.index_url, "retired": False, "seenEntryVersion": 1}
    assert flour == {
        "catalogId": ID,
        "everSynced": True,
        "entryVersion": 1,
        "queued": False,
        "keyIds": ["key-1"],
        **common,
    }
    assert bran == {
        "catalogId": "mill.example/bran",
        "everSynced": False,
        "entryVersion": 0,
        "queued": True,
        "attempts": 1,
        **common,
    }

    assert len(daemon.get(f"/crawl/status?subscriberId=mill.example&catalogId={ID}").json()) == 1
    assert said(daemon.get("/crawl/status?subscriberId=no%00body")) == (200, "application/json", "[]\n")
    for query in (f"subscriberId=rival&catalogId={ID}", "subscriberId=mill.example&catalogId=%00"):
        assert said(daemon.get(f"/crawl/status?{query}")) == (
            404,
            "application/json",
            '{"error":"catalog not found"}\n',
        )
    assert said(daemon.post("/crawl/status", "")) == (405, TEXT, "method not allowed: POST\n")
    assert said(daemon.get("/crawl/status"))[2].startswith("subscriberId query param is required")

    assert daemon.metric("crawler_syncs_total", outcome="failed", code="http_error") == 1
    assert daemon.metric("crawler_push_duration_seconds_count") == 1
    assert daemon.metric("crawler_catalog_bytes_total", direction="pushed") == len(
        world.discovery.accepted[0]
    )
    assert daemon.metric("crawler_http_requests_total", route="/crawl/status", status="404") == 2
    wait_for(lambda: daemon.metric("crawler_queue_depth", kind="sync") == 1)
    exposed = daemon.get("/metrics").data.decode()
    assert "mill.example" not in exposed
    assert all(line.startswith(("#", "crawler_")) for line in exposed.splitlines())


def test_probes(dsn):
    with Daemon(DATABASE_URL=dsn, CRAWLD_API_KEY="k") as daemon:
        assert said(daemon.get("/healthz")) == said(daemon.get("/readyz")) == (200, TEXT, "ok")
        assert daemon.get("/version").json() == {"version": __version__}
        assert daemon.get("/metrics").status == 200


def test_a_trigger_widens_discovery_but_not_scope(world):
    other = "other.example/net"
    guest = world.publisher("guest.example", other)
    guest.publish(goods("guest.example/public"))
    guest.publish(goods("guest.example/scoped"), networkIds=[other])
    daemon = world.daemon(indexIntervalSeconds=0.5, apiKey="secret")
    assert daemon.post("/crawl/trigger", {"networkId": NETWORK}).status == 202
    assert daemon.post("/crawl/trigger", {"networkId": other}).status == 401
    assert (
        daemon.post("/crawl/trigger", {"networkId": other}, headers={"Authorization": "Bearer secret"}).status
        == 202
    )
    wait_for(lambda: world.holds(goods("guest.example/public")))
    guest.publish(goods("guest.example/public", 3))
    wait_for(lambda: world.holds(goods("guest.example/public", 3)))
    assert world.on_sale() == {"guest.example/public"}
