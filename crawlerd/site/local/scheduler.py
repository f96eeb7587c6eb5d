"""Takes an in-process run's items from its frontier, and fetches them on threads as pace and budget allow."""

import threading
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import suppress
from dataclasses import replace
from queue import Empty, SimpleQueue
from typing import Protocol, runtime_checkable

from crawlerd.site.fetch.pace import Limiter
from crawlerd.site.fetch.request import Fetches
from crawlerd.site.frontier import Frontier, Item
from crawlerd.site.model.causes import Note
from crawlerd.site.options.plan import Plan
from crawlerd.site.report.link_report import LinkReport
from crawlerd.site.run.run_budget import RunBudget
from crawlerd.site.run.visit import Finding, already_checked, skipped

_LONGEST_TICK = 1.0


@runtime_checkable
class Interruptible(Protocol):
    """A fetcher that can abort its requests, so that a run which ends need not wait for them."""

    def break_off(self, threads: Collection[int]) -> None: ...

    def close(self) -> None: ...


class Scheduler:
    """One thread at a time may use a Scheduler, except that any thread may call `wake`."""

    def __init__(
        self, plan: Plan, frontier: Frontier, limiter: Limiter, budget: RunBudget, links: LinkReport
    ) -> None:
        self._plan = plan
        self._frontier = frontier
        self._limiter = limiter
        self._budget = budget
        self._links = links
        self._claimed: dict[str, Item] = {}
        """The items that this run has claimed, and neither completed nor released."""
        self._deferred: dict[str, Item] = {}
        """The claimed items whose kind the budget does not allow to start now."""
        self._startable = budget.startable_kinds()
        self._admitted: set[str] = set()
        """The keys of unfinished items that have a slot in this process's budget."""
        self._in_flight: dict[Future[Finding], str] = {}
        """Each running fetch, with its site."""
        self._recent_sites: set[str] = set()
        self._fetches_by_site: Counter[str] = Counter()
        self._done: SimpleQueue[Future[Finding] | None] = SimpleQueue()
        self.thread_ids: set[int] = set()
        self._pool = ThreadPoolExecutor(plan.config.concurrency, "crawl", _note_thread, (self.thread_ids,))

    def enqueue(self, items: Sequence[Item], *, listed: bool) -> None:
        """Adds items to the frontier and counts them. `listed` means that they are seeds or sitemap entries."""
        frontier = self._frontier
        evicted = getattr(frontier, "evictions", 0)
        if others := [item for item in items if item.kind in ("sitemap", "seen")]:
            frontier.enqueue(others)
        if for_pages := [item for item in items if item.purpose.serves_a_page]:
            self._budget.note_serving(frontier.enqueue(for_pages))
        if pages := [item for item in items if item.kind == "page"]:
            self._budget.note_queued(frontier.enqueue(pages), listed=listed)
        self._budget.note(Note.EVICTED, getattr(frontier, "evictions", 0) - evicted)

    def tick(self, visit: Callable[[Item], Finding]) -> Iterator[Finding]:
        """Starts `visit` for each item that may start, and yields what has finished. It waits 1 s at most."""
        busy = Counter(self._in_flight.values())
        waits = self._waits_of_recent_sites(busy)
        blocked = {
            site for site, seconds in waits.items() if seconds > 0 or busy[site] >= self._max_in_flight(site)
        }
        self._release_startable()
        while len(self._in_flight) < self._plan.config.concurrency and (item := self._claim(blocked)):
            if finding := self._admit(item):
                yield finding
                yield from self._collect(0)
                return
            site = item.site
            busy[site] += 1
            if busy[site] >= self._max_in_flight(site):
                blocked.add(site)
            self._start(visit, item)
        pending = self._frontier.pending(self._plan.run_id) or 0.0
        pauses = [seconds for seconds in (*waits.values(), pending) if seconds > 0]
        yield from self._collect(min(self._plan.options.idle_poll, _LONGEST_TICK, *pauses))

    def finish_item(self, finding: Finding) -> None:
        """Completes the item in the frontier, or releases it there if it is to be tried again."""
        item = finding.item
        self._claimed.pop(item.key, None)
        self._recent_sites.add(item.site)
        if finding.retry_in is None:
            self._admitted.discard(item.key)
            self._frontier.complete(item)
        else:
            self._frontier.release(item, finding.retry_in)

    def is_drained(self) -> bool:
        if self._in_flight:
            return False
        # Another process that shares the frontier may have taken the requisites and checks that this one queued.
        has_tried_all = self._budget.is_full and not self._admitted and not self._recent_sites
        return has_tried_all or self._frontier.pending(self._plan.run_id) is None

    def wake(self) -> None:
        """Ends the wait in `tick`."""
        self._done.put(None)

    def stop_threads(self, fetcher: Fetches) -> None:
        """Aborts the requests in flight if the fetcher can, and waits for the threads to end."""
        if isinstance(fetcher, Interruptible):
            while wait(self._in_flight, 0.02).not_done:
                fetcher.break_off(self.thread_ids)
            fetcher.close()
        self._pool.shutdown()

    def release_all(self) -> None:
        self._release(list(self._claimed.values()))

    def _waits_of_recent_sites(self, busy: Counter[str]) -> dict[str, float]:
        """Returns the wait for each site that is busy or not yet ready, and forgets the other sites."""
        waits = {}
        for site in self._recent_sites:
            seconds = self._limiter.wait(site, self._plan.config)
            if seconds > 0 or busy[site]:
                waits[site] = seconds
        self._recent_sites = set(waits)
        return waits

    def _max_in_flight(self, site: str) -> int:
        """A site that needs no gap between requests gets one more parallel request for each finished fetch."""
        if self._limiter.is_paced(site, self._plan.config):
            return 1
        return min(1 + self._fetches_by_site[site], self._plan.site_concurrency)

    def _release_startable(self) -> None:
        kinds = self._budget.startable_kinds()
        if kinds != self._startable:
            self._startable = kinds
            self._release([item for item in self._deferred.values() if item.kind in kinds])

    def _release(self, items: list[Item]) -> None:
        for item in items:
            self._frontier.release(replace(item, started=False))
            self._claimed.pop(item.key, None)
            self._deferred.pop(item.key, None)

    def _claim(self, blocked: Collection[str]) -> Item | None:
        while claimed := self._frontier.claim(
            self._plan.run_id, skip_sites=blocked, started_only=not self._budget.startable_kinds()
        ):
            item = claimed[0]
            item.started = item.key in self._admitted
            self._claimed[item.key] = item
            if not self._budget.must_wait(item):
                self._deferred.pop(item.key, None)
                return item
            self._deferred[item.key] = item
        return None

    def _admit(self, item: Item) -> Finding | None:
        """Gives the item its slot in the budget and returns None, or returns its result if it needs no request."""
        if item.kind == "check" and self._links.knows(item.url):
            return already_checked(item)
        if cause := self._budget.admit(item):
            return skipped(item, cause)
        return None

    def _start(self, visit: Callable[[Item], Finding], item: Item) -> None:
        self._admitted.add(item.key)
        self._recent_sites.add(site := item.site)
        future = self._pool.submit(visit, item)
        self._in_flight[future] = site
        future.add_done_callback(self._done.put)

    def _collect(self, timeout: float) -> Iterator[Finding]:
        with suppress(Empty):
            future = self._done.get(timeout=timeout)
            while future:
                self._fetches_by_site[self._in_flight.pop(future)] += 1
                yield future.result()
                future = self._done.get_nowait()


def _note_thread(thread_ids: set[int]) -> None:
    thread_ids.add(threading.get_ident())
