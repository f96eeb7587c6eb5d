"""A cache of the URLs that a run has queued. Most links repeat, and a cached URL is not sent to the frontier again."""

import threading
from collections.abc import Iterable

from cachetools import FIFOCache

from crawlerd.site.frontier import Item
from crawlerd.site.model.purpose import Kind

_MAX_URLS = 20_000
_MAX_URL_LENGTH = 300


class QueuedUrls:
    """Keeps the last 20,000 URLs; the frontier itself drops other duplicates. Safe to share between threads."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._depths: FIFOCache[tuple[Kind, str], int] = FIFOCache(_MAX_URLS)

    def note(self, items: Iterable[Item]) -> None:
        with self._lock:
            for item in items:
                if len(item.url) < _MAX_URL_LENGTH:
                    self._depths[item.kind, item.url] = item.depth

    def has(self, kind: Kind, url: str, within_depth: int | None = None) -> bool:
        with self._lock:
            depth = self._depths.get((kind, url))
        if depth is None:
            return False
        return within_depth is None or depth <= within_depth
