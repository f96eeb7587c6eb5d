"""Name lookup, connecting and TLS, all under one deadline for the whole request.

A socket timeout limits each read, so a server that drips bytes could hold a thread for ever. These sockets
shorten their timeout before every read and write, so that none of them can end after the deadline.
"""

import errno
import os
import selectors
import socket
import ssl
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from contextlib import closing, suppress
from ipaddress import ip_address
from itertools import zip_longest
from typing import Any, cast

from crawlerd.errors import ConfigError, shortage, without_traceback
from crawlerd.net.errors import UnknownHost, Unreachable
from crawlerd.net.guard import Address, literal_address

Resolver = Callable[[str], Sequence[str]]

CONNECT_SECONDS = 10.0
# RFC 8305 section 5: the usual and the shortest delay before the next address is tried.
_ATTEMPT_DELAY = 0.25
_MIN_ATTEMPT_DELAY = 0.01
_MAX_ATTEMPTS_AT_ONCE = 16
_INTERRUPT_CHECK_SECONDS = 0.1
_TIMEOUT_TOLERANCE = 0.02  # changing a timeout costs a system call, so smaller changes are skipped


def remaining(deadline: float) -> float:
    left = deadline - time.monotonic()
    if left <= 0:
        raise TimeoutError
    return left


class DeadlineSocket(socket.socket):
    deadline = float("inf")

    def settimeout(self, value: float | None) -> None:
        current = self.gettimeout()
        if value is None or current is None or abs(current - value) > _TIMEOUT_TOLERANCE:
            super().settimeout(value)

    def recv_into(self, *arguments: Any, **options: Any) -> int:
        self.settimeout(remaining(self.deadline))
        return super().recv_into(*arguments, **options)

    def send(self, *arguments: Any) -> int:
        self.settimeout(remaining(self.deadline))
        return super().send(*arguments)

    def sendall(self, *arguments: Any) -> None:
        self.settimeout(remaining(self.deadline))
        super().sendall(*arguments)


class _DeadlineTlsSocket(DeadlineSocket, ssl.SSLSocket):
    pass


def tls_context(ca_file: str) -> ssl.SSLContext:
    """Returns a context that trusts the system's certificate authorities and those in `ca_file`."""
    context = ssl.create_default_context()
    context.minimum_version = ssl.TLSVersion.TLSv1_2
    # Verify as curl does, on every Python. From 3.13 the default is strict, which refuses the many company
    # authorities that lack a keyUsage extension. Before 3.13 an intermediate authority could not be trusted alone.
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    context.set_alpn_protocols(["http/1.1"])
    context.sslsocket_class = _DeadlineTlsSocket
    if ca_file:
        try:
            context.load_verify_locations(ca_file)
        except OSError as error:
            raise ConfigError([f"caFile: cannot load certificates from {ca_file}: {error}"]) from None
    return context


def system_resolver(host: str) -> list[str]:
    return [str(found[4][0]) for found in socket.getaddrinfo(host, None, type=socket.SOCK_STREAM)]


def resolve(host: str, resolver: Resolver, deadline: float) -> list[Address]:
    if literal := literal_address(host):
        return [literal]
    answer: Future[Sequence[str]] = Future()

    def ask() -> None:
        try:
            answer.set_result(resolver(host))
        except Exception as error:
            answer.set_exception(error)

    # getaddrinfo takes no timeout, so it runs in a daemon thread that can be abandoned.
    threading.Thread(target=ask, name="resolver", daemon=True).start()
    try:
        return [ip_address(each) for each in dict.fromkeys(answer.result(remaining(deadline)))]
    except TimeoutError:
        raise Unreachable("the name lookup timed out") from None
    except (OSError, UnicodeError) as error:
        without_traceback(error)  # `answer` keeps the error
        _raise_if_short(error)
        if isinstance(error, OSError) and error.errno == socket.EAI_AGAIN:
            raise Unreachable("the name lookup failed for now") from None
        raise UnknownHost("the host name does not resolve", detail=str(error)) from None


def _raise_if_short(error: Exception) -> None:
    """With no descriptor to spare, the resolver says that the name is unknown. Opening a socket tells them apart."""
    try:
        socket.socket().close()
    except OSError as refusal:
        error = refusal
    if lacking := shortage(error):
        raise lacking from None


