"""What `crawlerd doctor`, a start and a readiness probe ask of the server. It changes nothing."""

from typing import NamedTuple

from crawlerd.db.database import Database, Session
from crawlerd.db.sql import Queryable, Statements
from crawlerd.errors import ConfigError

SQL = Statements(__file__)
_ROUNDS = 5


class ServerFacts(NamedTuple):
    clock: float
    is_standby: bool
    is_read_only: bool
    version: str
    max_connections: int
    may_create: bool
    has_onix_tables: bool


def facts(session: Session) -> ServerFacts:
    return session.records(ServerFacts, SQL["facts"])[0]


def require_writable(db: Queryable) -> None:
    """Raises DatabaseUnavailable if the queue is out of reach, read-only, locked or gone."""
    db.rows(SQL["write_nothing"])


def require_own_sessions(database: Database) -> None:
    """Refuses a direct DSN on which LISTEN, the leader's lock and prepared statements would not last."""
    if not _shares_sessions(database):
        return
    if database.dsn.direct:
        raise ConfigError(
            ["dbDirectDsn: it leads to a pooler in transaction mode; point it at Postgres itself"]
        )
    raise ConfigError(["dbDsn: it leads to a pooler in transaction mode; set dbDirectDsn to Postgres itself"])


def _shares_sessions(database: Database) -> bool:
    """A pooler in session mode is fine: it keeps each client on a backend of its own."""
    with database.bare() as first:
        backend = _backend(first)
        if backend == first.info.backend_pid:  # a pooler makes up the id that it tells its client
            return False
        with database.bare() as second:
            for _ in range(_ROUNDS):
                if _backend(first) != backend or _backend(second) == backend:
                    return True
    return False


def _backend(session: Session) -> int:
    return int(session.rows(SQL["backend"])[0].pid)
