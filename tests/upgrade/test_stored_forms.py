"""Migration 12 converts what 1.0.0 wrote, what 1.1.0 wrote, and what 1.1.0 kept of 1.0.0's."""

import hashlib
import json
import shutil
import zlib
from importlib import import_module

import pytest

from crawlerd.blobs import Blobs
from crawlerd.catalog.push import deliveries
from crawlerd.db.database import Database, Dsn
from crawlerd.db.migrate import migrate
from crawlerd.sandbox.network import NETWORK
from tests.catalog.onix.test_import import GoCrawler
from tests.support import goods, page
from tests.upgrade.old_world import OldWorld

STEP = import_module("crawlerd.migrations.0012_stored_forms")
FIRST, SECOND = "55e7fbf", "975c8de"
HISTORIES = pytest.mark.parametrize("commits", [[FIRST], [SECOND], [FIRST, SECOND]], ids="-then-".join)
WRONG_HOLDS = """
SELECT hash FROM crawlerd.blob FULL JOIN (
    SELECT blob AS hash, count(*) FILTER (WHERE held) AS holders FROM (
        SELECT blob, true AS held FROM crawlerd.chain_file
        UNION ALL SELECT blob, body_until IS NULL FROM crawlerd.capture
    ) AS reference WHERE blob IS NOT NULL GROUP BY 1
) AS counted USING (hash)
WHERE holds IS DISTINCT FROM holders"""


@pytest.fixture
def world(empty_dsn, tmp_path, released_code, monkeypatch):
    monkeypatch.setattr(STEP, "_BATCH_ROWS", 2)
    with (
        Database(Dsn(empty_dsn), size=4) as database,
        OldWorld(database, tmp_path, released_code(FIRST)) as world,
    ):
        yield world


def upgrade_while_published(world):
    world.sql("CREATE PUBLICATION everything FOR ALL TABLES")
    assert "0012_stored_forms" in migrate(world.database)
    world.discovery.log.clear()


def released_crawl(world, *arguments):
    done = world.released("crawl", *arguments, "--allow-private-hosts", "--delay", "0", "--durable", "--json")
    return json.loads(done.stdout)["run_id"]


def exported_bodies(world, run):
    lines = map(json.loads, world.run("export", "--run", run, "-o", "-").stdout.splitlines())
    return {line["url"].removeprefix(world.host.url): line["body"].encode() for line in lines}


def assert_blobs_are_sound(world):
    assert world.sql(WRONG_HOLDS) == []
    hashes = [row.hash for row in world.sql("SELECT hash FROM crawlerd.blob")]
    assert [hashlib.sha256(raw).digest() for raw in Blobs(world.database).get(hashes)] == hashes


@HISTORIES
def test_deliveries_keep_their_meaning(world, released_code, commits):
    go, mill = GoCrawler(world, late=True), world.publisher("mill.example")
    for commit in commits:
        world.release = released_code(commit)
        publisher = world.publisher(f"go-{commit}.example")
        publisher.publish(goods(f"go-{commit}"), networkIds=[NETWORK])
        go.synced(publisher, f"go-{commit}")
        world.released("import-onix")
        world.take_offline(publisher)  # so that the delivery keeps what the import left
        for number in range(3):
            mill.publish(goods(f"{commit}-{number}"))
        world.released_sync()
    upgrade_while_published(world)

    rows = world.sql("SELECT id, row_to_json(delivery) AS stored FROM crawlerd.delivery")
    found = {row.id: deliveries.read(row.stored) for row in rows}
    assert len(found) == 4 * len(commits)
    assert all(each.acked.presentation.discovery_id == name for name, each in found.items())
    for commit in commits:
        content = goods(f"go-{commit}")
        assert found[content["id"]].inherited == (content["descriptor"], content["provider"], True, (1, 1))
    world.host.routes.clear()
    assert world.sync() == {}
    assert world.discovery.log == []
    assert_blobs_are_sound(world)


def test_inherited_content_keeps_its_numbers_and_its_nul():
    descriptor = r'{"name":"\u0000é","n":[-0,1e+300,0.10,123456789012345678901234567890]}'
    old = f'{{"envelope":[{descriptor},{{"id":"p"}},"MASTER",false],"versions":null}}'
    new = f'{{"descriptor":{descriptor},"provider":{{"id":"p"}},"is_active":false,"versions":null}}'
    assert STEP._inherited(old) == new


@HISTORIES
def test_only_catalogs_of_the_first_release_begin_before_the_archive(world, released_code, commits, tmp_path):
    mill = world.publisher("mill.example")
    [(start,)] = world.sql("SELECT now()")
    for commit in commits:
        world.release = released_code(commit)
        mill.publish(goods(commit))
        world.released("sync")
    upgrade_while_published(world)
    for commit in commits:
        arguments = ("--catalog", commit, "--at", start.isoformat(), "-o", tmp_path / commit)
        done = world.run("export", *arguments, expect=None)
        assert ("is beyond the archive" in done.stdout + done.stderr) == (commit == FIRST)


def test_blobs_merge_with_equal_bytes_that_were_stored_later(world, released_code, tmp_path):
    world.publisher("mill.example").publish(goods("flour"))
    world.released("sync")
    [(copy,)] = world.sql("SELECT content FROM crawlerd.catalog_copy")
    host, bodies = world.host, tmp_path / "bodies"
    world.host.put("/large", "rye " * 600_000, "text/plain")
    seed = page(host, "/", page(host, "/a", text="same"), page(host, "/b", text="same"), "/large")
    runs = {released_crawl(world, seed): ["/", "/a", "/b", "/large"]}

    world.release = released_code(SECOND)
    world.keys["webBodyStore"] = str(bodies)
    runs[released_crawl(world, seed)] = ["/", "/a", "/b", "/large"]
    host.put("/catalog", zlib.decompress(copy), "application/json")
    runs[released_crawl(world, page(host, "/c", "/a", "/catalog"), "--name", "docs")] = [
        "/c",
        "/a",
        "/catalog",
    ]
    [(before,)] = world.sql("SELECT count(*) FROM crawlerd.blob")
    upgrade_while_published(world)

    # The body of /a and the catalog were each stored twice, once in Postgres and once in the folder.
    assert world.sql("SELECT count(*) FROM crawlerd.blob") == [(before - 2,)]
    assert_blobs_are_sound(world)
    for run, paths in runs.items():
        assert exported_bodies(world, run) == {path: host.files[path].body for path in paths}
    objects = {str(path.relative_to(bodies)) for path in bodies.glob("*/*")}
    assert objects == {row.name for row in world.sql("SELECT name FROM crawlerd.blob WHERE name IS NOT NULL")}

    shutil.rmtree(bodies)
    world.discovery.lose_everything()
    world.run("resync", "--all")
    assert world.sync() == {}
    world.assert_holds(goods("flour"))


@pytest.mark.parametrize("damage", ["'not zlib'", "substring(body FOR 10)"])
def test_a_damaged_body_does_not_stop_the_upgrade(world, damage):
    released_crawl(world, page(world.host, "/", page(world.host, "/good")))
    world.sql(
        f"UPDATE crawlerd.document_body SET body = {damage}"
        " WHERE id IN (SELECT id FROM crawlerd.document WHERE right(url, 1) = '/')"
    )
    upgrade_while_published(world)
    assert world.sql(WRONG_HOLDS) == []
    good = world.host.files["/good"].body
    assert Blobs(world.database).get([hashlib.sha256(good).digest()]) == [good]
