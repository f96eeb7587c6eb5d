"""Connections that go only to a checked address and keep one deadline for a whole attempt.

A socket timeout limits each read, so a server that drips bytes could hold a thread for ever. These sockets
shorten their timeout before every read and write, so that none of them can end after the deadline.
"""

import http.client
import socket
import ssl
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from ipaddress import ip_address
from typing import Any, cast

from urllib3.connection import HTTPConnection, HTTPSConnection

from crawlerd.errors import ConfigError
from crawlerd.net.errors import UnknownHost, Unreachable
from crawlerd.net.guard import Address, literal_address
from crawlerd.net.response import RawReply, Response

Resolver = Callable[[str], Sequence[str]]

CONNECT_SECONDS = 10.0
_SLACK = 0.02  # changing a timeout is a system call, so small differences are let pass


def remaining(deadline: float) -> float:
    left = deadline - time.monotonic()
    if left <= 0:
        raise TimeoutError
    return left


class DeadlineSocket(socket.socket):
    deadline = float("inf")

    def settimeout(self, value: float | None) -> None:
        current = self.gettimeout()
        if value is None or current is None or abs(current - value) > _SLACK:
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


class Connection(HTTPConnection):
    """Speaks HTTP over a socket that is already connected to the address that was checked."""

    response_class = RawReply
    opened: DeadlineSocket

    def response(self) -> Response:
        """urllib3's own wrapper adds decoding, which is done here under caps, and half to a request's cost."""
        return Response(cast(RawReply, http.client.HTTPConnection.getresponse(self)))

    def _new_conn(self) -> socket.socket:
        return self.opened


class TlsConnection(Connection, HTTPSConnection):
    """The certificate is verified against the name in the URL."""


def tls_context(ca_file: str) -> ssl.SSLContext:
    """The system's trust store, plus the authorities in `ca_file`."""
    context = ssl.create_default_context()
    context.minimum_version = ssl.TLSVersion.TLSv1_2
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

    # getaddrinfo takes no timeout, so it runs where it can be left behind.
    threading.Thread(target=ask, name="resolver", daemon=True).start()
    try:
        return [ip_address(each) for each in dict.fromkeys(answer.result(remaining(deadline)))]
    except TimeoutError:
        raise Unreachable("the name lookup timed out") from None
    except (OSError, UnicodeError) as error:
        if isinstance(error, OSError) and error.errno == socket.EAI_AGAIN:
            raise Unreachable("the name lookup failed for now") from None
        raise UnknownHost("the host name does not resolve", detail=str(error)) from None


def connect(addresses: Sequence[Address], port: int, deadline: float) -> DeadlineSocket:
    failure: OSError = OSError("no address")
    for tried, address in enumerate(addresses):
        sock = None
        try:
            sock = DeadlineSocket(socket.AF_INET if address.version == 4 else socket.AF_INET6)
            # A dead first address must leave time for the second.
            sock.settimeout(min(CONNECT_SECONDS, remaining(deadline) / min(2, len(addresses) - tried)))
            sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            sock.connect((str(address), port))
            sock.settimeout(min(CONNECT_SECONDS, remaining(deadline)))
            sock.deadline = deadline
            return sock
        except OSError as error:
            failure = error
            if sock:
                sock.close()
    raise Unreachable(f"cannot connect: {(failure.strerror or 'timed out').lower()}") from failure
