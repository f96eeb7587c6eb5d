"""No slip can empty the market."""

import json

import pytest

from crawlerd.catalog.admin import repairs
from crawlerd.catalog.poll import networks
from crawlerd.catalog.selection import Selection
from crawlerd.sandbox.network import NETWORK
from tests.support import goods, wait_for

OTHER = "other.example/net"


def stock(world, count, nodes=1, **fields):
    """Puts `count` catalogs on sale, and returns their ids."""
    names = set()
    for number in range(nodes):
        publisher = world.publisher(f"shop{number}.example")
        publisher.auto_index = False
        for each in range(count // nodes):
            names.add(name := f"{publisher.node_id}/c{each}")
            publisher.publish(goods(name, 1), **fields)
        publisher.write_index()
    assert world.sync() == {}
    assert world.on_sale(NETWORK) == names
    return names


def much_later(world, **keys):
    world.sync(**keys)
    world.pass_time()
    return world.sync(**keys)


def list_nobody(world):
    records, world.dedi.networks[NETWORK] = world.dedi.networks[NETWORK], {}
    return records


def an_hour_passes(world):
    world.sql("UPDATE crawlerd.takedown SET due_at = due_at - interval '61 minutes'")
    world.pass_time()


def waiting(world):
    return {each.catalog_id for each in repairs.awaiting_approval(world.database, Selection())}


@pytest.mark.parametrize("fields", [{}, {"networkIds": [NETWORK]}], ids=["public", "scoped"])
def test_a_misspelt_network_hides_nothing(world, fields):
    names = stock(world, 3, **fields)
    world.keys["networks"] = typo = "retail.example/prodution"
    assert typo in world.run("sync", expect=1).stdout
    assert list(much_later(world)) == [typo]
    assert world.on_sale(NETWORK) == names
    assert much_later(world, networks=NETWORK) == {}
    assert (world.on_sale(NETWORK), networks.scope(world.database)) == (names, {NETWORK})


def test_a_network_leaves_once_its_successor_is_listed(world):
    names = stock(world, 2, networkIds=[NETWORK])
    world.sync(networks=OTHER)
    assert world.on_sale() == names
    world.dedi.networks[OTHER] = {}
    world.sync(networks=OTHER)
    assert world.sync(networks=OTHER) == {}
    assert (world.on_sale(), networks.scope(world.database)) == (set(), {OTHER})


def test_a_registry_that_lists_nobody_hides_a_fifth_and_everything_says_so(world):
    stock(world, 60, nodes=6)
    list_nobody(world)
    failures = {name: code for name, code in much_later(world).items() if code != "delisted"}
    assert failures == dict.fromkeys(world.on_sale(), "awaits_approval")
    assert len(failures) == 48

    notice = "The brake holds 48 takedowns; `crawlerd approve`"
    assert notice in world.run("sync", expect=1).stdout
    assert notice in world.run("status").stdout
    assert world.run("approve").stdout.count(": no longer listed") == 48
    daemon = world.daemon()
    assert daemon.metric("crawler_takedowns_waiting") == 48
    wait_for(lambda: b"48 takedowns wait for approval" in daemon.get("/console").data)
    assert len(world.on_sale()) == 48

    assert world.run("approve", "--all").stdout.startswith("48 catalogs to be taken off sale")
    wait_for(lambda: daemon.metric("crawler_catalogs", state="hidden") == 60)
    assert (world.on_sale(), daemon.metric("crawler_takedowns_waiting")) == (set(), 0)


@pytest.mark.parametrize("fields", [{}, {"networkIds": [NETWORK]}], ids=["public", "scoped"])
@pytest.mark.parametrize("keys", [{}, {"netwroks": NETWORK}], ids=["empty", "misspelt key"])
def test_a_start_without_networks_meets_the_brake(world, fields, keys):
    names = stock(world, 15, **fields)
    much_later(world, networks="", **keys)
    assert waiting(world) == world.on_sale(NETWORK)
    assert len(waiting(world)) == 12
    assert world.sync() == {}
    assert (world.on_sale(NETWORK), waiting(world)) == (names, set())


@pytest.mark.parametrize("how", ["retired", "paused", "moved", "revoked", "blocked"])
def test_what_is_signed_or_ordered_never_waits(world, how):
    names = stock(world, 60 if how == "retired" else 15, networkIds=[NETWORK])
    shop = world.publishers["shop0.example"]
    for name in names:
        if how == "retired":
            shop.retire(name)
        elif how == "paused":
            shop.amend(name, isActive=False)
        elif how == "moved":
            shop.amend(name, networkIds=[OTHER])
    shop.write_index()
    if how == "revoked":
        world.dedi.keys[shop.node_id, "key-1"]["state"] = "revoked"
    elif how == "blocked":
        world.run("block", "--node", shop.node_id)
    world.sync()
    assert (world.on_sale(), waiting(world)) == (set(), set())


@pytest.mark.parametrize("memberships", [[], [OTHER]])
def test_the_listing_outranks_the_key_record(world, memberships):
    names = stock(world, 2, networkIds=[NETWORK])
    record = world.dedi.keys["shop0.example", "key-1"]
    record["network_memberships"] = memberships
    assert much_later(world) == {}
    assert world.on_sale(NETWORK) == names


@pytest.mark.parametrize("fields", [{}, {"networkIds": [NETWORK]}], ids=["public", "scoped"])
def test_what_comes_back_needs_no_approval_and_the_brake_holds_again(world, fields):
    names = stock(world, 15, **fields)
    for _ in range(2):
        records = list_nobody(world)
        much_later(world)
        assert len(world.on_sale()) == 12
        world.dedi.networks[NETWORK] = records
        assert world.sync() == {}
        assert (world.on_sale(), waiting(world)) == (names, set())


def test_time_approves_nothing(world):
    stock(world, 15)
    list_nobody(world)
    much_later(world)
    for _ in range(3):
        an_hour_passes(world)
        world.sync()
        assert len(waiting(world)) == len(world.on_sale()) == 12


def test_only_the_last_hour_counts(world):
    stock(world, 4, nodes=2)
    for node in list(world.publishers):
        del world.dedi.networks[NETWORK][node]
        much_later(world)
        an_hour_passes(world)
    assert world.on_sale() == set()


def test_approval_goes_by_selection_and_a_tombstone_or_block_needs_none(world):
    stock(world, 16)
    shop = world.publishers["shop0.example"]
    shop.write_index({"nodeId": shop.node_id, "catalogs": []})
    much_later(world)
    first, second, retired, blocked, *rest = sorted(waiting(world))
    world.run("approve", "--catalog", first, "--catalog", second)
    world.run("block", "--catalog", blocked)
    shop.retire(retired)
    shop.write_index({"nodeId": shop.node_id, "catalogs": [shop.sign(shop.entries[retired])]})
    world.sync()
    assert world.on_sale() == waiting(world) == set(rest)
    world.run("approve", "--node", shop.node_id)
    assert (world.sync(), world.on_sale()) == ({}, set())
    assert world.run("approve").stdout == "No takedown waits.\n"


@pytest.mark.parametrize("fields", [{}, {"networkIds": [NETWORK]}], ids=["public", "scoped"])
def test_one_approval_is_enough_to_leave_the_scope(world, fields):
    stock(world, 15, **fields)
    world.keys["networks"] = ""
    world.sync()
    world.run("approve", "--all")
    assert set(world.sync().values()) <= {"delisted"}
    assert world.on_sale(NETWORK) == set()
    assert much_later(world) == {}


def test_a_hundred_percent_turns_the_brake_off(world):
    stock(world, 15)
    list_nobody(world)
    assert much_later(world, maxTakedownPercent=100) == {}
    assert world.on_sale() == set()


def test_a_dry_run_shows_the_brake(world):
    names = stock(world, 15, networkIds=[NETWORK])
    world.keys["networks"] = ""
    assert json.loads(world.run("sync", "--dry-run", "--json", expect=1).stdout)["takedownsWaiting"] == 12
    assert (world.on_sale(), waiting(world)) == (names, set())


def test_a_catalog_that_waits_still_gets_its_edits_from_a_listed_index(world):
    stock(world, 15, networkIds=[NETWORK])
    world.keys |= {"networks": "", "staticIndexUrls": world.publishers["shop0.example"].index_url}
    world.sync()
    name, shop = min(waiting(world)), world.publishers["shop0.example"]
    shop.publish(goods(name, 3))
    shop.write_index()
    assert world.sync()[name] == "awaits_approval"
    world.assert_holds(goods(name, 3))
    assert world.on_sale(NETWORK) == waiting(world)


def test_a_daemon_with_two_fetchers_keeps_one_limit(world):
    stock(world, 30, nodes=6)
    list_nobody(world)
    daemon = world.daemon("--workers", 2, hideMissingAfterSeconds=1, indexIntervalSeconds=0.5)
    wait_for(lambda: len(waiting(world)) == 24 and daemon.metric("crawler_catalogs", state="hidden") == 6, 90)
    assert world.on_sale() == waiting(world)
