"""A browser process, as the fetcher that started it sees it."""

import os
import queue
import subprocess
import sys
import threading
from contextlib import suppress
from multiprocessing import Pipe

from crawlerd import process
from crawlerd.site.render import process_tree
from crawlerd.site.render.messages import (
    BrowserReply,
    BrowserRequest,
    Failed,
    Finish,
    Launched,
    NoBrowser,
    Open,
    Rendered,
)

_START_SECONDS = 60
_CLEAR_SECONDS = 5
_STOP_SECONDS = 3
_PASSED_ON = ("PATH", "LANG", "TZ", "TMPDIR", "PYTHONPATH", "LD_LIBRARY_PATH")
"""A stranger's scripts run there, so it gets none of the variables that may hold secrets."""


class Browser:
    def __init__(self, binary: str) -> None:
        self.pages_shown = 0
        self._channel, theirs = Pipe()
        arguments = [binary, theirs.fileno(), *process.cores_left_free()]
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", "crawlerd.site.render.host", *map(str, arguments)],
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                env={name: os.environ[name] for name in _PASSED_ON if name in os.environ},
                start_new_session=True,  # Ctrl-C is for the crawl to act on
            )
        # A thread does the sending, since a browser that hangs must not hold up whoever watches it.
        self._outbox: queue.SimpleQueue[Open | BrowserReply | Finish | None] = queue.SimpleQueue()
        threading.Thread(target=self._send_all, name="browser", daemon=True).start()

    def wait_until_started(self) -> Launched:
        first = self._receive(_START_SECONDS)
        if isinstance(first, Launched):
            return first
        self.close()
        raise NoBrowser(
            f"the browser does not start: {first.reason if isinstance(first, Failed) else 'it hangs'}"
        )

    def send(self, message: Open | BrowserReply | Finish) -> None:
        self._outbox.put(message)

    def receive(self, seconds: float) -> BrowserRequest | Rendered | Failed | None:
        """Returns None if the browser has said nothing in that time."""
        message = self._receive(seconds)
        if isinstance(message, BrowserRequest | Rendered | Failed):
            return message
        return None

    def has_cleared(self) -> bool:
        """Waits until the browser has put away the page that it has just rendered."""
        try:
            return self._channel.poll(_CLEAR_SECONDS) and self._channel.recv() is None
        except (EOFError, OSError):
            return False

    def memory(self) -> int:
        return process_tree.own_bytes(self._process.pid)

    def close(self) -> None:
        """May be called from any thread, and more than once."""
        self._outbox.put(None)
        assert self._process.stdin
        self._process.stdin.close()
        try:
            self._process.wait(_STOP_SECONDS)
        except subprocess.TimeoutExpired:
            process_tree.end_descendants(self._process.pid)
            self._process.kill()
            self._process.wait()

    def _receive(self, seconds: float) -> object:
        try:
            return self._channel.recv() if self._channel.poll(seconds) else None
        except (EOFError, OSError):
            return Failed("the browser crashed")

    def _send_all(self) -> None:
        with suppress(OSError):
            while (message := self._outbox.get()) is not None:
                self._channel.send(message)
