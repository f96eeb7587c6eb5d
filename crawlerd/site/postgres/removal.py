"""Finds the pages of a dataset that a run has not captured, asks for them, and records those that are gone."""

from collections.abc import Callable, Collection, Iterable, Sequence
from typing import NamedTuple

from crawlerd.db.sql import Queryable, Statements, as_json
from crawlerd.site.frontier import Item
from crawlerd.site.model.causes import Cause
from crawlerd.site.model.purpose import Kind
from crawlerd.site.options.plan import Plan
from crawlerd.site.postgres import datasets
from crawlerd.site.postgres.codec import read_document
from crawlerd.site.postgres.report import Report
from crawlerd.site.report.tally import Tally
from crawlerd.site.store import document_id

SQL = Statements(__file__)
MISSES_TO_REMOVE = 3
_PAGES_PER_READ = 200


class Answer(NamedTuple):
    """What a run got when it asked for a page, in place of that page."""

    url: str
    is_inconclusive: bool
    has_capture: bool
    """True if it was redirected to another page."""
    report: Report


class Uncaptured(NamedTuple):
    """A page that earlier runs of the same shape captured, and this one has not."""

    id: str
    url: str
    key: str
    kind: Kind
    misses: int
    """The whole runs in a row that found no link to it."""
    answer: Answer | None = None


def is_too_many(removals: int, pages: int) -> bool:
    return removals > 2 and removals * 5 > pages


def unlinked(
    pages: Collection[Uncaptured], links_of: Callable[[Sequence[str]], Iterable[str]], *, has_login: bool
) -> set[str]:
    """Returns the ids of the pages that no failing page leads to. `links_of` gives their last known links.

    A temporary redirect counts as no link, unless it may have led to a login.
    """
    by_key = {page.key: page.id for page in pages}
    spared = [
        page.id
        for page in pages
        if page.answer and page.answer.is_inconclusive and (has_login or not page.answer.has_capture)
    ]
    left = {page.id for page in pages}.difference(spared)
    while spared and left:
        batch, spared = spared[:_PAGES_PER_READ], spared[_PAGES_PER_READ:]
        for url in set(links_of(batch)):
            for linked in left & {document_id(url), by_key.get(Item(url).key, "")}:
                left.remove(linked)
                spared.append(linked)
    return left


def cause_of_removal(page: Uncaptured, plan: Plan, *, is_whole_run: bool) -> str | None:
    """Returns None if the page stays."""
    answer = page.answer
    if answer and not answer.is_inconclusive:
        return f"it has moved to {answer.url}" if answer.has_capture else answer.report.status_text
    if answer is None and not _passes_patterns(page, plan):
        return "the include and exclude patterns leave it out"
    if is_whole_run and page.misses >= MISSES_TO_REMOVE:
        return f"{MISSES_TO_REMOVE} whole runs in a row found no link to it"
    return None


def _passes_patterns(page: Uncaptured, plan: Plan) -> bool:
    return plan.passes_patterns(page.url) if page.kind == "page" else not plan.excludes(page.url)


def items_to_ask_for(db: Queryable, plan: Plan, tally: Tally) -> list[Item]:
    """Call it once, when the run has followed all of its links. It counts a miss for each page without one."""
    pages = _uncaptured(db, plan)
    missed: set[str] = set()
    tally.has_asked_dataset, tally.has_counted_misses = True, tally.is_whole
    if tally.is_whole:
        missed = unlinked(pages, lambda ids: _links(db, plan, ids), has_login=plan.credentials is not None)
        ids = [page.id for page in pages]
        db.rows(SQL["count_misses"], {"dataset": plan.options.name, "ids": ids, "missed": list(missed)})
    return [
        plan.known_page(page.url, page.kind)
        for page in pages
        if page.answer is None
        and _passes_patterns(page, plan)
        and not (page.id in missed and page.misses + 1 >= MISSES_TO_REMOVE)
    ]


def record(db: Queryable, plan: Plan, tally: Tally, *, is_allowed: bool) -> None:
    """Adds the removed pages to an ended run's results and to `tally`. Too many are only counted as held."""
    about = {"id": plan.run_id, "dataset": plan.options.name}
    db.rows(SQL["forget_misses"], about)
    gone = []
    for page in _uncaptured(db, plan):
        if (cause := cause_of_removal(page, plan, is_whole_run=tally.has_counted_misses)) is not None:
            report = {
                "status": page.answer.report.status if page.answer else 0,
                "status_text": cause,
                "cause": cause,
            }
            if page.answer and page.answer.report.cause == Cause.GONE:
                report["code"] = Cause.GONE
            gone.append({"id": page.id, "key": page.key, "url": page.url, "report": as_json(report)})
    tally.held_removals = 0
    if not is_allowed and is_too_many(len(gone), db.rows(SQL["size"], about)[0].count):
        tally.held_removals = len(gone)
    elif gone:
        db.rows(SQL["record"], about | {"pages": as_json(gone), "after": tally.places})
        tally.places += len(gone)
        tally.changes["removed"] = tally.changes.get("removed", 0) + len(gone)


def _uncaptured(db: Queryable, plan: Plan) -> list[Uncaptured]:
    pages = [Uncaptured(*row) for row in db.rows(SQL["uncaptured"], {"id": plan.run_id})]
    keys = [{"id": page.id, "own_key": Item(page.url, kind=page.kind).key, "key": page.key} for page in pages]
    answers = {
        row.id: Answer(row.url, row.inconclusive, row.has_capture, Report.read(row.report))
        for row in db.rows(SQL["answers"], {"id": plan.run_id, "pages": as_json(keys)})
    }
    return [page._replace(answer=answers.get(page.id)) for page in pages]


def _links(db: Queryable, plan: Plan, ids: Sequence[str]) -> Iterable[str]:
    for row in datasets.read_captures(db, plan.options.name, ids):
        document = read_document(row)
        yield from (link.href for link in document.links or ())
        yield from document.requisites or ()
        if document.refresh_url:
            yield document.refresh_url
