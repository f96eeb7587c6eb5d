"""One pass of catalog sync on the worker pool: discover, poll, and try every queued catalog once."""

import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any

from crawlerd import blobs
from crawlerd.catalog import chores, jobs
from crawlerd.catalog.admin import config_agreement, status
from crawlerd.catalog.admin.status import Failure
from crawlerd.catalog.kinds import KINDS, STATE_TABLES
from crawlerd.catalog.push.discovery import Discovery, DryRunDiscovery
from crawlerd.config.settings import Settings
from crawlerd.db import leadership, queue
from crawlerd.db.database import Database, Session
from crawlerd.db.outage import CommandTimeout
from crawlerd.db.scratch import ScratchDatabase
from crawlerd.db.sql import Queryable
from crawlerd.metrics import Metrics

from .pool import Pool
from .worker import Worker

Progress = Callable[[int, int], None]
"""Gets the number of catalogs done and of jobs left."""

_CHECK_SECONDS = 0.01
_REPORT_SECONDS = 0.25


@dataclass(frozen=True)
class Summary:
    outcomes: dict[str, int]
    states: dict[str, int]
    failures: list[Failure]
    takedowns_waiting: int
    unsent: list[dict[str, Any]] | None = None
    """The requests that a dry run did not send."""


def begin(session: Session, settings: Settings) -> datetime:
    since = queue.now(session)
    session.transact(lambda db: config_agreement.begin_work(db, settings))
    session.transact(lambda db: chores.queue_everything(db, settings))
    run_chores(session, settings)
    return since


def run_chores(session: Session, settings: Settings) -> None:
    """Does each chore to its end, since the next pass may be a day away."""
    leadership.run_to_end(session, [*chores.housekeeping(settings), *blobs.chores(settings)])


def has_work(db: Queryable, settings: Settings, since: datetime) -> bool:
    """True until every job has been tried. Raises if the pass has lost its target, and so cannot finish."""
    config_agreement.require_target(db, settings)
    return bool(queue.untried(db, KINDS, since, limit=1))


def summarise(session: Session, since: datetime) -> Summary:
    chores.warn_of_absent_masters(session)
    return Summary(
        status.outcomes_since(session, since),
        status.states(session),
        status.failures(session),
        status.takedowns_waiting(session),
    )


def sync_once(settings: Settings, database: Database, progress: Progress | None = None) -> Summary:
    with database.direct() as session:
        since = begin(session, settings)
        pool = Pool(
            settings,
            database.dsn,
            lambda db, counts: jobs.job_kinds(settings, db, counts, one_pass=True),
            since,
        )
        with pool.working() as wait:
            started = reported = time.monotonic()
            timeout = CommandTimeout()
            while has_work(session, settings, since):
                timeout.check()
                if progress and time.monotonic() - reported > _REPORT_SECONDS:
                    reported = time.monotonic()
                    progress(
                        sum(status.outcomes_since(session, since).values()),
                        queue.untried(session, KINDS, since),
                    )
                # Asking costs more as the pass grows, and a long pass does not notice a later answer.
                wait(min(_REPORT_SECONDS, _CHECK_SECONDS + (time.monotonic() - started) / 100))
        return summarise(session, since)


def sync_in_process(settings: Settings, database: Database, discovery: Discovery | None = None) -> Summary:
    """The same pass on threads of this process, for a database that no other process can see."""
    since = database.transact(lambda session: begin(session, settings))
    kinds = jobs.job_kinds(settings, database, Metrics(), one_pass=True, discovery=discovery)
    fetcher = Worker(settings, database, kinds, "in-process", since)
    loop = threading.Thread(target=fetcher.run, args=(lambda: None,), daemon=True)
    loop.start()
    timeout = CommandTimeout()
    try:
        while has_work(database, settings, since):
            timeout.check()
            time.sleep(_CHECK_SECONDS)
    finally:
        fetcher.stop(0)
        loop.join()
    return database.transact(lambda session: summarise(session, since))


def dry_run(settings: Settings, database: Database) -> Summary:
    """A pass that fetches and verifies as usual, but changes neither Discovery nor the database."""
    # With one connection there are no renewals and no notices of new work.
    settings = replace(settings, lease_seconds=86400, catalog_interval_seconds=0.05)
    discovery = DryRunDiscovery(settings, database)
    with ScratchDatabase(database, STATE_TABLES) as scratch:
        summary = sync_in_process(settings, scratch, discovery)
    return replace(summary, unsent=sorted(discovery.requests, key=lambda request: request["catalogId"]))
