"""Delivery gets there: through rate limits, failures, a change of Discovery and a restored backup."""

from collections import Counter
from contextlib import ExitStack

import pytest
from psycopg.conninfo import conninfo_to_dict

from crawlerd.db.database import Database, Dsn
from crawlerd.sandbox.discovery import Discovery, nack
from crawlerd.sandbox.publisher import catalog, resource
from crawlerd.sandbox.server import Reply
from tests.conftest import new_database
from tests.rate_limit import RateLimit
from tests.support import goods, wait_for

ID = "mill.example/flour"
RETIRED = "mill.example/retired"
RIVALS = "rival.example/tea"
THIRD_OF_LARGE = 45_000
UNAVAILABLE = {ID: "discovery_unavailable"}


def large(count=100, **prices):
    """About 1 kB for each resource. Each costs 1, unless `prices` names it."""
    names = [f"r{n}" for n in range(count)]
    return catalog(ID, [resource(name, price=prices.get(name, 1), text="x" * 900) for name in names])


def sent(world, since=0):
    """The mode and the resource ids of each request that Discovery acknowledged."""
    found = []
    for push in world.discovery.pushes()[since:]:
        [content], [directive] = push["message"]["catalogs"], push["message"]["publishDirectives"]
        found.append((directive["updateMode"], sorted(each["id"] for each in content["resources"])))
    return found


def ids_pushed(world, since=0):
    return {push["message"]["catalogs"][0]["id"] for push in world.discovery.pushes()[since:]}


def passes_needed(world, limit, most=8):
    """Syncs until all is in order. Each pass finds the rate limit's bucket full."""
    for count in range(1, most + 1):
        limit.refill()
        if not (failures := world.sync()):
            return count
    pytest.fail(f"after {most} passes: {failures}")


@pytest.mark.parametrize(("burst", "passes"), [(2, 2), (1, 3)])
def test_a_split_push_goes_on_from_the_part_that_was_limited(world, mill, burst, passes):
    world.keys["maxPushBytes"] = THIRD_OF_LARGE
    world.discovery.intercept = limit = RateLimit(burst)
    mill.publish(large())
    assert passes_needed(world, limit) == passes
    assert world.modes() == ["FULL", "MERGE", "MERGE"]
    world.assert_holds(large())


def test_the_daemon_delivers_three_parts_at_two_requests_a_second(world, mill):
    world.discovery.intercept = RateLimit(2, per_second=2)
    mill.publish(large())
    world.daemon(maxPushBytes=THIRD_OF_LARGE)
    wait_for(lambda: world.status(ID).get("everSynced"), 20)
    assert world.modes() == ["FULL", "MERGE", "MERGE"]
    world.assert_holds(large())


def test_a_retirement_goes_on_from_the_wipe(world, mill):
    mill.publish(goods(ID))
    world.sync()
    world.discovery.intercept = limit = RateLimit(1)
    mill.retire(ID)
    assert passes_needed(world, limit) == 2
    assert sent(world, 1) == [("MERGE", []), ("FULL", [])]
    world.assert_gone(ID)
    assert world.status(ID)["retired"]


def test_a_hiding_goes_on_from_its_content(world, mill):
    mill.publish(goods(ID))
    world.sync()
    world.discovery.intercept = limit = RateLimit(1)
    world.run("block", "--catalog", ID)
    assert passes_needed(world, limit) <= 2
    assert world.on_sale() == set()


