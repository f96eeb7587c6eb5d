"""The HTTP client for all outbound requests, with the address guard, deadlines and connection reuse."""

import base64
import socket
import ssl
import threading
import time
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Self
from urllib.parse import unquote_to_bytes

from crawlerd import __version__
from crawlerd.config.settings import Settings
from crawlerd.net import sockets
from crawlerd.net.connection import Connection
from crawlerd.net.errors import Broken, NetError, TlsFailure, UnknownHost, Unreachable
from crawlerd.net.guard import NO_GUARD, Guard, HostList
from crawlerd.net.response import IO_ERRORS, Response, as_net_error
from crawlerd.net.sockets import Resolver
from crawlerd.net.target import RequestTarget

_MAX_IDLE = 128
_IDLE_SECONDS = 30.0
_DRAIN_SECONDS = 0.05
"""How long the rest of an unwanted reply may take, if reading it keeps the connection."""
_DEFAULT_HEADERS = {"User-Agent": f"crawlerd/{__version__}", "Accept-Encoding": "identity"}


@dataclass(frozen=True)
class Egress:
    """Settings for a company network: an HTTP proxy, the hosts that bypass it, and extra certificate authorities."""

    proxy_url: str = field(default="", repr=False)
    no_proxy: tuple[str, ...] = ()
    ca_file: str = ""

    @classmethod
    def of(cls, settings: Settings) -> Self:
        return cls(settings.proxy_url, settings.no_proxy, settings.ca_file)


