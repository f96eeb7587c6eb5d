"""Nodes and commands whose target or scope differ. While a worker is alive, only `crawlerd apply` changes them."""

import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest

from crawlerd.catalog.admin import config_agreement
from crawlerd.sandbox.discovery import Discovery
from crawlerd.sandbox.network import NETWORK
from tests.support import COMMAND, crawlerd, environment, goods, wait_for

ID = "mill.example/flour"
OTHER_NETWORK = "other.example/production"
DISAGREES = "this node disagrees"


@pytest.fixture
def second():
    """Another Discovery service."""
    discovery = Discovery()
    yield discovery
    discovery.close()


@pytest.fixture
def mill(world):
    world.dedi.networks[OTHER_NETWORK] = {}
    publisher = world.publisher("mill.example")
    publisher.publish(goods(ID))
    return publisher


def holds(discovery, content):
    return not discovery.storage.differences(content["id"], content, [NETWORK])


def apply(world, **keys):
    return crawlerd("apply", "--config", world.config(**keys)).stdout


def overview(daemon):
    return daemon.get("/console").data.decode()


def networks_in_force(world):
    return config_agreement.in_force(world.database).networks


def await_reports(world, daemon, count=2):
    """Waits until a node has reported so many more times, with a round of chores before each."""

    def seen():
        return world.sql("SELECT seen_at FROM crawlerd.node WHERE id = %(id)s", id=daemon.node_id)

    for _ in range(count):
        before = seen()
        wait_for(lambda before=before: seen() != before)


def test_after_apply_only_the_new_target_gets_pushes(world, mill, second):
    old = world.daemon()
    wait_for(lambda: world.holds(goods(ID)))
    said = apply(world, discoveryPushUrl=second.push_url)
    assert "discoveryPushUrl differs" in said
    assert f"Restart the worker {old.node_id}" in said
    new = world.daemon(discoveryPushUrl=second.push_url)
    wait_for(lambda: holds(second, goods(ID)) and old.logged(DISAGREES))
    pushed_to_old = len(world.discovery.log)
    mill.publish(edit := goods(ID, price=2))
    old.post("/crawl/trigger", {"networkId": NETWORK})
    wait_for(lambda: holds(second, edit))
    assert len(world.discovery.log) == pushed_to_old

    assert (old.metric("crawler_nodes_disagreeing"), new.metric("crawler_nodes_disagreeing")) == (1, 1)
    page, checkup = overview(new), world.run("doctor", expect=1).stdout
    assert "1 node disagrees" in page
    assert "discoveryPushUrl differs" in page
    assert f"FAILED  node {old.node_id}" in checkup
    assert "config: it is not the one in force: discoveryPushUrl differs" in checkup
    await_reports(world, old)
    [line] = old.logged(DISAGREES)
    assert line["msg"].endswith("pushes nothing: discoveryPushUrl differs")
    assert new.logged(DISAGREES) == []
    assert second.push_url not in page + checkup + str(world.sql("SELECT config FROM crawlerd.node"))

    new.stop()
    apply(world)
    wait_for(lambda: world.holds(edit) and old.logged("this node's configuration is in force again"))
    wait_for(lambda: "Everything is in sync" in overview(old) and not old.metric("crawler_nodes_disagreeing"))
    world.run("doctor")


def test_a_worker_with_another_target_leases_no_syncs(world, mill, second):
    old = world.daemon()
    wait_for(lambda: world.holds(goods(ID)))
    apply(world, discoveryPushUrl=second.push_url)
    wait_for(lambda: old.logged(DISAGREES))
    await_reports(world, old, 1)
    mill.publish(goods("mill.example/rye"))
    old.post("/crawl/trigger", {"networkId": NETWORK})
    # Each settle writes memo_at.
    untouched = "SELECT 1 FROM crawlerd.job WHERE kind = 'sync' AND token IS NULL AND memo_at IS NULL AND priority = 1"
    wait_for(lambda: world.sql(untouched))
    await_reports(world, old)
    assert world.sql(untouched)


def test_a_killed_worker_does_not_keep_an_edited_file_from_starting(world, mill):
    world.daemon().kill()
    world.sql("UPDATE crawlerd.node SET seen_at = now() - interval '7s'")
    world.daemon(networks=OTHER_NETWORK)
    assert networks_in_force(world) == {OTHER_NETWORK}


def test_a_command_that_differs_from_a_live_worker_is_refused(world, mill, second):
    daemon = world.daemon()
    wait_for(lambda: world.holds(goods(ID)))
    before = config_agreement.in_force(world.database)
    strays = {
        "discoveryPushUrl differs": {"discoveryPushUrl": second.push_url},
        f"networks adds {OTHER_NETWORK}; networks lacks {NETWORK}": {"networks": OTHER_NETWORK},
        f"staticIndexUrls adds {mill.index_url}": {"staticIndexUrls": mill.index_url},
    }
    for difference, keys in strays.items():
        config = world.config(**keys)
        commands = ["serve", "sync", "resync --all", "resync --all --restored", "import-onix"]
        with ThreadPoolExecutor(len(commands)) as threads:  # Each waits for the worker's next heartbeat.
            run = partial(crawlerd, expect=2, HTTP_ADDR="127.0.0.1:0")
            runs = [threads.submit(run, *command.split(), "--config", config) for command in commands]
        for said in (each.result().stderr for each in runs):
            assert "crawlerd apply" in said
            assert difference in said
            assert daemon.node_id in said
            assert second.push_url not in said
    rehearsal = crawlerd("sync", "--dry-run", "--config", world.config(discoveryPushUrl=second.push_url))
    assert f"would push {ID}" in rehearsal.stdout
    assert (config_agreement.in_force(world.database), len(world.discovery.log), second.log) == (
        before,
        1,
        [],
    )
    assert daemon.logged(DISAGREES) == []

    world.run("sync")
    crawlerd("resync", "--all", DATABASE_URL=world.database.dsn.main)
    daemon.stop()
    crawlerd("sync", "--config", world.config(discoveryPushUrl=second.push_url))
    assert holds(second, goods(ID))


def test_a_pass_that_loses_its_target_ends_with_a_message(world, mill, second):
    release = threading.Event()
    world.host.intercept = lambda request: release.wait(60) and None
    command = [*COMMAND, "sync", "--workers", "1", "--config", world.config()]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, env=environment()) as sync:
        try:
            wait_for(lambda: world.host.log)
            world.daemon(discoveryPushUrl=second.push_url)
            _, said = sync.communicate(timeout=30)
        finally:
            sync.kill()
            release.set()
    assert sync.returncode == 1
    assert "another discoveryPushUrl has taken over" in said
    assert world.discovery.log == []
