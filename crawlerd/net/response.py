"""An HTTP reply whose headers have been read, and whose body can be streamed."""

import re
from collections.abc import Iterator
from contextlib import suppress
from io import BufferedReader

from crawlerd.errors import without_traceback
from crawlerd.net.errors import Broken, NetError, Timeout
from crawlerd.net.head import MAX_HEAD_LINES, read_head

IO_ERRORS = (OSError, EOFError, ValueError)
_DRAIN_BYTES = 16 * 1024
_PIECE_BYTES = 256 * 1024
_MAX_LINE = 16 * 1024
_CHUNK_SIZE = re.compile(rb"[ \t]*([0-9A-Fa-f]{1,16})[ \t]*(?:;.*|\r)?\n")


class Response:
    def __init__(self, stream: BufferedReader, method: str) -> None:
        self._stream = stream
        self.status, self.headers, is_chunked, self._length, self.keeps_alive = read_head(
            stream.readline, method
        )
        if is_chunked:
            self._pieces = _dechunked(stream)
        elif self._length is None:
            self._pieces = iter(lambda: stream.read1(_PIECE_BYTES), b"")
        else:
            self._pieces = _exactly(stream, self._length)
        self._failure: Exception | None = None
        self.received = 0
        self.complete = self._length == 0

    def chunks(self) -> Iterator[bytes]:
        """Yields the body as it was sent, without decompressing it."""
        if self._failure:
            raise as_net_error(self._failure)
        try:
            while not self.complete:
                chunk = next(self._pieces, b"")
                self.received += len(chunk)
                self.complete = not chunk or self.received == self._length
                yield chunk
        except IO_ERRORS as error:
            self._failure = without_traceback(error)
            raise as_net_error(error) from error

    def finish(self) -> None:
        """Closes the reply. It first reads a non-2xx body of up to 16 KiB, so that the connection can be reused."""
        is_short = self._length is not None and self._length - self.received <= _DRAIN_BYTES
        if is_short and not 200 <= self.status < 300:
            with suppress(NetError):
                for _ in self.chunks():
                    pass
        self._stream.close()


def _exactly(stream: BufferedReader, left: int) -> Iterator[bytes]:
    while left:
        if not (piece := stream.read1(min(left, _PIECE_BYTES))):
            raise EOFError(f"{left} bytes are missing")
        left -= len(piece)
        yield piece


def _dechunked(stream: BufferedReader) -> Iterator[bytes]:
    """RFC 9112 section 7.1. As in browsers, and unlike in the standard library, a line may end in a bare LF."""
    while size := _chunk_size(stream):
        yield from _exactly(stream, size)
        if stream.readline(2) not in (b"\r\n", b"\n"):
            raise ValueError("a chunk does not end where it should")
    for _ in range(MAX_HEAD_LINES):
        if stream.readline(_MAX_LINE) in (b"\r\n", b"\n", b""):
            return
    raise ValueError("there are too many trailers")


def _chunk_size(stream: BufferedReader) -> int:
    if not (size := _CHUNK_SIZE.fullmatch(stream.readline(_MAX_LINE))):
        raise ValueError("a chunk does not start with its size")
    return int(size[1], 16)


def as_net_error(error: Exception) -> NetError:
    # The error's own text may quote what the server sent, so it is for the operator only.
    if isinstance(error, TimeoutError):
        return Timeout("timed out")
    return Broken("the connection broke before the reply was whole", detail=repr(error))
