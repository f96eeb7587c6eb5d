"""A Retry-After and a 413 describe the target, so they hold for every catalog and every fetcher."""

import pytest

from crawlerd.sandbox.network import NETWORK
from crawlerd.sandbox.publisher import catalog, resource
from crawlerd.sandbox.server import Reply
from tests.catalog.push.test_delivery import ID, large
from tests.support import goods, wait_for

PROXY_LIMIT = 200_000


def ask_to_wait(seconds):
    return Reply(429, b"", {"Retry-After": str(seconds)})


def behind_a_proxy(world):
    world.discovery.intercept = lambda request: Reply(413) if len(request.body) > PROXY_LIMIT else None


def refusals(world):
    return sum(request.status == 413 for request in world.discovery.log)


def test_no_edit_of_any_seller_cancels_the_wait_on_any_node(world, mill, rival):
    world.discovery.script.append(ask_to_wait(600))
    mill.publish(goods(ID))
    daemons = [world.daemon()]
    wait_for(lambda: world.status(ID).get("lastError"))
    daemons.append(world.daemon())
    for price in range(2, 5):
        mill.publish(goods(ID, price=price))
        rival.publish(goods("tea", price=price))
        daemons[price % 2].post("/crawl/trigger", {"networkId": NETWORK})
        wait_for(lambda price=price: world.status(ID)["seenEntryVersion"] == price)
    assert len(world.discovery.log) == 1
    world.run("retry", "--all")
    wait_for(lambda: world.holds(goods(ID, price=4)) and world.holds(goods("tea", price=4)))


def test_a_pass_sits_out_a_short_wait(world, mill):
    world.discovery.script.append(ask_to_wait(1))
    mill.publish(goods(ID))
    assert world.sync() == {ID: "discovery_unavailable"}
    assert world.sync() == {}
    first, second = world.discovery.log
    assert second.time - first.time >= 1


def test_a_pass_fails_at_once_during_a_long_wait(world, mill):
    world.discovery.script.append(ask_to_wait(600))
    mill.publish(goods(ID))
    world.sync()
    mill.publish(goods("rye"))
    assert world.sync() == dict.fromkeys((ID, "rye"), "discovery_unavailable")
    assert len(world.discovery.log) == 1


def test_a_413_makes_the_parts_smaller_and_the_size_is_remembered(world, mill):
    behind_a_proxy(world)
    mill.publish(large(900))
    assert world.sync() == {}
    world.assert_holds(large(900))
    assert "discovery_refused" not in world.told("mill.example")
    learned = refusals(world)
    assert 0 < learned <= 3
    mill.publish(other := large(700) | {"id": "other"})
    assert world.sync() == {}
    world.assert_holds(other)
    assert refusals(world) == learned


@pytest.mark.parametrize(("size", "failures"), [(190_000, {}), (210_000, {ID: "discovery_refused"})])
def test_only_a_resource_that_cannot_pass_the_proxy_is_refused(world, mill, size, failures):
    behind_a_proxy(world)
    content = catalog(ID, [*large(300)["resources"], resource("huge", text="x" * size)])
    mill.publish(content)
    assert world.sync() == failures
    assert world.holds(content) == (not failures)
    assert refusals(world) < 10
