"""An operator's month: explanations, keys with roles, the journal's cursor, schedules, erasure and traces."""

import hmac
import json
import re
import zlib

import psycopg
import pytest
import urllib3
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from crawlerd.catalog.admin import acts
from crawlerd.catalog.admin.explain import explain
from crawlerd.catalog.archive import journal, prune, reads
from crawlerd.catalog.archive.journal_events import JournalEvent
from crawlerd.catalog.selection import Selection
from crawlerd.sandbox.network import NETWORK
from crawlerd.sandbox.publisher import catalog, resource
from crawlerd.sandbox.server import Reply
from tests.support import crawlerd, goods, page, wait_for
from tests.web.conftest import DESCRIPTION

NODE, MILL = "mill.example", "mill.example/flour"
KEYS = {role: f"{role}-0123456789abcdef" for role in ("read", "crawl", "operate")}


def first_cause(world, node=NODE):
    world.sync()
    who, text, _ = explain(world.database, node).causes[0]
    return f"{who}: {text}"


def test_a_seller_without_a_catalog_is_told_why(world, mill):
    mill.publish(goods(MILL))
    world.dedi.enlist(NETWORK, "bare.example")
    world.dedi.enlist(NETWORK, "copy.example", mill.index_url)
    world.dedi.enlist(NETWORK, "page.example", page(world.host, "/", "/a"))
    world.publisher("typo.example").publish(goods("typo.example/a"), networkIds=[NETWORK + "s"])
    world.publisher("draft.example").publish(goods("draft.example/a"))
    world.dedi.networks[NETWORK]["draft.example"]["state"] = "draft"
    assert "no live record" in first_cause(world, "mil.example")
    assert "a draft does not count" in first_cause(world, "draft.example")
    assert "the seller: Its registry record names no index" in first_cause(world, "bare.example")
    assert "serves the index of mill.example" in first_cause(world, "copy.example")
    assert "cannot be read" in first_cause(world, "page.example")
    assert f"the nearest is {NETWORK}" in first_cause(world, "typo.example")
    assert explain(world.database, NODE).causes == []


def test_what_hides_a_catalog_or_an_item_comes_first(world, mill):
    offers = [{"id": "o", "resourceIds": ["rye"]}]
    content = catalog(MILL, [resource("rye", "Rye", price=2.5), resource("oat")], offers)
    mill.publish(content | {"validity": {"endDate": "2020-01-01T00:00:00Z"}})
    assert "outside its validity" in first_cause(world)
    mill.publish(content, compact=True)
    assert "no offer names (oat)" in first_cause(world)
    assert f"{MILL}  rye  Rye  2.5" in world.run("explain", NODE, "--item", "RYE").stdout
    assert json.loads(world.run("block", "--node", NODE, "--json").stdout) == {"act": "block", "catalogs": 1}
    assert first_cause(world).startswith("the crawler's operator: The whole seller is blocked")


def test_each_key_does_what_its_role_allows_and_is_named_in_the_records(world, mill):
    mill.publish(goods(MILL))
    world.sync()
    daemon = world.daemon(apiKeys=[f"{role}er:{role}:{key}" for role, key in KEYS.items()])
    headers = {role: {"Authorization": f"Bearer {key}"} for role, key in KEYS.items()} | {"none": {}}

    def statuses(path, body):
        return [daemon.post(path, body, headers=each).status for each in headers.values()]

    assert statuses("/v1/runs", {"seeds": [world.host.url]}) == [403, 202, 202, 401]
    assert statuses("/v1/catalogs/block", {}) == [403, 403, 400, 401]
    assert statuses("/v1/catalogs/block", {"nodes": [NODE]}) == [403, 403, 200, 401]

    def read(path):
        return daemon.get(path, headers=headers["read"]).json()

    wait_for(lambda: read(f"/v1/catalogs?node={NODE}")["catalogs"][0]["state"] == "hidden")
    wait_for(
        lambda: "the key operateer" in [each.get("by") for each in read("/v1/catalogs/history")["events"]]
    )
    assert {each["started_by"] for each in read("/v1/runs")["runs"]} == {"crawler", "operateer"}
    assert read(f"/v1/catalogs/explain?node={NODE}&limit=1")["next"] == "1"
    signed_in = daemon.request("POST", "/console/sign-in", body=f"key={KEYS['read']}", redirect=False)
    session = {"Cookie": signed_in.headers["Set-Cookie"].partition(";")[0], "Authorization": ""}
    assert b"Item r0" in daemon.get(f"/console/explain?node={NODE}", headers=session).data
    assert daemon.request("POST", f"/console/publisher/unblock?node={NODE}", headers=session).status == 403


