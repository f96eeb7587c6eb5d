"""Where documents are kept: the `Store` interface, and its in-memory implementation."""

import threading
import time
import uuid
from collections import Counter, OrderedDict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from datetime import datetime
from functools import lru_cache
from typing import Any, NamedTuple, Protocol

from crawlerd.errors import CrawlerdError
from crawlerd.site.model.document import Document
from crawlerd.text import format_time


class NotFound(CrawlerdError, LookupError):
    """No document has that id."""


class Closed(CrawlerdError):
    """The store or frontier was closed."""


@dataclass(frozen=True, kw_only=True)
class Stats:
    """The counts of one run or, with only documents and bytes, of a whole store."""

    documents: int = 0
    bytes_retained: int = 0
    skipped: int = 0
    failed: int = 0
    not_modified: int = 0
    filtered: int = 0
    started_at: datetime | None = None
    finished_at: datetime | None = None
    run_id: str = ""
    stopped_by: str = ""

    @property
    def duration_ms(self) -> int:
        return (
            round((self.finished_at - self.started_at).total_seconds() * 1000)
            if self.started_at and self.finished_at
            else 0
        )

    def to_json(self) -> dict[str, Any]:
        """The `stats` of GET /v1/stats."""
        counts = (
            "documents",
            "bytes_retained",
            "skipped",
            "failed",
            "not_modified",
            "filtered",
            "duration_ms",
        )
        times = {"started_at": self.started_at, "finished_at": self.finished_at}
        return {
            **{name: getattr(self, name) for name in counts},
            **{
                name: format_time(at, fraction=True) if at else "0001-01-01T00:00:00Z"
                for name, at in times.items()
            },
            **{name: value for name in ("run_id", "stopped_by") if (value := getattr(self, name))},
        }


class Store(Protocol):
    """One document for each final URL. Implementations are safe to share between threads."""

    def save(self, document: Document, retention: float = 72 * 3600) -> str:
        """Sets and returns the id, which is fixed for a URL. The body is kept for `retention` seconds."""

    def renew(self, document: Document, retention: float) -> None:
        """Keeps the body of a document that answered 304 for `retention` seconds from now."""

    def last(self, url: str) -> Document | None:
        """Returns the document that is stored under a normalised URL."""

    def get(self, document_id: str) -> Document:
        """Raises NotFound."""

    def has_content(self, content_hash: str) -> bool: ...

    def stats(self) -> Stats: ...

    def close(self) -> None:
        """Any later use raises Closed."""


@lru_cache(maxsize=512)  # one page's fetch needs the same id several times
def document_id(url: str) -> str:
    return str(uuid.uuid5(uuid.NAMESPACE_URL, url))


def stored_id(document: Document) -> str:
    """A document fetched with credentials gets its own id, so that it never replaces the URL's public document."""
    return document_id(f"private {document.url}" if document.private else document.url)


class _Body(NamedTuple):
    expires: float
    raw: bytes
    rendered: str | None


class MemoryStore:
    """Iterating gives the documents in the order in which their URLs were first saved."""

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._lock = threading.Lock()
        self._documents: dict[str, Document] = {}
        self._bodies: OrderedDict[str, _Body] = OrderedDict()
        self._hashes: Counter[str] = Counter()
        self._closed = False

    def __iter__(self) -> Iterator[Document]:
        with self._lock_if_open():
            return iter([self._with_body(each) for each in self._documents.values()])

    def save(self, document: Document, retention: float = 72 * 3600) -> str:
        document.id, now = stored_id(document), self._clock()
        with self._lock_if_open():
            if earlier := self._documents.get(document.id):
                self._hashes[earlier.content_hash] -= 1
            self._hashes[document.content_hash] += 1
            self._documents[document.id] = document.without_bodies()
            self._bodies.pop(document.id, None)
            if document.raw is not None and retention > 0:
                self._bodies[document.id] = _Body(now + retention, document.raw, document.rendered)
            while self._bodies and next(iter(self._bodies.values())).expires <= now:
                self._bodies.popitem(last=False)
        return document.id

    def renew(self, document: Document, retention: float) -> None:
        with self._lock_if_open():
            if body := self._bodies.pop(document.id, None):
                self._bodies[document.id] = body._replace(
                    expires=max(body.expires, self._clock() + retention)
                )

    def last(self, url: str) -> Document | None:
        with self._lock_if_open():
            found = self._documents.get(document_id(url))
            return found and self._with_body(found)

    def get(self, document_id: str) -> Document:
        with self._lock_if_open():
            if document_id not in self._documents:
                raise NotFound("no document with that id")
            return self._with_body(self._documents[document_id])

    def has_content(self, content_hash: str) -> bool:
        with self._lock_if_open():
            return self._hashes[content_hash] > 0

    def stats(self) -> Stats:
        with self._lock_if_open():
            times = [each.fetched_at for each in self._documents.values()]
            size = sum(each.size for each in self._documents.values())
        first, last = min(times, default=None), max(times, default=None)
        return Stats(documents=len(times), bytes_retained=size, started_at=first, finished_at=last)

    def close(self) -> None:
        self._closed = True

    def _with_body(self, document: Document) -> Document:
        body = self._bodies.get(document.id)
        if body is None or body.expires <= self._clock():
            return replace(document)
        return replace(document, raw=body.raw, rendered=body.rendered)

    def _lock_if_open(self) -> threading.Lock:
        if self._closed:
            raise Closed("the store is closed")
        return self._lock


class ForgetfulStore(MemoryStore):
    """A store that keeps nothing, so that the memory of a crawl which only streams documents does not grow."""

    def save(self, document: Document, retention: float = 0) -> str:
        document.id = document_id(document.url)
        return document.id
