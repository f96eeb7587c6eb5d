"""A database that is up but unusable: the node says so, stays within its bounds, and recovers by itself."""

import secrets
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest
from psycopg.conninfo import conninfo_to_dict, make_conninfo

from crawlerd import readiness
from crawlerd.config.settings import Settings
from crawlerd.db import checkup, migrate, queue
from crawlerd.db.database import Database, DatabaseUnavailable, Dsn
from crawlerd.db.failures import DatabaseRefuses
from crawlerd.db.outage import CommandTimeout
from crawlerd.errors import ConfigError, CrawlerdError
from crawlerd.sandbox.network import NETWORK
from crawlerd.site.postgres import PostgresFrontier, PostgresStore
from crawlerd.workers.worker import Worker
from tests import unusable_database
from tests.fleet.test_managed_postgres import pooled_dsn  # noqa: F401
from tests.support import crawlerd, goods, page, pages_requested, wait_for

ID = "mill.example/flour"
BACKENDS = "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND application_name = 'crawlerd'"


@pytest.fixture
def admin(dsn):
    with psycopg.connect(dsn, autocommit=True) as admin:
        yield admin


@pytest.fixture
def role(admin):
    name = f"crawlerd_{secrets.token_hex(4)}"
    admin.execute(f"CREATE ROLE {name} LOGIN PASSWORD 'test'")
    yield name
    admin.execute(f"DROP OWNED BY {name} CASCADE; DROP ROLE {name}")


def says(daemon, words):
    return daemon.get("/readyz").status == 503 and any(words in line for line in daemon.output)


def recovers(world, daemon):
    wait_for(lambda: daemon.post("/crawl/trigger", {"networkId": NETWORK}).status == 202)
    wait_for(lambda: world.holds(goods(ID)) and daemon.get("/readyz").status == 200)
    assert daemon.logged("replacing") == []


def test_an_idle_node_is_not_ready_while_the_database_is_read_only(world, dsn):
    mill = world.publisher("mill.example")
    daemon = world.daemon()
    with unusable_database.read_only(dsn):
        wait_for(lambda: says(daemon, "read-only transaction"))
        assert daemon.post("/crawl/trigger", {"networkId": NETWORK}).status == 500
        assert "it is read-only" in world.run("doctor", expect=1).stdout
        mill.publish(goods(ID))
    recovers(world, daemon)


def test_a_full_disk_slows_the_downloads_and_is_blamed_on_nobody(world, dsn):
    mill, url = world.publisher("mill.example"), page(world.host, "/page")
    daemon = world.daemon(leaseSeconds=4, webPrivateHosts="127.0.0.1")

    def downloads():
        return [request.time for request in world.host.log if request.path.endswith(".v1.json")]

    unusable_database.install_disk(dsn)
    with unusable_database.disk_full(dsn, ["blob"]):
        mill.publish(goods(ID))
        daemon.post("/crawl/trigger", {"networkId": NETWORK})
        assert daemon.post("/v1/runs", {"seeds": [url]}).status < 300
        wait_for(lambda: len(downloads()) == 4)
        assert downloads()[3] - downloads()[0] > 0.5 + 1 + 2
        assert 1 <= pages_requested(world.host).count("/page") <= 5
        assert says(daemon, "No space left on device")
        assert world.sql("SELECT key FROM crawlerd.job WHERE attempts > 0 OR deaths > 0") == []
    recovers(world, daemon)
    assert world.told("mill.example") == set()
    wait_for(lambda: world.sql("SELECT 1 FROM crawlerd.crawl_run WHERE tally ->> 'fetched' = '1'"))


def test_a_locked_queue_makes_the_node_not_ready(world, dsn):
    mill = world.publisher("mill.example")
    daemon = world.daemon(leaseSeconds=2)
    with unusable_database.locked(dsn, "job"):
        wait_for(lambda: says(daemon, "a lock is held"))
        mill.publish(goods(ID))
    recovers(world, daemon)


@pytest.mark.parametrize("route", ["dsn", "pooled_dsn"])
def test_waits_for_a_lock_leave_no_backends_behind(request, route, dsn, admin):
    where = Dsn(request.getfixturevalue(route), dsn)
    with Database(where, size=2, patience=0.3) as database:
        with unusable_database.locked(dsn, "job"):
            for _ in range(4):
                with pytest.raises(DatabaseRefuses, match="no reply within"):
                    checkup.require_writable(database)
                assert admin.execute(BACKENDS).fetchone()[0] <= 2
            assert admin.execute(f"{BACKENDS} AND wait_event_type = 'Lock'").fetchone() == (0,)
        checkup.require_writable(database)


