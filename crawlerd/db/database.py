"""Connections to Postgres. Driver errors that mean "not now" leave here as DatabaseUnavailable."""

import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any, Self, TypeVar

import orjson
import psycopg
from psycopg.conninfo import conninfo_to_dict
from psycopg.rows import namedtuple_row
from psycopg.types.json import set_json_loads
from psycopg_pool import ConnectionPool

from crawlerd.errors import ConfigError, CrawlerdError

T = TypeVar("T")

_RETRY_AT_ONCE = (psycopg.errors.DeadlockDetected, psycopg.errors.SerializationFailure)
_TRIES = 5
_KEEPS_DEADLOCKING = "the database kept cancelling a transaction to end a deadlock"
_GONE = (
    psycopg.OperationalError,
    psycopg.errors.IdleInTransactionSessionTimeout,
    psycopg.errors.ReadOnlySqlTransaction,
)
# Workers run only keyed lookups, on tables that go from empty to huge between two runs of ANALYZE.
# A plan cached while a table was small must still be right when it is not.
_KEYED_PLANS = (
    "SET enable_seqscan = off; SET enable_bitmapscan = off; SET enable_hashjoin = off;"
    " SET enable_mergejoin = off; SET plan_cache_mode = force_generic_plan"
)


class DatabaseUnavailable(CrawlerdError):
    pass


@dataclass(frozen=True)
class Dsn:
    """Where the database is. `direct` goes round a transaction pooler, for LISTEN and the leader lock."""

    main: str = field(repr=False)
    direct: str = field(default="", repr=False)

    def __post_init__(self) -> None:
        for key, dsn in (("dbDsn", self.main), ("dbDirectDsn", self.direct)):
            try:
                conninfo_to_dict(dsn)
            except psycopg.Error:
                # The driver's message quotes the text, password and all.
                example = "postgres://user:password@host:5432/name (percent-encode the password)"
                raise ConfigError([f"{key}: not a Postgres connection string such as {example}"]) from None

    def __str__(self) -> str:
        parts = conninfo_to_dict(self.main)
        return " ".join(f"{key}={parts[key]}" for key in ("host", "port", "dbname", "user") if key in parts)


class Session(psycopg.Connection[Any]):
    patience: float | None = None
    """The longest wait for a reply. TCP cannot tell when a proxy swallows packets but acknowledges them."""

    def wait(self, gen: Any, interval: float = 0.1, timeout: float | None = None) -> Any:
        try:
            return super().wait(gen, interval, self.patience if timeout is None else timeout)
        except psycopg.errors._WaitTimeout:
            if timeout is not None:
                raise
            self.pgconn.finish()
            raise psycopg.OperationalError(f"no reply within {self.patience:g} s") from None

    def transact(self, work: Callable[[Self], T]) -> T:
        """Runs `work` in one transaction, and again if Postgres chose it as a deadlock's victim."""
        for _ in range(_TRIES):
            with suppress(*_RETRY_AT_ONCE), self.transaction():
                return work(self)
        raise DatabaseUnavailable(_KEEPS_DEADLOCKING)

    def rows(self, statement: str, parameters: Mapping[str, object] | None = None) -> list[Any]:
        cursor = self.execute(statement, parameters, binary=True)
        result = cursor.pgresult
        return cursor.fetchall() if result is not None and result.nfields else []


@contextmanager
def _translated() -> Iterator[None]:
    try:
        yield
    except _RETRY_AT_ONCE:
        raise
    except psycopg.errors.InsufficientPrivilege as error:
        raise CrawlerdError(f"the database refuses this role: {error.diag.message_primary}") from None
    except _GONE as error:
        raise DatabaseUnavailable(f"the database is unavailable: {' '.join(str(error).split())}") from error


class Database:
    """A small pool. `patience` bounds every wait, and how long a frozen process keeps its locks."""

    session_class = Session

    def __init__(self, dsn: Dsn, size: int = 2, patience: float = 30, *, keyed: bool = False) -> None:
        self.dsn = dsn
        self._patience = patience
        self._idle_limit = f"idle_in_transaction_session_timeout = {int(min(patience / 2, 10) * 1000)}"
        self._keyed = keyed
        self._pool = ConnectionPool(
            dsn.main,
            connection_class=self.session_class,
            kwargs=self._options(dsn.main),
            configure=lambda session: self._configure(session, shared=bool(dsn.direct)),
            # A busy worker learns of a dead connection soon enough; others should not fail a request on one.
            check=None if keyed else ConnectionPool.check_connection,
            min_size=0,
            max_size=size,
            timeout=patience,
            reconnect_timeout=1,
            num_workers=1,
            open=False,  # it starts threads, which a process that forks must not have
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._pool.close(timeout=0.5)

    def rows(self, statement: str, parameters: Mapping[str, object] | None = None) -> list[Any]:
        """One statement, as its own transaction."""
        return self._with_session(lambda session: session.rows(statement, parameters))

    def transact(self, work: Callable[[Session], T]) -> T:
        def limited(session: Session) -> T:
            if self.dsn.direct:
                session.execute(f"SET LOCAL {self._idle_limit}")
            return work(session)

        return self._with_session(lambda session: session.transact(limited))

    @contextmanager
    def direct(self) -> Iterator[Session]:
        """A connection of its own, on which session state lasts."""
        dsn = self.dsn.direct or self.dsn.main
        with _translated(), Session.connect(dsn, **self._options(dsn)) as session:
            self._configure(session)
            yield session

    def wait_until_ready(self, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        while True:
            try:
                with _translated(), Session.connect(self.dsn.main, **self._options(self.dsn.main)):
                    return
            except DatabaseUnavailable as error:
                refused = "FATAL" in str(error) and "the database system is" not in str(error)
                if refused or time.monotonic() > deadline:
                    raise
                time.sleep(0.25)

    def _with_session(self, work: Callable[[Session], T]) -> T:
        for _ in range(_TRIES):
            try:
                with _translated():
                    session = self._borrow()
                    try:
                        return work(session)
                    finally:
                        self._pool.putconn(session)
            except _RETRY_AT_ONCE:
                continue
        raise DatabaseUnavailable(_KEEPS_DEADLOCKING)

    def _borrow(self) -> Session:
        if self._pool.closed:
            self._pool.open()
        # The pool reconnects only when asked, so ask often: work then resumes as soon as Postgres does.
        deadline = time.monotonic() + self._patience
        while True:
            try:
                return self._pool.getconn(timeout=min(2, self._patience))
            except psycopg.OperationalError:
                if self._pool.closed or time.monotonic() >= deadline:
                    raise

    def _options(self, dsn: str) -> dict[str, Any]:
        defaults = {
            "application_name": "crawlerd",
            "connect_timeout": max(2, min(10, int(self._patience))),
            "keepalives_idle": 20,
            "tcp_user_timeout": int(self._patience * 1000),
        }
        given = conninfo_to_dict(dsn)
        return {key: value for key, value in defaults.items() if key not in given} | {
            "autocommit": True,
            "client_encoding": "utf8",
            "row_factory": namedtuple_row,
            "prepare_threshold": None if self.dsn.direct else 1,
        }

    def _configure(self, session: Session, *, shared: bool = False) -> None:
        session.patience = self._patience
        set_json_loads(orjson.loads, session)
        if shared:  # behind a transaction pooler, SET would leak to other clients
            return
        plans = _KEYED_PLANS if self._keyed else ""
        session.execute(f"SET {self._idle_limit}; SET jit = off; {plans}", prepare=False)
