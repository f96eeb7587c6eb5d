"""What the pages say about a run and its URLs, in people's words. No I/O."""

from collections import Counter
from typing import Literal, NamedTuple

from crawlerd.site.content.changes import REAL_CHANGES
from crawlerd.site.durable.runs import OUTCOMES, Run
from crawlerd.site.model.causes import Cause
from crawlerd.site.model.document import Document
from crawlerd.site.model.via import Via
from crawlerd.site.options.plan import Plan
from crawlerd.site.options.table import BY_NAME
from crawlerd.site.postgres.report import CAUSE_WORDS
from crawlerd.site.postgres.results import ResultFilter, UrlResult

from .filters import counted
from .run_limits import duration_text

Tone = Literal["good", "bad", "warn", "plain"]

_ANY_HOPS = 1_000_000
_LIMITS = {"max_pages": "page limit", "max_bytes": "size limit", "max_duration": "time limit"}
_SCOPES = {
    "site": "site: the seeds' domains, with their subdomains",
    "host": "host: the seeds' hosts only",
    "prefix": "prefix: the seeds' folders",
    "any": "any: wherever links lead",
}
_OUTCOME_WORDS = {"not_modified": "not modified", "filtered": "not kept", "unreached": "gone"}
_OUTCOME_TONES: dict[str, Tone] = {"fetched": "good", "not_modified": "good", "failed": "bad"}
_NOTES_BY_MESSAGE = ("unreadable sitemaps", "requisites that are missing")
"""The tally has one of these notes for each of the API's messages. The pages show their sums."""


class RunStatus(NamedTuple):
    word: str
    tone: Tone
    sentence: str


class Count(NamedTuple):
    number: int
    words: str


class Setting(NamedTuple):
    label: str
    value: str


class UrlGroup(NamedTuple):
    """Some of a run's URLs, which its page can list."""

    name: str
    words: str
    total: int
    wanted: ResultFilter


class UrlRow(NamedTuple):
    place: int
    url: str
    outcome: str
    tone: Tone
    is_readable: bool
    title: str
    size: int
    redirects_to: str
    change: str
    cause: str
    linked_from: str


def run_status(run: Run) -> RunStatus:
    pages, left = (
        counted(run.pages, "page"),
        counted(run.tally.enqueued - run.tally.finished or run.open, "URL"),
    )
    if run.state == "paused":
        return RunStatus("paused", "plain", f"Paused with {pages} collected and {left} left.")
    if run.state == "running":
        if run.tally.waiting:
            return RunStatus("waiting", "warn", f"Waiting: {run.tally.waiting}.")
        return RunStatus("running", "plain", f"Running, with {pages} collected so far.")
    if run.stopped_by == "cancelled":
        return RunStatus("cancelled", "plain", f"Cancelled with {pages} collected and {left} left.")
    return _ending(run, pages, left)


def _ending(run: Run, pages: str, left: str) -> RunStatus:
    limit = _LIMITS.get(run.stopped_by) if run.open else None
    failure = (
        f" The last failure was {run.tally.last_failure}." if run.tally.last_failure and run.open else ""
    )
    if run.tally.held_removals:
        held = counted(run.tally.held_removals, "page")
        return RunStatus(
            "removals held", "warn", f"{held} seem gone, over a fifth of the dataset. None was removed."
        )
    if not run.pages:
        within = f" within its {limit}" if limit else ""
        return RunStatus("failed", "bad", f"Failed: it collected nothing{within}.{failure}")
    so_far = f"with {pages} collected and {left} left"
    if run.stopped_by == "repeated_fetch_failures":
        return RunStatus("gave up", "bad", f"Gave up after many failures in a row, {so_far}.{failure}")
    if run.stopped_by == "login_lost":
        return RunStatus("login lost", "bad", f"Stopped since its login seems to be lost, {so_far}.")
    if limit:
        return RunStatus(f"at its {limit}", "warn", f"Stopped at its {limit}, {so_far}.{failure}")
    if run.tally.finished > run.pages:
        return RunStatus(
            "finished", "plain", f"Finished with {pages} collected from {run.tally.finished:,} URLs."
        )
    return RunStatus("finished", "good", f"Finished with {pages} collected.")


def causes(run: Run) -> list[Count]:
    """Counts the pages and sitemaps that gave nothing, by cause, with the commonest first."""
    counts = Counter(run.tally.causes).most_common()
    return [Count(number, CAUSE_WORDS[Cause(name)]) for name, number in counts]


def notes(run: Run) -> list[Count]:
    counts = Counter[str]()
    for note, number in run.tally.notes.items():
        counts[_without_message(note)] += number
    return [Count(number, words) for words, number in counts.most_common()]


def _without_message(note: str) -> str:
    for name in _NOTES_BY_MESSAGE:
        if note.startswith(name):
            return name
    return note


def settings(plan: Plan) -> list[Setting]:
    """Returns the options that a run has, under the labels of the form."""
    options, budget = plan.options, plan.budget
    values = {
        "depth": _hops(plan),
        "scope": _SCOPES[options.scope],
        "include": " ".join(options.include),
        "exclude": " ".join(options.exclude),
        "max_pages": f"{budget.pages:,}" if budget.pages > 0 else "no limit",
        "max_duration": duration_text(budget.duration) or "none",
        "check_links": "yes" if options.check_links else "no",
        "render": options.render,
        "name": options.name,
        "content": options.content,
    }
    shown = [Setting(BY_NAME[name].label, value) for name, value in values.items() if value]
    if budget.bytes > 0:
        shown.append(Setting("Most bytes", f"{budget.bytes:,}"))
    shown.append(Setting("Delay", duration_text(plan.config.per_host_delay) or "none"))
    return shown


def _hops(plan: Plan) -> str:
    if not plan.options.follow_links:
        return "0"
    return "any" if plan.hops >= _ANY_HOPS else str(plan.hops)


def by_outcome(run: Run) -> list[UrlGroup]:
    """The first selection has all of the run's URLs."""
    selections = [UrlGroup("", "in all", run.tally.finished, ResultFilter(run.id, OUTCOMES))]
    for outcome in OUTCOMES:
        words = _OUTCOME_WORDS.get(outcome, outcome)
        selections.append(
            UrlGroup(outcome, words, getattr(run.tally, outcome), ResultFilter(run.id, [outcome]))
        )
    return selections


def by_change(run: Run) -> list[UrlGroup]:
    pages = (*OUTCOMES, "unreached")
    return [
        UrlGroup(change, change, run.tally.changes.get(change, 0), ResultFilter(run.id, pages, [change]))
        for change in (*REAL_CHANGES, "unchanged")
    ]


def url_row(result: UrlResult, document: Document) -> UrlRow:
    return UrlRow(
        place=result.place,
        url=result.requested_url,
        outcome=_OUTCOME_WORDS.get(result.outcome, result.outcome),
        tone=_OUTCOME_TONES.get(result.outcome, "plain"),
        is_readable=result.has_capture,
        title=document.title,
        size=result.size,
        redirects_to="" if result.url == result.requested_url else result.url,
        change=result.change or "",
        cause=result.report.in_words(),
        linked_from=Via.from_hint(result.source_hint, result.depth).referrer,
    )