def test_a_lease_that_expired_in_an_outage_counts_as_no_death(dsn, database, monkeypatch):
    monkeypatch.setattr(readiness, "_lapses_at", [0.0] * len(readiness.NotReady))
    deaths = []

    def run(lease):
        deaths.append(lease.deaths)
        if len(deaths) == 1:
            with unusable_database.disk_full(dsn, ["job"]):
                wait_for(lambda: database.rows("SELECT 1 FROM crawlerd.job WHERE leased_until < now()"))
                queue.settle(database, [(lease, queue.Verdict("later"))])

    unusable_database.install_disk(dsn)
    queue.enqueue(database, "kind", [queue.Job("key", "owner")], queue.Priority.FRESH)
    database.rows("UPDATE crawlerd.job SET deaths = 1")
    fetcher = Worker(Settings(lease_seconds=1), database, [queue.JobKind("kind", run)], "me")
    (loop := threading.Thread(target=fetcher.run, args=(lambda: None,), daemon=True)).start()
    try:
        wait_for(lambda: len(deaths) > 1)
    finally:
        fetcher.stop(0)
        loop.join()
    assert deaths[:2] == [1, 0]


def test_a_job_that_its_worker_survived_starts_its_deaths_afresh(database):
    """Otherwise each try that the database cuts off would charge the old death to a site's URLs again."""
    deaths = []

    def run(lease):
        deaths.append(lease.deaths)
        raise queue.LeaseLost

    queue.enqueue(database, "kind", [queue.Job("key", "owner")], queue.Priority.FRESH)
    queue.Leaser(database, "kind", queue.Priority.FRESH, "the dead one", 60).take(1, {})
    queue.free(database, "the dead one", died=True)
    fetcher = Worker(Settings(), database, [queue.JobKind("kind", run)], "me")
    (loop := threading.Thread(target=fetcher.run, args=(lambda: None,), daemon=True)).start()
    try:
        wait_for(lambda: len(deaths) > 1)
    finally:
        fetcher.stop(0)
        loop.join()
    assert deaths[:2] == [1, 0]


def test_the_backend_of_a_killed_client_does_not_wait_on(dsn, admin):
    with unusable_database.locked(dsn, "job"), Database(Dsn(dsn)).direct() as session:
        session.pgconn.send_query(b"DELETE FROM crawlerd.job")
        wait_for(lambda: admin.execute(f"{BACKENDS} AND wait_event_type = 'Lock'").fetchone() == (1,))
        session.close()
        wait_for(lambda: admin.execute(BACKENDS).fetchone() == (0,), 10)


@pytest.mark.parametrize("route", ["dsn", "pooled_dsn"])
def test_a_session_opened_while_read_only_does_not_stay_so(request, route, dsn):
    def is_writable():
        try:
            checkup.require_writable(database)
        except DatabaseRefuses:
            return False
        return True

    with Database(Dsn(request.getfixturevalue(route), dsn), size=1) as database:
        with unusable_database.read_only(dsn):
            assert database.rows("SHOW transaction_read_only") == [("on",)]
        wait_for(is_writable, 5)


@pytest.mark.parametrize(
    ("harm", "words"),
    [
        ("REVOKE ALL ON crawlerd.job FROM {role}", "refuses this role: permission denied"),
        ("DROP SCHEMA crawlerd CASCADE", "run `crawlerd migrate`"),
        ("ALTER ROLE {role} CONNECTION LIMIT 0", "too many connections"),
        ("ALTER ROLE {role} SET statement_timeout = 100", "statement timeout"),
    ],
)
def test_other_failures_are_the_databases_and_keep_its_words(dsn, admin, role, harm, words):
    admin.execute(f"GRANT USAGE ON SCHEMA crawlerd TO {role}; GRANT ALL ON crawlerd.job TO {role}")
    admin.execute(harm.format(role=role))
    with (
        Database(Dsn(make_conninfo(dsn, user=role, password="test")), patience=1) as database,
        pytest.raises(DatabaseUnavailable, match=words),
    ):
        database.rows("SELECT pg_sleep(0.5), count(*) FROM crawlerd.job")


@pytest.mark.parametrize(
    ("condition", "is_the_databases"),
    [
        ("out_of_memory", True),
        ("io_error", True),
        ("data_corrupted", True),
        ("program_limit_exceeded", False),
    ],
)
def test_only_a_value_that_is_too_large_is_the_jobs_own_fault(database, condition, is_the_databases):
    with pytest.raises(CrawlerdError, match=condition) as raised:
        database.rows(f"DO $$ BEGIN RAISE {condition}; END $$")
    assert isinstance(raised.value, DatabaseRefuses) == is_the_databases


def test_a_workers_statements_are_not_compiled_behind_a_pooler(dsn, pooled_dsn):  # noqa: F811
    with Database(Dsn(pooled_dsn, dsn), keyed=True) as database:
        assert database.rows("SHOW jit") == [("off",)]


