"""What the Postgres store and frontier share: a migrated database, and being closed."""

from collections.abc import Mapping
from typing import Any, Self

from crawlerd.db.database import Database, Dsn
from crawlerd.db.migrate import migrate
from crawlerd.site.store import Closed


class Connected:
    def __init__(self, dsn: str | Database) -> None:
        """Connects, and creates or upgrades the tables in the schema `crawlerd`."""
        self._owns_database = isinstance(dsn, str)
        self._closed = False
        self._database = Database(Dsn(dsn), size=4) if isinstance(dsn, str) else dsn
        if self._owns_database:
            migrate(self._database)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._closed = True
        if self._owns_database:
            self._database.close()

    def _open(self) -> Database:
        if self._closed:
            raise Closed(f"the {type(self).__name__} is closed")
        return self._database

    def _rows(self, statement: str, parameters: Mapping[str, object] | None = None) -> list[Any]:
        return self._open().rows(statement, parameters)
