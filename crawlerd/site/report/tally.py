"""A run's counters. `RunBudget` updates them."""

from copy import copy
from dataclasses import dataclass, field, fields
from typing import Any

from crawlerd.site.fetch.request import FetchResult
from crawlerd.text import printable


@dataclass(slots=True)
class HostTally:
    pages: int = 0
    failures: int = 0


@dataclass(kw_only=True)
class Counts:
    """The counts that a run reports."""

    enqueued: int = 0
    fetched: int = 0
    skipped: int = 0
    failed: int = 0
    not_modified: int = 0
    filtered: int = 0
    bytes_retained: int = 0
    links_seen: int = 0
    requisites: int = 0
    """The images, scripts and styles that were fetched or found unchanged."""
    given_up: int = 0
    """The pages that still had a temporary failure after their last retry."""
    last_failure: str = ""
    """The latest temporary failure, with its URL, whether or not that URL was tried again."""
    held_removals: int = 0
    """The pages that seem gone, and stay in the dataset until their removal is allowed."""
    waiting: str = ""
    """Why no node is working on a durable run, if that is known."""
    reasons: dict[str, int] = field(default_factory=dict)
    """How many pages were skipped, filtered or failed, by reason."""
    causes: dict[str, int] = field(default_factory=dict)
    """Like `reasons`, with sitemaps, by a short name that a program can compare, such as `disallowed`."""
    changes: dict[str, int] = field(default_factory=dict)
    """How many pages were `new`, `changed`, `unchanged` or `removed`."""
    notes: dict[str, int] = field(default_factory=dict)
    """How often a cap left something out, and how many pages seem to need JavaScript."""

    @property
    def finished(self) -> int:
        """The number of pages that have an outcome."""
        return self.fetched + self.skipped + self.failed + self.not_modified + self.filtered

    def counts(self) -> dict[str, Any]:
        """Returns a copy of the fields of `Counts`, without those of a subclass."""
        return {each.name: copy(getattr(self, each.name)) for each in fields(Counts)}


@dataclass(kw_only=True)
class Tally(Counts):
    """A run's counts, with the working counters of `RunBudget`. A durable run stores this as JSON."""

    listed: int = 0
    """The enqueued pages that are seeds or entries of sitemaps."""
    started: int = 0
    """The pages that count against the page budget, whatever their outcome."""
    under_way: int = 0
    """The started pages that have no outcome yet."""
    passed_over: int = 0
    """The pages that were skipped without counting against the page budget."""
    failures_in_a_row: int = 0
    serving: int = 0
    """The requisites and link checks that are queued or being fetched."""
    places: int = 0
    """The number of rows that a durable run has in the table `result`."""
    blind_spots: int = 0
    """The failures that may have hidden any page of the run, such as a sitemap that could not be read."""
    landings: dict[str, int] = field(default_factory=dict)
    """The commonest targets of redirects, each with a lower bound of its count."""
    has_asked_dataset: bool = False
    """The run has followed all its links, and has queued the dataset's pages that it did not reach."""
    has_counted_misses: bool = False

    @property
    def is_whole(self) -> bool:
        """True if nothing has kept the run from seeing a link."""
        return not self.blind_spots and not self.passed_over


def explain(result: FetchResult) -> str:
    """Returns the result's reason, followed by its error's text if that adds anything."""
    cause = str(result.error or "")
    if cause and cause not in result.reason:
        return printable(f"{result.reason} ({cause})", 300)
    return printable(result.reason, 300)