class Client:
    """A thread-safe HTTP client. It follows no redirects and ignores the proxy environment variables."""

    def __init__(
        self,
        guard: Guard = NO_GUARD,
        egress: Egress | None = None,
        resolver: Resolver = sockets.system_resolver,
    ) -> None:
        self._guard = guard
        self._egress = egress or Egress()
        self._resolver = resolver
        self._proxy = RequestTarget.parse(self._egress.proxy_url) if self._egress.proxy_url else None
        self._no_proxy = HostList.of(self._egress.no_proxy)
        self._lock = threading.Lock()
        self._idle: list[tuple[str, float, Connection]] = []
        self._aborters: dict[int, Callable[[], None]] = {}
        """For each thread that has a request in flight, the function that aborts the request."""

    @cached_property
    def _tls(self) -> ssl.SSLContext:
        return sockets.tls_context(self._egress.ca_file)

    @contextmanager
    def open(
        self,
        method: str,
        target: RequestTarget,
        deadline: float,
        headers: Mapping[str, str] | None = None,
        body: bytes | None = None,
        *,
        replay: bool = False,
    ) -> Iterator[Response]:
        """Sends one request. The whole reply must be read by `deadline`, a time on the monotonic clock.

        With `replay`, a request that fails on a reused connection is sent once more on a new connection,
        because the server may have closed the idle one.
        """
        connection = self._take_idle(target.origin)
        try:
            try:
                replay = replay and connection is not None
                connection = connection or self._connect(target, deadline)
                response = self._send(connection, method, target, deadline, headers or {}, body)
            except Broken:
                if not (replay and connection):
                    raise
                connection.close()
                connection = self._connect(target, deadline)
                response = self._send(connection, method, target, deadline, headers or {}, body)
            try:
                yield response
            finally:
                connection.sock.deadline = min(deadline, time.monotonic() + _DRAIN_SECONDS)
                response.finish()
            if response.complete and response.keeps_alive:
                self._keep_idle(target.origin, connection)
                connection = None
        finally:
            self._aborters.pop(threading.get_ident(), None)
            if connection:
                connection.close()

    def interrupt(self, threads: Collection[int]) -> None:
        """Aborts the requests that these threads have in flight."""
        for thread in threads:
            if abort := self._aborters.get(thread):
                with suppress(OSError):
                    abort()

    def close(self) -> None:
        with self._lock:
            idle, self._idle = self._idle, []
        for _, _, connection in idle:
            connection.close()

    def _proxy_for(self, target: RequestTarget) -> RequestTarget | None:
        return self._proxy if self._proxy and not self._no_proxy.has_host(target.host) else None

    def _connect(self, target: RequestTarget, deadline: float) -> Connection:
        interrupted = threading.Event()
        self._aborters[threading.get_ident()] = interrupted.set
        self._guard.check(target.host)
        proxy = self._proxy_for(target)
        try:
            addresses = sockets.resolve(target.host, self._resolver, deadline)
        except UnknownHost:
            if not proxy:  # often only the proxy can resolve public names
                raise
            addresses = []
        self._guard.check(target.host, addresses)
        peer = proxy or target
        if proxy:
            addresses = sockets.resolve(proxy.host, self._resolver, deadline)

        connection = Connection(sockets.connect(addresses, peer.port, deadline, interrupted))
        try:
            if target.scheme == "https":
                self._secure(connection, target, proxy)
        except BaseException:
            connection.close()
            raise
        return connection

    def _secure(self, connection: Connection, target: RequestTarget, proxy: RequestTarget | None) -> None:
        try:
            if proxy:
                _open_tunnel(connection, target, proxy)
            connection.start_tls(self._tls, target.host)
        except (*IO_ERRORS, Broken) as error:
            raise _handshake_error(error) from error

    def _send(
        self,
        connection: Connection,
        method: str,
        target: RequestTarget,
        deadline: float,
        headers: Mapping[str, str],
        body: bytes | None,
    ) -> Response:
        path, sent = target.path, {"Host": target.authority, **_DEFAULT_HEADERS}
        sent |= _basic_auth("Authorization", target)
        if target.scheme == "http" and (proxy := self._proxy_for(target)):
            path = target.origin + path
            sent |= _basic_auth("Proxy-Authorization", proxy)
        sock = connection.sock
        self._aborters[threading.get_ident()] = partial(socket.socket.shutdown, sock, socket.SHUT_RDWR)
        sock.deadline = deadline
        try:
            return connection.request(method, path, {**sent, **headers}, body)
        except IO_ERRORS as error:
            raise as_net_error(error) from error

    def _take_idle(self, origin: str) -> Connection | None:
        while True:
            with self._lock:
                newest = next(
                    (i for i in reversed(range(len(self._idle))) if self._idle[i][0] == origin), None
                )
                if newest is None:
                    return None
                _, since, connection = self._idle.pop(newest)
            if time.monotonic() - since < _IDLE_SECONDS and connection.is_reusable:
                return connection
            connection.close()

    def _keep_idle(self, origin: str, connection: Connection) -> None:
        now = time.monotonic()
        with self._lock:
            self._idle.append((origin, now, connection))
            while len(self._idle) > _MAX_IDLE or now - self._idle[0][1] > _IDLE_SECONDS:
                self._idle.pop(0)[2].close()


def _basic_auth(header: str, target: RequestTarget) -> dict[str, str]:
    if not target.userinfo:
        return {}
    pair = target.userinfo if ":" in target.userinfo else f"{target.userinfo}:"
    return {header: f"Basic {base64.b64encode(unquote_to_bytes(pair)).decode()}"}


def _open_tunnel(connection: Connection, target: RequestTarget, proxy: RequestTarget) -> None:
    address = f"{target.host}:{target.port}"
    headers = {"Host": address, **_basic_auth("Proxy-Authorization", proxy)}
    response = connection.request("CONNECT", address, headers, None)
    response.finish()
    if response.status != 200:
        raise Unreachable("the proxy refused the connection", detail=f"it answered {response.status}")


def _handshake_error(error: Exception) -> NetError:
    if isinstance(error, ssl.SSLCertVerificationError):
        reason = (error.verify_message or "").rstrip(".")
        fix = "the host needs a current certificate for this name"
        if "issuer" in reason or "self" in reason:
            fix = "the host must send its full chain, or the operator must add its authority with caFile"
        return TlsFailure(f"TLS certificate refused ({reason}): {fix}")
    if isinstance(error, ssl.SSLError) and not isinstance(error, ssl.SSLEOFError):
        return TlsFailure(f"TLS handshake failed ({error.reason}): the host must offer TLS 1.2 or later")
    return Unreachable("the connection ended or timed out during the handshake", detail=repr(error))
