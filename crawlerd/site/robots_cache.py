"""Each origin's robots.txt, for as long as it may be trusted."""

import threading
import time
from collections.abc import Callable
from typing import NamedTuple

from crawlerd.site.rules.robots import Robots

FAILURE_SECONDS = 60.0
_MAX_BYTES = 8 * 1024 * 1024
_OVERHEAD_BYTES = 500


class RobotsAnswer(NamedTuple):
    robots: Robots | None
    """None while the file is unavailable, when nothing is allowed."""
    failure: str = ""


class RobotsCache:
    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._lock = threading.Lock()
        self._entries: dict[str, tuple[float, int, RobotsAnswer]] = {}
        self._bytes = 0

    def get(self, origin: str) -> RobotsAnswer | None:
        entry = self._entries.get(origin)
        return entry[2] if entry and self._clock() < entry[0] else None

    def load(self, origin: str) -> RobotsAnswer | None:
        """As `get`, but a shared cache also looks beyond this process."""
        return self.get(origin)

    def put(self, origin: str, body: bytes, failure: str, seconds: float) -> RobotsAnswer:
        answer = RobotsAnswer(None if failure else Robots.parse(body), failure)
        with self._lock:
            self._bytes += len(body) + _OVERHEAD_BYTES - self._entries.pop(origin, (0, 0))[1]
            self._entries[origin] = (self._clock() + seconds, len(body) + _OVERHEAD_BYTES, answer)
            while self._bytes > _MAX_BYTES:
                self._bytes -= self._entries.pop(next(iter(self._entries)))[1]
        return answer
