"""Documents as WARC records. No I/O."""

import io
from http import HTTPStatus
from typing import Any

from crawlerd import __version__
from crawlerd.site.rules.document import Document
from crawlerd.text import format_time

_UNDONE_HEADERS = ("content-encoding", "transfer-encoding", "content-length")


class Warc:
    media_type = "application/warc"

    def __init__(self, *, compress: bool = False) -> None:
        from warcio.warcwriter import WARCWriter

        self._buffer = io.BytesIO()
        self._warc = WARCWriter(self._buffer, gzip=compress, warc_version="1.1")

    def head(self) -> bytes:
        return self._encode(self._warc.create_warcinfo_record("", {"software": f"crawlerd/{__version__}"}))

    def record(self, document: Document) -> bytes:
        """A document without a body has no record."""
        from warcio.statusandheaders import StatusAndHeaders

        if document.raw is None:
            return b""
        # The body is kept unpacked, so the headers that describe its packing no longer apply.
        headers = [(name, value) for name, value in document.headers if name.lower() not in _UNDONE_HEADERS]
        headers.append(("Content-Length", str(len(document.raw))))
        status = HTTPStatus(document.status if 200 <= document.status <= 208 else 200)
        about = {"WARC-Date": format_time(document.fetched_at, fraction=True)}
        if document.body_truncated:
            about["WARC-Truncated"] = "length"
        record = self._warc.create_warc_record(
            document.url,
            "response",
            payload=io.BytesIO(document.raw),
            length=len(document.raw),
            http_headers=StatusAndHeaders(f"{status.value} {status.phrase}", headers, protocol="HTTP/1.1"),
            warc_headers_dict=about,
        )
        return self._encode(record)

    def tail(self) -> bytes:
        return b""

    def _encode(self, record: Any) -> bytes:
        self._buffer.seek(0)
        self._buffer.truncate()
        self._warc.write_record(record)
        return self._buffer.getvalue()
