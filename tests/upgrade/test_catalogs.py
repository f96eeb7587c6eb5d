"""A database that the released code itself wrote opens whole."""

import json

import pytest

from crawlerd.db.database import Database, Dsn
from crawlerd.sandbox.discovery import Discovery, nack
from crawlerd.sandbox.network import NETWORK
from crawlerd.sandbox.server import Reply
from tests.catalog.onix.test_import import GoCrawler
from tests.catalog.push.test_delivery import ID, ids_pushed, large, sent
from tests.support import COMMAND, Daemon, environment, goods, running, wait_for
from tests.upgrade.old_world import OldWorld

first_release_only = pytest.mark.parametrize("release", ["55e7fbf"], indirect=True)

NUL = "mill.example/n\0l"
LONG = "x" * 250
ON_SALE = {
    ID,
    LONG,
    "live",
    "inner",
    "shared",
    "refused",
    "unconfirmed",
    "reset",
    "go-synced",
    "go-waiting",
}


@pytest.fixture
def world(empty_dsn, tmp_path, release):
    with (
        Database(Dsn(empty_dsn), size=4, keyed=True) as database,
        OldWorld(database, tmp_path, release) as world,
    ):
        yield world


def acknowledge_nul_in_vain(request):
    """Discovr acknowledges U+0000, and then cannot store it."""
    return Reply.json({"message": {"status": "ACK"}}) if b"\\u0000" in request.body else None


def refuse_absurd_prices(request):
    return nack(400, "SCH_INVALID") if b"absurd" in request.body else None


@pytest.fixture
def every_state(world, mill, rival):
    """The released code leaves a catalog in each state that it knows. Most are named for theirs."""
    revoked, forgetful = world.publisher("revoked.example"), world.publisher("forgetful.example")
    go_synced, go_waiting = world.publisher("go-synced.example"), world.publisher("go-waiting.example")
    go = GoCrawler(world, late=True)
    go_synced.publish(goods("go-synced"))
    go.synced(go_synced, "go-synced")
    world.released("import-onix")

    names = [
        "live",
        "paused",
        "blocked",
        "missing",
        "retired",
        "withdrawn",
        "shared",
        "refused",
        "unconfirmed",
    ]
    for name in (*names, NUL, LONG):
        mill.publish(goods(name))
    mill.publish(large())
    mill.publish(goods("inner"), "mill.example/outer")
    revoked.publish(goods("revoked"))
    for count in (1, 2):
        forgetful.publish(goods("reset", count))
    world.discovery.intercept = acknowledge_nul_in_vain
    world.released_sync()

    def misbehave(request):
        is_dropped = b'"unconfirmed"' in request.body
        return world.discovery.accept_and_drop(request) if is_dropped else refuse_absurd_prices(request)

    mill.publish(large(r0=2))
    mill.publish(goods("live", 3))
    mill.publish(goods("refused", price="absurd"))
    mill.publish(goods("unconfirmed", 3))
    mill.amend("paused", isActive=False)
    mill.amend("withdrawn", networkIds=["other.example/net"])
    mill.retire("retired")
    world.missing_entry = mill.entries.pop("missing")
    mill.write_index()
    rival.publish(goods("shared", seller="rival"))
    rival.publish(goods(LONG, seller="rival"), "wants-a-long-id")
    world.dedi.keys["revoked.example", "key-1"]["state"] = "revoked"
    world.released("block", "--catalog", "blocked", "--reason", "counterfeit")
    world.discovery.intercept = misbehave
    world.released_sync()

    # These two stay as `import-onix` and `reset` leave them, since their indexes cannot be read.
    go_waiting.publish(goods("go-waiting"), networkIds=[NETWORK])
    go.synced(go_waiting, "go-waiting")
    world.released("import-onix")
    world.released("reset", "--catalog", "reset")
    for publisher in (go_waiting, forgetful):
        world.take_offline(publisher)

    world.discovery.intercept = refuse_absurd_prices
    world.sql("UPDATE crawlerd.catalog SET missing_since = missing_since - interval '2 hours'")
    world.sweep_next_time()
    world.released_sync()
    assert world.on_sale() == ON_SALE