def test_a_cursor_gives_each_event_once_whatever_order_transactions_commit_in(database):
    def record(db, name):
        journal.append(db, [journal.Line(name, "", JournalEvent("fault"))])

    def after(cursor):
        return reads.after(database, Selection(), cursor, 10)

    record(database, "first")
    [first] = wait_for(lambda: after(""))
    with database.direct() as slow, slow.transaction():
        record(slow, "began earlier")
        record(database, "committed earlier")
        database.rows("SELECT pg_sleep(0.2)")  # This is longer than the wait for transactions to show.
        assert after(first.cursor) == []
    assert [each.node_id for each in after(first.cursor)] == ["began earlier", "committed earlier"]
    acts.run(database, acts.Act("block", "me"), Selection((NODE,)))
    database.transact(lambda db: (prune.revisions(db, 0), prune.journal(db, 0)))
    with pytest.raises(reads.BadCursor, match="start again"):
        after(first.cursor)
    [kept] = wait_for(lambda: after(""))
    assert after(kept.cursor) == []


def test_a_schedule_runs_once_after_an_outage_and_each_run_sends_a_signed_notice(world):
    notices = []
    world.host.routes["/hook"] = lambda request: (
        notices.append(request) or Reply(503 if len(notices) == 1 else 204)
    )
    nodes = [world.daemon(webPrivateHosts="127.0.0.1", apiKey="secret") for _ in range(2)]
    body = {
        "seeds": [page(world.host, "/")],
        "name": "docs",
        "every": "1h",
        "notify": f"{world.host.url}/hook",
    }
    nodes[0].post("/v1/runs", body, headers={"Authorization": "Bearer secret"})
    wait_for(lambda: len(notices) == 2)
    world.sql("UPDATE crawlerd.dataset SET next_run_at = now() - interval '10.5 hours'")
    wait_for(lambda: len(notices) == 3)
    assert json.loads(notices[2].body).items() >= {"started_by": "the schedule", "state": "finished"}.items()
    key = hmac.new(b"secret", b"notify", "sha256").hexdigest().encode()
    signed = notices[2].headers["crawlerd-timestamp"].encode() + b"." + notices[2].body
    assert notices[2].headers["crawlerd-signature"] == hmac.new(key, signed, "sha256").hexdigest()
    assert world.sql("SELECT next_run_at > now() + interval '25 minutes' FROM crawlerd.dataset") == [(True,)]
    assert len(world.sql("SELECT 1 FROM crawlerd.crawl_run")) == 2
    assert nodes[0].metric("crawler_dataset_success_age_seconds", dataset="docs") < 60


def test_an_erased_sellers_content_is_nowhere(world, mill):
    phone = "+49 555 0123456"
    world.discovery.storage.validates = False

    def places():
        with psycopg.connect(world.database.dsn.main) as db:
            tables = [
                name
                for (name,) in db.execute("SELECT tablename FROM pg_tables WHERE schemaname = 'crawlerd'")
            ]
            found = {name for name in tables if phone in str(db.execute(f"TABLE crawlerd.{name}").fetchall())}
            blobs = [zlib.decompress(each) for (each,) in db.execute("SELECT content FROM crawlerd.blob")]
        return found | ({"blob"} if any(phone.encode() in each for each in blobs) else set())

    for price in (1, 2, 3):
        mill.publish(goods(MILL, 600, phone=phone, price=price))
        world.sync()
    mill.publish(goods(f"{NODE}/b") | {"bppId": [phone]})
    world.publisher("other.example").publish(other := goods("other.example/a"))
    world.sync()
    assert places() >= {"blob", "item", "feedback"}
    world.run("erase", "--node", NODE, "--reason", "its request", expect=2)
    world.run("erase", "--node", NODE, "--reason", "its request", "--yes")
    mill.publish(last := goods(MILL, phone=phone), compact=True)
    assert (world.sync(), places()) == ({}, set())
    world.assert_gone(MILL), world.assert_holds(other)
    assert "erase of the whole node" in world.run("history", "--node", NODE).stdout
    world.run("unblock", "--node", NODE)
    world.sync()
    world.assert_holds(last)


@pytest.mark.parametrize(
    ("trigger", "jobs"),
    [({"subscriberId": NODE}, ["poll", "sync"]), ({"networkId": NETWORK}, ["list", "poll", "sync"])],
)
def test_one_trace_follows_an_edit_from_trigger_to_push(world, mill, trigger, jobs):
    names, pushed = set(), []

    def collect(request):
        for each in ExportTraceServiceRequest.FromString(request.body).resource_spans:
            names.update(
                (span.trace_id.hex(), span.name) for scope in each.scope_spans for span in scope.spans
            )
        return Reply(200)

    world.host.routes["/v1/traces"] = collect
    mill.publish(goods(MILL))
    world.sync()
    daemon = world.daemon(env={"OTEL_EXPORTER_OTLP_ENDPOINT": world.host.url, "OTEL_BSP_SCHEDULE_DELAY": 50})
    wait_for(
        lambda: "poll" in {name for _, name in set(names)} or not world.sql("SELECT 1 FROM crawlerd.job")
    )
    world.discovery.intercept = lambda request: pushed.append(request.headers["traceparent"])
    mill.publish(goods(MILL, 3))
    trace = daemon.post("/crawl/trigger", trigger).json()["runId"].replace("-", "")
    wait_for(lambda: {(trace, name) for name in ("trigger", *jobs)} <= set(names))
    assert pushed[-1].startswith(f"00-{trace}-")


