"""Each URL's latest document in Postgres, which `/v1/documents` and revalidation read."""

import uuid
from collections.abc import Sequence

from crawlerd import blobs
from crawlerd.blobs import Reference
from crawlerd.db.sql import Queryable, Statements, as_json
from crawlerd.site.model.document import Document
from crawlerd.site.postgres import captures
from crawlerd.site.postgres.captures import LONGEST_RETENTION, NewCapture
from crawlerd.site.postgres.codec import Capture, blob_of, capture_of, read_document
from crawlerd.site.postgres.connected import Connected
from crawlerd.site.report.result import Result
from crawlerd.site.store import NotFound, Stats, document_id, stored_id

SQL = Statements(__file__)
_NO_RUN = ""


def read_captures(db: Queryable, ids: Sequence[str]) -> list[Capture]:
    """Returns the latest capture of each document that has one."""
    return db.records(Capture, SQL["read"], {"ids": list(ids)})


def read(db: Queryable, identifier: str, *, body: bool, private: bool = False) -> Document | None:
    """A document that a program fetched with credentials and saved is returned only if `private` is set."""
    try:
        found = read_captures(db, [str(uuid.UUID(identifier))])
    except ValueError:
        return None
    if not found:
        return None
    document = captures.with_bodies(db, found)[0] if body else read_document(found[0])
    return None if document.private and not private else document


def prune(db: Queryable, seconds: float, limit: int) -> bool:
    """Deletes a batch of the documents whose body expired that long ago. Returns whether there may be more."""
    pointers = db.rows(SQL["prune"], {"seconds": float(seconds), "limit": limit})
    captures.release(db, pointers)
    return len(pointers) == limit


def stats(db: Queryable) -> Stats:
    row = db.rows(SQL["stats"])[0]
    return Stats(documents=row.documents, bytes_retained=row.size, started_at=row.first, finished_at=row.last)


class PostgresStore(Connected):
    """The store that the daemon uses, so its API shows what a program saves here, and the runs it records."""

    def save(self, document: Document, retention: float = 72 * 3600) -> str:
        document.id, seconds = stored_id(document), min(retention, LONGEST_RETENTION)
        content = blob_of(document) if seconds > 0 else None
        packed = None if content is None else blobs.pack(content)
        body = Reference(packed.hash, packed, seconds=seconds) if packed else None
        row = capture_of(document, body.hash if body else None)
        capture = NewCapture(_NO_RUN, str(uuid.uuid4()), "", row, body, seconds, "replace")

        def write(db: Queryable) -> None:
            db.rows(SQL["lock_id"], {"id": document.id})
            captures.save(db, [capture])

        self._open().transact(write)
        return document.id

    def renew(self, document: Document, retention: float) -> None:
        """Keeps the body of a document that was found unchanged for `retention` seconds from now."""
        about = {"id": stored_id(document), "seconds": float(min(retention, LONGEST_RETENTION))}

        def write(db: Queryable) -> None:
            blobs.refer(
                db, [Reference(row.blob, None, seconds=row.seconds) for row in db.rows(SQL["renew"], about)]
            )

        self._open().transact(write)

    def last(self, url: str) -> Document | None:
        return read(self._open(), document_id(url), body=True, private=True)

    def get(self, document_id: str) -> Document:
        if (document := read(self._open(), document_id, body=True, private=True)) is None:
            raise NotFound("no document with that id")
        return document

    def has_content(self, content_hash: str) -> bool:
        return bool(self._rows(SQL["has_content"], {"hash": content_hash.replace("\0", "")}))

    def stats(self) -> Stats:
        return stats(self._open())

    def record_run(self, result: Result) -> None:
        """A Crawler calls this when a run ends. It also deletes bodies that have expired."""
        run = {name: getattr(result, name) for name in ("run_id", "stopped_by", "seeds", "started_at")}
        self._rows(SQL["record_run"], run | {"tally": as_json(result.counts())})
        with self._open().direct() as session:
            blobs.expire(session)
