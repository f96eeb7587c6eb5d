"""Operators' acts in the journal."""

import json
import socket

import pytest

from crawlerd.catalog.admin import acts, repairs
from crawlerd.catalog.archive import prune
from crawlerd.catalog.selection import Selection
from tests.support import goods

A = "mill.example/flour"
WITH_NUL = "sh\0op"


def sold_by(provider, catalog_id):
    content = goods(catalog_id)
    return content | {"provider": content["provider"] | {"id": provider}}


def acts_on(world, *selection):
    events = json.loads(world.run("history", *selection, "--json").stdout)
    return [each for each in events if each["kind"] == "act"]


def test_every_act_is_recorded_and_outlives_pruning(world, mill):
    mill.publish(goods(A))
    world.sync()
    names = ["block", "unblock", "approve", "reset", "retry", "resync"]
    for name in names:
        world.run(name, "--catalog", A, "--reason", f"to {name}")
    world.run("unblock", "--catalog", A, expect=1)
    world.run("release", A, "--reason", "to release", "--note", "case 7")
    world.run("resync", "--all", "--restored", "--reason", "to resync --restored")
    while world.database.transact(lambda db: prune.journal(db, 0, 100)):
        pass
    found = acts_on(world, "--catalog", A)
    names.remove("approve")  # Nothing waited, so it touched no catalog.
    expected = [*names, "release", "resync --restored"]
    assert [(each["act"], each["reason"]) for each in found] == [(name, f"to {name}") for name in expected]
    assert all(each["by"].endswith(f"@{socket.gethostname()}") for each in found)
    assert "note: case 7" in world.run("history", "--catalog", A).stdout
    assert "case 7" not in json.dumps([world.feedback("mill.example"), world.status(A)], default=str)


def test_a_catalog_shows_the_wider_acts_that_concern_it(world, mill, rival):
    mill.publish(sold_by("fraud", A))
    mill.publish(sold_by("honest", "bran"))
    rival.publish(goods("rice"))
    world.sync()
    world.run("block", "--provider", "fraud")
    world.run("reset", "--node", "mill.example")
    world.run("retry", "--all")
    assert len(world.sql("SELECT id FROM crawlerd.journal WHERE kind = 'act'")) == 3
    mill.publish(sold_by("fraud", "later"))
    mill.retire(A)
    world.sync()
    while world.database.transact(lambda db: prune.revisions(db, 0, 100)):
        pass
    for selection, expected in [
        (("--catalog", A), ["block", "reset", "retry"]),
        (("--catalog", "later"), ["block", "reset", "retry"]),
        (("--provider", "honest"), ["reset", "retry"]),
        (("--catalog", "bran"), ["reset", "retry"]),
        (("--node", "rival.example"), ["retry"]),
    ]:
        assert [each["act"] for each in acts_on(world, *selection)] == expected, selection


def test_the_block_of_an_unknown_catalog_stays_after_its_unblock(world):
    world.run("block", "--node", "new.example", "--catalog", "soon")
    world.run("unblock", "--catalog", "soon")
    assert [each["act"] for each in acts_on(world, "--node", "new.example")] == ["block", "unblock"]
    assert "no catalog of typo" in world.run("history", "--node", "typo", expect=1).stderr


def test_an_act_shares_its_transaction_and_takes_any_id(world):
    act = acts.Act("block", "the console", repairs.Grounds("a\0b"))
    chosen = Selection(nodes=("mill.example",), providers=(WITH_NUL,))

    def block(db):
        return acts.perform(db, act, chosen, lambda db, chosen: repairs.block(db, chosen, act.grounds))

    with pytest.raises(ZeroDivisionError):
        world.database.transact(lambda db: 1 / block(db))
    world.database.transact(block)
    [event] = acts_on(world, "--node", "mill.example")
    assert (event["by"], event["providerId"]) == ("the console", WITH_NUL)


def test_an_unblock_is_recorded_for_the_blocked_node_and_not_a_namesake(world, mill):
    mill.publish(goods("rice"))
    world.sync()
    world.run("block", "--node", "new.example", "--catalog", "rice")
    world.run("unblock", "--catalog", "rice")
    assert [each["act"] for each in acts_on(world, "--node", "new.example")] == ["block", "unblock"]
    assert acts_on(world, "--node", "mill.example") == []
