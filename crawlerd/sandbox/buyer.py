"""What a buyer's search makes of one catalog's rows."""

from collections.abc import Iterable, Mapping
from datetime import UTC, datetime
from typing import NamedTuple

from crawlerd.sandbox.row import Json, Row, member, provider_of


class SearchFailed(Exception):
    """The whole search fails, whoever's catalogs it would have found."""

    def __init__(self, status: int, cause: str) -> None:
        super().__init__(f"HTTP {status}: {cause}")
        self.status = status


class Listing(NamedTuple):
    """One catalog in a reply."""

    top: Json
    resources: dict[str, Json]
    offers: dict[str, Json]
    wide_offers: list[Json]


def is_found(row: Row, network: str | None) -> bool:
    """Whether a search with the default parameters, for active and valid catalogs, matches the row."""
    if network is not None and network not in row.networks:
        return False
    active = row.top.get("isActive")
    if not isinstance(active, bool | None):
        raise SearchFailed(500, f"isActive of {row.top['id']} is no boolean")
    return active is not False and _covers_now(member(row.top, "validity"))


def _covers_now(validity: Json) -> bool:
    now = datetime.now(UTC)
    return _time(validity.get("startDate"), now) <= now <= _time(validity.get("endDate"), now)


def _time(value: object, if_unreadable: datetime) -> datetime:
    try:
        parsed = datetime.fromisoformat(str(value))
    except ValueError:
        return if_unreadable
    return parsed if parsed.tzinfo else parsed.replace(tzinfo=UTC)


def listing(found: Iterable[Row], wide_offers: Mapping[str, list[Json]]) -> Listing | None:
    """None if nothing of the catalog is left to show. `wide_offers` are every catalog's, by provider id."""
    rows = [row for row in found if _fits_model(row.resource)]
    if not rows:
        return None
    offers: dict[str, Json] = {}
    for row in rows:
        if "|" in row.resource["id"]:
            raise SearchFailed(400, f"the id {row.resource['id']} holds a |")
        for offer_id, offer in row.offers.items():
            offers.setdefault(offer_id, offer)
    wide = wide_offers.get(provider_of(rows[0].top), [])
    if not offers and not wide:
        return None
    resources = {row.resource["id"]: row.resource for row in rows if row.offers or not offers}
    return Listing(rows[0].top, resources, offers, wide)


def _fits_model(resource: Json) -> bool:
    context = member(resource, "resourceAttributes").get("@context")
    return not isinstance(context, list) and not isinstance(resource.get("rating"), int | float)
