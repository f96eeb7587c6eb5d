"""A circuit breaker that tells an outage of Discovery from bad catalogs, and holds pushes back during an outage.

The breaker opens when pushes of 3 publishers fail with no answer from Discovery in between. Those publishers may
just have bad catalogs, so two probes keep pushing: one a second for any publisher, and two a second for publishers
that have not failed recently. The second probe gets a good edit past any number of bad catalogs. Any answer closes
the breaker.

If a publisher fails again after Discovery has answered another publisher, the fault is the publisher's own. Its
failures then use up attempts and do not count towards an outage, as long as Discovery keeps answering others.
"""

import math
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from crawlerd.db.queue import Admission, Gate, Lease

PROBE_SECONDS = 1.0
_HEALTHY_PROBE_SECONDS = 0.5
_PUBLISHERS_FOR_AN_OUTAGE = 3
_MIN_COOLDOWN_SECONDS = 15.0
_RECENT_ANSWER_SECONDS = 300.0
_MAX_CATALOGS = 10_000
_MAX_PUBLISHERS = 2000


@dataclass
class _Probe:
    """A slot for one sync at a time while the breaker is open."""

    interval: float
    next_start: float = 0.0
    catalog: str | None = None


class _Streak(NamedTuple):
    """When a publisher's pushes first and last failed, since Discovery last answered one of them."""

    first: float
    last: float


class Breaker(Gate):
    """One fetcher's view of whether Discovery is down. Any thread may call it."""

    def __init__(
        self, on_change: Callable[[bool], None], clock: Callable[[], float] = time.monotonic
    ) -> None:
        self._on_change = on_change
        self._clock = clock
        self._lock = threading.Lock()
        self._any_probe = _Probe(PROBE_SECONDS)
        self._healthy_probe = _Probe(_HEALTHY_PROBE_SECONDS)
        self._sent_at: dict[str, float] = {}
        self._last_up_at = -math.inf
        """When the newest push that got an answer was sent. Discovery may have gone down before the answer arrived."""
        self._streaks: dict[str, _Streak] = {}
        self._failed_catalogs: set[str] = set()
        """The catalogs that have failed since the last answer."""
        self._failed_publishers: set[str] = set()
        """The publishers whose failures since the last answer point to an outage."""
        self.is_open = False

    def admit(self, allowed: Admission) -> Admission:
        """Says which syncs may start. A sync that fails goes to the back of the queue, so the probes rotate."""
        with self._lock:
            if not self.is_open:
                return allowed
            now = self._clock()
            ready = [each for each in self._probes() if each.catalog is None and each.next_start <= now]
            if not ready:
                return Admission(0)
            probe = min(ready, key=lambda each: each.next_start)
            probe.next_start = now + probe.interval
            if probe is self._any_probe:
                return allowed._replace(limit=1)
            return allowed._replace(
                limit=1, shut_owners=frozenset(filter(self._is_cooling_down, self._streaks))
            )

    def may_push(self, catalog: str, node_id: str) -> bool:
        """Says whether a request may be sent now. Call `release` when the catalog's sync ends."""
        with self._lock:
            if self.is_open and not self._take_probe(catalog, node_id):
                return False
            self._sent_at[catalog] = self._clock()
            return True

    def ended(self, lease: Lease, error: BaseException | None) -> None:
        self.release(lease.key)

    def release(self, catalog: str) -> None:
        with self._lock:
            self._sent_at.pop(catalog, None)
            for probe in self._probes():
                if probe.catalog == catalog:
                    probe.catalog = None

    def answered(self, catalog: str, node_id: str) -> None:
        """Records that Discovery accepted or refused the request that `may_push` allowed."""
        with self._lock:
            self._last_up_at = max(self._last_up_at, self._sent_at.get(catalog, -math.inf))
            self._streaks.pop(node_id, None)
            self._failed_catalogs.clear()
            self._failed_publishers.clear()
            if self.is_open:
                self.is_open = False
                self._on_change(False)

    def failed(self, catalog: str, node_id: str, *, throttled: bool = False) -> list[str]:
        """Records a failure. If that opens the breaker, returns the catalogs that have failed since the last answer.

        `throttled` means that Discovery asked crawlerd to wait, which is never the publisher's fault.
        """
        with self._lock:
            suggests_outage = throttled or not self._is_at_fault(node_id)
            self._extend_streak(node_id)
            if self.is_open:
                return []
            if len(self._failed_catalogs) < _MAX_CATALOGS:
                self._failed_catalogs.add(catalog)
            if suggests_outage:
                self._failed_publishers.add(node_id)
            if len(self._failed_publishers) < _PUBLISHERS_FOR_AN_OUTAGE:
                return []
            self._open()
            return sorted(self._failed_catalogs)

    def _open(self) -> None:
        self.is_open = True
        for probe in self._probes():
            probe.next_start = self._clock() + probe.interval
        self._on_change(True)

    def _probes(self) -> tuple[_Probe, _Probe]:
        return self._healthy_probe, self._any_probe

    def _take_probe(self, catalog: str, node_id: str) -> bool:
        if any(probe.catalog == catalog for probe in self._probes()):
            return True
        allowed = (self._any_probe,) if self._is_cooling_down(node_id) else self._probes()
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
        if streak is None or self._clock() - self._last_up_at > _RECENT_ANSWER_SECONDS:
            return False
        return streak.first < self._last_up_at

    def _is_cooling_down(self, node_id: str) -> bool:
        """True if the publisher failed too recently to use the probe for healthy publishers.

        The cooldown must end, or a publisher that failed in a real outage would wait behind every bad catalog.
        It lasts 1 s for each failing publisher, and at least 15 s, so they use at most half of that probe's pushes.
        """
        streak = self._streaks.get(node_id)
        cooldown = max(_MIN_COOLDOWN_SECONDS, 2 * _HEALTHY_PROBE_SECONDS * len(self._streaks))
        return streak is not None and self._clock() - streak.last < cooldown
