"""A small threaded HTTP server on loopback that can also misbehave: hang, drip, or drop a connection."""

import socket
import ssl
import threading
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Self

import orjson


@dataclass
class Request:
    method: str
    target: str
    headers: dict[str, str]
    """With lower-case names."""
    body: bytes
    address: str
    """The server's address that the request was sent to."""
    time: float
    status: int = 0

    @property
    def path(self) -> str:
        return self.target.partition("?")[0]


@dataclass
class Reply:
    status: int = 200
    body: bytes = b""
    headers: dict[str, str] = field(default_factory=dict)

    @classmethod
    def json(cls, value: object, status: int = 200) -> Self:
        return cls(status, orjson.dumps(value), {"Content-Type": "application/json"})


Answer = Reply | Iterable[bytes]
"""A reply, or raw bytes to send before closing the connection. With no bytes, the connection is just closed."""
Handler = Callable[[Request], Answer]


class Server:
    """Subclasses answer in `handle`, which is skipped when `intercept` returns an answer."""

    def __init__(
        self, addresses: Iterable[str] = ("127.0.0.1",), port: int = 0, tls: ssl.SSLContext | None = None
    ) -> None:
        self.intercept: Callable[[Request], Answer | None] | None = None
        self.log: list[Request] = []
        self.keeps_log = True
        self.closed = threading.Event()
        self._tls = tls
        self._listeners: list[socket.socket] = []
        self._connections: set[socket.socket] = set()
        for address in addresses:
            self._listeners.append(listener := socket.create_server((address, port), backlog=1024))
            port = listener.getsockname()[1]
            threading.Thread(target=self._accept, args=(listener,), daemon=True).start()
        self.port = port
        self.url = f"{'https' if tls else 'http'}://{self._listeners[0].getsockname()[0]}:{port}"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self.closed.set()
        for sock in (*self._listeners, *self._connections.copy()):
            with suppress(OSError):
                socket.socket.shutdown(sock, socket.SHUT_RDWR)
        for listener in self._listeners:
            listener.close()

    def handle(self, request: Request) -> Answer:
        return Reply(404)

    def hang(self, request: Request | None = None) -> Answer:
        """Does not answer until the server closes."""
        self.closed.wait()
        return ()

    def _accept(self, listener: socket.socket) -> None:
        with suppress(OSError):
            while True:
                threading.Thread(
                    target=self._serve_connection, args=(listener.accept()[0],), daemon=True
                ).start()

    def _serve_connection(self, sock: socket.socket) -> None:
        with suppress(OSError, ValueError):
            sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            address = sock.getsockname()[0]
            sock = self._tls.wrap_socket(sock, server_side=True) if self._tls else sock
            self._connections.add(sock)
            with sock.makefile("rb", 65536) as stream:
                while (request := _read(stream, address)) and self._respond(sock, request):
                    pass
        self._connections.discard(sock)
        sock.close()

    def _respond(self, sock: socket.socket, request: Request) -> bool:
        if self.keeps_log:
            self.log.append(request)
        answer = self.intercept(request) if self.intercept else None
        answer = self.handle(request) if answer is None else answer
        if not isinstance(answer, Reply):
            for chunk in answer:
                sock.sendall(chunk)
            return False
        request.status = answer.status
        headers = "".join(f"{name}: {value}\r\n" for name, value in answer.headers.items())
        head = f"HTTP/1.1 {answer.status} -\r\n{headers}Content-Length: {len(answer.body)}\r\n\r\n"
        sock.sendall(head.encode("latin-1") + answer.body)
        return request.headers.get("connection", "").lower() != "close"


def _read(stream: Any, address: str) -> Request | None:
    if not (first := stream.readline()):
        return None
    arrived = time.monotonic()
    method, target, _ = first.decode("latin-1").split(" ", 2)
    headers = {}
    while (line := stream.readline()).strip():
        name, _, value = line.decode("latin-1").partition(":")
        headers[name.lower()] = value.strip()
    length = int(headers.get("content-length", 0))
    body = stream.read(length)
    return Request(method, target, headers, body, address, arrived) if len(body) == length else None
