"""Pushes of catalogs that change all day, and what they cost."""

import itertools
import json
import random

import pytest

from crawlerd.catalog.admin import status
from crawlerd.catalog.archive import entry_parts, prune
from crawlerd.catalog.formats.revision import Chain, Revision
from crawlerd.sandbox.publisher import catalog, resource
from crawlerd.sandbox.server import Reply
from tests.support import goods, wait_for

ID, MASTER = "mill.example/flour", "mill.example/master"


def pushed_ids(world, since=0):
    return [push["message"]["catalogs"][0]["id"] for push in world.discovery.pushes()[since:]]


def edit_during_a_push(world, mill, **fields):
    """Two parts of a FULL have arrived when the next entry is verified."""
    world.keys["maxPushBytes"] = 2500
    mill.publish(goods(ID, 40))
    world.discovery.intercept = lambda request: Reply(503) if len(world.discovery.accepted) == 2 else None
    world.sync()
    mill.publish(goods(ID, 39), **fields)
    world.sync()
    world.discovery.intercept = None
    assert world.sync() == {}


def test_a_push_that_has_begun_is_finished_before_the_newest_follows(world, mill):
    edit_during_a_push(world, mill)
    second_full = world.modes().index("FULL", 1)
    sent = [
        each["id"]
        for push in world.discovery.pushes()[:second_full]
        for each in push["message"]["catalogs"][0]["resources"]
    ]
    assert sent == [each["id"] for each in goods(ID, 40)["resources"]]
    world.assert_holds(goods(ID, 39))


def test_a_pause_does_not_wait_for_a_push_that_has_begun(world, mill):
    edit_during_a_push(world, mill, isActive=False)
    assert world.discovery.pushes()[2]["message"]["catalogs"][0]["isActive"] is False


def test_fulls_of_several_parts_are_spaced_but_a_pause_is_not(world, mill):
    mill.publish(goods(ID, 40))
    daemon = world.daemon(maxPushBytes=2500, maxPushesPerSecond=5, indexIntervalSeconds=0.2)
    wait_for(lambda: world.holds(goods(ID, 40)))
    pushes = len(world.discovery.accepted)
    mill.publish(goods(ID, 39))
    wait_for(
        lambda: world.sql("SELECT 1 FROM crawlerd.job WHERE kind = 'sync' AND due_at > now() + interval '3s'")
    )
    assert len(world.discovery.accepted) == pushes
    mill.amend(ID, isActive=False)
    wait_for(lambda: not world.discovery.storage.search(), 5)
    daemon.stop()


def shop(number, **fields):
    offer = {"id": f"deal-{number}", "resourceIds": ["r0"], **fields}
    return catalog(f"mill.example/shop{number}", [], [offer])


@pytest.fixture
def mall(world, mill):
    mill.publish(goods(MASTER), catalogType="MASTER")
    for number in range(10):
        mill.publish(shop(number, terms={"price": 1, "note": "new"}))
    assert world.sync() == {}
    return len(world.discovery.accepted)


def offer_on_master(world, number):
    return world.discovery.storage.rows[MASTER]["r0"].offers.get(f"deal-{number}")


def test_an_offer_that_changes_in_place_costs_one_push(world, mill, mall):
    mill.publish(edited := shop(3, terms={"price": 2, "note": "new", "added": True}))
    world.sync()
    assert pushed_ids(world, mall) == [edited["id"]]
    assert offer_on_master(world, 3) == edited["offers"][0]


def test_offers_that_lose_a_key_share_one_full_of_their_master(world, mill, mall):
    world.sql(
        "UPDATE crawlerd.delivery SET next_full_at = now() + interval '1.5s' WHERE id = %(id)s", id=MASTER
    )
    for number in range(3):
        mill.publish(shop(number, terms={"price": 2}))
    world.sync()
    assert pushed_ids(world, mall).count(MASTER) == 1
    assert [offer_on_master(world, number)["terms"] for number in (0, 9)] == [
        {"price": 2},
        {"price": 1, "note": "new"},
    ]


