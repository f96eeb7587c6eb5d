"""A gunicorn worker that no client can hold up, whether it sends slowly, reads slowly or never hangs up.

gunicorn's threaded worker waits for a client without limit. This one relies on three things in it: a thread calls
`handle(conn)` for each request, all traffic goes through `conn.sock`, and `conn.data_ready` skips its first wait.
"""

import logging
import select
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from gunicorn.workers.gthread import ThreadWorker

log = logging.getLogger(__name__)

REQUEST_SECONDS = 10.0
"""How long a client may keep the server waiting, in all, for the head and body of one request."""
REPLY_SECONDS = 60.0
"""How long a client may take none of its reply."""
CROWD = 128
"""While this many threads wait for clients, each waits for only _CROWDED_SECONDS."""
_CROWDED_SECONDS = 0.5
_HANG_UP_SECONDS = 2.0
_MAX_DRAINED_BYTES = 2 * 1024 * 1024
_MAX_UNSENT_BYTES = 128 * 1024
_TCP_NOTSENT_LOWAT = 25  # Linux's value; conda-forge's builds of Python lack the constant
_LOOK_SECONDS = 0.1
_WARNING_SECONDS = 60.0


class ClientTooSlow(TimeoutError):
    pass


class _Waiters:
    """The threads of this process that wait for a client."""

    def __init__(self) -> None:
        self.count = 0
        self._lock = threading.Lock()
        self._warn_at = 0.0

    @contextmanager
    def joined(self) -> Iterator[None]:
        with self._lock:
            self.count += 1
        try:
            yield
        finally:
            with self._lock:
                self.count -= 1

    def warn(self) -> None:
        with self._lock:
            if time.monotonic() >= self._warn_at:
                self._warn_at = time.monotonic() + _WARNING_SECONDS
                log.warning("cutting off slow clients; this is logged at most once a minute")


_waiters = _Waiters()


class _ClientSocket(socket.socket):
    """Raises TimeoutError once its client has been too slow, and never waits for that client again."""

    is_given_up = False
    _has_spoken = False
    _read_seconds = 0.0
    _waited = 0.0

    def allow_reading_for(self, seconds: float) -> None:
        self._read_seconds = seconds
        self._waited = 0.0

    def settimeout(self, value: float | None) -> None:
        """Ignores gunicorn's timeouts, under which a thread would wait without being counted."""

    def recv(self, size: int, flags: int = 0, /) -> bytes:
        while True:
            with suppress(BlockingIOError):
                data = super().recv(size, flags | socket.MSG_DONTWAIT)
                self._has_spoken = True
                return data
            self._waited = self._wait(select.POLLIN, self._read_seconds, self._waited)

    def send(self, data: Any, flags: int = 0, /) -> int:
        while True:
            with suppress(BlockingIOError):
                return super().send(data, flags | socket.MSG_DONTWAIT)
            self._wait(select.POLLOUT, REPLY_SECONDS, 0.0)

    def sendall(self, data: Any, flags: int = 0, /) -> None:
        left = memoryview(data)
        while left:
            left = left[self.send(left, flags) :]

    def hang_up(self) -> None:
        """Lets the client close first, since closing on unread bytes can destroy the reply (RFC 9112 section 9.6)."""
        self.allow_reading_for(_HANG_UP_SECONDS)
        with suppress(OSError):
            self.shutdown(socket.SHUT_WR)
            drained = 0
            while drained < _MAX_DRAINED_BYTES and (data := self.recv(65536)):
                drained += len(data)
        self.is_given_up = True

    def _wait(self, event: int, limit: float, waited: float) -> float:
        """Returns `waited` plus the length of this wait."""
        since = time.monotonic() - waited
        poller = select.poll()
        poller.register(self, event)
        with _waiters.joined():
            while not self.is_given_up:
                is_ready = poller.poll(1000 * _LOOK_SECONDS)
                waited = time.monotonic() - since
                is_crowded = _waiters.count >= CROWD
                if waited > limit or (is_crowded and waited > _CROWDED_SECONDS):
                    self._give_up()
                elif is_ready:
                    return waited
        raise ClientTooSlow("the client is too slow")

    def _give_up(self) -> None:
        self.is_given_up = True
        if self._has_spoken:  # browsers open connections that they may never use
            _waiters.warn()


class ImpatientWorker(ThreadWorker):  # type: ignore[misc]
    def handle(self, conn: Any) -> bool:
        """Serves one request, and returns whether to keep the connection."""
        try:
            return self._handle_with_timeouts(conn)
        except Exception:
            self.log.exception(
                "cannot serve a request"
            )  # gunicorn would close the connection and log nothing
            raise

    def _handle_with_timeouts(self, conn: Any) -> bool:
        if not isinstance(conn.sock, _ClientSocket):
            conn.sock = _ClientSocket(fileno=conn.sock.detach())
            conn.data_ready = True
            # Otherwise the kernel takes megabytes at once, and a slow reader looks like one that has stopped.
            with suppress(OSError):
                conn.sock.setsockopt(socket.IPPROTO_TCP, _TCP_NOTSENT_LOWAT, _MAX_UNSENT_BYTES)
        client = conn.sock
        client.allow_reading_for(REQUEST_SECONDS)
        if super().handle(conn) and not client.is_given_up:
            return True
        client.hang_up()  # gunicorn would wait for this in the one thread that accepts connections
        return False
