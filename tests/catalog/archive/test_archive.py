"""History, exports of the past, and pruning."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from crawlerd import blobs
from crawlerd.catalog.archive import prune
from crawlerd.sandbox.discovery import nack
from crawlerd.sandbox.publisher import catalog, resource
from crawlerd.sandbox.server import Reply
from tests.support import crawlerd, goods, wait_for

ID = "mill.example/flour"
DAY = 86400


def now(world):
    return world.sql("SELECT now()")[0].now.isoformat()


def sell(world, publisher, price, **options):
    """Publishes and syncs a price. Returns a time at which that sync has ended."""
    publisher.publish(goods(ID, price=price), **options)
    world.sync()
    return now(world)


def history(world, *arguments):
    return json.loads(world.run("history", *arguments or ("--catalog", ID), "--json").stdout)


def export_at(world, time, *options, expect=0):
    """What the command said, its listing, and the catalog."""
    folder = world.folder / "export"
    done = world.run("export", "--catalog", ID, "--at", time, "-o", folder, *options, expect=expect)
    if expect:
        return done.stderr, None, None
    [about] = json.loads((folder / "catalogs.json").read_text())
    return done.stdout, about, json.loads((folder / about["file"]).read_text())


def age(world, seconds):
    earlier = f"- interval '{seconds}s'"
    world.sql(f"UPDATE crawlerd.journal SET at = at {earlier}")
    world.sql(f"UPDATE crawlerd.prune_mark SET at = at {earlier}")
    world.sql(f"UPDATE crawlerd.revision SET seen_at = seen_at {earlier}")


def prune_all(world, archive=0, journal=30 * DAY, limit=2):
    while world.database.transact(lambda db: prune.revisions(db, archive, limit)):
        pass
    while world.database.transact(lambda db: prune.journal(db, journal, limit)):
        pass


def kept(world):
    """The numbers of the revisions, after checking that the files and their blobs are exactly theirs."""
    chains = "SELECT DISTINCT catalog, chain FROM crawlerd.{} ORDER BY 1, 2"
    assert world.sql(chains.format("chain_file")) == world.sql(chains.format("revision"))
    holds = world.sql("SELECT hash, holds FROM crawlerd.blob WHERE holds > 0 ORDER BY 1")
    assert holds == world.sql("SELECT blob, count(*) FROM crawlerd.chain_file GROUP BY 1 ORDER BY 1")
    return [row.number for row in world.sql("SELECT number FROM crawlerd.revision ORDER BY 1")]


def test_history_has_each_revision_and_each_push(world, mill):
    sell(world, mill, 1)
    mill.use_key("key-2")
    mill.publish(catalog(ID, [resource("r0", price=2), resource("r2")]) | {"descriptor": {"name": "New"}})
    world.discovery.script.append(Reply(503))
    world.sync()
    assert history(world)[2]["acknowledgedAt"] is None
    world.sync()
    events = history(world)
    assert [(each["kind"], each["revision"], each["outcome"]) for each in events] == [
        ("revision", 1, None),
        ("push", 1, "pushed"),
        ("revision", 2, None),
        ("push", 2, "failed"),
        ("push", 2, "pushed"),
    ]
    edit = events[2]
    assert (edit["entryVersion"], edit["keyId"], edit["acknowledgedAt"]) == (2, "key-2", events[4]["time"])
    printed = world.run("history", "--catalog", ID).stdout
    for text in (
        "revision 2, entryVersion 2, signed with key-2",
        "resources: 1 added, 1 changed, 1 removed",
        "fields: descriptor",
        "FULL of revision 2 failed",
        "discovery_unavailable",
        "FULL of revision 2 acknowledged, now live",
        f"why: {events[4]['reason']}",
    ):
        assert text in printed
    assert export_at(world, events[1]["time"])[2] == goods(ID, price=1)


def test_a_nodes_history_keeps_outside_text_plain_and_prints_any_kind(world, mill):
    names = [ID, "odd\x00\x1b[2J"]
    for name in names:
        mill.publish(goods(name))
    world.sync()
    world.sql(
        "INSERT INTO crawlerd.journal (node_id, catalog_id, kind, detail)"
        """ VALUES ('mill.example', '', 'act', '{"act": "block"}')"""
    )
    assert {each["catalogId"] for each in history(world, "--node", "mill.example")} == {*names, ""}
    assert {each["catalogId"] for each in history(world)} == {ID, ""}
    printed = world.run("history", "--node", "mill.example").stdout
    assert ("\x1b" in printed, "act block" in printed) == (False, True)
    newest = world.run("history", "--node", "mill.example", "--limit", 1)
    assert (newest.stdout.count("\n"), "--limit" in newest.stderr) == (1, True)
    world.run("history", expect=2)
    world.run("history", "--catalog", "typo", expect=1)


def test_last_weeks_price_is_proved_after_the_seller_deleted_everything(world, mill):
    times = [sell(world, mill, 1), sell(world, mill, 2), sell(world, mill, 3, compact=True)]
    mill.retire(ID)
    world.sync()
    world.host.files.clear()
    world.dedi.keys.clear()
    for price, time in enumerate(times, 1):
        said, about, content = export_at(world, time, "--proof")
        assert ("was on sale" in said, about["entryVersion"], about["state"]) == (True, price, "live")
        assert content == goods(ID, price=price)
        assert mill.public_key in crawlerd("check", world.folder / "export").stdout
    assert "retired and wiped" in export_at(world, now(world), expect=1)[0]


def test_an_export_says_when_nothing_was_on_sale(world, mill):
    before = now(world)
    sell(world, mill, 1)
    assert "not yet pushed" in export_at(world, before, expect=1)[0]
    mill.amend(ID, isActive=False)
    world.sync()
    paused = now(world)
    mill.amend(ID, isActive=True)
    world.sync()
    world.run("block", "--catalog", ID)
    world.sync()
    for time, state in ((paused, "paused"), (now(world), "hidden")):
        said, about, content = export_at(world, time)
        assert (about["state"], content) == (state, goods(ID, price=1))
        assert f"was {state}" in said
    whole_node = world.run("export", "--node", "mill.example", "--at", before, "-o", world.folder / "none")
    assert "Wrote 0 catalogs" in whole_node.stdout


def test_a_refused_edit_was_never_on_sale(world, mill, tmp_path):
    sell(world, mill, 1)
    world.discovery.script.append(nack(400, "SCH_SCHEMA_VALIDATION_FAILED"))
    said, _, content = export_at(world, sell(world, mill, 2))
    assert (content, "A push failed" in said) == (goods(ID, price=1), True)
    world.run("export", "-o", tmp_path / "plain")
    assert [json.loads(file.read_text()) for file in tmp_path.glob("plain/*/*.json")] == [content]


@pytest.mark.parametrize("time", ["last week", "", "0001-01-01T00:00:00+05:30", "01/02/2026"])
def test_a_time_that_cannot_be_read_is_refused(time, tmp_path):
    assert "expected a time such as" in crawlerd("export", "--at", time, "-o", tmp_path, expect=2).stderr


def test_what_was_stored_without_its_keys_exports_but_is_not_proved(world, mill, tmp_path):
    sell(world, mill, 1)
    world.sql("UPDATE crawlerd.chain_file SET key_record = NULL")
    assert "next edit" in world.run("export", "--proof", "-o", tmp_path / "out", expect=1).stderr
    assert len(list(tmp_path.glob("out/*/*.json"))) == 1
    assert "without a proof" in crawlerd("check", tmp_path / "out", expect=1).stdout


def test_a_copy_from_before_the_archive_is_proved_from_its_next_edit(world, mill):
    before = sell(world, mill, 1)
    copy = blobs.pack(json.dumps(goods(ID, price=1)).encode())
    blobs.put(world.database, [copy])
    world.sql("UPDATE crawlerd.chain_file SET role = 'copy', blob = %(hash)s", hash=copy.hash)
    world.sql("UPDATE crawlerd.revision SET snapshot_version = NULL")
    world.sql("DELETE FROM crawlerd.journal WHERE kind = 'push'")
    world.sql("""UPDATE crawlerd.journal SET at = now(), shown = 'live', detail = '{"converted":true}'""")
    world.sql("UPDATE crawlerd.journal SET before_archive = true")
    assert "before the archive began" in world.run("history", "--catalog", ID).stdout
    assert "is beyond the archive, which begins" in export_at(world, before, expect=1)[0]
    assert export_at(world, now(world))[2] == goods(ID, price=1)
    assert "cannot be proved" in export_at(world, now(world), "--proof", expect=1)[0]
    assert export_at(world, sell(world, mill, 2), "--proof")[2] == goods(ID, price=2)


def test_pruning_keeps_what_any_moment_in_the_window_needs(world, mill):
    for price in (1, 2, 3, 4):
        sell(world, mill, price, compact=price == 3)
    age(world, 10 * DAY)
    sell(world, mill, 5, compact=True)
    first_push = history(world)[1]["time"]
    prune_all(world, archive=DAY)
    assert kept(world) == [4, 5]
    [(yesterday,)] = world.sql("SELECT now() - interval '1 day'")
    assert export_at(world, yesterday, "--proof")[2] == goods(ID, price=4)
    assert "revision 1 is beyond the archive" in export_at(world, first_push, expect=1)[0]
    assert "no longer archived" in world.run("history", "--catalog", ID).stdout

    prune_all(world, archive=DAY, journal=DAY)
    assert [each["revision"] for each in history(world)] == [4, 4, 5, 5]
    assert "is beyond the archive, which begins" in export_at(world, first_push, expect=1)[0]

    age(world, 10 * DAY)
    prune_all(world, archive=DAY, journal=DAY)
    assert (kept(world), [each["revision"] for each in history(world)]) == ([5], [5, 5])


def test_pruning_keeps_the_acknowledged_and_the_newest_revision(world, mill):
    sell(world, mill, 1)
    for price in (2, 3, 4):
        world.discovery.script.append(nack(400, "SCH_SCHEMA_VALIDATION_FAILED"))
        sell(world, mill, price, compact=True)
    prune_all(world, journal=0)
    assert kept(world) == [1, 4]
    assert export_at(world, now(world), "--proof")[2] == goods(ID, price=1)


def test_an_edit_arrives_whole_when_the_revisions_between_are_pruned(world, mill):
    resources = [resource(f"r{number}", note="x" * 400) for number in range(300)]
    mill.publish(catalog(ID, resources))
    world.sync()
    for number in range(4):
        resources[number] = resource(f"r{number}", price=number)
        mill.publish(catalog(ID, resources))
        world.discovery.script += [Reply(503)] * (number < 3)
        world.sync()
        prune_all(world)
    world.assert_holds(catalog(ID, resources))
    assert kept(world) == [5]


def test_pruning_keeps_what_another_target_holds(world, mill, host):
    sell(world, mill, 1)
    host.intercept = lambda request: world.discovery.accept(request)
    for price in (2, 3):
        mill.publish(goods(ID, price=price), compact=True)
        assert world.sync(discoveryPushUrl=f"{host.url}/push") == {}
    prune_all(world, journal=0)
    assert kept(world) == [1, 3]
    world.sync()
    prune_all(world, journal=0)
    assert kept(world) == [3]


def test_a_retired_catalog_leaves_only_its_retirement_and_operators_acts(world, mill):
    world.sql(
        f"INSERT INTO crawlerd.journal (node_id, catalog_id, kind) VALUES ('mill.example', '{ID}', 'act')"
    )
    sell(world, mill, 1)
    mill.retire(ID)
    world.sync()
    prune_all(world, journal=0)
    assert kept(world) == []
    assert [(each["kind"], each["state"]) for each in history(world)] == [("act", None), ("push", "retired")]


def test_pruning_does_not_pass_a_row_that_is_not_yet_committed(world, mill):
    sell(world, mill, 1)
    with world.database.direct() as session, session.transaction():
        session.execute("INSERT INTO crawlerd.journal (node_id, catalog_id, kind) VALUES ('n', 'c', 'fault')")
        sell(world, mill, 2)
        prune_all(world, journal=0)
    prune_all(world, journal=0)
    assert world.sql("SELECT count(*) FROM crawlerd.journal WHERE kind = 'fault'") == [(0,)]


def test_the_daemon_prunes_beside_its_syncs(world, mill):
    daemon = world.daemon(
        archiveSeconds=0, historySeconds=2, indexIntervalSeconds=0.1, catalogIntervalSeconds=0.1
    )

    def keep_editing():
        for price in range(15):
            mill.publish(content := goods(ID, price=price), compact=price % 4 == 0)
            wait_for(lambda content=content: world.holds(content))

    with ThreadPoolExecutor() as threads:
        edits = threads.submit(keep_editing)
        wait_for(lambda: prune_all(world) or edits.done(), 90)
        edits.result()
    mill.publish(goods(ID, price=15), compact=True)
    wait_for(lambda: world.sql("SELECT version FROM crawlerd.revision") == [(16,)])
    assert len(kept(world)) == 1
    assert daemon.logged("sync:") + daemon.logged("the chore") == []
    wait_for(lambda: world.sql("SELECT revision FROM crawlerd.journal") == [(16,), (16,)])
