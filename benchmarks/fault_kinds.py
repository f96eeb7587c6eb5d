"""The faults that the harness injects. Each takes the fleet and a seeded generator, and returns whether it happened."""

import json
import signal
import threading
import time
from contextlib import suppress

from benchmarks.fleet import send_signal
from crawlerd.ids import fingerprint
from crawlerd.sandbox.server import Reply
from tests import unusable_database
from tests.support import children_of, wait_for

LEASE_SECONDS = 2
POISON = "poison.example"
_one_restart_at_a_time = threading.Lock()


def within(seconds, condition):
    with suppress(AssertionError):
        return wait_for(condition, seconds)
    return False


def kill_fetcher(fleet, chance):
    return send_signal(node := chance.choice(fleet.nodes), node.child("fetcher-0"), signal.SIGKILL)


def kill_leader(fleet, chance):
    return (node := fleet.leader()) and send_signal(node, node.child("leader"), signal.SIGKILL)


def kill_web_worker(fleet, chance):
    gunicorn_master = (node := chance.choice(fleet.nodes)).child("web")
    return send_signal(node, chance.choice([gunicorn_master, *children_of(gunicorn_master)]), signal.SIGKILL)


def kill_node(fleet, chance):
    with _one_restart_at_a_time:
        fleet.nodes[number := chance.randrange(fleet.size)].kill()
        fleet.replace(number)
    return True


def restart_node(fleet, chance):
    """Stops a node with SIGTERM and starts it again, as a rolling upgrade does."""
    with _one_restart_at_a_time:
        number = chance.randrange(fleet.size)
        assert fleet.nodes[number].stop() == 0
        fleet.replace(number)
    return True


def swap_target(fleet, chance):
    """Moves all nodes to the other Discovery. The second time, that is a move back."""
    with _one_restart_at_a_time:
        fleet.swap_target()
    return True


def freeze_leader(fleet, chance):
    if not (node := fleet.leader()) or not send_signal(node, pid := node.child("leader"), signal.SIGSTOP):
        return False
    within(10, lambda: fleet.leader() not in (node, None))
    send_signal(node, pid, signal.SIGCONT)
    return True


def freeze_fetcher_before_a_push(fleet, chance):
    """Freezes a fetcher past its lease, until another fetcher has pushed a newer edition of the catalog.

    The catalog is never edited again, so a stale push from the woken fetcher would stay in Discovery.
    """
    node_id = f"frozen{chance.getrandbits(32)}.example"
    catalog_id, frozen, between_parts = f"{node_id}/c", [], chance.random() < 0.5

    def freeze():
        if not frozen:
            node, pid = fleet.holder("sync", fingerprint(node_id, catalog_id))
            frozen.extend([(node, pid)] if send_signal(node, pid, signal.SIGSTOP) else [])

    host = fleet.sandbox.host
    if between_parts:
        fleet.on_push[catalog_id] = freeze
    else:
        host.routes[f"/{node_id}/{node_id}%2Fc.v1.json"] = lambda request: (
            freeze() or host.serve_file(request)
        )
    fleet.publish(catalog_id, 40)
    within(15, lambda: frozen or fleet.holds(catalog_id))
    frozen.append((None, None))
    fleet.publish(catalog_id, 5)
    within(15, lambda: fleet.holds(catalog_id))
    return any([send_signal(node, pid, signal.SIGCONT) for node, pid in frozen])  # noqa: C419


def crash_postgres(fleet, chance):
    with _one_restart_at_a_time:
        fleet.cluster.stop("immediate")
        time.sleep(chance.uniform(0, 1.5 * LEASE_SECONDS))
        fleet.cluster.start()
    return True


def _keep_database_unusable(failure, seconds):
    with _one_restart_at_a_time, failure:  # A node cannot start on a database that it cannot write.
        time.sleep(seconds)
    return True


def read_only_database(fleet, chance):
    return _keep_database_unusable(
        unusable_database.read_only(fleet.postgres.dsn), chance.uniform(0.3, 1.5 * LEASE_SECONDS)
    )


