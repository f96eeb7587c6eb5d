"""Deletes what has expired. The leader collects the rows, and a job for each location deletes the objects."""

import logging
from functools import partial

from crawlerd.backoff import backoff
from crawlerd.blobs.locations import store_at
from crawlerd.blobs.objects import BucketUnavailable
from crawlerd.config.settings import Settings
from crawlerd.db import queue
from crawlerd.db.database import Database, Session
from crawlerd.db.leadership import PRUNE_BATCH, Chore, prune_every
from crawlerd.db.queue import DONE, Job, JobKind, Lease, Verdict
from crawlerd.db.sql import Queryable, Statements

log = logging.getLogger(__name__)

SQL = Statements(__file__)
DELETE = "delete_objects"
_OBJECTS_PER_TURN = 256
_LONGEST_RETRY_SECONDS = 600


def chores(settings: Settings) -> list[Chore]:
    every = prune_every(settings.history_seconds)
    return [Chore("blobs.collect", every, collect), Chore("blobs.schedule", every, _schedule)]


def job_kinds(database: Database) -> list[JobKind]:
    return [JobKind(DELETE, partial(_run, database))]


def expire(session: Session) -> None:
    """Does the work of the chores and the job to its end, for a command that may have no daemon beside it."""
    while collect(session):
        continue
    for location in _due_locations(session):
        try:
            while _delete_some(session, location):
                continue
        except BucketUnavailable as error:
            log.warning("expired bodies will be deleted later: %s", error)


def collect(db: Queryable) -> bool:
    """Deletes a batch of the blobs that nothing holds or keeps. Returns whether there may be more."""
    return bool(db.rows(SQL["collect"], {"limit": PRUNE_BATCH})[0].count == PRUNE_BATCH)


def _due_locations(db: Queryable) -> list[str]:
    return [row.location for row in db.rows(SQL["due_locations"])]


def _schedule(db: Queryable) -> None:
    queue.ensure(db, DELETE, (Job(location, location) for location in _due_locations(db)))


def _run(database: Database, lease: Lease) -> None:
    try:
        verdict = Verdict("later") if _delete_some(database, lease.key) else DONE
    except BucketUnavailable as error:
        log.warning("expired bodies will be deleted later: %s", error)
        verdict = Verdict("retry", backoff(lease.attempts + 1, 1, _LONGEST_RETRY_SECONDS))
    queue.settle(database, [(lease, verdict)])


def _delete_some(db: Queryable, location: str) -> bool:
    """Returns whether there may be more. It needs no lease, since a condemned object is never used again."""
    rows = db.rows(SQL["condemn"], {"location": location, "limit": _OBJECTS_PER_TURN})
    names = [row.name for row in rows]
    if names:
        store_at(location).delete(names)
        db.rows(SQL["forget"], {"names": names})
    return len(names) == _OBJECTS_PER_TURN
