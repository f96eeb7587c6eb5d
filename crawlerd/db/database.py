"""Connections to Postgres. Temporary driver errors are raised as DatabaseUnavailable."""

import logging
import re
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any, Self, TypeVar

import orjson
import psycopg
from psycopg.conninfo import conninfo_to_dict
from psycopg.pq import TransactionStatus
from psycopg.rows import class_row, namedtuple_row
from psycopg.types.json import set_json_loads
from psycopg_pool import ConnectionPool, PoolTimeout

from crawlerd import readiness
from crawlerd.db.dsn import Dsn
from crawlerd.db.failures import LOST_A_RACE, DatabaseRefuses, DatabaseUnavailable, meaning
from crawlerd.readiness import NotReady

__all__ = ["Database", "DatabaseUnavailable", "Dsn", "Session"]

log = logging.getLogger(__name__)

T = TypeVar("T")
_NO_CONNECTION_LEFT = re.compile("too many c|connection slots")

_CANCEL_SECONDS = 1.0
_ASK_POOL_SECONDS = 2.0
_TRIES = 5
_KEEPS_DEADLOCKING = "the database kept cancelling a transaction to end a deadlock"
# Workers run only keyed lookups, on tables that go from empty to huge between two runs of ANALYZE.
# A plan cached while a table was small must still be right when it is not.
_KEYED_PLANS = (
    "SET enable_seqscan = off; SET enable_bitmapscan = off; SET enable_hashjoin = off;"
    " SET enable_mergejoin = off; SET plan_cache_mode = force_generic_plan"
)


class Session(psycopg.Connection[Any]):
    patience: float | None = None
    """The longest wait for a reply. TCP cannot tell when a proxy swallows packets but acknowledges them."""

    def wait(self, gen: Any, interval: float = 0.1, timeout: float | None = None) -> Any:
        if timeout is not None or self.patience is None:
            return super().wait(gen, interval, timeout)
        try:
            return super().wait(gen, interval, self.patience)
        except psycopg.OperationalError:
            # Any error but the timeout has ended the statement or the connection.
            if self.pgconn.transaction_status != TransactionStatus.ACTIVE:
                raise
        return self._cancel(gen, interval, self.patience)

    def _cancel(self, gen: Any, interval: float, waited: float) -> Any:
        """Cancels the statement. After only closing the socket, the backend would go on waiting for a lock."""
        message = f"the database is unavailable: no reply within {waited:g} s"
        try:
            self.cancel_safe(timeout=_CANCEL_SECONDS)
            return super().wait(gen, interval, _CANCEL_SECONDS)
        except psycopg.Error as error:
            if self.pgconn.transaction_status == TransactionStatus.ACTIVE:
                self.pgconn.finish()
            if self.closed:
                raise DatabaseUnavailable(message, waited) from None
            if isinstance(error, psycopg.errors.QueryCanceled):
                raise DatabaseRefuses(f"{message}; it is overloaded, or a lock is held", waited) from None
            raise

    @contextmanager
    def translating(self) -> Iterator[None]:
        """Turns the driver's errors into crawlerd's, and closes this session if it is read-only."""
        with _translated():
            try:
                yield
            except psycopg.errors.ReadOnlySqlTransaction:
                # The session would stay read-only after the database recovers. Closing it inside a
                # transaction makes a pooler drop its own connection too.
                with suppress(psycopg.Error):
                    self.execute("BEGIN", prepare=False)
                self.pgconn.finish()
                raise

    def transact(self, work: Callable[[Self], T]) -> T:
        """Runs `work` in one transaction, and again if Postgres chose it as a deadlock's victim."""
        for _ in range(_TRIES):
            with suppress(*LOST_A_RACE), self.transaction():
                return work(self)
        raise DatabaseUnavailable(_KEEPS_DEADLOCKING)

    def rows(self, statement: str, parameters: Mapping[str, object] | None = None) -> list[Any]:
        cursor = self.execute(statement, parameters, binary=True)
        return [] if cursor.rownumber is None else cursor.fetchall()

    def records(
        self, row: type[T], statement: str, parameters: Mapping[str, object] | None = None
    ) -> list[T]:
        cursor = self.execute(statement, parameters, binary=True)
        cursor.row_factory = class_row(row)
        return cursor.fetchall()


@contextmanager
def _translated() -> Iterator[None]:
    try:
        yield
    except psycopg.Error as error:
        if expected := meaning(error):
            raise expected from error
        raise


