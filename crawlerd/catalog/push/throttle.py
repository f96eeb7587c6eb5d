"""Limits the load on Discovery: the requests in flight from one fetcher, and their rate in the whole cluster.

A request that cannot be sent at once waits in a line. The one that has waited longest gets a free slot and, under
`maxPushesPerSecond`, reserves the next time to send. It then gives both to the request with the highest priority.
Every fourth time it keeps them, so that bulk work always advances.
"""

import math
import threading
import time
from collections import Counter, deque
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from crawlerd.catalog.push import push_rate
from crawlerd.config.settings import Settings
from crawlerd.db.queue import Admission, Gate, Lease, Priority
from crawlerd.db.sql import Queryable

_CHECK_SECONDS = 0.1
_BOOKING_SECONDS = 0.05
"""One statement reserves the times for up to this long, so that a high rate needs few statements."""
_TURN_LASTS_SECONDS = 0.25
"""A reserved time that is missed by more is dropped, or the requests of a stalled fetcher would bunch."""
_APPROACH_SECONDS = 0.5
"""A sync that has not joined the line after this long has a slow host, and no longer counts as being in it."""
_SHORTEST_LINE = 4
_OLDEST_EVERY = 4


class GaveWay(Exception):
    """The request was not sent, because the process is stopping or urgent work has overtaken its sync."""


@dataclass(eq=False)
class _Waiter:
    lease: Lease
    may_send: bool = False
    woken: threading.Event = field(default_factory=threading.Event)
    """Set once the waiter is first in line, or may send."""


class Throttle(Gate):
    def __init__(self, settings: Settings, db: Queryable) -> None:
        self._db = db
        self._rate = settings.max_pushes_per_second
        self._slots = threading.Semaphore(settings.max_concurrent_pushes)
        self._longest_line = max(_SHORTEST_LINE, math.ceil(self._rate * _APPROACH_SECONDS))
        self._lock = threading.Lock()
        self._started_at: dict[Lease, float] = {}
        """The running syncs that have not joined the line yet."""
        self._line: list[_Waiter] = []
        self._grants = 0
        self._booked: deque[float] = deque()
        """Reserved times on the monotonic clock. Only the first in line touches them."""

    def admit(self, allowed: Admission) -> Admission:
        """Under a rate, only a few syncs of each priority may start. A backlog then holds no threads."""
        if not self._rate:
            return allowed
        with self._lock:
            lately = time.monotonic() - _APPROACH_SECONDS
            waiting = Counter(lease.priority for lease, at in self._started_at.items() if at > lately)
            waiting.update(each.lease.priority for each in self._line)
        limits = {priority: max(0, self._longest_line - waiting[priority]) for priority in Priority}
        return allowed._replace(limit=min(allowed.limit, sum(limits.values())), limit_by_priority=limits)

    def started(self, lease: Lease) -> None:
        with self._lock:
            self._started_at[lease] = time.monotonic()

    def ended(self, lease: Lease, error: BaseException | None) -> None:
        with self._lock:
            self._started_at.pop(lease, None)

    @contextmanager
    def turn(self, lease: Lease) -> Iterator[None]:
        """Waits until one request may be sent. Raises GaveWay or LeaseLost if there is no point in waiting on."""
        if self._rate or self._line or not self._slots.acquire(blocking=False):
            self._wait_in_line(lease)
        try:
            yield
        finally:
            self._slots.release()

    def _wait_in_line(self, lease: Lease) -> None:
        waiter = _Waiter(lease)
        with self._lock:
            self._started_at.pop(lease, None)
            self._line.append(waiter)
            self._line[0].woken.set()
        try:
            while not waiter.may_send:
                self._check(lease)
                if waiter.woken.wait(_CHECK_SECONDS) and not waiter.may_send:
                    self._grant_one(lease)
        except BaseException:
            with self._lock:
                if waiter.may_send:
                    self._slots.release()
                else:
                    self._remove(waiter)
            raise

    def _grant_one(self, lease: Lease) -> None:
        """Runs on the thread of the first in line."""
        # The slot comes before the time, or requests would pile up behind a slow Discovery.
        if not self._slots.acquire(timeout=_CHECK_SECONDS):
            return
        try:
            if self._rate:
                self._wait_for_time(lease)
        except BaseException:
            self._slots.release()
            raise
        with self._lock:
            self._grants += 1
            chosen = self._line[0]
            if self._grants % _OLDEST_EVERY:
                chosen = min(self._line, key=lambda each: each.lease.priority)
            chosen.may_send = True
            chosen.woken.set()
            self._remove(chosen)

    def _remove(self, waiter: _Waiter) -> None:
        self._line.remove(waiter)
        if self._line:
            self._line[0].woken.set()

    def _wait_for_time(self, lease: Lease) -> None:
        while True:
            self._check(lease)
            if not self._booked:
                self._book()
            wait = self._booked[0] - time.monotonic() if self._booked else _CHECK_SECONDS
            if wait > 0:
                time.sleep(min(wait, _CHECK_SECONDS))
                continue
            self._booked.popleft()
            if -wait <= _TURN_LASTS_SECONDS:
                return

    def _book(self) -> None:
        with self._lock:
            count = min(len(self._line), math.ceil(self._rate * _BOOKING_SECONDS))
            is_urgent = any(each.lease.priority is Priority.URGENT for each in self._line)
        waits = push_rate.book(self._db, count, self._rate, is_urgent=is_urgent)
        answered_at = time.monotonic()  # Counting from the reply keeps any request from being early.
        self._booked.extend(answered_at + wait for wait in waits)

    def _check(self, lease: Lease) -> None:
        lease.check()
        # Without a rate the wait is short, so a stopping process lets the sync finish.
        if lease.is_overtaken or (lease.wanted_back and self._rate):
            raise GaveWay
