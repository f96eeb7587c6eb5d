"""An HTTP reply whose headers have been read, and whose body can be streamed."""

from collections.abc import Iterator
from contextlib import suppress

from crawlerd.errors import without_traceback
from crawlerd.net.connection import IO_ERRORS, TIMEOUT_ERRORS, RawReply
from crawlerd.net.errors import Broken, NetError, Timeout

_DRAIN_BYTES = 16 * 1024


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
        """Yields the body as it was sent, without decompressing it."""
        if self._failure:
            raise as_net_error(self._failure)
        try:
            while not self.complete:
                chunk = next(self._pieces, b"")
                self.received += len(chunk)
                self.complete = not chunk or self._raw.length == 0
                yield chunk
        except IO_ERRORS as error:
            self._failure = without_traceback(error)
            raise as_net_error(error) from error

    def finish(self) -> None:
        """Closes the reply. It first reads a non-2xx body of up to 16 KiB, so that the connection can be reused."""
        left = self._raw.length
        if left == 0:
            self.complete = True
        elif left is not None and left <= _DRAIN_BYTES and not 200 <= self.status < 300:
            with suppress(NetError):
                for _ in self.chunks():
                    pass
        self._raw.close()


def as_net_error(error: Exception) -> NetError:
    # The error's own text may quote what the server sent, so it is for the operator only.
    if isinstance(error, TIMEOUT_ERRORS):
        return Timeout("timed out")
    return Broken("the connection broke before the reply was whole", detail=repr(error))
