"""One durable web crawl on the worker pool, for `crawlerd crawl --durable`."""

import logging
from collections.abc import Callable
from dataclasses import replace
from functools import partial

from crawlerd import blobs
from crawlerd.blobs import BucketUnavailable
from crawlerd.config.settings import Settings
from crawlerd.db import leadership
from crawlerd.db.database import Database, Session
from crawlerd.db.outage import CommandTimeout
from crawlerd.errors import CrawlerdError
from crawlerd.site.durable import job, runs
from crawlerd.site.durable.runs import Run
from crawlerd.site.output.writer import Write
from crawlerd.site.postgres.results import Pager, ResultFilter
from crawlerd.site.report.result import Result

from .pool import Pool

log = logging.getLogger(__name__)

_CHECK_SECONDS = 0.05
_BUCKET_PAUSE_SECONDS = 2.0
_GRACE_SECONDS = 2.0


def work(
    settings: Settings, database: Database, run_id: str, write: Write | None, watch: Callable[[Result], None]
) -> Result:
    """Works until the run ends. After Ctrl-C it pauses the run, and the result has no `stopped_by`."""
    settings = replace(settings, shutdown_grace_seconds=min(settings.shutdown_grace_seconds, _GRACE_SECONDS))
    with database.direct() as session:
        pager = Pager(session, ResultFilter.documents(run_id), bodies=True)
        write_some = partial(_write_some, pager, write)
        session.transact(lambda db: runs.resume(db, run_id))
        try:
            if _read(session, run_id).state == "running":
                _run_chores(settings, session)
                with Pool(settings, database.dsn, partial(job.job_kinds, settings)).working() as wait:
                    _follow(session, run_id, write_some, watch, wait)
        except KeyboardInterrupt:
            pass
        finally:
            runs.pause(session, run_id)
        while write_some():
            continue
        run = _read(session, run_id)
        return run.result(runs.errors(session, run))


def _write_some(pager: Pager, write: Write | None) -> bool:
    """Writes the next documents that the run has stored. Returns whether more may be stored already."""
    if write is None:
        return False
    for _, document in pager.next_page():
        write(document)
    return pager.has_more


def _run_chores(settings: Settings, session: Session) -> None:
    """Does the chores, since there may be no daemon to do them."""
    leadership.run_to_end(session, job.chores(settings))
    blobs.expire(session)


def _follow(
    session: Session,
    run_id: str,
    write_some: Callable[[], bool],
    watch: Callable[[Result], None],
    wait: Callable[[float], None],
) -> None:
    """Returns once the run has ended and all of it is written."""
    timeout = CommandTimeout()
    while True:
        timeout.check()
        run = _read(session, run_id)
        watch(run.result())
        try:
            has_more = write_some()
        except BucketUnavailable as error:
            log.warning("the output waits: %s", error)
            wait(_BUCKET_PAUSE_SECONDS)
            continue
        if run.state == "finished" and not has_more:
            return
        wait(0 if has_more else _CHECK_SECONDS)


def _read(session: Session, run_id: str) -> Run:
    run = runs.poll(session, run_id)
    if run is None or run.kind != "crawl":
        raise CrawlerdError(
            f"there is no run {run_id} in this database; ended runs are kept for historySeconds"
        )
    return run
