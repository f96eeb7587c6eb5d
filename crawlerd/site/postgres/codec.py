"""Converts documents, the progress of fetches and cookies to and from their stored JSON."""

import dataclasses
from datetime import datetime
from operator import attrgetter
from typing import Any, NamedTuple

import orjson

from crawlerd.site.fetch.cookies import Kept
from crawlerd.site.fetch.credentials import Cookie
from crawlerd.site.fetch.request import Progress
from crawlerd.site.model.document import Document
from crawlerd.site.model.records import Hop, Link

_COLUMNS = ("id", "url", "content_hash", "size", "fetched_at")
_BODIES = ("raw", "rendered", "responses", "content", "content_error", "rows")
_FIELDS = [each.name for each in dataclasses.fields(Document) if each.name not in (*_COLUMNS, *_BODIES)]
_values_of = attrgetter(*_FIELDS)
_MAY_BE_EMPTY = [
    each.name for each in dataclasses.fields(Document) if each.name in _FIELDS and each.default in (None, -1)
]
"""Fields for which an empty value differs from the default. Other empty values are not stored."""
_PROGRESS_FIELDS = [each.name for each in dataclasses.fields(Progress) if each.name != "jars"]


class Capture(NamedTuple):
    """A document as it is stored. `blob` is None once the body has expired."""

    id: str
    url: str
    content_hash: str
    size: int
    fetched_at: datetime
    fields: str
    blob: bytes | None


def capture_of(document: Document, blob: bytes | None) -> Capture:
    fields = {name: value for name, value in zip(_FIELDS, _values_of(document), strict=True) if value}
    fields |= {name: value for name in _MAY_BE_EMPTY if (value := getattr(document, name)) is not None}
    if document.links:  # Links are stored as one list for each field of Link.
        fields["links"] = dict(zip(Link._fields, zip(*document.links, strict=True), strict=True))
    text = orjson.dumps(fields, default=tuple).decode()
    return Capture(
        document.id, document.url, document.content_hash, document.size, document.fetched_at, text, blob
    )


def read_document(row: Capture) -> Document:
    """Returns the document without its body."""
    fields = orjson.loads(row.fields)
    document = Document(
        id=row.id,
        url=row.url,
        content_hash=row.content_hash,
        size=row.size,
        fetched_at=row.fetched_at,
        **fields,
    )
    document.headers = [(name, value) for name, value in document.headers]
    document.hops = [_hop(each) for each in fields.get("hops", ())]
    if links := fields.get("links"):
        document.links = list(map(Link, *(links[name] for name in Link._fields)))
    if "last_modified" in fields:
        document.last_modified = datetime.fromisoformat(fields["last_modified"])
    return document


def blob_of(document: Document) -> bytes | None:
    """A rendered page's blob has its markup first, then a NUL, and then its bytes as served."""
    if document.raw is None or not document.rendered_hash:
        return document.raw
    return (document.rendered or "").replace("\0", "").encode() + b"\0" + document.raw


def fill_from_blob(document: Document, blob: bytes) -> None:
    if document.rendered_hash:
        markup, _, blob = blob.partition(b"\0")
        document.rendered = markup.decode()
    document.raw = blob


def write_progress(progress: Progress) -> str:
    return orjson.dumps({name: getattr(progress, name) for name in _PROGRESS_FIELDS}).decode()


def read_progress(stored: str) -> Progress:
    fields = orjson.loads(stored)
    fields["hops"] = [_hop(each) for each in fields["hops"]]
    return Progress(**fields)


def write_jar(jar: list[Kept]) -> str:
    return orjson.dumps([{"origin": each.origin, **each.cookie._asdict()} for each in jar]).decode()


def read_jar(stored: str) -> list[Kept]:
    return [Kept(each.pop("origin"), Cookie(**each)) for each in orjson.loads(stored)]


def _hop(stored: dict[str, Any]) -> Hop:
    return Hop(stored["url"], stored["status"], [(name, value) for name, value in stored["headers"]])
