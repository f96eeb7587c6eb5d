"""The URLs that a run has yet to fetch: the `Frontier` interface, and its in-memory implementation."""

import heapq
import itertools
import threading
import time
from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Protocol

from crawlerd.ids import fingerprint
from crawlerd.site.fetch.request import Progress
from crawlerd.site.formats.urls import duplicate_key, site_of
from crawlerd.site.model.purpose import PURPOSES, Kind, Purpose
from crawlerd.site.model.via import Via
from crawlerd.site.store import Closed


@dataclass(slots=True)
class Item:
    """A URL in the frontier. `url` must be normalised, since `key` and `site` are derived from it."""

    url: str
    run_id: str = ""
    depth: int = 0
    priority: int = 0
    source_hint: str = ""
    kind: Kind = "page"
    """`seen` marks a URL that was fetched as the target of a redirect. It is remembered, and never claimed."""
    key: str = ""
    site: str = ""
    """The site of the next request, which a redirect can change."""
    enqueued_at: datetime = field(default_factory=lambda: datetime.now(UTC))
    attempts: int = 0
    """How often the item was queued again after a retryable failure."""
    started: bool = False
    """The item has a slot in the run's budget, and is claimed before items that have none."""
    anchor: str = ""
    """The URL that the item's seed redirected to, if that redirect widens the scope."""
    progress: Progress | None = None

    def __post_init__(self) -> None:
        self.key = self.key or fingerprint(self.purpose.key_space, duplicate_key(self.url))
        self.site = self.site or site_of(self.url)

    @property
    def purpose(self) -> Purpose:
        return PURPOSES[self.kind]

    @property
    def via(self) -> Via:
        return Via.from_hint(self.source_hint, self.depth)


class Frontier(Protocol):
    """A queue that accepts each key once for a run, even after its item is completed. It is thread-safe."""

    def enqueue(self, items: Iterable[Item]) -> int:
        """Returns how many were new. A waiting item found again at a lower depth takes the new priority."""

    def claim(
        self,
        run_id: str,
        count: int = 1,
        lease: float = 600,
        *,
        skip_sites: Collection[str] = (),
        started_only: bool = False,
    ) -> list[Item]:
        """Higher priority first, then older first. An item that is neither completed nor released
        within `lease` seconds can be claimed again.
        """

    def complete(self, item: Item) -> None: ...

    def release(self, item: Item, delay: float = 0) -> None:
        """Returns a claimed item to the queue, with its changes, to be claimed again after `delay` seconds."""

    def depth(self, run_id: str | None = None) -> int:
        """Returns how many items are waiting or claimed."""

    def pending(self, run_id: str) -> float | None:
        """Returns the seconds until an item can be claimed, or None if none is left."""

    def reset(self, run_id: str | None = None) -> None:
        """Forgets one run, or all."""

    def close(self) -> None:
        """Any later use raises Closed."""


_Rank = tuple[bool, int, int, str]
"""Not started, minus the priority, order of arrival, key. The lowest is claimed first."""


class _Run:
    """One run's items. The heaps are cleaned lazily, so `ranks`, `head_of` and `due_at` say which entries are valid."""

    def __init__(self) -> None:
        self.seen: set[str] = set()
        self.items: dict[str, Item] = {}
        self.ranks: dict[str, _Rank] = {}
        self.by_site: dict[str, list[_Rank]] = {}
        self.heads: list[tuple[_Rank, str]] = []
        self.head_of: dict[str, _Rank] = {}
        self.due_at: dict[str, float] = {}
        """For each item that is claimed or delayed, the time at which it can be claimed again."""
        self.due_heap: list[tuple[float, str]] = []

    def update_head(self, site: str) -> None:
        """Puts the site's first item into `heads`, the heap that has one item for each site."""
        heap = self.by_site.get(site, [])
        while heap and self.ranks.get(heap[0][3]) != heap[0]:
            heapq.heappop(heap)
        if not heap:
            self.by_site.pop(site, None)
            self.head_of.pop(site, None)
        elif self.head_of.get(site) != heap[0]:
            self.head_of[site] = heap[0]
            heapq.heappush(self.heads, (heap[0], site))

    def hold(self, key: str, until: float) -> None:
        self.due_at[key] = until
        heapq.heappush(self.due_heap, (until, key))


