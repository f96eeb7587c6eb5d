"""The faults that crawlerd expects. A command prints them as one message, without a traceback."""

import errno
from collections.abc import Iterable
from typing import TypeVar

_Error = TypeVar("_Error", bound=BaseException)
_LACKING = {
    errno.EMFILE: "file descriptors; raise LimitNOFILE or `ulimit -n`",
    errno.ENFILE: "file descriptors",
    errno.ENOMEM: "memory",
    errno.ENOBUFS: "memory for sockets",
}


class CrawlerdError(Exception):
    """The base class of every expected fault."""


class ConfigError(CrawlerdError, ValueError):
    """Settings that cannot be used. `problems` holds one line for each bad setting."""

    def __init__(self, problems: Iterable[str]) -> None:
        self.problems = list(problems)
        super().__init__("\n".join(self.problems))

    def __reduce__(self) -> tuple[object, ...]:
        return type(self), (self.problems,)


class OverLimit(CrawlerdError):
    """A request that would exceed a documented limit. It may succeed later."""


class Conflict(CrawlerdError):
    """A request that the present state does not allow."""


class Shortage(CrawlerdError):
    """This node lacks something for now, such as memory. That is never the fault of a job or of a server."""


class NoTemporarySpace(Shortage):
    """The temporary folder is full or gone."""


def shortage(error: BaseException | None) -> Shortage | None:
    """The shortage that an error or one of its causes reports, if any does."""
    while error:
        if isinstance(error, Shortage):
            return error
        if isinstance(error, MemoryError):
            return Shortage("this node has run out of memory")
        if isinstance(error, RuntimeError) and "can't start new thread" in str(error):
            return Shortage("this node cannot start another thread")
        if isinstance(error, OSError) and error.errno in _LACKING:
            return Shortage(f"this node has run out of {_LACKING[error.errno]}")
        error = error.__cause__
    return None


def without_traceback(error: _Error) -> _Error:
    """Call this on an error that is kept as a value.

    A traceback refers to the frames of the failed job, and so keeps its catalog or page in memory.
    """
    error.__cause__ = error.__context__ = None
    return error.with_traceback(None)
