"""When a site may get its next request. `Pace` calculates the time, and `Limiter` makes threads wait for it."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Self

from crawlerd.net.retry import LONGEST_PAUSE
from crawlerd.site.config import Config

_LONG_AGO = -1e9
_NOTICEABLE_LATENCY = 0.3
_FORGET_FROM_SITES = 1000
_FORGET_AFTER_SECONDS = 600.0
_TIMES = ("last", "hold", "bucket")
_MEASURES = ("crawl_delay", "latency", "usual_latency", "refusal_rate")


@dataclass(slots=True)
class Pace:
    """One site's request history. A gap starts when a request ends, so the server sees at least that gap."""

    last: float = _LONG_AGO
    """When the last request ended."""
    hold: float = _LONG_AGO
    """No request may start before this time, even from a run with a shorter delay."""
    bucket: float = _LONG_AGO
    """When the token bucket of `host_rate` is full again."""
    crawl_delay: float = 0.0
    latency: float = 0.0
    usual_latency: float = 0.0
    refusal_rate: float = 0.0
    in_flight: int = 0
    adopted_at: float = _LONG_AGO

    @property
    def slowdown(self) -> float:
        """The gap, in seconds, that backs off when the site's latency or its share of 429 and 503 replies rises."""
        extra_latency = 0.0
        if self.latency > _NOTICEABLE_LATENCY:
            extra_latency = self.latency - 2 * self.usual_latency
        wanted = max(min(extra_latency, 10.0), 4 * self.refusal_rate**3)
        return wanted if wanted > 0.02 else 0.0

    def gap(self, config: Config) -> float:
        return max(config.per_host_delay, self.crawl_delay, self.slowdown)

    def ready_at(self, config: Config) -> float:
        ready = max(self.hold, self.last + self.gap(config))
        if config.host_rate:
            return max(ready, self.bucket - (config.host_burst - 1) / config.host_rate)
        return ready

    def start(self, now: float, config: Config) -> None:
        self.in_flight += 1
        if config.host_rate:
            self.bucket = max(self.bucket, now) + 1 / config.host_rate

    def finish(self, now: float, config: Config, report: "Turn") -> None:
        self.in_flight -= 1
        self.last = now
        refused = 1.0 if report.status in (429, 503) else 0.0
        self.refusal_rate += 0.2 * (refused - self.refusal_rate)
        if 200 <= report.status < 400:  # An error page's latency says nothing about the server's load.
            self._note_latency(report.latency)
        self.hold = max(self.ready_at(config), now + min(report.retry_after, LONGEST_PAUSE))

    def _note_latency(self, seconds: float) -> None:
        """`latency` is a moving average. `usual_latency` falls with it at once, but rises only slowly."""
        if self.latency:
            self.latency += 0.3 * (seconds - self.latency)
        else:
            self.latency = seconds
        if self.usual_latency:
            self.usual_latency = min(self.latency, self.usual_latency * 1.02)
        else:
            self.usual_latency = self.latency

    def to_memo(self, now: float) -> dict[str, float]:
        times = {name: getattr(self, name) - now for name in _TIMES}
        return times | {name: getattr(self, name) for name in _MEASURES}

    @classmethod
    def from_memo(cls, memo: dict[str, float] | None, written_at: float) -> Self:
        pace = cls()
        for name, value in (memo or {}).items():
            if name in _TIMES:
                setattr(pace, name, written_at + value)
            elif name in _MEASURES:
                setattr(pace, name, value)
        return pace


@dataclass(slots=True)
class Turn:
    """What the fetcher tells the limiter about the request that it made."""

    status: int = 0
    latency: float = 0.0
    retry_after: float = 0.0


class Postponed(Exception):
    """The request must wait for longer than its caller wants to block."""

    def __init__(self, site: str, wait: float) -> None:
        self.site = site
        self.wait = wait


class Limiter:
    """Spaces requests to each site. Crawlers that share a Limiter share each site's pace."""

    def __init__(
        self, clock: Callable[[], float] = time.monotonic, sleep: Callable[[float], object] = time.sleep
    ) -> None:
        self._clock = clock
        self._sleep = sleep
        self._lock = threading.Lock()
        self._sites: dict[str, Pace] = {}
        self._forget_at_size = _FORGET_FROM_SITES

    def wait(self, site: str, config: Config) -> float:
        """Returns the seconds until the site may get a request, or 0 if it may now."""
        pace = self._sites.get(site)
        if pace is None:
            return 0.0
        gap = pace.gap(config) if pace.in_flight else 0.0
        return max(gap, pace.ready_at(config) - self._clock())

    def gap(self, site: str, config: Config) -> float:
        """Returns the least time between two requests to the site."""
        return (self._sites.get(site) or Pace()).gap(config)

    def is_paced(self, site: str, config: Config) -> bool:
        """Returns whether the site's requests must go one at a time."""
        return self.gap(site, config) > 0

    def adopt(self, site: str, other: Pace) -> Pace:
        """Merges a site's Pace from another process into this limiter's, and returns the merged Pace."""
        with self._lock:
            pace = self._pace(site)
            for name in _TIMES:
                setattr(pace, name, max(getattr(pace, name), getattr(other, name)))
            for name in _MEASURES:
                setattr(pace, name, getattr(other, name))
            pace.adopted_at = self._clock()
            return pace

    def note_crawl_delay(self, site: str, seconds: float) -> None:
        with self._lock:
            pace = self._pace(site)
            pace.crawl_delay = max(pace.crawl_delay, seconds)
            pace.hold = max(pace.hold, pace.last + seconds)

    @contextmanager
    def turn(
        self, site: str, config: Config, after: float = 0.0, patience: float = float("inf")
    ) -> Iterator[Turn]:
        """Wraps one request. Blocks until the site is ready, and for at least `after` seconds.

        Raises Postponed if the wait would be longer than `patience` seconds.
        """
        earliest = self._clock() + after
        give_up_at = self._clock() + patience
        while True:
            with self._lock:
                now = self._clock()
                wait = max(self.wait(site, config), earliest - now)
                if wait <= 0:
                    pace = self._pace(site)
                    pace.start(now, config)
                    break
            if now + wait > give_up_at:
                raise Postponed(site, max(0.0, earliest - now))
            self._sleep(wait)
        report = Turn()
        try:
            yield report
        finally:
            with self._lock:
                pace.finish(self._clock(), config, report)

    def _pace(self, site: str) -> Pace:
        if site not in self._sites:
            if len(self._sites) >= self._forget_at_size:
                self._forget_idle_sites()
            self._sites[site] = Pace()
        return self._sites[site]

    def _forget_idle_sites(self) -> None:
        stale = self._clock() - _FORGET_AFTER_SECONDS
        self._sites = {
            site: pace
            for site, pace in self._sites.items()
            if pace.in_flight or max(pace.hold, pace.adopted_at) > stale
        }
        self._forget_at_size = max(_FORGET_FROM_SITES, 2 * len(self._sites))
