"""The leader's periodic tasks for catalog sync: queue due polls, retry parked jobs, and prune old rows."""

from datetime import datetime
from functools import partial
from typing import NamedTuple
from uuid import UUID

from crawlerd.catalog import feedback
from crawlerd.catalog.archive import prune as pruning
from crawlerd.catalog.audit import audits
from crawlerd.catalog.feedback import Note
from crawlerd.catalog.formats.faults import Fault
from crawlerd.catalog.kinds import AUDIT, KINDS, LIST, POLL, SYNC
from crawlerd.catalog.poll import indexes, networks, triggers
from crawlerd.catalog.push import deliveries
from crawlerd.catalog.sync import takedowns
from crawlerd.config.settings import Settings
from crawlerd.db import queue, retention
from crawlerd.db.leadership import CLOCK_CHECK_SECONDS, PRUNE_BATCH, Chore, prune_every
from crawlerd.db.queue import Job, Priority
from crawlerd.db.sql import Queryable, Statements, from_column
from crawlerd.net.retry import LONGEST_PAUSE

SQL = Statements(__file__, indexes.SQL)
_BATCH = {"limit": PRUNE_BATCH}
_INDEX_BATCH = {"limit": PRUNE_BATCH, "indexes": 200}
_CATALOGS_WITH_MASTERS = 1000
_LOWEST_ID = UUID(int=0)
_SWEEP_MARGIN_SECONDS = 0.001


class _DueIndex(NamedTuple):
    id: str
    owner: str
    is_polled: bool


class _Dependent(NamedTuple):
    id: UUID
    node_id: str
    catalog_id: str
    master: str | None
    """A master catalog that this catalog extends and Discovery lacks, if there is one."""


def chores(settings: Settings) -> list[Chore]:
    return [
        Chore("catalog.schedule", 0, partial(schedule, settings=settings)),
        Chore("catalog.audit", 0, partial(audits.schedule, is_on=bool(settings.discovery_read_url))),
        *housekeeping(settings),
    ]


def housekeeping(settings: Settings) -> list[Chore]:
    """The chores that `crawlerd sync` also runs, since there may be no daemon."""
    archive_every = max(1.0, prune_every(settings.archive_seconds))
    every = prune_every(settings.history_seconds)
    return [
        Chore("catalog.clock", CLOCK_CHECK_SECONDS, partial(undo_future_times, settings=settings)),
        Chore("catalog.confirm", 0, partial(deliveries.doubt_unconfirmed, limit=PRUNE_BATCH)),
        Chore("catalog.lapse", 0, partial(lapse, settings=settings)),
        Chore("catalog.stale", 0, partial(mark_stale, settings=settings)),
        Chore("catalog.close_triggers", 0, triggers.close_finished),
        Chore("catalog.sweep", settings.park_sweep_interval_seconds, Sweep(settings)),
        Chore("catalog.masters", settings.index_interval_seconds, AbsentMasters()),
        Chore("catalog.archive", archive_every, partial(prune_archive, settings=settings)),
        Chore("catalog.prune_triggers", every, partial(prune_triggers, settings=settings)),
        Chore("catalog.prune_indexes", every, prune_indexes),
        Chore("catalog.prune_keys", every, prune_keys),
        Chore("catalog.prune_journal", every, partial(prune_journal, settings=settings)),
        Chore("catalog.prune_feedback", every, partial(prune_feedback, settings=settings)),
        Chore("catalog.prune_takedowns", every, prune_takedowns),
    ]


def schedule(db: Queryable, settings: Settings) -> None:
    """Queues the listings and polls that are due. Like every job, it locks job rows first, to avoid deadlocks."""
    names = [row.id for row in db.rows(SQL["due_networks"], {"all": False})]
    due = db.records(_DueIndex, SQL["due_indexes"], _BATCH)
    queue.ensure(db, LIST, (Job(network, network) for network in names))
    queue.ensure(db, POLL, (Job(row.id, row.owner) for row in due if row.is_polled))
    _postpone(db, "postpone_networks", names, settings)
    _postpone(db, "postpone_indexes", [row.id for row in due], settings)


def queue_everything(db: Queryable, settings: Settings) -> None:
    """Starts a `crawlerd sync`: queues every network and index, and ends the backoff of every waiting job."""
    names = [row.id for row in db.rows(SQL["due_networks"], {"all": True})]
    queue.enqueue(db, LIST, (Job(network, network) for network in names), Priority.BULK)
    queue.enqueue(db, POLL, db.records(Job, SQL["all_indexes"]), Priority.BULK)
    for kind in KINDS:
        queue.hurry(db, kind)
    _postpone(db, "postpone_networks", names, settings)


