"""The leader's part in catalog sync: queue what is due, sweep what is parked, prune what is old."""

from functools import partial
from typing import Any

from crawlerd.catalog.rules.faults import Fault
from crawlerd.catalog.store import (
    KINDS,
    LIST,
    POLL,
    SYNC,
    audits,
    deliveries,
    feedback,
    fleet,
    indexes,
    takedowns,
    triggers,
)
from crawlerd.catalog.store import prune as pruning
from crawlerd.catalog.store.feedback import Note
from crawlerd.config.settings import Settings
from crawlerd.db import queue
from crawlerd.db.leadership import PRUNE_BATCH, Chore, prune_every
from crawlerd.db.queue import Job
from crawlerd.db.sql import Queryable, Statements, from_column

SQL = Statements(__file__, indexes.SQL)
_BATCH = {"limit": PRUNE_BATCH}


def chores(settings: Settings) -> list[Chore]:
    return [
        Chore("catalog.follow_newest", 0, partial(fleet.follow_newest, settings=settings)),
        Chore("catalog.schedule", 0, partial(schedule, settings=settings)),
        Chore("catalog.audit", 0, partial(audits.schedule, is_on=bool(settings.discovery_read_url))),
        *housekeeping(settings),
    ]


def housekeeping(settings: Settings) -> list[Chore]:
    """The chores that one pass does too, since there may be no daemon to do them."""
    archive_every = max(1.0, prune_every(settings.archive_seconds))
    return [
        Chore("catalog.follow_up", 0, partial(follow_up, settings=settings)),
        Chore("catalog.sweep", settings.park_sweep_interval_seconds, partial(sweep, settings=settings)),
        Chore("catalog.masters", settings.index_interval_seconds, warn_of_absent_masters),
        Chore("catalog.archive", archive_every, partial(prune_archive, settings=settings)),
        Chore("catalog.prune", prune_every(settings.history_seconds), partial(prune, settings=settings)),
    ]


def schedule(db: Queryable, settings: Settings) -> None:
    """Job rows come before the others, as they do in the jobs' own transactions; otherwise the two deadlock."""
    networks, due = db.rows(SQL["due_networks"], {"all": False}), db.rows(SQL["due_indexes"], _BATCH)
    queue.ensure(db, LIST, (Job(row.id, row.id) for row in networks))
    queue.ensure(db, POLL, (Job(row.id, row.owner) for row in due if row.matters))
    _put_off(db, "put_off_networks", networks, settings)
    _put_off(db, "put_off_indexes", due, settings)


def queue_everything(db: Queryable, settings: Settings) -> None:
    """Starts one pass: every network and index, and every catalog that waits in backoff."""
    networks = db.rows(SQL["due_networks"], {"all": True})
    queue.enqueue(db, LIST, (Job(row.id, row.id) for row in networks))
    queue.enqueue(db, POLL, (Job(*row) for row in db.rows(SQL["all_indexes"])))
    for kind in KINDS:
        queue.hurry(db, kind)
    _put_off(db, "put_off_networks", networks, settings)


def _put_off(db: Queryable, statement: str, rows: list[Any], settings: Settings) -> None:
    if rows:
        db.rows(
            SQL[statement],
            {"ids": [row.id for row in rows], "interval": float(settings.index_interval_seconds)},
        )


def follow_up(db: Queryable, settings: Settings) -> None:
    """Queues the catalogs that have been missing or stale for too long, and the confirming pushes that are due."""
    deliveries.doubt_unconfirmed(db, PRUNE_BATCH)
    if settings.hide_missing_after_seconds:
        lapsed = db.rows(SQL["lapse"], {"after": float(settings.hide_missing_after_seconds), **_BATCH})
        queue.enqueue(db, SYNC, (Job(*row) for row in lapsed))
    _mark_stale(db, settings)
    triggers.close_finished(db)


def _mark_stale(db: Queryable, settings: Settings) -> None:
    """Works both ways, so that catalogs also return when the setting is raised or turned off."""
    limit = {"after": float(settings.max_stale_seconds)}
    ids = [row.id for row in db.rows(SQL["wrongly_marked"], limit | _BATCH)]
    if ids:
        queue.enqueue(db, SYNC, indexes.catalogs_of(db, ids))
        db.rows(SQL["mark_stale"], {"ids": ids, **limit})


def sweep(db: Queryable, settings: Settings) -> None:
    queue.sweep(db, settings.park_older_than_seconds, settings.park_limit)
    limits = {"older_than": float(settings.park_older_than_seconds), "park_limit": settings.park_limit}
    queue.enqueue(db, POLL, (Job(*row) for row in db.rows(SQL["sweep_refused"], limits)))


def warn_of_absent_masters(db: Queryable) -> None:
    message = "a MASTER catalog that it extends is not in Discovery"
    notes = (
        Note(
            row.node_id,
            from_column(row.catalog_id),
            Fault("master_not_synced", message, expected=from_column(row.master)),
        )
        for row in db.rows(SQL["absent_masters"])
    )
    feedback.record(db, notes)


def prune(db: Queryable, settings: Settings) -> bool:
    """Returns whether there is more to prune."""
    seconds = float(settings.history_seconds)
    triggers.prune(db, seconds)
    for index_id, row_ids in db.rows(SQL["prune_indexes"], _BATCH):
        indexes.unlist(db, index_id, row_ids)
    db.rows(SQL["prune_networks"])
    db.rows(SQL["prune_keys"])
    has_more_events = pruning.journal(db, max(seconds, settings.archive_seconds))
    deleted = (feedback.prune(db, seconds), takedowns.prune(db, PRUNE_BATCH))
    return has_more_events or PRUNE_BATCH in deleted


def prune_archive(db: Queryable, settings: Settings) -> bool:
    """Returns whether there is more to prune."""
    return pruning.revisions(db, settings.archive_seconds)
