"""Splits and MERGEs end in the state that one FULL would, and touch no other catalog."""

import json
from datetime import UTC, datetime

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from crawlerd.catalog.archive import derive, excerpts
from crawlerd.catalog.formats import delta
from crawlerd.catalog.formats.content import indexed_types, read_change
from crawlerd.catalog.formats.faults import Fault
from crawlerd.catalog.formats.fold import fold
from crawlerd.catalog.formats.index import Fields
from crawlerd.catalog.formats.jsonio import dump
from crawlerd.catalog.formats.revision import Chain, Revision
from crawlerd.catalog.push import messages, split
from crawlerd.catalog.push.messages import Presentation, PushIdentity
from crawlerd.catalog.push.split import Load
from crawlerd.sandbox.publisher import catalog, resource
from crawlerd.sandbox.storage import Storage
from tests.catalog.formats.test_catalog_rules import catalogs, offers, resources

SHOWN = Presentation("n/c", "n", "", None, "REGULAR", ("net/a",), ())
NOW = datetime(2026, 1, 1, tzinfo=UTC)
ROOMY = PushIdentity("me", "", 10**6)
NO_LIMIT = Load(10**9, 10**9, 10**9, 10**12)
changes = st.builds(
    lambda some, others: read_change(
        Fields({"resources": {"upserts": some[:2]}, "offers": {"upserts": others[:1]}})
    ),
    resources,
    offers,
)


def deliver(storage, parts, sender):
    for part in parts:
        body = part.body(sender, messages.SAMPLE_CONTEXT)
        assert len(body) <= sender.max_bytes
        storage.apply(json.loads(body))


def self_contained(content):
    known = {each["id"] for each in content["resources"]}
    return content | {"offers": [each for each in content["offers"] if known.issuperset(each["resourceIds"])]}


@given(catalogs, catalogs, st.integers(1400, 4000))
def test_a_split_push_ends_exact_whatever_was_there(old, new, limit):
    storage, sender = Storage(), PushIdentity("me", "", limit)
    deliver(storage, messages.full_push(old, SHOWN, sender, ()), sender)
    deliver(storage, messages.full_push(new, SHOWN, sender, indexed_types(old)), sender)
    assert storage.differences("n/c", new, SHOWN.visible_to) == []
    assert storage.discarded == []


@given(catalogs.map(self_contained), st.integers(700, 2500), st.integers(1, 8))
def test_no_part_names_a_resource_that_has_not_been_sent(content, size, count):
    sent = set()
    for part in split.split(content, NO_LIMIT._replace(bytes=size, resources=count), 10**9):
        sent |= {each["id"] for each in part["resources"]}
        assert {name for offer in part["offers"] for name in offer["resourceIds"]} <= sent
        assert len(dump(part)) <= size and len(part["resources"]) <= count
    assert sent == {each["id"] for each in content["resources"]}


def test_resources_that_share_an_offer_stay_together():
    goods = [resource(name, pad="x" * 300) for name in "abcd"]
    pairs = [{"id": "ad", "resourceIds": ["a", "d"]}, {"id": "bc", "resourceIds": ["b", "c"]}]
    parts = split.split(catalog("n/c", goods, pairs), NO_LIMIT._replace(bytes=1400), 10**9)
    assert [[each["id"] for each in part["resources"]] for part in parts] == [["a", "d"], ["b", "c"]]


def test_a_resource_that_cannot_fit_is_found_before_anything_is_sent():
    content = catalog("n/c", [resource("small"), resource("big", pad="x" * 5000)])
    with pytest.raises(Fault, match="resource_too_large: big"):
        messages.full_push(content, SHOWN, PushIdentity("me", "", 2500), ())


def naming_everything(count):
    goods = [resource(f"resource-{n:05}") for n in range(count)]
    return catalog("n/c", goods, [{"id": "all", "resourceIds": [each["id"] for each in goods]}])


def test_an_offer_that_names_everything_grows_with_the_parts():
    content, storage, sender = naming_everything(1000), Storage(), PushIdentity("me", "", 30_000)
    parts = messages.full_push(content, SHOWN, sender, ())
    deliver(storage, parts, sender)
    assert storage.differences("n/c", content, SHOWN.visible_to) == []
    assert sum(len(part.catalog) for part in parts) < 2 * len(dump(content))


def test_an_offer_that_would_be_repeated_without_end_is_refused():
    content = naming_everything(300)
    content["offers"][0]["terms"] = "x" * 100_000
    with pytest.raises(Fault, match="offer_too_wide: offer all"):
        messages.full_push(content, SHOWN, PushIdentity("me", "", 109_900), ())


@settings(max_examples=300)
@given(catalogs, st.lists(changes, min_size=1, max_size=3))
def test_joined_edits_merge_to_what_a_full_would_leave(start, later):
    storage, content, joined = Storage(), start, delta.Edits()
    deliver(storage, messages.full_push(start, SHOWN, ROOMY, ()), ROOMY)
    for change in later:
        following = fold([content, change])
        edits = delta.mergeable_edits(content, following, delta.compare(content, following))
        if edits is None:
            break
        content = following
        joined = delta.Edits(joined.resources | edits.resources, joined.offers | edits.offers)
    deliver(storage, [messages.merge_push(delta.neighbourhood(content, joined), 10**6, SHOWN, ROOMY)], ROOMY)
    assert storage.differences("n/c", content, SHOWN.visible_to) == []


def excerpt_of(stored, wanted):
    """What the store's query selects."""
    rows = {each.key: each for each in stored.upserts}
    asked = [rows[key] for key in excerpts.keys_of(wanted) if key in rows]
    named = {key for each in asked for key in (each.links if each.is_offer else [each.key]) if key in rows}
    linked = {each.key for each in asked if each.is_offer} | {
        key for name in named for key in rows[name].links
    }
    bodies = ([rows[key].body for key in sorted(keys)] for keys in (named, linked))
    return excerpts.read_excerpt(stored.outline, *bodies)


@settings(max_examples=500)
@given(catalogs, changes)
def test_an_excerpt_gives_what_the_whole_catalog_would(old, change):
    new, stored = fold([old, change]), excerpts.whole_changes(None, old)
    base = Revision("row", 1, 0, "", None, 1, Chain(1, 1, 0, 1, 0), frozenset(), "n/c", len(dump(old)))
    derived = derive.from_excerpt(base, excerpt_of(stored, excerpts.touched_by([change])), [change], NOW)
    if derived is None:
        return
    assert derived.edits == delta.mergeable_edits(old, new, delta.compare(old, new))
    expected = excerpts.whole_changes(old, new)
    assert (derived.item_changes.outline, sorted(derived.item_changes.upserts)) == (
        expected.outline,
        sorted(expected.upserts),
    )
    assert abs(derived.size - len(dump(new))) <= 2  # the commas between items


@pytest.mark.parametrize(("before", "after"), [(1, True), (0, False), ({"a": 1}, {"a": 1, "b": None})])
def test_values_that_python_takes_for_equal_still_differ(before, after):
    old, new = (catalog("n/c", [resource("r", mark=value)]) for value in (before, after))
    assert delta.compare(old, new).resources.changed == ["r"]
