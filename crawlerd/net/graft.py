"""Joins crawlerd's sockets and its reader of replies to urllib3 and http.client, which write the requests.

No other file uses what those two do not document. Check this list when either changes.

Of urllib3 2, it relies on these:
- `connect()` takes its socket from `_new_conn()`, then adds the tunnel and TLS. Were that to change, urllib3
  would resolve the name itself and pass the address guard by, so `connect_over` refuses any other socket.
- Its connections extend http.client's, and stay usable when only http.client's `getresponse()` is called.

Of http.client, it relies on these:
- `getresponse()` makes a `response_class`, calls its `begin()`, and closes the connection if `will_close` is set.
- A reply has the request's method in `_method`, and the socket's buffered reader in `fp`.
- `read1()` goes by `chunked` and `length`, and counts `length` down.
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

FAILURES = (OSError, http.client.HTTPException, urllib3.exceptions.HTTPError, ValueError)
TIMEOUTS = (TimeoutError, urllib3.exceptions.TimeoutError)
_CHUNK = 256 * 1024
_MAX_LINE = 16 * 1024
_CHUNK_SIZE = re.compile(rb"[ \t]*([0-9A-Fa-f]{1,16})[ \t]*(?:;.*|\r)?\n")


class RawReply(http.client.HTTPResponse):
    """The standard library reads a body that is not chunked, once it is told the length."""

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
    """Speaks HTTP over a socket that is already connected to the address that was checked."""

    response_class = RawReply
    _offered: socket.socket | None = None

    def connect_over(self, sock: socket.socket) -> None:
        self._offered = sock
        self.connect()
        if self._offered is not None:
            raise RuntimeError("this version of urllib3 ignores the socket that the address guard checked")

    def raw_reply(self) -> RawReply:
        """urllib3's own wrapper adds decoding, which crawlerd does under caps, and half to a request's cost."""
        return cast(RawReply, http.client.HTTPConnection.getresponse(self))

    def _new_conn(self) -> socket.socket:
        sock, self._offered = self._offered, None
        if sock is None:
            raise http.client.NotConnected
        return sock


class TlsConnection(Connection, HTTPSConnection):
    """The certificate is verified against the name in the URL."""
