"""Splits a large catalog into items (its resources and offers), so that an edit touches only a few rows.

An *excerpt* is a catalog that holds only some items: those asked for, the resources that the offers among them
name, and every offer that names one of those resources. The rules for whole catalogs work on an excerpt too.
"""

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from crawlerd.catalog.formats import jsonio
from crawlerd.catalog.formats.content import LISTS, Change, named_resources, names_in_offers
from crawlerd.catalog.formats.delta import Edits
from crawlerd.catalog.formats.jsonio import Json
from crawlerd.ids import fingerprint

SMALLEST_ITEMISED = 64 * 1024
"""A smaller catalog is always pushed whole, which costs little and restores whatever Discovery lost."""


class Item(NamedTuple):
    key: str
    is_offer: bool
    body: str
    links: list[str]
    """The keys of the resources that an offer names, or of the offers that name a resource."""


class Outline(NamedTuple):
    """What an edit must know about the catalog outside its excerpt."""

    frame: str
    """The catalog with empty lists, as JSON."""
    names_resources: bool
    """Whether any offer names a resource."""
    names_outsiders: bool
    """Whether any offer names a resource that is not in this catalog."""


class Excerpt(NamedTuple):
    catalog: Json
    outline: Outline


class ItemChanges(NamedTuple):
    outline: Outline
    upserts: list[Item]
    removals: list[str] | None
    """None if the upserts replace all stored items."""


def keys_of(edits: Edits) -> list[str]:
    resources = [_key("resources", each) for each in edits.resources]
    offers = [_key("offers", each) for each in edits.offers]
    return resources + offers


def touched_by(changes: Iterable[Change]) -> Edits | None:
    """The ids to read in order to apply the changes, or None if the changes remove an item."""
    resources: set[str] = set()
    offers: set[str] = set()
    for change in changes:
        if any(edit.removals for edit in change.lists.values()):
            return None
        resources.update(each["id"] for each in change.lists["resources"].upserts)
        for offer in change.lists["offers"].upserts:
            offers.add(offer["id"])
            resources.update(named_resources(offer))
    return Edits(frozenset(resources), frozenset(offers))


def read_excerpt(outline: Outline, resources: Iterable[str], offers: Iterable[str]) -> Excerpt:
    """Builds an excerpt from the catalog's top-level fields and the JSON of some items."""
    catalog: Json = jsonio.parse(outline.frame.encode())
    for name, bodies in (("resources", resources), ("offers", offers)):
        if name in catalog:
            catalog[name] = jsonio.parse(f"[{','.join(bodies)}]".encode())
    return Excerpt(catalog, outline)


def whole_changes(stored: Json | None, new: Json) -> ItemChanges:
    """The item rows to write for `new`. `stored` is the catalog that the rows now hold, if there are any."""
    names = names_in_offers(new)
    outsiders = names - {each["id"] for each in new.get("resources", ())}
    outline = Outline(_frame(new), bool(names), bool(outsiders))
    after = _items(new)
    if stored is None:
        return ItemChanges(outline, list(after.values()), None)
    before = _items(stored)
    return ItemChanges(outline, _differing(before, after), list(before.keys() - after.keys()))


def excerpt_changes(stored: Excerpt, new: Json) -> ItemChanges:
    """The item rows to write for edits that remove nothing and name no other catalog's resource."""
    names_resources = stored.outline.names_resources or bool(names_in_offers(new))
    outline = Outline(_frame(new), names_resources, stored.outline.names_outsiders)
    return ItemChanges(outline, _differing(_items(stored.catalog), _items(new)), [])


def _key(list_name: str, identifier: str) -> str:
    """An item's key is a hash, because its id may be too long for a database index."""
    return fingerprint(list_name, identifier)


def _frame(catalog: Json) -> str:
    return jsonio.dump(catalog | {name: [] for name in LISTS if name in catalog}).decode()


def _items(catalog: Json) -> dict[str, Item]:
    items = {}
    offers_of: dict[str, list[str]] = defaultdict(list)
    for offer in catalog.get("offers", ()):
        key = _key("offers", offer["id"])
        links = sorted({_key("resources", name) for name in named_resources(offer)})
        items[key] = Item(key, True, jsonio.dump(offer).decode(), links)
        for resource_key in links:
            offers_of[resource_key].append(key)
    for resource in catalog.get("resources", ()):
        key = _key("resources", resource["id"])
        items[key] = Item(key, False, jsonio.dump(resource).decode(), sorted(offers_of[key]))
    return items


def _differing(before: dict[str, Item], after: dict[str, Item]) -> list[Item]:
    return [item for key, item in after.items() if before.get(key) != item]
