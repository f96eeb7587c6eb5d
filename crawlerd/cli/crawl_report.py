"""What `crawlerd crawl` shows while it runs, and when it ends."""

import shlex
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from crawlerd.cli import common
from crawlerd.cli.crawl_output import Output
from crawlerd.cli.progress import progress_bar
from crawlerd.site.model.causes import Cause, Note
from crawlerd.site.report.result import INTERRUPTIONS, Result

_CUT_SHORT = {
    "max_pages": "The page budget ended the crawl with {left} URLs left. Raise --max-pages, or use -1 for no limit.",
    "max_bytes": "The byte budget ended the crawl with {left} URLs left. Raise --max-bytes.",
    "max_duration": "The time budget ended the crawl with {left} URLs left. Raise --max-duration.",
    "repeated_fetch_failures": "The crawl gave up after many failures in a row, with {left} URLs left.",
    "login_lost": "The crawl stopped with {left} URLs left, since a page lacks the element of --expect.",
    "cancelled": "The crawl was stopped with {left} URLs left. With --durable, a crawl can be resumed.",
}
_LARGER_BUDGET = {
    "max_pages": ["--max-pages", "-1"],
    "max_bytes": ["--max-bytes", "-1"],
    "max_duration": ["--max-duration", "1h"],
    "repeated_fetch_failures": [],
}
_REFERRERS_SHOWN = 10
_LONG_WAIT_SECONDS = 15
_WHY_WAITING = (
    "Still waiting. A site is slow or has asked for a pause (Crawl-delay, or Retry-After up to an hour);"
    " after a kill, its site is also held for up to leaseSeconds."
)
_ADVICE: dict[str, str] = {
    Note.LINKS_CAPPED: "raise --max-links",
    Note.BODY_CUT: "raise --max-body",
    Note.REFUSED_REQUEST: "see --allow-post",
    Note.NEEDS_JAVASCRIPT: "add --render auto",
}


@contextmanager
def watching() -> Iterator[Callable[[Result], None]]:
    """Yields a function that shows a run's progress, and explains a long wait."""
    finished, explain_at = 0, time.monotonic() + _LONG_WAIT_SECONDS

    def watch(result: Result) -> None:
        nonlocal finished, explain_at
        if result.finished > finished:
            finished, explain_at = result.finished, time.monotonic() + _LONG_WAIT_SECONDS
        elif time.monotonic() > explain_at:
            common.say(f"Still waiting: {result.waiting}" if result.waiting else _WHY_WAITING, err=True)
            explain_at = time.monotonic() + 40 * _LONG_WAIT_SECONDS
        if bar:
            others = f"{result.skipped + result.filtered} skipped, {result.failed} failed"
            bar(result.finished, result.enqueued, f"{result.fetched + result.not_modified} pages, {others}")

    with progress_bar("Crawling") as bar:
        yield watch


def summarise(result: Result, output: Output, *, resume_flags: Sequence[str] | None, as_json: bool) -> None:
    """`resume_flags` repeat this command's output for a resume. They are None for a crawl that cannot be resumed."""
    to_stderr = output.path == "-"
    if as_json:
        more = {
            "reasons": result.reasons,
            "notes": result.notes,
            "changes": result.changes,
            "requisites": result.requisites,
            "held_removals": result.held_removals,
            "last_failure": result.last_failure,
            "partial_output": result.partial_output,
            "bad_links": [each.to_json() for each in result.bad_links],
        }
        common.print_json(result.to_json() | more, err=to_stderr)
        return
    lines = [
        *_counts(result),
        *_notes(result),
        *_bad_links(result),
        *_ending(result, resume_flags),
        *_outcome(result, output),
    ]
    if not output.path:
        lines.append("No file was written; add --output FILE for that.")
    for line in lines:
        common.say(line, err=to_stderr)


def _counts(result: Result) -> Iterator[str]:
    yield (
        f"{result.fetched} fetched, {result.not_modified} not modified, {result.filtered} filtered,"
        f" {result.skipped} skipped, {result.failed} failed;"
        f" {result.bytes_retained / 1e6:.1f} MB in {result.duration_ms / 1000:.1f} s."
    )
    if result.requisites:
        yield f"And {common.counted(result.requisites, 'requisite')}."
    if result.changes.keys() - {"new"}:
        counts = (
            f"{result.changes.get(name, 0)} {name}" for name in ("new", "changed", "unchanged", "removed")
        )
        yield f"Since the last crawl: {', '.join(counts)}."
    for reason, count in sorted(result.reasons.items(), key=lambda pair: -pair[1]):
        yield f"  {count} {reason}"
    for error in result.errors[:10]:
        yield f"    {error.url}: {error.error or error.status}"


def _notes(result: Result) -> Iterator[str]:
    for note, count in result.notes.items():
        yield f"  {note}: {count} ({_ADVICE[note]})" if note in _ADVICE else f"  {note}: {count}"
    if Cause.PRIVATE_ADDRESS in result.causes:
        yield "To crawl a private or local address, add --allow-private-hosts."


def _bad_links(result: Result) -> Iterator[str]:
    for state, title in (("broken", "Broken"), ("unchecked", "Could not be checked")):
        links = [each for each in result.bad_links if each.state == state]
        if links:
            yield f"{title}: {common.counted(len(links), 'link')}"
        for link in links:
            yield f"  {link.url}: {link.cause}"
            yield from (f"    on {page}" for page in link.linked_from[:_REFERRERS_SHOWN])
            if link.linked_from_count > _REFERRERS_SHOWN:
                yield f"    and on {link.linked_from_count - _REFERRERS_SHOWN} more"


def _outcome(result: Result, output: Output) -> Iterator[str]:
    if result.is_incomplete_check:
        yield "The link check is not complete: a limit kept it from seeing every link."
    if result.held_removals:
        yield (
            f"{result.held_removals} pages seem gone, which is over a fifth of the dataset, so none was removed."
            " If they are gone, crawl again with --allow-removals."
        )
    if result.partial_output:
        yield f"The crawl is partial, so {output.path} is left as it was. The part is in {result.partial_output}."
    elif result.is_partial and result.stopped_by not in INTERRUPTIONS:
        yield "The crawl is partial: the site failed for over a fifth of its pages."


def _ending(result: Result, resume_flags: Sequence[str] | None) -> Iterator[str]:
    left = result.enqueued - result.finished
    resume = ["crawlerd", "crawl", "--resume", result.run_id, *(resume_flags or ())]
    if not result.stopped_by:
        yield f"Paused with {left} URLs left. To go on: {shlex.join(resume)}"
    elif result.stopped_by in _CUT_SHORT and (
        left or result.stopped_by in ("repeated_fetch_failures", "login_lost")
    ):
        yield _CUT_SHORT[result.stopped_by].format(left=left)
        if result.last_failure:
            yield f"The last failure was {result.last_failure}."
        if resume_flags is not None and result.stopped_by in _LARGER_BUDGET:
            yield f"To go on: {shlex.join([*resume, *_LARGER_BUDGET[result.stopped_by]])}"