def test_parts_that_arrive_do_not_use_up_the_attempts(world, mill):
    world.keys |= {"maxPushBytes": THIRD_OF_LARGE // 2, "maxAttempts": 2}
    world.discovery.intercept = limit = RateLimit(1)
    mill.publish(large())
    assert passes_needed(world, limit) == len(world.modes()) > 4
    world.assert_holds(large())


@pytest.mark.parametrize("change", ["an edit", "a pause", "another part size", "a resync"])
def test_a_half_sent_push_that_is_overtaken_still_ends_exact(world, mill, change):
    world.keys["maxPushBytes"] = THIRD_OF_LARGE
    world.discovery.intercept = RateLimit(2)
    mill.publish(expected := large())
    assert world.sync() == UNAVAILABLE
    world.discovery.intercept = None
    if change == "an edit":
        mill.publish(expected := large(r0=2))
    elif change == "a pause":
        mill.amend(ID, isActive=False)
        expected |= {"isActive": False}
    elif change == "another part size":
        world.keys["maxPushBytes"] = THIRD_OF_LARGE + 9000
    else:
        world.discovery.lose_everything()
        world.run("resync", "--all")
    assert world.sync() == {}
    world.assert_holds(expected)


def publish_a_long_chain(mill):
    mill.auto_index = False
    for price in range(151):
        mill.publish(goods(ID, price=price))
    mill.write_index()
    return goods(ID, price=150)


def test_a_long_chain_is_fetched_in_bursts_and_each_file_once(world, mill):
    newest = publish_a_long_chain(mill)
    world.keys["maxAttempts"] = 2
    world.host.intercept = limit = RateLimit(40, retry_after=600)
    assert passes_needed(world, limit) == 4
    served = Counter(r.path for r in world.host.log if r.status == 200 and r.path != mill.index_path)
    assert (len(served), set(served.values())) == (151, {1})
    assert world.modes() == ["FULL"], "no state on the way was put on sale"
    world.assert_holds(newest)


def test_the_daemon_gets_through_a_long_chain_behind_a_rate_limit(world, mill):
    newest = publish_a_long_chain(mill)
    world.host.intercept = limit = RateLimit(40, per_second=40)
    world.daemon()
    wait_for(lambda: world.holds(newest))
    assert limit.refused


def test_kept_files_are_not_used_once_their_key_is_revoked(world, mill):
    publish_a_long_chain(mill)
    world.host.intercept = RateLimit(150, retry_after=600)
    assert world.sync() == {world.host.url: "rate_limited"}
    world.host.intercept = None
    mill.use_key("key-2")
    del mill.entries[ID]["changes"][-2:]
    mill.publish(goods(ID, price=999))
    world.dedi.keys["mill.example", "key-1"]["state"] = "revoked"
    assert world.sync() == {ID: "revoked_key"}
    assert world.discovery.accepted == []


def test_the_retry_of_a_small_edit_is_the_same_small_merge(world, mill):
    mill.publish(large(1000))
    world.sync()
    assert len(world.discovery.accepted[0]) > 10**6
    mill.publish(large(1000, r7=2))
    world.discovery.script.append(Reply(503))
    assert world.sync() == UNAVAILABLE
    assert world.sync() == {}
    assert sent(world, 1) == [("MERGE", ["r7"])]
    world.assert_holds(large(1000, r7=2))


@pytest.mark.parametrize("reply", [Reply(503), nack(400, "SCH_INVALID")], ids=["unavailable", "refused"])
def test_a_merge_after_several_failed_edits_carries_all_of_them(world, mill, reply):
    mill.publish(large())
    world.sync()
    prices = {}
    world.discovery.intercept = lambda request: None if b'"r4"' in request.body else reply
    for name in ("r1", "r2", "r3"):
        prices[name] = 2
        mill.publish(large(**prices))
        assert ID in world.sync()
    mill.publish(large(**prices, r4=2))
    assert world.sync() == {}
    assert sent(world, 1) == [("MERGE", ["r1", "r2", "r3", "r4"])]
    world.assert_holds(large(**prices, r4=2))


def test_an_edit_of_unknown_outcome_that_is_taken_back_leaves_no_trace(world, mill):
    mill.publish(large())
    world.sync()
    mill.publish(large(r1=2))
    world.discovery.script.append(world.discovery.accept_and_drop)
    assert world.sync() == UNAVAILABLE
    mill.publish(large(r2=2))
    assert world.sync() == {}
    world.assert_holds(large(r2=2))


@pytest.mark.parametrize("edits_before", [0, 2], ids=["a new baseline", "a compaction"])
def test_a_snapshot_that_changes_one_item_pushes_one_item(world, mill, edits_before):
    for price in range(1, edits_before + 2):
        mill.publish(large(r0=price))
        world.sync()
    pushes = len(world.discovery.accepted)
    mill.publish(large(r0=price, r7=2), compact=True)
    assert world.sync() == {}
    assert sent(world, pushes) == [("MERGE", ["r7"])]
    mill.publish(large(r0=price, r7=2, r8=2))
    assert world.sync() == {}
    assert sent(world, pushes + 1) == [("MERGE", ["r8"])]
    world.assert_holds(large(r0=price, r7=2, r8=2))


def test_a_snapshot_that_drops_an_item_goes_whole(world, mill):
    mill.publish(large())
    world.sync()
    mill.publish(large(99, r7=2), compact=True)
    assert world.sync() == {}
    assert world.modes() == ["FULL", "FULL"]
    world.assert_holds(large(99, r7=2))


@pytest.mark.parametrize("count", [2, 100], ids=["small", "large"])
def test_resync_restores_the_last_acknowledged_revision_behind_a_refused_edit(world, mill, count):
    mill.publish(large(count))
    world.sync()
    world.discovery.intercept = lambda request: (
        nack(400, "SCH_INVALID") if b"absurd" in request.body else None
    )
    mill.publish(large(count, r1="absurd"))
    assert world.sync() == {ID: "discovery_refused"}
    world.discovery.lose_everything()
    world.run("resync", "--all")
    assert world.sync() == {ID: "discovery_refused"}
    world.assert_holds(large(count))
    assert (world.on_sale(), world.status(ID)["entryVersion"]) == ({ID}, 1)


@pytest.mark.parametrize("taker", ["waits already", "comes at the same time"])
@pytest.mark.parametrize("use", ["entry", "inner"])
def test_retired_ids_change_hands_at_once(world, mill, rival, taker, use):
    names = ["x" * 250, *(f"cat-{n}" for n in range(29))]
    for name in names:
        mill.publish(goods(name))
    world.sync()
    for number, name in enumerate(names):
        rival.publish(goods(name, 3, seller="rival"), name if use == "entry" else f"entry-{number}")
    if taker == "waits already":
        assert list(world.sync().values()) == ["id_conflict"] * 30
    for name in names:
        mill.retire(name)
    assert world.sync() == {}
    world.assert_holds(*(goods(name, 3, seller="rival") for name in names))


@pytest.mark.parametrize("during", ["the download", "the push"])
def test_status_and_discovery_agree_after_a_reset_during_a_sync(world, mill, during):
    for count in (1, 2, 3):
        mill.publish(goods(ID, count))
    world.sync()
    change = world.path(mill.publish(goods(ID, 4))["changes"][-1])
    server = world.host if during == "the download" else world.discovery

    def start_again(request):
        if request.path == change or request.method == "POST":
            server.intercept = None
            mill.entries, mill.contents = {}, {}
            mill.publish(goods(ID, 5))
            world.run("reset", "--catalog", ID)

    server.intercept = start_again
    world.sync()
    assert world.sync() == {}
    world.assert_holds(goods(ID, 5))
    assert world.status(ID)["entryVersion"] == 1


@pytest.fixture
def discoveries(world):
    """The world's own and a second one. The config names whichever is `world.discovery`."""
    with world.discovery as old, Discovery() as new:
        yield old, new


def test_a_new_discovery_is_filled_with_no_help_from_publishers(world, mill, discoveries):
    old, new = discoveries
    for content in (large(), goods("paused"), goods("blocked"), goods(RETIRED)):
        mill.publish(content)
    world.sync()
    mill.publish(large(r1=2))
    mill.amend("paused", isActive=False)
    mill.retire(RETIRED)
    world.run("block", "--catalog", "blocked")
    world.sync()
    requests_to_old = len(old.log)

    world.discovery = new
    world.host.intercept = lambda request: Reply(503)
    assert world.sync() == {mill.index_url: "http_error"}
    world.assert_holds(large(r1=2), goods("paused") | {"isActive": False})
    assert world.on_sale() == {ID}
    assert RETIRED not in ids_pushed(world)
    assert len(old.log) == requests_to_old


def test_the_old_discovery_is_caught_up_when_it_comes_back(world, mill, discoveries):
    old, new = discoveries
    for content in (large(), goods("same"), goods("blocked"), goods(RETIRED)):
        mill.publish(content)
    mill.publish(goods("first-id"), "mill.example/moved")
    world.sync()

    world.discovery = new
    world.sync()
    mill.publish(large(r1=2))
    mill.publish(goods("added"))
    mill.publish(goods("second-id"), "mill.example/moved")
    mill.retire(RETIRED)
    world.run("block", "--catalog", "blocked")
    assert world.sync() == {}
    assert world.on_sale() == {ID, "same", "added", "second-id"}

    world.discovery, pushes = old, len(old.accepted)
    assert world.sync() == {}
    world.assert_holds(large(r1=2), goods("same"), goods("added"), goods("second-id"))
    world.assert_gone(RETIRED)
    world.assert_gone("first-id")
    assert world.on_sale() == {ID, "same", "added", "second-id"}
    assert "same" not in ids_pushed(world, pushes)


def test_an_id_that_changed_hands_meanwhile_is_caught_up_too(world, mill, rival, discoveries):
    old, new = discoveries
    for name in ("taken", "taken-and-retired"):
        mill.publish(goods(name, 3, kind="Old"))
    world.sync()

    world.discovery = new
    for name in ("taken", "taken-and-retired"):
        mill.retire(name)
        world.sync()
        rival.publish(goods(name))
        world.sync()
    rival.retire("taken-and-retired")
    assert world.sync() == {}

    world.discovery = old
    assert world.sync() == {}
    world.assert_holds(goods("taken"))
    world.assert_gone("taken-and-retired")


def test_a_daemon_that_restarts_with_another_push_url_fills_it(world, mill, discoveries):
    mill.publish(goods(ID))
    for world.discovery in discoveries:
        with world.daemon():
            wait_for(lambda: world.holds(goods(ID)), 20)


@pytest.fixture
def back_up(world, server_dsn):
    """Copies the database, and returns a function that puts the copy in its place."""
    with ExitStack() as stack:

        def connect(dsn):
            world.database = stack.enter_context(Database(Dsn(dsn), size=4, keyed=True))

        def take():
            dsn = world.database.dsn.main
            world.database.close()  # Postgres copies only a database that has no connections
            _, copy = stack.enter_context(new_database(server_dsn, conninfo_to_dict(dsn)["dbname"]))
            connect(dsn)
            return lambda: connect(copy)

        yield take


def test_after_a_restore_a_catalog_is_pushed_only_once_its_index_is_read(world, mill, rival, back_up):
    for publisher, name in ((mill, ID), (mill, RETIRED), (rival, RIVALS)):
        publisher.publish(goods(name, price="stale"))
    world.sync()
    restore = back_up()
    mill.publish(goods(ID, price=2))
    rival.publish(goods(RIVALS, price=2))
    mill.retire(RETIRED)
    world.sync()
    restore()
    pushes = len(world.discovery.accepted)

    world.host.routes[rival.index_path] = lambda request: Reply(503)
    listed = world.run("resync", "--all", "--restored").stdout
    assert [name for name in (ID, RETIRED, RIVALS) if name not in listed] == []
    assert world.sync() == {rival.index_url: "http_error", RIVALS: "awaits_index"}
    assert ids_pushed(world, pushes) == {ID, RETIRED}

    del world.host.routes[rival.index_path]
    assert world.sync() == {}
    world.assert_holds(goods(ID, price=2), goods(RIVALS, price=2))
    world.assert_gone(RETIRED)
    assert not any(b"stale" in body for body in world.discovery.accepted[pushes:])


def test_after_a_restore_an_unchanged_catalog_is_pushed_again(world, mill, back_up):
    mill.publish(goods(ID))
    world.sync()
    back_up()()
    world.discovery.lose_everything()
    world.run("resync", "--all", "--restored")
    assert world.sync() == {}
    world.assert_holds(goods(ID))


def test_after_a_restore_an_edit_of_a_large_catalog_is_not_merged_into_the_unknown(world, mill, back_up):
    mill.publish(large())
    world.sync()
    restore = back_up()
    mill.publish(large(r1=2))
    world.sync()
    restore()
    mill.publish(large(r2=2), compact=True)
    world.run("resync", "--all", "--restored")
    assert world.sync() == {}
    world.assert_holds(large(r2=2))


@pytest.mark.parametrize(
    ("trouble", "code"),
    [
        ("its file is absent", "http_error"),
        ("its file is altered", "digest_mismatch"),
        ("Discovery refuses it", "discovery_refused"),
        ("its entry is forged", "bad_signature"),
        ("the index lacks it", "awaits_index"),
    ],
)
def test_after_a_restore_older_content_never_stands_in(world, mill, back_up, trouble, code):
    mill.publish(goods(ID, price="stale"))
    world.sync()
    restore = back_up()
    change = world.path(mill.publish(goods(ID, price="fresh"))["changes"][0])
    world.sync()
    restore()
    if trouble == "its file is absent":
        del world.host.files[change]
    elif trouble == "its file is altered":
        world.host.put(change, "altered")
    elif trouble == "Discovery refuses it":
        world.discovery.intercept = lambda request: nack(400, "SCH") if b"fresh" in request.body else None
    elif trouble == "its entry is forged":
        mill.write_index(mill.index() | {"catalogs": [mill.index()["catalogs"][0] | {"entryVersion": 9}]})
    else:
        mill.write_index(mill.index() | {"catalogs": []})

    world.run("resync", "--all", "--restored")
    assert world.sync() == {ID: code}
    world.sweep_next_time()
    assert world.sync() == {ID: code}
    world.assert_holds(goods(ID, price="fresh"))
