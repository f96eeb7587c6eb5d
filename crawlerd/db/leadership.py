"""The leader's lock, the due times of its chores, and the list of nodes."""

import socket
from collections.abc import Callable, Collection
from typing import Any, NamedTuple

from crawlerd import __version__
from crawlerd.db.database import Session
from crawlerd.db.sql import Queryable, Statements

SQL = Statements(__file__)
SILENCE_SECONDS = 5
"""A leader that says nothing for this long loses its connection, and with it the lock."""
PRUNE_BATCH = 2000


class Chore(NamedTuple):
    """Short, idempotent SQL. With `every` 0 it runs at each tick. It returns True if it has more to do."""

    name: str
    every: float
    run: Callable[[Session], object]


def prune_every(history_seconds: float) -> float:
    return min(60.0, history_seconds / 4)


def stand(session: Session) -> None:
    session.execute(f"SET idle_session_timeout = '{SILENCE_SECONDS}s'")
    session.execute(f"SET idle_in_transaction_session_timeout = '{SILENCE_SECONDS}s'")


def try_to_lead(session: Session, duty: str) -> bool:
    return bool(session.rows(SQL["lead"], {"duty": duty})[0].won)


def run_if_due(session: Session, chore: Chore) -> None:
    about = {"name": chore.name, "every": float(chore.every)}

    def run(db: Session) -> None:
        if (not chore.every or db.rows(SQL["claim_chore"], about)) and chore.run(db) is True:
            db.rows(SQL["keep_due"], about)

    session.transact(run)


def report(db: Queryable, node_id: str, fetchers: int, leads: Collection[str]) -> None:
    about = {"id": node_id, "host": socket.gethostname(), "version": __version__, "fetchers": fetchers}
    db.rows(SQL["report"], {**about, "leads": sorted(leads)})


def leave(db: Queryable, node_id: str) -> None:
    db.rows(SQL["leave"], {"id": node_id})


def nodes(db: Queryable) -> list[Any]:
    return db.rows(SQL["nodes"])
