"""Warnings that block nothing, mostly of content that Discovery acknowledges and then drops or hides."""

from collections.abc import Iterator, Sequence
from datetime import datetime

from crawlerd.catalog.formats.content import LISTS, is_nameless, names_in_offers, resource_type
from crawlerd.catalog.formats.faults import Fault, about
from crawlerd.catalog.formats.index import Entry
from crawlerd.catalog.formats.jsonio import Json
from crawlerd.catalog.formats.limits import MAX_CHANGES_PER_ENTRY
from crawlerd.text import parse_time

MAX_SEARCHABLE_ID_BYTES = 511
_CATALOG_KEYS = {"id", "descriptor", "provider", "resources", "offers", "isActive", "validity", "bppId"}
_CATALOG_KEYS |= {"bppUri", "publishDirectives"}
_PROVIDER_KEYS = {"id", "descriptor", "availableAt", "providerAttributes"}
_DESCRIPTOR_KEYS = {"name", "code", "shortDesc", "longDesc", "thumbnailImage", "docs", "mediaFile"}


def staleness_warnings(next_update: object, url: str, now: datetime) -> Iterator[Fault]:
    promised = parse_time(next_update)
    # Go writes an unset time as the year 1.
    if promised and promised.year > 1 and promised < now:
        yield Fault("past_next_update", "next_update has passed", url=url, found=promised.isoformat())


def entry_warnings(entry: Entry) -> Iterator[Fault]:
    if len(entry.changes) >= MAX_CHANGES_PER_ENTRY // 2:
        message = (
            f"above {MAX_CHANGES_PER_ENTRY} listed changes the entry is refused, and no edit gets through"
        )
        yield Fault("many_changes", message, found=len(entry.changes))


def content_warnings(catalog: Json, now: datetime) -> Iterator[Fault]:
    resources, offers = catalog.get("resources", ()), catalog.get("offers", ())
    if resources and not offers:
        yield Fault("no_offers", "by default Discovery leaves a catalog without offers out of its results")
    yield from search_hazards(catalog, now)
    yield from _resource_warnings(resources, names_in_offers(catalog) or None)
    yield from _discard_warning(catalog)


def _discard_warning(catalog: Json) -> Iterator[Fault]:
    return about(
        "schema_violation", "a validating Discovery discards this catalog", schema_violations(catalog)
    )


def edit_warnings(excerpt: Json, now: datetime, *, names_resources: bool) -> Iterator[Fault]:
    """The warnings for an edit that fits a MERGE. `excerpt` holds only the edited items and those linked to them."""
    named = names_in_offers(excerpt) if names_resources else None
    yield from _resource_warnings(excerpt.get("resources", ()), named)
    yield from search_hazards(excerpt, now)
    yield from _discard_warning(excerpt)


def _resource_warnings(resources: Sequence[Json], named: set[str] | None) -> Iterator[Fault]:
    """Warns of resources that Discovery hides. `named` is None if no offer names any resource."""
    if named is not None:
        unoffered = [each["id"] for each in resources if each["id"] not in named]
        yield from about("unoffered_resources", "Discovery hides resources that no offer names", unoffered)
    untyped = [each["id"] for each in resources if not resource_type(each)]
    yield from about("no_type", "text search does not find resources without an @type", untyped)
    nameless = [each["id"] for each in resources if is_nameless(each)]
    yield from about("nameless_resources", "Discovery skips resources with no name or attributes", nameless)


def search_hazards(catalog: Json, now: datetime) -> Iterator[Fault]:
    """Content that Discovery stores, and that its searches then fail on or never show."""
    bytes_left = MAX_SEARCHABLE_ID_BYTES - len(catalog["id"].encode())
    with_pipe, long, with_array, with_numeric_rating = [], [], [], []
    for resource in catalog.get("resources", ()):
        name, attributes = resource["id"], resource.get("resourceAttributes")
        if "|" in name:
            with_pipe.append(name)
        if len(name.encode()) > bytes_left:
            long.append(name)
        if isinstance(attributes, dict) and isinstance(attributes.get("@context"), list):
            with_array.append(name)
        if type(resource.get("rating")) in (int, float):
            with_numeric_rating.append(name)
    yield from about("pipe_in_id", "a search that finds a resource with | in its id fails", with_pipe)
    yield from about("long_id", "text search does not find resources with such long ids", long)
    yield from about(
        "context_array", "searches never return a resource whose @context is an array", with_array
    )
    yield from about(
        "numeric_rating", "searches never return a resource whose rating is a number", with_numeric_rating
    )
    validity = catalog.get("validity")
    end = parse_time(validity.get("endDate")) if isinstance(validity, dict) else None
    if end and end < now:
        yield Fault(
            "validity_ended", "searches hide a catalog whose validity has ended", found=end.isoformat()
        )


def schema_violations(catalog: Json) -> list[str]:
    """Where the catalog, its provider, its descriptors or its resources' attributes break the Beckn schema."""
    provider = catalog["provider"]
    violations = [f"unknown key {key}" for key in catalog.keys() - _CATALOG_KEYS]
    violations += [f"unknown key provider.{key}" for key in provider.keys() - _PROVIDER_KEYS]
    violations += [f"no provider.{key}" for key in ("id", "descriptor") if provider.get(key) is None]
    violations += _descriptor_violations(catalog["descriptor"], "descriptor")
    violations += _descriptor_violations(provider.get("descriptor"), "provider.descriptor")
    for name in LISTS:
        violations += _item_violations(catalog.get(name, ()))
    return violations


def _item_violations(items: Sequence[Json]) -> Iterator[str]:
    for item in items:
        descriptor, attributes = item.get("descriptor"), item.get("resourceAttributes")
        # Nearly every descriptor is valid, so this quick test avoids building a path for each.
        is_valid = isinstance(descriptor, dict) and descriptor.keys() <= _DESCRIPTOR_KEYS
        if descriptor is not None and not is_valid:
            yield from _descriptor_violations(descriptor, f"{item['id']}: descriptor")
        if not isinstance(attributes, dict):
            continue
        if "@context" not in attributes or "@type" not in attributes:
            yield f"{item['id']}: resourceAttributes lacks @context or @type"


def _descriptor_violations(descriptor: object, path: str) -> list[str]:
    if descriptor is None:
        return []
    if not isinstance(descriptor, dict):
        return [f"{path} is no object"]
    return [f"unknown key {path}.{key}" for key in descriptor.keys() - _DESCRIPTOR_KEYS]
