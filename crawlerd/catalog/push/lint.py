"""Warnings that block nothing, mostly of content that Discovery acknowledges and then drops or hides."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime

from crawlerd.catalog.formats.content import LISTS, is_nameless, names_in_offers, resource_type
from crawlerd.catalog.formats.faults import Fault, about
from crawlerd.catalog.formats.index import Entry
from crawlerd.catalog.formats.jsonio import Json
from crawlerd.catalog.formats.limits import MAX_CHANGES_PER_ENTRY
from crawlerd.text import parse_time

MAX_SEARCHABLE_ID_BYTES = 511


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


def edit_warnings(excerpt: Json, now: datetime, *, names_resources: bool) -> Iterator[Fault]:
    """The warnings for an edit that fits a MERGE. `excerpt` holds only the edited items and those linked to them."""
    named = names_in_offers(excerpt) if names_resources else None
    yield from _resource_warnings(excerpt.get("resources", ()), named)
    yield from search_hazards(excerpt, now)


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
    with_pipe, long, with_array, with_numeric_rating, with_text_category, extending = [], [], [], [], [], []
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
        if isinstance(resource.get("category"), str):
            with_text_category.append(name)
        if "extends" in resource:
            extending.append(name)
    yield from about(
        "pipe_in_id", "resources with | in their id are left out, since searches fail on them", with_pipe
    )
    yield from about("long_id", "text search does not find resources with such long ids", long)
    yield from about(
        "context_array", "searches never return a resource whose @context is an array", with_array
    )
    yield from about(
        "numeric_rating", "searches never return a resource whose rating is a number", with_numeric_rating
    )
    yield from about(
        "category_as_text", "searches never return a resource whose category is text", with_text_category
    )
    directives = catalog.get("publishDirectives")
    if isinstance(directives, dict) and directives.get("resourceDirectives"):
        extending.append("publishDirectives.resourceDirectives")
    yield from about(
        "extends_ignored", "nothing copies a master's fields into a resource that extends it", extending
    )
    ended = [each["id"] for each in catalog.get("offers", ()) if "validity" in each and _has_ended(each, now)]
    yield from about("offers_ended", "these offers have ended, so buyers cannot take them", ended)
    if end := _has_ended(catalog, now):
        yield Fault(
            "validity_ended", "searches hide a catalog whose validity has ended", found=end.isoformat()
        )


def repeated_ids(signed: Json) -> Iterator[Fault]:
    """Takes a catalog as it was written, before all but the last item of each id were dropped."""
    for name in LISTS:
        counts = Counter(item["id"] for item in signed.get(name) or () if item)
        repeated = [each for each, count in counts.items() if count > 1]
        yield from about("repeated_id", f"of several {name} with one id, only the last is kept", repeated)


def for_type(warnings: Iterable[Fault], *, is_master: bool) -> list[Fault]:
    """A master holds resources for other catalogs to offer, so it needs no offers of its own."""
    return [
        each for each in warnings if not is_master or each.code not in ("no_offers", "unoffered_resources")
    ]


def _has_ended(item: Json, now: datetime) -> datetime | None:
    validity = item.get("validity")
    end = parse_time(validity.get("endDate")) if isinstance(validity, dict) else None
    return end if end and end < now else None
