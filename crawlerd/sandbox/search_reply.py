"""A catalog as a search returns it. Discovr drops or reshapes whatever does not fit its fixed model."""

from collections.abc import Set
from datetime import UTC
from decimal import Decimal
from typing import Any

from crawlerd.sandbox.buyer import Listing
from crawlerd.sandbox.row import Json
from crawlerd.sandbox.schema import DESCRIPTOR_KEYS, PROVIDER_KEYS
from crawlerd.sandbox.search_request import read_time


def catalog(listing: Listing) -> Any:
    top = listing.top
    fields = {key: top[key] for key in ("bppId", "bppUri") if isinstance(top.get(key), str)}
    fields |= {
        "id": top["id"],
        "descriptor": _only(top.get("descriptor"), DESCRIPTOR_KEYS),
        "provider": _provider(top.get("provider")),
        "validity": _validity(top.get("validity")),
        "isActive": top.get("isActive"),
        "resources": [_resource(each) for each in listing.resources.values()],
        "offers": [*listing.offers.values(), *listing.wide_offers],
    }
    return _rewritten(fields)


def _only(value: object, keys: Set[str]) -> Json | None:
    if not isinstance(value, dict):
        return None
    return {key: each for key, each in value.items() if key in keys}


def _provider(value: object) -> Json | None:
    provider = _only(value, PROVIDER_KEYS)
    if provider is None:
        return None
    return provider | {"descriptor": _only(provider.get("descriptor"), DESCRIPTOR_KEYS)}


def _resource(resource: Json) -> Json:
    return {
        "id": resource["id"],
        "descriptor": _only(resource.get("descriptor"), DESCRIPTOR_KEYS),
        "resourceAttributes": resource.get("resourceAttributes"),
        "provider": _provider(resource.get("provider")),
        # Discovr reshapes `category` and `rating`. These keys approximate its model.
        "category": _only(resource.get("category"), {"codeValue", "name", "description"}),
        "rating": _only(resource.get("rating"), {"ratingValue", "ratingCount"}),
    }


def _validity(value: object) -> Json | None:
    """Discovr drops the whole field if either date is not RFC 3339."""
    validity = _only(value, {"startDate", "endDate", "startTime", "endTime"})
    if validity is None:
        return None
    for key in ("startDate", "endDate"):
        if validity.get(key) is None:
            continue
        moment = read_time(validity[key])
        if moment is None:
            return None
        try:
            validity[key] = moment.astimezone(UTC).isoformat().replace("+00:00", "Z")
        except OverflowError:
            return None
    return validity


def _rewritten(value: Any) -> Any:
    """Drops null members, and writes whole floats as integers."""
    if isinstance(value, dict):
        return {key: _rewritten(each) for key, each in value.items() if each is not None}
    if isinstance(value, list):
        return [_rewritten(each) for each in value]
    if isinstance(value, float) and value.is_integer():
        return int(Decimal(repr(value)))
    return value
