import json

import pytest

from crawlerd.sandbox.network import NETWORK
from crawlerd.sandbox.server import Reply
from tests.catalog.admin.test_operating import dump
from tests.support import goods

ID = "mill.example/flour"
EARLY = """
CREATE TABLE crawler_catalog (catalog_id text PRIMARY KEY, index_url text NOT NULL, participant_id text,
    version bigint, status text NOT NULL, reason text, updated_at timestamptz NOT NULL DEFAULT now(),
    push_status jsonb DEFAULT '[{"status": "pushed"}]', http_status integer DEFAULT 200,
    last_pushed_at timestamptz DEFAULT now());
CREATE TABLE crawler_queue (id uuid PRIMARY KEY DEFAULT gen_random_uuid(), catalog_id text NOT NULL UNIQUE,
    index_url text NOT NULL, op text NOT NULL, status text NOT NULL, attempts integer NOT NULL DEFAULT 0,
    next_attempt_at timestamptz NOT NULL DEFAULT 'infinity', claimed_at timestamptz DEFAULT now(),
    enqueued_at timestamptz NOT NULL DEFAULT now(), from_version bigint DEFAULT 0,
    to_version bigint NOT NULL DEFAULT 0);
CREATE TABLE crawler_index (index_url text PRIMARY KEY, participant_id text,
    updated_at timestamptz NOT NULL DEFAULT now(), sync_status text DEFAULT 'ok',
    index_version bigint DEFAULT 3, last_crawled_at timestamptz DEFAULT now(), next_crawl_at timestamptz)"""
LATER = """
ALTER TABLE crawler_catalog ADD entry_version bigint, ADD descriptor jsonb, ADD provider jsonb, ADD catalog_type text,
    DROP push_status, ADD push_status text;
ALTER TABLE crawler_queue ADD claim_id uuid DEFAULT gen_random_uuid(), ADD park_count integer NOT NULL DEFAULT 0,
    ADD parked_at timestamptz, ADD abandoned_at timestamptz, ADD entry_version bigint DEFAULT 0;
ALTER TABLE crawler_index ADD etag text DEFAULT '"1"', ADD last_modified text"""


class GoCrawler:
    """Leaves the tables, and Discovery, as the Go crawler would."""

    def __init__(self, world, late):
        self.world, self.late = world, late
        for statement in (f"{EARLY};{LATER}" if late else EARLY).split(";"):
            world.sql(statement)

    def insert(self, table, **row):
        values = ", ".join(f"%({name})s" for name in row)
        self.world.sql(
            f"INSERT INTO {table} ({', '.join(row)}) VALUES ({values}) ON CONFLICT DO NOTHING", **row
        )

    def synced(self, publisher, name, *, static=False):
        content, entry = publisher.contents[name], publisher.entries[name]
        self.insert(
            "crawler_index",
            index_url=publisher.index_url,
            participant_id=None if static else publisher.node_id,
        )
        later = {
            "entry_version": entry["entryVersion"],
            "catalog_type": entry.get("catalogType", "REGULAR"),
            **{k: json.dumps(content[k]) for k in ("descriptor", "provider")},
        }
        row = {"catalog_id": name, "index_url": publisher.index_url, "version": publisher.version(name)}
        self.insert("crawler_catalog", **row, status="active", **later if self.late else {})
        directive = {"catalogId": content["id"], "updateMode": "FULL"}
        if networks := entry.get("networkIds"):
            directive["visibleTo"] = networks
        message = {"catalogs": [content], "publishDirectives": [directive]}
        self.world.discovery.accepted.append(
            json.dumps({"context": {"bppId": "go"}, "message": message}).encode()
        )


@pytest.fixture(params=["early", "late"])
def go(request, world):
    crawler = GoCrawler(world, request.param == "late")
    # Every real database has this column too. The release, which the upgrade tests run, cannot read past it.
    world.sql("ALTER TABLE crawler_index ADD source text DEFAULT 'registry'")
    return crawler