def files_in(folder):
    return {str(path.relative_to(folder)): json.loads(path.read_text()) for path in folder.rglob("*.json")}


def released_status(world):
    added = {"indexLastSucceededAt", "indexError", "seenEntryVersion", "behindSince", "reason", "keyIds"}
    items = json.loads(world.run("status", "--json").stdout)
    return [{key: item[key] for key in item.keys() - added} for item in items]


def without_times(status):
    return [{key: value for key, value in item.items() if not key.endswith("At")} for item in status]


@first_release_only
@pytest.mark.usefixtures("every_state")
def test_the_upgrade_pushes_nothing_downloads_nothing_and_shows_the_same(world, tmp_path):
    failures = json.loads(world.released("sync", "--json", expect=(1,)).stdout)["failures"]
    status = json.loads(world.released("status", "--json").stdout)
    assert {item["state"] for item in status} == {"new", "live", "paused", "hidden", "withdrawn", "retired"}
    world.released("export", "--output", tmp_path / "before")
    told = "SELECT id, node_id, catalog_id, code, message, expected, found, count FROM crawlerd.feedback ORDER BY id"
    feedback = world.sql(told)
    history = world.sql(
        "SELECT at, node_id, catalog_id, outcome, event.entry_version, event.error"
        " FROM crawlerd.sync_event AS event JOIN crawlerd.catalog ON catalog.id = event.catalog"
    )
    assert {row.outcome for row in history} == {"pushed", "wiped", "failed", "skipped"}

    world.upgrade()
    assert released_status(world) == status
    assert world.sql(told) == feedback
    assert sum(len(world.feedback(node)) for node in world.publishers) == len(feedback)
    journal = world.sql("SELECT at, node_id, catalog_id, outcome, entry_version, error FROM crawlerd.journal")
    assert set(history) <= set(journal)

    assert json.loads(world.run("sync", "--json", expect=1).stdout)["failures"] == failures
    assert (world.discovery.log, world.files_requested()) == ([], [])
    assert without_times(released_status(world)) == without_times(status)
    world.run("export", "--output", tmp_path / "after")
    before, after = files_in(tmp_path / "before"), files_in(tmp_path / "after")
    # The release listed the cursor's entryVersion. The list now has that of the exported revision.
    differing = {
        "reset": {"entryVersion": 2, "version": 0},
        "refused": {"entryVersion": 2},
        "withdrawn": {"entryVersion": 1},
    }
    for item in before["catalogs.json"]:
        item.update(differing.get(item["catalogId"], {}), revision=1)
    assert after == before

    # Nor does a sync find anything to do for a catalog that is neither parked nor reset.
    world.sql(
        "INSERT INTO crawlerd.job (kind, key, owner, due_at)"
        " SELECT 'sync', id::text, node_id, now() FROM crawlerd.catalog WHERE catalog_id <> 'reset'"
        " ON CONFLICT DO NOTHING"
    )
    world.sync()
    assert (ids_pushed(world), world.files_requested()) == (set(), [])


@pytest.mark.usefixtures("every_state")
def test_every_catalog_can_leave_the_state_that_it_was_upgraded_in(world, mill):
    world.upgrade()
    world.host.routes.clear()
    edited = [goods(name, 4) for name in ("live", "refused")]
    for content in edited:
        mill.publish(content)
    mill.publish(goods("inner", 4), "mill.example/outer")
    mill.entries["missing"] = world.missing_entry
    mill.amend("paused", isActive=True)
    mill.amend("withdrawn", networkIds=[])
    mill.retire(NUL)
    mill.retire("shared")
    mill.retire(LONG)
    world.publishers["go-synced.example"].publish(goods("go-synced", 4))
    forgetful = world.publishers["forgetful.example"]
    forgetful.entries, forgetful.contents = {}, {}
    forgetful.publish(goods("reset", 4))
    world.dedi.keys["revoked.example", "key-1"]["state"] = "live"
    world.run("unblock", "--catalog", "blocked")

    world.sync()
    world.assert_holds(goods("shared", seller="rival"))
    world.sweep_next_time()  # the release kept only 200 characters of the id that a catalog waits for
    assert world.sync() == {}
    world.assert_holds(
        *edited,
        *(goods(name, 4) for name in ("inner", "go-synced", "reset")),
        *(goods(name, seller="rival") for name in ("shared", LONG)),
    )
    assert world.on_sale() == ON_SALE | {"paused", "blocked", "missing", "revoked", "withdrawn"}
    assert ids_pushed(world).isdisjoint({ID, "go-waiting", "unconfirmed"})
    assert world.status("reset", "forgetful.example")["entryVersion"] == 1


