"""Documents in Postgres."""

import dataclasses
import uuid
import zlib
from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import Any, NamedTuple

import orjson

from crawlerd.db.batch import Batched
from crawlerd.db.database import Database
from crawlerd.db.leadership import PRUNE_BATCH
from crawlerd.db.sql import Queryable, Statements, as_json
from crawlerd.site.postgres.connected import Connected
from crawlerd.site.result import Result
from crawlerd.site.rules.document import Document, Link
from crawlerd.site.store import NotFound, Stats, document_id
from crawlerd.site.tally import Tally

SQL = Statements(__file__)

_COLUMNS = ("id", "url", "content_hash", "size", "fetched_at")
_FIELDS = [each.name for each in dataclasses.fields(Document) if each.name not in (*_COLUMNS, "raw")]
_LONGEST_RETENTION = 100 * 365 * 86400.0


class Packed(NamedTuple):
    """A document ready for the database, made outside any transaction."""

    columns: dict[str, object]
    fields: str
    body: bytes


def pack(document: Document, retention: float) -> Packed:
    document.id = document_id(document.url)
    raw = document.raw if retention > 0 else None
    columns = {name: getattr(document, name) for name in _COLUMNS}
    columns["retention"] = 0 if raw is None else min(retention, _LONGEST_RETENTION)
    fields = {name: value for name in _FIELDS if (value := getattr(document, name)) not in ("", False, None)}
    fields["content_length"] = document.content_length
    return Packed(
        columns, orjson.dumps(fields, tuple).decode(), b"" if raw is None else zlib.compress(raw, 1)
    )


def save_all(db: Queryable, documents: Iterable[Packed]) -> None:
    if unique := sorted(
        {each.columns["id"]: each for each in documents}.items(), key=lambda pair: str(pair[0])
    ):
        columns, fields, bodies = zip(*(each for _, each in unique), strict=True)
        db.rows(SQL["save"], {"documents": as_json(columns), "fields": list(fields), "bodies": list(bodies)})


def read_all(db: Queryable, ids: Sequence[str], *, bodies: bool = True) -> list[Document | None]:
    found = {row.id: row for row in db.rows(SQL["read"], {"ids": list(ids), "bodies": bodies})}
    return [_document(found[each]) if each in found else None for each in ids]


def read(db: Queryable, identifier: str, *, body: bool) -> Document | None:
    try:
        return read_all(db, [str(uuid.UUID(identifier))], bodies=body)[0]
    except ValueError:
        return None


def stats(db: Queryable) -> Stats:
    row = db.rows(SQL["stats"])[0]
    return Stats(documents=row.documents, bytes_retained=row.size, started_at=row.first, finished_at=row.last)


def prune(db: Queryable) -> int:
    return len(db.rows(SQL["prune"], {"limit": PRUNE_BATCH}))


def _document(row: Any) -> Document:
    # A newer node may have written fields that this one does not know.
    document = Document(
        **{name: getattr(row, name) for name in _COLUMNS},
        **{k: v for k, v in row.fields.items() if k in _FIELDS},
    )
    document.raw = None if row.body is None else zlib.decompress(row.body)
    document.headers = [(name, value) for name, value in document.headers]
    if document.links:
        document.links = [Link._make(each) for each in document.links]
    if modified := row.fields.get("last_modified"):
        document.last_modified = datetime.fromisoformat(modified)
    return document


class PostgresStore(Connected):
    """The store that the daemon uses, so its API shows what a program saves here, and the runs it records."""

    def __init__(self, dsn: str | Database) -> None:
        super().__init__(dsn)
        self._read: Batched[str, Document | None] = Batched(lambda ids: read_all(self._open(), ids))

    def save(self, document: Document, retention: float = 72 * 3600) -> str:
        save_all(self._open(), [pack(document, retention)])
        return document.id

    def last(self, url: str) -> Document | None:
        return self._read(document_id(url))

    def get(self, document_id: str) -> Document:
        if (document := read(self._open(), document_id, body=True)) is None:
            raise NotFound("no document with that id")
        return document

    def has_content(self, content_hash: str) -> bool:
        return bool(self._rows(SQL["has_content"], {"hash": content_hash.replace("\0", "")}))

    def stats(self) -> Stats:
        return stats(self._open())

    def record_run(self, result: Result) -> None:
        """A Crawler calls this when a run ends. It also deletes bodies that have expired."""
        tally = {
            f.name: getattr(result, f.name) for f in dataclasses.fields(Tally) if hasattr(result, f.name)
        }
        about = {"id": result.run_id, "stopped_by": result.stopped_by, "seeds": result.seeds}
        self._rows(
            SQL["record_run"], {**about, "tally": as_json(tally), "started_at": result.stats.started_at}
        )
        while prune(self._open()) == PRUNE_BATCH:
            pass
