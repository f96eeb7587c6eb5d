"""The fetcher processes of one node, for the daemon and for commands that work until something is done."""

import logging
import os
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

from .supervisor import Child, Heartbeat, Supervisor
from .worker import Worker

log = logging.getLogger(__name__)

_MOST_BY_DEFAULT = 8
_CRASHES_BEFORE_GIVING_UP = 5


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
        return [
            Child("fetcher", f"fetcher-{number}", partial(self._fetch, number)) for number in range(self.size)
        ]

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

    def _fetch(self, number: int, heartbeat: Heartbeat) -> None:
        settings, slot = self.settings, f"fetcher-{number}"
        if settings.pin_workers:
            process.pin_to_core(os.getppid() + number)
        process.share_one_heap()
        if self.counts:
            self.counts.count_as(slot)
        database = Database(self.dsn, size=2, patience=self.patience, keyed=True)
        kinds = self.job_kinds(database, Metrics())
        fetcher = Worker(settings, database, kinds, f"{self.node_id}/{slot}", self.untried_since)
        graces = iter([settings.shutdown_grace_seconds])
        signal.signal(signal.SIGTERM, lambda *_: fetcher.stop(next(graces, 0.0)))
        check_at = time.monotonic() + 1

        def beat_and_check_memory() -> None:
            nonlocal check_at
            heartbeat()
            if time.monotonic() >= check_at:
                check_at = time.monotonic() + 1
                if process.resident_bytes() > settings.max_worker_memory_bytes:
                    log.warning("over maxWorkerMemoryBytes; finishing its jobs, then restarting")
                    fetcher.stop(2 * settings.fetch_timeout_seconds)
                    check_at = float("inf")

        fetcher.run(beat_and_check_memory)
        database.close()