def arrays(value):
    if isinstance(value, dict) and value.get("type") == "array":
        yield value
    for each in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        yield from arrays(each)


def test_the_description_has_what_generators_of_clients_need():
    operations = [
        each for item in DESCRIPTION["paths"].values() for key, each in item.items() if key != "parameters"
    ]
    assert len({each["operationId"] for each in operations}) == len(operations)
    assert [each for each in arrays(DESCRIPTION) if "items" not in each] == []


def test_a_crawl_path_beside_the_operators_routes_opens_none_of_them(world):
    daemon = world.daemon(crawlPath="/v1/catalogs/")
    assert daemon.post("/v1/catalogs/block", {"nodes": [NODE]}).status == 401
    trigger = json.dumps({"networkId": NETWORK})
    assert urllib3.request("POST", f"{daemon.url}/v1/catalogs/trigger", body=trigger).status == 202


def test_the_catalogs_are_read_page_by_page(world, mill):
    names = [f"{NODE}/{number}" for number in range(4)]
    for name in names:
        mill.publish(goods(name))
    world.sync()
    daemon = world.daemon()
    first = daemon.get("/v1/catalogs?limit=2", headers=daemon.bearer).json()
    last = daemon.get(f"/v1/catalogs?limit=2&cursor={first['next']}", headers=daemon.bearer).json()
    assert [each["catalogId"] for each in first["catalogs"] + last["catalogs"]] == names
    assert "next" not in last


def test_the_console_shows_items_and_exact_times_and_follows_a_keys_role(world, mill):
    mill.publish(catalog(MILL, [resource("rye", "Dark rye", price=2.5), resource("oat", "Rolled oats")]))
    world.sync()
    daemon = world.daemon(apiKeys=[f"reader:read:{KEYS['read']}"])
    reader = {"Authorization": f"Bearer {KEYS['read']}"}
    found = daemon.get(f"/console/explain?node={NODE}&q=RYE", headers=reader).data.decode()
    assert ("Dark rye" in found, "2.5" in found, "Rolled oats" in found) == (True, True, False)
    seller = daemon.get(f"/console/publisher?node={NODE}", headers=reader).data.decode()
    assert re.search(r'title="\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d', seller)
    assert daemon.request("POST", f"/console/publisher/retry?node={NODE}", headers=reader).status == 403


def test_the_daemon_logs_a_runs_start_and_end_and_refuses_an_unknown_filter(world):
    daemon = world.daemon(webPrivateHosts="127.0.0.1")
    run_id = daemon.post("/v1/crawl", {"seeds": [page(world.host, "/")]}).json()["run_id"]
    wait_for(lambda: daemon.logged(f"run {run_id} starts") and daemon.logged(f"run {run_id} ends"))
    assert [daemon.get(path).status for path in ("/v1/runs?nmae=docs", "/v1/datasets?nmae=docs")] == [
        400,
        400,
    ]


def test_nothing_of_opentelemetry_is_imported_unless_traces_are_on(world, mill):
    mill.publish(goods(MILL))
    imports = crawlerd("sync", "--config", world.config(), PYTHONPROFILEIMPORTTIME=1).stderr
    assert ("crawlerd.tracing" in imports, "opentelemetry" in imports) == (True, False)


def test_an_id_that_another_seller_holds_is_explained(world, mill):
    world.publisher("first.example").publish(goods("bread"))
    world.sync()
    mill.publish(goods("bread"))
    assert first_cause(world).startswith("the seller: It is not on sale: the id belongs to another catalog")
    assert explain(world.database, NODE).causes[1].text.startswith("first.example holds the id bread.")
    assert explain(world.database, "first.example").causes == []


def test_a_loss_that_an_audit_saw_is_explained(world, mill):
    search = world.discovery.serve_search(world.database.dsn.main)
    world.keys |= {"discoveryReadUrl": search.read_url, "auditAfterSeconds": 0}
    mill.publish(goods(MILL))
    world.sync()
    world.discovery.lose(MILL)
    world.run("audit", "--all", expect=1)
    found = explain(world.database, NODE)
    assert "Discovery differs from what it acknowledged (lost:" in found.causes[0].text
    assert {each.remark for each in found.items} == {"the last audit found its catalog lost"}


@pytest.mark.parametrize(
    "act", ["retry", "resync", "block", "unblock", "approve", "release", "reset", "erase"]
)
def test_each_act_answers_in_json(world, mill, act):
    mill.publish(goods(MILL))
    world.sync()
    if act == "unblock":
        world.run("block", "--node", NODE)
    more = {"release": [MILL], "erase": ["--node", NODE, "--reason", "asked", "--yes"]}.get(
        act, ["--node", NODE]
    )
    count = 0 if act in ("retry", "approve") else 1
    assert json.loads(world.run(act, *more, "--json").stdout) == {"act": act, "catalogs": count}
