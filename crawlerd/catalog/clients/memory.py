"""A process's budget for large JSON, which takes up to twenty times its size once parsed."""

import threading
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial

from crawlerd.config.settings import MIB
from crawlerd.db.batch import leave_batch
from crawlerd.process import return_freed_memory

UNRESERVED_BYTES = 256 * 1024
"""Work of up to this many bytes needs no reservation: every thread can hold that much at once."""
_BUDGET_BYTES = 24 * MIB
_SENDING_BYTES = 64 * MIB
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
    """One job's share of memory: first to parse a large file, and then only to hold the requests made of it."""

    def __init__(self, parsing: MemoryBudget, sending: MemoryBudget) -> None:
        self._parsing = parsing
        self._sending = sending
        self._held = ExitStack()

    async def resize(self, size: int) -> None:
        """Frees the old share first, or two growing jobs could deadlock."""
        self._held.close()
        await self._add(self._parsing, size)

    async def keep_for_sending(self, size: int) -> None:
        """Frees the share for parsing once the requests fit, so that a slow push keeps nothing else from parsing."""
        with self._held.pop_all():
            await self._add(self._sending, size)

    def close(self) -> None:
        self._held.close()

    async def _add(self, budget: MemoryBudget, size: int) -> None:
        if size > UNRESERVED_BYTES:
            await leave_batch()
            self._held.enter_context(budget.reserve(size))


def reservations() -> Callable[[], Reservation]:
    """Returns a function that makes reservations from one process's budgets."""
    return partial(Reservation, MemoryBudget(), MemoryBudget(_SENDING_BYTES))
