"""A private copy of the state for a dry run. The copy is in temporary tables, so no change lasts."""

from collections.abc import Collection
from contextlib import AbstractContextManager
from typing import Any

from crawlerd.db import migrate
from crawlerd.db.database import Database, DatabaseUnavailable, Dsn, Session
from crawlerd.db.sql import Statements

SQL = Statements(__file__)
_TIMEOUT_SECONDS = 3600


class OnlyOneConnection(DatabaseUnavailable):
    pass


class _ScratchSession(Session):
    def execute(self, query: Any, params: Any = None, **options: Any) -> Any:
        return super().execute(query.replace("crawlerd.", "pg_temp."), params, **options)


class ScratchDatabase(Database):
    """One connection, on which every statement about the schema `crawlerd` reaches the copy instead."""

    session_class = _ScratchSession

    def __init__(self, real: Database, tables: Collection[str]) -> None:
        """Copies the rows of `tables`. The other tables start empty."""
        super().__init__(Dsn(real.dsn.direct or real.dsn.main), size=1, patience=_TIMEOUT_SECONDS)
        with real.direct() as session:
            pending = migrate.pending(session)
        if pending and pending != migrate.shipped():
            raise migrate.SchemaError(
                "a dry run needs a schema that is up to date; run `crawlerd migrate` first"
            )
        self.original = None if pending else real
        """The real database, unless it has no schema yet. Blobs are too large to copy, and are read from there."""
        self.transact(lambda session: _copy(session, () if pending else tables))

    def direct(self) -> AbstractContextManager[Session]:  # type: ignore[override]
        raise OnlyOneConnection("a second connection would not see the copy")


def _copy(session: Session, tables: Collection[str]) -> None:
    session.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")
    session.execute(migrate.current_schema(), prepare=False)
    for name, columns in session.rows(SQL["tables"], {"names": list(tables)}):
        session.execute(f"DELETE FROM pg_temp.{name}")  # the schema file inserts the first target
        # The quotes keep _ScratchSession from redirecting the real table's name to the copy.
        session.execute(f'INSERT INTO pg_temp.{name} ({columns}) SELECT {columns} FROM "crawlerd".{name}')
    session.rows(SQL["end_leases"])
