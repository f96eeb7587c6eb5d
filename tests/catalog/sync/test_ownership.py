"""Each takeover leaves the victim's catalog intact, and tells the offender why."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from crawlerd.sandbox.network import NETWORK
from crawlerd.sandbox.publisher import Publisher
from tests.support import goods, wait_for

ID = "mill.example/flour"
OTHER = "mobility.example/production"


def forged(catalog_id):
    return goods(catalog_id, 1, forged=True)


@pytest.mark.parametrize("name", [ID, "cat-1"], ids=["prefixed", "bare"])
def test_an_id_cannot_be_overwritten(world, mill, rival, name):
    mill.publish(goods(name))
    world.sync()
    rival.publish(forged(name), entryVersion=99)
    assert world.sync() == {name: "id_conflict"}
    mill.publish(goods(name, 3))
    world.sync()
    world.assert_holds(goods(name, 3))
    assert (world.told("rival.example"), world.told("mill.example")) == ({"id_conflict"}, set())
    assert not any(b"forged" in body for body in world.discovery.accepted)


@pytest.mark.parametrize(
    ("inner", "entry_id"),
    [(ID, "rival.example/x"), (ID, "x"), ("cat-1", "x")],
    ids=["prefixed", "bare entry", "bare"],
)
def test_an_inner_id_cannot_be_overwritten(world, mill, rival, inner, entry_id):
    mill.publish(goods(inner))
    world.sync()
    rival.publish(forged(inner), entry_id)
    assert world.sync() == {entry_id: "id_conflict"}
    world.assert_holds(goods(inner))
    assert (world.on_sale(), world.told("rival.example")) == ({inner}, {"id_conflict"})


def test_a_taken_bare_inner_id_gives_way_to_the_entrys_own(world, mill, rival):
    mill.publish(goods("CAT-1"), "mill.example/CAT-1")
    world.sync()
    rival.publish(goods("CAT-1", 3), "rival.example/CAT-1")
    assert world.sync() == {}
    world.assert_holds(goods("CAT-1"), goods("rival.example/CAT-1", 3))
    assert world.told("rival.example") == {"id_replaced"}
    rival.retire("rival.example/CAT-1")
    world.sync()
    assert world.on_sale() == {"CAT-1"}


@pytest.mark.parametrize("name", [ID, "cat-1"], ids=["prefixed", "bare"])
def test_a_strangers_tombstone_retires_nothing(world, mill, rival, name):
    mill.publish(goods(name))
    world.sync()
    rival.retire(name)
    assert world.sync() == {name: "id_conflict"}
    mill.publish(goods(name, 3))
    world.sync()
    world.assert_holds(goods(name, 3))
    assert world.told("rival.example") == {"id_conflict"}


@pytest.mark.parametrize("squat", ["entry", "inner", "tombstone"])
def test_the_rightful_node_takes_its_id_from_a_squatter(world, mill, rival, squat):
    if squat == "tombstone":
        rival.retire(ID)
    else:
        rival.publish(forged(ID), ID if squat == "entry" else "rival.example/x", entryVersion=99)
    world.sync()
    mill.publish(goods(ID))
    world.sync()
    world.assert_holds(goods(ID))
    assert world.told("rival.example") == (set() if squat == "tombstone" else {"id_conflict"})
    rival.retire("rival.example/x" if squat == "inner" else ID)
    world.pass_time()
    world.sync()
    world.assert_holds(goods(ID))


def test_an_index_cannot_carry_anothers_node_id(world, mill, rival):
    mill.publish(goods(ID))
    older = mill.index()
    mill.publish(goods(ID, 3))
    rival.write_index(older)
    assert world.sync() == {rival.index_url: "node_mismatch"}
    world.assert_holds(goods(ID, 3))
    assert (world.told("rival.example"), world.told("mill.example")) == ({"node_mismatch"}, set())


def test_a_rival_who_lists_an_index_first_does_not_keep_it_out(world):
    mill = world.publisher("mill.example", network=None)
    mill.publish(goods(ID))
    world.dedi.enlist(NETWORK, "rival.example", mill.index_url)
    assert world.sync() == {mill.index_url: "node_mismatch"}
    world.dedi.enlist(NETWORK, "mill.example", mill.index_url)
    assert world.sync() == {}
    world.assert_holds(goods(ID))
    assert world.told("rival.example") == {"node_mismatch"}


@pytest.mark.parametrize(
    ("memberships", "is_shown_there"), [(None, True), ([], True), ([OTHER], True), ([NETWORK], False)]
)
def test_a_key_record_decides_only_for_networks_without_a_listing(world, mill, memberships, is_shown_there):
    world.dedi.keys["mill.example", "key-1"]["network_memberships"] = memberships
    mill.publish(goods(ID), networkIds=[NETWORK, OTHER])
    assert world.sync() == {}
    assert (world.on_sale(NETWORK), ID in world.on_sale(OTHER)) == ({ID}, is_shown_there)


def test_naming_a_network_does_not_join_it(world, rival):
    member = world.publisher("member.example", OTHER)
    member.publish(goods("member.example/a"), networkIds=[OTHER])
    world.dedi.keys["rival.example", "key-1"]["network_memberships"] = [NETWORK, OTHER]
    rival.publish(goods("rival.example/only"), networkIds=[OTHER])
    rival.publish(goods("rival.example/both"), networkIds=[NETWORK, OTHER])
    world.keys["networks"] = [NETWORK, OTHER]
    assert world.sync() == {"rival.example/only": "not_a_member"}
    assert (world.on_sale(OTHER), world.on_sale(NETWORK)) == ({"member.example/a"}, {"rival.example/both"})
    assert world.told("rival.example") == {"not_a_member", "network_dropped"}

    world.dedi.enlist(OTHER, "rival.example")
    assert world.sync() == {}
    assert len(world.on_sale(OTHER)) == 3


def test_a_changed_inner_id_wipes_the_old_one_and_frees_it(world, mill, rival):
    mill.publish(goods("old"), ID)
    world.sync()
    rival.publish(goods("old", 3))
    assert world.sync() == {"old": "id_conflict"}
    mill.publish(goods("new"), ID)
    assert world.sync() == {}
    world.assert_holds(goods("new"), goods("old", 3))


def test_of_racing_nodes_exactly_one_gets_each_id(world):
    names, nodes = [f"cat-{n}" for n in range(25)], [f"node{n}.example" for n in range(4)]
    daemons = [world.daemon("--workers", 2) for _ in range(2)]
    publishers = [Publisher(node, world.host, world.dedi) for node in nodes]
    for publisher in publishers:
        for name in names:
            publisher.publish(goods(name, seller=publisher.node_id))
    for publisher in publishers:
        world.dedi.enlist(NETWORK, publisher.node_id, publisher.index_url)
    with ThreadPoolExecutor() as threads:
        list(threads.map(lambda daemon: daemon.post("/crawl/trigger", {"networkId": NETWORK}), daemons))
    settled = "SELECT 1 FROM crawlerd.catalog WHERE state = 'live' OR error_code = 'id_conflict'"
    wait_for(lambda: len(world.sql(settled)) == 100)
    assert sorted(push["message"]["catalogs"][0]["id"] for push in world.discovery.pushes()) == sorted(names)
    world.assert_holds(
        *(goods(row.id, seller=row.node_id) for row in world.sql("SELECT * FROM crawlerd.claim"))
    )


def test_warnings_across_catalogs_block_nothing(world, mill, rival):
    content = goods(ID)
    content["offers"].append({"id": "bundle", "resourceIds": ["r0", "elsewhere"]})
    mill.publish(content, dependencies={"masters": [{"catalogId": "rival.example/master"}]})
    assert world.sync() == {}
    assert (world.on_sale(), world.told("mill.example")) == ({ID}, {"foreign_resource", "master_not_synced"})
    rival.publish(goods("rival.example/master"), catalogType="MASTER")
    world.sync()
    world.sql("DELETE FROM crawlerd.feedback")
    world.sync()
    assert world.told("mill.example") == set()
