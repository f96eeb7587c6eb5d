"""Named statements from `.sql` files, and the forms in which values reach them."""

import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, Protocol, TypeVar

import orjson

_NAME = re.compile(r"^-- name: (\w+)\n", re.MULTILINE)
_INCLUDE = re.compile(r"\{(\w+)\}")
_ESCAPE = "\ufdd0"  # a noncharacter, so ordinary ids are stored as they are

Row = TypeVar("Row")


class Queryable(Protocol):
    """A Database, or a Session inside a transaction."""

    def rows(self, statement: str, parameters: Mapping[str, object] | None = None) -> list[Any]:
        """Runs a statement for its effect, its number of rows, or a column or two that are read on the spot."""

    def records(
        self, row: type[Row], statement: str, parameters: Mapping[str, object] | None = None
    ) -> list[Row]:
        """Runs a query, and makes a `row` of each result. The columns' names must be that class's fields."""

    def transact(self, work: Callable[["Queryable"], Row]) -> Row:
        """Runs `work` in a transaction of its own, or as part of the one that is open."""


class Statements:
    """The statements in the `.sql` file beside a module. `{name}` includes an earlier one, or one of `shared`."""

    def __init__(self, module_file: str, *shared: "Statements") -> None:
        parts = _NAME.split(Path(module_file).with_suffix(".sql").read_text(encoding="utf-8"))
        self.by_name: dict[str, str] = {}
        for other in shared:
            self.by_name |= other.by_name
        for name, text in zip(parts[1::2], parts[2::2], strict=True):
            bare = "\n".join(line for line in text.splitlines() if not line.lstrip().startswith("--"))
            self.by_name[name] = _INCLUDE.sub(lambda found: self[found[1]], bare.strip().rstrip(";"))

    def __getitem__(self, name: str) -> str:
        return self.by_name[name]


def as_json(value: object) -> str:
    """A batch travels as one JSON parameter, which is far cheaper to encode than an array per column."""
    return orjson.dumps(value).decode()


def to_column(identifier: str) -> str:
    """Postgres text cannot hold NUL, and a publisher's id can. `from_column` undoes this exactly."""
    return identifier.replace(_ESCAPE, f"{_ESCAPE}1").replace("\0", f"{_ESCAPE}0")


def from_column(stored: str) -> str:
    return stored.replace(f"{_ESCAPE}0", "\0").replace(f"{_ESCAPE}1", _ESCAPE)
