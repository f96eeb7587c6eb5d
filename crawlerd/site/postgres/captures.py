"""Stores what a run has fetched. Nothing here is changed afterwards."""

from collections import Counter
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from typing import Literal, NamedTuple

from crawlerd import blobs
from crawlerd.blobs import Packed, Reference
from crawlerd.db.sql import Queryable, Statements, as_json
from crawlerd.ids import fingerprint
from crawlerd.site.fetch.request import Earlier, LoadedResource, Outcome
from crawlerd.site.model.document import Document
from crawlerd.site.options.plan import Plan
from crawlerd.site.postgres import store
from crawlerd.site.postgres.codec import DocumentRow, blob_of, document_row
from crawlerd.site.report import link_check
from crawlerd.site.report.tally import explain
from crawlerd.site.run.run_budget import is_inconclusive
from crawlerd.site.run.visit import Finding
from crawlerd.site.store import document_id

SQL = Statements(__file__, store.SQL)
_SHORTEST_RETENTION_FOR_OUTPUT = 24 * 3600.0


class NewCapture(NamedTuple):
    """A capture that is ready for the database. It is made outside any transaction."""

    run_id: str
    key: str
    dataset: str
    row: DocumentRow
    body: Reference | None
    retention: float
    sharing: Literal["replace", "renew", "none"]
    """What it does to the document that its URL shows to everyone."""
    compared_run: str | None = None
    loaded_by: str | None = None
    """For something that the browser loaded, the key of the page."""
    responses: "Sequence[NewCapture]" = ()

    @property
    def parts(self) -> "list[NewCapture]":
        """The page and what the browser loaded for it. They are saved together or not at all."""
        return [self, *self.responses]


def prepare(plan: Plan, finding: Finding, prepare_blob: Callable[[bytes], Packed]) -> NewCapture:
    """Takes the body out of the finding's document. `prepare_blob` makes a blob of it, and may upload it."""
    document, earlier = finding.result.document, finding.result.earlier
    document.id = document_id(document.url)
    retention = _retention(plan)
    body = None
    if retention > 0 or plan.options.name:
        body = _body(document, earlier, prepare_blob)
    responses = []
    if body:
        body = body._replace(holds=_holds(plan), seconds=retention)
        responses = [
            _response(plan, finding.item.key, each, retention, prepare_blob)
            for each in finding.result.responses
        ]
    document.raw, document.rendered = None, None
    sharing: Literal["replace", "renew", "none"] = "replace"
    if document.private or finding.result.is_worse_than_earlier:
        sharing = "none"
    if earlier and finding.result.outcome == Outcome.NOT_MODIFIED:
        sharing = "renew"
        document = replace(document, status=earlier.document.status, status_text=earlier.document.status_text)
    return NewCapture(
        plan.run_id,
        finding.item.key,
        plan.options.name,
        document_row(document, body.hash if body else None),
        body,
        retention,
        sharing,
        earlier.document.run_id if earlier else None,
        responses=responses,
    )


def _retention(plan: Plan) -> float:
    retention = min(plan.config.retention, store.LONGEST_RETENTION)
    if plan.needs_body:
        # A command's output is written from the store, so bodies must last until it is complete.
        return max(retention, _SHORTEST_RETENTION_FOR_OUTPUT)
    return retention


def asset_key(url: str) -> str:
    return fingerprint("asset", url)


def _response(
    plan: Plan,
    page_key: str,
    response: LoadedResource,
    retention: float,
    prepare_blob: Callable[[bytes], Packed],
) -> NewCapture:
    url = response.document.requested_url
    key = asset_key(url) if response.is_shared else fingerprint("response", page_key, url)
    packed = prepare_blob(response.document.raw or b"")
    row = document_row(replace(response.document, id=document_id(response.document.url)), packed.hash)
    body = Reference(packed.hash, packed, _holds(plan), retention)
    return NewCapture(plan.run_id, key, plan.options.name, row, body, retention, "none", loaded_by=page_key)


def _holds(plan: Plan) -> int:
    """In a dataset the capture holds its blob. Elsewhere the blob stays for the retention."""
    return 1 if plan.options.name else 0


def _body(
    document: Document, earlier: Earlier | None, prepare_blob: Callable[[bytes], Packed]
) -> Reference | None:
    if earlier and earlier.blob and _hashes(earlier.document) == _hashes(document):
        return Reference(earlier.blob, None)
    if (content := blob_of(document)) is None:
        return None
    packed = prepare_blob(content)
    return Reference(packed.hash, packed)


def _hashes(document: Document) -> tuple[str, str]:
    return document.raw_hash, document.rendered_hash


def save(db: Queryable, captures: Sequence[NewCapture]) -> list[NewCapture]:
    """Returns those that could not be saved, because a blob was collected since it was looked up."""
    missing = blobs.refer(db, [part.body for each in captures for part in each.parts if part.body])
    whole: list[NewCapture] = []
    unsaved = []
    for capture in captures:
        if any(part.row.blob in missing for part in capture.parts):
            unsaved.append(capture)
        else:
            whole += capture.parts
    # Two pages may bring the same script. The second capture is then dropped, and so is its hold.
    unused_holds = _holds_taken(captures, missing) - _insert(db, whole)
    blobs.release(db, unused_holds.elements())
    return unsaved


def _holds_taken(captures: Sequence[NewCapture], missing: Collection[bytes]) -> Counter[bytes]:
    holds: Counter[bytes] = Counter()
    for capture in captures:
        for part in capture.parts:
            if part.dataset and part.row.blob and part.row.blob not in missing:
                holds[part.row.blob] += 1
    return holds


def _insert(db: Queryable, captures: Sequence[NewCapture]) -> Counter[bytes]:
    """Returns the blobs that the new rows hold."""
    if not captures:
        return Counter()
    parameters = store.parameters([each.row for each in captures], map(_columns, captures))
    return Counter(row.blob for row in db.rows(SQL["save_captures"], parameters))


def _columns(capture: NewCapture) -> dict[str, object]:
    return {
        "run_id": capture.run_id,
        "key": capture.key,
        "retention": capture.retention,
        "sharing": capture.sharing,
        "is_held": bool(capture.dataset),
        "compared_run": capture.compared_run,
        "loaded_by": capture.loaded_by,
    }


def result_row(plan: Plan, finding: Finding, place: int) -> dict[str, object]:
    """Returns a parameter of the statement `add_results`."""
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
    """Deletes a batch of the runs' results and captures. Returns whether there may be more."""
    wanted = {"ids": list(run_ids), "limit": limit}
    captures = db.rows(SQL["delete_captures"], wanted)
    blobs.release(db, [row.held for row in captures if row.held])
    return limit in (len(captures), len(db.rows(SQL["delete_results"], wanted)))
