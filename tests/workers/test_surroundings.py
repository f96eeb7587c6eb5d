"""A node whose temporary folder or child processes fail."""

import errno
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from prometheus_client import CollectorRegistry, generate_latest, values

from crawlerd import shared_counts
from crawlerd.metrics import Metrics
from crawlerd.sandbox.network import NETWORK
from crawlerd.shared_counts import SharedCounts
from tests.relay import Relay
from tests.support import COMMAND, Daemon, children_of, goods, program, wait_for

ID = "mill.example/flour"


def replace(daemon, slot):
    os.kill(victim := daemon.child(slot), signal.SIGKILL)
    wait_for(lambda: daemon.child(slot) != victim)


def assert_carries_on(world, daemon):
    for slot in ("web", "leader", "fetcher-0"):
        replace(daemon, slot)
    world.publisher("mill.example").publish(goods(ID))
    wait_for(lambda: daemon.metric("crawler_pushes_total", outcome="accepted") == 1)
    assert daemon.get("/readyz").status == 200
    assert daemon.metric("crawler_restarts_total") == 3


def test_a_node_carries_on_when_its_temporary_folder_is_cleaned_away(world, tmp_path):
    (folder := tmp_path / "tmp").mkdir()
    daemon = world.daemon(env={"TMPDIR": folder}, indexIntervalSeconds=0.5)
    shutil.rmtree(folder)
    assert_carries_on(world, daemon)


def test_a_node_carries_on_when_its_temporary_folder_is_full(world, tmp_path):
    (folder := tmp_path / "tmp").mkdir()
    mount = 'mount -t tmpfs -o size=1m tmpfs "$TMPDIR" && exec "$@"'
    small = [program("unshare"), "--user", "--map-root-user", "--mount", "sh", "-c", mount, "sh"]
    if subprocess.run([*small, "true"], env={**os.environ, "TMPDIR": str(folder)}).returncode:
        pytest.skip("this machine allows no user namespaces")
    with (
        Relay(world.database.dsn.main) as relay,
        Daemon(
            "--config",
            world.config(indexIntervalSeconds=0.5),
            command=[*small, *COMMAND],
            TMPDIR=folder,
            CRAWLERD_DB_DSN=relay.dsn,
        ) as daemon,
    ):
        with pytest.raises(OSError, match="No space"):
            Path(f"/proc/{daemon.process.pid}/root{folder}/filler").write_bytes(bytes(2**21))
        assert_carries_on(world, daemon)


@pytest.mark.parametrize("broken", ["pool.Worker", "os.fork"])
def test_a_crash_loop_makes_the_node_not_ready_until_it_ends(dsn, tmp_path, broken):
    fault = tmp_path / "fault"
    breakable = f"""
import os
from crawlerd.cli import main
from crawlerd.workers import pool, supervisor
supervisor.STEADY_SECONDS = 1
def breakable(*arguments, real={broken}):
    if not os.path.exists({str(fault)!r}):
        return real(*arguments)
    if real is fork:
        raise OSError({errno.EAGAIN}, "no more processes")
    os._exit(1)
fork, {broken} = os.fork, breakable
main()
"""
    with Daemon(command=[sys.executable, "-c", breakable], DATABASE_URL=dsn) as daemon:
        assert daemon.get("/readyz").status == 200
        fault.touch()
        os.kill(daemon.child("fetcher-0"), signal.SIGKILL)
        wait_for(lambda: daemon.get("/readyz").status == 503)
        assert daemon.get("/readyz").json() == {"error": "a worker keeps crashing"}
        assert daemon.get("/healthz").status == 200
        fault.unlink()
        wait_for(lambda: daemon.get("/readyz").status == 200)
        for message in ("a child keeps crashing", "a child has stopped crashing"):
            assert [line["slot"] for line in daemon.logged(message)] == ["fetcher-0"]


def test_the_death_of_gunicorns_worker_is_logged_and_counted(dsn):
    with Daemon("--roles", "web", DATABASE_URL=dsn) as daemon:
        assert 'crawler_queue_depth{kind="delete_objects"} 0' in daemon.get("/metrics").data.decode()
        [worker] = children_of(daemon.child("web"))
        os.kill(worker, signal.SIGKILL)
        [line] = wait_for(lambda: daemon.logged("replacing a child"))
        assert (line["slot"], line["reason"]) == ("web", "died")
        assert daemon.metric("crawler_restarts_total", role="web", reason="died") == 1
        assert daemon.metric("crawler_http_requests_total", route="/metrics") == 2
    assert len(daemon.logged("replacing a child")) == 1


def count_something(metrics, seconds):
    metrics.polls.labels("ok", 'a "code"\n').inc(2)
    metrics.web_fetch.labels("ok").observe(seconds)
    metrics.web_fetch.labels(str(seconds)).observe(seconds)
    metrics.push.observe(seconds)


def lines_of(registry):
    return {line for line in generate_latest(registry).decode().splitlines() if "_created" not in line}


def test_shared_counts_add_up_to_what_one_process_would_count(monkeypatch):
    alone, counts = Metrics(), SharedCounts(["a", "b"])
    monkeypatch.setattr(values, "ValueClass", values.ValueClass)
    work = [("a", 0.25), ("b", 64), ("a", 2)]
    for _, seconds in work:
        count_something(alone, seconds)
    alone.pushes_paused.set(1)
    for slot, seconds in work:
        counts.count_as(slot)
        count_something(metrics := Metrics(), seconds)
        metrics.pushes_paused.set(1)
    (registry := CollectorRegistry()).register(counts)
    samples = {line for line in lines_of(alone.registry) if not line.startswith("#")}
    assert samples <= lines_of(registry) <= lines_of(alone.registry)


def test_series_beyond_the_limit_are_left_out_with_one_warning(monkeypatch, caplog):
    counts = SharedCounts(["a"])
    monkeypatch.setattr(values, "ValueClass", values.ValueClass)
    counts.count_as("a")
    metrics = Metrics()
    for number in range(shared_counts.MAX_SERIES):
        metrics.web_errors.labels(str(number)).inc()
    [errors] = [family for family in counts.collect() if family.name == "crawler_errors"]
    assert {sample.value for sample in errors.samples} == {1}
    assert len(errors.samples) < shared_counts.MAX_SERIES
    assert caplog.text.count("too many series") == 1


def test_a_large_catalog_waits_unblamed_for_the_temporary_folder(world, tmp_path):
    (folder := tmp_path / "temporary").mkdir()
    daemon = world.daemon(env={"TMPDIR": str(folder)}, maxAttempts=1)
    shutil.rmtree(folder)
    large = goods("mill.example/flour", 400, notes="x" * 1000)
    world.publisher("mill.example").publish(large)
    daemon.post("/crawl/trigger", {"networkId": NETWORK})

    wait_for(lambda: b"temporary folder unusable" in daemon.get("/readyz").data)
    assert daemon.logged("the temporary folder cannot take a download")
    assert world.sql("SELECT 1 FROM crawlerd.job WHERE attempts > 0 OR deaths > 0") == []
    assert world.told("mill.example") == set()

    folder.mkdir()
    wait_for(lambda: world.holds(large) and daemon.get("/readyz").status == 200)
