"""The fetcher's handle on one browser process."""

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
_INHERITED_VARIABLES = ("PATH", "LANG", "TZ", "TMPDIR", "PYTHONPATH", "LD_LIBRARY_PATH")
"""The browser runs untrusted scripts, so it gets no environment variable that may hold a secret."""


class Browser:
    def __init__(self, binary: str) -> None:
        self.pages_rendered = 0
        self._channel, child_end = Pipe()
        arguments = [binary, child_end.fileno(), *process.cores_for_browsers()]
        with child_end:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", "crawlerd.site.render.host", *map(str, arguments)],
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                pass_fds=[child_end.fileno()],
                env={name: os.environ[name] for name in _INHERITED_VARIABLES if name in os.environ},
                start_new_session=True,  # Ctrl-C is for the crawl to act on
            )
        # A thread does the sending, since a browser that hangs must not block the thread that enforces its limits.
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
        """Returns None if the browser has sent nothing in that time."""
        message = self._receive(seconds)
        if isinstance(message, BrowserRequest | Rendered | Failed):
            return message
        return None

    def wait_until_cleared(self) -> bool:
        """Waits up to 5 s for the browser to unload the last page, and returns whether it did."""
        try:
            return self._channel.poll(_CLEAR_SECONDS) and self._channel.recv() is None
        except (EOFError, OSError):
            return False

    def memory(self) -> int:
        return process_tree.private_bytes(self._process.pid)

    def close(self) -> None:
        """May be called from any thread, and more than once."""
        self._outbox.put(None)
        assert self._process.stdin
        self._process.stdin.close()
        try:
            self._process.wait(_STOP_SECONDS)
        except subprocess.TimeoutExpired:
            process_tree.kill_descendants(self._process.pid)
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
