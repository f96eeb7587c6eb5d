"""Group commit: threads that need the same statement at the same time share one round trip."""

import threading
import time
from collections.abc import Callable, Sequence
from typing import Generic, TypeVar

from crawlerd.db.database import DatabaseUnavailable

Item = TypeVar("Item")
Result = TypeVar("Result")


_BUSY_SECONDS = 0.1
_PAUSE = 0.0002
_STALL = 0.004
_LONGEST_LINGER = 0.02


def _linger(size: Callable[[], int]) -> None:
    """Lets a batch grow while other threads have the core anyway. A statement costs as much as several rows."""
    started = grew_at = time.monotonic()
    while time.monotonic() < min(started + _LONGEST_LINGER, grew_at + _STALL):
        before, used = size(), time.process_time()
        time.sleep(_PAUSE)
        if time.process_time() - used < _PAUSE / 2:
            return
        grew_at = time.monotonic() if size() > before else grew_at


class _Call(Generic[Item, Result]):
    __slots__ = ("answered", "error", "item", "result", "turn")
    result: Result

    def __init__(self, item: Item) -> None:
        self.item = item
        self.error: BaseException | None = None
        self.answered = False
        self.turn = threading.Lock()
        self.turn.acquire()


class Batched(Generic[Item, Result]):
    """Turns a function of many items into a function of one. A lone caller waits for no one.

    The first caller runs the function; those who arrive meanwhile form the next batch. If a batch fails,
    its items are tried one by one, so that a bad item fails alone. The function must be all or nothing.
    """

    def __init__(self, run_all: Callable[[Sequence[Item]], Sequence[Result]]) -> None:
        self._run_all = run_all
        self._lock = threading.Lock()
        self._waiting: list[_Call[Item, Result]] = []
        self._running = False
        self._shared_at = float("-inf")

    def __call__(self, item: Item) -> Result:
        call: _Call[Item, Result] = _Call(item)
        with self._lock:
            self._waiting.append(call)
            must_wait, self._running = self._running, True
        if must_wait:
            call.turn.acquire()
        if not call.answered:
            self._lead()
        if call.error:
            raise call.error
        return call.result

    def _lead(self) -> None:
        if time.monotonic() - self._shared_at < _BUSY_SECONDS:
            _linger(lambda: len(self._waiting))
        with self._lock:
            batch, self._waiting = self._waiting, []
        if len(batch) > 1:
            self._shared_at = time.monotonic()
        self._answer(batch)
        for call in batch:
            call.answered = True
            call.turn.release()
        with self._lock:
            self._running = bool(self._waiting)
            if self._waiting:
                self._waiting[0].turn.release()

    def _answer(self, batch: list[_Call[Item, Result]]) -> None:
        try:
            for call, result in zip(batch, self._run_all([call.item for call in batch]), strict=True):
                call.result = result
        except BaseException as error:
            for call in batch:
                if len(batch) > 1 and not isinstance(error, DatabaseUnavailable):
                    self._answer([call])
                else:
                    call.error = error
