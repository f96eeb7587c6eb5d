"""The pace of one visit."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

from crawlerd.db.queue import Lease
from crawlerd.net.errors import Timeout
from crawlerd.site.config import Config
from crawlerd.site.pace import Limiter, Pace, Postponed, Turn
from crawlerd.site.visit import PATIENCE

SLOT_WAIT = 1.0


class LeasedLimiter(Limiter):
    """Lets requests go to the leased site alone, while the lease holds and the run has a slot."""

    def __init__(self, lease: Lease, pace: Pace) -> None:
        super().__init__()
        self._lease = lease
        self._sites[lease.key] = pace
        self.slots = threading.Semaphore()
        """The requests that the run being served may have in flight in this process."""
        self.crowded = False
        """A request has waited in vain for a slot."""

    @property
    def must_end(self) -> bool:
        return self._lease.stalled or self._lease.wanted_back or self.crowded

    @contextmanager
    def turn(
        self, site: str, config: Config, after: float = 0.0, patience: float = PATIENCE
    ) -> Iterator[Turn]:
        if self.must_end or site != self._lease.key or max(after, self.wait(site, config)) > patience:
            raise Postponed(site, after)
        if not self.slots.acquire(timeout=SLOT_WAIT):
            self.crowded = True
            raise Postponed(site, after)
        try:
            with super().turn(site, config, after, patience) as turn:
                self._lease.check()
                try:
                    yield turn
                except Timeout:
                    self._lease.stalled = True
                    raise
        finally:
            self.slots.release()
