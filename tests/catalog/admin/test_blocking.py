"""Blocks, and the selection that all commands share."""

import json

from crawlerd.sandbox.publisher import catalog, resource
from tests.support import goods

A, B, C = (f"mill.example/{name}" for name in ("flour", "bran", "oats"))


def of(provider, content):
    return content | {"provider": {"id": provider, "descriptor": {"name": provider}}}


def listed(world, *selection):
    return {item["catalogId"] for item in json.loads(world.run("status", "--json", *selection).stdout)}


def test_a_provider_is_blocked_with_its_later_catalogs_and_nothing_else(world, mill, rival):
    mill.publish(of("fraud", goods(A)))
    mill.publish(of("honest", goods(B)))
    rival.publish(of("fraud", goods("namesake")))
    world.sync()
    assert "add --node" in world.run("block", "--provider", "fraud", expect=1).stderr
    selection = ("--node", "mill.example", "--provider", "fraud")
    assert world.run("block", *selection, "--reason", "counterfeit").stdout.startswith("1 catalog ")
    mill.publish(of("fraud", goods(A, 3)))
    mill.publish(of("fraud", goods(C)))
    assert world.sync() == {}
    assert world.on_sale() == {B, "namesake"}
    assert listed(world, "--provider", "fraud") == {A, C, "namesake"}
    told = [item for item in world.feedback("mill.example") if item["code"] == "blocked"]
    assert {item["catalogId"] for item in told if "counterfeit" in item["message"]} == {A, C}

    assert "no block of its own" in world.run("unblock", "--node", "mill.example", expect=1).stderr
    world.run("unblock", *selection)
    world.sync()
    world.assert_holds(of("fraud", goods(A, 3)), of("fraud", goods(C)))
    assert world.on_sale() == {A, B, C, "namesake"}


def test_a_block_takes_provider_wide_offers_off_sale(world, mill):
    content = catalog(A, [resource("r0")], [{"id": "half-price"}])
    mill.publish(content)
    world.sync()
    for selection in (["--catalog", A], ["--provider", "store"]):
        world.run("block", *selection)
        world.sync()
        assert not world.discovery.storage.wide_offers[A]
        world.run("unblock", *selection)
        world.sync()
        world.assert_holds(content)


def test_only_the_operator_sees_a_note(world, mill):
    mill.publish(goods(A))
    world.sync()
    world.run("block", "--catalog", A, "--note", "police case 7")
    world.run("block", "--catalog", A, "--reason", "under review")
    world.sync()
    assert "police case 7" in world.run("block", "--list").stdout
    daemon = world.daemon()
    for route in ("status", "feedback"):
        reply = daemon.get(f"/crawl/{route}?subscriberId=mill.example").data
        assert b"under review" in reply
        assert b"police" not in reply
    assert not any(b"police" in body for body in world.discovery.accepted)


def test_every_selecting_option_may_repeat(world, mill, rival):
    for name in (A, B, C):
        mill.publish(goods(name))
    rival.publish(goods("rye"))
    world.sync()
    both = ("--catalog", A, "--catalog", B)
    assert listed(world, *both) == {A, B}
    assert listed(world, "--node", "mill.example", "--subscriber", "rival.example") == {A, B, C, "rye"}
    assert {each["catalogId"] for each in json.loads(world.run("history", "--json", *both).stdout)} == {A, B}
    assert "Wrote 2 catalogs" in world.run("export", "-o", world.folder / "out", *both).stdout
    for command in ("resync", "reset", "block"):
        assert world.run(command, *both).stdout.startswith("2 catalogs")
    world.sync()
    assert world.on_sale() == {C, "rye"}
    world.run("unblock", *both)
    assert "2 catalogs" in world.run("release", C, "rye").stdout
    world.sync()
    assert world.on_sale() == {A, B}


def test_an_id_that_matches_nothing_is_answered_with_the_nearest(world, mill):
    mill.publish(goods(A))
    world.sync()
    for command in ("block", "status", "approve"):
        done = world.run(command, "--catalog", A, "--catalog", "mill.example/fluor", expect=1)
        assert f"the nearest is {A}" in done.stderr
    assert world.run("block", "--list").stdout == "No blocks.\n"
    assert "the nearest is mill.example" in world.run("block", "--node", "mil.example").stderr
    assert "the nearest is store" in world.run("block", "--node", "mill.example", "--provider", "stor").stderr
    assert "the nearest is mil.example" in world.run("unblock", "--node", "mill.example", expect=1).stderr
    world.sync()
    assert world.on_sale() == {A}


def test_resync_queues_a_verified_catalog_that_has_no_delivery(world, mill):
    mill.publish(goods(A))
    world.sync()
    world.discovery.lose_everything()
    world.sql("DELETE FROM crawlerd.delivery")
    assert world.run("resync", "--all").stdout.startswith("1 catalog ")
    world.sync()
    world.assert_holds(goods(A))


def test_a_block_on_several_nodes_covers_what_each_publishes_later(world, mill, rival):
    mill.publish(of("fraud", goods(A)))
    world.sync()
    nodes = ("--node", "mill.example", "--node", "rival.example")
    world.run("block", *nodes, "--catalog", A, "--reason", "not UTF-8: \udcff", "--note", "\udcff\x1b[2J")
    assert world.feedback("rival.example") == []
    assert "\x1b" not in world.run("block", "--list").stdout
    world.run("block", *nodes, "--provider", "fraud")
    rival.publish(of("fraud", goods("rye")))
    world.sync()
    assert world.on_sale() == set()


def test_a_blocked_provider_cannot_come_back_under_another_id(world, mill):
    content = goods("mill.example/shop")
    mill.publish(content)
    world.sync()
    world.run("block", "--node", "mill.example", "--provider", "store")
    for number in range(2):
        mill.publish(content | {"provider": {"id": f"new-{number}", "descriptor": {"name": "New"}}})
        assert (world.sync(), world.on_sale()) == ({}, set())
    assert "hides: mill.example/shop" in world.run("block", "--list").stdout
    world.run("unblock", "--node", "mill.example", "--provider", "store")
    assert (world.sync(), world.on_sale()) == ({}, {"mill.example/shop"})
