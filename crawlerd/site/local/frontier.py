"""The frontier of one process. Its waiting and finished URLs are in a temporary file, so memory does not grow."""

import heapq
import itertools
import pickle
import threading
import time
from collections.abc import Collection, Iterable, Sequence
from dataclasses import fields
from operator import attrgetter
from typing import NamedTuple

from crawlerd.site.frontier import Item
from crawlerd.site.store import Closed
from crawlerd.site.temporary_tables import TemporaryTables

# Every key that a run has seen has a row. Its `item` is NULL unless the item is waiting.
_SCHEMA = """
CREATE TABLE url (arrival INTEGER PRIMARY KEY, key UNIQUE, site, started, priority, depth, item);
CREATE INDEX by_site ON url (site, NOT started, -priority) WHERE item NOT NULL;
"""
_INTO_URL = "INTO url VALUES (NULL, ?, ?, ?, ?, ?, ?)"
_MOVE_NEARER = "UPDATE url SET priority = ?2, depth = ?3 WHERE key = ?1 AND depth > ?3 AND item NOT NULL"
_FIRST_OF_SITE = """
SELECT NOT started, -priority, arrival, site, depth, item FROM url WHERE site = ? AND item NOT NULL
ORDER BY NOT started, -priority, arrival LIMIT 1"""
_INDEX_FOR_EVICTION = "CREATE INDEX IF NOT EXISTS by_priority ON url (priority DESC) WHERE item NOT NULL"
_LOWEST = "SELECT arrival, site FROM url WHERE item NOT NULL AND NOT started ORDER BY priority, arrival DESC LIMIT ?"
_TAKE = "UPDATE url SET item = NULL WHERE arrival = ?"
_values_of = attrgetter(*(each.name for each in fields(Item)))


class _Head(NamedTuple):
    """The first waiting item of a site. The lowest head is claimed first."""

    is_new: bool
    minus_priority: int
    arrival: int
    site: str
    depth: int
    pickled: bytes

    def item(self) -> Item:
        item = Item(*pickle.loads(self.pickled))
        item.depth, item.priority = self.depth, -self.minus_priority
        return item


def _row(item: Item) -> tuple[object, ...]:
    pickled = None if item.kind == "seen" else pickle.dumps(_values_of(item))
    return item.key, item.site, item.started, item.priority, item.depth, pickled


