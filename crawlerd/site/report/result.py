"""The result of a run, as the library returns it and the API shows it."""

from dataclasses import dataclass, field, fields
from datetime import UTC, datetime
from typing import Any

from crawlerd.site.model.causes import Cause, Note
from crawlerd.site.report.link_check import BadLink
from crawlerd.site.report.tally import Counts, Tally
from crawlerd.site.store import Stats

MAX_ERRORS = 100
INTERRUPTIONS = ("", "cancelled", "repeated_fetch_failures", "login_lost")
_HIDE_LINKS = frozenset((
    Note.LINKS_CAPPED, Note.MARKUP_CUT, Note.REFERENCES_CAPPED, Note.EVICTED, Cause.HOST_BUDGET, Cause.HOST_ABANDONED,
))  # fmt: skip
_IN_JSON = (
    *("run_id", "seeds", "enqueued", "fetched", "skipped", "failed", "not_modified", "filtered"),
    *("bytes_retained", "stopped_by", "duration_ms"),
)


@dataclass(frozen=True)
class FetchError:
    url: str
    status: int
    reason: str
    """The status text."""
    attempt: int
    error: Exception | None
    """None for a failure that is only an HTTP status."""


@dataclass(kw_only=True)
class Result(Counts):
    """A copy of a run's counts at one moment, with its failures and the reason for stopping."""

    run_id: str
    seeds: int
    stopped_by: str
    """Empty until the run ends."""
    started_at: datetime
    finished_at: datetime | None
    duration_ms: int
    errors: list[FetchError]
    """The first hundred failures."""
    bad_links: list[BadLink] = field(default_factory=list)
    """With `check_links`, once the run has ended: the targets that are broken or could not be checked."""
    checked_links: bool = False
    partial_output: str = ""
    """Where the command wrote a partial crawl, so that the old file stays."""

    @property
    def is_partial(self) -> bool:
        """True if it was stopped, or if the site failed for over a fifth of its pages. A budget does not count."""
        unanswered = self.given_up + self.causes.get(Cause.ROBOTS_UNAVAILABLE, 0)
        return self.stopped_by in INTERRUPTIONS or (unanswered > 2 and unanswered * 5 > self.finished)

    @property
    def is_incomplete_check(self) -> bool:
        """True for a link check that a limit kept from seeing every link."""
        has_pages_left = self.enqueued > self.finished or self.stopped_by not in (
            "frontier_drained",
            "max_pages",
        )
        return self.checked_links and (
            has_pages_left or not _HIDE_LINKS.isdisjoint((*self.notes, *self.causes))
        )

    @property
    def stats(self) -> Stats:
        """The counts in the form of GET /v1/stats."""
        names = [each.name for each in fields(Stats) if each.name != "documents"]
        return Stats(documents=self.fetched, **{name: getattr(self, name) for name in names})

    def to_json(self) -> dict[str, Any]:
        """The reply of POST /v1/crawl."""
        errors: list[dict[str, object]] = [
            {
                "URL": e.url,
                "Status": e.status,
                "Reason": e.reason,
                "Attempt": e.attempt,
                "Err": e.error and {},
            }
            for e in self.errors
        ]
        return {name: getattr(self, name) for name in _IN_JSON} | ({"errors": errors} if errors else {})


def result_of(
    run_id: str,
    seeds: int,
    tally: Tally,
    errors: list[FetchError],
    stopped_by: str,
    times: tuple[datetime, datetime | None],
) -> Result:
    counts = tally.counts()
    if stopped_by:
        counts["waiting"] = ""
    started, finished = times
    return Result(
        **counts,
        run_id=run_id,
        seeds=seeds,
        stopped_by=stopped_by,
        started_at=started,
        finished_at=finished,
        duration_ms=max(0, round(((finished or datetime.now(UTC)) - started).total_seconds() * 1000)),
        errors=list(errors),
    )
