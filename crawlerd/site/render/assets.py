"""The scripts and styles of one run, so that each is fetched once."""

import threading
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from weakref import WeakValueDictionary

from cachetools import LRUCache

from crawlerd.site.model.document import Document

_MAX_BYTES = 64 * 1024 * 1024
_OVERHEAD_BYTES = 2000


@dataclass
class Asset:
    document: Document
    """Its status is 0 if it could not be fetched."""
    is_saved: bool = False
    """The run has already stored it, among the responses of some page."""


class Assets:
    """Safe to share between threads."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._url_locks: WeakValueDictionary[str, threading.Semaphore] = WeakValueDictionary()
        self._cache: LRUCache[str, Asset] = LRUCache(_MAX_BYTES, _size)

    def get(self, url: str, load: Callable[[], Asset]) -> Asset:
        with self._lock:
            url_lock = self._url_locks.setdefault(url, threading.Semaphore())
        with url_lock:
            with self._lock:
                asset = self._cache.get(url)
            if asset is None:
                asset = load()
                if _size(asset) <= _MAX_BYTES:
                    with self._lock:
                        self._cache[url] = asset
            return asset

    def note_saved(self, urls: Iterable[str]) -> None:
        with self._lock:
            for url in urls:
                if asset := self._cache.get(url):
                    asset.is_saved = True


def _size(asset: Asset) -> int:
    return len(asset.document.raw or b"") + _OVERHEAD_BYTES
