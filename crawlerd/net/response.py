"""A reply whose head has been read, and whose body is still on the wire."""

from collections.abc import Iterator
from contextlib import suppress

from crawlerd.net.errors import Broken, NetError, Timeout
from crawlerd.net.graft import FAILURES, TIMEOUTS, RawReply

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
    if isinstance(error, TIMEOUTS):
        return Timeout("timed out")
    return Broken("the connection broke before the reply was whole", detail=repr(error))
