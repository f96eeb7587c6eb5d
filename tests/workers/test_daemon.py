"""Real processes: kills, restarts and shutdowns."""

import json
import os
import signal
import socket
import threading

import pytest

from crawlerd.sandbox.network import NETWORK
from tests.support import children_of, crawlerd, goods, is_alive, wait_for

ID = "mill.example/flour"


def test_a_fetcher_killed_between_the_parts_of_a_push(world):
    world.discovery.max_bytes = 4000
    mill = world.publisher("mill.example")
    daemon = world.daemon(maxPushBytes=4000)
    victim = daemon.child("fetcher-0")
    world.discovery.script.extend([None, None, lambda request: os.kill(victim, signal.SIGKILL) or ()])
    mill.publish(goods(ID, 80))
    daemon.post("/crawl/trigger", {"networkId": NETWORK})
    wait_for(lambda: world.status(ID).get("everSynced"))
    world.assert_holds(goods(ID, 80))
    assert world.modes()[:3] == ["FULL", "MERGE", "FULL"]
    assert daemon.metric("crawler_restarts_total", role="fetcher") == 1
    assert world.sql("SELECT confirm_at FROM crawlerd.delivery")[0].confirm_at


def test_a_catalog_that_kills_its_worker_is_parked_and_bystanders_are_not(world):
    mill = world.publisher("mill.example")
    daemon = world.daemon()

    def kill_the_worker(request):
        [job] = world.sql(
            "SELECT holder FROM crawlerd.job JOIN crawlerd.catalog ON key = id::text WHERE catalog_id = %(id)s",
            id=ID,
        )
        slot = job.holder.partition("/")[2]
        os.kill(wait_for(lambda: is_alive(pid := daemon.child(slot)) and pid), signal.SIGKILL)
        return ()

    mill.auto_index = False
    world.host.routes[world.path(mill.publish(goods(ID))["baseline"])] = kill_the_worker
    for number in range(12):
        mill.publish(goods(f"mill.example/{number}"))
    mill.write_index()
    daemon.post("/crawl/trigger", {"networkId": NETWORK})
    wait_for(lambda: world.status(ID).get("parked") and len(world.on_sale()) == 12)
    assert world.status(ID)["lastError"].startswith("crashes_worker")


def test_the_daemon_polls_by_itself_and_a_restart_pushes_nothing(world):
    mill = world.publisher("mill.example")
    mill.publish(goods(ID))
    daemon = world.daemon(indexIntervalSeconds=0.5)
    wait_for(lambda: world.holds(goods(ID)))
    mill.publish(goods(ID, 3))
    wait_for(lambda: world.status(ID)["entryVersion"] == 2)
    assert daemon.stop() == 0
    assert json.loads(daemon.output[0])["msg"].startswith("database: ")
    polls = len(world.host.log)
    world.daemon(indexIntervalSeconds=0.5)
    wait_for(lambda: len(world.host.log) >= polls + 2)
    assert len(world.discovery.accepted) == 2


def test_an_edit_that_arrives_during_a_sync_is_not_lost(world):
    mill, release = world.publisher("mill.example"), threading.Event()
    mill.publish(goods(ID))
    world.discovery.script.append(lambda request: release.wait() and world.discovery.accept(request))
    daemon = world.daemon(leaseSeconds=2)
    wait_for(lambda: world.discovery.log)
    [first] = world.sql("SELECT token, leased_until FROM crawlerd.job WHERE kind = 'sync'")
    mill.publish(goods(ID, 3))
    daemon.post("/crawl/trigger", {"networkId": NETWORK})
    outlived = "SELECT 1 FROM crawlerd.job WHERE again AND token = %(token)s AND now() > %(leased_until)s"
    wait_for(lambda: world.sql(outlived, **first._asdict()))
    release.set()
    wait_for(lambda: world.holds(goods(ID, 3)))


def test_sigterm_hands_work_back_and_leaves_no_lease(world):
    path = world.path(world.publisher("mill.example").publish(goods(ID))["baseline"])
    world.host.routes[path] = world.host.hang
    daemon = world.daemon()
    wait_for(lambda: path in world.host.requested())
    assert daemon.stop() == 0
    assert [tuple(row) for row in world.sql("SELECT token, attempts, deaths FROM crawlerd.job")] == [
        (None, 0, 0)
    ]


def test_children_never_outlive_the_supervisor(world):
    daemon = world.daemon("--workers", 2)
    family = children_of(daemon.process.pid)
    family += children_of(daemon.child("web"))
    assert len(family) == 5
    daemon.kill()
    wait_for(lambda: not any(map(is_alive, family)))


@pytest.mark.parametrize("slot", ["web", "leader"])
def test_a_dead_child_is_replaced(world, slot):
    daemon = world.daemon()
    os.kill(victim := daemon.child(slot), signal.SIGKILL)
    wait_for(lambda: daemon.child(slot) != victim)
    wait_for(lambda: daemon.metric("crawler_leader", duty="catalog") == 1)
    assert daemon.metric("crawler_restarts_total", role=slot) == 1


@pytest.mark.parametrize("end", [signal.SIGKILL, signal.SIGSTOP])
def test_another_node_takes_over_from_a_dead_or_frozen_leader(world, end):
    first = world.daemon()
    wait_for(lambda: first.metric("crawler_leader", duty="catalog"))
    second = world.daemon()
    assert second.metric("crawler_leader", duty="catalog") == 0
    os.kill(first.process.pid if end == signal.SIGKILL else first.child("leader"), end)
    wait_for(lambda: second.metric("crawler_leader", duty="catalog"))


def test_the_summary_lists_each_failure_as_plain_text(world):
    mill = world.publisher("mill.example")
    mill.publish(goods(ID))
    world.host.put(world.path(mill.publish(goods("mill.example/\x1b[2Jbad"))["baseline"]), "tampered")
    printed = world.run("sync", expect=1).stdout
    assert "1 pushed, 0 wiped, 1 failed" in printed
    assert "catalog mill.example/\\x1b[2Jbad: digest_mismatch" in printed
    assert "parked" in (table := world.run("status").stdout)
    assert "\x1b" not in printed + table


def test_expected_faults_print_one_line_and_the_right_exit_code(world, tmp_path):
    assert "cannot read" in crawlerd("sync", "--config", tmp_path / "absent.yaml", expect=2).stderr
    assert "discoveryPushUrl" in crawlerd("sync", expect=2).stderr
    assert "hunter2" not in crawlerd("migrate", DATABASE_URL="postgres://u:hunter2%zz@/x", expect=2).stderr
    assert (
        "does not exist"
        in crawlerd("migrate", DATABASE_URL=world.database.dsn.main + " dbname=nope", expect=1).stderr
    )
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert (
            "cannot listen"
            in world.run("serve", HTTP_ADDR=f"127.0.0.1:{taken.getsockname()[1]}", expect=1).stderr
        )