def test_cursors_tombstones_and_pending_work_carry_over(world, go, mill, rival):
    for name in (ID, "edited", "retiring", "rolled-back", "vanished"):
        mill.publish(goods(name), networkIds=[NETWORK])
        mill.publish(goods(name, 3), networkIds=[NETWORK])
        go.synced(mill, name)
    here = {"index_url": mill.index_url}
    go.insert("crawler_catalog", catalog_id="retired", version=0, status="retired", **here)
    go.insert("crawler_catalog", catalog_id="failed", status="active", reason="digest mismatch", **here)
    go.insert("crawler_queue", catalog_id="retiring", op="retire", status="failed", **here)
    go.insert("crawler_queue", catalog_id="edited", op="sync", status="in_progress", **here)
    go.insert("crawler_queue", catalog_id=ID, op="retire", status="queued", index_url=rival.index_url)
    for name in ("retiring", "rolled-back", "vanished"):
        del mill.entries[name], mill.contents[name]
    for name in ("edited", "retired", "failed", "rolled-back"):
        mill.publish(goods(name, 1, kind="New"))
    rival.publish(goods("vanished", 1))

    before = dump(world)
    counts = {"active": 4, "retired": 1, "toRetire": 1, "alreadyKnown": 0, "skipped": {}}
    counts["innerIdUnknown"] = dict.fromkeys(("retiring", "vanished"), "its index no longer lists it")
    assert json.loads(world.run("import-onix", "--dry-run", "--json").stdout) == {"dryRun": True, **counts}
    assert dump(world) == before
    assert json.loads(world.run("import-onix", "--json").stdout) == {"dryRun": False, **counts}
    assert world.status(ID)["everSynced"]

    pushes = len(world.discovery.accepted)
    assert world.sync() == {"retired": "relisted", "rolled-back": "rollback", "vanished": "id_conflict"}
    world.assert_holds(
        goods(ID, 3), goods("rolled-back", 3), *(goods(n, 1, kind="New") for n in ("edited", "failed"))
    )
    world.assert_gone("retiring")
    assert any(ID.encode() in body for body in world.discovery.accepted[pushes:]) != go.late

    before = dump(world)
    assert "6 known already" in world.run("import-onix").stdout
    assert dump(world) == before
    world.pass_time()
    world.sync()
    assert world.on_sale() == {ID, "edited", "failed", "rolled-back"}


def test_a_public_catalog_is_pushed_into_the_configured_networks(world, go, mill):
    mill.publish(goods(ID))
    go.synced(mill, ID)
    assert world.on_sale(NETWORK) == set()
    world.run("import-onix")
    assert world.sync() == {}
    world.assert_holds(goods(ID))


def test_repush_repairs_what_the_go_crawler_delivered(world, go, mill):
    mill.publish(goods(ID))
    go.synced(mill, ID)
    world.discovery.lose_everything()
    world.run("import-onix", "--repush")
    world.sync()
    world.assert_holds(goods(ID))


def test_a_registry_outage_after_the_import_hides_nothing(world, go, mill):
    mill.publish(goods(ID))
    go.synced(mill, ID)
    world.run("import-onix")
    world.dedi.intercept = lambda request: Reply(503)
    for _ in range(2):
        world.sync()
        world.pass_time()
    assert world.on_sale() == {ID}


def test_a_static_index_is_asked_for_its_node(world, go, empty_dsn):
    mill = world.publisher("mill.example", network=None)
    mill.publish(goods("cat-1"))
    go.synced(mill, "cat-1", static=True)
    world.keys["staticIndexUrls"] = mill.index_url
    world.host.intercept = lambda request: Reply(503)
    assert "skipped cat-1: its node is unknown" in world.run("import-onix", expect=1).stdout
    world.host.intercept = None
    assert "--from" in world.run("import-onix", "--from", empty_dsn, expect=1).stderr
    world.run("import-onix")
    mill.retire("cat-1")
    assert world.sync() == {}
    world.assert_gone("cat-1")


def test_a_second_import_can_add_repush(world, go, mill):
    mill.publish(goods(ID))
    go.synced(mill, ID)
    world.run("import-onix")
    world.sync()
    world.run("import-onix", "--repush")
    world.sync()
    assert world.on_sale(NETWORK) == {ID}


