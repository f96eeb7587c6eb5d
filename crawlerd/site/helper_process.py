"""Runs a function in a reusable child process, under limits of CPU time and memory that the kernel enforces.

Native parsers cannot be interrupted, and a hostile document can make them take any amount of time or memory.
A call is a `functools.partial` of a module-level function. The call and its result are sent as pickles.
"""

import atexit
import os
import pickle
import resource
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Generic, NamedTuple, TypeVar

from crawlerd.process import cores_for_helpers

T = TypeVar("T")

# The program does not run crawlerd/site/__init__.py, whose imports take 0.3 s and 12 MB of the memory limit.
_PROGRAM = """
import sys
sys.path = sys.argv[1:]
from importlib.util import find_spec, module_from_spec
sys.modules["crawlerd.site"] = module_from_spec(find_spec("crawlerd.site"))
from crawlerd.site.helper_process import serve
serve()
"""
# Without these, glibc returns the heap to the kernel after each call, and faults it in again for the next.
_KEEP_HEAP = {"MALLOC_TRIM_THRESHOLD_": str(8 * 1024 * 1024), "MALLOC_MMAP_THRESHOLD_": str(1024 * 1024)}
_PATIENCE_ON_ONE_CORE = 0.25


class Limits(NamedTuple):
    cpu_seconds: float
    memory_bytes: int
    """This covers the whole helper, of which Python itself takes about 10 MB."""


class CallFailed(Exception):
    """The function raised an exception."""


class OverLimit(CallFailed):
    """The function ran out of CPU time or memory, or crashed the helper."""


class _Helper:
    """One child process. It has at most one call at a time, so its two pipes cannot deadlock."""

    def __init__(self) -> None:
        self.process = subprocess.Popen(
            [sys.executable, "-c", _PROGRAM, *map(str, sys.path)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env=os.environ | _KEEP_HEAP,
            start_new_session=True,  # after Ctrl-C, the parent still finishes the pages that it has fetched
        )
        if cores := cores_for_helpers():
            with suppress(OSError):
                os.sched_setaffinity(self.process.pid, cores)
        assert self.process.stdin and self.process.stdout
        self.requests, self.replies = self.process.stdin, self.process.stdout

    def stop(self) -> None:
        with suppress(BrokenPipeError), self.process:
            self.process.kill()


class PendingCall(Generic[T]):
    """A call that a helper is working on. Another thread may `cancel` it, and `result` then raises."""

    def __init__(self, helper: _Helper, release: Callable[[_Helper], None]) -> None:
        self._helper = helper
        self._release = release

    def result(self) -> T:
        """Raises CallFailed, or ChildProcessError if the helper exited. A helper is reused only after a success."""
        try:
            result = self._receive()
        except BaseException:
            self._helper.stop()
            raise
        self._release(self._helper)
        return result

    def cancel(self) -> None:
        self._helper.process.kill()
        self._helper.process.wait()

    def _receive(self) -> T:
        try:
            reply: T | CallFailed = pickle.load(self._helper.replies)
        except (EOFError, pickle.UnpicklingError):
            if (status := self._helper.process.wait()) < 0:
                raise OverLimit(f"killed by signal {-status}") from None
            raise ChildProcessError(f"{sys.executable} exited with status {status}") from None
        if isinstance(reply, CallFailed):
            raise reply
        return reply


class HelperPool:
    """Starts helpers on demand, and keeps up to `size` idle ones until this process exits.

    Give each kind of work its own pool, since what a helper has imported counts against later memory limits.
    """

    def __init__(self, size: int) -> None:
        self._size = size
        self._reset()
        os.register_at_fork(after_in_child=self._reset)
        atexit.register(self.close)

    def run(self, call: Callable[[], T], limits: Limits) -> T:
        """Returns the call's result. At most `size` threads run a call at once, and the others wait."""
        # On one core a second helper adds no speed, so it is started only if the first is held up.
        is_first = self._first_call.acquire(
            timeout=_PATIENCE_ON_ONE_CORE if len(cores_for_helpers()) == 1 else 0
        )
        try:
            with self._slots:
                return self.start(call, limits).result()
        finally:
            if is_first:
                self._first_call.release()

    def start(self, call: Callable[[], T], limits: Limits) -> PendingCall[T]:
        """Starts the call at once, however many are running. Raises OSError if no helper can be started."""
        request = pickle.dumps((call, limits))
        helper = self._take()
        try:
            with suppress(BrokenPipeError):  # `result` reports why the helper ended
                helper.requests.write(request)
                helper.requests.flush()
        except BaseException:
            helper.stop()
            raise
        return PendingCall(helper, self._release)

    def close(self) -> None:
        with suppress(IndexError):
            while True:
                self._idle.pop().stop()

    def _reset(self) -> None:
        self._idle: list[_Helper] = []
        self._slots = threading.Semaphore(self._size)
        self._first_call = threading.Lock()

    def _take(self) -> _Helper:
        with suppress(IndexError):
            while (helper := self._idle.pop()).process.poll() is not None:
                helper.stop()
            return helper
        return _Helper()

    def _release(self, helper: _Helper) -> None:
        if len(self._idle) < self._size:
            self._idle.append(helper)
        else:
            helper.stop()


def serve() -> None:
    """The helper's main loop. It ends when the parent closes the pipe or dies."""
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    # SIGPROF must kill the helper, even if the parent ignores or blocks that signal.
    signal.signal(signal.SIGPROF, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGPROF])
    with os.fdopen(0, "rb") as requests, os.fdopen(os.dup(1), "wb") as replies:
        os.dup2(2, 1)  # what a library prints must not end up among the replies
        while requests.peek(1):
            replies.write(_pickled_result(*pickle.load(requests)))
            replies.flush()


@contextmanager
def cpu_limit(seconds: float) -> Iterator[None]:
    """Gives one step of a helper's call a limit of its own."""
    left, _ = signal.setitimer(signal.ITIMER_PROF, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_PROF, left)


def _pickled_result(call: Callable[[], object], limits: Limits) -> bytes:
    soft, hard = resource.getrlimit(resource.RLIMIT_DATA)
    memory = limits.memory_bytes if hard == resource.RLIM_INFINITY else min(limits.memory_bytes, hard)
    resource.setrlimit(resource.RLIMIT_DATA, (memory, hard))
    signal.setitimer(signal.ITIMER_PROF, limits.cpu_seconds)
    try:
        return pickle.dumps(call())
    except MemoryError:
        failure: CallFailed = OverLimit("out of memory")
    except Exception as error:
        failure = CallFailed(type(error).__name__)
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
        resource.setrlimit(resource.RLIMIT_DATA, (soft, hard))
    return pickle.dumps(failure)
