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
from crawlerd.site.report.result import Result

from .pool import Pool

log = logging.getLogger(__name__)

_CHECK_SECONDS = 0.05
_BUCKET_PAUSE_SECONDS = 2.0
_DOCUMENTS_PER_READ = 200
_GRACE_SECONDS = 2.0


class _DocumentWriter:
    """Writes a run's documents as they are stored."""

    def __init__(self, session: Session, run_id: str, write: Write | None) -> None:
        self._session = session
        self._run_id = run_id
        self._write = write
        self._position = 0

    def write_some(self) -> bool:
        """Returns whether there may be more to write already."""
        if self._write is None:
            return False
        count = 0
        for position, document in runs.documents(
            self._session, self._run_id, self._position, _DOCUMENTS_PER_READ, bodies=True
        ):
            self._write(document)
            self._position, count = position, count + 1
        return count == _DOCUMENTS_PER_READ


def work(
    settings: Settings, database: Database, run_id: str, write: Write | None, watch: Callable[[Result], None]
) -> Result:
    """Works until the run ends. After Ctrl-C it pauses the run, and the result has no `stopped_by`."""
    settings = replace(settings, shutdown_grace_seconds=min(settings.shutdown_grace_seconds, _GRACE_SECONDS))
    with database.direct() as session:
        writer = _DocumentWriter(session, run_id, write)
        session.transact(lambda db: runs.resume(db, run_id))
        try:
            if _read(session, run_id).state == "running":
                _run_chores(settings, session)
                with Pool(settings, database.dsn, partial(job.job_kinds, settings)).working() as wait:
                    _follow(session, run_id, writer, watch, wait)
        except KeyboardInterrupt:
            pass
        finally:
            runs.pause(session, run_id)
        while writer.write_some():
            continue
        run = _read(session, run_id)
        return run.result(runs.errors(session, run))


def _run_chores(settings: Settings, session: Session) -> None:
    """Does the chores, since there may be no daemon to do them."""
    leadership.run_to_end(session, job.chores(settings))
    blobs.expire(session)


def _follow(
    session: Session,
    run_id: str,
    writer: _DocumentWriter,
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
            has_more = writer.write_some()
        except BucketUnavailable as error:
            log.warning("the output waits: %s", error)
            wait(_BUCKET_PAUSE_SECONDS)
            continue
        if run.state == "finished" and not has_more:
            return
        wait(0 if has_more else _CHECK_SECONDS)


def _read(session: Session, run_id: str) -> Run:
    run = runs.read(session, run_id)
    if run is None or run.kind != "crawl":
        raise CrawlerdError(
            f"there is no run {run_id} in this database; ended runs are kept for historySeconds"
        )
    return run
