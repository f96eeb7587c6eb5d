"""The rate limiters that a visit uses. They check the site's lease before each request."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

from crawlerd.db.queue import Lease
from crawlerd.net.errors import Timeout
from crawlerd.site.config import Config
from crawlerd.site.fetch.pace import Limiter, Postponed, Turn
from crawlerd.site.run.visit import LONGEST_SLEEP

SLOT_WAIT = 1.0


class AnySiteLimiter(Limiter):
    """Allows requests to any site while the lease is held, because a rendered page loads from other sites too."""

    def __init__(self, shared: Limiter, lease: Lease) -> None:
        super().__init__()
        self._shared = shared
        self._lease = lease

    def wait(self, site: str, config: Config) -> float:
        return self._shared.wait(site, config)

    def gap(self, site: str, config: Config) -> float:
        return self._shared.gap(site, config)

    def note_crawl_delay(self, site: str, seconds: float) -> None:
        self._shared.note_crawl_delay(site, seconds)

    @contextmanager
    def turn(
        self, site: str, config: Config, after: float = 0.0, patience: float = LONGEST_SLEEP
    ) -> Iterator[Turn]:
        with self._shared.turn(site, config, after, patience) as turn:
            self._lease.check()
            yield turn


class LeasedLimiter(AnySiteLimiter):
    """Lets requests go to the leased site alone, and only while the run has a slot."""

    def __init__(self, shared: Limiter, lease: Lease) -> None:
        super().__init__(shared, lease)
        self.for_rendering = AnySiteLimiter(shared, lease)
        self.slots = threading.Semaphore()
        """The requests that the run being served may have in flight in this process."""
        self.timed_out_for_slot = False
        """A request gave up after waiting SLOT_WAIT seconds for a slot."""

    @property
    def must_end(self) -> bool:
        return self._lease.stalled or self._lease.wanted_back or self.timed_out_for_slot

    @contextmanager
    def turn(
        self, site: str, config: Config, after: float = 0.0, patience: float = LONGEST_SLEEP
    ) -> Iterator[Turn]:
        if self.must_end or site != self._lease.key or max(after, self.wait(site, config)) > patience:
            raise Postponed(site, after)
        if not self.slots.acquire(timeout=SLOT_WAIT):
            self.timed_out_for_slot = True
            raise Postponed(site, after)
        try:
            with super().turn(site, config, after, patience) as turn:
                try:
                    yield turn
                except Timeout:
                    self._lease.stalled = True
                    raise
        finally:
            self.slots.release()
