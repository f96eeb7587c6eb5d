"""Subclasses of urllib3's and http.client's connections that use crawlerd's sockets and reply parser.

Only this file relies on undocumented behaviour of those libraries. Check these lists when upgrading them.

In urllib3 2:
- `connect()` takes its socket from `_new_conn()`, then adds the tunnel and TLS. If that changed, urllib3
  would resolve the name itself and bypass the address guard, so `connect_over` refuses any other socket.
- Its connections extend http.client's, and stay usable when only http.client's `getresponse()` is called.

In http.client:
- `getresponse()` makes a `response_class`, calls its `begin()`, and closes the connection if `will_close` is set.
- A reply has the request's method in `_method`, and the socket's buffered reader in `fp`.
- `read1()` obeys `chunked` and `length`, and subtracts what it reads from `length`.
- A proxy's answer to CONNECT is read by the same class, but without `begin()`.
"""

import http.client
import re
import socket
from collections.abc import Iterator
from typing import cast

import urllib3.exceptions
from urllib3.connection import HTTPConnection, HTTPSConnection

from crawlerd.net.head import MAX_HEAD_LINES, read_head

IO_ERRORS = (OSError, http.client.HTTPException, urllib3.exceptions.HTTPError, ValueError)
TIMEOUT_ERRORS = (TimeoutError, urllib3.exceptions.TimeoutError)
_CHUNK = 256 * 1024
_MAX_LINE = 16 * 1024
_CHUNK_SIZE = re.compile(rb"[ \t]*([0-9A-Fa-f]{1,16})[ \t]*(?:;.*|\r)?\n")


class RawReply(http.client.HTTPResponse):
    """Parses the head and chunked bodies itself, and leaves other bodies to the standard library."""

    _method: str

    def begin(self) -> None:
        self.head = head = read_head(self.fp.readline, self._method)
        self.chunked, self.length = False, head.length
        self.will_close = not head.keeps_alive

    def pieces(self) -> Iterator[bytes]:
        if self.head.chunked:
            yield from self._dechunked()
            return
        while piece := self.read1(_CHUNK):
            yield piece
        if self.length:
            raise http.client.IncompleteRead(b"", self.length)

    def _dechunked(self) -> Iterator[bytes]:
        """RFC 9112 section 7.1. As in browsers, and unlike in the standard library, a line may end in a bare LF."""
        while left := self._chunk_size():
            while left:
                if not (piece := self.fp.read1(min(left, _CHUNK))):
                    raise http.client.IncompleteRead(b"", left)
                left -= len(piece)
                yield piece
            if self.fp.readline(2) not in (b"\r\n", b"\n"):
                raise ValueError("a chunk does not end where it should")
        for _ in range(MAX_HEAD_LINES):
            if self.fp.readline(_MAX_LINE) in (b"\r\n", b"\n", b""):
                return
        raise ValueError("there are too many trailers")

    def _chunk_size(self) -> int:
        if not (size := _CHUNK_SIZE.fullmatch(self.fp.readline(_MAX_LINE))):
            raise ValueError("a chunk does not start with its size")
        return int(size[1], 16)


class Connection(HTTPConnection):
    """An HTTP connection over a socket that is already connected to an address that the guard allowed."""

    response_class = RawReply
    _checked_socket: socket.socket | None = None

    def connect_over(self, sock: socket.socket) -> None:
        self._checked_socket = sock
        self.connect()
        if self._checked_socket is not None:
            raise RuntimeError("this version of urllib3 ignores the socket that the address guard checked")

    def raw_reply(self) -> RawReply:
        """Skips urllib3's response wrapper, which adds 50% to the cost of a request and decompresses without limits."""
        return cast(RawReply, http.client.HTTPConnection.getresponse(self))

    def _new_conn(self) -> socket.socket:
        sock, self._checked_socket = self._checked_socket, None
        if sock is None:
            raise http.client.NotConnected
        return sock


class TlsConnection(Connection, HTTPSConnection):
    """An HTTPS connection. The certificate is verified against the host name in the URL."""
