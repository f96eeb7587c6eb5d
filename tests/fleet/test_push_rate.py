"""maxPushesPerSecond, as the sandbox Discovery's own log shows it."""

import threading

import pytest

from crawlerd.catalog.push import push_rate
from crawlerd.config.load import load
from crawlerd.errors import ConfigError
from crawlerd.sandbox.network import NETWORK
from crawlerd.sandbox.server import Reply
from tests.fleet.test_fairness import publish_many
from tests.support import goods, wait_for

ID = "mill.example/flour"
JITTER = 0.5


def assert_rate_at_most(world, rate):
    times = sorted(request.time for request in world.discovery.log)
    for first, start in enumerate(times):
        for gaps, end in enumerate(times[first:]):
            assert gaps <= rate * (end - start + JITTER)


def test_turns_are_evenly_spaced_and_a_raised_rate_holds_at_once(database):
    waits = (
        push_rate.book(database, 2, 0.001, is_urgent=True)
        + push_rate.book(database, 1, 0.001, is_urgent=True)
        + push_rate.book(database, 2, 0.001, is_urgent=True)
    )
    assert waits == pytest.approx([0, 1000, 2000, 3000, 4000], abs=10)
    assert push_rate.book(database, 2, 0.01, is_urgent=True) == pytest.approx([100, 200], abs=10)


def test_an_idle_time_saves_up_no_turns(database):
    push_rate.book(database, 1, 0.01, is_urgent=True)
    database.rows("UPDATE crawlerd.push_pace SET last_turn = now() - interval '1 day'")
    assert push_rate.book(database, 2, 0.01, is_urgent=True) == pytest.approx([0, 100], abs=10)


def test_two_nodes_share_the_rate_and_every_part_and_retry_counts(world):
    daemons = [
        world.daemon(env={"CRAWLERD_WORKERS": 2}, maxPushesPerSecond=20, maxPushBytes=4000) for _ in "ab"
    ]
    world.discovery.script.append(Reply(500))
    for number in range(10):
        publish_many(world, f"shop{number}.example", 4)
    world.publisher("mill.example").publish(large := goods(ID, 30, note="x" * 2000))
    daemons[0].post("/crawl/trigger", {"networkId": NETWORK})
    wait_for(
        lambda: (
            len(world.discovery.log) > 70 and not world.sql("SELECT 1 FROM crawlerd.job WHERE kind = 'sync'")
        )
    )
    world.assert_holds(large)
    assert len(world.on_sale()) == 41
    assert all(daemon.logged("catalog pushed") for daemon in daemons)
    assert_rate_at_most(world, 20)


def test_a_wait_longer_than_the_lease_and_the_timeout_costs_nothing(world):
    world.sync()
    world.sql("INSERT INTO crawlerd.push_pace VALUES (true, now() + interval '4s', '0.1s')")
    for number in range(4):
        publish_many(world, f"shop{number}.example", 1)
    daemon = world.daemon(maxPushesPerSecond=10, leaseSeconds=2, fetchTimeoutSeconds=2, maxAttempts=1)
    daemon.post("/crawl/trigger", {"networkId": NETWORK})
    leases = "SELECT token FROM crawlerd.job WHERE kind = 'sync' AND token IS NOT NULL"
    tokens = set()
    wait_for(lambda: tokens.update(world.sql(leases)) or len(daemon.logged("catalog pushed")) == 4)
    assert (len(tokens), len(world.discovery.log)) == (4, 4)
    assert daemon.logged("Discovery is down") == daemon.logged("sync:") == []


def test_a_stop_hands_waiting_syncs_back_untouched(world):
    for number in range(3):
        publish_many(world, f"shop{number}.example", 1)
    daemon = world.daemon(maxPushesPerSecond=0.001, shutdownGraceSeconds=600)
    states = "SELECT state FROM crawlerd.delivery ORDER BY 1"
    wait_for(lambda: world.sql(states) == [("delivered",), ("sending",), ("sending",)])
    assert daemon.stop() == 0
    assert (
        world.sql("SELECT attempts, deaths, token FROM crawlerd.job WHERE kind = 'sync'")
        == [(0, 0, None)] * 2
    )
    assert world.sync(maxPushesPerSecond=50) == {}
    assert (len(world.on_sale()), len(world.discovery.log)) == (3, 3)


@pytest.mark.parametrize("backlog", ["of many publishers", "of its own publisher"])
def test_a_fresh_edit_passes_a_backlog(world, backlog):
    mill = world.publisher("mill.example")
    mill.publish(goods(ID))
    world.sync()
    for number in range(100):
        if backlog == "of many publishers":
            publish_many(world, f"shop{number}.example", 1)
        else:
            mill.publish(goods(f"mill.example/{number}"))
    daemon = world.daemon(maxPushesPerSecond=5, fetchThreads=64)
    daemon.post("/crawl/trigger", {"networkId": NETWORK})
    wait_for(lambda: world.sql("SELECT count(*) FROM crawlerd.catalog") == [(101,)])
    mill.publish(edit := goods(ID, price=2))
    daemon.post("/crawl/trigger", {"networkId": NETWORK})
    wait_for(lambda: world.sql("SELECT 1 FROM crawlerd.catalog WHERE entry_version > 1"))
    before = len(world.discovery.log)
    wait_for(lambda: world.holds(edit))
    assert len(world.discovery.log) - before < 15
    assert len(world.on_sale()) < 70


def test_requests_do_not_bunch_after_discovery_was_slow(world):
    for number in range(20):
        publish_many(world, f"shop{number}.example", 1)
    release = threading.Event()
    world.discovery.script.append(lambda request: release.wait(60) and world.discovery.accept(request))
    world.daemon(maxPushesPerSecond=16, maxConcurrentPushes=1)
    wait_for(lambda: len(world.sql("SELECT 1 FROM crawlerd.delivery WHERE state = 'sending'")) >= 9)
    release.set()
    wait_for(lambda: len(world.on_sale()) == 20)
    assert_rate_at_most(world, 16)


def test_no_limit_and_a_dry_run_book_no_turns(world):
    publish_many(world, "mill.example", 3)
    world.keys["maxPushesPerSecond"] = 0.001
    world.run("sync", "--dry-run")
    world.sync(maxPushesPerSecond=0)
    assert (len(world.on_sale()), world.sql("SELECT 1 FROM crawlerd.push_pace")) == (3, [])


@pytest.mark.parametrize("rate", ["fast", 0.00001, 10**9])
def test_a_bad_rate_is_refused(world, rate):
    with pytest.raises(ConfigError, match="maxPushesPerSecond"):
        load(str(world.config(maxPushesPerSecond=rate)), {})
