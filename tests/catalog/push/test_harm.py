"""Signed content that would harm Discovery or another seller goes through crawlerd, and does not."""

import json
import random

import pytest

from crawlerd.catalog.archive.excerpts import SMALLEST_ITEMISED
from crawlerd.catalog.formats.faults import CODES
from crawlerd.catalog.publisher.check import Checker
from crawlerd.config.load import load
from crawlerd.sandbox.discovery import nack
from crawlerd.sandbox.publisher import catalog, resource
from tests.support import goods

MILL, RIVAL, MASTER, BANK = "mill.example/c", "rival.example/c", "brand.example/c", "bank.example/c"
LONG = "x" * 2800
SALE = {"id": "sale"}


@pytest.fixture
def world(world):
    """As in the published stack, Discovery does not validate, and so takes every harm."""
    world.discovery.storage.validates = False
    return world


def offer(offer_id, *names, **attributes):
    return {"id": offer_id, "resourceIds": list(names), "offerAttributes": attributes}


def shop(catalog_id, *offers, provider="store"):
    """One resource of its own with an offer, and these offers too."""
    content = catalog(catalog_id, [resource(f"own of {catalog_id}")])
    content["offers"] += offers
    return content | {"provider": {"id": provider, "descriptor": {"name": "A store"}}}


def seen(world, catalog_id):
    storage = world.discovery.storage
    assert storage.stalls == []
    listing = storage.view().get(catalog_id)
    assert storage.view(text=True).get(catalog_id) == listing
    return listing


def settle(world, **keys):
    """One sync does it all, and the next has nothing to send."""
    assert world.sync(**keys) == {}
    pushes = len(world.discovery.accepted)
    world.sync(**keys)
    assert len(world.discovery.accepted) == pushes


def assert_told(world, publisher, code):
    fixes = {item["fix"] for item in world.feedback(publisher.node_id) if item["code"] == code}
    assert fixes == {CODES[code].fix}


def checked(world, publisher):
    checker = Checker(load(str(world.config()), {})[0], lambda _: None)
    checker.index(publisher.index_url)
    return {fault.code for _, fault in checker.report.findings}


def naming_all(catalog_id, count):
    names = [f"{number:036}" for number in range(count)]
    return catalog(catalog_id, [resource(name) for name in names], [offer("all", *names)])