def _postpone(db: Queryable, statement: str, ids: list[str], settings: Settings) -> None:
    if ids:
        db.rows(SQL[statement], {"ids": ids, "interval": float(settings.index_interval_seconds)})


def undo_future_times(db: Queryable, settings: Settings) -> None:
    queue.undo_future_times(db, (*KINDS, AUDIT), settings.lease_seconds)
    networks.shorten_waits(db, settings.index_interval_seconds)
    limits = {
        "longest_pause": LONGEST_PAUSE + 60,
        "longest_confirmation": 2.0 * settings.fetch_timeout_seconds + 120,
    }
    db.rows(SQL["undo_future_times"], limits)


def lapse(db: Queryable, settings: Settings) -> bool:
    """Marks and queues the catalogs that have been missing from their index for hideMissingAfterSeconds."""
    if not settings.hide_missing_after_seconds:
        return False
    lapsed = db.records(Job, SQL["lapse"], {"after": float(settings.hide_missing_after_seconds), **_BATCH})
    queue.enqueue(db, SYNC, lapsed, Priority.URGENT)
    return len(lapsed) == PRUNE_BATCH


def mark_stale(db: Queryable, settings: Settings) -> bool:
    """Marks indexes that have been unreadable for maxStaleSeconds, and unmarks them if the setting has changed."""
    limit = {"after": float(settings.max_stale_seconds)}
    ids = [row.id for row in db.rows(SQL["stale_flag_is_outdated"], limit | _INDEX_BATCH)]
    if not ids:
        return False
    queue.enqueue(db, SYNC, indexes.catalogs_of(db, ids), Priority.URGENT)
    return bool(db.rows(SQL["mark_stale"], {"ids": ids, **limit}))


class Sweep:
    """Retries parked jobs. A sweep retries each once, even if it takes several batches."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._began: datetime | None = None

    def __call__(self, db: Queryable) -> bool:
        now, park_limit = db.rows(SQL["now"])[0].now, self._settings.park_limit
        began = self._began or now
        older_than = (
            self._settings.park_older_than_seconds + (now - began).total_seconds() + _SWEEP_MARGIN_SECONDS
        )
        has_more = queue.sweep(db, older_than, park_limit, PRUNE_BATCH) == PRUNE_BATCH
        self._began = began if has_more else None
        return has_more


class AbsentMasters:
    """Warns the publisher of each live catalog whose master is not in Discovery, 1,000 catalogs for each call."""

    def __init__(self) -> None:
        self._after = _LOWEST_ID

    def __call__(self, db: Queryable) -> bool:
        rows = db.records(
            _Dependent, SQL["absent_masters"], {"after": self._after, "limit": _CATALOGS_WITH_MASTERS}
        )
        feedback.record(db, (_absent_master(row, row.master) for row in rows if row.master is not None))
        has_more = len(rows) == _CATALOGS_WITH_MASTERS
        self._after = rows[-1].id if has_more else _LOWEST_ID
        return has_more


def _absent_master(row: _Dependent, master: str) -> Note:
    message = "a MASTER catalog that it extends is not in Discovery"
    fault = Fault("master_not_synced", message, expected=from_column(master))
    return Note(row.node_id, from_column(row.catalog_id), fault)


def warn_of_absent_masters(db: Queryable) -> None:
    next_batch = AbsentMasters()
    while next_batch(db):
        continue


def prune_indexes(db: Queryable) -> bool:
    gone = db.rows(SQL["prune_indexes"], _INDEX_BATCH)
    for index_id, row_ids in gone:
        if row_ids:
            indexes.unlist(db, index_id, row_ids)
    db.rows(SQL["prune_networks"])
    return bool(gone)


def prune_keys(db: Queryable) -> bool:
    return len(db.rows(SQL["prune_keys"], _BATCH)) == PRUNE_BATCH


def prune_triggers(db: Queryable, settings: Settings) -> None:
    triggers.prune(db, retention.in_force(db, settings).history_seconds)


def prune_journal(db: Queryable, settings: Settings) -> bool:
    settings = retention.in_force(db, settings)
    return pruning.journal(db, max(settings.history_seconds, settings.archive_seconds))


def prune_feedback(db: Queryable, settings: Settings) -> bool:
    return feedback.prune(db, float(retention.in_force(db, settings).history_seconds)) == PRUNE_BATCH


def prune_takedowns(db: Queryable) -> bool:
    return takedowns.prune(db, PRUNE_BATCH) == PRUNE_BATCH


def prune_archive(db: Queryable, settings: Settings) -> bool:
    # An audit compares with every revision that may still be in Discovery's queue.
    for_audits = 2 * settings.audit_after_seconds if settings.discovery_read_url else 0
    return pruning.revisions(db, max(for_audits, retention.in_force(db, settings).archive_seconds))
