"""Each URL's latest document in Postgres, which `/v1/documents` and revalidation read."""

import uuid
from collections.abc import Iterable, Sequence
from typing import Any

from crawlerd import blobs
from crawlerd.blobs import Blobs, Reference
from crawlerd.db.database import Database
from crawlerd.db.sql import Queryable, Statements, as_json
from crawlerd.site.model.document import Document
from crawlerd.site.postgres.codec import DocumentRow, blob_of, document_row, fill_from_blob, read_document
from crawlerd.site.postgres.connected import Connected
from crawlerd.site.postgres.group_commit import Batched
from crawlerd.site.report.result import Result
from crawlerd.site.store import NotFound, Stats, document_id, stored_id

SQL = Statements(__file__)
LONGEST_RETENTION = 100 * 365 * 86400.0


def row_of(row: Any) -> DocumentRow:
    """Takes the document's columns from a row that starts with them."""
    return DocumentRow(*row[: len(DocumentRow._fields)])


def parameters(rows: Sequence[DocumentRow], more: Iterable[dict[str, object]]) -> dict[str, object]:
    """Returns the parameters of the statement `new_documents`. `more` has further columns for each row."""
    small = [
        {
            "id": row.id,
            "url": row.url,
            "content_hash": row.content_hash,
            "size": row.size,
            "fetched_at": row.fetched_at,
        }
        | columns
        for row, columns in zip(rows, more, strict=True)
    ]
    return {
        "documents": as_json(small),
        "fields": [row.fields for row in rows],
        "blobs": [row.blob for row in rows],
    }


def read_rows(db: Queryable, ids: Sequence[str]) -> list[DocumentRow | None]:
    found = {row.id: row for row in db.records(DocumentRow, SQL["read"], {"ids": list(ids)})}
    return [found.get(each) for each in ids]


def with_bodies(db: Queryable, rows: Sequence[DocumentRow]) -> list[Document]:
    bodies = Blobs(db).find([row.blob for row in rows if row.blob])
    documents = [read_document(row) for row in rows]
    for row, document in zip(rows, documents, strict=True):
        if row.blob in bodies:
            fill_from_blob(document, bodies[row.blob])
    return documents


def read(db: Queryable, identifier: str, *, body: bool, private: bool = False) -> Document | None:
    """A document that a program fetched with credentials and saved is returned only if `private` is set."""
    try:
        [row] = read_rows(db, [str(uuid.UUID(identifier))])
    except ValueError:
        return None
    if row is None:
        return None
    document = with_bodies(db, [row])[0] if body else read_document(row)
    return None if document.private and not private else document


def prune(db: Queryable, seconds: float, limit: int) -> bool:
    """Deletes a batch of the documents whose body expired that long ago. Returns whether there may be more."""
    return len(db.rows(SQL["prune"], {"seconds": float(seconds), "limit": limit})) == limit


def stats(db: Queryable) -> Stats:
    row = db.rows(SQL["stats"])[0]
    return Stats(documents=row.documents, bytes_retained=row.size, started_at=row.first, finished_at=row.last)


class PostgresStore(Connected):
    """The store that the daemon uses, so its API shows what a program saves here, and the runs it records."""

    def __init__(self, dsn: str | Database) -> None:
        super().__init__(dsn)
        self._read: Batched[str, DocumentRow | None] = Batched(lambda ids: read_rows(self._open(), ids))

    def save(self, document: Document, retention: float = 72 * 3600) -> str:
        document.id, seconds = stored_id(document), min(retention, LONGEST_RETENTION)
        content = blob_of(document) if seconds > 0 else None
        body = None if content is None else blobs.pack(content)
        row = document_row(document, body.hash if body else None)

        def write(db: Queryable) -> None:
            blobs.keep(db, [body] if body else [], seconds)
            db.rows(SQL["save"], parameters([row], [{"retention": seconds, "sharing": "replace"}]))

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
        row = self._read(document_id(url))
        return with_bodies(self._open(), [row])[0] if row else None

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
