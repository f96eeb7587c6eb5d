"""The operator's commands, each through the real command."""

import json

import pytest
from psycopg.conninfo import make_conninfo

from crawlerd.sandbox.server import Reply
from tests.support import crawlerd, goods, page, wait_for

ID = "mill.example/flour"


def dump(world):
    tables = world.sql("SELECT tablename FROM pg_tables WHERE schemaname = 'crawlerd' ORDER BY 1")
    return [world.sql(f"SELECT each::text FROM crawlerd.{name} AS each ORDER BY 1") for (name,) in tables]


@pytest.mark.parametrize("selection", [["--all"], ["--node", "mill.example"], ["--catalog", ID]])
def test_retry_revives_an_abandoned_catalog(world, mill, selection):
    path = world.path(mill.publish(goods(ID))["baseline"])
    world.host.routes[path] = lambda request: Reply(200, b"tampered")
    world.keys["maxParkCount"] = 1
    world.sync()
    world.sweep_next_time()
    del world.host.routes[path]
    world.sync()
    assert world.status(ID)["abandoned"]
    assert world.run("retry", *selection).stdout.startswith("1 catalog to be tried again. No daemon")
    assert world.sync() == {}
    world.assert_holds(goods(ID))


def test_retry_has_a_refused_entry_checked_again_by_the_daemon(world, mill):
    mill.publish(goods(ID))
    key = world.dedi.keys.pop(("mill.example", "key-1"))
    daemon = world.daemon()
    wait_for(lambda: world.status(ID).get("parked") and daemon.metric("crawler_leader", duty="catalog"))
    world.dedi.keys["mill.example", "key-1"] = key
    world.run("retry", "--all")
    wait_for(lambda: world.holds(goods(ID)))


def test_status_says_why_a_catalog_is_missing(world, mill, rival):
    mill.publish(goods(ID), networkIds=["other.example/net"])
    world.host.put(rival.index_path, "<html>")
    world.sync()
    assert "out_of_scope" in world.run("status", "--catalog", ID).stdout
    assert f"index {rival.index_url}: not_json" in world.run("status", "--catalog", "unread", expect=1).stderr


def test_a_selection_must_be_clear(world, mill, rival):
    for publisher in (mill, rival):
        publisher.publish(goods("shared"))
    world.sync()
    for arguments in ([], ["--all", "--node", "mill.example"], ["--node", ""]):
        world.run("resync", *arguments, expect=2)
    assert "add --node" in world.run("block", "--catalog", "shared", expect=1).stderr
    assert "no catalog typo is known" in world.run("retry", "--catalog", "typo", expect=1).stderr


def test_resync_needs_no_publisher(world, mill):
    for name in (ID, "mill.example/paused", "mill.example/parked", "mill.example/retired"):
        mill.publish(goods(name))
    world.sync()
    backup = list(world.discovery.accepted)
    mill.amend("mill.example/paused", isActive=False)
    mill.retire("mill.example/retired")
    world.host.put(world.path(mill.publish(goods("mill.example/parked", 3))["changes"][0]), "tampered")
    world.sync()
    world.discovery.lose_everything()
    world.discovery.accepted += [body for body in backup if b"retired" in body]
    world.host.intercept = world.dedi.intercept = lambda request: Reply(503)

    world.run("resync", "--catalog", ID)
    world.sync()
    assert world.on_sale() == {ID, "mill.example/retired"}
    assert world.run("resync", "--all").stdout.startswith("4 catalogs")
    world.sync()
    world.assert_holds(
        goods(ID), goods("mill.example/paused") | {"isActive": False}, goods("mill.example/parked")
    )
    world.assert_gone("mill.example/retired")
    pushes = len(world.discovery.accepted)
    world.sync()
    assert len(world.discovery.accepted) == pushes


@pytest.mark.parametrize(
    ("selection", "left"), [(["--node", "mill.example"], set()), (["--catalog", ID], {"new"})]
)
def test_a_block_outlasts_republishing(world, mill, selection, left):
    mill.publish(goods(ID))
    world.sync()
    world.run("block", *selection, "--reason", "counterfeit")
    mill.publish(goods(ID, 3))
    mill.publish(goods("new"))
    assert world.sync() == {}
    assert world.on_sale() == left
    assert all("counterfeit" in item["message"] for item in world.feedback("mill.example"))
    assert world.told("mill.example") == {"blocked"}
    assert "counterfeit" in world.run("block", "--list").stdout
    world.run("unblock", *selection)
    world.sync()
    world.assert_holds(goods(ID, 3))
    assert world.on_sale() == {ID, "new"}
    world.run("unblock", *selection, expect=1)


def test_unblocking_a_catalog_of_a_blocked_node_says_so(world):
    world.run("block", "--node", "mill.example")
    assert (
        "all of mill.example"
        in world.run("unblock", "--node", "mill.example", "--catalog", ID, expect=1).stderr
    )