def test_a_roles_statement_timeout_does_not_stop_a_migration(empty_dsn):
    impatient = Database(Dsn(make_conninfo(empty_dsn, options="-c statement_timeout=300")))
    waited = "SELECT 1 FROM pg_stat_activity WHERE wait_event = 'advisory' AND clock_timestamp() > query_start + '0.5s'"
    with ThreadPoolExecutor() as threads, psycopg.connect(empty_dsn, autocommit=True) as other_node:
        other_node.execute("SELECT pg_advisory_lock(%s)", [migrate._LOCK])
        applying = threads.submit(migrate.migrate, impatient)
        wait_for(lambda: applying.done() or other_node.execute(waited).fetchone())
    assert applying.result()


def test_a_command_gives_up_on_a_database_that_keeps_failing(monkeypatch):
    vigil = CommandTimeout(0.05)
    monkeypatch.setattr(readiness, "current", list)
    time.sleep(0.06)
    vigil.check()
    monkeypatch.setattr(readiness, "current", lambda: [readiness.NotReady.DATABASE])
    with pytest.raises(DatabaseUnavailable, match="has failed for"):
        wait_for(vigil.check)


def test_a_latin1_database_is_refused(admin, dsn):
    name = f"{conninfo_to_dict(dsn)['dbname']}_latin1"
    admin.execute(f"CREATE DATABASE {name} ENCODING 'LATIN1' LOCALE 'C' TEMPLATE template0")
    latin1 = make_conninfo(dsn, dbname=name)
    try:
        assert "is LATIN1" in crawlerd("doctor", DATABASE_URL=latin1, expect=1).stdout
        assert "is LATIN1" in crawlerd("serve", DATABASE_URL=latin1, HTTP_ADDR="127.0.0.1:0", expect=1).stderr
        with pytest.raises(CrawlerdError, match="is LATIN1"):
            PostgresStore(latin1)
    finally:
        admin.execute(f"DROP DATABASE {name} WITH (FORCE)")


def test_a_transaction_pooler_without_a_direct_dsn_is_refused(pooled_dsn):  # noqa: F811
    env = {"DATABASE_URL": pooled_dsn, "HTTP_ADDR": "127.0.0.1:0"}
    assert "set dbDirectDsn" in crawlerd("serve", expect=2, **env).stderr
    assert "set dbDirectDsn" in crawlerd("doctor", expect=1, **env).stdout
    with pytest.raises(ConfigError, match=r"dbDirectDsn: .* transaction mode"):
        checkup.require_own_sessions(Database(Dsn(pooled_dsn, pooled_dsn)))
    with psycopg.connect(pooled_dsn, autocommit=True) as other_client:
        assert other_client.execute("SHOW client_connection_check_interval").fetchone() == ("0",)


@pytest.mark.parametrize(
    "password", ["hun@ter", "hun/ter", "12/hunter", "hun@t/er", "hun/t?er", "hun@t?er", "hun%ff"]
)
def test_a_password_that_would_be_misread_is_refused_unseen(password):
    dsn = f"postgres://me:{password}@127.0.0.1/crawl"
    for key, where in (("dbDsn", (dsn,)), ("dbDirectDsn", ("dbname=crawl", dsn))):
        with pytest.raises(ConfigError, match=f"{key}: .*percent-encode") as raised:
            Dsn(*where)
        assert "hun" not in str(raised.value)
        assert raised.value.__context__ is None


def test_commands_and_the_library_show_nothing_of_such_a_password(dsn, tmp_path):
    misread = f"postgres://me:hun/ter@/crawl?host={tmp_path}"
    doctor = crawlerd("doctor", DATABASE_URL=dsn, CRAWLERD_DB_DIRECT_DSN=misread, expect=1)
    status = crawlerd("status", DATABASE_URL=misread, expect=2)
    assert "dbDirectDsn: " in doctor.stdout
    for done in (doctor, status):
        assert "percent-encode" in done.stdout + done.stderr
        assert "ter@" not in done.stdout + done.stderr
    for make in (PostgresStore, PostgresFrontier):
        with pytest.raises(ConfigError, match="percent-encode"):
            make(misread)


@pytest.mark.parametrize(
    "dsn",
    [
        "postgres://me:hun%40t%2Fer@db:5432/crawl",
        "postgresql://db:1,[::1]:2/crawl?user=me@corp&password=hun@t/er",
        "postgres:///crawl?host=/run/postgresql",
        "host=db password=hun@t/er dbname=crawl",
    ],
)
def test_a_dsn_with_one_reading_is_accepted(dsn):
    assert "dbname=crawl" in str(Dsn(dsn))
    assert "hun" not in str(Dsn(dsn))
