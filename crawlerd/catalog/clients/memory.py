"""A process's budget for large JSON, which takes up to twenty times its size once parsed."""

import threading
from collections import deque
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from crawlerd.config.settings import MIB
from crawlerd.process import return_freed_memory

UNRESERVED_BYTES = 256 * 1024
"""Work of up to this many bytes needs no reservation: every thread can hold that much at once."""
_BUDGET_BYTES = 24 * MIB
_TRIM_AFTER_BYTES = 2 * MIB


class MemoryBudget:
    """Grants reservations first come, first served. Work larger than the whole budget runs alone."""

    def __init__(self, total: int = _BUDGET_BYTES) -> None:
        self._total = self._free = total
        self._changed = threading.Condition()
        self._waiting: deque[object] = deque()

    @contextmanager
    def reserve(self, size: int) -> Iterator[None]:
        if size <= UNRESERVED_BYTES:
            yield
            return
        share, ticket = min(size, self._total), object()
        with self._changed:
            self._waiting.append(ticket)
            self._changed.wait_for(lambda: self._waiting[0] is ticket and self._free >= share)
            self._waiting.popleft()
            self._free -= share
            self._changed.notify_all()
        try:
            yield
        finally:
            if size >= _TRIM_AFTER_BYTES:
                return_freed_memory()
            with self._changed:
                self._free += share
                self._changed.notify_all()


class Reservation:
    """One job's share of the budget. `resize` frees the old share first, or two growing jobs could deadlock."""

    def __init__(self, budget: MemoryBudget) -> None:
        self._budget = budget
        self._held = ExitStack()

    def resize(self, size: int) -> None:
        self._held.close()
        self._held.enter_context(self._budget.reserve(size))

    def close(self) -> None:
        self._held.close()
