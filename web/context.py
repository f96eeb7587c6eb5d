"""The settings, database and metrics that all routes share."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property

from crawlerd.config.settings import Settings
from crawlerd.db import operator_key
from crawlerd.db.database import Database
from crawlerd.errors import OverLimit
from crawlerd.metrics import Metrics
from crawlerd.shared_counts import SharedCounts

THREADS = 64
MAX_WAITING_CALLS = 48


@dataclass(frozen=True)
class Caller:
    name: str
    role: str
    key: str = field(repr=False)


@dataclass
class Context:
    settings: Settings
    database: Database
    metrics: Metrics
    counts: SharedCounts
    stopping: threading.Event = field(default_factory=threading.Event)
    _waiting: threading.Semaphore = field(default_factory=lambda: threading.Semaphore(MAX_WAITING_CALLS))

    @cached_property
    def callers(self) -> list[Caller]:
        """The first has the operator's own key."""
        named = (Caller(*each.split(":", 2)) for each in self.settings.api_keys)
        return [Caller("apiKey", "operate", operator_key.of(self.database, self.settings)), *named]

    @contextmanager
    def waiting(self) -> Iterator[None]:
        """Counts a slow call, such as an export. Only 48 may run at once, which leaves threads for the probes."""
        if not self._waiting.acquire(blocking=False):
            raise OverLimit(f"{MAX_WAITING_CALLS} calls are already waiting on this node; try again shortly")
        try:
            yield
        finally:
            self._waiting.release()
