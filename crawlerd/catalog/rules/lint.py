"""Warnings that block nothing, mostly of content that Discovery acknowledges and then drops or hides."""

from collections.abc import Iterator, Sequence
from datetime import datetime

from crawlerd.catalog.rules.content import is_nameless, named_resources, resource_type
from crawlerd.catalog.rules.faults import Fault
from crawlerd.catalog.rules.jsonio import Json
from crawlerd.text import parse_time

_CATALOG_KEYS = {"id", "descriptor", "provider", "resources", "offers", "isActive", "validity", "bppId"}
_CATALOG_KEYS |= {"bppUri", "publishDirectives"}
_PROVIDER_KEYS = {"id", "descriptor", "availableAt", "providerAttributes"}
_DESCRIPTOR_KEYS = {"name", "code", "shortDesc", "longDesc", "thumbnailImage", "docs", "mediaFile"}


def staleness_warnings(next_update: object, url: str, now: datetime) -> Iterator[Fault]:
    promised = parse_time(next_update)
    # Go writes an unset time as the year 1.
    if promised and promised.year > 1 and promised < now:
        yield Fault("past_next_update", "next_update has passed", url=url, found=promised.isoformat())


def content_warnings(catalog: Json) -> Iterator[Fault]:
    resources, offers = catalog.get("resources", ()), catalog.get("offers", ())
    named = {name for offer in offers for name in named_resources(offer)}
    if resources and not offers:
        yield Fault("no_offers", "by default Discovery leaves a catalog without offers out of its results")
    yield from _about(
        "foreign_resource",
        "an offer names a resource outside this catalog; Discovery attaches it to any catalog with that id",
        named - {each["id"] for each in resources},
    )
    yield from _resource_warnings(resources, named if named else None)
    yield from _about(
        "schema_violation", "a validating Discovery discards this catalog", schema_violations(catalog)
    )


def edit_warnings(excerpt: Json, *, names_resources: bool) -> Iterator[Fault]:
    """What can be new after edits that a MERGE can express, from their excerpt alone."""
    named = {name for offer in excerpt.get("offers", ()) for name in named_resources(offer)}
    yield from _resource_warnings(excerpt.get("resources", ()), named if names_resources else None)


def _resource_warnings(resources: Sequence[Json], named: set[str] | None) -> Iterator[Fault]:
    """`named` is None if no offer of the catalog names any resource."""
    if named is not None:
        unoffered = [each["id"] for each in resources if each["id"] not in named]
        yield from _about("unoffered_resources", "Discovery hides resources that no offer names", unoffered)
    untyped = [each["id"] for each in resources if not resource_type(each)]
    yield from _about("no_type", "text search does not find resources without an @type", untyped)
    nameless = [each["id"] for each in resources if is_nameless(each)]
    yield from _about("nameless_resources", "Discovery skips resources with no name or attributes", nameless)


def schema_violations(catalog: Json) -> list[str]:
    """Only those at the top; Discovery's schema goes deeper."""
    provider = catalog["provider"]
    violations = [f"unknown key {key}" for key in catalog.keys() - _CATALOG_KEYS]
    violations += [f"unknown key provider.{key}" for key in provider.keys() - _PROVIDER_KEYS]
    violations += [f"unknown key descriptor.{key}" for key in catalog["descriptor"].keys() - _DESCRIPTOR_KEYS]
    violations += [f"no provider.{key}" for key in ("id", "descriptor") if provider.get(key) is None]
    return violations


def _about(code: str, message: str, names: Sequence[str] | set[str]) -> Iterator[Fault]:
    if names:
        more = f" and {len(names) - 3} more" if len(names) > 3 else ""
        yield Fault(code, message, found=", ".join(sorted(names)[:3]) + more)
