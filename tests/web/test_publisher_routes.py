"""Signed calls, feedback, and following a trigger."""

import base64
import json
import time
import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest

from crawlerd.catalog import feedback
from crawlerd.catalog.clients.signing import Signer
from crawlerd.catalog.formats.faults import Fault
from crawlerd.sandbox.network import NETWORK
from crawlerd.sandbox.server import Reply
from tests.support import crawlerd, goods, wait_for

ID = "mill.example/flour"
SIGNED_ONLY = {"CRAWLERD_AUTH_DISABLED": "false"}


def seed(publisher):
    return base64.b64encode(bytes(publisher.key)).decode()


def signed(publisher, name=None, age=0):
    signer = Signer(name or publisher.node_id, publisher.key_id, seed(publisher))
    return {"Authorization": signer.authorization(b"", time.time() - age)}


@pytest.mark.parametrize("route", ["status", "feedback"])
def test_the_caller_is_whoever_signed(world, route):
    mill, rival = world.publisher("mill.example"), world.publisher("rival.example")
    mill.publish(goods(ID) | {"offers": []})
    world.sync()
    daemon, path = world.daemon(env=SIGNED_ONLY), f"/crawl/{route}?subscriberId=mill.example"
    assert ID in daemon.get(path, headers=signed(mill)).data.decode()
    assert daemon.get(path, headers=signed(rival)).json() in ([], {"items": []})
    revoked = world.publisher("revoked.example")
    world.dedi.keys["revoked.example", "key-1"]["state"] = "revoked"
    for headers in (
        {},
        signed(rival, "mill.example"),
        signed(mill, age=400),
        signed(mill, "nobody"),
        signed(revoked),
    ):
        reply = daemon.get(path, headers=headers)
        assert (reply.status, reply.headers["WWW-Authenticate"][:9]) == (401, "Signature")
    world.dedi.intercept = lambda request: Reply(503)
    assert daemon.get(path, headers=signed(mill, "other.example")).status == 503


def test_strangers_cannot_flood_the_registry_or_lock_a_publisher_out(world):
    mill = world.publisher("mill.example")
    mill.publish(goods(ID))
    world.sync()
    daemon = world.daemon(env=SIGNED_ONLY)
    statuses = [daemon.get("/crawl/status", headers=signed(mill, f"stranger{n}")).status for n in range(150)]
    assert set(statuses) == {401, 429}
    assert sum("stranger" in request.path for request in world.dedi.log) == statuses.count(401)
    assert daemon.get("/crawl/status", headers=signed(mill)).status == 200


def test_the_command_reads_a_remote_crawler(world, tmp_path):
    mill = world.publisher("mill.example")
    world.host.put(world.path(mill.publish(goods(ID))["baseline"]), "tampered")
    world.sync()
    (tmp_path / "key").write_text(seed(mill) + "\r\n")
    remote = ["status", "--url", world.daemon(env=SIGNED_ONLY).url, "--node", "mill.example"]
    key = ["--key-id", "key-1", "--key-file", tmp_path / "key"]
    assert json.loads(crawlerd(*remote, *key, "--json").stdout)[0]["parked"]
    assert "fix: List the SHA-256" in crawlerd(*remote, *key, "--feedback").stdout
    assert "HTTP 401" in crawlerd(*remote, expect=1).stderr
    other_service = world.host.put("/crawl/status", '{"status": "ok"}')
    assert "check --url" in crawlerd("status", "--url", other_service, "--node", "x", expect=1).stderr


@pytest.mark.parametrize("source", ["file", "credential"])
def test_signed_pushes(world, tmp_path, source):
    crawler = world.publisher("crawler.example", network=None)
    world.discovery.signer_key = bytes(crawler.key.verify_key)
    world.publisher("mill.example").publish(goods(ID))
    assert world.sync() == {ID: "discovery_unavailable"}
    (tmp_path / "signingKey").write_text(seed(crawler) + "\n")
    env = (
        {"CRAWLERD_SIGNING_KEY_FILE": tmp_path / "signingKey"}
        if source == "file"
        else {"CREDENTIALS_DIRECTORY": tmp_path}
    )
    done = world.run("sync", CRAWLERD_SIGNING_KEY_ID="key-1", LOG_LEVEL="debug", **env)
    world.assert_holds(goods(ID))
    assert seed(crawler) not in done.stdout + done.stderr