class Database:
    """A small pool. `patience` bounds every wait, and how long a frozen process keeps its locks."""

    session_class = Session

    def __init__(self, dsn: Dsn, size: int = 2, patience: float = 30, *, keyed: bool = False) -> None:
        self.dsn = dsn
        self._patience = patience
        self._idle_limit = f"idle_in_transaction_session_timeout = {int(min(patience / 2, 10) * 1000)}"
        self._keyed = keyed
        self._why_not_connected = ""
        self._pool = ConnectionPool(
            dsn.main,
            connection_class=self._pooled_class(),
            kwargs=self._options(dsn.main),
            configure=lambda session: self._configure(session, shared=bool(dsn.direct)),
            # A busy worker learns of a dead connection soon enough; others should not fail a request on one.
            check=None if keyed else ConnectionPool.check_connection,
            min_size=0,
            max_size=size,
            timeout=patience,
            reconnect_timeout=1,
            num_workers=1,
            open=False,  # Opening starts threads, which a process that forks must not have.
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._pool.close(timeout=0.5)

    def rows(self, statement: str, parameters: Mapping[str, object] | None = None) -> list[Any]:
        return self._run_one(lambda session: session.rows(statement, parameters))

    def records(
        self, row: type[T], statement: str, parameters: Mapping[str, object] | None = None
    ) -> list[T]:
        return self._run_one(lambda session: session.records(row, statement, parameters))

    def _run_one(self, run_statement: Callable[[Session], T]) -> T:
        """Runs one statement as its own transaction."""
        if self.dsn.direct:  # Behind a pooler, only a transaction can carry settings.
            return self.transact(run_statement)
        return self._with_session(run_statement)

    def transact(self, work: Callable[[Session], T]) -> T:
        def limited(session: Session) -> T:
            if self.dsn.direct:
                session.execute(f"SET LOCAL {self._idle_limit}; SET LOCAL jit = off")
            return work(session)

        return self._with_session(lambda session: session.transact(limited))

    @contextmanager
    def direct(self) -> Iterator[Session]:
        """A connection outside the pool and any pooler, for LISTEN, advisory locks and SET."""
        with self._connected() as session:
            self._configure(session)
            yield session

    @contextmanager
    def bare(self) -> Iterator[Session]:
        """A direct connection that sets and prepares nothing, and so leaves no trace behind a pooler."""
        with self._connected() as session:
            session.prepare_threshold = None
            self._configure(session, shared=True)
            yield session

    @contextmanager
    def _connected(self) -> Iterator[Session]:
        dsn = self.dsn.direct or self.dsn.main
        with _translated(), Session.connect(dsn, **self._options(dsn)) as session:
            yield session

    def wait_until_ready(self, seconds: float) -> None:
        deadline, has_said = time.monotonic() + seconds, False
        while True:
            try:
                with _translated(), Session.connect(self.dsn.main, **self._options(self.dsn.main)):
                    return
            except DatabaseUnavailable as error:
                refused = "FATAL" in str(error) and "the database system is" not in str(error)
                if refused or time.monotonic() > deadline:
                    raise
                if not has_said:
                    log.warning("waiting up to %g s for Postgres: %s", seconds, error)
                    has_said = True
                time.sleep(0.25)

    def _with_session(self, work: Callable[[Session], T]) -> T:
        for _ in range(_TRIES):
            try:
                with _translated():
                    session = self._borrow()
                try:
                    with session.translating():
                        return work(session)
                finally:
                    self._pool.putconn(session)
            except LOST_A_RACE:
                continue
        raise DatabaseUnavailable(_KEEPS_DEADLOCKING)

    def _borrow(self) -> Session:
        if self._pool.closed:
            self._pool.open()
        # The pool reconnects only when asked, so ask often: work then resumes as soon as Postgres does.
        deadline = time.monotonic() + self._patience
        while True:
            try:
                return self._pool.getconn(timeout=min(_ASK_POOL_SECONDS, self._patience))
            except PoolTimeout:
                if self._why_not_connected:
                    readiness.report(NotReady.DATABASE, _ASK_POOL_SECONDS + 1)
                if _NO_CONNECTION_LEFT.search(self._why_not_connected):
                    raise DatabaseRefuses(f"the database is unavailable: {self._why_not_connected}") from None
                if time.monotonic() >= deadline:
                    why = self._why_not_connected or f"no connection was free within {self._patience:g} s"
                    raise DatabaseUnavailable(f"the database is unavailable: {why}") from None

    def _pooled_class(self) -> type[Session]:
        """The pool connects on a thread of its own, and does not pass on why the server refused."""

        def note_refusal(why: str) -> None:
            self._why_not_connected = why

        class Pooled(self.session_class):  # type: ignore[name-defined,misc]
            @classmethod
            def connect(cls, *arguments: Any, **options: Any) -> Any:
                try:
                    session = super().connect(*arguments, **options)
                except psycopg.OperationalError as error:
                    note_refusal(" ".join(str(error).split()))
                    raise
                note_refusal("")
                return session

        return Pooled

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
        if shared:  # Behind a transaction pooler, SET would leak to other clients.
            session.isolation_level = psycopg.IsolationLevel.READ_COMMITTED
            return
        plans = _KEYED_PLANS if self._keyed else ""
        isolation = "default_transaction_isolation = 'read committed'"
        session.execute(f"SET {self._idle_limit}; SET {isolation}; SET jit = off; {plans}", prepare=False)
        # A backend then ends even if its process was killed during a wait. Not every server's system can do it.
        with suppress(psycopg.errors.InvalidParameterValue):
            session.execute("SET client_connection_check_interval = '1s'", prepare=False)
