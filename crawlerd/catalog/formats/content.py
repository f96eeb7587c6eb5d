"""A catalog's content: its shape, and folding changes into it."""

from datetime import datetime
from typing import Any, NamedTuple

from crawlerd.catalog.formats.faults import Fault
from crawlerd.catalog.formats.index import Fields
from crawlerd.catalog.formats.jsonio import Json, dump
from crawlerd.text import parse_time, printable

LISTS = ("resources", "offers")
_GUARDED = {"id": "id", "isactive": "isActive"}
_REQUIRED = ("descriptor", "provider")


class ListEdit(NamedTuple):
    upserts: list[Json]
    removals: list[str]


class Change(NamedTuple):
    lists: dict[str, ListEdit]
    top_level: Json


def read_catalog(value: object) -> Json:
    """Checks a catalog's shape. Returns it without null lists, and with the last item of each id."""
    fields = Fields(value, "catalog.")
    assert isinstance(value, dict)
    catalog = {key: item for key, item in value.items() if item is not None or key not in LISTS}
    if "beckn:id" in catalog or "beckn:items" in catalog:
        message = "the catalog has the older form; drop the prefix beckn: from its keys, and rename items to resources"
        raise Fault("bad_shape", message)
    fields.identifier("id")
    _check_spelling(catalog)
    for name in _REQUIRED:
        Fields(catalog.get(name), f"catalog.{name}")
    if not any(name in catalog for name in LISTS):
        raise Fault("bad_shape", "catalog must have resources, offers or both")
    for name in LISTS:
        if name in catalog:
            catalog[name] = list(_by_id(fields.array(name), f"catalog.{name}").values())
    return catalog


def read_change(fields: Fields) -> Change:
    lists = {}
    for name in LISTS:
        block = fields.part(name)
        removals = block.array("removals")
        if not all(isinstance(each, str) for each in removals):
            raise block.wrong("removals", "an array of ids")
        lists[name] = ListEdit(list(_by_id(block.array("upserts"), f"{name}.upserts").values()), removals)
    return Change(lists, _changed_top_level(fields))


def _changed_top_level(fields: Fields) -> Json:
    """The top-level fields that a change replaces. It cannot replace the id or a list, or null a required field."""
    fields.part("catalog")  # refuses anything but an object
    top_level = {}
    for key, item in (fields.get("catalog") or {}).items():
        if key in ("id", *LISTS):
            continue
        if item is None and key in _REQUIRED:
            continue
        top_level[key] = item
    for name in top_level.keys() & _REQUIRED:
        Fields(top_level[name], f"catalog.{name}")
    _check_spelling(top_level)
    return top_level


def _check_spelling(catalog: Json) -> None:
    """Refuses keys such as `ID`: a receiver that ignores case would take it for the id, whoever owns that."""
    for key in catalog:
        guarded = _GUARDED.get(key.casefold(), key)
        if guarded != key:
            raise Fault("bad_shape", f"catalog.{key} must be spelled {guarded}")


class Folded:
    """A catalog with changes applied, each in time proportional to its own size. The input is not altered."""

    def __init__(self, catalog: Json) -> None:
        self._catalog = dict(catalog)
        self._lists: dict[str, dict[str, Json]] = {}

    def apply(self, change: Change) -> None:
        self._catalog.update(change.top_level)
        for name, edit in change.lists.items():
            # Removals alone must not create a list that the catalog lacks.
            if edit.upserts or (edit.removals and name in self._catalog):
                self._edit_list(name, edit)

    def _edit_list(self, name: str, edit: ListEdit) -> None:
        if name not in self._lists:
            self._lists[name] = {item["id"]: item for item in self._catalog.setdefault(name, [])}
        items = self._lists[name]
        # A removal applies to what existed before this change, so it never undoes a new id.
        removed = [each for each in edit.removals if each in items]
        items.update((item["id"], item) for item in edit.upserts)
        for each in removed:
            items.pop(each, None)

    def result(self) -> Json:
        return self._catalog | {name: list(items.values()) for name, items in self._lists.items()}


def named_resources(offer: Json) -> list[str]:
    names = offer.get("resourceIds")
    return [name for name in names if isinstance(name, str)] if isinstance(names, list) else []


def names_in_offers(catalog: Json) -> set[str]:
    """The id of every resource that any offer of the catalog names."""
    return {name for offer in catalog.get("offers", ()) for name in named_resources(offer)}


def is_provider_wide(offer: Json) -> bool:
    """An offer without a list of resources shows on everything that its provider has."""
    names = offer.get("resourceIds")
    return not names or not isinstance(names, list)


def top_level_of(catalog: Json) -> Json:
    return {key: value for key, value in catalog.items() if key not in LISTS}


def is_valid_at(catalog: Json, moment: datetime) -> bool:
    """Whether the moment lies within the catalog's `validity`. A date that cannot be read sets no bound."""
    validity = catalog.get("validity")
    if not isinstance(validity, dict):
        return True
    return (
        (parse_time(validity.get("startDate")) or moment)
        <= moment
        <= (parse_time(validity.get("endDate")) or moment)
    )


def resource_type(resource: Json) -> str:
    attributes = resource.get("resourceAttributes")
    kind = attributes.get("@type") if isinstance(attributes, dict) else None
    if kind is None:
        return ""
    return kind if isinstance(kind, str) else repr(kind)


def provider_id(catalog: Json) -> str | None:
    """The provider's id as text, since Discovery reads a number as an id too. None if there is no id."""
    found = catalog["provider"].get("id")
    if found is None or isinstance(found, dict | list):
        return None
    if isinstance(found, str):
        return found or None
    return dump(found).decode()


def is_nameless(resource: Json) -> bool:
    """Discovery silently skips a resource with no name and no attribute beyond @type and @context."""
    descriptor = resource.get("descriptor")
    name = descriptor.get("name") if isinstance(descriptor, dict) else None
    if isinstance(name, str) and name.strip():
        return False
    attributes = resource.get("resourceAttributes")
    return not (isinstance(attributes, dict) and attributes.keys() - {"@type", "@context"})


def indexed_types(catalog: Json) -> set[str]:
    """The @types under which Discovery files this catalog's resources for text search."""
    types = set[str]()
    for resource in catalog.get("resources", ()):
        kind = resource_type(resource)
        if kind not in types and not is_nameless(resource):
            types.add(kind)
    return {printable(each) for each in types}


def _by_id(items: list[Any], path: str) -> dict[str, Json]:
    by_id = {}
    for position, item in enumerate(items):
        name = item.get("id") if isinstance(item, dict) else None
        if not name or not isinstance(name, str):
            raise Fault("bad_shape", f"{path}[{position}].id must be a non-empty string")
        by_id[name] = item
    return by_id
