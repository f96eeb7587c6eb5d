"""Audits of catalogs that are edited all the time, of ended offers, and of text search."""

import json

import pytest

from crawlerd.catalog.admin import status
from crawlerd.sandbox.publisher import catalog, resource
from tests.support import goods, wait_for

ID = "mill.example/menu"


@pytest.fixture(autouse=True)
def search(world):
    served = world.discovery.serve_search(world.database.dsn.main)
    world.keys["discoveryReadUrl"] = served.read_url
    return served


def menu(price=0, count=120):
    """It is large enough for its edits to be MERGEs."""
    return catalog(
        ID, [resource(f"r{n}", text="x" * 600, price=price if n == 7 else 1) for n in range(count)]
    )


def audit(world, *flags, after=0):
    done = world.run("audit", "--all", "--json", *flags, expect=None, CRAWLERD_AUDIT_AFTER_SECONDS=after)
    return {
        each["catalogId"]: (each["result"], each["detail"]) for each in json.loads(done.stdout)["catalogs"]
    }


def an_hour_passes(world):
    world.sql("UPDATE crawlerd.journal SET at = at - interval '1 hour'")
    world.sql(
        "UPDATE crawlerd.delivery SET acked_at = acked_at - interval '1 hour', sent_at = sent_at - interval '1 hour'"
    )


def edit(world, mill, prices):
    for price in prices:
        mill.publish(menu(price))
        world.sync()


def test_any_revision_that_may_be_in_the_queue_is_sound_and_an_older_one_is_not(world, mill):
    edit(world, mill, [0, 1])
    an_hour_passes(world)
    world.discovery.lags = True
    edit(world, mill, [2, 3])
    assert audit(world, after=600)[ID][0] == "equal"
    an_hour_passes(world)
    edit(world, mill, [4])
    assert audit(world, after=600)[ID] == ("stale", "these differ from what was signed: resource r7")


def test_a_busy_catalog_is_repaired_by_the_command_and_the_finding_stands_until_an_audit(world, mill):
    edit(world, mill, [0])
    an_hour_passes(world)
    world.discovery.lose_everything()
    edit(world, mill, [1, 2])
    assert audit(world, "--repair", after=600)[ID][0] == "short"
    assert world.sync() == {ID: "discovery_differs"}
    world.assert_holds(menu(2))
    assert (audit(world, after=600)[ID][0], world.sync()) == ("equal", {})


def test_the_daemon_refills_a_catalog_whose_edits_never_pause(world, mill):
    mill.publish(menu())
    world.daemon(auditAfterSeconds=2, indexIntervalSeconds=0.2, auditRequestsPerMinute=6000)
    wait_for(lambda: world.holds(menu()))
    world.discovery.lose_everything()
    prices = iter(range(1, 10_000))

    def edit_and_count():
        pushes = len(world.discovery.accepted)
        mill.publish(menu(next(prices)))
        wait_for(lambda: len(world.discovery.accepted) > pushes)
        return len(world.discovery.storage.rows.get(ID, ()))

    wait_for(lambda: edit_and_count() == 120)


def test_a_loss_that_hits_other_catalogs_too_never_uses_up_the_repairs(world, mill):
    mill.publish(goods(ID))
    mill.publish(goods("mill.example/other"))
    world.sync()
    audit(world)
    for _ in range(5):
        world.discovery.lose_everything()
        audit(world, "--repair")
        assert set(world.sync().values()) == {"discovery_differs"}
        assert len(world.on_sale()) == 2


def test_repairs_that_change_something_are_not_counted(world, mill):
    mill.publish(goods(ID, 9))
    world.sync()
    for number in range(5):
        world.discovery.lose(ID, f"r{number}")
        audit(world, "--repair")
        assert world.sync() == {ID: "discovery_differs"}
        world.assert_holds(goods(ID, 9))


@pytest.mark.parametrize("names", [["r0"], []], ids=["on a resource", "provider-wide"])
def test_a_lost_push_that_only_ends_a_promotion_is_damage(world, mill, names):
    plain = goods(ID)
    mill.publish(plain | {"offers": [*plain["offers"], {"id": "half-price", "resourceIds": names}]})
    world.sync()
    world.discovery.script.append(world.discovery.accept_and_lose)
    mill.publish(plain, compact=not names)
    world.sync()
    assert audit(world, "--repair")[ID] == ("stale", "it still shows offers that have ended: half-price")
    world.sync()
    assert audit(world)[ID][0] == "equal"


def test_an_offer_that_another_catalog_now_sends_is_no_damage(world, mill):
    plain, wide = goods(ID), {"id": "half-price"}
    mill.publish(plain | {"offers": [*plain["offers"], wide]})
    world.sync()
    mill.publish(plain)
    mill.publish(catalog("mill.example/deals", [], [wide]))
    world.sync()
    assert audit(world)[ID][0] == "equal"


def test_goods_that_text_search_lacks_are_repaired(world, mill):
    world.discovery.storage.drops_indexing = True
    mill.publish(goods(ID))
    world.sync()
    assert audit(world, "--repair")[ID] == ("short", "text search does not find r0")
    world.discovery.storage.drops_indexing = False
    world.sync()
    assert (audit(world)[ID][0], status.failures(world.database)) == ("equal", [])


def test_removed_goods_that_text_search_still_finds_are_damage(world, mill):
    world.discovery.refresh_seconds, world.keys["discoveryRefreshSeconds"] = 600, 0
    for count in (3, 2):
        mill.publish(goods(ID, count))
        world.sync()
    assert audit(world)[ID] == ("stray", "text search still finds r2")


def test_export_says_unknown_where_an_audit_or_a_restore_leaves_doubt(world, mill, tmp_path):
    def on_sale_at(catalog_id, moment):
        done = world.run(
            "export", "--catalog", catalog_id, "--at", moment.isoformat(), "-o", tmp_path / "out", expect=None
        )
        return done.returncode or json.loads((tmp_path / "out/catalogs.json").read_text())[0]["onSale"]

    mill.publish(goods(ID))
    mill.publish(goods("mill.example/ended") | {"validity": {"endDate": "2020-01-01T00:00:00Z"}})
    world.sync()
    [(then,)] = world.sql("SELECT now()")
    assert (on_sale_at(ID, then), on_sale_at("mill.example/ended", then)) == (True, False)
    world.discovery.lose(ID)
    audit(world)
    assert on_sale_at(ID, then) is None
    [(in_the_gap,)] = world.sql("SELECT now()")
    world.run("resync", "--all", "--restored")
    assert (
        "is unknown: the database was restored"
        in world.run(
            "export", "--catalog", ID, "--at", in_the_gap.isoformat(), "-o", tmp_path / "gap", expect=1
        ).stderr
    )
