"""Validates a catalog against a JSON Schema, and says what is wrong in a seller's terms."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import jsonschema_rs
import orjson

from crawlerd.catalog.formats.content import LISTS
from crawlerd.catalog.formats.faults import Fault
from crawlerd.catalog.formats.jsonio import Json, dump
from crawlerd.text import printable, some_of


class Violation(NamedTuple):
    key: str
    """The top-level key that it is under. It is empty if the catalog as a whole is at fault."""
    item: str | None
    """The id of the resource or offer that it is in."""
    path: str
    """Within the item or else the catalog. An array's index is written as `[]`."""
    expected: str
    found: str


def _refuse_to_fetch(uri: str) -> Any:
    raise ValueError(f"{uri} is in another file, and nothing is fetched")


class Schema:
    def __init__(self, schema: Json) -> None:
        """Raises ValueError for a schema that cannot be used."""
        self._validator = jsonschema_rs.Draft202012Validator(
            schema, validate_formats=False, retriever=_refuse_to_fetch
        )

    def violations(self, catalog: Json) -> list[Violation]:
        try:
            if self._validator.is_valid(catalog):
                return []
            errors = list(self._validator.iter_errors(catalog))
        except ValueError:  # The validator does not know the class that holds integers of over 64 bits.
            errors = list(self._validator.iter_errors(orjson.loads(dump(catalog))))
        return [violation for error in errors for violation in _violations(catalog, error)]


def _violations(catalog: Json, error: Any) -> Iterator[Violation]:
    path, kind = list(error.instance_path), error.kind
    if kind.name == "additionalProperties":
        for key in kind.unexpected:
            yield _violation(catalog, [*path, key], "no such key")
    elif kind.name == "required":
        yield _violation(catalog, [*path, kind.property], "a value")
    elif kind.name == "type":
        yield _violation(catalog, path, f"the type {' or '.join(kind.types)}")
    elif kind.name == "enum":
        yield _violation(catalog, path, f"one of {', '.join(map(str, kind.options))}")
    elif kind.name == "anyOf":
        choices = (
            " and ".join(getattr(each.kind, "property", "another form") for each in errors)
            for errors in kind.context
        )
        yield _violation(catalog, path, " or ".join(choices))
    else:
        yield _violation(catalog, path, f"a value that keeps the schema's rule {kind.name}")


def _violation(catalog: Json, path: Sequence[str | int], expected: str) -> Violation:
    found: Any = catalog
    try:
        for step in path:
            found = found[int(step) if isinstance(found, list) else str(step)]
        shown = printable(dump(found)[:200].decode(errors="ignore"), 50) if path else "none of these"
    except KeyError:
        shown = "nothing"
    key, item = str(path[0]) if path else "", None
    if key in LISTS and len(path) > 1:
        item, path = catalog[key][path[1]]["id"], path[2:]
    text = "".join("[]" if isinstance(step, int) else f".{step}" for step in path).removeprefix(".")
    return Violation(key, item, text, expected, shown)


def faults_by_kind(violations: Sequence[Violation]) -> list[Fault]:
    """One fault for each path and rule that is broken, which names the first few items."""
    kinds = defaultdict(list)
    for each in violations:
        where = f"{each.key}[].{each.path}".removesuffix(".") if each.item else each.path or "the catalog"
        kinds[where, each.expected].append(f"{each.item}: {each.found}" if each.item else each.found)
    return [
        Fault("schema_violation", f"{where} breaks the schema", expected=expected, found=some_of(found))
        for (where, expected), found in kinds.items()
    ]


def summary(violations: Sequence[Violation], code: str = "schema_violation") -> Fault:
    """One fault for all of them, since a seller's feedback has one row for each code."""
    first, *others = faults_by_kind(violations)
    more = "".join(f"; {each.message}: expected {each.expected}, found {each.found}" for each in others[:10])
    return Fault(code, first.message + more, expected=first.expected, found=first.found)
