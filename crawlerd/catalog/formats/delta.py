"""What differs between two revisions, and whether a MERGE can express it.

Each function takes whole catalogs, or excerpts that hold the same neighbourhood of both (see `items`).
"""

from typing import NamedTuple

import orjson

from crawlerd.catalog.formats.content import (
    LISTS,
    is_nameless,
    named_resources,
    names_in_offers,
    resource_type,
)
from crawlerd.catalog.formats.jsonio import Json, dump


class ListDelta(NamedTuple):
    added: list[str]
    changed: list[str]
    removed: list[str]


class Delta(NamedTuple):
    resources: ListDelta
    offers: ListDelta
    fields: list[str]
    """The top-level keys whose values differ."""


class Edits(NamedTuple):
    """The ids of items that were added or changed in place."""

    resources: frozenset[str] = frozenset()
    offers: frozenset[str] = frozenset()
    adds: bool = False
    """Whether any of these items is new."""


def by_id(catalog: Json, name: str) -> dict[str, Json]:
    return {item["id"]: item for item in catalog.get(name, ())}


def is_same(one: object, other: object) -> bool:
    """Whether two values are equal as JSON, in any order of keys. Python's own == takes 1 for true."""
    return one is other or dump(one, orjson.OPT_SORT_KEYS) == dump(other, orjson.OPT_SORT_KEYS)


def compare(old: Json, new: Json) -> Delta:
    fields = []
    for key in sorted((old.keys() | new.keys()) - set(LISTS)):
        if key not in old or key not in new or not is_same(old[key], new[key]):
            fields.append(key)
    return Delta(_compare_list(old, new, "resources"), _compare_list(old, new, "offers"), fields)


def _compare_list(old: Json, new: Json, name: str) -> ListDelta:
    before = by_id(old, name)
    added, changed = [], []
    for item in new.get(name, ()):
        earlier = before.pop(item["id"], None)
        if earlier is None:
            added.append(item["id"])
        elif not is_same(earlier, item):
            changed.append(item["id"])
    return ListDelta(added, changed, removed=list(before))


def mergeable_edits(old: Json, new: Json, delta: Delta) -> Edits | None:
    """The items whose MERGE takes Discovery from `old` to exactly `new`, or None if no MERGE does.

    A MERGE deletes nothing and re-indexes by type, so only additions and edits in place qualify. The edits
    of several revisions in a row can be joined.
    """
    if delta.fields or delta.resources.removed or delta.offers.removed:
        return None
    edits = Edits(
        frozenset(delta.resources.added + delta.resources.changed),
        frozenset(delta.offers.added + delta.offers.changed),
        adds=bool(delta.resources.added or delta.offers.added),
    )
    if not _all_merge(old, new, edits):
        return None
    # Discovery never links an offer that it already has to a resource that arrives later.
    if not names_in_offers(old).isdisjoint(delta.resources.added):
        return None
    return edits


def _all_merge(old: Json, new: Json, edits: Edits) -> bool:
    old_resources, new_resources = by_id(old, "resources"), by_id(new, "resources")
    for name in edits.resources:
        if not _resource_merges(old_resources.get(name), new_resources[name]):
            return False
    old_offers, new_offers = by_id(old, "offers"), by_id(new, "offers")
    return all(_offer_merges(old_offers.get(name), new_offers[name], new_resources) for name in edits.offers)


def _resource_merges(before: Json | None, after: Json) -> bool:
    """Whether a MERGE can carry this resource. Discovery skips a nameless one, and indexes each by type."""
    if is_nameless(after):
        return False
    if before is None:
        return True
    return not is_nameless(before) and resource_type(before) == resource_type(after)


def _offer_merges(before: Json | None, after: Json, resources: dict[str, Json]) -> bool:
    """Whether a MERGE can carry this offer. One that loses a resource, or is provider-wide, leaves old copies."""
    names = named_resources(after)
    if not names or names != after["resourceIds"]:
        return False
    if any(name not in resources or is_nameless(resources[name]) for name in names):
        return False
    if before is None:
        return True
    earlier_names = named_resources(before)
    if not earlier_names or earlier_names != before["resourceIds"]:
        return False
    return set(earlier_names) <= set(names)


def neighbourhood(catalog: Json, edits: Edits) -> Json:
    """The rows that a MERGE of these edits rewrites: their resources, with every offer that those hold."""
    offers = catalog.get("offers", ())
    wanted = set(edits.resources)
    for offer in offers:
        if offer["id"] in edits.offers:
            wanted.update(named_resources(offer))
    lists = {
        "resources": [each for each in catalog.get("resources", ()) if each["id"] in wanted],
        "offers": [each for each in offers if not wanted.isdisjoint(named_resources(each))],
    }
    return catalog | {name: items for name, items in lists.items() if name in catalog}


def merge_part(rewritten: Json) -> Json:
    """What to send of a neighbourhood. Offers that reach beyond it are unchanged, and Discovery keeps them."""
    if "offers" not in rewritten:
        return rewritten
    listed = by_id(rewritten, "resources")
    within = [each for each in rewritten["offers"] if _names_only(each, listed)]
    return rewritten | {"offers": within}


def _names_only(offer: Json, listed: dict[str, Json]) -> bool:
    return all(isinstance(name, str) and name in listed for name in offer["resourceIds"])
