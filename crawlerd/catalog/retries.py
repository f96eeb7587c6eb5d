"""What becomes of a job after a fault."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

from crawlerd.backoff import backoff
from crawlerd.catalog.formats.faults import Fault
from crawlerd.config.settings import Settings
from crawlerd.db.database import DatabaseUnavailable
from crawlerd.db.queue import DONE, MAX_DEATHS, Lease, Verdict
from crawlerd.errors import shortage
from crawlerd.net.retry import LONGEST_PAUSE

log = logging.getLogger(__name__)

_LONGEST_FREE_WAIT = 60.0


def retry(fault: Fault, attempts: int, settings: Settings) -> Verdict:
    wait = backoff(attempts + 1, 1, 10 * settings.catalog_interval_seconds)
    return Verdict("retry", max(wait, min(fault.retry_after, LONGEST_PAUSE)))


def after_pause(fault: Fault | None, job_age: float) -> Verdict | None:
    """A job that meets a server's pause waits without using an attempt, for up to a minute in all."""
    if fault and fault.code == "rate_limited" and job_age + fault.retry_after < _LONGEST_FREE_WAIT:
        return Verdict("later", max(0.0, fault.retry_after))
    return None


def sync_verdict(fault: Fault | None, attempts: int, settings: Settings, *, got_further: bool) -> Verdict:
    """Says what becomes of a sync's job. A sync that made progress starts counting attempts again."""
    if fault is None or fault.severity == "skipped":
        return DONE
    if fault.transient and got_further:
        return retry(fault, 0, settings)._replace(fate="resume")
    is_last_attempt = settings.max_attempts > 0 and attempts + 1 >= settings.max_attempts
    if not fault.transient or is_last_attempt:
        return Verdict("park")
    return retry(fault, attempts, settings)


def poll_verdict(fault: Fault | None, attempts: int, settings: Settings) -> Verdict:
    """Says what becomes of a poll or a listing. Neither parks, since the next regular one comes anyway."""
    if fault is None or not fault.transient:
        return DONE
    verdict = retry(fault, attempts, settings)
    own_wait = min(verdict.delay, settings.index_interval_seconds)
    asked_wait = min(fault.retry_after, LONGEST_PAUSE)
    return verdict._replace(delay=max(own_wait, asked_wait))


@contextmanager
def as_faults(lease: Lease, *let_through: type[Exception]) -> Iterator[None]:
    """Turns a job that kills workers, or one that meets a bug, into a Fault of that job alone."""
    if lease.deaths >= MAX_DEATHS:
        raise Fault("crashes_worker", f"a worker died {lease.deaths} times in a row while processing it")
    try:
        yield
    except Exception as error:
        if isinstance(error, (Fault, DatabaseUnavailable, *let_through)) or shortage(error):
            raise
        log.exception("unexpected error in a %s job", lease.kind)
        raise Fault("internal_error", f"the crawler met an unexpected {type(error).__name__}") from None
