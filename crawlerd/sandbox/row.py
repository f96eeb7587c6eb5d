"""A row of Discovr's storage, and readers that are as lenient about pushed JSON as Discovr is."""

import itertools
import json
from dataclasses import dataclass, field
from typing import Any

Json = dict[str, Any]

_writes = itertools.count()


@dataclass(frozen=True)
class Row:
    """One resource with its offers, networks and its catalog's top-level fields. Discovr stores no catalogs."""

    resource: Json
    offers: dict[str, Json]
    networks: list[str]
    top: Json
    written: int = field(default_factory=lambda: next(_writes), init=False, compare=False)
    """The number of the write that made this row. Later writes, `replace` included, get higher numbers."""

    @property
    def kind(self) -> object:
        return member(self.resource, "resourceAttributes").get("@type")


def member(parent: Json, key: str) -> Json:
    """The object under a key, or an empty object if the value is anything else."""
    found = parent.get(key)
    return found if isinstance(found, dict) else {}


def as_text(value: object) -> str:
    """Reads an id as Discovr does, which accepts a number too."""
    if value is None:
        return ""
    return value if isinstance(value, str) else json.dumps(value)


def provider_of(catalog: Json) -> str:
    return as_text(member(catalog, "provider").get("id"))


def names_in(offer: Json) -> list[str]:
    """The resource ids that an offer names. An offer that names no resource is provider-wide."""
    names = offer.get("resourceIds")
    return [as_text(each) for each in names] if isinstance(names, list) else []


def is_stub(resource: Json) -> bool:
    """Discovr does not store a resource that has neither a name nor attributes."""
    name = member(resource, "descriptor").get("name")
    attributes = member(resource, "resourceAttributes").keys() - {"@type", "@context"}
    return not (isinstance(name, str) and name.strip()) and not attributes
