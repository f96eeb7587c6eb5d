"""Limits the load on Discovery: the requests in flight from one fetcher, and their rate in the whole cluster."""

import math
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field

from crawlerd.catalog.push import push_rate
from crawlerd.config.settings import Settings
from crawlerd.db.queue import Admission, Lease
from crawlerd.db.sql import Queryable

_CHECK_SECONDS = 0.1
_BOOKING_SECONDS = 0.05
"""One booking takes at most the turns of this long, so that a high rate needs few statements."""
_TURN_LASTS_SECONDS = 0.25
"""A turn that is missed by more is dropped, or the requests of a fetcher that was held up would bunch."""
_APPROACH_SECONDS = 0.5
"""A sync that has not asked for a turn after this long has a slow host, and stops keeping others out."""
_SHORTEST_LINE = 4


class Stopping(Exception):
    """The process is stopping, and the request's turn has not come."""


class Throttle:
    """Limits a fetcher's requests in flight to `maxConcurrentPushes`, and sets no rate."""

    def __init__(self, settings: Settings) -> None:
        self._slots = threading.Semaphore(settings.max_concurrent_pushes)

    def admit(self, free: int) -> Admission:
        return Admission(free)

    def watch(self, sync: Callable[[Lease], None]) -> Callable[[Lease], None]:
        """Returns the job to run in place of `sync`."""
        return sync

    @contextmanager
    def turn(self, lease: Lease) -> Iterator[None]:
        """Waits until one request may be sent."""
        with self._slots:
            yield


@dataclass(eq=False)
class _Waiter:
    queued_at: float
    is_first: threading.Event = field(default_factory=threading.Event)


class PacedThrottle(Throttle):
    """Limits the whole cluster's requests to `maxPushesPerSecond`, as well as those in flight.

    Requests wait in a line, and only the first has a turn booked, so fetchers share the rate evenly. A backlog
    stays in the queue, where it holds no thread. Every other lease, and every other turn, goes to the
    newest job, which carries a fresh edit past any backlog.
    """

    def __init__(self, settings: Settings, db: Queryable) -> None:
        super().__init__(settings)
        self._db = db
        self._rate = settings.max_pushes_per_second
        self._longest_line = max(_SHORTEST_LINE, math.ceil(self._rate * _APPROACH_SECONDS))
        self._lock = threading.Lock()
        self._started_at: dict[Lease, float] = {}
        """The running syncs that have not joined the line yet."""
        self._line: list[_Waiter] = []
        self._admits_newest = False
        self._serves_newest = False
        self._booked: deque[float] = deque()
        """Turns on the monotonic clock. Only the first in line touches them."""

    def admit(self, free: int) -> Admission:
        with self._lock:
            lately = time.monotonic() - _APPROACH_SECONDS
            approaching = sum(1 for started in self._started_at.values() if started > lately)
            vacancies = self._longest_line - len(self._line) - approaching
            if vacancies <= 0:
                return Admission(0)
            self._admits_newest = not self._admits_newest
            return Admission(min(free, vacancies), newest_first=self._admits_newest)

    def watch(self, sync: Callable[[Lease], None]) -> Callable[[Lease], None]:
        def watched(lease: Lease) -> None:
            with self._lock:
                self._started_at[lease] = time.monotonic()
            try:
                sync(lease)
            finally:
                with self._lock:
                    self._started_at.pop(lease, None)

        return watched

    @contextmanager
    def turn(self, lease: Lease) -> Iterator[None]:
        """Waits for the request's turn. Raises Stopping or LeaseLost if there is no point in waiting on."""
        waiter = self._join(lease)
        with ExitStack() as slot:
            try:
                while not waiter.is_first.wait(_CHECK_SECONDS):
                    _check(lease)
                # The slot comes before the turn, or requests would pile up behind a slow Discovery.
                slot.enter_context(self._slots)
                self._await_turn(lease)
            finally:
                self._leave(waiter)
            yield

    def _join(self, lease: Lease) -> _Waiter:
        waiter = _Waiter(queued_at=lease.leased_at - lease.age)
        with self._lock:
            self._started_at.pop(lease, None)
            if not self._line:
                waiter.is_first.set()
            self._line.append(waiter)
        return waiter

    def _leave(self, waiter: _Waiter) -> None:
        with self._lock:
            self._line.remove(waiter)
            if not waiter.is_first.is_set() or not self._line:
                return
            self._serves_newest = not self._serves_newest
            if self._serves_newest:
                max(self._line, key=lambda each: each.queued_at).is_first.set()
            else:
                self._line[0].is_first.set()

    def _await_turn(self, lease: Lease) -> None:
        while True:
            if not self._booked:
                _check(lease)
                self._book()
            wait = self._booked[0] - time.monotonic()
            if wait > 0:
                _check(lease)
                time.sleep(min(wait, _CHECK_SECONDS))
                continue
            self._booked.popleft()
            if -wait <= _TURN_LASTS_SECONDS:
                return

    def _book(self) -> None:
        count = min(len(self._line), math.ceil(self._rate * _BOOKING_SECONDS))
        waits = push_rate.book(self._db, count, self._rate)
        answered_at = time.monotonic()  # so that no turn comes early
        self._booked.extend(answered_at + wait for wait in waits)


def _check(lease: Lease) -> None:
    lease.check()
    if lease.wanted_back:
        raise Stopping


def throttle_for(settings: Settings, db: Queryable) -> Throttle:
    if settings.max_pushes_per_second:
        return PacedThrottle(settings, db)
    return Throttle(settings)
