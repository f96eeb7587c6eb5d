"""Raw pushes show that the sandbox's Discovery suffers each harm that crawlerd guards against."""

import pytest

from crawlerd.sandbox.buyer import SearchFailed
from crawlerd.sandbox.publisher import catalog, resource
from crawlerd.sandbox.storage import Storage

PRICE = {"id": "price", "resourceIds": ["7"], "offerAttributes": {"price": 10, "currency": "EUR"}}
VICTIM = catalog("victim", [resource("7")], [PRICE])
LONG = "x" * 2800


def push(storage, content, mode="FULL", network="net/a"):
    directive = {"catalogId": content["id"], "updateMode": mode, "visibleTo": [network]}
    storage.apply({"context": {}, "message": {"catalogs": [content], "publishDirectives": [directive]}})


@pytest.fixture
def storage():
    """As in the published stack, which does not validate."""
    storage = Storage(validates=False)
    push(storage, VICTIM)
    return storage


def one(item):
    return catalog("other", [item])


def naming_all(count):
    names = [f"{number:036}" for number in range(count)]
    return catalog("other", [resource(name) for name in names], [{"id": "all", "resourceIds": names}])


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: one(resource("r", "a\0b")), "U+0000"),
        (lambda: one(resource("r", **{"a\0": 1})), "U+0000"),
        (lambda: catalog("other", [resource(LONG)], []), "index row too large"),
        (lambda: one(resource("r", kind=LONG)), "index row too large"),
        (lambda: one(resource("r", **{"@context": LONG})), "index row too large"),
        (lambda: catalog("other", [], [{"id": LONG}]), "index row too large"),
        (lambda: one(resource("r")) | {"provider": {"id": LONG}}, "index row too large"),
        (lambda: catalog("other", [{"id": str(n)} for n in range(65_535)], []), "too many bind parameters"),
        (lambda: catalog("other", [], [{"id": str(n)} for n in range(65_535)]), "too many bind parameters"),
        (lambda: naming_all(5000), "out of memory"),
    ],
)
def test_a_storage_fault_stalls_the_queue(storage, make, cause):
    push(storage, make())
    assert (storage.stalls, len(storage.discarded), list(storage.rows)) == ([cause], 1, ["victim"])


def test_what_comes_close_is_stored(storage):
    for content in (one(resource("r", "a\\u0000")), naming_all(1000)):
        push(storage, content)
        assert storage.differences("other", content, ["net/a"]) == []


def test_a_flag_that_is_no_boolean_fails_every_search_that_meets_it(storage):
    push(storage, one(resource("r")) | {"isActive": "yes"}, network="net/b")
    with pytest.raises(SearchFailed, match="500"):
        storage.view()
    assert list(storage.view("net/a")) == ["victim"]


@pytest.mark.parametrize("name", ["7", 7])
def test_an_offer_rewrites_a_rivals_price_until_the_rivals_full(storage, name):
    before = storage.view("net/a")
    cheap = {"id": "price", "resourceIds": [name], "offerAttributes": {"price": 1}}
    push(storage, catalog("other", [], [cheap]), network="net/b")
    push(storage, catalog("other", []))
    for text in (False, True):
        shown = storage.view("net/a", text=text)["victim"].offers["price"]
        assert shown["offerAttributes"] == {"price": 1, "currency": "EUR"}
    push(storage, VICTIM)
    assert storage.view("net/a") == before


def test_a_name_that_already_holds_the_offer_is_not_looked_up_elsewhere(storage):
    before = storage.view()["victim"]
    push(storage, catalog("other", [resource("7")], [{"id": "o", "resourceIds": ["7"]}]))
    push(storage, catalog("other", [resource("8")], [{"id": "o", "resourceIds": ["7", "8"]}]), "MERGE")
    assert storage.view()["victim"] == before
    push(storage, catalog("other", [], [{"id": "new", "resourceIds": ["7"]}]), "MERGE")
    assert "new" in storage.view()["victim"].offers


def test_a_link_is_lost_if_the_master_comes_later_and_at_its_full(storage):
    master = catalog("master", [resource("m")], [])
    dependent = catalog("dependent", [], [{"id": "o", "resourceIds": ["m"]}])
    for content, is_linked in ((dependent, False), (master, False), (dependent, True), (master, False)):
        push(storage, content)
        assert ("master" in storage.view()) == is_linked


@pytest.mark.parametrize("names", [{}, {"resourceIds": []}, {"resourceIds": "7"}])
def test_a_provider_wide_offer_shows_on_every_catalog_of_the_provider(storage, names):
    sale = {"id": "sale", **names}
    push(storage, catalog("other", [], [sale]) | {"isActive": False}, network="net/b")
    assert storage.view("net/a")["victim"].wide_offers == [sale]
    push(storage, catalog("other", [], [sale]) | {"provider": {"id": "another"}})
    assert storage.view("net/a")["victim"].wide_offers == []


@pytest.mark.parametrize("name", ["", "  ", 5, None])
def test_a_merge_that_blanks_a_name_leaves_the_old_row_on_sale(storage, name):
    push(storage, catalog("victim", [{"id": "7", "descriptor": {"name": name}}], []), "MERGE")
    assert storage.view()["victim"].resources == {"7": resource("7")}


def test_a_pipe_in_an_id_fails_the_search(storage):
    push(storage, one(resource("a|b")))
    with pytest.raises(SearchFailed, match="400"):
        storage.view()


def test_text_search_misses_a_long_id(storage):
    push(storage, catalog("other", [resource("x" * 506), resource("y" * 507)]))
    assert storage.search()["other"] == ["x" * 506, "y" * 507]
    assert storage.search(text=True)["other"] == ["x" * 506]


@pytest.mark.parametrize(
    "content",
    [
        one(resource("r", **{"@context": ["https://schema.example/a"]})),
        one(resource("r") | {"rating": 4.5}),
        one(resource("r")) | {"validity": {"endDate": "2020-01-01T00:00:00Z"}},
    ],
)
def test_what_is_stored_and_never_returned(storage, content):
    push(storage, content)
    assert (storage.differences("other", content, ["net/a"]), list(storage.view())) == ([], ["victim"])


@pytest.mark.parametrize(
    "invalid",
    [
        {"descriptor": {"name": "Range", "colour": "red"}},
        {"provider": {"id": "store"}},
        {"provider": {"id": "store", "descriptor": {}, "rating": 5}},
        {"resources": [{"id": "r", "resourceAttributes": {"size": 1}}]},
        {"offers": [{"id": "o", "descriptor": "Sale"}]},
    ],
)
def test_a_wipe_with_one_invalid_field_is_discarded_and_the_goods_stay(storage, invalid):
    storage.validates = True
    push(storage, catalog("victim", []) | invalid)
    assert (len(storage.discarded), storage.stalls, storage.search()) == (1, [], {"victim": ["7"]})
