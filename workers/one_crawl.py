"""One durable web crawl on the worker pool, for `crawlerd crawl --durable`."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from crawlerd.config.settings import Settings
from crawlerd.db import leadership
from crawlerd.db.database import Database, Session
from crawlerd.errors import CrawlerdError
from crawlerd.site.durable import job, runs
from crawlerd.site.durable.runs import Run
from crawlerd.site.export import Write
from crawlerd.site.result import Result
from crawlerd.site.rules.document import once_each

from .pool import Pool

_CHECK_SECONDS = 0.05
_DOCUMENTS_PER_READ = 200
_GRACE_SECONDS = 2.0


def work(
    settings: Settings, database: Database, run_id: str, write: Write | None, watch: Callable[[Result], None]
) -> Result:
    """Works until the run ends. After Ctrl-C it pauses the run, and the result has no `stopped_by`."""
    settings = replace(settings, shutdown_grace_seconds=min(settings.shutdown_grace_seconds, _GRACE_SECONDS))
    with database.direct() as session:
        written, is_new = 0, once_each()

        def catch_up() -> tuple[Run, bool]:
            nonlocal written
            run, count = _read(session, run_id), 0
            for place, document in (
                runs.documents(session, run_id, written, _DOCUMENTS_PER_READ, bodies=True) if write else ()
            ):
                assert write
                if is_new(document):
                    write(document)
                written, count = place, count + 1
            return run, count == _DOCUMENTS_PER_READ

        session.transact(lambda db: runs.resume(db, run_id))
        if _read(session, run_id).state == "running":  # an ended run might be pruned before it is written out
            for chore in job.chores(settings):  # there may be no daemon to do them
                leadership.run_if_due(session, chore)
        try:
            with Pool(settings, database.dsn, partial(job.job_kinds, settings)).working() as wait:
                while (progress := catch_up())[0].state != "finished":
                    watch(progress[0].result())
                    wait(0 if progress[1] else _CHECK_SECONDS)
        except KeyboardInterrupt:
            pass
        finally:
            runs.pause(session, run_id)
        while (progress := catch_up())[1]:
            pass
        return progress[0].result(runs.errors(session, progress[0]))


def _read(session: Session, run_id: str) -> Run:
    run = runs.read(session, run_id)
    if run is None or run.kind != "crawl":
        raise CrawlerdError(
            f"there is no run {run_id} in this database; ended runs are kept for historySeconds"
        )
    return run
