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
    """`asker` stands for what can make a site answer one run differently: its agent, timeout and allowed hosts."""

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._lock = threading.Lock()
        self._entries: TLRUCache[tuple[str, str], _Entry] = TLRUCache(
            _MAX_BYTES,
            ttu=lambda _, entry, now: now + entry.seconds,
            timer=clock,
            getsizeof=lambda entry: entry.size,
        )

    def get(self, origin: str, asker: str) -> RobotsAnswer | None:
        with self._lock:
            entry = self._entries.get((origin, "")) or self._entries.get((origin, asker))
        return entry.answer if entry else None

    def load(self, origin: str, asker: str) -> RobotsAnswer | None:
        """Returns the cached answer. The durable crawler's subclass also looks in the database."""
        return self.get(origin, asker)

    def put(self, origin: str, asker: str, body: bytes, failure: str, seconds: float) -> RobotsAnswer:
        """An answer with an empty `asker` holds for every run."""
        answer = RobotsAnswer(None if failure else Robots.parse(body), failure)
        with self._lock:
            self._entries[origin, asker] = _Entry(answer, seconds, len(body) + _OVERHEAD_BYTES)
        return answer
