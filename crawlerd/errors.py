"""The faults that crawlerd expects. A command prints them as one message, without a traceback."""

from collections.abc import Iterable


class CrawlerdError(Exception):
    """The root of every expected fault."""


class ConfigError(CrawlerdError, ValueError):
    """Settings that cannot be used. `problems` holds one line for each."""

    def __init__(self, problems: Iterable[str]) -> None:
        self.problems = list(problems)
        super().__init__("\n".join(self.problems))


class OverLimit(CrawlerdError):
    """A request that would pass one of the stated limits. It may succeed later."""


class NoTemporarySpace(CrawlerdError):
    """The temporary folder is full or gone. That is this node's fault, and not the job's."""
