"""DeDi revokes a key by deleting it or replacing its bytes."""

import base64

import pytest
from nacl.signing import SigningKey

from crawlerd.catalog.admin import status
from tests.support import goods

ID, NODE = "mill.example/flour", "mill.example"


def replace_bytes(world, mill):
    mill.key = SigningKey(b"n" * 32)
    world.dedi.add_key(NODE, "key-1", base64.b64encode(bytes(mill.key.verify_key)).decode())


def delete(world, mill):
    del world.dedi.keys[NODE, "key-1"]
    mill.use_key("key-2")


def make_inactive(world, mill):
    world.dedi.keys[NODE, "key-1"]["registry_state"] = "inactive"
    mill.use_key("key-2")


WITHDRAWALS = pytest.mark.parametrize("withdraw", [replace_bytes, delete, make_inactive])


def start_afresh(mill, content, entry_version):
    mill.entries.clear()
    mill.contents.clear()
    mill.publish(content, entryVersion=entry_version)


@WITHDRAWALS
def test_a_withdrawn_key_warns_once_and_then_hides(world, mill, withdraw):
    mill.publish(goods(ID))
    world.sync()
    withdraw(world, mill)
    assert (world.sync(), world.on_sale()) == ({ID: "key_missing"}, {ID})
    assert "key_missing" in world.told(NODE)
    assert (world.sync(), world.on_sale()) == ({ID: "revoked_key"}, set())

    mill.amend(ID)
    assert list(world.sync()) == [ID]
    assert world.on_sale() == set(), "its file still has the old key"
    mill.publish(goods(ID, 3), compact=True)
    assert world.sync() == world.sync() == {}
    world.assert_holds(goods(ID, 3))


def test_a_key_that_is_missed_only_once_in_a_row_hides_nothing(world, mill):
    mill.publish(goods(ID))
    world.sync()
    for _ in range(2):
        record = world.dedi.keys.pop((NODE, "key-1"))
        world.sync()
        world.dedi.keys[NODE, "key-1"] = record
        assert world.sync() == {}
    assert len(world.discovery.accepted) == 1


@WITHDRAWALS
@pytest.mark.parametrize("theft", ["a high version", "a tombstone"])
def test_a_thief_cannot_lock_the_seller_out(world, mill, withdraw, theft):
    mill.publish(goods(ID))
    world.sync()
    if theft == "a tombstone":
        mill.retire(ID)
    else:
        mill.publish(goods(ID, price=0), entryVersion=1_000_000_000)
    world.sync()
    withdraw(world, mill)
    start_afresh(mill, goods(ID, 3), 2)
    world.sync()
    assert world.sync() == {}
    world.assert_holds(goods(ID, 3))
    mill.publish(goods(ID, 4))
    assert world.sync() == {}
    world.assert_holds(goods(ID, 4))


def test_what_other_keys_signed_still_guards_against_a_rollback(world, mill):
    mill.use_key("key-0")
    mill.publish(goods(ID), entryVersion=7)
    world.sync()
    mill.use_key("key-1")
    mill.amend(ID, entryVersion=1_000_000_000)
    world.sync()
    delete(world, mill)
    start_afresh(mill, goods(ID, 3), 6)
    world.sync()
    assert (world.sync(), world.on_sale()) == ({ID: "rollback"}, set())
    mill.publish(goods(ID, 4), compact=True, entryVersion=8)
    assert world.sync() == {}
    world.assert_holds(goods(ID, 4))


def test_status_and_check_name_the_keys_that_a_catalog_rests_on(world, mill):
    mill.publish(goods(ID))
    mill.use_key("key-2")
    mill.amend(ID)
    world.sync()
    assert world.status(ID)["keyIds"] == ["key-1", "key-2"]
    assert "signed with: key-1, key-2" in world.run("status").stdout
    assert "signed with key-1 and key-2" in world.run("check", mill.index_url).stdout


def test_the_brake_holds_the_revoked_keys_of_more_than_two_publishers(world):
    for number in range(20):
        world.publisher(f"s{number}.example").publish(goods(f"s{number}.example/c", 1))
    world.sync()
    for record in world.dedi.keys.values():
        record["state"] = "suspended"
    world.sync()
    assert len(world.on_sale()) == status.takedowns_waiting(world.database) == 16
    for record in world.dedi.keys.values():
        record["state"] = "live"
    assert world.sync() == {}
    assert (len(world.on_sale()), status.takedowns_waiting(world.database)) == (20, 0)