def test_feedback_collapses_pages_and_is_pruned(world):
    mill = world.publisher("mill.example")
    for number in range(5):
        world.host.put(world.path(mill.publish(goods(f"c{number}"))["baseline"]), "tampered")
    for _ in range(3):
        world.sweep_next_time()
        world.sync()
    daemon, items, cursor = world.daemon(), [], ""
    while cursor is not None:
        reply = daemon.get(f"/crawl/feedback?subscriberId=mill.example&limit=2&cursor={cursor}").json()
        items, cursor = items + reply["items"], reply.get("next")
    assert sorted((each["catalogId"], each["count"]) for each in items) == [(f"c{n}", 3) for n in range(5)]
    assert all(each[name] for each in items for name in ("time", "code", "url", "expected", "found", "fix"))
    assert daemon.get("/crawl/feedback?subscriberId=mill.example&cursor=x").status == 400
    world.sql("UPDATE crawlerd.feedback SET last_at = now() - interval '8 days'")
    world.sql("DELETE FROM crawlerd.chore WHERE starts_with(name, 'catalog.prune')")
    wait_for(lambda: world.feedback("mill.example") == [])


def test_feedback_keeps_the_crawlers_secrets(world):
    mill = world.publisher("mill.example")
    mill.publish(goods(ID))
    refusal = {
        "status": "NACK",
        "error": {"code": "X", "message": f"see {world.discovery.push_url} or 10.1.2.3 on es.internal"},
    }
    world.discovery.script.append(Reply.json({"message": refusal}, 400))
    pages = {
        "/error": Reply(500, b"SECRET"),
        "/html": Reply(200, b"SECRET"),
        "/json": Reply.json({"nodeId": "SECRET"}),
    }
    world.host.files |= pages
    world.host.routes["/garbage"] = lambda request: [b"SECRET\r\n\r\n"]
    world.dedi.enlist(
        NETWORK, "mill.example", mill.index_url, *(world.host.url + path for path in (*pages, "/garbage"))
    )
    assert len(world.sync()) == 5
    told = json.dumps([world.feedback("mill.example"), world.status(ID)])
    assert len(world.feedback("mill.example")) == 5
    assert [
        word for word in ("SECRET", "10.1.2.3", "es.internal", f":{world.discovery.port}") if word in told
    ] == []


def test_a_run_can_be_followed(world):
    daemon = world.daemon()
    wait_for(lambda: world.sql("SELECT 1 FROM crawlerd.network WHERE listed_at IS NOT NULL"))
    mill = world.publisher("mill.example")
    mill.publish(goods(ID))
    world.host.put(world.path(mill.publish(goods("bad"))["baseline"]), "tampered")
    path = (
        "/crawl/runs/"
        + daemon.post("/crawl/trigger", {"networkIds": [NETWORK, "no/such"]}, headers=daemon.bearer).json()[
            "runId"
        ]
    )
    run = wait_for(lambda: (run := daemon.get(path).json())["state"] == "finished" and run)
    assert run["indexes"] == {"total": 1, "polled": 1, "failed": 0}
    assert run["catalogs"] == {"pending": 0, "pushed": 1, "wiped": 0, "skipped": 0, "failed": 1, "refused": 0}
    assert list(run["networkErrors"]) == ["no/such"]
    assert {daemon.get(f"/crawl/runs/{each}").status for each in ("x", uuid.uuid4())} == {404}


def test_a_flood_of_triggers_coalesces_and_loses_no_edit(world):
    mill, daemon = world.publisher("mill.example"), world.daemon()
    started = time.monotonic()
    with ThreadPoolExecutor(8) as threads:
        replies = list(
            threads.map(lambda _: daemon.post("/crawl/trigger", {"networkId": NETWORK}), range(300))
        )
    mill.publish(goods(ID))
    daemon.post("/crawl/trigger", {"networkId": NETWORK})
    wait_for(lambda: world.holds(goods(ID)))
    allowed = time.monotonic() - started + 6
    assert {reply.status for reply in replies} == {202}
    assert len(world.sql("SELECT 1 FROM crawlerd.trigger_run")) <= allowed
    assert world.host.requested().count(mill.index_path) <= allowed


def test_one_publishers_feedback_does_not_crowd_out_anothers(world):
    notes = [feedback.Note("loud", str(n), Fault("gap", "")) for n in range(feedback.KEPT_PER_NODE + 1)]
    feedback.record(world.database, [*notes, notes[0]._replace(node_id="quiet")])
    assert world.told("quiet") == {"gap"}
