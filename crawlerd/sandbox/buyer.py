"""Which of a catalog's stored rows and offers a buyer's search returns."""

from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from typing import NamedTuple

from crawlerd.sandbox.row import Json, Row, member, names_in, provider_of


class SearchFailed(Exception):
    """Fails the whole search, so that no seller's catalogs are returned."""

    def __init__(self, status: int, cause: str, code: str | None = None) -> None:
        super().__init__(f"HTTP {status}: {cause}")
        self.status = status
        self.code = code or ("SCH_SCHEMA_VALIDATION_FAILED" if status == 400 else "NET_INTERNAL_ERROR")


class Listing(NamedTuple):
    """One catalog in a search's reply."""

    top: Json
    resources: dict[str, Json]
    offers: dict[str, Json]
    wide_offers: list[Json]


def is_found(row: Row, network: str | None, *, active: bool = True, valid: bool = True) -> bool:
    """Whether a search with these parameters matches the row. `active` and `valid` cannot ask for both."""
    if network is not None and network not in row.networks:
        return False
    flag = row.top.get("isActive")
    if not isinstance(flag, bool | None):
        raise SearchFailed(500, f"isActive of {row.top['id']} is no boolean")
    return (flag is not False) == active and _covers_now(member(row.top, "validity")) == valid


def _covers_now(validity: Json) -> bool:
    now = datetime.now(UTC)
    return _time(validity.get("startDate"), now) <= now <= _time(validity.get("endDate"), now)


def _time(value: object, if_unreadable: datetime) -> datetime:
    try:
        parsed = datetime.fromisoformat(str(value))
    except ValueError:
        return if_unreadable
    return parsed if parsed.tzinfo else parsed.replace(tzinfo=UTC)


def listing(
    found: Sequence[Row], wide_offers: Mapping[str, list[Json]], *, keeps_offerless: bool = False
) -> Listing | None:
    """Groups one catalog's matching rows, or returns None if the search would show nothing of them.

    `wide_offers` holds the provider-wide offers of all catalogs, by provider id.
    """
    rows = [row for row in found if _fits_model(row.resource)]
    if not rows:
        return None
    offers = _offers_of(rows)
    top = found[0].top
    wide = wide_offers.get(provider_of(top), [])
    if not offers and not wide and not keeps_offerless:
        return None
    return Listing(top, _offered_resources(rows, offers), offers, wide)


def _offers_of(rows: Sequence[Row]) -> dict[str, Json]:
    offers: dict[str, Json] = {}
    for row in rows:
        if "|" in row.resource["id"]:
            raise SearchFailed(400, f"the id {row.resource['id']} holds a |")
        for offer_id, offer in row.offers.items():
            offers.setdefault(offer_id, offer)
    return offers


def _offered_resources(rows: Sequence[Row], offers: dict[str, Json]) -> dict[str, Json]:
    """If any resource has an offer, the resources without an offer are left out."""
    resources = {row.resource["id"]: row.resource for row in rows}
    if not offers:
        return resources
    named = {name for offer in offers.values() for name in names_in(offer)}
    return {name: resource for name, resource in resources.items() if name in named}


def _fits_model(resource: Json) -> bool:
    objects = [resource.get(key) for key in ("descriptor", "resourceAttributes", "rating")]
    context = member(resource, "resourceAttributes").get("@context")
    return all(isinstance(each, dict | None) for each in objects) and not isinstance(context, list | dict)
