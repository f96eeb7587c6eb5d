import pytest

from crawlerd.sandbox.network import NETWORK
from crawlerd.sandbox.publisher import Publisher
from crawlerd.sandbox.server import Reply
from tests.support import goods, wait_for

ID = "mill.example/flour"
HIDDEN = goods(ID) | {"isActive": False}


@pytest.fixture
def mill(world, mill):
    mill.publish(goods(ID))
    world.sync()
    return mill


def much_later(world, **keys):
    world.sync(**keys)
    world.pass_time()
    return world.sync(**keys)


@pytest.mark.parametrize("how", ["entry left", "record left", "record suspended"])
def test_absence_hides_after_a_while_and_never_deletes(world, mill, how):
    if how == "entry left":
        mill.write_index({"nodeId": "mill.example", "catalogs": []})
    elif how == "record left":
        del world.dedi.networks[NETWORK]["mill.example"]
    else:
        world.dedi.networks[NETWORK]["mill.example"]["state"] = "suspended"
    world.sync()
    assert world.on_sale() == {ID}
    much_later(world)
    world.assert_holds(HIDDEN)
    assert (world.on_sale(), world.told("mill.example")) == (set(), {"missing"})
    mill.write_index()
    world.dedi.enlist(NETWORK, "mill.example", mill.index_url)
    world.sync()
    assert world.on_sale() == {ID}


def test_a_network_that_leaves_the_config_hides_its_public_catalogs(world, mill):
    world.dedi.networks["other.example/net"] = {}
    much_later(world, networks="other.example/net")
    world.assert_holds(HIDDEN)


def test_zero_never_hides(world, mill):
    mill.write_index({"nodeId": "mill.example", "catalogs": []})
    much_later(world, hideMissingAfterSeconds=0)
    assert world.on_sale() == {ID}


@pytest.mark.parametrize("server", ["host", "dedi"])
@pytest.mark.parametrize("reply", [Reply(503), Reply(404), Reply(200, b"<html>"), Reply(200, b"{}")])
def test_an_outage_hides_nothing(world, mill, server, reply):
    getattr(world, server).intercept = lambda request: reply
    assert much_later(world)
    assert (world.on_sale(), len(world.discovery.accepted)) == ({ID}, 1)


def test_a_catalog_may_move_between_a_nodes_indexes(world, mill):
    second = Publisher("mill.example", world.host, world.dedi, folder="second")
    second.write_index(mill.index())
    mill.write_index({"nodeId": "mill.example", "catalogs": []})
    world.dedi.enlist(NETWORK, "mill.example", mill.index_url, second.index_url)
    much_later(world)
    assert (world.on_sale(), world.status(ID)["indexUrl"]) == ({ID}, second.index_url)


@pytest.mark.parametrize("state", ["revoked", "suspended"])
@pytest.mark.parametrize("index", ["unchanged", "unreachable"])
def test_a_revoked_key_hides_at_once_until_a_valid_one_signs(world, mill, state, index):
    world.host.intercept = (lambda request: Reply(503)) if index == "unreachable" else None
    world.dedi.keys["mill.example", "key-1"]["state"] = state
    assert world.sync()[ID] == "revoked_key"
    world.assert_holds(HIDDEN)
    assert "revoked_key" in world.told("mill.example")

    world.host.intercept = None
    mill.use_key("key-2")
    mill.write_index()
    assert world.sync() == {ID: "revoked_key"}, "the files are still signed with the old key"
    assert world.on_sale() == set()
    mill.publish(goods(ID, 3), compact=True)
    assert world.sync() == {}
    assert world.on_sale() == {ID}


def test_the_end_of_a_suspension_restores_the_catalog(world, mill):
    for state, shown in (("suspended", set()), ("live", {ID})):
        world.dedi.keys["mill.example", "key-1"]["state"] = state
        world.sync()
        assert world.on_sale() == shown


def test_the_daemon_notices_a_revocation_behind_a_304(world, mill):
    world.daemon(indexIntervalSeconds=0.3, registryCacheTtl="200ms")
    wait_for(lambda: world.host.log[-1].status == 304)
    world.dedi.keys["mill.example", "key-1"]["state"] = "revoked"
    wait_for(lambda: world.holds(HIDDEN))


@pytest.mark.parametrize("old_key", ["expired", "deleted", "revoked after signing again"])
def test_rotation_causes_no_gap(world, mill, old_key):
    mill.use_key("key-2")
    if old_key == "deleted":
        del world.dedi.keys["mill.example", "key-1"]
    else:
        world.dedi.keys["mill.example", "key-1"]["state"] = old_key.split()[0]
    if old_key in ("expired", "deleted"):
        assert much_later(world) == {}
    mill.publish(goods(ID, 3), compact=old_key.startswith("revoked"))
    assert world.sync() == {}
    world.assert_holds(goods(ID, 3))
    assert not any(b"isActive" in body for body in world.discovery.accepted)


def test_hiding_reaches_discovery_while_the_newest_entry_is_parked(world, mill):
    world.host.put(world.path(mill.publish(goods(ID, 3))["changes"][0]), "tampered")
    assert world.sync() == {ID: "digest_mismatch"}
    mill.write_index({"nodeId": "mill.example", "catalogs": []})
    much_later(world)
    world.assert_holds(HIDDEN)