def test_a_dependent_that_goes_off_sale_does_not_wait_for_its_master(world, mill, mall):
    world.sql(
        "UPDATE crawlerd.delivery SET next_full_at = now() + interval '1 hour' WHERE id = %(id)s", id=MASTER
    )
    mill.retire("mill.example/shop3")
    world.sync()
    assert offer_on_master(world, 3) is None


@pytest.mark.parametrize("has_earlier", [True, False])
def test_the_newest_good_revision_is_delivered_when_the_next_one_parks(world, mill, has_earlier):
    if has_earlier:
        mill.publish(goods(ID, price=1))
        world.sync()
    mill.publish(goods(ID, price=2))
    world.discovery.script.append(Reply(503))
    world.sync()
    mill.publish(goods(ID, price="\0"))
    assert world.sync() == {ID: "nul_character"}
    world.assert_holds(goods(ID, price=2))


def test_an_edit_through_latest_alone_is_a_fault(world, mill):
    mill.with_latest = True
    mill.publish(goods(ID))
    world.sync()
    del mill.publish(goods(ID, 3))["changes"]
    mill.write_index()
    assert world.sync() == {ID: "gap"}
    assert "latest has version 2" in world.run("check", mill.index_url, expect=1).stdout


def test_a_web_page_in_a_files_place_is_retried(world, mill):
    path = world.path(mill.publish(goods(ID))["baseline"])
    world.host.routes[path] = lambda request: Reply(200, b"\n<!DOCTYPE html><title>Just a moment</title>")
    assert (world.sync(), world.status(ID)["queued"]) == ({ID: "html_page"}, True)
    world.host.routes.clear()
    assert world.sync() == {}


@pytest.mark.parametrize("end", ["retire", "block"])
def test_a_catalog_too_large_for_one_merge_is_hidden_without_one(world, mill, end):
    content = goods(ID, 2500)
    content["provider"]["availableAt"] = [
        {"geo": {"type": "Point", "coordinates": [1, n]}} for n in range(300)
    ]
    mill.publish(content)
    assert world.sync() == {}
    if end == "retire":
        mill.retire(ID)
    else:
        world.run("block", "--catalog", ID)
    world.sync()
    assert (world.discovery.storage.stalls, world.on_sale()) == ([], set())


def test_too_many_types_park_a_catalog(world, mill):
    mill.publish(catalog(ID, [resource(f"r{n}", kind=f"Kind{n}") for n in range(101)]))
    assert world.sync() == {ID: "too_many_types"}


@pytest.mark.parametrize("kind", ["RetailResource", "Another"])
def test_a_full_that_removes_something_waits_for_the_text_index(world, mill, kind):
    world.discovery.refresh_seconds, world.keys["discoveryRefreshSeconds"] = 1, 1.2
    for content in (goods(ID, 3), goods(ID, 2, kind=kind)):
        mill.publish(content)
        assert world.sync() == {}
    world.assert_holds(content)
    assert world.discovery.log[-1].time - world.discovery.log[-2].time > 1


def test_an_edit_costs_the_same_storage_however_many_changes_are_listed(world, mill, tmp_path):
    def stored():
        rows = "SELECT sum(octet_length(row::text)) FROM crawlerd.{} AS row"
        return sum(
            world.sql(rows.format(name))[0][0] or 0
            for name in ("revision", "listed_change", "chain_file", "journal")
        )

    mill.auto_index = False
    for price in range(1010):
        mill.publish(goods(ID, 1, price=price))
    mill.auto_index, mill.with_latest = True, True
    for price in range(3):
        before = stored()
        mill.publish(goods(ID, 1, price=-price))
        assert world.sync() == {}
    assert stored() - before < 4000
    assert "many_changes" in world.told("mill.example")

    del mill.entries[ID]["changes"][:500]
    mill.publish(goods(ID, 2), compact=True)
    world.sync()
    while world.database.transact(lambda db: prune.revisions(db, 0)):
        pass
    assert len(world.sql("SELECT 1 FROM crawlerd.listed_change")) == len(mill.entries[ID]["changes"])
    world.run("export", "--proof", "-o", tmp_path / "proof")
    assert "0 faults" in world.run("check", tmp_path / "proof").stdout


