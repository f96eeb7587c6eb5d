"""A reply whose head has been read, and whose body is still on the wire."""

import http.client
import re
from collections.abc import Iterator
from contextlib import suppress

import urllib3.exceptions

from crawlerd.net.errors import Broken, NetError, Timeout
from crawlerd.net.head import MAX_HEAD_LINES, read_head

FAILURES = (OSError, http.client.HTTPException, urllib3.exceptions.HTTPError, ValueError)
_CHUNK = 256 * 1024
_DRAIN_BYTES = 16 * 1024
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


class Response:
    def __init__(self, raw: RawReply) -> None:
        self._raw = raw
        self.status = raw.head.status
        self.headers = raw.head.headers
        self._pieces = raw.pieces()
        self._failure: Exception | None = None
        self.received = 0
        self.complete = False

    def chunks(self) -> Iterator[bytes]:
        """The body as it came, still compressed."""
        if self._failure:
            raise explain(self._failure)
        try:
            while not self.complete:
                chunk = next(self._pieces, b"")
                self.received += len(chunk)
                self.complete = not chunk or self._raw.length == 0
                yield chunk
        except FAILURES as error:
            self._failure = error
            raise explain(error) from error

    def finish(self) -> None:
        """Reads a short unread body, which lets the connection be used again."""
        left = self._raw.length
        if left == 0:
            self.complete = True
        elif left is not None and left <= _DRAIN_BYTES and not 200 <= self.status < 300:
            with suppress(NetError):
                for _ in self.chunks():
                    pass
        self._raw.close()


def explain(error: Exception) -> NetError:
    # The error's own text may quote what the server sent, so it is for the operator only.
    if isinstance(error, TimeoutError | urllib3.exceptions.TimeoutError):
        return Timeout("timed out")
    return Broken("the connection broke before the reply was whole", detail=repr(error))
