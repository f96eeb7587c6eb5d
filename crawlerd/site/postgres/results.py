"""What became of each URL of a run, and the document that the run fetched for it."""

import uuid
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple, Self, get_args

from crawlerd.db.sql import Queryable, Statements, as_json
from crawlerd.site.frontier import Item
from crawlerd.site.model.document import Change, Document
from crawlerd.site.model.purpose import Kind
from crawlerd.site.options.plan import Plan
from crawlerd.site.postgres import captures
from crawlerd.site.postgres.codec import Capture, read_document
from crawlerd.site.postgres.report import Report
from crawlerd.site.report import link_check
from crawlerd.site.report.tally import explain
from crawlerd.site.run.run_budget import is_inconclusive
from crawlerd.site.run.visit import Finding
from crawlerd.site.store import document_id

SQL = Statements(__file__)
BYTES_PER_READ = 4 * 1024 * 1024
"""Bodies are read a few at a time, so that memory does not grow with the run."""


class UrlResult(NamedTuple):
    """What became of one URL."""

    run_id: str
    place: int
    key: str
    kind: Kind
    requested_url: str
    url: str
    document_id: str
    depth: int
    source_hint: str
    attempts: int
    outcome: str
    change: Change | None
    size: int
    is_repeat: bool
    """An earlier result of the run has the same document."""
    report: Report

    @property
    def has_capture(self) -> bool:
        return self.change is not None and self.change != "removed"


class ResultFilter(NamedTuple):
    """Which of a run's results to read. An empty filter lets all through."""

    run_id: str
    outcomes: Sequence[str] = ()
    """Only pages, with one of these outcomes."""
    changes: Sequence[str] = ()

    @classmethod
    def documents(cls, run_id: str, changes: Sequence[str] = ()) -> Self:
        """Selects the results that are documents: the captured pages and the removed pages."""
        return cls(run_id, changes=changes or get_args(Change))


class Pager:
    """Reads a run's results with their documents, in order. It can read on after the run has stored more."""

    def __init__(
        self, db: Queryable, wanted: ResultFilter, *, bodies: bool, after: int = 0, size: int = 200
    ) -> None:
        self._db = db
        self._wanted = wanted
        self._bodies = bodies
        self._size = size
        self.place = after
        """The place of the last result that the caller has finished with."""
        self.has_more = True
        """False if the last page was not full."""

    def next_page(self) -> Iterator[tuple[UrlResult, Document]]:
        found = page(self._db, self._wanted, self.place, self._size)
        for result, document in zip(found, documents(self._db, found, bodies=self._bodies), strict=True):
            yield result, document
            self.place = result.place
        self.has_more = len(found) == self._size

    def __iter__(self) -> Iterator[tuple[UrlResult, Document]]:
        while self.has_more:
            yield from self.next_page()


def new_row(plan: Plan, finding: Finding, place: int) -> dict[str, object]:
    """Returns a parameter of the statement `add`."""
    item, result, document = finding.item, finding.result, finding.result.document
    report = None
    if plan.single or not finding.document:
        more: dict[str, object] = {
            "cause": explain(result),
            "code": result.cause.value,
            "error": result.error is not None,
        }
        if plan.options.check_links:
            more |= {
                "link": plan.link_state(item, result),
                "ids": link_check.known_ids(document),
                "references": link_check.references_of(document),
            }
        report = as_json(result.to_json() | more)
    return {
        "run_id": plan.run_id,
        "place": place,
        "key": item.key,
        "kind": item.kind,
        "requested_url": item.url,
        "url": document.url,
        "document_id": document.id or document_id(document.url),
        "depth": item.depth,
        "source_hint": item.source_hint,
        "anchor": item.anchor,
        "attempts": item.attempts,
        "outcome": result.outcome.value,
        "change": document.change if finding.document else None,
        "size": document.size,
        "inconclusive": is_inconclusive(finding),
        "report": report,
    }


def delete_some(db: Queryable, run_ids: Sequence[str], limit: int) -> bool:
    """Deletes a batch of the deleted runs' results, with their captures. Returns whether there may be more."""
    rows = db.rows(SQL["delete"], {"ids": list(run_ids), "limit": limit})
    captures.release(db, [(row.run_id, key) for row in rows for key in (row.key, *row.loaded)])
    return len(rows) == limit


def page(db: Queryable, wanted: ResultFilter, after: int, limit: int, *, skip: int = 0) -> list[UrlResult]:
    """Returns results in the order in which their URLs finished, from `skip` results past the place `after`."""
    filters = {"outcomes": list(wanted.outcomes), "changes": list(wanted.changes)}
    return _results(
        db, "page", {"id": wanted.run_id, "after": after, "limit": limit, "skip": skip, **filters}
    )


