"""A fault of the node is never the seller's, and never green."""

import os
import resource
import secrets
import signal
import subprocess
import sys

import psycopg
import pytest
from psycopg.conninfo import make_conninfo

from crawlerd.catalog.admin import status
from crawlerd.sandbox.network import NETWORK
from tests.support import COMMAND, Daemon, environment, goods, other_site, page, wait_for

ID = "mill.example/flour"


def test_the_daemon_starts_its_embedded_database_again(state_home):
    with Daemon(XDG_STATE_HOME=state_home) as daemon:
        pid_file = state_home / "crawlerd/postgres/postmaster.pid"
        os.kill(int(pid_file.read_text().split()[0]), signal.SIGKILL)
        assert (
            "ready to accept connections"
            in wait_for(lambda: daemon.logged("the embedded database has"))[0]["msg"]
        )
        wait_for(lambda: daemon.get("/readyz").status == 200)


def test_a_fetcher_without_descriptors_blames_nobody_and_recovers(world, mill):
    mill.publish(goods(ID))
    daemon = world.daemon()
    wait_for(lambda: world.holds(goods(ID)))
    fetcher = daemon.child("fetcher-0")
    limits = resource.prlimit(fetcher, resource.RLIMIT_NOFILE)
    world.host.intercept = lambda request: ()  # Closes the idle connection.
    resource.prlimit(fetcher, resource.RLIMIT_NOFILE, (8, limits[1]))
    daemon.post("/crawl/trigger", {"subscriberId": "mill.example"})
    wait_for(lambda: daemon.logged("this node has run out of file descriptors"))
    assert (daemon.get("/readyz").status, status.failures(world.database)) == (503, [])
    world.host.intercept = None
    mill.publish(goods(ID, 3))
    resource.prlimit(fetcher, resource.RLIMIT_NOFILE, limits)
    daemon.post("/crawl/trigger", {"subscriberId": "mill.example"})
    wait_for(lambda: world.holds(goods(ID, 3)))


PARSE_WITHOUT_MEMORY = """
import resource
from crawlerd.catalog.formats import jsonio
raw = b"[" + b'"0123456789",' * 1_500_000 + b"1]"
used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (used + 30_000_000,) * 2)
try:
    jsonio.parse(raw)
except MemoryError:
    print("short")
"""


def test_valid_json_is_not_blamed_for_a_lack_of_memory():
    assert subprocess.check_output([sys.executable, "-c", PARSE_WITHOUT_MEMORY], text=True) == "short\n"


def test_a_crawl_without_descriptors_exits_1(host):
    host.intercept = host.hang
    crawl = [
        *COMMAND,
        "crawl",
        *(other_site(host, number) for number in (1, 2, 3, 4)),
        "--allow-private-hosts",
    ]
    done = subprocess.run(
        ["sh", "-c", 'ulimit -n 6; exec "$@"', "sh", *crawl],
        capture_output=True,
        text=True,
        env=environment(),
    )
    assert (done.returncode, "Traceback" in done.stderr) == (1, False), done.stderr
    assert "run out of file descriptors" in done.stderr


def test_work_goes_on_after_the_clock_is_put_back(world, mill):
    mill.publish(goods(ID))
    daemon = world.daemon(indexIntervalSeconds=1, maxPushesPerSecond=50)
    wait_for(lambda: world.holds(goods(ID)))
    assert daemon.post("/crawl/trigger", {"subscriberId": "mill.example"}).status == 202
    daemon.stop()
    columns = world.sql(
        "SELECT table_name::text, column_name::text FROM information_schema.columns"
        " WHERE table_schema = 'crawlerd' AND data_type = 'timestamp with time zone'"
    )
    for table, column in columns:
        world.sql(f"UPDATE crawlerd.{table} SET {column} = {column} + interval '2 hours'")
    mill.publish(goods(ID, 3))
    daemon = world.daemon(indexIntervalSeconds=1, maxPushesPerSecond=50)
    wait_for(lambda: world.holds(goods(ID, 3)))
    assert daemon.post("/crawl/trigger", {"subscriberId": "mill.example"}).status == 202
    run = daemon.post("/crawl/trigger", {"networkId": NETWORK}).json()["runId"]
    wait_for(lambda: daemon.get(f"/crawl/runs/{run}").json()["state"] == "finished")


def test_sync_shows_that_no_connection_is_left_and_obeys_sigterm(world, mill, dsn):
    role = f"one_{secrets.token_hex(4)}"
    with psycopg.connect(dsn, autocommit=True) as admin:
        admin.execute(f"CREATE ROLE {role} LOGIN PASSWORD 'p' CONNECTION LIMIT 1")
        admin.execute(
            f"GRANT ALL ON SCHEMA crawlerd TO {role}; GRANT ALL ON ALL TABLES IN SCHEMA crawlerd TO {role}"
        )
    env = environment(CRAWLERD_DB_DSN=make_conninfo(dsn, user=role, password="p"))
    with subprocess.Popen(
        [*COMMAND, "sync", "--config", world.config()], stderr=subprocess.PIPE, text=True, env=env
    ) as sync:
        assert any("too many connections" in line for line in sync.stderr)
        sync.terminate()
        assert sync.wait(15) != 0


@pytest.mark.parametrize("command", [["status"], ["runs"], ["status", "--json"]])
def test_a_full_disk_under_stdout_is_one_line(world, command):
    with open("/dev/full", "w") as full:  # noqa: PTH123
        done = subprocess.run(
            [*COMMAND, *command, "--config", world.config()],
            stdout=full,
            stderr=subprocess.PIPE,
            text=True,
            env=environment(),
        )
    assert (done.returncode, done.stderr.splitlines()[1:]) == (
        1,
        ["crawlerd: [Errno 28] No space left on device"],
    )


def with_small_files(*arguments, cause="File too large"):
    limit = 'trap "" XFSZ; ulimit -f 8; exec "$@"'
    done = subprocess.run(
        ["sh", "-c", limit, "sh", *COMMAND, *map(str, arguments)],
        capture_output=True,
        text=True,
        env=environment(),
    )
    assert (done.returncode, "Traceback" in done.stderr) == (1, False), done.stderr
    assert cause in done.stderr


def test_a_full_disk_leaves_the_old_export(world, mill, tmp_path):
    mill.publish(goods(ID))
    world.sync()
    world.run("export", "--output", folder := tmp_path / "out")
    before = {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}
    mill.publish(goods(ID, 500))
    world.sync()
    with_small_files("export", "--config", world.config(), "--output", folder)
    assert {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()} == before


@pytest.mark.parametrize(("links", "cause"), [(0, "File too large"), (20_000, "cannot use a temporary file")])
def test_a_full_disk_leaves_the_old_wacz(host, tmp_path, links, cause):
    (output := tmp_path / "site.wacz").write_text("old")
    seed = page(host, "/", *(f"/{number}" for number in range(links)), text=secrets.token_hex(50_000))
    with_small_files("crawl", seed, "--allow-private-hosts", "-o", output, cause=cause)
    assert output.read_text() == "old"
