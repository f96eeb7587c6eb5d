"""Takes a batch of jobs through their steps on one thread, so that they share their statements.

A job is a coroutine, written as if it ran alone. It can await three things:

- `together(run_all, item)` calls `run_all` once for all the jobs that have reached it, such as one transaction.
- `side_by_side(work)` runs a call that waits for the network on another thread, while the other jobs go on.
- `leave_batch()` moves the job to a batch of its own, before work that would hold up the others.

There is no asyncio. Any other code in a job runs on the batch's thread, and must not wait for long.
"""

import threading
import time
from collections.abc import Awaitable, Callable, Coroutine, Generator, Iterable, Sequence
from functools import partial
from queue import Empty, SimpleQueue
from typing import Any, Generic, TypeVar

from crawlerd.db.database import Database, DatabaseUnavailable, Session

Item = TypeVar("Item")
Result = TypeVar("Result")

_WAIT_FOR_SLOWEST = 0.05
"""How long jobs that are ready for a shared step wait for downloads or pushes of their batch."""


class _Step:
    """What a job waits for, and then its outcome."""

    __slots__ = ("error", "item", "result", "run_all", "work")

    def __init__(
        self,
        work: Callable[[], Any] | None = None,
        run_all: Callable[[Sequence[Any]], Sequence[Any]] | None = None,
        item: Any = None,
    ) -> None:
        self.work, self.run_all, self.item = work, run_all, item
        self.result: Any = None
        self.error: BaseException | None = None

    def __await__(self) -> Generator["_Step", None, Any]:
        yield self
        try:
            if self.error:
                raise self.error
            return self.result
        finally:
            # The batch's frames may outlive the step, and must not keep a catalog or a traceback in memory.
            self.work = self.item = self.result = self.error = None


def together(run_all: Callable[[Sequence[Item]], Sequence[Result]], item: Item) -> Awaitable[Result]:
    """`run_all` returns a result for each item, and is all or nothing. If it fails, each item is tried alone."""
    return _Step(run_all=run_all, item=item)


def side_by_side(work: Callable[..., Result], *arguments: object) -> Awaitable[Result]:
    return _Step(work=partial(work, *arguments))


def leave_batch() -> Awaitable[None]:
    return _Step()


def in_transaction(
    database: Database, run_all: Callable[[Session, Sequence[Item]], Sequence[Result]]
) -> Callable[[Sequence[Item]], Sequence[Result]]:
    """Returns a function for `together` that runs `run_all` in one transaction."""
    return lambda items: database.transact(lambda session: run_all(session, items))


class Threads:
    """A pool of daemon threads that grows on demand. A ThreadPoolExecutor would wait for a hung call at exit."""

    def __init__(self) -> None:
        self._calls: SimpleQueue[Callable[[], None] | None] = SimpleQueue()
        self._lock = threading.Lock()
        self._count = self._idle = 0

    def start(self, call: Callable[[], None]) -> None:
        with self._lock:
            if self._idle:
                self._idle -= 1
            else:
                threading.Thread(target=self._serve, name="job", daemon=True).start()
                self._count += 1
        self._calls.put(call)

    def close(self) -> None:
        for _ in range(self._count):
            self._calls.put(None)

    def _serve(self) -> None:
        while call := self._calls.get():
            call()
            del call
            with self._lock:
                self._idle += 1


class Batch(Generic[Result]):
    """The jobs must not raise. `on_end` gets the results of the jobs that end at the same step."""

    def __init__(
        self,
        jobs: Iterable[Coroutine[Any, Any, Result]],
        threads: Threads,
        on_end: Callable[[list[Result]], None],
    ) -> None:
        self._ready = list(jobs)
        self._threads = threads
        self._on_end = on_end
        self._size = len(self._ready)
        self._shared: dict[Any, dict[Coroutine[Any, Any, Result], _Step]] = {}
        """The jobs that wait for each function of `together`."""
        self._returned: SimpleQueue[Coroutine[Any, Any, Result]] = SimpleQueue()
        self._awaited: set[Coroutine[Any, Any, Result]] = set()
        """The jobs on other threads that the next shared step still waits for."""
        self._wait_until = 0.0

    def run(self) -> None:
        while self._size:
            if self._ready:
                self._resume()
            elif not self._collect():
                self._run_shared()

    def _resume(self) -> None:
        """Runs each ready job until it ends or awaits a step."""
        ready, self._ready, ended = self._ready, [], []
        is_alone = self._size == 1
        for job in ready:
            try:
                self._begin(job, job.send(None), is_alone)
            except StopIteration as stop:
                self._size -= 1
                ended.append(stop.value)
        if ended:
            self._on_end(ended)

    def _begin(self, job: Coroutine[Any, Any, Result], step: _Step, is_alone: bool) -> None:
        if step.run_all:
            if not self._shared:
                self._wait_until = time.monotonic() + _WAIT_FOR_SLOWEST
            self._shared.setdefault(step.run_all, {})[job] = step
        elif is_alone:
            _do_work(step)
            self._ready.append(job)
        else:
            try:
                self._move_to_thread(job, step)
            except RuntimeError as error:  # The process cannot start another thread.
                step.error = error
                self._ready.append(job)

    def _move_to_thread(self, job: Coroutine[Any, Any, Result], step: _Step) -> None:
        if step.work:
            self._threads.start(partial(self._work_and_return, job, step))
            self._awaited.add(job)
        else:
            self._threads.start(Batch([job], self._threads, self._on_end).run)
            self._size -= 1

    def _work_and_return(self, job: Coroutine[Any, Any, Result], step: _Step) -> None:
        _do_work(step)
        self._returned.put(job)

    def _collect(self) -> bool:
        """Waits for jobs on other threads. Returns False when it is time for the shared steps instead."""
        timeout = None
        if self._shared:
            timeout = max(0.0, self._wait_until - time.monotonic()) if self._awaited else 0.0
        try:
            self._ready.append(self._returned.get(timeout=timeout))
        except Empty:
            self._awaited.clear()
            return False
        self._ready += [self._returned.get() for _ in range(self._returned.qsize())]
        self._awaited.difference_update(self._ready)
        return True

    def _run_shared(self) -> None:
        shared, self._shared = self._shared, {}
        for run_all, steps in shared.items():
            _run_together(run_all, list(steps.values()))
            self._ready += steps


def _do_work(step: _Step) -> None:
    try:
        step.result = step.work and step.work()
    except BaseException as error:
        step.error = error


def _run_together(run_all: Callable[[Sequence[Any]], Sequence[Any]], steps: Sequence[_Step]) -> None:
    try:
        for step, result in zip(steps, run_all([step.item for step in steps]), strict=True):
            step.result = result
        return
    except BaseException as error:
        if len(steps) == 1 or isinstance(error, DatabaseUnavailable):
            for step in steps:
                step.error = error
            return
    for step in steps:
        _run_together(run_all, [step])
