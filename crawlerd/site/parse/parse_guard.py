"""Finds out whether a page is cheap to parse, by parsing it in a child process that the kernel limits.

The parser cannot be stopped or given a budget once it runs, and no count of tags foretells its cost.
"""

import atexit
import os
import subprocess
import sys
import threading
from contextlib import suppress
from pathlib import Path

import selectolax

from crawlerd.site.parse import parse_guard_process

MAX_MEMORY = 256 * 1024 * 1024
_BASE_MEMORY = 32 * 1024 * 1024
_MEMORY_PER_BYTE = 64
_BASE_SECONDS = 0.25
_SECONDS_PER_BYTE = 1.25e-7
_MAX_CHILDREN = 3
# Otherwise glibc returns the heap after each page, and faults it in again for the next.
_KEEP_HEAP = {"MALLOC_TRIM_THRESHOLD_": str(8 * 1024 * 1024), "MALLOC_MMAP_THRESHOLD_": str(1024 * 1024)}


class _Child:
    def __init__(self) -> None:
        self._process = subprocess.Popen(
            [
                sys.executable,
                "-I",
                "-S",
                parse_guard_process.__file__,
                Path(selectolax.__file__).parent.parent,
            ],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env={**os.environ, **_KEEP_HEAP},
            start_new_session=True,  # Ctrl-C is for the parent; the child ends with its input
        )
        if not self._answers():
            self.close()
            raise ChildProcessError(f"{sys.executable} could not run {parse_guard_process.__file__}")

    @property
    def is_alive(self) -> bool:
        return self._process.poll() is None

    def survives(self, markup: bytes, scripting: bool) -> bool:
        memory = min(_BASE_MEMORY + _MEMORY_PER_BYTE * len(markup), MAX_MEMORY)
        seconds = _BASE_SECONDS + _SECONDS_PER_BYTE * len(markup)
        assert self._process.stdin
        try:
            self._process.stdin.write(
                parse_guard_process.REQUEST.pack(len(markup), scripting, memory, seconds) + markup
            )
            self._process.stdin.flush()
        except BrokenPipeError:
            return False
        return self._answers()

    def close(self) -> None:
        with suppress(BrokenPipeError), self._process:
            self._process.kill()

    def _answers(self) -> bool:
        assert self._process.stdout
        return os.read(self._process.stdout.fileno(), 1) == parse_guard_process.DONE


class _Pool:
    """Children are started when they are needed, and kept for the next page."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._idle: list[_Child] = []
        self._places = threading.Semaphore(_MAX_CHILDREN)

    def is_cheap(self, markup: bytes, scripting: bool) -> bool:
        """Raises OSError if no child can be started."""
        with self._places:
            child, survived = self._take(), False
            try:
                survived = child.survives(markup, scripting)
            finally:
                if survived:
                    self._idle.append(child)
                else:
                    child.close()
            return survived

    def close(self) -> None:
        with suppress(IndexError):
            while True:
                self._idle.pop().close()

    def _take(self) -> _Child:
        with suppress(IndexError):
            while not (child := self._idle.pop()).is_alive:
                child.close()
            return child
        return _Child()


_pool = _Pool()
is_cheap = _pool.is_cheap
atexit.register(_pool.close)
os.register_at_fork(after_in_child=_pool.reset)
