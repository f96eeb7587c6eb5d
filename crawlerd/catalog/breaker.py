"""Tells an outage of Discovery from a bad catalog, and holds pushes back while it lasts."""

import threading
import time
from collections.abc import Callable

_PUBLISHERS_FOR_AN_OUTAGE = 3
_MAX_REMEMBERED = 10_000
PROBE_SECONDS = 1.0


class Breaker:
    """Opens when pushes for several publishers fail with no success between. Then one probe goes at a time."""

    def __init__(
        self, on_change: Callable[[bool], None], clock: Callable[[], float] = time.monotonic
    ) -> None:
        self._on_change = on_change
        self._clock = clock
        self._lock = threading.Lock()
        self._failed: dict[str, str] = {}
        self._probe: str | None = None
        self._next_start = 0.0
        self.is_open = False

    def admit(self, free: int) -> int:
        """How many syncs may start. Each that fails goes to the back of the queue, so the probe rotates."""
        with self._lock:
            if not self.is_open:
                return free
            if self._probe or self._clock() < self._next_start:
                return 0
            self._next_start = self._clock() + PROBE_SECONDS
            return min(free, 1)

    def may_push(self, catalog: str) -> bool:
        with self._lock:
            if self.is_open and self._probe is None:
                self._probe = catalog
            return not self.is_open or self._probe == catalog

    def release(self, catalog: str) -> None:
        with self._lock:
            if self._probe == catalog:
                self._probe = None

    def answered(self) -> None:
        """Discovery gave a verdict, for or against."""
        with self._lock:
            self._failed.clear()
            if self.is_open:
                self.is_open = False
                self._on_change(False)

    def failed(self, catalog: str, node_id: str) -> list[str]:
        """If this failure shows an outage, returns the catalogs that were blamed for it so far."""
        with self._lock:
            if self.is_open:
                return []
            if len(self._failed) < _MAX_REMEMBERED or node_id not in self._failed.values():
                self._failed[catalog] = node_id
            if len(set(self._failed.values())) < _PUBLISHERS_FOR_AN_OUTAGE:
                return []
            self.is_open = True
            self._next_start = self._clock() + PROBE_SECONDS
            self._on_change(True)
            return list(self._failed)
