"""A cache of the URLs that a run has queued. Most links repeat, and a cached URL is not sent to the frontier again."""

import math
import sys
import threading
from collections import deque
from collections.abc import Iterable

from crawlerd.site.frontier import Item
from crawlerd.site.model.purpose import Kind

_MAX_URLS = 20_000
_MAX_URL_LENGTH = 300


class QueuedUrls:
    """Keeps the last 20,000 URLs; the frontier itself drops other duplicates. Safe to share between threads."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._depths: dict[tuple[Kind, str], int] = {}
        self._oldest_first: deque[tuple[Kind, str]] = deque()

    def note(self, items: Iterable[Item]) -> None:
        with self._lock:
            for item in items:
                if len(item.url) < _MAX_URL_LENGTH:
                    if (key := (item.kind, item.url)) not in self._depths:
                        self._oldest_first.append(key)
                    self._depths[key] = item.depth
            while len(self._oldest_first) > _MAX_URLS:
                del self._depths[self._oldest_first.popleft()]

    def has(self, kind: Kind, url: str, within_depth: float = sys.maxsize) -> bool:
        return self._depths.get((kind, url), math.inf) <= within_depth
