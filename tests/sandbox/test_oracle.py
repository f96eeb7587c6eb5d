"""`Storage.differences`, on which most sync tests rely, notices every difference that a buyer would."""

import pytest

from crawlerd.sandbox.publisher import catalog, resource
from crawlerd.sandbox.storage import Storage

FLOUR = catalog("flour", [resource("rye")])
HIDDEN = FLOUR | {"isActive": False}
EMPTY = catalog("flour", [])
HIDE = EMPTY | {"isActive": False}


def push(storage, content, mode="FULL", networks=("a",)):
    directive = {"catalogId": "flour", "updateMode": mode, "visibleTo": list(networks)}
    storage.apply({"context": {}, "message": {"catalogs": [content], "publishDirectives": [directive]}})
    return storage


def stored(content, networks=("a",)):
    return push(Storage(validates=False), content, networks=networks)


@pytest.mark.parametrize(
    "added", [{}, {"isActive": True}, {"bppId": "mill", "bppUri": "https://mill.example"}]
)
def test_the_fields_that_the_crawler_adds_are_no_difference(added):
    assert stored(FLOUR | added, ["b", "a"]).differences("flour", FLOUR, ["a", "b"]) == []


@pytest.mark.parametrize("flag", [False, "yes"])
def test_a_catalog_that_stays_hidden_differs(flag):
    storage = stored(FLOUR | {"isActive": flag})
    assert storage.differences("flour", FLOUR, ["a"]) == ["flour: resource rye is hidden"]


def test_a_catalog_that_should_be_hidden_differs_while_it_is_on_sale():
    assert "flour: resource rye is on sale" in stored(FLOUR).differences("flour", HIDDEN, ["a"])
    assert stored(HIDDEN).differences("flour", HIDDEN, ["a"]) == []


@pytest.mark.parametrize("networks", [[], ["a"], ["a", "c"], ["a", "b", "c"]])
def test_a_catalog_in_too_few_or_too_many_networks_differs(networks):
    [difference] = stored(FLOUR, networks).differences("flour", FLOUR, ["a", "b"])
    assert f"is in the networks {networks}" in difference


@pytest.mark.parametrize(
    "other",
    [
        FLOUR | {"validity": {"endDate": "2001-01-01T00:00:00Z"}},
        FLOUR | {"descriptor": {"name": "Other"}},
        FLOUR | {"offers": []},
        FLOUR | {"offers": [*FLOUR["offers"], {"id": "provider-wide"}]},
        catalog("flour", [resource("rye", price=1)]),
        catalog("flour", [resource("rye"), resource("oat")]),
    ],
)
def test_other_content_differs_in_both_directions(other):
    assert stored(other).differences("flour", FLOUR, ["a"])
    assert stored(FLOUR).differences("flour", other, ["a"])


def test_a_resource_that_text_search_does_not_find_differs():
    storage = stored(FLOUR)
    del storage.search_index["flour"]["rye"]
    assert storage.differences("flour", FLOUR, ["a"]) == ["flour: text search does not find rye"]


def test_a_catalog_is_gone_only_when_it_was_hidden_and_then_wiped():
    only_wiped = push(stored(FLOUR), EMPTY)
    assert only_wiped.differences("flour", None, []) == ["flour: text search still finds an old rye"]
    hidden = push(stored(FLOUR), HIDE, "MERGE")
    assert hidden.search() == hidden.search(text=True) == {}
    assert hidden.differences("flour", None, []) == ["flour: resource rye is extra or absent"]
    assert push(hidden, EMPTY).differences("flour", None, []) == []
