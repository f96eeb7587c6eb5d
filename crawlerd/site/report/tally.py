"""A run's counters. `RunBudget` keeps them."""

from dataclasses import dataclass, field

from crawlerd.site.fetch.request import FetchResult
from crawlerd.text import printable


@dataclass(slots=True)
class HostTally:
    pages: int = 0
    failures: int = 0


@dataclass
class Tally:
    enqueued: int = 0
    listed: int = 0
    """The enqueued pages that are seeds or entries of sitemaps."""
    started: int = 0
    """Pages that have a slot in the budget, whatever became of them."""
    under_way: int = 0
    passed_over: int = 0
    """Pages that were skipped without taking a slot."""
    fetched: int = 0
    skipped: int = 0
    failed: int = 0
    not_modified: int = 0
    filtered: int = 0
    given_up: int = 0
    bytes_retained: int = 0
    links_seen: int = 0
    failures_in_a_row: int = 0
    serving: int = 0
    """Requisites and link checks that are queued or under way."""
    requisites: int = 0
    """Those that were fetched or found unchanged."""
    places: int = 0
    """The results that a durable run has recorded."""
    blind_spots: int = 0
    """Failures that may have hidden any page of the run, such as a sitemap that could not be read."""
    waiting: str = ""
    """Why no node works on the run, if that is known."""
    reasons: dict[str, int] = field(default_factory=dict)
    """How often URLs were skipped, filtered or failed, by reason."""
    causes: dict[str, int] = field(default_factory=dict)
    """The same by `Cause`, with sitemaps."""
    changes: dict[str, int] = field(default_factory=dict)
    notes: dict[str, int] = field(default_factory=dict)
    """How often a cap or a limit of the crawler's left something out."""
    landings: dict[str, int] = field(default_factory=dict)
    """The pages that most redirects have ended at, each with at least this count."""

    @property
    def finished(self) -> int:
        return self.fetched + self.skipped + self.failed + self.not_modified + self.filtered


def explain(result: FetchResult) -> str:
    """Returns the reason, with its cause where that says more."""
    cause = str(result.error or "")
    if cause and cause not in result.reason:
        return printable(f"{result.reason} ({cause})", 300)
    return printable(result.reason, 300)
