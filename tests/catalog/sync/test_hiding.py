import pytest

from crawlerd.catalog.poll import triggers
from crawlerd.sandbox.discovery import nack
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
    cause = "missing" if how == "entry left" else "delisted"
    assert (world.on_sale(), world.told("mill.example")) == (set(), {cause})
    mill.write_index()
    world.dedi.enlist(NETWORK, "mill.example", mill.index_url)
    world.sync()
    assert world.on_sale() == {ID}


def test_a_network_that_leaves_the_config_hides_its_public_catalogs(world, mill):
    world.dedi.networks["other.example/net"] = {}
    much_later(world, networks="other.example/net")
    world.assert_holds(HIDDEN, networks=["other.example/net"])


def test_zero_never_hides(world, mill):
    mill.write_index({"nodeId": "mill.example", "catalogs": []})
    much_later(world, hideMissingAfterSeconds=0)
    assert world.on_sale() == {ID}


@pytest.mark.parametrize("server", ["host", "dedi"])
@pytest.mark.parametrize("reply", [Reply(503), Reply(404), Reply(200, b"<html>"), Reply(200, b"{}")])
def test_an_outage_hides_nothing(world, mill, server, reply):
    def answer(request):  # A 404 for a key says that it was deleted.
        return None if reply.status == 404 and "lookup" in request.path else reply

    getattr(world, server).intercept = answer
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


@pytest.mark.parametrize("old_key", ["expired", "deleted after signing again", "revoked after signing again"])
def test_rotation_causes_no_gap(world, mill, old_key):
    mill.use_key("key-2")
    if old_key.startswith("deleted"):
        del world.dedi.keys["mill.example", "key-1"]
    else:
        world.dedi.keys["mill.example", "key-1"]["state"] = old_key.split()[0]
    if old_key == "expired":
        assert much_later(world) == {}
    mill.publish(goods(ID, 3), compact=old_key != "expired")
    assert much_later(world) == {}
    world.assert_holds(goods(ID, 3))
    assert not any(b"isActive" in body for body in world.discovery.accepted)


def test_hiding_reaches_discovery_while_the_newest_entry_is_parked(world, mill):
    world.host.put(world.path(mill.publish(goods(ID, 3))["changes"][0]), "tampered")
    assert world.sync() == {ID: "digest_mismatch"}
    mill.write_index({"nodeId": "mill.example", "catalogs": []})
    much_later(world)
    world.assert_holds(HIDDEN)


@pytest.mark.parametrize("why", ["blocked", "revoked", "paused"])
@pytest.mark.parametrize("newest", ["discarded", "refused under another id"])
def test_hiding_does_not_depend_on_discovery_taking_the_newest_content(world, mill, why, newest):
    world.discovery.intercept = lambda request: nack(400, "SCH_X") if b"poison" in request.body else None
    mill.publish(goods(ID) | {"unknown": 1} if newest == "discarded" else goods("other", poison=1), ID)
    world.sync()
    assert world.on_sale() == {ID}
    if why == "blocked":
        world.run("block", "--node", "mill.example")
    elif why == "revoked":
        world.dedi.keys["mill.example", "key-1"]["state"] = "revoked"
    else:
        mill.amend(ID, isActive=False)
    world.sync()
    assert world.on_sale() == set()


def test_a_refused_edit_that_drops_a_type_leaves_the_old_version_on_sale(world, mill):
    world.discovery.script.extend([None, nack(400, "SCH_X")])
    mill.publish(goods(ID, kind="New"))
    assert world.sync() == {ID: "discovery_refused"}
    world.assert_holds(goods(ID))
    assert world.on_sale() == {ID}


def test_an_unsigned_entry_does_not_restore_a_hidden_catalog(world, mill):
    mill.write_index({"nodeId": "mill.example", "catalogs": []})
    much_later(world)
    mill.write_index({"nodeId": "mill.example", "catalogs": [{"catalogId": ID}]})
    assert (world.sync(), world.on_sale()) == ({ID: "missing_signature"}, set())
    mill.write_index()
    assert (world.sync(), world.on_sale()) == ({}, {ID})


def test_a_pruned_index_no_longer_counts_as_listing_a_catalog(world, mill):
    second = Publisher("mill.example", world.host, world.dedi, folder="second")
    second.write_index(mill.index())
    world.dedi.enlist("other.example/net", "mill.example", second.index_url)
    triggers.request(world.database, ["other.example/net"], has_key=True)
    world.sync()
    world.dedi.networks["other.example/net"] = {}
    world.sync()
    world.sql("UPDATE crawlerd.catalog_index SET polled_at = polled_at - interval '2 hours'")
    much_later(world)
    mill.write_index({"nodeId": "mill.example", "catalogs": []})
    much_later(world)
    world.assert_holds(HIDDEN)


def test_lost_membership_counts_with_allowed_network_ids_too(world, mill):
    other = "other.example/net"
    world.keys["registryAllowedNetworkIds"] = other
    for memberships, shown in (([NETWORK, other], {ID}), ([NETWORK], set())):
        world.dedi.keys["mill.example", "key-1"]["network_memberships"] = memberships
        mill.amend(ID, networkIds=[NETWORK, other])
        world.sync()
        assert (world.on_sale(other), world.on_sale(NETWORK)) == (shown, {ID})