@pytest.mark.parametrize("setting", ["role=pg_monitor", "default_transaction_read_only=on"])
def test_a_database_that_refuses_gives_one_line(world, setting):
    dsn = make_conninfo(world.database.dsn.main, options=f"-c {setting}")
    for command in (["block", "--node", "x"], ["sync", "--dry-run"]):
        assert "crawlerd: " in world.run(*command, CRAWLERD_DB_DSN=dsn, expect=1).stderr


def test_a_released_id_goes_to_the_catalog_that_waits(world, mill, rival):
    rival.publish(goods("cat-1", 5, kind="Squat"))
    world.sync()
    mill.publish(goods("cat-1"))
    assert world.sync() == {"cat-1": "id_conflict"}
    assert "rival.example" in world.run("release", "cat-1").stdout
    rival.publish(goods("cat-1", 6))
    assert world.sync() == {}
    world.assert_holds(goods("cat-1"))
    world.run("release", "nobody's", expect=1)


def test_reset_lets_a_publisher_start_again(world, mill):
    for count in (1, 2, 3):
        mill.publish(goods(ID, count))
    world.sync()
    mill.entries, mill.contents = {}, {}
    mill.publish(goods(ID, 5))
    assert world.sync() == {ID: "rollback"}

    def reset_during_a_poll(request):
        del world.host.routes[mill.index_path]
        world.run("reset", "--catalog", ID)
        return world.host.serve_file(request)

    world.host.routes[mill.index_path] = reset_during_a_poll
    assert world.sync() == {}
    world.assert_holds(goods(ID, 5))
    assert world.status(ID)["entryVersion"] == 1


def test_a_dry_run_changes_nothing_and_foretells_the_real_one(world, mill):
    for name in (ID, "mill.example/same", "mill.example/retired"):
        mill.publish(goods(name))
    world.sync()
    mill.publish(goods(ID, 3))
    mill.publish(goods("mill.example/new"))
    mill.retire("mill.example/retired")
    before, pushes = dump(world), len(world.discovery.log)
    assert f"would push {ID} (FULL, 3 resources" in world.run("sync", "--dry-run").stdout
    foretold = json.loads(world.run("sync", "--dry-run", "--json").stdout)["requests"]
    assert (dump(world), len(world.discovery.log)) == (before, pushes)
    world.sync()
    sent = [push["message"]["publishDirectives"][0] for push in world.discovery.pushes()[pushes:]]
    assert [each["action"] for each in foretold] == ["push", "push", "hide", "wipe"]
    assert sorted((e["catalogId"], e["updateMode"]) for e in sent) == sorted(
        (e["catalogId"], e["updateMode"]) for e in foretold
    )


def test_a_dry_run_makes_no_schema(world, mill, empty_dsn):
    mill.publish(goods(ID))
    assert "would push" in world.run("sync", "--dry-run", CRAWLERD_DB_DSN=empty_dsn).stdout
    assert "Applied 0001" in crawlerd("migrate", DATABASE_URL=empty_dsn).stdout


def test_exported_catalogs_stay_inside_the_folder(world, mill, tmp_path):
    names = [ID, "mill.example/FLOUR", "../../escape", "..", "é" * 200]
    for name in names:
        mill.publish(goods(name, price=2**64 - 1))
    world.sync()
    world.run("export", "--output", folder := tmp_path / "a" / "b")
    listed = json.loads((folder / "catalogs.json").read_text())
    assert {each["catalogId"]: json.loads((folder / each["file"]).read_text()) for each in listed} == {
        name: goods(name, price=2**64 - 1) for name in names
    }
    assert len({str(path).lower() for path in folder.glob("*/*.json")}) == len(names)


def test_an_export_names_the_files_of_catalogs_that_are_gone(world, mill, tmp_path):
    mill.publish(goods(ID))
    world.sync()
    folder = tmp_path / "out"
    assert "earlier export" not in world.run("export", "--output", folder).stderr
    [file] = folder.glob("*/*.json")
    mill.retire(ID)
    world.sync()
    told = world.run("export", "--output", folder).stderr
    assert f"1 unlisted file of an earlier export, such as {file}" in told
    assert (json.loads((folder / "catalogs.json").read_text()), file.exists()) == ([], True)


def test_a_web_run_is_exported_as_it_was_written(dsn, host, tmp_path):
    page(host, "/", "/a")
    page(host, "/a")
    options = [
        "--durable",
        "--delay",
        0,
        "--allow-private-hosts",
        "--json",
        "--output",
        tmp_path / "first.jsonl",
    ]
    run_id = json.loads(crawlerd("crawl", host.url, *options, DATABASE_URL=dsn).stdout)["run_id"]
    exported = crawlerd("export", "--run", run_id, "--output", "-", DATABASE_URL=dsn).stdout
    assert (exported, exported.count("\n")) == ((tmp_path / "first.jsonl").read_text(), 2)
    crawlerd("export", "--run", "typo", "--output", tmp_path / "none", DATABASE_URL=dsn, expect=1)
    assert not (tmp_path / "none").exists()
