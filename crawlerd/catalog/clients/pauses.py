"""Obeys a server that answers 429, for all of a process's requests to it."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from cachetools import TTLCache

from crawlerd.catalog.formats.faults import Fault
from crawlerd.net.retry import LONGEST_PAUSE

_SHORTEST_PAUSE = 1.0
_CAREFUL_SECONDS = 60.0
"""For this long after a pause, requests go one at a time, so that the next pause costs only one refusal."""
_MAX_SERVERS = 10_000


@dataclass
class _Pause:
    until: float = 0.0
    one_at_a_time: threading.Lock = field(default_factory=threading.Lock)


class Pauses:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._by_server: TTLCache[str, _Pause] = TTLCache(_MAX_SERVERS, LONGEST_PAUSE + _CAREFUL_SECONDS)

    def begin(self, server: str, seconds: float) -> Fault:
        """Starts a pause, and returns the fault to raise."""
        until = time.monotonic() + min(max(seconds, _SHORTEST_PAUSE), LONGEST_PAUSE)
        with self._lock:
            pause = self._by_server[server] = self._by_server.get(server) or _Pause()
            pause.until = max(pause.until, until)
        return _rate_limited(server, pause)

    @contextmanager
    def turn(self, server: str) -> Iterator[None]:
        """Surrounds one request. Raises a Fault instead if the server is paused."""
        with self._lock:
            pause = self._by_server.get(server)
        if pause is None or time.monotonic() > pause.until + _CAREFUL_SECONDS:
            yield
            return
        # One slow file must not stop the server's other sellers, so the wait for it is short.
        is_alone = pause.one_at_a_time.acquire(timeout=_SHORTEST_PAUSE)
        try:
            if time.monotonic() < pause.until:
                raise _rate_limited(server, pause)
            yield
        finally:
            if is_alone:
                pause.one_at_a_time.release()


def _rate_limited(server: str, pause: _Pause) -> Fault:
    # The statement `failing` reads the server's name from this text.
    message = f"{server} has asked crawlerd to wait, so nothing is fetched from it for now"
    return Fault("rate_limited", message, retry_after=pause.until - time.monotonic())