def interleaved(addresses: Sequence[Address]) -> list[Address]:
    """Alternates IPv4 and IPv6 addresses, starting with the resolver's first (RFC 8305 section 4)."""
    preferred = [each for each in addresses if each.version == addresses[0].version]
    others = [each for each in addresses if each.version != addresses[0].version]
    return [each for pair in zip_longest(preferred, others) for each in pair if each is not None]


def connect(
    addresses: Sequence[Address], port: int, deadline: float, interrupted: threading.Event
) -> DeadlineSocket:
    """Connects to whichever address answers first. The address guard must have checked them all."""
    try:
        with closing(_HappyEyeballs(addresses, port, deadline)) as attempts:
            while not interrupted.is_set():
                if connected := attempts.advance():
                    return connected
    except OSError as error:
        without_traceback(error)  # `attempts` keeps the error
        raise shortage(error) or Unreachable(
            f"cannot connect: {(error.strerror or 'timed out').lower()}"
        ) from error
    raise Unreachable("cannot connect: interrupted")


class _HappyEyeballs:
    """Overlapping connection attempts (RFC 8305), so that an address that never answers costs at most 250 ms."""

    def __init__(self, addresses: Sequence[Address], port: int, deadline: float) -> None:
        self._untried = deque(interleaved(addresses))
        self._port = port
        self._deadline = deadline
        self._attempts: list[DeadlineSocket] = []
        self._selector = selectors.PollSelector()
        self._next_start = 0.0
        self._give_up_at = deadline
        self._failure = OSError(errno.EHOSTUNREACH, "the name has no address")

    def advance(self) -> DeadlineSocket | None:
        """Waits up to 0.1 s for an attempt to connect. Raises OSError once all have failed or timed out."""
        wait = min(remaining(self._give_up_at), _INTERRUPT_CHECK_SECONDS)
        while self._untried and time.monotonic() >= self._next_start:
            self._start(self._untried.popleft())
        if not self._attempts:
            raise self._failure
        if self._untried:
            wait = min(wait, self._next_start - time.monotonic())
        for key, _ in self._selector.select(wait):
            sock = cast(DeadlineSocket, key.fileobj)
            code = sock.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR)
            if not code:
                return self._take_connected(sock)
            self._drop(sock)
            self._note_failure(OSError(code, os.strerror(code)))
        return None

    def close(self) -> None:
        self._selector.close()
        for sock in self._attempts:
            sock.close()

    def _start(self, address: Address) -> None:
        try:
            sock = _begin_connecting(address, self._port)
        except OSError as error:
            self._note_failure(error)
            return
        self._attempts.append(sock)
        self._selector.register(sock, selectors.EVENT_WRITE)
        if len(self._attempts) > _MAX_ATTEMPTS_AT_ONCE:
            self._drop(self._attempts[0])
        now = time.monotonic()
        # The delay shrinks so that every address is tried before the deadline.
        share = (self._deadline - now) / (len(self._untried) + 2)
        self._next_start = now + max(_MIN_ATTEMPT_DELAY, min(_ATTEMPT_DELAY, share))
        self._give_up_at = min(self._deadline, now + CONNECT_SECONDS)

    def _note_failure(self, error: OSError) -> None:
        """Records the error, and lets the next attempt start at once."""
        self._failure = error
        self._next_start = 0.0

    def _drop(self, sock: DeadlineSocket) -> None:
        self._selector.unregister(sock)
        self._attempts.remove(sock)
        sock.close()

    def _take_connected(self, sock: DeadlineSocket) -> DeadlineSocket:
        sock.setblocking(True)
        sock.settimeout(min(CONNECT_SECONDS, remaining(self._deadline)))
        sock.deadline = self._deadline
        self._attempts.remove(sock)
        return sock


def _begin_connecting(address: Address, port: int) -> DeadlineSocket:
    sock = DeadlineSocket(socket.AF_INET if address.version == 4 else socket.AF_INET6)
    try:
        sock.setblocking(False)
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        with suppress(BlockingIOError):
            sock.connect((str(address), port))
    except OSError:
        sock.close()
        raise
    return sock
