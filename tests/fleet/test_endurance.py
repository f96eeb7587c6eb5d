"""Outages, restarts, containers, and staying small."""

import os
import re
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from crawlerd import process
from crawlerd.catalog import chores
from crawlerd.config.settings import Settings
from crawlerd.db import queue
from crawlerd.db.database import DatabaseUnavailable
from crawlerd.sandbox.network import NETWORK
from crawlerd.workers.worker import Worker
from tests.relay import Relay
from tests.support import COMMAND, ROOT, Daemon, children_of, goods, page, program, wait_for

ID = "mill.example/flour"


@pytest.mark.timeout(300)
def test_a_short_run_of_the_fault_harness():
    each_fault_once = [sys.executable, "-m", "benchmarks.faults", "--repeat", "1", "--faults", "0"]
    done = subprocess.run(each_fault_once, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert int(re.search(r"(\d+) faults, 0 problems", done.stdout)[1]) >= 8


def test_a_node_sits_out_an_outage_of_postgres(world):
    mill = world.publisher("mill.example")
    with Relay(world.database.dsn.main) as relay:
        daemon = world.daemon(dbDsn=relay.dsn)
        relay.refuses = True
        relay.cut()
        wait_for(lambda: daemon.get("/readyz").status == 503)
        assert (daemon.get("/healthz").status, daemon.metric("crawler_database_up")) == (200, 0)
        mill.publish(goods(ID))
        relay.refuses = False
        wait_for(lambda: daemon.post("/crawl/trigger", {"networkId": NETWORK}).status == 202)
        wait_for(lambda: world.holds(goods(ID)) and daemon.get("/readyz").status == 200)
        assert daemon.logged("replacing") == []
        daemon.stop()


def test_a_lease_whose_grant_was_lost_is_not_left_to_expire(database):
    class LosesOneReply:
        lost = False
        direct, rows = database.direct, database.rows

        def records(self, row, statement, parameters=None):
            rows = database.records(row, statement, parameters)
            if "nextval" in statement and not self.lost:
                self.lost = True
                raise DatabaseUnavailable
            return rows

    queue.enqueue(database, "kind", [queue.Job("key", "owner")], queue.Priority.FRESH)
    leases = []
    fetcher = Worker(
        Settings(lease_seconds=3600), LosesOneReply(), [queue.JobKind("kind", leases.append)], "me"
    )
    (loop := threading.Thread(target=fetcher.run, args=(lambda: None,), daemon=True)).start()
    assert wait_for(lambda: leases)[0].deaths == 0
    fetcher.stop(0)
    loop.join()


def test_scheduling_does_not_deadlock_with_a_poll_that_is_settling(world):
    world.publisher("mill.example")
    world.sync()
    [(index,)] = world.sql("UPDATE crawlerd.catalog_index SET next_poll_at = now() RETURNING id::text")
    queue.enqueue(world.database, "poll", [queue.Job(index, "owner")], queue.Priority.FRESH)
    with world.database.direct() as leader, ThreadPoolExecutor() as threads, world.database.direct() as poll:
        with poll.transaction():
            poll.execute("DELETE FROM crawlerd.job")
            scheduled = threads.submit(leader.transact, lambda db: chores.schedule(db, Settings()))
            wait_for(
                lambda: world.sql(
                    "SELECT 1 WHERE pg_blocking_pids(%(pid)s::integer) <> '{}'", pid=leader.info.backend_pid
                )
            )
            poll.execute("SELECT FROM crawlerd.catalog_index FOR UPDATE NOWAIT")
        scheduled.result()
    assert world.sql("SELECT key FROM crawlerd.job") == [(index,)]


def test_a_node_refuses_a_schema_that_it_is_too_old_for(world):
    world.sql("INSERT INTO crawlerd.migration VALUES (901, false, '9.0')")
    said = world.run("serve", HTTP_ADDR="127.0.0.1:0", expect=1).stderr
    assert "written by crawlerd 9.0" in said
    assert "Upgrade this node" in said


def test_recycled_fetchers_work_and_are_no_crash_loop(world):
    world.publisher("mill.example").publish(goods(ID))
    daemon = world.daemon(maxWorkerMemoryBytes=2**20)
    wait_for(lambda: daemon.metric("crawler_restarts_total", reason="recycled") >= 5)
    assert world.holds(goods(ID))
    assert daemon.get("/readyz").status == 200


def test_small_tables_that_update_within_their_pages_are_vacuumed_early(database):
    # Such updates leave no dead rows to count, so a raised threshold lets the table grow for hours.
    thresholds = database.rows(
        "SELECT relname::text, coalesce(substring(reloptions::text FROM 'vacuum_threshold=([0-9]+)')::int, 50)"
        " FROM pg_class WHERE relnamespace = 'crawlerd'::regnamespace AND reloptions::text LIKE '%%fillfactor%%'"
    )
    assert {"catalog", "delivery", "crawl_run"} <= dict(thresholds).keys()
    assert set(dict(thresholds).values()) == {50}


def test_history_is_pruned(world):
    world.publisher("mill.example").publish(goods(ID) | {"offers": []})
    daemon = world.daemon(historySeconds=1, webRetention="1s", webPrivateHosts="127.0.0.1")
    assert daemon.post("/v1/crawl", {"seeds": [page(world.host, "/")]}).json()["fetched"] == 1
    daemon.post("/crawl/trigger", {"networkId": NETWORK})
    wait_for(lambda: world.status(ID).get("everSynced"))
    for table in (
        "crawl_run",
        "frontier",
        "result",
        "blob WHERE holds = 0",
        "feedback",
        "trigger_run",
    ):
        wait_for(lambda table=table: not world.sql(f"SELECT 1 FROM crawlerd.{table}"))
    assert (
        len(world.sql("SELECT 1 FROM crawlerd.document"))
        == len(world.sql("SELECT 1 FROM crawlerd.capture"))
        == 1
    )


@pytest.mark.parametrize(
    ("files", "cores"),
    [
        ({"cpu.max": "50000 100000"}, 1),
        ({"cpu.max": "max 100000", "a/cpu.max": "250000 100000"}, 3),
        ({"cpu/cpu.cfs_quota_us": "200000", "cpu/cpu.cfs_period_us": "100000"}, 2),
        ({"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, 64),
    ],
)
def test_a_cpu_quota_limits_the_workers(tmp_path, monkeypatch, files, cores):
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: range(64))
    for name, text in {"own": "0::/a/b", **files}.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert process.usable_cores(tmp_path, tmp_path / "own") == cores


def test_as_pid_1_on_a_read_only_file_system_with_a_secret_from_a_file(world, tmp_path):
    own_namespaces = [
        program("unshare"),
        "--user",
        "--map-root-user",
        "--mount",
        "--pid",
        "--fork",
        "--kill-child",
    ]
    seal = "for each in / /tmp /var/tmp /usr/tmp $PWD; do [ -w $each ] || continue;"
    seal += " mount --rbind $each $each && mount -o remount,bind,ro $each || exit; done; cd /"
    if subprocess.run([*own_namespaces, "sh", "-c", seal], capture_output=True).returncode:
        pytest.skip("this machine does not let a process make namespaces of its own")
    world.publisher("mill.example").publish(goods(ID, 2000))
    with Relay(world.database.dsn.main) as relay:
        (tmp_path / "dsn").write_text(relay.dsn)
        command = [*own_namespaces, "sh", "-c", f'{seal}; exec "$@"', "sh", *COMMAND]
        daemon = Daemon(
            "--config",
            world.config(dbDsn=""),
            command=command,
            CRAWLERD_DB_DSN_FILE=tmp_path / "dsn",
            TMPDIR="",
        )
        try:
            assert daemon.logged("ready")[0]["pid"] == 1
            wait_for(lambda: world.holds(goods(ID, 2000)))
            os.kill(children_of(daemon.process.pid)[0], signal.SIGTERM)
            assert daemon.process.wait(30) == 0
        finally:
            daemon.kill()
