"""Documents as WARC 1.1 records. No I/O.

The records are put together here because warcio percent-encodes the bytes of a header that are not ASCII.
"""

import base64
import hashlib
import re
import uuid
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from http.client import responses
from typing import NamedTuple

from isal import igzip

from crawlerd import __version__
from crawlerd.site.fetch.http import standard_headers
from crawlerd.site.model.document import Document
from crawlerd.text import format_time

SOFTWARE = f"crawlerd/{__version__}"

# The body is kept unpacked, so the headers that describe its packing no longer apply.
_TRANSFER_HEADERS = ("content-encoding", "transfer-encoding", "content-length")
_LINE_BREAK = re.compile("[\r\n]")


class Exchange(NamedTuple):
    """One request and its reply."""

    url: str
    status: int
    headers: list[tuple[str, str]]
    body: bytes = b""
    is_truncated: bool = False


class Warc:
    media_type = "application/warc"

    def __init__(self, *, compress: bool = False) -> None:
        self._compress = compress

    def head(self) -> bytes:
        fields = {"WARC-Type": "warcinfo", "Content-Type": "application/warc-fields"}
        block = _lines([("software", SOFTWARE), ("format", "WARC File Format 1.1")])
        return self._record(_new_id(), datetime.now(UTC), fields, block)

    def record(self, document: Document) -> bytes:
        return b"".join(part for each in exchanges(document) for part in self.pair(each, document))

    def tail(self) -> bytes:
        return b""

    def pair(self, exchange: Exchange, document: Document) -> tuple[bytes, bytes]:
        """Returns the response record and the request record of one of a document's exchanges."""
        response_id = _new_id()
        response = _http_fields("response", exchange.url) | {"WARC-Payload-Digest": digest(exchange.body)}
        if exchange.is_truncated:
            response["WARC-Truncated"] = "length"
        request = _http_fields("request", exchange.url) | {"WARC-Concurrent-To": response_id}
        return (
            self._record(response_id, document.fetched_at, response, _response(exchange)),
            self._record(
                _new_id(), document.fetched_at, request, _request(exchange.url, document.user_agent)
            ),
        )

    def _record(self, identifier: str, date: datetime, fields: dict[str, str], block: bytes) -> bytes:
        fields = fields | {
            "WARC-Record-ID": identifier,
            "WARC-Date": format_time(date, fraction=True),
            "WARC-Block-Digest": digest(block),
            "Content-Length": str(len(block)),
        }
        record = b"".join([b"WARC/1.1\r\n", _lines(fields.items()), b"\r\n", block, b"\r\n\r\n"])
        return igzip.compress(record, 2, mtime=0) if self._compress else record


def exchanges(document: Document) -> Iterator[Exchange]:
    """Yields the redirects that led to a document, the document, and what a browser loaded for it."""
    if document.raw is None:
        return
    # A URL that was requested twice, as in a cookie check, keeps only its last reply, or replay would loop.
    last_replies = {hop.url: hop for hop in document.hops}
    last_replies.pop(document.url, None)
    for hop in last_replies.values():
        yield Exchange(hop.url, hop.status, hop.headers)
    if not document.is_repeat:
        status = 200 if document.status in (0, 304) else document.status
        yield Exchange(document.url, status, document.headers, document.raw, document.body_truncated)
    for response in document.responses:
        yield from exchanges(response)


def digest(data: bytes) -> str:
    """Returns SHA-1 in base 32, which archives compare to find duplicates."""
    return "sha1:" + base64.b32encode(hashlib.sha1(data, usedforsecurity=False).digest()).decode()


def _new_id() -> str:
    return f"<urn:uuid:{uuid.uuid4()}>"


def _http_fields(kind: str, url: str) -> dict[str, str]:
    return {"WARC-Type": kind, "WARC-Target-URI": url, "Content-Type": f"application/http; msgtype={kind}"}


def _response(exchange: Exchange) -> bytes:
    headers = [(name, value) for name, value in exchange.headers if name.lower() not in _TRANSFER_HEADERS]
    headers.append(("Content-Length", str(len(exchange.body))))
    first = _line(f"HTTP/1.1 {exchange.status} {responses.get(exchange.status, 'Unknown')}")
    return b"".join([first, _lines(headers), b"\r\n", exchange.body])


def _request(url: str, user_agent: str) -> bytes:
    """Only the standard headers are written, since any other may be a credential."""
    host, _, path = url.partition("://")[2].partition("/")
    headers = {"Host": host} | standard_headers(user_agent or SOFTWARE)
    return _line(f"GET /{path} HTTP/1.1") + _lines(headers.items()) + b"\r\n"


def _lines(fields: Iterable[tuple[str, str]]) -> bytes:
    return b"".join(_line(f"{name}: {value}") for name, value in fields)


def _line(text: str) -> bytes:
    """Received headers are Latin-1, one character for each byte. Other text comes from a caller's own document."""
    text = _LINE_BREAK.sub(" ", text) + "\r\n"
    try:
        return text.encode("latin-1")
    except UnicodeEncodeError:
        return text.encode("utf-8", "replace")
