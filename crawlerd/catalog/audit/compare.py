"""Compares search results with signed content, allowing for what Discovr changes in its replies.

Discovr drops nulls and keys outside the Beckn schema, passes numbers through float64, rewrites dates, and omits
whatever does not fit its model.
"""

import hashlib
from collections.abc import Collection
from typing import Any, NamedTuple

import orjson

from crawlerd.catalog.formats.jsonio import Json, Literal
from crawlerd.catalog.push.screening import as_names
from crawlerd.text import parse_time

_TEXTS = ("name", "code", "shortDesc", "longDesc", "thumbnailImage")
_MEDIA = ("docs", "mediaFile")
_RESHAPED = ("category", "rating", "provider")


class Summary(NamedTuple):
    """The parts of a resource that Discovr returns: its descriptor, and a hash of its attributes."""

    descriptor: Json
    attributes: bytes


def summarise(resource: Json) -> Summary:
    return Summary(_object(resource, "descriptor"), _digest(_object(resource, "resourceAttributes")))


def is_same_resource(signed: Summary, resource: Json) -> bool:
    shown = summarise(resource)
    return shown.attributes == signed.attributes and _is_same_descriptor(signed.descriptor, shown.descriptor)


def offer_digest(offer: Json) -> bytes:
    """Hashes an offer without its resource ids, some of which crawlerd may have held back."""
    return _digest({key: value for key, value in offer.items() if key != "resourceIds"})


def own_names(offer: Json, own_resources: Collection[str]) -> set[str]:
    names = offer.get("resourceIds")
    if not isinstance(names, list):
        return set()
    return {name for name in as_names(names) if name in own_resources}


def fits_model(resource: Json) -> bool:
    """False for a resource that a search may leave out silently."""
    parts = [resource.get(key) for key in ("descriptor", "resourceAttributes", *_RESHAPED)]
    if not all(isinstance(part, dict | None) for part in parts):
        return False
    descriptor, attributes = _object(resource, "descriptor"), _object(resource, "resourceAttributes")
    texts = [*map(descriptor.get, _TEXTS), attributes.get("@context"), attributes.get("@type")]
    if not all(isinstance(text, str | None) for text in texts):
        return False
    return all(_is_list_of_objects(descriptor.get(key) or []) for key in _MEDIA)


def changed_fields(signed: Json, shown: Json) -> list[str]:
    """The top-level fields that differ. A field that the reply lacks is ignored, since Discovr may drop it."""
    changed = []
    if "descriptor" in shown and not _is_same_descriptor(signed["descriptor"], _object(shown, "descriptor")):
        changed.append("descriptor")
    if "provider" in shown and not _is_same_provider(signed["provider"], _object(shown, "provider")):
        changed.append("provider")
    if not _is_part_of(
        _with_timestamps(_object(shown, "validity")), _with_timestamps(_object(signed, "validity"))
    ):
        changed.append("validity")
    for key in ("bppId", "bppUri"):
        if key in signed and not _is_part_of(shown.get(key), signed[key]):
            changed.append(key)
    return changed


def _is_same_provider(signed: Json, shown: Json) -> bool:
    if not _is_part_of(shown, signed):
        return False
    return _is_same_descriptor(_object(signed, "descriptor"), _object(shown, "descriptor"))


def _is_same_descriptor(signed: Json, shown: Json) -> bool:
    texts = [key for key in _TEXTS if signed.get(key) and isinstance(signed[key], str)]
    return all(key in shown for key in texts) and _is_part_of(shown, signed)


def _is_part_of(shown: Any, signed: Any) -> bool:
    """Whether every value in the reply was signed. A value whose type Discovr converted is not compared."""
    if shown in (None, "", [], {}):
        return True
    if signed is None:
        return False
    if isinstance(shown, dict) and isinstance(signed, dict):
        return all(_is_part_of(value, signed.get(key)) for key, value in shown.items())
    if isinstance(shown, list) and isinstance(signed, list):
        return len(shown) == len(signed) and all(map(_is_part_of, shown, signed))
    shown, signed = _normalised(shown), _normalised(signed)
    return type(shown) is not type(signed) or shown == signed


def _with_timestamps(validity: Json) -> Json:
    """Returns the validity with its dates as whole seconds, whatever their offset."""
    times = {key: parse_time(value) for key, value in validity.items()}
    return validity | {key: time.timestamp() // 1 for key, time in times.items() if time}


def _digest(value: object) -> bytes:
    text = orjson.dumps(_normalised(value), option=orjson.OPT_SORT_KEYS)
    return hashlib.blake2b(text, digest_size=16).digest()


def _normalised(value: Any) -> Any:
    """Returns the value without members that are null, and with every number as a float."""
    if isinstance(value, dict):
        return {key: _normalised(item) for key, item in value.items() if item is not None}
    if isinstance(value, list):
        return [_normalised(item) for item in value]
    if isinstance(value, Literal):
        return float(value.text) + 0.0  # adding zero turns -0 into 0
    if type(value) in (int, float):
        return value + 0.0
    return value


def _object(parent: Json, key: str) -> Json:
    value = parent.get(key)
    return value if isinstance(value, dict) else {}


def _is_list_of_objects(value: object) -> bool:
    return isinstance(value, list) and all(isinstance(each, dict) for each in value)
