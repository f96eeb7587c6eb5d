"""Frees the reference cycles that failed jobs leave behind."""

import gc
import time

_SHORTEST_PAUSE = 1.0
_SHARE_OF_TIME = 0.02


class Collector:
    """Collects garbage by the clock.

    An error that a job keeps as its result refers to the job's frames, and so to the catalog or page that failed.
    Python collects such cycles by the number of new objects, which says nothing of their size.
    """

    def __init__(self) -> None:
        self._due_at = time.monotonic() + _SHORTEST_PAUSE

    def collect_if_due(self) -> None:
        if time.monotonic() < self._due_at:
            return
        before = time.thread_time()
        gc.collect()
        cost = time.thread_time() - before
        self._due_at = time.monotonic() + max(_SHORTEST_PAUSE, cost / _SHARE_OF_TIME)
