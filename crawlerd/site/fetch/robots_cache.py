"""A cache of each origin's parsed robots.txt, limited by age and total size."""

import threading
import time
from collections.abc import Callable
from typing import NamedTuple

from cachetools import TLRUCache

from crawlerd.site.formats.robots import Robots

FAILURE_SECONDS = 60.0
_MAX_BYTES = 8 * 1024 * 1024
_OVERHEAD_BYTES = 500


class RobotsAnswer(NamedTuple):
    robots: Robots | None
    """None if the file is unavailable. No URL is allowed then."""
    failure: str = ""


class _Entry(NamedTuple):
    answer: RobotsAnswer
    seconds: float
    size: int


class RobotsCache:
    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._lock = threading.Lock()
        self._entries: TLRUCache[str, _Entry] = TLRUCache(
            _MAX_BYTES,
            ttu=lambda _, entry, now: now + entry.seconds,
            timer=clock,
            getsizeof=lambda entry: entry.size,
        )

    def get(self, origin: str) -> RobotsAnswer | None:
        with self._lock:
            entry = self._entries.get(origin)
        return entry.answer if entry else None

    def load(self, origin: str) -> RobotsAnswer | None:
        """Returns the cached answer. The durable crawler's subclass also looks in the database."""
        return self.get(origin)

    def put(self, origin: str, body: bytes, failure: str, seconds: float) -> RobotsAnswer:
        answer = RobotsAnswer(None if failure else Robots.parse(body), failure)
        with self._lock:
            self._entries[origin] = _Entry(answer, seconds, len(body) + _OVERHEAD_BYTES)
        return answer
