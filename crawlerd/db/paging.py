"""Reading a long list one page at a time, together with its length."""

from collections.abc import Mapping
from typing import Generic, NamedTuple, TypeVar

from crawlerd.db.sql import Queryable, Statements

T = TypeVar("T")


class Window(NamedTuple):
    limit: int
    offset: int = 0


class Slice(NamedTuple, Generic[T]):
    rows: list[T]
    total: int
    """The length of the whole list."""


class PagedStatement(Generic[T]):
    """The statements `NAME`, whose columns are the fields of `row_type`, and `NAME_total`, which counts."""

    def __init__(self, statements: Statements, name: str, row_type: type[T]) -> None:
        self._rows = statements[name]
        self._total = statements[f"{name}_total"]
        self._row_type = row_type

    def read(self, db: Queryable, parameters: Mapping[str, object], window: Window) -> Slice[T]:
        [(total,)] = db.rows(self._total, parameters)
        if total <= window.offset or not window.limit:
            return Slice([], total)
        rows = db.rows(self._rows, {**parameters, **window._asdict()})
        return Slice([self._row_type(**row._asdict()) for row in rows], total)
