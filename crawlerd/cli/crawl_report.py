"""What `crawlerd crawl` shows while it runs, and when it ends."""

import shlex
import time
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

from crawlerd.cli import common
from crawlerd.cli.progress import progress_bar
from crawlerd.site.result import Result

_CUT_SHORT = {
    "max_pages": "The page budget ended the crawl with {left} URLs left. Raise --max-pages, or use -1 for no limit.",
    "max_bytes": "The byte budget ended the crawl with {left} URLs left. Raise --max-bytes.",
    "max_duration": "The time budget ended the crawl with {left} URLs left. Raise --max-duration.",
    "repeated_fetch_failures": "The crawl gave up after many failures in a row, with {left} URLs left.",
    "cancelled": "The crawl was stopped with {left} URLs left. With --durable, a crawl can be resumed.",
}
_LONG_WAIT_SECONDS = 15
_WHY_WAITING = (
    "Still waiting. A site is slow or has asked for a pause (Crawl-delay, or Retry-After up to an hour);"
    " after a kill, its site is also held for up to leaseSeconds."
)
_ADVICE = {
    "links than the cap": "raise --max-links",
    "size cap": "raise CRAWLER_MAX_BYTES",
    "JavaScript": "it is never run",
}


def watcher(stack: ExitStack) -> Callable[[Result], None]:
    bar = stack.enter_context(progress_bar("Crawling"))

    finished, explain_at = 0, time.monotonic() + _LONG_WAIT_SECONDS

    def watch(result: Result) -> None:
        nonlocal finished, explain_at
        if _finished(result) > finished:
            finished, explain_at = _finished(result), time.monotonic() + _LONG_WAIT_SECONDS
        elif time.monotonic() > explain_at:
            common.say(_WHY_WAITING, err=True)
            explain_at = time.monotonic() + 40 * _LONG_WAIT_SECONDS
        if bar:
            others = f"{result.skipped + result.filtered} skipped, {result.failed} failed"
            bar(_finished(result), result.enqueued, f"{result.fetched + result.not_modified} pages, {others}")

    return watch


def _finished(result: Result) -> int:
    return result.fetched + result.not_modified + result.skipped + result.filtered + result.failed


def summarise(result: Result, given: dict[str, Any]) -> None:
    to_stderr = given["output"] == "-"
    if given["as_json"]:
        common.print_json(
            result.to_json() | {"reasons": result.reasons, "notes": result.notes}, err=to_stderr
        )
        return
    counts = ", ".join(
        f"{getattr(result, name)} {name.replace('_', ' ')}"
        for name in ("fetched", "not_modified", "filtered", "skipped", "failed")
    )
    lines = [f"{counts}; {result.bytes_retained / 1e6:.1f} MB in {result.duration_ms / 1000:.1f} s."]
    lines += [
        f"  {count} {reason}" for reason, count in sorted(result.reasons.items(), key=lambda pair: -pair[1])
    ]
    lines += [f"    {error.url}: {error.error or error.status}" for error in result.errors[:10]]
    for note, count in result.notes.items():
        advice = next((f" ({text})" for key, text in _ADVICE.items() if key in note), "")
        lines.append(f"  {note}: {count}{advice}")
    if any("private or reserved" in reason for reason in (*result.reasons, *result.notes)):
        lines.append("To crawl a private or local address, add --allow-private-hosts.")
    left = result.enqueued - _finished(result)
    if not result.stopped_by:
        same = [
            word
            for name in ("config", "output", "content")
            if given[name]
            for word in (f"--{name}", given[name])
        ]
        lines.append(
            f"Paused with {left} URLs left. To go on: crawlerd crawl {shlex.join(['--resume', result.run_id, *same])}"
        )
    elif result.stopped_by in _CUT_SHORT and (left or result.stopped_by == "repeated_fetch_failures"):
        lines.append(_CUT_SHORT[result.stopped_by].format(left=left))
    if not given["output"]:
        lines.append("No file was written; add --output FILE for that.")
    for line in lines:
        common.say(line, err=to_stderr)
