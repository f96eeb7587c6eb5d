"""A registry that drops sellers, miscounts or asks for a wait, and strangers who trigger it."""

import re

import pytest

from crawlerd.catalog.admin import status
from crawlerd.catalog.poll import triggers
from crawlerd.sandbox.network import NETWORK
from crawlerd.sandbox.server import Reply
from tests.rate_limit import RateLimit
from tests.support import goods, wait_for

ID, OTHER = "mill.example/flour", "other.example/net"


def sellers(world, count):
    for number in range(count):
        world.publisher(f"s{number}.example").publish(goods(f"s{number}.example/c", 1))


def test_a_dropped_seller_is_failing_and_can_still_edit_and_retire_but_not_add(world, mill):
    mill.publish(goods(ID))
    mill.publish(goods("mill.example/bran"))
    world.sync()
    world.dedi.networks[NETWORK] = {}
    assert world.sync() == {mill.index_url: "delisted"}
    [failure] = status.failures(world.database)
    assert re.search(r"go off sale at 20\d\d-", failure.error)

    mill.publish(goods(ID, price=1))
    mill.retire("mill.example/bran")
    mill.publish(goods("mill.example/new"))
    world.sync()
    world.assert_holds(goods(ID, price=1))
    assert world.on_sale() == {ID}
    assert status.failures(world.database)[0].error == failure.error, "an edit does not put the time off"
    world.pass_time()
    world.sync()
    assert (world.on_sale(), world.sync()) == (set(), {})


@pytest.mark.parametrize("page_size", [100, 2])
def test_a_listing_with_fewer_records_than_its_total_drops_nobody(world, page_size):
    sellers(world, 8)
    world.sync()
    world.dedi.page_size, page = page_size, world.dedi._page
    del world.dedi.networks[NETWORK]["s0.example"], world.dedi.networks[NETWORK]["s1.example"]
    world.dedi._page = lambda *which: page(*which) | {"total_records": 8}
    assert world.sync() == {NETWORK: "registry_unavailable"}
    world.pass_time()
    world.sync()
    assert len(world.on_sale()) == 8


@pytest.mark.parametrize("server", ["dedi", "host"])
def test_a_long_wait_is_one_pause_and_one_problem(world, server):
    sellers(world, 30)
    world.sync()
    server = getattr(world, server)
    server.log.clear()
    server.intercept = lambda request: Reply(429, b"", {"Retry-After": "600"})
    assert list(world.sync(fetchThreads=2).values()) == ["rate_limited"]
    assert len(server.log) <= 2
    server.intercept = None
    assert world.sync() == {}


def test_a_host_that_many_sellers_share_refuses_few_requests(world):
    sellers(world, 30)
    world.host.intercept = limit = RateLimit(20, per_second=20)
    assert world.sync() == {}
    assert len(world.on_sale()) == 30
    assert limit.refused <= 20


def test_a_strangers_trigger_uses_cached_keys_and_the_operators_does_not(world, mill):
    mill.publish(goods(ID))
    daemon = world.daemon()
    wait_for(lambda: world.holds(goods(ID)))

    def lookups_of_a_round(**options):
        world.dedi.log.clear()
        run = daemon.post("/crawl/trigger", {"networkId": NETWORK}, **options).json()["runId"]
        wait_for(lambda: daemon.get(f"/crawl/runs/{run}").json()["state"] == "finished")
        return sum("lookup" in each.path for each in world.dedi.log)

    assert lookups_of_a_round() == 0
    assert lookups_of_a_round(headers=daemon.bearer) == 1


@pytest.mark.parametrize(("has_key", "wait"), [(False, 29), (True, 0)])
def test_a_strangers_rounds_are_spaced_by_their_cost(world, has_key, wait):
    world.sync()
    world.sql(
        "WITH made AS (INSERT INTO crawlerd.catalog_index (id, url, owner, next_poll_at)"
        " SELECT gen_random_uuid(), n, n, now() FROM generate_series(1, 2000) AS n RETURNING id, owner)"
        " INSERT INTO crawlerd.lister SELECT id, %(network)s, owner FROM made",
        network=NETWORK,
    )
    world.sql("UPDATE crawlerd.network SET trigger_clock = now() + interval '1s'")
    triggers.request(world.database, [NETWORK], has_key=has_key)
    [(seconds,)] = world.sql(
        "SELECT extract(epoch FROM due_at - now())::float8 FROM crawlerd.job WHERE kind = 'list'"
    )
    assert seconds == pytest.approx(wait, abs=2)


@pytest.fixture
def outsider(world):
    """A seller of another network, which a trigger admitted before it was recorded whether triggers had a key."""
    world.publisher("far.example", OTHER).publish(goods("bare"))
    triggers.request(world.database, [OTHER], has_key=True)
    assert (world.sync(), world.on_sale()) == ({}, {"bare"})
    world.sql("UPDATE crawlerd.network SET approved = false")
    assert world.sync() == {OTHER: "unapproved_network"}


@pytest.mark.parametrize(("decision", "on_sale"), [("--approve", {"bare"}), ("--remove", set())])
def test_an_admitted_network_fails_until_the_operator_decides(world, outsider, decision, on_sale):
    assert f"{OTHER}: 1 seller, waits" in world.run("networks").stdout
    assert f"the nearest is {OTHER}" in world.run("networks", decision, "other.example/ne", expect=1).stderr
    world.run("networks", decision, OTHER)
    assert (world.sync(), world.on_sale()) == ({}, on_sale)


def test_an_admitted_network_can_expel_its_seller_and_unapproved_admits_no_more(world, outsider):
    world.publisher("later.example", OTHER).publish(goods("later"))
    del world.dedi.networks[OTHER]["far.example"]
    world.sync()
    world.pass_time()
    world.sync()
    assert world.on_sale() == set()
