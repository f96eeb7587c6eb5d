"""A rate limit for any of the sandbox's servers."""

import threading
import time

from crawlerd.sandbox.server import Reply, Request


class RateLimit:
    """A token bucket that answers 429 when it is empty. Set it as a server's `intercept`.

    The bucket holds `burst` tokens and regains `per_second` each second. With a rate of 0 only `refill`
    adds tokens, so a test need not depend on time.
    """

    def __init__(self, burst: int, per_second: float = 0, retry_after: int = 1) -> None:
        self.refused = 0
        self._burst = burst
        self._per_second = per_second
        self._retry_after = retry_after
        self._tokens = float(burst)
        self._counted_at = time.monotonic()
        self._lock = threading.Lock()

    def __call__(self, request: Request) -> Reply | None:
        with self._lock:
            now = time.monotonic()
            self._tokens = min(self._burst, self._tokens + (now - self._counted_at) * self._per_second)
            self._counted_at = now
            if self._tokens >= 1:
                self._tokens -= 1
                return None
            self.refused += 1
        return Reply(429, b"too many requests", {"Retry-After": str(self._retry_after)})

    def refill(self) -> None:
        with self._lock:
            self._tokens = self._burst
