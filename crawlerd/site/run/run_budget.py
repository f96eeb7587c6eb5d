"""Counts the outcomes of a run, in memory or durable, and decides what its budget still allows. No I/O."""

import math
from collections import defaultdict

from crawlerd.net.target import RequestTarget
from crawlerd.site.config import Budget
from crawlerd.site.fetch.request import FetchResult, Outcome
from crawlerd.site.formats.media import is_html
from crawlerd.site.frontier import Item
from crawlerd.site.model.causes import LASTING, Cause, Note
from crawlerd.site.model.document import Document
from crawlerd.site.model.purpose import REQUISITE, SITEMAP, Kind
from crawlerd.site.model.via import Source, Via
from crawlerd.site.parse.references import MAX_REQUISITES
from crawlerd.site.report.tally import HostTally, Tally, explain
from crawlerd.site.run.visit import Finding
from crawlerd.text import printable

_MAX_REASONS = 50
_MAX_REDIRECT_TARGETS = 8
_REDIRECTS_TO_WARN = 5
_PERMANENT_REDIRECTS = (301, 308)


class RunBudget:
    def __init__(self, budget: Budget, concurrency: int, tally: Tally | None = None) -> None:
        self.tally = tally or Tally()
        self.hosts: dict[str, HostTally] = defaultdict(HostTally)
        self._budget = budget
        self._concurrency = concurrency

    @property
    def counts_hosts(self) -> bool:
        return self._budget.host_pages > 0 or self._budget.errors > 0

    @property
    def is_full(self) -> bool:
        """True once every page of the budget is reserved."""
        return 0 < self._budget.pages <= self.tally.started

    @property
    def has_enough_listed(self) -> bool:
        """True while seeds and sitemaps have named enough pages for the budget, so that no more sitemaps are read."""
        return 0 < self._budget.pages <= self.tally.listed - self.tally.passed_over

    @property
    def bytes_left(self) -> float:
        return self._budget.bytes - self.tally.bytes_retained if self._budget.bytes > 0 else math.inf

    def startable_kinds(self) -> list[Kind]:
        """Returns the kinds of item that the budget allows to start now."""
        kinds: list[Kind] = ["requisite", "check"] if self.tally.serving > 0 or not self.is_full else []
        if not self.is_full:
            kinds += ["page"] if self.has_enough_listed else ["page", "sitemap"]
        return kinds

    def must_wait(self, item: Item) -> bool:
        return not item.started and item.kind not in self.startable_kinds()

    def admit(self, item: Item) -> Cause | None:
        """Reserves a slot in the budget for the item, or returns why it is skipped. A retry reuses the slot."""
        if item.purpose is REQUISITE and self.tally.requisites >= MAX_REQUISITES * max(1, self.tally.started):
            return Cause.TOO_MANY
        if item.purpose is SITEMAP and 0 < self._budget.host_pages <= self._host(item).pages:
            return Cause.HOST_BUDGET
        if not item.started and item.purpose.is_page:
            host = self._host(item)
            if 0 < self._budget.host_pages <= host.pages:
                return Cause.HOST_BUDGET
            if 0 < self._budget.errors <= host.failures:
                return Cause.HOST_ABANDONED
            self.tally.started += 1
            self.tally.under_way += 1
            host.pages += 1
        item.started = True
        return None

    def note_queued(self, pages: int, *, listed: bool) -> None:
        self.tally.enqueued += pages
        if listed:
            self.tally.listed += pages

    def note_serving(self, count: int) -> None:
        """Counts requisites and checks that were queued."""
        self.tally.serving += count

    def note(self, name: str, count: int) -> None:
        if count:
            _add(self.tally.notes, str(name), count)

    def count(self, finding: Finding) -> None:
        item, result = finding.item, finding.result
        if item.purpose.is_page and result.outcome not in (Outcome.POSTPONED, Outcome.SKIPPED):
            self.tally.failures_in_a_row = self.tally.failures_in_a_row + 1 if result.retryable else 0
            if result.retryable:
                self.tally.last_failure = f"{printable(item.url, 200)}: {explain(result)}"
        self.tally.bytes_retained += result.loaded_bytes
        if not finding.is_final:
            return
        if result.reason and not item.purpose.serves_a_page and item.via != Via(Source.USUAL_PLACE):
            _add(self.tally.causes, result.cause.value)
        if _may_hide_pages(finding):
            self.tally.blind_spots += 1
        if item.purpose.is_page:
            self._count_page(item, result)
        elif item.purpose is SITEMAP:
            self._count_sitemap(item, result)
        else:
            self._count_requisite_or_check(item, result)

    def stop_reason(self, elapsed: float, *, drained: bool) -> str | None:
        """Returns why the run must stop, or None. `drained` means that no item is waiting or in flight."""
        budget, tally = self._budget, self.tally
        if tally.causes.get(Cause.LOGIN_LOST):
            return "login_lost"
        if self.is_full and (drained or (not tally.under_way and tally.serving <= 0)):
            return "max_pages"
        if 0 < budget.bytes <= tally.bytes_retained:
            return "max_bytes"
        if 0 < budget.duration <= elapsed:
            return "max_duration"
        if tally.failures_in_a_row >= 3 * self._concurrency:
            return "repeated_fetch_failures"
        return "frontier_drained" if drained else None

    def _host(self, item: Item) -> HostTally:
        return self.hosts[RequestTarget.split(item.url).host] if self.counts_hosts else HostTally()

    def _count_sitemap(self, item: Item, result: FetchResult) -> None:
        self.tally.bytes_retained += result.document.size
        if result.outcome == Outcome.FAILED and item.via != Via(Source.USUAL_PLACE):
            self._note_failure("unreadable sitemaps", result)

    def _count_requisite_or_check(self, item: Item, result: FetchResult) -> None:
        self.tally.serving -= 1
        if item.purpose is REQUISITE:
            self._count_requisite(result)

    def _count_requisite(self, result: FetchResult) -> None:
        if result.outcome == Outcome.FETCHED:
            self.tally.bytes_retained += result.document.size
        if result.reason:
            self._note_failure("requisites that are missing", result)
        else:
            self.tally.requisites += 1
        if result.document.body_truncated:
            self.note(Note.BODY_CUT, 1)

    def _note_failure(self, name: str, result: FetchResult) -> None:
        self.note(f"{name} ({explain(result)})" if len(self.tally.notes) < _MAX_REASONS else name, 1)

    def _count_page(self, item: Item, result: FetchResult) -> None:
        tally, outcome, document = self.tally, result.outcome, result.document
        setattr(tally, outcome.value, getattr(tally, outcome.value) + 1)
        if item.started:
            tally.under_way -= 1
        else:
            tally.passed_over += 1
        if result.retryable:
            tally.given_up += 1
        if outcome == Outcome.FETCHED:
            tally.bytes_retained += document.size
        if outcome != Outcome.SKIPPED:
            host = self._host(item)
            host.failures = host.failures + 1 if outcome == Outcome.FAILED else 0
        if outcome in (Outcome.FETCHED, Outcome.NOT_MODIFIED):
            _add(tally.changes, document.change)
        self._count_reason(result)
        self._count_document(document)

    def _count_reason(self, result: FetchResult) -> None:
        if not result.reason:
            return
        reason = f"{result.outcome}: {explain(result)}"
        if reason not in self.tally.reasons and len(self.tally.reasons) >= _MAX_REASONS:
            reason = f"{result.outcome}: other"
        _add(self.tally.reasons, reason)

    def _count_document(self, document: Document) -> None:
        self.tally.links_seen += len(document.links or ())
        for note, applies in (
            (Note.LINKS_CAPPED, document.links_capped),
            (Note.MARKUP_CUT, document.markup_cut),
            (Note.STRUCTURED_DATA_CUT, document.structured_data_cut),
            (Note.REFERENCES_CAPPED, document.references_capped),
            (Note.RENDERING_CUT, document.rendering_cut),
            (Note.REFUSED_REQUEST, document.refused_request),
            (Note.BODY_CUT, document.body_truncated),
            (Note.NEEDS_JAVASCRIPT, document.needs_javascript),
        ):
            if applies:
                self.note(note, 1)
        if document.redirect_chain:
            self._count_redirect_target(printable(document.url.partition("?")[0], 200))

    def _count_redirect_target(self, page: str) -> None:
        """Warns of a page that 5 or more redirects end at. It keeps only 8 counters (the Misra-Gries algorithm)."""
        landings, notes = self.tally.landings, self.tally.notes
        warning = f"URLs that ended at {page}, as happens when a login is lost"
        if warning in notes:
            notes[warning] += 1
        elif page not in landings and len(landings) >= _MAX_REDIRECT_TARGETS:
            self.tally.landings = {url: count - 1 for url, count in landings.items() if count > 1}
        else:
            _add(landings, page)
            if landings[page] >= _REDIRECTS_TO_WARN and len(notes) < _MAX_REASONS:
                notes[warning] = landings.pop(page)


def is_inconclusive(finding: Finding) -> bool:
    """Returns whether the run failed to get the item's page for a reason that does not show the page is gone."""
    result, document = finding.result, finding.result.document
    if any(document.private or hop.status not in _PERMANENT_REDIRECTS for hop in document.hops):
        return True  # The redirect may have led to a login page, or to a notice that the site is down.
    return bool(result.reason) and result.cause not in LASTING


def _may_hide_pages(finding: Finding) -> bool:
    """Returns whether the run may miss unknown pages: a seed or sitemap failed, or a changed page was cut."""
    item, result, document = finding.item, finding.result, finding.result.document
    is_entry_point = item.purpose is SITEMAP or item.via.source == Source.SEED
    if is_entry_point and result.reason and result.cause not in LASTING:
        return True
    is_cut = (
        document.markup_cut
        or document.rendering_cut
        or (document.body_truncated and is_html(document.content_type))
    )
    return is_cut and document.change == "changed"


def _add(counts: dict[str, int], name: str, count: int = 1) -> None:
    counts[name] = counts.get(name, 0) + count
