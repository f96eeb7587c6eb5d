"""What the driver's errors mean. A failure of the database is never the fault of the job that met it."""

import psycopg
from psycopg import errors

from crawlerd.errors import CrawlerdError

LOST_A_RACE = (errors.DeadlockDetected, errors.SerializationFailure)
_TOO_LARGE_CLASS = "54"
_DISCONNECTIONS = ("08", "57P", "25P03", "25P04")
_NO_SCHEMA = (errors.UndefinedTable, errors.InvalidSchemaName)
_REFUSALS = (
    psycopg.OperationalError,
    errors.ReadOnlySqlTransaction,
    errors.DataCorrupted,
    errors.IndexCorrupted,
)


class DatabaseUnavailable(CrawlerdError):
    def __init__(self, message: str = "the database is unavailable", waited: float = 0.0) -> None:
        super().__init__(message)
        self.waited = waited
        """The seconds that it took to find out, which the next try may take too."""


class DatabaseRefuses(DatabaseUnavailable):
    """The server is up but does not do the work: it is read-only, full or locked, or the role lacks a right."""


def meaning(error: psycopg.Error) -> CrawlerdError | None:
    """Returns None for a bug, and for a transaction that should simply be run again."""
    # The primary message alone, since the details can quote a row.
    message = " ".join((error.diag.message_primary or str(error)).split())
    state = error.sqlstate or ""
    if isinstance(error, LOST_A_RACE):
        return None
    if state.startswith(_TOO_LARGE_CLASS):
        return CrawlerdError(f"a value is too large for the database: {message}")
    if state.startswith(_DISCONNECTIONS) or (not state and isinstance(error, psycopg.OperationalError)):
        return DatabaseUnavailable(f"the database is unavailable: {message}")
    if isinstance(error, errors.InsufficientPrivilege):
        return DatabaseRefuses(f"the database refuses this role: {message}")
    if isinstance(error, _NO_SCHEMA):
        return DatabaseRefuses(
            f"the database lacks a table: {message}. Restore it, or run `crawlerd migrate`."
        )
    if isinstance(error, _REFUSALS):
        return DatabaseRefuses(f"the database is unavailable: {message}")
    return None
