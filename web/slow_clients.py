"""A gunicorn worker with timeouts for clients that send slowly, read slowly or never close their connection.

gunicorn 27 has no setting for these. With its own threaded worker, 200 clients that sent half a request kept
/healthz from answering for all 20 s of a test, and 10 clients that never closed delayed it by 19 s. With this
worker, /healthz answered in 20 ms or less in both cases.

The subclass relies on three things in gunicorn: a thread calls `handle(conn)` for each request, all traffic goes
through `conn.sock`, and setting `conn.data_ready` skips gunicorn's own wait for the first byte.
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
"""How long a client may go without reading any of its reply."""
MAX_WAITING_THREADS = 128
"""While this many threads wait for clients, both timeouts drop to _OVERLOAD_SECONDS."""
_OVERLOAD_SECONDS = 0.5
_CLOSE_SECONDS = 2.0
_MAX_DRAINED_BYTES = 2 * 1024 * 1024
_MAX_UNSENT_BYTES = 128 * 1024
_TCP_NOTSENT_LOWAT = 25  # Linux's value; conda-forge's builds of Python lack the constant
_POLL_SECONDS = 0.1
_WARNING_SECONDS = 60.0


class ClientTooSlow(TimeoutError):
    pass


class _Waiters:
    """Counts the threads of this process that are waiting for a client."""

    def __init__(self) -> None:
        self.count = 0
        self._lock = threading.Lock()
        self._warn_at = 0.0

    @contextmanager
    def counted(self) -> Iterator[None]:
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
    """A socket that raises ClientTooSlow when a timeout passes, and never waits for its client after that."""

    is_abandoned = False
    _has_sent_data = False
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
                self._has_sent_data = True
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

    def close_gracefully(self) -> None:
        """Lets the client close first, since closing on unread bytes can destroy the reply (RFC 9112 section 9.6)."""
        self.allow_reading_for(_CLOSE_SECONDS)
        with suppress(OSError):
            self.shutdown(socket.SHUT_WR)
            drained = 0
            while drained < _MAX_DRAINED_BYTES and (data := self.recv(65536)):
                drained += len(data)
        self.is_abandoned = True

    def _wait(self, event: int, limit: float, waited: float) -> float:
        """Waits for a poll event, and returns `waited` plus the time that took. The sum may not exceed `limit`."""
        since = time.monotonic() - waited
        poller = select.poll()
        poller.register(self, event)
        with _waiters.counted():
            while not self.is_abandoned:
                is_ready = poller.poll(1000 * _POLL_SECONDS)
                waited = time.monotonic() - since
                is_overloaded = _waiters.count >= MAX_WAITING_THREADS
                if waited > limit or (is_overloaded and waited > _OVERLOAD_SECONDS):
                    self._abandon()
                elif is_ready:
                    return waited
        raise ClientTooSlow("the client is too slow")

    def _abandon(self) -> None:
        self.is_abandoned = True
        if self._has_sent_data:  # browsers open connections that they may never use
            _waiters.warn()


class ClientTimeoutWorker(ThreadWorker):  # type: ignore[misc]
    def handle(self, conn: Any) -> bool:
        """Serves one request, and returns whether to keep the connection."""
        try:
            return self._handle_with_timeouts(conn)
        except Exception:
            # gunicorn would close the connection and log nothing.
            self.log.exception("cannot serve a request")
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
        if super().handle(conn) and not client.is_abandoned:
            return True
        client.close_gracefully()  # otherwise gunicorn would do this in the thread that accepts connections
        return False
