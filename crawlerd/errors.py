"""The faults that crawlerd expects. A command prints them as one message, without a traceback."""

from collections.abc import Iterable
from typing import TypeVar

_Error = TypeVar("_Error", bound=BaseException)


class CrawlerdError(Exception):
    """The base class of every expected fault."""


class ConfigError(CrawlerdError, ValueError):
    """Settings that cannot be used. `problems` holds one line for each bad setting."""

    def __init__(self, problems: Iterable[str]) -> None:
        self.problems = list(problems)
        super().__init__("\n".join(self.problems))


class OverLimit(CrawlerdError):
    """A request that would exceed a documented limit. It may succeed later."""


class NoTemporarySpace(CrawlerdError):
    """The temporary folder is full or gone. That is this node's fault, and not the job's."""


def without_traceback(error: _Error) -> _Error:
    """Call this on an error that is kept as a value.

    A traceback refers to the frames of the failed job, and so keeps its catalog or page in memory.
    """
    error.__cause__ = error.__context__ = None
    return error.with_traceback(None)