def large(catalog_id):
    """Large enough for its edits to go as a MERGE."""
    return goods(catalog_id, 40, note="n" * (SMALLEST_ITEMISED // 30))


PARKED = {
    "NUL in a value": ("nul_character", lambda: goods(MILL, note="a\0")),
    "NUL in a key": ("nul_character", lambda: goods(MILL, **{"a\0": 1})),
    "NUL in the provider": ("nul_character", lambda: shop(MILL, SALE, provider="a\0")),
    "long resource id": ("name_too_long", lambda: catalog(MILL, [resource(LONG)], [])),
    "long offer id": ("name_too_long", lambda: shop(MILL, {"id": LONG})),
    "long type": ("name_too_long", lambda: goods(MILL, kind=LONG)),
    "long context": ("name_too_long", lambda: goods(MILL, **{"@context": LONG})),
    "long provider id": ("name_too_long", lambda: shop(MILL, provider=LONG)),
    "wide offer": ("offer_too_wide", lambda: naming_all(MILL, 5000)),
    "flag": ("bad_active_flag", lambda: goods(MILL) | {"isActive": "yes"}),
}


@pytest.mark.parametrize(("code", "make"), PARKED.values(), ids=PARKED)
def test_what_would_stall_or_break_discovery_is_parked_and_the_last_good_stays(world, mill, code, make):
    mill.publish(goods(MILL))
    world.sync()
    before = seen(world, MILL)
    mill.publish(make())
    assert list(world.sync().values()) == [code]
    assert seen(world, MILL) == before
    assert world.status(MILL)["parked"]
    assert_told(world, mill, code)
    assert code in checked(world, mill)


@pytest.mark.parametrize(
    ("code", "added"), [("nul_character", resource("new", "\0")), ("name_too_long", resource(LONG))]
)
def test_a_merge_is_checked_too(world, mill, code, added):
    content = large(MILL)
    mill.publish(content)
    world.sync()
    mill.publish(content | {"resources": [*content["resources"], added]})
    assert list(world.sync().values()) == [code]
    world.assert_holds(content)


def test_very_many_items_go_in_parts(world, mill):
    content = catalog(MILL, [resource("r")], [{"id": str(number)} for number in range(65_535)])
    mill.publish(content)
    assert world.sync() == {}
    assert world.modes() == ["FULL", "MERGE", "MERGE"]
    world.assert_holds(content)


def test_many_copies_of_the_top_level_fields_go_in_parts(world, mill):
    content = goods(MILL, 300) | {"descriptor": {"longDesc": "x" * 500_000}}
    mill.publish(content)
    assert world.sync() == {}
    assert world.modes() == ["FULL", "MERGE", "MERGE"]
    world.assert_holds(content)


@pytest.mark.parametrize(
    ("flag", "entry", "sent"),
    [("true", {}, True), ("False", {}, False), (None, {}, "absent"), ("yes", {"isActive": True}, True)],
)
def test_a_flag_goes_as_a_boolean_or_not_at_all(world, mill, flag, entry, sent):
    mill.publish(goods(MILL) | {"isActive": flag}, **entry)
    assert world.sync() == {}
    assert world.discovery.pushes()[-1]["message"]["catalogs"][0].get("isActive", "absent") == sent


@pytest.mark.parametrize("name", ["7", 7])
def test_an_offer_stays_off_a_rivals_resource(world, mill, rival, name):
    mill.publish(catalog(MILL, [resource("7")], [offer("price", "7", price=10)]))
    world.sync()
    before = seen(world, MILL)
    rival.publish(shop(RIVAL, offer("price", name, price=1), offer("both", name, f"own of {RIVAL}")))
    settle(world)
    assert seen(world, MILL) == before
    world.assert_holds(shop(RIVAL, offer("both", f"own of {RIVAL}")))
    assert_told(world, rival, "foreign_resource")
    assert "foreign_resource" in checked(world, rival)
    assert "outside the catalog are left out (7)" in world.status(RIVAL)["heldBack"]
    rival.publish(shop(RIVAL))
    world.sync()
    assert "heldBack" not in world.status(RIVAL)


def test_a_nameless_resource_is_no_way_to_a_rivals(world, mill, rival):
    mill.publish(goods(MILL))
    world.sync()
    rival.publish(catalog(RIVAL, [{"id": "r0"}], [offer("offer-r0", "r0", price=1)]))
    settle(world)
    world.assert_holds(goods(MILL))


def test_the_parts_of_a_split_stay_off_a_rivals_resources(world, mill, rival):
    mill.publish(naming_all(MILL, 40) | {"offers": [offer("all", f"{0:036}", price=10)]})
    world.sync()
    before = seen(world, MILL)
    rival.publish(naming_all(RIVAL, 40))
    settle(world, maxPushBytes=5000)
    assert "MERGE" in world.modes()
    assert seen(world, MILL) == before
    world.assert_holds(naming_all(RIVAL, 40))


def test_what_is_stored_and_exported_stays_as_signed(world, mill, rival, tmp_path):
    mill.publish(goods(MILL))
    world.sync()
    signed = shop(RIVAL, offer("o", "r0", 7), SALE) | {"isActive": "true"}
    rival.publish(signed)
    world.sync()
    world.assert_holds(shop(RIVAL))
    folder = tmp_path / "export"
    world.run("export", "--output", folder, "--proof")
    [path] = folder.glob("rival.example*/*.json")
    assert json.loads(path.read_bytes()) == signed
    assert "held back: names of resources" in world.run("status", "--node", "rival.example").stdout


@pytest.fixture
def brand(world):
    brand = world.publisher("brand.example")
    brand.publish(master("m"), catalogType="MASTER")
    return brand


def master(*names, offers=()):
    return catalog(MASTER, [resource(name) for name in names], [offer("list", names[0], price=10), *offers])


def on_master(world):
    return {name: each["offerAttributes"] for name, each in seen(world, MASTER).offers.items()}


LIST = {"list": {"price": 10}}


@pytest.mark.parametrize("order", ["master first", "dependent first", "together"])
def test_a_dependents_offer_reaches_its_master(world, brand, mill, order):
    if order == "master first":
        world.sync()
    mill.publish(shop(MILL, offer("o", "m", price=9)))
    if order == "dependent first":
        brand.write_index({"nodeId": brand.node_id, "catalogs": []})
        world.sync()
        assert "heldBack" in world.status(MILL)
        brand.write_index()
    settle(world)
    assert on_master(world) == LIST | {"o": {"price": 9}}
    assert "heldBack" not in world.status(MILL)


@pytest.fixture
def dependent(world, brand, mill):
    world.sync()
    mill.publish(shop(MILL, offer("o", "m", price=9, gift=True)))
    world.sync()
    assert "o" in on_master(world)
    return mill


def test_a_link_is_made_again_after_the_masters_full(world, brand, dependent):
    brand.publish(master("m", "n"))
    settle(world)
    assert on_master(world).keys() == {"list", "o"}


def test_an_edited_offer_keeps_nothing_of_its_old_self(world, dependent):
    dependent.publish(shop(MILL, offer("o", "m", price=8)))
    settle(world)
    assert on_master(world) == LIST | {"o": {"price": 8}}


@pytest.mark.parametrize("how", ["dropped", "paused", "retired", "blocked", "out of scope"])
def test_an_offer_leaves_the_master_with_its_dependent_and_others_stay(world, dependent, rival, how):
    rival.publish(shop(RIVAL, offer("theirs", "m")))
    world.sync()
    {
        "dropped": lambda: dependent.publish(shop(MILL)),
        "paused": lambda: dependent.amend(MILL, isActive=False),
        "retired": lambda: dependent.retire(MILL),
        "blocked": lambda: world.run("block", "--catalog", MILL, "--reason", "fraud"),
        "out of scope": lambda: dependent.amend(MILL, networkIds=["other.example/net"]),
    }[how]()
    settle(world)
    assert on_master(world) == LIST | {"theirs": {}}


def test_a_paused_dependent_comes_back(world, dependent):
    for is_active in (False, True):
        dependent.amend(MILL, isActive=is_active)
        settle(world)
        assert ("o" in on_master(world)) == is_active


@pytest.mark.parametrize("offer_id", ["list", "o"])
def test_an_offer_id_of_the_master_or_another_dependent_is_refused(world, dependent, rival, offer_id):
    before = on_master(world)
    rival.publish(shop(RIVAL, offer(offer_id, "m", price=1)))
    settle(world)
    assert on_master(world) == before
    assert_told(world, rival, "offer_id_taken")
    assert offer_id in world.status(RIVAL)["heldBack"]


def test_of_two_dependents_that_come_together_one_gets_the_offer_id(world, brand, mill, rival):
    world.sync()
    mill.publish(shop(MILL, offer("o", "m", mill=1)))
    rival.publish(shop(RIVAL, offer("o", "m", rival=1)))
    settle(world)
    loser = {"mill": RIVAL, "rival": MILL}["".join(on_master(world)["o"])]
    assert "in use" in world.status(loser)["heldBack"]


def test_an_offer_id_that_comes_free_goes_to_the_dependent_that_waits(world, dependent, rival):
    rival.publish(shop(RIVAL, offer("o", "m", price=1)))
    world.sync()
    dependent.retire(MILL)
    settle(world)
    assert on_master(world) == LIST | {"o": {"price": 1}}


@pytest.mark.parametrize("padding", [0, SMALLEST_ITEMISED], ids=["FULL", "MERGE"])
def test_a_master_takes_an_offer_id_back_and_adds_an_awaited_name(world, brand, dependent, rival, padding):
    def publish(*names, offers=()):
        content = master(*names, offers=offers)
        content["resources"].append(resource("padding", note="x" * padding))
        brand.publish(content)
        settle(world)

    rival.publish(shop(RIVAL, offer("early", "n")))
    publish("m")
    publish("m", "n", offers=[offer("o", "m", price=5)])
    assert on_master(world) == LIST | {"o": {"price": 5}, "early": {}}
    assert_told(world, dependent, "offer_id_taken")


def test_a_master_pushed_in_parts_gets_its_links_back(world, brand, dependent):
    brand.publish(master("m", *(f"n{number}" for number in range(60))))
    settle(world, maxPushBytes=5000)
    assert on_master(world).keys() == {"list", "o"}


def test_a_link_whose_push_was_refused_comes_free(world, brand, mill, rival):
    world.sync()
    mill.publish(shop(MILL, offer("o", "m", price=9)))
    world.discovery.script.append(nack(400, "SCH_SCHEMA_VALIDATION_FAILED"))
    assert list(world.sync().values()) == ["discovery_refused"]
    rival.publish(shop(RIVAL, offer("o", "m", price=1)))
    world.sync()
    assert on_master(world) == LIST | {"o": {"price": 1}}


def test_a_link_whose_push_had_no_answer_is_taken_back_on_retirement(world, brand, mill):
    world.sync()
    mill.publish(shop(MILL, offer("o", "m")))
    world.discovery.script.extend([world.discovery.accept_and_drop] * 10)
    assert list(world.sync().values()) == ["discovery_unavailable"]
    assert "o" in on_master(world)
    world.discovery.script.clear()
    mill.retire(MILL)
    world.sync()
    assert on_master(world) == LIST


def test_a_retired_master_leaves_its_dependents_held_back(world, brand, dependent):
    brand.retire(MASTER)
    settle(world)
    world.assert_gone(MASTER)
    assert "(m)" in world.status(MILL)["heldBack"]
    assert world.sql("SELECT * FROM crawlerd.link") == []


def test_a_master_that_turns_ordinary_loses_its_dependents_offers(world, brand, dependent):
    brand.amend(MASTER, catalogType="REGULAR")
    settle(world)
    assert on_master(world) == LIST


def test_a_master_with_a_rivals_names_opens_no_way_to_them(world, mill, rival):
    mill.publish(goods(MILL))
    world.sync()
    rival.publish(goods("rival.example/master"), catalogType="MASTER")
    rival.publish(shop(RIVAL, offer("cheap", "r0")))
    settle(world)
    world.assert_holds(goods(MILL))


def test_a_name_that_an_ordinary_catalog_added_in_a_merge_is_guarded(world, brand, mill, rival):
    content = large(MILL)
    mill.publish(content)
    world.sync()
    mill.publish(content | {"resources": [*content["resources"], resource("m")]})
    world.sync()
    assert world.modes()[-1] == "MERGE"
    rival.publish(shop(RIVAL, offer("cheap", "m")))
    settle(world)
    assert "cheap" not in seen(world, MILL).offers


@pytest.mark.parametrize("offer_id", ["list", "o"])
def test_a_trusted_node_cannot_rewrite_an_offer_on_a_master(world, dependent, offer_id):
    before = on_master(world)
    bank = world.publisher("bank.example")
    bank.publish(shop(BANK, offer(offer_id, "m", price=1)))
    settle(world, crossCatalogOfferNodes="bank.example")
    assert on_master(world) == before
    assert_told(world, bank, "offer_id_taken")


def test_a_trusted_nodes_offer_comes_and_goes(world, mill):
    world.keys["crossCatalogOfferNodes"] = "bank.example"
    mill.publish(goods(MILL))
    world.sync()
    bank = world.publisher("bank.example")
    bank.publish(shop(BANK, offer("cashback", "r0", **{"@context": "c", "@type": "Cashback"})))
    settle(world)
    assert "cashback" in seen(world, MILL).offers
    assert checked(world, bank) <= {"unoffered_resources"}
    mill.publish(goods(MILL, 3))
    settle(world)
    assert "cashback" in seen(world, MILL).offers
    bank.retire(BANK)
    settle(world)
    world.assert_holds(goods(MILL, 3))


def test_a_trusted_master_leaves_no_offer_that_cannot_be_taken_back(world, mill):
    world.keys["crossCatalogOfferNodes"] = "bank.example"
    mill.publish(goods(MILL))
    world.sync()
    bank = world.publisher("bank.example")
    bank.publish(shop(BANK, offer("cashback", "r0")), catalogType="MASTER")
    world.sync()
    bank.retire(BANK)
    settle(world)
    world.assert_holds(goods(MILL))


@pytest.mark.parametrize("sale", [SALE, SALE | {"resourceIds": []}, SALE | {"resourceIds": "r0"}])
@pytest.mark.parametrize("provider", ["7", 7])
def test_only_a_providers_owner_sends_provider_wide_offers(world, mill, rival, sale, provider):
    mill.publish(shop(MILL, provider="7"))
    world.sync()
    rival.publish(shop(RIVAL, sale, provider=provider))
    settle(world)
    assert seen(world, MILL).wide_offers == []
    assert "provider-wide" in world.status(RIVAL)["heldBack"]
    assert_told(world, rival, "provider_taken")
    assert_told(world, mill, "provider_shared")


def test_a_later_user_of_a_provider_id_is_warned_of_the_owners_offers(world, mill, rival):
    mill.publish(shop(MILL, SALE))
    world.sync()
    rival.publish(shop(RIVAL))
    settle(world)
    assert seen(world, MILL).wide_offers == [SALE]
    for publisher in (mill, rival):
        assert_told(world, publisher, "provider_shared")


def test_of_two_first_users_of_a_provider_id_one_owns_it(world, mill, rival):
    mill.publish(shop(MILL, {"id": "mill"}))
    rival.publish(shop(RIVAL, {"id": "rival"}))
    settle(world)
    assert len(seen(world, MILL).wide_offers) == 1


@pytest.mark.parametrize("provider", ["mill.example", "mill.example/store"])
def test_a_node_takes_its_own_provider_id_from_a_squatter(world, mill, rival, provider):
    rival.publish(shop(RIVAL, {"id": "squat"}, provider=provider))
    world.sync()
    mill.publish(shop(MILL, SALE, provider=provider))
    settle(world)
    assert seen(world, MILL).wide_offers == [SALE]
    assert_told(world, rival, "provider_taken")


@pytest.mark.parametrize("how", ["retired", "another provider"])
def test_a_provider_id_passes_on_when_its_owner_leaves(world, mill, rival, how):
    mill.publish(shop(MILL))
    world.sync()
    rival.publish(shop(RIVAL, SALE))
    world.sync()
    if how == "retired":
        mill.retire(MILL)
    else:
        mill.publish(shop(MILL, provider="elsewhere"))
    settle(world)
    assert seen(world, RIVAL).wide_offers == [SALE]
    assert "heldBack" not in world.status(RIVAL)


def test_an_inactive_catalog_goes_without_its_provider_wide_offers(world, mill):
    mill.publish(shop(MILL))
    mill.publish(shop("mill.example/sale", SALE))
    for is_active in (True, False, True):
        mill.amend("mill.example/sale", isActive=is_active)
        settle(world)
        assert seen(world, MILL).wide_offers == ([SALE] if is_active else [])
        assert ("heldBack" in world.status("mill.example/sale")) != is_active


@pytest.mark.parametrize(("name", "mode"), [("New", "MERGE"), (" ", "FULL"), (5, "FULL")])
def test_an_edit_that_a_merge_would_skip_goes_as_a_full(world, mill, name, mode):
    def named(name):
        content = large(MILL)
        content["resources"][0] = {"id": "r0", "descriptor": {"name": name}}
        return content

    for content in (named("Old"), named(name)):
        mill.publish(content)
        world.sync()
    assert world.modes()[-1] == mode
    assert ("r0" in world.discovery.storage.search()[MILL]) == (mode == "MERGE")


HAZARDS = {
    "long_id": catalog(MILL, [resource("x" * 500)]),
    "context_array": goods(MILL, **{"@context": ["https://schema.example/a"]}),
    "numeric_rating": catalog(MILL, [resource("r") | {"rating": 4}]),
    "validity_ended": goods(MILL) | {"validity": {"endDate": "2020-01-01T00:00:00Z"}},
}


@pytest.mark.parametrize("code", HAZARDS)
def test_what_searches_stumble_over_is_sent_with_a_warning(world, mill, code):
    mill.publish(HAZARDS[code])
    assert world.sync() == {}
    world.assert_holds(HAZARDS[code])
    assert_told(world, mill, code)
    assert checked(world, mill) - {"schema_violation"} == {code}


@pytest.mark.parametrize("how", ["retired", "paused", "missing"])
def test_an_invalid_descriptor_does_not_keep_goods_on_sale(world, mill, how):
    world.discovery.storage.validates = True
    mill.publish(shop("mill.example/other"))
    mill.publish(shop(MILL, SALE))
    world.sync()
    mill.publish(shop(MILL, SALE) | {"descriptor": {"name": "Range", "colour": "red"}})
    world.sync()
    assert world.discovery.storage.discarded
    assert MILL in world.on_sale()
    if how == "retired":
        mill.retire(MILL)
    elif how == "paused":
        mill.amend(MILL, isActive=False)
    else:
        del mill.entries[MILL]
        mill.write_index()
        world.sync()
        world.pass_time()
    world.sync()
    assert world.on_sale() == {"mill.example/other"}
    assert seen(world, "mill.example/other").wide_offers == []


def anything(chance, catalog_id):
    """A catalog made of the other publishers' ids, in every shape."""

    def some(choices, most):
        return chance.sample(choices, chance.randint(0, most))

    def a_resource(name):
        shapes = [{"id": name}, {"id": name, "descriptor": {"name": " "}}, resource(name, note="x" * 900)]
        return chance.choice([*shapes, resource(name, note="y" * SMALLEST_ITEMISED)])

    def an_offer(name):
        names = some(["r0", "r1", "7", 7, 7.0, "mine", None, ["r0"]], 3)
        shapes = [{}, {"resourceIds": "r0"}, {"resourceIds": None}, *[{"resourceIds": names}] * 6]
        return {"id": name, "offerAttributes": {"price": chance.random()}, **chance.choice(shapes)}

    content = catalog(
        catalog_id,
        [a_resource(name) for name in some(["r0", "r1", "7", "mine"], 4)],
        [an_offer(name) for name in some(["offer-r0", "offer-7", "sale", "mine"], 4)],
    )
    content["provider"]["id"] = chance.choice(["store", "mill.example/store", "7", 7, "mine"])
    oddities = [{"isActive": flag} for flag in (False, "false", "yes", 0, None)]
    oddities += [{"id": MILL}, {"id": "bare"}, {"descriptor": {"name": "\0"}}]
    return content | chance.choice(oddities + [{}] * 12)


@pytest.mark.parametrize("seed", range(4))
def test_whatever_one_publisher_signs_the_others_catalogs_look_the_same(world, mill, rival, seed):
    chance, dairy = random.Random(seed), world.publisher("dairy.example")
    mill.publish(shop(MILL, SALE, provider="mill.example/store"))
    mill.publish(goods("bare"))
    dairy.publish(shop("dairy.example/c", provider="7"))
    dairy.publish(catalog("dairy.example/d", [resource("7")]) | {"provider": {"id": "dairy.example"}})
    world.sync()
    others = [*mill.entries, *dairy.entries]
    before = [seen(world, each) for each in others]
    assert all(before)
    world.discovery.forget_pushes()
    ids = [f"rival.example/{number}" for number in range(4)]
    for _ in range(8):
        for catalog_id in ids:
            entry = {"catalogType": chance.choice(["REGULAR", "REGULAR", "MASTER"])}
            entry["isActive"] = chance.choice([None, None, True, False])
            rival.publish(anything(chance, catalog_id), catalog_id, compact=chance.random() < 0.5, **entry)
        if chance.random() < 0.3:
            rival.retire(ids.pop(0))
            ids.append(f"rival.example/{len(rival.entries) + 4}")
        assert "internal_error" not in world.sync().values()
        assert [seen(world, each) for each in others] == before
    assert world.discovery.accepted
