"""SQLite tables in a temporary file, for what grows with a crawl and must not fill the memory."""

import sqlite3
import tempfile
import weakref
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import Any

from crawlerd.errors import CrawlerdError
from crawlerd.process import find_temporary_folder


class TemporaryTables:
    """The file is made at the first use, and has no name. One thread at a time may use it."""

    def __init__(self, schema: str) -> None:
        self._schema = schema

    @cached_property
    def _connection(self) -> sqlite3.Connection:
        find_temporary_folder()
        with tempfile.NamedTemporaryFile() as file:
            connection = sqlite3.connect(file.name, check_same_thread=False)
            weakref.finalize(self, connection.close)
            # The transaction never ends, so nothing is written until the tables outgrow SQLite's 2 MB cache.
            connection.executescript(
                f"PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; BEGIN; {self._schema}"
            )
        return connection

    def write(self, statement: str, rows: Iterable[Sequence[object]]) -> int:
        """Runs the statement for each row, and returns how many it changed."""
        with _explaining_failures():
            return self._connection.executemany(statement, rows).rowcount

    def read(self, query: str, *parameters: object) -> Iterator[Any]:
        with _explaining_failures():
            yield from self._connection.execute(query, parameters)


@contextmanager
def _explaining_failures() -> Iterator[None]:
    try:
        yield
    except sqlite3.OperationalError as error:
        raise CrawlerdError(f"cannot use a temporary file in {tempfile.gettempdir()}: {error}") from None