class _Run:
    """One run's items. The heaps are cleaned lazily, so `_head_of` and `_held` say which entries are valid."""

    def __init__(self) -> None:
        self.size = 0
        """How many items are waiting, claimed or delayed."""
        self._tables = TemporaryTables(_SCHEMA)
        self._head_of: dict[str, _Head] = {}
        self._heads: list[_Head] = []
        self._held: dict[str, tuple[float, Item]] = {}
        """Each claimed or delayed item by its key, with the time at which it can be claimed again."""
        self._due: list[tuple[float, str]] = []

    def add(self, items: Sequence[Item]) -> int:
        """Returns how many were new. Either all the items are of the kind `seen`, or none is."""
        added = self._tables.write(f"INSERT OR IGNORE {_INTO_URL}", map(_row, items))
        if items[0].kind == "seen":
            return 0
        if added < len(items):
            self._tables.write(_MOVE_NEARER, ((each.key, each.priority, each.depth) for each in items))
        self.size += added
        self._update_heads(each.site for each in items)
        return added

    def evict(self, count: int) -> int:
        """Drops up to `count` waiting items of the lowest priority, and returns how many."""
        self._tables.write(_INDEX_FOR_EVICTION, [()])
        lowest = list(self._tables.read(_LOWEST, count))
        self._tables.write(_TAKE, ((arrival,) for arrival, _ in lowest))
        self._update_heads(site for _, site in lowest)
        self.size -= len(lowest)
        return len(lowest)

    def claim(self, count: int, lease: float, skip_sites: Collection[str], started_only: bool) -> list[Item]:
        self._queue_due_items()
        claimed, skipped = list[Item](), []
        while self._heads and len(claimed) < count and not (started_only and self._heads[0].is_new):
            head = heapq.heappop(self._heads)
            if self._head_of.get(head.site) is not head:
                continue
            if head.site in skip_sites:
                skipped.append(head)
                continue
            self._tables.write(_TAKE, [(head.arrival,)])
            self._update_heads([head.site])
            claimed.append(item := head.item())
            self._hold(item, lease)
        for head in skipped:
            heapq.heappush(self._heads, head)
        return claimed

    def complete(self, item: Item) -> None:
        if self._held.pop(item.key, None):
            self.size -= 1

    def release(self, item: Item, delay: float) -> None:
        if item.key in self._held:
            self._hold(item, delay)

    def pending(self) -> float | None:
        self._queue_due_items()
        if self._head_of:
            return 0.0
        return max(0.0, self._due[0][0] - time.monotonic()) if self._held else None

    def _hold(self, item: Item, seconds: float) -> None:
        until = time.monotonic() + seconds
        self._held[item.key] = until, item
        heapq.heappush(self._due, (until, item.key))

    def _queue_due_items(self) -> None:
        now, items = time.monotonic(), []
        while self._due:
            until, key = self._due[0]
            if key in self._held and self._held[key][0] == until:
                if until > now:
                    break
                items.append(self._held.pop(key)[1])
            heapq.heappop(self._due)
        if items:
            self._tables.write(f"REPLACE {_INTO_URL}", map(_row, items))
            self._update_heads(each.site for each in items)

    def _update_heads(self, sites: Iterable[str]) -> None:
        for site in set(sites):
            found = [_Head(*row) for row in self._tables.read(_FIRST_OF_SITE, site)]
            if not found:
                self._head_of.pop(site, None)
            elif found[0] != self._head_of.get(site):
                self._head_of[site] = found[0]
                heapq.heappush(self._heads, found[0])


class MemoryFrontier:
    """Past `capacity` items in a run, it drops the waiting ones of the lowest priority, and counts `evictions`."""

    def __init__(self, capacity: int = 10_000_000) -> None:
        self.evictions = 0
        self._capacity = capacity
        self._lock = threading.Lock()
        self._runs: dict[str, _Run] = {}
        self._closed = False

    def enqueue(self, items: Iterable[Item]) -> int:
        added = 0
        with self._lock_if_open():
            for (run_id, _), alike in itertools.groupby(items, lambda each: (each.run_id, each.kind)):
                run = self._runs.get(run_id) or self._runs.setdefault(run_id, _Run())
                added += run.add(list(alike))
                if run.size > self._capacity:
                    self.evictions += run.evict(run.size - self._capacity)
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
            run = self._runs.get(run_id)
            return run.claim(count, lease, skip_sites, started_only) if run else []

    def complete(self, item: Item) -> None:
        with self._lock_if_open():
            if run := self._runs.get(item.run_id):
                run.complete(item)

    def release(self, item: Item, delay: float = 0) -> None:
        with self._lock_if_open():
            if run := self._runs.get(item.run_id):
                run.release(item, delay)

    def depth(self, run_id: str | None = None) -> int:
        with self._lock_if_open():
            return sum(run.size for name, run in self._runs.items() if run_id in (None, name))

    def pending(self, run_id: str) -> float | None:
        with self._lock_if_open():
            run = self._runs.get(run_id)
            return run.pending() if run else None

    def reset(self, run_id: str | None = None) -> None:
        with self._lock_if_open():
            self._runs = {name: run for name, run in self._runs.items() if run_id not in (None, name)}

    def close(self) -> None:
        with self._lock:
            self._closed, self._runs = True, {}

    def _lock_if_open(self) -> threading.Lock:
        if self._closed:
            raise Closed("the frontier is closed")
        return self._lock
