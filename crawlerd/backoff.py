"""Exponential backoff: a pause that doubles with each failure in a row."""

import random
import time


def backoff(failures: int, first: float, longest: float, jitter: float = 0.25) -> float:
    """`first` seconds after one failure, then doubling; never above `longest`."""
    wait = min(first * 2.0 ** min(failures - 1, 40), longest)
    return min(wait * random.uniform(1 - jitter, 1 + jitter), longest)


class Backoff:
    """Counts failures in a row and times the pause. Failures during a pause count as the one that began it."""

    def __init__(self, first: float, longest: float) -> None:
        self._first = first
        self._longest = longest
        self._failures = 0
        self._until = float("-inf")

    @property
    def pause(self) -> float:
        """The length of the last pause, or 0 after a success."""
        return backoff(self._failures, self._first, self._longest, jitter=0) if self._failures else 0.0

    @property
    def remaining(self) -> float:
        return max(0.0, self._until - time.monotonic())

    def failed(self, extra: float = 0.0) -> None:
        if self.remaining:
            return
        if time.monotonic() - self._until > 2 * self._longest:  # The last failure was another outage.
            self._failures = 0
        self._failures += 1
        self._until = time.monotonic() + self.pause + extra

    def succeeded(self) -> None:
        self._failures, self._until = 0, float("-inf")