def test_what_the_go_crawler_let_through_is_put_right(world, go, mill, rival):
    revoked, blocked = world.publisher("revoked.example"), world.publisher("blocked.example")
    world.dedi.enlist(NETWORK, "rival.example", mill.index_url)
    go.insert("crawler_index", index_url=mill.index_url, participant_id="rival.example")
    world.keys["networks"] = [NETWORK, "claimed.example/net"]
    world.dedi.networks["claimed.example/net"] = {}
    mill.publish(goods("cat-1"), networkIds=world.keys["networks"])
    revoked.publish(goods("cat-2"))
    blocked.publish(goods("cat-3"), "blocked.example/cat-3")
    for publisher in (mill, revoked, blocked):
        go.synced(publisher, *publisher.entries)
    world.dedi.keys["revoked.example", "key-1"]["state"] = "revoked"
    world.run("import-onix")
    world.run("block", "--node", "blocked.example")
    assert world.sync() == {"cat-2": "revoked_key"}
    assert world.on_sale() == world.on_sale(NETWORK) == {"cat-1"}


def unknown_after_import(world):
    return json.loads(world.run("import-onix", "--json").stdout)["innerIdUnknown"]


@pytest.mark.parametrize("ending", ["retired", "revoked"])
def test_a_catalog_that_ends_before_its_first_sync_goes_under_its_inner_id_too(world, go, mill, ending):
    mill.publish(goods("inner"), ID)
    go.synced(mill, ID)
    assert unknown_after_import(world) == {}
    assert world.on_sale() == {"inner"}
    if ending == "retired":
        mill.retire(ID)
    else:
        world.dedi.keys["mill.example", "key-1"]["state"] = "revoked"
    world.sync()
    assert world.on_sale() == set()


def test_an_inner_id_is_kept_from_a_rival_and_takes_later_edits(world, go, mill, rival):
    mill.publish(goods("inner"), ID)
    go.synced(mill, ID)
    world.run("import-onix")
    rival.publish(goods("inner", 1))
    assert world.sync() == {"inner": "id_conflict"}
    world.assert_holds(goods("inner"))
    mill.publish(goods("inner", 3), ID)
    world.sync()
    world.assert_holds(goods("inner", 3))


def test_an_inner_id_that_cannot_be_verified_is_reported_and_learnt_by_a_later_import(world, go, mill):
    for name in ("forged", "gone", "retired"):
        mill.publish(goods(f"inner-{name}"), name)
        go.synced(mill, name)
    mill.retire("retired")
    world.host.put(world.path(mill.entries["forged"]["baseline"]), "{}")
    world.host.intercept = lambda request: Reply(404) if "gone" in request.path else None
    said = world.run("import-onix").stdout
    assert "forged: its files cannot be verified (digest_mismatch)" in said
    assert "gone: its files cannot be verified (http_error)" in said
    assert "retired: it is retired" in said
    world.host.intercept = None
    assert unknown_after_import(world).keys() == {"forged", "retired"}
    mill.retire("gone")
    world.sync()
    assert world.on_sale() == {"inner-forged", "inner-retired"}


def test_an_inner_id_that_may_be_anothers_is_never_taken(world, go, mill, rival):
    mill.publish(goods("synced"))
    world.sync()
    theirs = {
        "synced": "synced",
        "plain": "plain",
        "shared": "mill.example/a",
        "mill.example/own": "mill.example/b",
    }
    for number, (inner_id, name) in enumerate(theirs.items()):
        rival.publish(goods(inner_id), f"rival.example/{number}")
        go.synced(rival, f"rival.example/{number}")
        if name != "synced":
            mill.publish(goods(inner_id), name)
            go.synced(mill, name)
    assert unknown_after_import(world).keys() == {*rival.entries, "mill.example/a"}
    for name in list(rival.entries):
        rival.retire(name)
    world.host.routes[mill.index_path] = lambda request: Reply(503)
    world.sync()
    assert world.on_sale() == set(theirs)


def test_an_imported_provider_is_not_a_newcomers(world, go, mill, rival):
    mill.publish(goods("inner"), ID)
    go.synced(mill, ID)
    world.run("import-onix")
    world.host.routes[mill.index_path] = lambda request: Reply(503)
    rival.publish(goods("rival.example/flour"))
    world.sync()
    assert [tuple(row) for row in world.sql("SELECT * FROM crawlerd.provider")] == [("store", "mill.example")]
