"""The unit of Discovr's storage, and how loosely it reads what is pushed."""

import itertools
import json
from dataclasses import dataclass, field
from typing import Any

Json = dict[str, Any]

_writes = itertools.count()


@dataclass(frozen=True)
class Row:
    """There is no catalog record: each resource carries its offers, networks and top-level fields."""

    resource: Json
    offers: dict[str, Json]
    networks: list[str]
    top: Json
    written: int = field(default_factory=lambda: next(_writes), init=False, compare=False)
    """Higher for a later write. `replace` makes a new one."""

    @property
    def kind(self) -> object:
        return member(self.resource, "resourceAttributes").get("@type")


def member(parent: Json, key: str) -> Json:
    """The object under a key. Anything else reads as an empty one."""
    found = parent.get(key)
    return found if isinstance(found, dict) else {}


def as_text(value: object) -> str:
    """Discovr reads a number as an id too."""
    if value is None:
        return ""
    return value if isinstance(value, str) else json.dumps(value)


def provider_of(catalog: Json) -> str:
    return as_text(member(catalog, "provider").get("id"))


def names_in(offer: Json) -> list[str]:
    """An offer with none is provider-wide."""
    names = offer.get("resourceIds")
    return [as_text(each) for each in names] if isinstance(names, list) else []


def is_stub(resource: Json) -> bool:
    name = member(resource, "descriptor").get("name")
    attributes = member(resource, "resourceAttributes").keys() - {"@type", "@context"}
    return not (isinstance(name, str) and name.strip()) and not attributes
