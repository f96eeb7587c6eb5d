"""Leaves out of a push the items that would cost a seller its whole catalog, or fail other sellers' searches."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from crawlerd.catalog.formats import schema
from crawlerd.catalog.formats.content import LISTS, is_provider_wide
from crawlerd.catalog.formats.faults import Fault
from crawlerd.catalog.formats.jsonio import Json
from crawlerd.catalog.formats.schema import Violation
from crawlerd.catalog.push.screening import as_names
from crawlerd.text import some_of

LeftOut = Literal["nothing", "harmful", "invalid"]
"""`invalid` covers the harmful items too."""

_REQUIRED = ("", "id", "descriptor", "provider")


class Cleaned(NamedTuple):
    catalog: Json
    """This is the very object that was given if nothing was left out."""
    left_out: LeftOut = "nothing"
    held_back: str | None = None


def blocking(violations: Sequence[Violation]) -> Fault | None:
    """The fault of a catalog that stays invalid whatever is left out."""
    found = [each for each in violations if each.key in _REQUIRED]
    return schema.summary(found, "invalid_catalog") if found else None


def without_bad_items(catalog: Json, violations: Sequence[Violation]) -> Cleaned:
    """Leaves out what breaks the schema, and the resources with `|` in their id. No value is ever changed."""
    # Screening sends a number in resourceIds as text, and leaves out any other value that is no id.
    violations = [each for each in violations if (each.key, each.path) != ("offers", "resourceIds[]")]
    bad = {name: {each.item for each in violations if each.key == name and each.item} for name in LISTS}
    bad["resources"] |= {each["id"] for each in catalog.get("resources", ()) if "|" in each["id"]}
    fields = {each.key for each in violations if each.item is None}.difference(_REQUIRED)
    names = fields.union(*bad.values())
    if not names:
        return Cleaned(catalog)
    cleaned = {key: value for key, value in catalog.items() if key not in fields}
    for name in cleaned.keys() & LISTS:
        cleaned[name] = [each for each in cleaned[name] if each["id"] not in bad[name]]
    if "offers" in cleaned:
        cleaned["offers"] = [
            kept for each in cleaned["offers"] for kept in _without_names(each, bad["resources"])
        ]
    held_back = f"what Discovery cannot take is left out ({some_of(names)})"
    return Cleaned(cleaned, "invalid" if violations else "harmful", held_back)


def _without_names(offer: Json, names: set[str]) -> list[Json]:
    """Returns no offer if it has no name left, since it would then be provider-wide."""
    if is_provider_wide(offer):
        return [offer]
    kept = [each for each in offer["resourceIds"] if names.isdisjoint(as_names([each]))]
    return [offer | {"resourceIds": kept}] if kept else []