@pytest.mark.parametrize("seed", range(20))
def test_any_sequence_of_entries_comes_back_whole(seed):
    chance, previous, rows, listed = random.Random(seed), None, {}, []
    numbers = itertools.count()
    for number in range(1, 40):
        listed = listed[chance.choice([0, 0, 0, 3, 30]) :] + [
            {"toVersion": next(numbers)} for _ in range(chance.randrange(6))
        ]
        shown = chance.choice(
            [listed, listed[::-1], chance.sample(listed, len(listed)), listed + listed[:2], listed[:-4]]
        )
        text = json.dumps(
            {"a": "é", "changes": shown, "z": number}, separators=(",", ":"), ensure_ascii=False
        )
        parts = entry_parts.split(text, number, previous)
        if parts.changes:
            stored = rows.setdefault(parts.changes.id, {})
            assert stored.keys().isdisjoint(parts.new)
            stored |= parts.new
        assert (
            entry_parts.join(parts.frame, parts.changes, stored) if parts.changes else parts.frame
        ) == text
        assert bool(parts.changes) == (len(shown) > 8)
        previous = Revision(
            "", number, 0, text, None, 0, Chain(0, 0, 0, 0, 0), frozenset(), "", 0, None, parts.changes
        )


def test_lag_counts_from_the_last_poll_or_from_the_trigger(world, mill, rival):
    for seller in (mill, rival):
        seller.publish(goods(f"{seller.node_id}/c"))
    world.sync()
    assert status.lags(world.database) == []
    world.sql("UPDATE crawlerd.catalog_index SET succeeded_at = now() - interval '200s'")
    rival.publish(goods("rival.example/c", 3))
    world.sync()
    daemon = world.daemon()
    world.sql("UPDATE crawlerd.catalog_index SET succeeded_at = now() - interval '200s'")
    mill.publish(goods("mill.example/c", 3))
    daemon.post("/crawl/trigger", {"subscriberId": "mill.example"})
    wait_for(lambda: len(status.lags(world.database)) == 2)
    polled, triggered = json.loads(world.run("status", "--lag", "--json").stdout)
    assert (polled["nodeId"], polled["worstSeconds"] >= 200, triggered["worstSeconds"] < 100) == (
        "rival.example",
        True,
        True,
    )
    assert b"rival.example" in daemon.get("/console/lag").data


def test_feedback_is_marked_as_resolved_and_warnings_lists_the_rest(world, mill, rival):
    def unresolved():
        return {item["code"] for item in world.feedback("mill.example") if "resolvedAt" not in item}

    for seller in (mill, rival):
        seller.publish(goods(f"{seller.node_id}/c") | {"offers": []})
    world.sync()
    world.host.put(
        world.path(mill.publish(goods("mill.example/c", 3) | {"offers": []})["changes"][0]), "tampered"
    )
    world.sync()
    assert unresolved() == {"no_offers", "digest_mismatch"}
    mill.publish(goods("mill.example/c"), compact=True)
    world.sync()
    assert (unresolved(), len(world.feedback("mill.example"))) == (set(), 2)
    listed = json.loads(world.run("status", "--warnings", "--json").stdout)["items"]
    assert [(each["nodeId"], each["code"]) for each in listed] == [("rival.example", "no_offers")]


def test_an_outage_in_the_middle_of_a_push_does_not_hold_back_the_next(world, mill):
    world.keys["maxPushBytes"] = 2500
    mill.publish(goods(ID, 40))
    world.discovery.intercept = lambda request: Reply(503) if len(world.discovery.accepted) == 2 else None
    world.sync()
    world.sql(
        "UPDATE crawlerd.delivery SET began_at = began_at - interval '1 hour', sent_at = sent_at - interval '1 hour'"
    )
    world.discovery.intercept = None
    assert world.sync() == {}
    [(seconds,)] = world.sql("SELECT extract(epoch FROM next_full_at - acked_at) FROM crawlerd.delivery")
    assert 9 * 2 <= seconds < 120  # The hour would give the longest wait, 300 s.