@pytest.mark.usefixtures("every_state")
def test_every_upgraded_catalog_can_be_retired_but_none_comes_back(world, mill):
    world.upgrade()
    world.host.routes.clear()
    world.dedi.keys["revoked.example", "key-1"]["state"] = "live"
    mill.entries["missing"] = world.missing_entry
    for publisher in world.publishers.values():
        for name in list(publisher.entries):
            publisher.retire(name)
    del mill.entries["retired"]
    mill.publish(goods("retired"), entryVersion=9)
    assert world.sync() == {"retired": "relisted"}
    assert [name for name, rows in world.discovery.storage.rows.items() if rows] == []
    assert world.on_sale() == set()


@pytest.mark.usefixtures("every_state")
def test_resync_restores_upgraded_catalogs_with_no_help_from_publishers(world):
    world.upgrade()
    world.host.intercept = lambda request: Reply(503)
    world.discovery.lose_everything()
    world.run("resync", "--all")
    world.sync()
    world.assert_holds(
        large(r0=2),
        *(goods(name) for name in (LONG, "inner", "shared", "reset", "go-synced")),
        *(goods(name, 3) for name in ("live", "unconfirmed")),
        *(goods(name) | {"isActive": False} for name in ("paused", "blocked", "missing", "revoked")),
    )
    # No release had a copy of "go-waiting", and the first one overwrote the last good copy of "refused".
    lost = {"go-waiting", "refused"} if world.release.name == "55e7fbf" else {"go-waiting"}
    assert world.on_sale() == ON_SALE - lost


@pytest.mark.usefixtures("every_state")
def test_a_confirmation_that_was_pending_is_sent_once_it_is_due(world):
    world.upgrade()
    world.sync()
    for _ in range(2):
        world.pass_time()
        world.sync()
    assert (ids_pushed(world), sent(world)) == ({"unconfirmed"}, [("FULL", ["r0", "r1", "r2"])])


@first_release_only
def test_edits_of_an_upgraded_large_catalog_are_small_and_fetch_its_baseline_once(world, mill):
    baseline = world.path(mill.publish(large())["baseline"])
    world.released("sync")
    world.upgrade()
    first = world.path(mill.publish(large(r1=2))["changes"][-1])
    assert world.sync() == {}
    second = world.path(mill.publish(large(r1=2, r2=2))["changes"][-1])
    assert world.sync() == {}
    assert sent(world) == [("MERGE", ["r1"]), ("MERGE", ["r2"])]
    assert world.files_requested() == [baseline, first, second]
    world.assert_holds(large(r1=2, r2=2))


def test_an_upgraded_catalog_takes_an_edit_though_its_baseline_is_gone(world, mill):
    baseline = world.path(mill.publish(large())["baseline"])
    world.released("sync")
    world.upgrade()
    del world.host.files[baseline]
    mill.publish(large(r1=2))
    assert world.sync() == {}
    world.assert_holds(large(r1=2))


def test_a_pause_of_an_upgraded_catalog_downloads_nothing(world, mill):
    mill.publish(goods(ID))
    world.released("sync")
    world.upgrade()
    mill.amend(ID, isActive=False)
    assert world.sync() == {}
    world.assert_holds(goods(ID) | {"isActive": False})
    assert world.files_requested() == []


