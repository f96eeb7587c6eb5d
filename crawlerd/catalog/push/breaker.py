"""Tells an outage of Discovery from bad catalogs, and holds pushes back while it lasts.

The breaker opens when pushes for several publishers fail with no answer between. That may be an outage, or
only those publishers, so two probes go on: one for any publisher, and one for those that have not failed
lately. The second carries a healthy edit past any number of bad catalogs, and its answer closes the breaker.

A publisher that fails again after Discovery has answered another is at fault itself. Its failures then use
attempts and are no sign of an outage, for as long as Discovery keeps answering others.
"""

import math
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from crawlerd.db.queue import Admission

PROBE_SECONDS = 1.0
_FRESH_PROBE_SECONDS = 0.5
_PUBLISHERS_FOR_AN_OUTAGE = 3
_SHORTEST_REST_SECONDS = 15.0
_PROOF_LASTS_SECONDS = 300.0
_MAX_CATALOGS = 10_000
_MAX_PUBLISHERS = 2000


@dataclass
class _Probe:
    """A slot for one sync at a time while the breaker is open."""

    every: float
    next_start: float = 0.0
    catalog: str | None = None


class _Streak(NamedTuple):
    """When a publisher's pushes first and last failed, since Discovery last answered one of them."""

    first: float
    last: float


class Breaker:
    """One fetcher's view of whether Discovery is down. Any thread may call it."""

    def __init__(
        self, on_change: Callable[[bool], None], clock: Callable[[], float] = time.monotonic
    ) -> None:
        self._on_change = on_change
        self._clock = clock
        self._lock = threading.Lock()
        self._any_probe = _Probe(PROBE_SECONDS)
        self._fresh_probe = _Probe(_FRESH_PROBE_SECONDS)
        self._sent_at: dict[str, float] = {}
        self._proven_up_at = -math.inf
        """When the newest push that got an answer was sent. A late answer says nothing of the time since."""
        self._streaks: dict[str, _Streak] = {}
        self._blamed: set[str] = set()
        """The catalogs that have failed since the last answer."""
        self._witnesses: set[str] = set()
        """The publishers whose failures since the last answer point to an outage."""
        self.is_open = False

    def admit(self, free: int) -> Admission:
        """Says which syncs may start. A sync that fails goes to the back of the queue, so the probes rotate."""
        with self._lock:
            if not self.is_open:
                return Admission(free)
            now = self._clock()
            ready = [each for each in self._probes() if each.catalog is None and each.next_start <= now]
            if not ready:
                return Admission(0)
            probe = min(ready, key=lambda each: each.next_start)
            probe.next_start = now + probe.every
            if probe is self._any_probe:
                return Admission(1)
            return Admission(1, frozenset(filter(self._is_resting, self._streaks)))

    def guard(self, admit: Callable[[int], Admission]) -> Callable[[int], Admission]:
        """Returns an admission that follows `admit`, but lets only probes through during an outage."""

        def guarded(free: int) -> Admission:
            wanted = admit(free)
            if wanted.limit and self.is_open:
                return self.admit(wanted.limit)
            return wanted

        return guarded

    def may_push(self, catalog: str, node_id: str) -> bool:
        """Says whether a request may be sent now. Call `release` when the catalog's sync ends."""
        with self._lock:
            if self.is_open and not self._take_probe(catalog, node_id):
                return False
            self._sent_at[catalog] = self._clock()
            return True

    def release(self, catalog: str) -> None:
        with self._lock:
            self._sent_at.pop(catalog, None)
            for probe in self._probes():
                if probe.catalog == catalog:
                    probe.catalog = None

    def answered(self, catalog: str, node_id: str) -> None:
        """Notes that Discovery gave a verdict, for or against, on the request that `may_push` allowed."""
        with self._lock:
            self._proven_up_at = max(self._proven_up_at, self._sent_at.get(catalog, -math.inf))
            self._streaks.pop(node_id, None)
            self._blamed.clear()
            self._witnesses.clear()
            if self.is_open:
                self.is_open = False
                self._on_change(False)

    def failed(self, catalog: str, node_id: str, *, throttled: bool = False) -> list[str]:
        """Notes a failure. If it shows an outage, returns the catalogs that were blamed for it so far.

        A `throttled` push was told by Discovery to wait, which is never its publisher's fault.
        """
        with self._lock:
            is_witness = throttled or not self._is_at_fault(node_id)
            self._extend_streak(node_id)
            if self.is_open:
                return []
            if len(self._blamed) < _MAX_CATALOGS:
                self._blamed.add(catalog)
            if is_witness:
                self._witnesses.add(node_id)
            if len(self._witnesses) < _PUBLISHERS_FOR_AN_OUTAGE:
                return []
            self._open()
            return sorted(self._blamed)

    def _open(self) -> None:
        self.is_open = True
        for probe in self._probes():
            probe.next_start = self._clock() + probe.every
        self._on_change(True)

    def _probes(self) -> tuple[_Probe, _Probe]:
        return self._fresh_probe, self._any_probe

    def _take_probe(self, catalog: str, node_id: str) -> bool:
        if any(probe.catalog == catalog for probe in self._probes()):
            return True
        allowed = (self._any_probe,) if self._is_resting(node_id) else self._probes()
        for probe in allowed:
            if probe.catalog is None:
                probe.catalog = catalog
                return True
        return False

    def _extend_streak(self, node_id: str) -> None:
        now = self._clock()
        streak = self._streaks.pop(node_id, _Streak(now, now))
        self._streaks[node_id] = streak._replace(last=now)
        if len(self._streaks) > _MAX_PUBLISHERS:
            least_recent = next(iter(self._streaks))
            del self._streaks[least_recent]

    def _is_at_fault(self, node_id: str) -> bool:
        """True if Discovery has lately answered a push that was sent after this publisher began to fail."""
        streak = self._streaks.get(node_id)
        if streak is None or self._clock() - self._proven_up_at > _PROOF_LASTS_SECONDS:
            return False
        return streak.first < self._proven_up_at

    def _is_resting(self, node_id: str) -> bool:
        """True if the publisher failed too recently to use the fresh probe.

        The rest ends, or a publisher that failed in a true outage would wait behind every bad catalog after
        it. The rest grows with the number who fail, so that they take at most half of that probe's turns.
        """
        streak = self._streaks.get(node_id)
        rest = max(_SHORTEST_REST_SECONDS, 2 * _FRESH_PROBE_SECONDS * len(self._streaks))
        return streak is not None and self._clock() - streak.last < rest
