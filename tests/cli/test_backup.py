"""Backups, restores, upgrades beside an old node, and retentions."""

import secrets

import psycopg
import pytest
from psycopg.conninfo import make_conninfo

from crawlerd.config.load import load
from crawlerd.db import retention
from crawlerd.db.database import Database, Dsn
from tests.support import World, crawlerd, goods, wait_for

ID = "mill.example/flour"


@pytest.fixture
def dump(tmp_path):
    return tmp_path / "crawlerd.dump"


def test_a_role_that_owns_only_the_schema_restores_and_keeps_later_blocks(empty_dsn, tmp_path, dump):
    role = f"owner_{secrets.token_hex(4)}"
    with psycopg.connect(empty_dsn, autocommit=True) as admin:
        admin.execute(f"CREATE ROLE {role} LOGIN PASSWORD 'p'; CREATE SCHEMA crawlerd AUTHORIZATION {role}")
    dsn = Dsn(make_conninfo(empty_dsn, user=role, password="p"))
    with Database(dsn) as database, World(database, tmp_path) as world:
        mill, fraud = world.publisher("mill.example"), world.publisher("fraud.example")
        mill.publish(goods(ID, price=1))
        fraud.publish(goods("fraud.example/c"))
        world.run("sync")
        world.run("backup", dump)
        assert dump.stat().st_mode & 0o077 == 0

        mill.publish(goods(ID, price=2))
        mill.publish(goods("CAT-1"), "mill.example/CAT-1")
        mill.publish(goods("mill.example/late"))
        world.run("block", "--node", "fraud.example")
        world.run("sync")
        mill.retire("mill.example/CAT-1")
        mill.retire("mill.example/late")
        before = len(world.discovery.accepted)
        assert "Kept 1 later block" in world.run("restore", dump).stdout
        world.run("sync")
        assert world.on_sale() == {ID}
        assert not any(b'"price":1' in body for body in world.discovery.accepted[before:])


@pytest.mark.parametrize("damage", [lambda raw: raw[:-200], lambda raw: b"", lambda raw: b"SELECT 1;"])
def test_a_bad_file_changes_nothing(world, mill, dump, damage):
    world.run("backup", dump)
    mill.publish(goods(ID))
    world.sync()
    dump.write_bytes(damage(dump.read_bytes()))
    assert "pg_restore" in world.run("restore", dump, expect=1).stderr
    assert world.status(ID)["everSynced"]


def test_a_restore_that_fails_late_changes_nothing(world, mill, dump):
    world.sql("CREATE TYPE public.gone AS ENUM ('a')")
    world.sql("CREATE TABLE crawlerd.zz (value public.gone)")
    world.run("backup", dump)
    world.sql("DROP TYPE public.gone CASCADE")
    mill.publish(goods(ID))
    world.sync()
    assert "nothing was restored" in world.run("restore", dump, expect=1).stderr
    assert world.status(ID)["everSynced"]


def test_no_restore_runs_under_a_live_node(world, dump):
    world.run("backup", dump)
    world.daemon()
    assert "Stop every node" in world.run("restore", dump, expect=1).stderr


def test_the_embedded_database_is_backed_up_and_restored(state_home, dump):
    for command in (["block", "--node", "a.example"], ["backup", dump], ["unblock", "--node", "a.example"]):
        crawlerd(*command, XDG_STATE_HOME=state_home)
    crawlerd("restore", dump, XDG_STATE_HOME=state_home)
    assert "a.example" in crawlerd("block", "--list", XDG_STATE_HOME=state_home).stdout


def test_a_command_that_reads_makes_no_tables(empty_dsn):
    assert "no tables of crawlerd" in crawlerd("status", DATABASE_URL=empty_dsn, expect=1).stderr
    assert "no tables of crawlerd" in crawlerd("runs", DATABASE_URL=empty_dsn, expect=1).stderr


def stored_archive_seconds(world):
    return retention.in_force(world.database, load(None, {})[0]).archive_seconds


def test_a_file_that_lacks_a_retention_does_not_shorten_it(world, mill):
    for price in range(3):
        mill.publish(goods(ID, price=price))
        world.run("sync", CRAWLERD_ARCHIVE_SECONDS=365 * 86400)
    world.sql("UPDATE crawlerd.journal SET at = at - interval '100 days'")
    world.sql("UPDATE crawlerd.revision SET seen_at = seen_at - interval '100 days'")
    for retention_given, revisions in (({}, 3), ({"CRAWLERD_ARCHIVE_SECONDS": 86400}, 1)):
        world.sweep_next_time()
        world.run("sync", **retention_given)
        assert len(world.sql("SELECT 1 FROM crawlerd.revision")) == revisions


def test_under_a_live_worker_only_apply_shortens_a_retention(world):
    daemon = world.daemon(archiveSeconds=1000)
    wait_for(lambda: daemon.logged("leading"))
    assert "crawlerd apply" in world.run("sync", CRAWLERD_ARCHIVE_SECONDS=10).stderr
    assert stored_archive_seconds(world) == 1000
    world.run("apply", CRAWLERD_ARCHIVE_SECONDS=10)
    assert stored_archive_seconds(world) == 10