@pytest.mark.parametrize("change", ["an edit", "a retirement"])
@pytest.mark.parametrize("end", ["answered 503", "was killed"])
def test_a_push_that_the_release_left_unfinished_is_finished(world, mill, change, end):
    mill.publish(large())
    world.released("sync")
    if change == "an edit":
        mill.publish(large(r1=2))
    else:
        mill.retire(ID)
    if end == "answered 503":
        world.discovery.script.append(Reply(503))
        world.released("sync", expect=(1,))
    else:
        world.discovery.script.append(world.discovery.hang)
        with running(*world.released_command("sync"), cwd=world.release, env=environment()):
            wait_for(lambda: not world.discovery.script)
        world.sql("UPDATE crawlerd.job SET leased_until = now() WHERE token IS NOT NULL")

    world.upgrade()
    assert world.sync() == {}
    if change == "an edit":
        world.assert_holds(large(r1=2))
    else:
        world.assert_gone(ID)
    assert world.files_requested() == []


@pytest.mark.parametrize("release", ["975c8de"], indirect=True)
def test_a_refused_entry_keeps_its_listing_and_its_count_of_parks(world, mill):
    mill.publish(goods(ID))
    world.released("sync")
    mill.use_key("key-2")
    mill.publish(goods(ID, 3))
    record = world.dedi.keys.pop(("mill.example", "key-2"))
    for _ in range(2):
        world.sweep_next_time()
        world.released_sync()
    before = json.loads(world.released("status", "--json").stdout)
    assert (before[0]["parked"], before[0]["parkCount"]) == (True, 2)

    world.upgrade()
    assert json.loads(world.run("status", "--json").stdout) == [
        before[0] | {"reason": "unknown_key", "keyIds": ["key-1"]}
    ]
    world.dedi.keys["mill.example", "key-2"] = record
    world.sweep_next_time()
    assert world.sync() == {}
    world.assert_holds(goods(ID, 3))
    assert world.sql("SELECT kind FROM crawlerd.job") == []


def test_the_configured_discovery_is_adopted_and_another_is_filled(world, mill):
    mill.publish(goods(ID))
    world.released("sync")
    world.upgrade()
    with world.discovery as configured, Discovery() as other:
        for world.discovery in (configured, other, configured):
            assert world.sync() == {}
            world.assert_holds(goods(ID))
    assert (len(configured.log), len(other.log)) == (0, 1)


def test_a_daemon_upgrades_the_database_and_pushes_only_what_is_new(world, mill):
    mill.publish(goods(ID))
    world.released("sync")
    mill.publish(goods("new"))
    with world.daemon(indexIntervalSeconds=0.3):
        wait_for(
            lambda: (
                world.holds(goods("new")) and not world.sql("SELECT FROM crawlerd.job WHERE kind = 'sync'")
            )
        )
    assert ids_pushed(world, 1) == {"new"}


@pytest.mark.parametrize("command", ["serve", "sync", "resync --all"])
def test_the_release_refuses_to_start_on_the_new_schema(world, mill, command):
    world.released("migrate")
    world.upgrade()
    mill.publish(goods(ID))
    world.keys["httpAddr"] = "127.0.0.1:0"
    done = world.released(*command.split(), expect=(1,))
    assert "Upgrade this node" in done.stdout + done.stderr
    assert world.discovery.log == []


def test_nothing_migrates_under_an_older_node_or_for_a_command_that_reads(world, mill, tmp_path):
    mill.publish(goods("mill.example/flour"))
    world.released_sync()
    versions = world.sql("SELECT version FROM crawlerd.migration")
    assert "only reads" in world.run("status", expect=1).stderr
    old = ["env", "--chdir", str(world.release), *COMMAND]
    with Daemon("--config", world.config(), command=old):
        wait_for(lambda: world.sql("SELECT 1 FROM crawlerd.node"))
        for command in ("migrate", "sync", "serve"):
            assert "stop every node" in world.run(command, expect=1, HTTP_ADDR="127.0.0.1:0").stderr
        world.run("backup", dump := tmp_path / "old.dump")
    assert world.sql("SELECT version FROM crawlerd.migration") == versions

    world.run("restore", dump)
    assert (world.sync(), world.on_sale()) == ({}, {"mill.example/flour"})
    world.run("restore", dump, "--no-migrate")
    assert world.sql("SELECT version FROM crawlerd.migration") == versions
