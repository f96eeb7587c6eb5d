"""Nobody can hog the workers. The hangs here never end, so a test that starved would time out."""

import itertools
import threading
import time
from collections import Counter, defaultdict

from crawlerd.sandbox.network import NETWORK
from crawlerd.sandbox.server import Reply
from tests.support import goods, wait_for

ID = "mill.example/flour"


def publish_many(world, node_id, count):
    publisher = world.publisher(node_id)
    publisher.auto_index = False
    for number in range(count):
        publisher.publish(goods(f"{node_id}/{number}"))
    publisher.write_index()


def files_asked(world):
    return [path for path in world.host.requested() if "index" not in path]


def test_hanging_publishers_hold_one_thread_each(world):
    publish_many(world, "hog.example", 500)
    for number in range(50):
        publish_many(world, f"hog{number}.example", 3)
    world.host.intercept = lambda request: (
        world.host.hang() if "hog" in request.path and "index" not in request.path else None
    )
    daemon = world.daemon(fetchThreads=64, fetchTimeoutSeconds=600)
    wait_for(lambda: len(files_asked(world)) >= 51)
    world.publisher("mill.example").publish(goods(ID))
    daemon.post("/crawl/trigger", {"networkId": NETWORK})
    wait_for(lambda: world.holds(goods(ID)))
    assert set(Counter(path.split("/")[1] for path in files_asked(world)).values()) == {1}


def test_an_outage_of_discovery_costs_no_attempts_and_no_second_download(world):
    for number in range(5):
        publish_many(world, f"shop{number}.example", 8)
    world.discovery.intercept = lambda request: Reply(503)
    daemon = world.daemon(maxAttempts=2)
    wait_for(lambda: daemon.metric("crawler_pushes_paused"))
    wait_for(lambda: not world.sql("SELECT 1 FROM crawlerd.job WHERE token IS NOT NULL OR attempts > 0"))
    before = len(world.discovery.log)
    wait_for(lambda: len(world.discovery.log) >= before + 5)
    probes = world.discovery.log[before : before + 5]
    assert probes[4].time - probes[0].time > 1
    assert len({request.body.partition(b'"catalogId"')[2] for request in probes}) == 5
    assert world.sql("SELECT 1 FROM crawlerd.job WHERE attempts > 0 OR state <> 'queued'") == []
    world.discovery.intercept = None
    wait_for(lambda: len(world.on_sale()) == 40)
    assert (len(files_asked(world)), daemon.metric("crawler_pushes_paused")) == (40, 0)


def test_one_publishers_failures_are_no_outage(world):
    publish_many(world, "bad.example", 10)
    world.discovery.intercept = lambda request: Reply(500)
    daemon = world.daemon(maxAttempts=2)
    wait_for(lambda: daemon.metric("crawler_catalogs_parked") == 10)
    assert daemon.logged("Discovery is down") == []


def test_publishers_whose_pushes_always_fail_do_not_delay_a_healthy_one(world):
    for number in range(3):
        publish_many(world, f"bad{number}.example", 100)
    mill = world.publisher("mill.example")
    world.discovery.intercept = lambda request: Reply(500) if b"mill.example" not in request.body else None
    daemon = world.daemon(maxAttempts=2)
    wait_for(lambda: daemon.metric("crawler_pushes_paused"))
    wait_for(lambda: daemon.metric("crawler_queue_depth", kind="sync") == 300)
    for price in (1, 2):  # the first passes the open breaker, and the second the bad catalogs' retries
        mill.publish(edit := goods(ID, price=price))
        published = time.monotonic()
        daemon.post("/crawl/trigger", {"networkId": NETWORK})
        wait_for(lambda edit=edit: world.holds(edit))
        assert time.monotonic() - published < 5
    wait_for(lambda: daemon.metric("crawler_catalogs_parked") == 300)
    assert len(daemon.logged("Discovery is down")) == 1


def test_pushes_in_flight_are_capped(world):
    for number in range(12):
        publish_many(world, f"shop{number}.example", 1)
    release = threading.Event()
    world.discovery.intercept = lambda request: release.wait(60) and None
    world.daemon(maxConcurrentPushes=3)
    wait_for(
        lambda: (
            len(world.sql("SELECT 1 FROM crawlerd.delivery WHERE state = 'sending'")) == 12
            and len(world.discovery.log) >= 3
        )
    )
    assert len(world.discovery.log) == 3
    release.set()
    wait_for(lambda: len(world.on_sale()) == 12)


def test_repeat_polls_are_spread_over_the_interval(world):
    for number in range(200):
        world.publisher(f"shop{number}.example")
    world.sync()
    world.sql("UPDATE crawlerd.catalog_index SET next_poll_at = now()")
    world.daemon(indexIntervalSeconds=1000)
    fifths = "SELECT floor(extract(epoch FROM next_poll_at - now()) / 200), count(*) "
    fifths += "FROM crawlerd.catalog_index GROUP BY 1"
    counts = wait_for(lambda: len(rows := world.sql(fifths)) >= 5 and dict(rows))
    assert max(counts.values()) < 80


def test_publishers_that_hang_with_borrowed_threads_delay_nobody(world):
    def hang_after_a_good_start(request):
        node_id = request.path.split("/")[1]
        if "hog" in node_id and "index" not in request.path and next(served[node_id]) >= 60:
            hung.append(node_id)
            return world.host.hang()
        return None

    served, hung = defaultdict(itertools.count), []
    world.host.intercept = hang_after_a_good_start
    daemon = world.daemon(fetchThreads=32, fetchTimeoutSeconds=600)
    for number, threads in enumerate([20, 24, 25, 26]):
        publish_many(world, f"hog{number}.example", 90)
        daemon.post("/crawl/trigger", {"networkId": NETWORK})
        wait_for(lambda threads=threads: len(hung) >= threads)
    world.publisher("mill.example").publish(goods(ID))
    daemon.post("/crawl/trigger", {"networkId": NETWORK})
    wait_for(lambda: world.holds(goods(ID)))
    assert list(Counter(hung).values()) == [20, 4, 1, 1]