def full_disk(fleet, chance):
    """Every table refuses writes, or only some of them."""
    full = chance.choice([fleet.tables, ["blob"], chance.sample(fleet.tables, len(fleet.tables) // 3)])
    failure = unusable_database.disk_full(fleet.postgres.dsn, full)
    return _keep_database_unusable(failure, chance.uniform(0.3, 1.5 * LEASE_SECONDS))


def held_table_lock(fleet, chance):
    """Locks a table for up to 6 s, which is longer than the 5 s that these nodes wait for a statement."""
    table = chance.choice(["job", "catalog", "crawl_run", chance.choice(fleet.tables)])
    return _keep_database_unusable(
        unusable_database.locked(fleet.postgres.dsn, table), chance.choice([0.5, 1, 2.5, 6])
    )


def cut_connections(fleet, chance):
    chance.choice(fleet.relays_in_use()).cut()
    return True


def black_hole_connections(fleet, chance):
    chance.choice(fleet.relays_in_use()).black_hole()
    return True


def _outage(fleet, name, chance):
    fleet.down_until[name] = time.monotonic() + chance.uniform(0.3, 2)
    return True


def registry_outage(fleet, chance):
    return _outage(fleet, "registry", chance)


def discovery_outage(fleet, chance):
    return _outage(fleet, "discovery", chance)


def bucket_outage(fleet, chance):
    return _outage(fleet, "bucket", chance)


def rate_limited_discovery(fleet, chance):
    """For 2 to 5 s Discovery takes two requests a second, which is fewer than one large catalog needs."""
    fleet.rate_limited_until = time.monotonic() + chance.uniform(2, 5)
    fleet.publish(f"bulk{chance.getrandbits(32)}.example/c", 60)
    return True


def unanswered_push(fleet, chance):
    discovery = fleet.discovery
    discovery.script.append(discovery.accept_and_drop)
    return True


def push_lost_after_its_ack(fleet, chance):
    discovery = fleet.discovery

    def lose(request):
        with discovery.lock:
            fleet.dropped_pushes.record(discovery.storage, json.loads(request.body))
        return discovery.accept_and_lose(request)

    discovery.script.append(lose)
    return True


def silent_loss(fleet, chance):
    """Discovery loses one row, one catalog, or now and then everything."""
    discovery = fleet.discovery
    with discovery.lock:
        rows = sorted((name, each) for name, rows in discovery.storage.rows.items() for each in rows)
        if not rows:
            return False
        catalog_id, resource_id = chance.choice(rows)
        if chance.random() < 0.15:
            discovery.lose_everything()
        else:
            discovery.lose(catalog_id, chance.choice([resource_id, None]))
    return True


def forged_file(fleet, chance):
    """The host serves an edition that was not signed, until the publisher's next baseline."""
    catalog_id, host = f"forged{chance.getrandbits(32)}.example/c", fleet.sandbox.host
    path, asked = f"/{catalog_id[:-2]}/{catalog_id.replace('/', '%2F')}.v1.json", threading.Event()
    host.routes[path] = lambda request: (
        asked.set() or Reply(200, host.files[path].body.replace(b'"edition":1', b'"edition":0'))
    )
    fleet.publish(catalog_id, 3)
    served = asked.wait(15)
    fleet.publish(catalog_id, 3, compact=True)
    return served


def poison_catalog(fleet, chance):
    """Publishes a catalog that kills every worker that fetches its file."""
    name = f"c{chance.getrandbits(32)}"

    def kill(request):
        send_signal(*fleet.holder("sync", fingerprint(POISON, f"{POISON}/{name}")), signal.SIGKILL)
        return ()

    fleet.sandbox.host.routes[f"/{POISON}/{POISON}%2F{name}.v1.json"] = kill
    fleet.publish(f"{POISON}/{name}", 1)
    return True


WEIGHTS = {
    kill_fetcher: 6,
    kill_leader: 3,
    kill_web_worker: 3,
    kill_node: 2,
    restart_node: 1,
    swap_target: 1,
    freeze_leader: 1,
    freeze_fetcher_before_a_push: 4,
    crash_postgres: 1,
    read_only_database: 2,
    full_disk: 2,
    held_table_lock: 2,
    cut_connections: 4,
    black_hole_connections: 1,
    registry_outage: 2,
    discovery_outage: 2,
    bucket_outage: 1,
    rate_limited_discovery: 2,
    unanswered_push: 4,
    push_lost_after_its_ack: 2,
    silent_loss: 2,
    forged_file: 1,
    poison_catalog: 0,
}
"""Every seed has each fault once; the rest are drawn by these weights."""
SLOW = {
    kill_node,
    restart_node,
    swap_target,
    freeze_leader,
    freeze_fetcher_before_a_push,
    crash_postgres,
    read_only_database,
    full_disk,
    held_table_lock,
    black_hole_connections,
}
"""These faults stop one node or all nodes for seconds. If they came too often, no work would be running."""
