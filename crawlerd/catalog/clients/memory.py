"""A process's budget for large JSON, which takes up to twenty times its size once parsed."""

import threading
from collections import deque
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from crawlerd.config.settings import MIB
from crawlerd.process import return_freed_memory

SMALL = 256 * 1024
"""Work of up to this many bytes needs no reservation: every thread can hold that much at once."""
_BUDGET = 24 * MIB
_WORTH_TRIMMING = 2 * MIB


class MemoryBudget:
    """Hands out reservations in the order of asking. Work larger than the whole budget runs alone."""

    def __init__(self, total: int = _BUDGET) -> None:
        self._total = self._free = total
        self._changed = threading.Condition()
        self._line: deque[object] = deque()

    @contextmanager
    def reserve(self, size: int) -> Iterator[None]:
        if size <= SMALL:
            yield
            return
        share, ticket = min(size, self._total), object()
        with self._changed:
            self._line.append(ticket)
            self._changed.wait_for(lambda: self._line[0] is ticket and self._free >= share)
            self._line.popleft()
            self._free -= share
            self._changed.notify_all()
        try:
            yield
        finally:
            if size >= _WORTH_TRIMMING:
                return_freed_memory()
            with self._changed:
                self._free += share
                self._changed.notify_all()


class Reservation:
    """One job's share of the budget. It gives up what it has before it waits for more, or two could deadlock."""

    def __init__(self, budget: MemoryBudget) -> None:
        self._budget = budget
        self._held = ExitStack()

    def resize(self, size: int) -> None:
        self._held.close()
        self._held.enter_context(self._budget.reserve(size))

    def close(self) -> None:
        self._held.close()
