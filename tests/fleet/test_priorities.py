"""What is urgent goes first, and what hangs or kills holds up nothing else."""

import os
import signal
import threading

import pytest

from crawlerd.db.queue import MAX_DEATHS
from crawlerd.sandbox.network import NETWORK
from crawlerd.sandbox.publisher import catalog, resource
from tests.fleet.test_fairness import publish_many
from tests.support import goods, is_alive, wait_for

ID = "mill.example/flour"


@pytest.mark.parametrize("when", ["queued", "waiting for its turn"])
def test_a_block_passes_a_resync(world, when):
    for number in range(50):
        publish_many(world, f"shop{number}.example", 4)
    world.sync()
    world.run("resync", "--all")
    world.daemon(env={"CRAWLERD_WORKERS": 2}, maxPushesPerSecond=4, fetchThreads=64)
    wait_for(lambda: len(world.discovery.log) > 202)
    [(name,)] = wait_for(
        lambda: world.sql(
            "SELECT catalog_id FROM crawlerd.catalog JOIN crawlerd.job ON key = id::text"
            " WHERE (token IS NULL) = %(queued)s ORDER BY tried_at DESC, key DESC LIMIT 1",
            queued=when == "queued",
        )
    )
    world.run("block", "--catalog", name)
    before = len(world.discovery.log)
    wait_for(lambda: name not in world.on_sale())
    assert len(world.discovery.log) - before <= 6  # Eight pushes would take 2 s.


def test_first_syncs_advance_while_edits_fill_the_rate(world, mill):
    names = [f"mill.example/{number}" for number in range(40)]
    for name in names:
        mill.publish(goods(name))
    world.sync()
    for name in names:
        mill.publish(goods(name, price=2))
    world.publisher("new.example").publish(goods("new"))
    world.daemon(maxPushesPerSecond=10).post("/crawl/trigger", {"networkId": NETWORK})
    wait_for(lambda: world.holds(goods("new")))
    assert not all(world.holds(goods(name, price=2)) for name in names)


def test_a_hanging_push_of_a_large_catalog_holds_up_no_other_large_one(world, mill, rival):
    def huge(name):
        return catalog(name, [resource(f"r{number}", text="x" * 100_000) for number in range(150)])

    release, hanging = threading.Event(), threading.Event()
    world.discovery.script.append(lambda request: hanging.set() or (release.wait(60) and ()))
    mill.publish(huge(ID))
    daemon = world.daemon(maxFetchBytes=20_000_000, fetchTimeoutSeconds=120)
    try:
        wait_for(hanging.is_set)
        rival.publish(huge("tea"))
        daemon.post("/crawl/trigger", {"networkId": NETWORK})
        wait_for(lambda: daemon.logged("catalog pushed"))
        world.assert_holds(huge("tea"))
    finally:
        release.set()


@pytest.mark.parametrize(("kills", "is_parked"), [(5, False), (MAX_DEATHS, True)])
def test_a_suspect_runs_in_a_process_of_its_own(world, mill, kills, is_parked):
    path, victims, started = world.path(mill.publish(goods(ID))["baseline"]), [], threading.Event()

    def kill_the_holder(request):
        if len(victims) == kills:
            return world.host.serve_file(request)
        started.wait(60)
        [(holder,)] = world.sql("SELECT holder FROM crawlerd.job WHERE kind = 'sync'")
        slot = holder.partition("/")[2]
        victims.append(slot)
        os.kill(wait_for(lambda: is_alive(daemon.child(slot)) and daemon.child(slot)), signal.SIGKILL)
        return ()

    world.host.routes[path] = kill_the_holder
    daemon = world.daemon()
    started.set()
    wait_for(lambda: world.status(ID).get("parked") or world.status(ID).get("everSynced"), 60)
    assert world.status(ID).get("parked", False) == is_parked
    assert victims == ["fetcher-0"] * 2 + ["suspects"] * (kills - 2)
    assert daemon.get("/readyz").status == 200
    wait_for(lambda: not is_alive(daemon.child("suspects")))
