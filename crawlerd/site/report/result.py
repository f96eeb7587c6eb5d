"""How a run went."""

from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any

from crawlerd.site.report.link_check import BadLink
from crawlerd.site.report.tally import Tally
from crawlerd.site.store import Stats

MAX_ERRORS = 100


@dataclass(frozen=True)
class FetchError:
    url: str
    status: int
    reason: str
    """The status text."""
    attempt: int
    error: Exception | None
    """None for a failure that is only an HTTP status."""


@dataclass(frozen=True, kw_only=True)
class Result:
    run_id: str
    seeds: int
    enqueued: int
    fetched: int
    skipped: int
    failed: int
    not_modified: int
    filtered: int
    bytes_retained: int
    links_seen: int
    stopped_by: str
    """Empty while the run goes on."""
    duration_ms: int
    errors: list[FetchError]
    """The first hundred failures."""
    reasons: dict[str, int]
    """How many URLs were skipped, filtered or failed, by reason."""
    notes: dict[str, int]
    """How often a cap left something out, and how many pages seem to need JavaScript."""
    stats: Stats
    causes: dict[str, int] = field(default_factory=dict)
    """As `reasons`, by a short name that a program can compare, such as `disallowed` or `private_address`."""
    changes: dict[str, int] = field(default_factory=dict)
    """How many pages were `new`, `changed`, `unchanged` or `removed`."""
    requisites: int = 0
    waiting: str = ""
    """Why a durable run is not being worked on, if that is known."""
    bad_links: list[BadLink] = field(default_factory=list)
    """With `check_links`, once the run has ended: the targets that are broken or could not be checked."""

    @property
    def finished(self) -> int:
        """The number of pages that have their outcome."""
        return self.fetched + self.not_modified + self.skipped + self.filtered + self.failed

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
        names = ("run_id", "seeds", "enqueued", *_OUTCOMES, "stopped_by", "duration_ms")
        return {name: getattr(self, name) for name in names} | ({"errors": errors} if errors else {})


_OUTCOMES = ("fetched", "skipped", "failed", "not_modified", "filtered", "bytes_retained")


def result_of(
    run_id: str,
    seeds: int,
    tally: Tally,
    errors: list[FetchError],
    stopped_by: str,
    times: tuple[datetime, datetime | None],
) -> Result:
    counts = {name: getattr(tally, name) for name in _OUTCOMES}
    started, finished = times
    others = {name: count for name, count in counts.items() if name != "fetched"}
    return Result(
        run_id=run_id,
        seeds=seeds,
        enqueued=tally.enqueued,
        links_seen=tally.links_seen,
        stopped_by=stopped_by,
        duration_ms=max(0, round(((finished or datetime.now(UTC)) - started).total_seconds() * 1000)),
        errors=list(errors),
        reasons=dict(tally.reasons),
        notes=dict(tally.notes),
        causes=dict(tally.causes),
        changes=dict(tally.changes),
        requisites=tally.requisites,
        waiting="" if stopped_by else tally.waiting,
        stats=Stats(
            documents=tally.fetched,
            started_at=started,
            finished_at=finished,
            run_id=run_id,
            stopped_by=stopped_by,
            **others,
        ),
        **counts,
    )
