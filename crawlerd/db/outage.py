"""When the database fails, a worker logs it, marks its node as not ready, and retries less often."""

import logging
import threading
import time

from cachetools import TTLCache

from crawlerd import readiness
from crawlerd.backoff import Backoff
from crawlerd.db.failures import DatabaseRefuses, DatabaseUnavailable
from crawlerd.db.queue import Admission, Gate, Lease
from crawlerd.errors import CrawlerdError, NoTemporarySpace, Shortage
from crawlerd.readiness import NotReady

log = logging.getLogger(__name__)

RETRY_SECONDS = 0.5
_MARGIN_SECONDS = 2.5
_REPEAT_LOG_SECONDS = 10.0
_TIME_TO_START = 0.25
_COMMAND_TIMEOUT = 60.0

_lately_logged: TTLCache[str, None] = TTLCache(64, _REPEAT_LOG_SECONDS)
_log_lock = threading.Lock()


def report(error: DatabaseUnavailable, retry_in: float = RETRY_SECONDS) -> None:
    """Logs the error, unless that was just done, and keeps the node not ready until the next try is over."""
    readiness.report(NotReady.DATABASE, retry_in + error.waited + _MARGIN_SECONDS)
    _log_once(logging.ERROR if isinstance(error, DatabaseRefuses) else logging.WARNING, error)


def _log_once(level: int, error: CrawlerdError) -> None:
    with _log_lock:
        if str(error) in _lately_logged:
            return
        _lately_logged[str(error)] = None
    log.log(level, "%s", error)


def is_on() -> bool:
    """Whether a process of this node has just failed on the database."""
    return NotReady.DATABASE in readiness.current()


class StorageGate(Gate):
    """While the results of one kind of job cannot be stored, lets only one start after each pause.

    Leasing can work when storing does not, as on a full disk, and each job would then download in vain.
    """

    def __init__(self, longest_pause: float) -> None:
        self._in_a_row = Backoff(RETRY_SECONDS, longest_pause)
        self._next_probe_at = 0.0
        self._started_at: dict[Lease, float] = {}
        self.refused = Backoff(RETRY_SECONDS, longest_pause)
        """How long the refused jobs themselves should wait. The success of others does not shorten it."""

    def admit(self, allowed: Admission) -> Admission:
        if not self._in_a_row.pause:
            return allowed
        if self._in_a_row.remaining or time.monotonic() < self._next_probe_at:
            return Admission(0)
        self._next_probe_at = time.monotonic() + _TIME_TO_START
        return allowed._replace(limit=1)

    def started(self, lease: Lease) -> None:
        self._started_at[lease] = time.monotonic()
        self._next_probe_at = self._started_at[lease] + self._in_a_row.pause

    def ended(self, lease: Lease, error: BaseException | None) -> None:
        took = time.monotonic() - self._started_at.pop(lease)
        if error is None:
            self._in_a_row.succeeded()
        elif isinstance(error, DatabaseRefuses):
            report(error, self._back_off() + max(0.0, took - error.waited))
        elif isinstance(error, Shortage):
            reason = NotReady.TEMPORARY_FOLDER if isinstance(error, NoTemporarySpace) else NotReady.SHORTAGE
            readiness.report(reason, self._back_off() + took + _MARGIN_SECONDS)
            _log_once(logging.ERROR, error)
        elif isinstance(error, DatabaseUnavailable):
            report(error)

    def _back_off(self) -> float:
        """Returns the seconds until the next try."""
        self._in_a_row.failed()
        self.refused.failed()
        return max(self._in_a_row.pause, self.refused.pause)


class CommandTimeout:
    """Ends a command whose fetchers have not been ready for a minute. Only a daemon waits without limit."""

    def __init__(self, seconds: float = _COMMAND_TIMEOUT) -> None:
        self._seconds = seconds
        self._ready_at = time.monotonic()

    def check(self) -> None:
        reasons = readiness.current()
        if not reasons:
            self._ready_at = time.monotonic()
        elif time.monotonic() - self._ready_at <= self._seconds:
            return
        elif NotReady.DATABASE in reasons:
            raise DatabaseUnavailable(f"the database has failed for {self._seconds:g} s; the log says why")
        else:
            raise CrawlerdError(f"{reasons[0].value} for {self._seconds:g} s; the log says why")