class MemoryFrontier:
    """Past `capacity` it drops the waiting item of the lowest priority, and counts it in `evictions`."""

    def __init__(self, capacity: int = 200_000) -> None:
        self.evictions = 0
        self._capacity = capacity
        self._lock = threading.Lock()
        self._runs: dict[str, _Run] = {}
        self._evictable: dict[int, dict[tuple[str, str], None]] = {}
        self._sizes: Counter[str] = Counter()
        self._order = itertools.count()
        self._closed = False

    def enqueue(self, items: Iterable[Item]) -> int:
        added = 0
        with self._lock_if_open():
            for item in items:
                run = self._runs.get(item.run_id) or self._runs.setdefault(item.run_id, _Run())
                if item.key in run.seen:
                    waiting = run.items[item.key] if item.key in run.ranks else None
                    if waiting and item.kind != "seen" and item.depth < waiting.depth:
                        self._remove(run, waiting)
                        waiting.depth, waiting.priority = item.depth, item.priority
                        self._put(run, waiting)
                    continue
                run.seen.add(item.key)
                if item.kind != "seen":
                    added += 1
                    self._sizes[item.run_id] += 1
                    self._put(run, item)
                    if self._sizes.total() > self._capacity:
                        self._evict()
        return added

    def claim(
        self,
        run_id: str,
        count: int = 1,
        lease: float = 600,
        *,
        skip_sites: Collection[str] = (),
        started_only: bool = False,
    ) -> list[Item]:
        with self._lock_if_open():
            run, claimed, skipped = self._ready(run_id), list[Item](), []
            while run.heads and len(claimed) < count:
                rank, site = head = heapq.heappop(run.heads)
                if run.head_of.get(site) != rank:
                    continue
                item = run.items[rank[3]]
                if started_only and not item.started:
                    skipped.append(head)
                    break
                if site in skip_sites:
                    skipped.append(head)
                    continue
                self._remove(run, item)
                run.hold(item.key, time.monotonic() + lease)
                claimed.append(item)
            for head in skipped:
                heapq.heappush(run.heads, head)
            return claimed

    def complete(self, item: Item) -> None:
        with self._lock_if_open():
            run = self._runs.get(item.run_id)
            if run and run.due_at.pop(item.key, None) is not None:
                del run.items[item.key]
                self._sizes[item.run_id] -= 1

    def release(self, item: Item, delay: float = 0) -> None:
        with self._lock_if_open():
            if (run := self._runs.get(item.run_id)) and item.key in run.due_at:
                run.items[item.key] = item
                run.hold(item.key, time.monotonic() + delay)

    def depth(self, run_id: str | None = None) -> int:
        with self._lock_if_open():
            return self._sizes.total() if run_id is None else self._sizes[run_id]

    def pending(self, run_id: str) -> float | None:
        with self._lock_if_open():
            run = self._ready(run_id)
            if run.ranks:
                return 0.0
            return max(0.0, run.due_heap[0][0] - time.monotonic()) if run.due_at else None

    def reset(self, run_id: str | None = None) -> None:
        with self._lock_if_open():
            for name in list(self._runs) if run_id is None else [run_id]:
                run = self._runs.pop(name, _Run())
                for key in list(run.ranks):
                    self._remove(run, run.items[key])
                del self._sizes[name]

    def close(self) -> None:
        self._closed = True

    def _ready(self, run_id: str) -> _Run:
        run, now = self._runs.get(run_id) or _Run(), time.monotonic()
        while run.due_heap and (
            run.due_heap[0][0] <= now or run.due_at.get(run.due_heap[0][1]) != run.due_heap[0][0]
        ):
            until, key = heapq.heappop(run.due_heap)
            if run.due_at.get(key) == until:
                del run.due_at[key]
                self._put(run, run.items[key])
        return run

    def _put(self, run: _Run, item: Item) -> None:
        rank = run.ranks[item.key] = (not item.started, -item.priority, next(self._order), item.key)
        run.items[item.key] = item
        heapq.heappush(run.by_site.setdefault(item.site, []), rank)
        run.update_head(item.site)
        if not item.started:
            self._evictable.setdefault(item.priority, {})[item.run_id, item.key] = None

    def _remove(self, run: _Run, item: Item) -> None:
        del run.ranks[item.key]
        run.update_head(item.site)
        if (same_priority := self._evictable.get(item.priority)) is not None:
            same_priority.pop((item.run_id, item.key), None)
            if not same_priority:
                del self._evictable[item.priority]

    def _evict(self) -> None:
        if self._evictable:
            run_id, key = next(reversed(self._evictable[min(self._evictable)]))
            run = self._runs[run_id]
            self._remove(run, run.items.pop(key))
            self._sizes[run_id] -= 1
            self.evictions += 1

    def _lock_if_open(self) -> threading.Lock:
        if self._closed:
            raise Closed("the frontier is closed")
        return self._lock
