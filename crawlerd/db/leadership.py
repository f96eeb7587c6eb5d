"""The leader's lock, the due times of its chores, and the list of nodes."""

import logging
import socket
import time
from collections.abc import Callable, Collection, Iterable
from datetime import datetime
from typing import NamedTuple

from crawlerd import __version__
from crawlerd.db.database import Session
from crawlerd.db.failures import DatabaseRefuses
from crawlerd.db.sql import Queryable, Statements
from crawlerd.errors import CrawlerdError

log = logging.getLogger(__name__)

SQL = Statements(__file__)
IDLE_SECONDS = 5
"""Postgres closes the connection of a leader that is idle for this long, which releases its lock."""
LOCK_WAIT_SECONDS = 2
"""A chore that waits this long for a lock is cancelled, so that the next chore can run."""
PRUNE_BATCH = 2000
CLOCK_CHECK_SECONDS = 2.0
_ASK_AGAIN_SECONDS = 0.1


class Chore(NamedTuple):
    """Short, idempotent SQL. With `every` 0 it runs at each tick. It returns True if it has more to do."""

    name: str
    every: float
    run: Callable[[Session], object]


class Member(NamedTuple):
    """What a node says of itself in every report. `config` is JSON that catalog sync defines."""

    id: str
    fetchers: int
    config: str | None


class Node(NamedTuple):
    """A node as it last reported."""

    id: str
    host: str
    version: str
    fetchers: int
    leads: list[str]
    config: str | None
    seen_at: datetime
    alive: bool


class Heartbeat(NamedTuple):
    id: str
    host: str
    version: str
    seen_at: datetime


def prune_every(history_seconds: float) -> float:
    return min(60.0, history_seconds / 4)


def set_timeouts(session: Session) -> None:
    session.execute(f"SET idle_session_timeout = '{IDLE_SECONDS}s'")
    session.execute(f"SET idle_in_transaction_session_timeout = '{IDLE_SECONDS}s'")
    session.execute(f"SET lock_timeout = '{LOCK_WAIT_SECONDS}s'")


def try_to_lead(session: Session, duty: str) -> bool:
    return bool(session.rows(SQL["lead"], {"duty": duty})[0].won)


def run_if_due(session: Session, chore: Chore) -> bool:
    """Runs one batch of a chore if it is due. Returns whether the chore has more to do."""
    about = {"name": chore.name, "every": float(chore.every)}

    def run(db: Session) -> bool:
        if chore.every and not db.rows(SQL["claim_chore"], about):
            return False
        has_more = chore.run(db) is True
        if has_more:
            db.rows(SQL["keep_due"], about)
        return has_more

    with session.translating():
        return session.transact(run)


def run_to_end(session: Session, chores: Iterable[Chore]) -> None:
    """Does the chores that are due, for a command that may have no daemon beside it."""
    for chore in chores:
        try:
            while run_if_due(session, chore):
                continue
        except DatabaseRefuses as error:
            if session.closed:
                raise
            log.error("the chore %s failed: %s", chore.name, error)


def report(db: Queryable, member: Member, leads: Collection[str]) -> None:
    about = {"host": socket.gethostname(), "version": __version__, "leads": sorted(leads)}
    db.rows(SQL["report"], member._asdict() | about)


def leave(db: Queryable, node_id: str) -> None:
    db.rows(SQL["leave"], {"id": node_id})


def nodes(db: Queryable) -> list[Node]:
    """Returns as many nodes as a page can show, the live ones first."""
    return [Node(**row._asdict()) for row in db.rows(SQL["nodes"])]


def running(db: Queryable, ids: Collection[str] | None = None) -> Heartbeat | None:
    """Returns a running node, of all or of these. It waits for a heartbeat, since a killed node looks alive."""
    about = {"ids": None if ids is None else list(ids)}
    first = alive = db.records(Heartbeat, SQL["heartbeats"], about)
    while alive:
        if new := set(alive) - set(first):
            return min(new)
        time.sleep(_ASK_AGAIN_SECONDS)
        alive = db.records(Heartbeat, SQL["heartbeats"], about)
    return None


def require_no_node(db: Queryable, advice: str) -> None:
    """Works on the schema of every release, and on none."""
    if db.rows(SQL["has_table"]) and (node := running(db)):
        raise CrawlerdError(
            f"nothing was changed, because crawlerd {node.version} is running on {node.host}. {advice}"
        )
