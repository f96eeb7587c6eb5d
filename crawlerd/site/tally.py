"""A run's counters, and what its budget allows. No I/O."""

from dataclasses import dataclass, field

from crawlerd.site.config import Budget
from crawlerd.site.frontier import Item
from crawlerd.site.request import FetchResult, Outcome
from crawlerd.text import printable

HOST_BUDGET = "the host's page budget is spent"
HOST_ABANDONED = "the host was abandoned after repeated failures"
_MAX_REASONS = 50


@dataclass(slots=True)
class HostTally:
    pages: int = 0
    failures: int = 0


@dataclass
class Tally:
    enqueued: int = 0
    started: int = 0
    """Pages that have a slot in the budget, whatever became of them."""
    under_way: int = 0
    fetched: int = 0
    skipped: int = 0
    failed: int = 0
    not_modified: int = 0
    filtered: int = 0
    given_up: int = 0
    bytes_retained: int = 0
    links_seen: int = 0
    failures_in_a_row: int = 0
    reasons: dict[str, int] = field(default_factory=dict)
    """How often URLs were skipped, filtered or failed, by reason."""
    notes: dict[str, int] = field(default_factory=dict)
    """How often a cap or a limit of the crawler's left something out."""

    @property
    def finished(self) -> int:
        return self.fetched + self.skipped + self.failed + self.not_modified + self.filtered

    def is_full(self, budget: Budget) -> bool:
        """Then only items that have started may go on."""
        return 0 < budget.pages <= self.started

    def admit(self, item: Item, budget: Budget, host: HostTally) -> str | None:
        """Reserves the item's slot, or says why it is skipped. A retry reuses the slot."""
        if item.started or item.kind == "sitemap":
            item.started = True
            return None
        if 0 < budget.host_pages <= host.pages:
            return HOST_BUDGET
        if 0 < budget.errors <= host.failures:
            return HOST_ABANDONED
        item.started = True
        self.started += 1
        self.under_way += 1
        host.pages += 1
        return None

    def count(self, item: Item, result: FetchResult, host: HostTally, *, final: bool) -> None:
        outcome, document = result.outcome, result.document
        if item.kind == "sitemap":
            if final and outcome != Outcome.FETCHED:
                cause = f" ({explain(result)})" if len(self.notes) < _MAX_REASONS else ""
                self.note(f"unreadable sitemaps{cause}", 1)
            return
        if outcome not in (Outcome.POSTPONED, Outcome.SKIPPED):
            self.failures_in_a_row = self.failures_in_a_row + 1 if result.retryable else 0
        if not final:
            return
        setattr(self, outcome.value, getattr(self, outcome.value) + 1)
        self.under_way -= item.started
        self.given_up += result.retryable
        self.links_seen += len(document.links or ())
        self.bytes_retained += document.size if outcome == Outcome.FETCHED else 0
        if outcome != Outcome.SKIPPED:
            host.failures = host.failures + 1 if outcome == Outcome.FAILED else 0
        if result.reason:
            reason = f"{outcome}: {explain(result)}"
            reason = (
                reason if reason in self.reasons or len(self.reasons) < _MAX_REASONS else f"{outcome}: other"
            )
            self.reasons[reason] = self.reasons.get(reason, 0) + 1
        self.note("pages with more links than the cap", document.links_capped)
        self.note("pages with too much markup to read to the end", document.markup_cut)
        self.note("bodies cut at the size cap", document.body_truncated)
        self.note("pages that seem to need JavaScript", document.needs_javascript)

    def note(self, name: str, count: int) -> None:
        if count:
            self.notes[name] = self.notes.get(name, 0) + count

    def stop_reason(self, budget: Budget, concurrency: int, elapsed: float, *, drained: bool) -> str | None:
        if self.is_full(budget) and (not self.under_way or drained):
            return "max_pages"
        if 0 < budget.bytes <= self.bytes_retained:
            return "max_bytes"
        if 0 < budget.duration <= elapsed:
            return "max_duration"
        if self.failures_in_a_row >= 3 * concurrency:
            return "repeated_fetch_failures"
        return "frontier_drained" if drained else None


def explain(result: FetchResult) -> str:
    """The reason, with its cause where that says more."""
    cause = str(result.error or "")
    return printable(
        f"{result.reason} ({cause})" if cause and cause not in result.reason else result.reason, 300
    )
