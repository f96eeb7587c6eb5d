"""A stale seller is never called healthy."""

import json

import pytest

from crawlerd.catalog.admin import browse, repairs, status
from crawlerd.catalog.selection import Selection
from crawlerd.db.paging import Window
from crawlerd.sandbox.network import NETWORK
from crawlerd.sandbox.publisher import Publisher
from crawlerd.sandbox.server import Reply
from tests.support import goods, wait_for

ID = "mill.example/flour"


@pytest.fixture
def mill(world, mill):
    mill.publish(goods(ID))
    assert world.sync() == {}
    return mill


def lose_index(world, publisher):
    del world.host.files[publisher.index_path]


def forge(publisher):
    index = publisher.index()
    index["catalogs"][0]["signature"] = publisher.sign({"other": "text"})["signature"]
    publisher.write_index(index)


def stay_unreadable(world):
    world.sync()
    world.sql("UPDATE crawlerd.catalog_index SET unreadable_since = unreadable_since - interval '2 hours'")
    return world.sync()


def test_a_catalog_shows_the_fault_of_its_index(world, mill):
    world.sql("UPDATE crawlerd.catalog_index SET succeeded_at = '2020-01-01Z'")
    lose_index(world, mill)
    world.sync()
    item = world.status(ID)
    assert "HTTP 404" in item["indexError"]
    assert item["indexLastPolledAt"] > item["indexLastSucceededAt"] == "2020-01-01T00:00:00Z"
    assert status.indexes(world.database).oldest_success_age > 86400
    shown = world.run("status", "--catalog", ID, "--state", "stale").stdout
    assert "index: http_error" in shown
    assert "last successful poll: 2020-01-01" in shown

    mill.write_index()
    world.sync()
    assert world.host.log[-1].status == 304
    assert world.status(ID).keys().isdisjoint({"indexError", "lastError", "behindSince"})
    assert world.status(ID)["indexLastSucceededAt"] > "2020-01-02"


def test_a_catalog_is_behind_from_the_first_edit_that_did_not_arrive(world, mill):
    world.sql("UPDATE crawlerd.catalog SET behind_since = '2019-01-01Z'")
    world.host.put(world.path(mill.publish(goods(ID, 3))["changes"][0]), "tampered")
    world.sync()
    assert world.status(ID)["behindSince"] > "2020"
    world.sql("UPDATE crawlerd.catalog SET behind_since = '2020-01-01Z'")
    mill.publish(goods(ID, 4))
    forge(mill)
    world.sync()
    item = world.status(ID)
    assert (item["entryVersion"], item["seenEntryVersion"], item["behindSince"][:4]) == (1, 3, "2020")
    mill.publish(goods(ID, 5), compact=True)
    world.sync()
    assert ("behindSince" in world.status(ID), world.status(ID)["seenEntryVersion"]) == (False, 4)


def test_the_command_the_console_and_the_metrics_agree_on_what_fails(world, mill, rival):
    rival.publish(goods("rival.example/blocked"))
    world.sync()
    world.database.transact(
        lambda db: repairs.block(db, Selection(("rival.example",)), repairs.Grounds("no"))
    )
    world.sync()
    assert world.run("status", "--failing").stdout == "Nothing is failing.\n"
    assert "no catalog of typo" in world.run("status", "--failing", "--node", "typo", expect=1).stderr

    forger = world.publisher("forger.example")
    forger.publish(goods("forger.example/c"))
    forge(forger)
    lose_index(world, mill)
    world.keys["networks"] = f"{NETWORK},absent.example/net"
    world.sync()
    listed = json.loads(world.run("status", "--failing", "--json", expect=1).stdout)
    assert [(each["kind"], each["name"]) for each in listed] == [
        ("network", "absent.example/net"),
        ("index", mill.index_url),
        ("catalog", "forger.example/c"),
    ]
    of_mill = status.failures(world.database, chosen=Selection(catalogs=(ID,)))
    assert [each.kind for each in of_mill] == ["network", "index"]
    in_console = browse.catalogs(world.database, browse.CatalogFilter(state="failing"), Window(10)).rows
    assert [(row.catalog_id, row.reason) for row in in_console] == [
        ("forger.example/c", "bad_signature"),
        (ID, "http_error"),
    ]
    parked = json.loads(world.run("status", "--state", "parked", "--json").stdout)
    assert [item["catalogId"] for item in parked] == ["forger.example/c"]
    daemon = world.daemon()
    assert [daemon.metric("crawler_failing", kind=each["kind"]) for each in listed] == [1, 1, 1]
    wait_for(lambda: daemon.metric("crawler_catalogs_parked") == 1)


