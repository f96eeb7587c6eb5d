"""The fetcher processes of one node, for the daemon and for commands that work until something is done."""

import logging
import secrets
import signal
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import datetime
from functools import partial

from crawlerd import process
from crawlerd.config.settings import Settings
from crawlerd.db.database import Database, Dsn
from crawlerd.db.queue import JobKind
from crawlerd.errors import CrawlerdError
from crawlerd.metrics import Metrics
from crawlerd.shared_counts import SharedCounts

from .leasing import Jobs
from .supervisor import Child, Demand, Heartbeat, Supervisor
from .worker import Worker

log = logging.getLogger(__name__)

_MOST_BY_DEFAULT = 8
_CRASHES_BEFORE_GIVING_UP = 5
_SUSPECTS_SLOT = "suspects"
_SUSPECTS_SEEN_SECONDS = 3.0


@dataclass(frozen=True)
class Pool:
    settings: Settings
    dsn: Dsn
    job_kinds: Callable[[Database, Metrics], Sequence[JobKind]]
    untried_since: datetime | None = None
    counts: SharedCounts | None = None
    node_id: str = field(default_factory=lambda: secrets.token_hex(6))

    @property
    def size(self) -> int:
        return self.settings.workers or min(_MOST_BY_DEFAULT, process.usable_cores())

    @property
    def patience(self) -> float:
        """How long to wait for the database: short enough to reconnect before a lease ends."""
        return min(30.0, max(5.0, self.settings.lease_seconds / 2))

    @property
    def heartbeat_timeout(self) -> float:
        """Longer than any wait that a healthy child makes between two heartbeats."""
        return 3 * self.patience + 5

    def children(self) -> list[Child]:
        """The fetchers, and one more that runs only while suspects are due, so that they kill no other job."""
        demand = Demand(_SUSPECTS_SEEN_SECONDS)
        fetchers = [
            Child("fetcher", f"fetcher-{number}", partial(self._fetch, number, demand))
            for number in range(self.size)
        ]
        return [*fetchers, Child("fetcher", _SUSPECTS_SLOT, partial(self._fetch, None, demand), demand)]

    @contextmanager
    def working(self) -> Iterator[Callable[[float], None]]:
        """Runs the fetchers alone. Call what it yields to wait; that raises KeyboardInterrupt on a signal."""
        crashes: list[str] = []

        def wait(seconds: float) -> None:
            supervisor.check_children(seconds)
            if supervisor.stop_requests:
                raise KeyboardInterrupt
            if crashes.count("crashed") >= _CRASHES_BEFORE_GIVING_UP:
                raise CrawlerdError("the workers keep crashing; the log above says why")

        with Supervisor(
            self.children(),
            self.settings.shutdown_grace_seconds,
            self.heartbeat_timeout,
            lambda _, why: crashes.append(why),
        ) as supervisor:
            yield wait

    def _fetch(self, number: int | None, demand: Demand, heartbeat: Heartbeat) -> None:
        """Runs a fetcher. The one with no `number` runs the suspects."""
        settings, slot = self.settings, _SUSPECTS_SLOT if number is None else f"fetcher-{number}"
        if settings.pin_workers and number is not None:
            # The first core is chosen at random, since containers that share a host all have the same process ids.
            process.pin_to_core(int(self.node_id, 16) + number)
        process.share_one_heap()
        if self.counts:
            self.counts.count_as(slot)
        database = Database(self.dsn, size=2, patience=self.patience, keyed=True)
        kinds = self.job_kinds(database, Metrics())
        jobs: Jobs = "suspects" if number is None else "ordinary"
        holder = f"{self.node_id}/{slot}"
        fetcher = Worker(settings, database, kinds, holder, self.untried_since, jobs, demand.renew)
        graces = iter([settings.shutdown_grace_seconds])
        signal.signal(signal.SIGTERM, lambda *_: fetcher.stop(next(graces, 0.0)))
        check_at = time.monotonic() + 1

        def check() -> None:
            nonlocal check_at
            heartbeat()
            if jobs == "suspects" and fetcher.is_idle and not demand.is_on:
                fetcher.stop(settings.fetch_timeout_seconds)
            if time.monotonic() >= check_at:
                check_at = time.monotonic() + 1
                if process.resident_bytes() > settings.max_worker_memory_bytes:
                    log.warning("over maxWorkerMemoryBytes; finishing its jobs, then restarting")
                    fetcher.stop(2 * settings.fetch_timeout_seconds)
                    check_at = float("inf")

        fetcher.run(check)
        database.close()
