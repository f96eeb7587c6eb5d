"""A reply whose head has been read, and whose body is still on the wire."""

import http.client
from collections.abc import Iterator
from contextlib import suppress

import urllib3.exceptions

from crawlerd.net.errors import Broken, NetError, Timeout
from crawlerd.net.head import read_head

FAILURES = (OSError, http.client.HTTPException, urllib3.exceptions.HTTPError, ValueError)
_CHUNK = 256 * 1024
_DRAIN_BYTES = 16 * 1024


class RawReply(http.client.HTTPResponse):
    """The standard library reads the body, once it is told how that is framed."""

    _method: str

    def begin(self) -> None:
        self.head = head = read_head(self.fp.readline, self._method)
        self.chunked, self.chunk_left, self.length = head.chunked, None, head.length
        self.will_close = not head.keeps_alive


class Response:
    def __init__(self, raw: RawReply) -> None:
        self._raw = raw
        self.status = raw.head.status
        self.headers = raw.head.headers
        self.received = 0
        self.complete = False

    def chunks(self) -> Iterator[bytes]:
        """The body as it came, still compressed."""
        try:
            while not self.complete:
                chunk = self._raw.read1(_CHUNK)
                if not chunk and self._raw.length:
                    raise http.client.IncompleteRead(b"", self._raw.length)
                self.received += len(chunk)
                self.complete = not chunk or self._raw.length == 0
                yield chunk
        except FAILURES as error:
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