@pytest.mark.parametrize("revival", ["publish", "retry"])
def test_a_refused_entry_is_counted_and_abandoned(world, mill, revival):
    world.keys["maxParkCount"] = 2
    mill.amend(ID)
    forge(mill)
    seen = []
    for _ in range(4):
        world.sync()
        item = world.status(ID)
        seen.append((item["parkCount"], "parked" in item, "abandonedAt" in item))
        world.sweep_next_time()
    assert seen == [(1, True, False), (2, True, False), (2, False, True), (2, False, True)]
    assert world.host.log[-1].status == 304
    assert tuple(status.refused_entries(world.database)) == (1, 0, 1)

    if revival == "publish":
        mill.amend(ID)
        forge(mill)
        world.sync()
    else:
        world.database.transact(lambda db: repairs.retry(db, Selection()))
    assert (world.status(ID)["parkCount"], world.status(ID)["parked"]) == (1, True)


@pytest.mark.parametrize("mended", ["index", "entry", "revoked key", "wrong key"])
def test_retry_reads_the_index_and_the_keys_again(world, mill, mended):
    record = world.dedi.keys["mill.example", "key-1"]
    edit = mill.publish(goods(ID, 3))
    if mended == "index":
        world.host.routes[mill.index_path] = lambda request: Reply(200, b"<html>")
    elif mended == "entry":
        world.host.put(world.path(edit["changes"][0]), "tampered")
    elif mended == "revoked key":
        record["state"] = "suspended"
    else:
        record["details"]["signing_public_key"] = world.publisher("other.example", None).public_key
    world.sync()
    world.sweep_next_time()
    world.sql("UPDATE crawlerd.catalog_index SET next_poll_at = now()")
    daemon = world.daemon(indexIntervalSeconds=10**7, registryCacheTtl="10000h")
    wait_for(lambda: daemon.metric("crawler_polls_total"))
    wait_for(lambda: not world.sql("SELECT 1 FROM crawlerd.job WHERE state = 'queued'"))
    assert world.status(ID).keys() & {"lastError", "indexError"}

    world.host.routes.clear()
    record["state"], record["details"]["signing_public_key"] = "live", mill.public_key
    if mended == "entry":
        mill.publish(goods(ID, 3), compact=True)
    faults = "SELECT count(*) FROM crawlerd.journal WHERE outcome = 'failed'"
    before = world.sql(faults)
    assert world.database.transact(lambda db: repairs.retry(db, Selection(catalogs=(ID,)))) == 1
    wait_for(lambda: world.holds(goods(ID, 3)) and not status.failures(world.database))
    assert world.sql(faults) == before


@pytest.mark.parametrize("ending", ["index returns", "setting is off", "another index lists it"])
def test_an_unreadable_index_hides_its_catalogs_for_a_while(world, mill, ending):
    world.keys["maxStaleSeconds"] = 3600
    lose_index(world, mill)
    world.sync()
    world.sync()
    assert world.on_sale() == {ID}
    stay_unreadable(world)
    assert (world.on_sale(), "stale_index" in world.told("mill.example")) == (set(), True)

    if ending == "index returns":
        mill.write_index()
    elif ending == "setting is off":
        del world.keys["maxStaleSeconds"]
    else:
        second = Publisher("mill.example", world.host, world.dedi, folder="second")
        second.write_index(mill.index())
        world.dedi.enlist(NETWORK, "mill.example", mill.index_url, second.index_url)
    world.sync()
    assert world.on_sale() == {ID}


def test_an_outage_of_the_registry_makes_nothing_stale(world, mill):
    world.keys["maxStaleSeconds"] = 3600
    world.dedi.intercept = lambda request: Reply(503)
    assert stay_unreadable(world)
    assert world.on_sale() == {ID}


def test_stale_catalogs_meet_the_brake(world, mill):
    for number in range(14):
        mill.publish(goods(f"mill.example/c{number}", 1))
    world.sync()
    world.keys["maxStaleSeconds"] = 3600
    lose_index(world, mill)
    stay_unreadable(world)
    assert (len(world.on_sale()), status.takedowns_waiting(world.database)) == (12, 12)
    mill.write_index()
    assert world.sync() == {}
    assert (len(world.on_sale()), status.takedowns_waiting(world.database)) == (15, 0)


def test_no_validator_hides_an_edit_for_good(world, mill):
    etag = world.host.files[mill.index_path].headers["ETag"]
    mill.publish(goods(ID, 3))
    world.host.files[mill.index_path].headers["ETag"] = etag
    world.sync()
    world.assert_holds(goods(ID))
    world.sql("UPDATE crawlerd.catalog_index SET downloaded_at = downloaded_at - interval '1 hour'")
    world.sync()
    world.assert_holds(goods(ID, 3))
    world.sync()
    assert world.host.log[-1].status == 304