def at_place(db: Queryable, run_id: str, place: int) -> UrlResult | None:
    found = _results(db, "by_place", {"id": run_id, "place": place})
    return found[0] if found else None


def of_url(db: Queryable, run_id: str, url: str) -> UrlResult | None:
    """Returns the result of requesting the URL or, failing that, of a redirect that ended there."""
    found = _results(db, "by_key", {"id": run_id, "key": Item(url).key})
    return found[0] if found else of_document(db, run_id, document_id(url))


def of_document(db: Queryable, run_id: str, identifier: str) -> UrlResult | None:
    found = _results(db, "by_document", {"id": run_id, "document_id": identifier})
    return found[0] if found else None


def mentioning(db: Queryable, run_id: str, url: str, among_first: int) -> list[UrlResult]:
    """Returns a few of the run's first pages whose links, redirects or metadata hold exactly this URL."""
    return _results(db, "mentioning", {"id": run_id, "quoted": as_json(url), "among_first": among_first})


def documents(db: Queryable, results: Sequence[UrlResult], *, bodies: bool) -> Iterator[Document]:
    """Yields one document for each result. They must all be of one run."""
    for batch in _batches(results):
        for result, each in zip(batch, _read(db, batch, bodies=bodies), strict=True):
            if bodies and each.rendered_hash:
                yield replace(each, responses=_responses(db, result))
            else:
                yield each


def document_of(db: Queryable, result: UrlResult) -> Document:
    """Returns a result's document with its body, but without what a browser loaded for it."""
    return _read(db, [result], bodies=True)[0]


def document(db: Queryable, run_id: str, identifier: str) -> Document | None:
    """Returns what the run captured under a document's id, with its body."""
    try:
        result = of_document(db, run_id, str(uuid.UUID(identifier)))
    except ValueError:
        return None
    return document_of(db, result) if result and result.has_capture else None


def asset(db: Queryable, run_id: str, url: str) -> Document | None:
    """Returns a script or a style sheet that the run has fetched for a rendered page."""
    found = _captured(db, run_id, [captures.asset_key(url)], bodies=True)
    return next((each for each in found.values() if each.raw is not None), None)


def compared_document(db: Queryable, later: Document) -> Document | None:
    """Returns the capture that a document's `change` is against, if its run is still kept."""
    rows = db.rows(SQL["compared_run"], {"id": later.run_id, "document_id": later.id})
    return document(db, rows[0].compared_run, later.id) if rows else None


def without_bodies(db: Queryable, run_id: str, changes: Sequence[str] = ()) -> int:
    """Counts the run's documents whose bodies are no longer stored."""
    return int(db.rows(SQL["without_bodies"], {"id": run_id, "changes": list(changes)})[0].count)


def anchors(db: Queryable, run_id: str) -> list[str]:
    """Returns where seeds redirected to."""
    return [row.anchor for row in db.rows(SQL["anchors"], {"id": run_id})]


def _responses(db: Queryable, page: UrlResult) -> list[Document]:
    return captures.with_bodies(
        db, db.records(Capture, SQL["responses"], {"id": page.run_id, "key": page.key})
    )


def _results(db: Queryable, statement: str, parameters: Mapping[str, object]) -> list[UrlResult]:
    rows = db.rows(SQL[statement], parameters)
    return [UrlResult._make((*columns, Report.read(report))) for *columns, report in rows]


def _batches(results: Sequence[UrlResult]) -> Iterator[list[UrlResult]]:
    batch, size = [], 0
    for result in results:
        batch.append(result)
        size += result.size
        if size >= BYTES_PER_READ:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


def _read(db: Queryable, results: Sequence[UrlResult], *, bodies: bool) -> list[Document]:
    by_key = _captured(
        db, results[0].run_id, [each.key for each in results if each.has_capture], bodies=bodies
    )
    return [_document(each, by_key.get(each.key) if each.has_capture else None) for each in results]


def _captured(db: Queryable, run_id: str, keys: list[str], *, bodies: bool) -> dict[str, Document]:
    rows = db.rows(SQL["captures"], {"id": run_id, "keys": keys})
    found = [Capture._make(row[:-1]) for row in rows]
    documents = captures.with_bodies(db, found) if bodies else map(read_document, found)
    return {row.key: document for row, document in zip(rows, documents, strict=True)}


def _document(result: UrlResult, captured: Document | None) -> Document:
    """A removed page has no capture, and nor has one that an old release overwrote."""
    document = captured or Document(
        url=result.url,
        id=result.document_id,
        status=result.report.status,
        status_text=result.report.status_text,
    )
    document.run_id, document.requested_url = result.run_id, result.requested_url
    document.depth, document.source_hint = result.depth, result.source_hint
    document.not_modified = result.outcome == "not_modified"
    document.change, document.is_repeat = result.change or "new", result.is_repeat
    return document
