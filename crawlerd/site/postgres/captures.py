"""Captures: documents as they were fetched. One stays while its run does, or a dataset or a URL points at it."""

import secrets
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import replace
from typing import Literal, NamedTuple

from crawlerd import blobs
from crawlerd.blobs import Blobs, Packed, Reference
from crawlerd.db.sql import Queryable, Statements, as_json
from crawlerd.ids import fingerprint
from crawlerd.site.fetch.request import Earlier, LoadedResource, Outcome
from crawlerd.site.model.document import Document
from crawlerd.site.options.plan import Plan
from crawlerd.site.postgres.codec import Capture, blob_of, capture_of, fill_from_blob, read_document
from crawlerd.site.run.visit import Finding
from crawlerd.site.store import document_id

SQL = Statements(__file__)
LONGEST_RETENTION = 100 * 365 * 86400.0
_SHORTEST_RETENTION_FOR_OUTPUT = 24 * 3600.0


class NewCapture(NamedTuple):
    """A capture that is ready for the database. It is made outside any transaction."""

    run_id: str
    key: str
    dataset: str
    row: Capture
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
        capture_of(document, body.hash if body else None),
        body,
        retention,
        sharing,
        earlier.document.run_id if earlier else None,
        responses=responses,
    )


def _retention(plan: Plan) -> float:
    retention = min(plan.config.retention, LONGEST_RETENTION)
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
    row = capture_of(replace(response.document, id=document_id(response.document.url)), packed.hash)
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
        if missing and any(part.row.blob in missing for part in capture.parts):
            unsaved.append(capture)
        else:
            whole += capture.parts
    rows = db.rows(SQL["save"], _parameters(whole)) if whole else []
    # Two pages may bring the same script. The second capture is then dropped, and so is its hold.
    unused_holds = _holds_taken(captures, missing) - Counter(row.held for row in rows if row.held)
    blobs.release(db, unused_holds.elements())
    release(db, [(row.run_id, row.capture_key) for row in rows if row.capture_key])
    return unsaved


def _holds_taken(captures: Sequence[NewCapture], missing: Collection[bytes]) -> Counter[bytes]:
    holds: Counter[bytes] = Counter()
    for capture in captures:
        for part in capture.parts:
            if part.dataset and part.row.blob and part.row.blob not in missing:
                holds[part.row.blob] += 1
    return holds


def _parameters(captures: Sequence[NewCapture]) -> dict[str, object]:
    short_columns = [
        {
            "id": each.row.id,
            "url": each.row.url,
            "content_hash": each.row.content_hash,
            "size": each.row.size,
            "fetched_at": each.row.fetched_at,
            "run_id": each.run_id,
            "key": each.key,
            "retention": each.retention,
            "sharing": each.sharing,
            "is_held": bool(each.dataset),
            "compared_run": each.compared_run,
            "loaded_by": each.loaded_by,
        }
        for each in captures
    ]
    return {
        "captures": as_json(short_columns),
        "fields": [each.row.fields for each in captures],
        "blobs": [each.row.blob for each in captures],
    }


def with_bodies(db: Queryable, captures: Sequence[Capture]) -> list[Document]:
    bodies = Blobs(db).find([each.blob for each in captures if each.blob])
    documents = [read_document(each) for each in captures]
    for capture, document in zip(captures, documents, strict=True):
        if capture.blob in bodies:
            fill_from_blob(document, bodies[capture.blob])
    return documents


def release(db: Queryable, pointers: Iterable[tuple[str, str]]) -> None:
    """Deletes the captures, given by run and key, that neither their run nor a dataset nor a document still has.

    Call it in the transaction that has dropped one of those three.
    """
    if unique := sorted(set(pointers)):
        given = {"run_ids": [run_id for run_id, _ in unique], "keys": [key for _, key in unique]}
        db.rows(SQL["lock"], given)
        blobs.release(db, [row.blob for row in db.rows(SQL["release"], given) if row.blob])


def free_run_id(db: Queryable, run_id: str) -> None:
    """Renames the captures that have outlived a deleted run, so that a new run can have its id."""
    db.rows(SQL["rename_run"], {"old": run_id, "new": secrets.token_hex(16)})
