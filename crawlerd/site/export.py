"""Writes documents as JSON Lines or WARC."""

import base64
import gzip
import io
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from http import HTTPStatus
from pathlib import Path
from typing import Any, BinaryIO

import orjson

from crawlerd import __version__
from crawlerd.errors import ConfigError, CrawlerdError
from crawlerd.site.rules.document import Document, once_each
from crawlerd.text import format_time

Write = Callable[[Document], None]
_UNDONE_HEADERS = ("content-encoding", "transfer-encoding", "content-length")


@contextmanager
def writer(path: str, content: Callable[[Document], str] | None = None) -> Iterator[Write]:
    """WARC if the name ends in .warc or .warc.gz, else JSON Lines, gzipped for .gz; `-` is stdout."""
    is_warc, is_packed = path.lower().endswith((".warc", ".warc.gz")), path.lower().endswith(".gz")
    if is_warc and content:
        raise ConfigError(["--content works with JSON Lines, not with WARC"])
    try:
        with ExitStack() as stack:
            file: Any = sys.stdout.buffer if path == "-" else stack.enter_context(Path(path).open("wb"))
            if is_packed and not is_warc:
                file = stack.enter_context(gzip.GzipFile(fileobj=file, compresslevel=6))
            write, is_new = (
                _warc(file, compress=is_packed) if is_warc else _json_lines(file, content),
                once_each(),
            )
            yield lambda document: write(document) if is_new(document) else None
    except BrokenPipeError:
        raise
    except OSError as error:
        raise CrawlerdError(f"cannot write {path}: {error.strerror}") from None


def _json_lines(file: BinaryIO, content: Callable[[Document], str] | None) -> Write:
    def write(document: Document) -> None:
        line = document.to_json() | {"change": document.change}
        if document.raw is not None and document.charset:
            line["body"] = document.text
        elif document.raw is not None:
            line |= {"body": base64.b64encode(document.raw).decode(), "body_encoding": "base64"}
        if content:
            line["content"] = content(document)
        file.write(orjson.dumps(line, option=orjson.OPT_APPEND_NEWLINE))
        file.flush()

    return write


def _warc(file: BinaryIO, *, compress: bool) -> Write:
    from warcio.statusandheaders import StatusAndHeaders
    from warcio.warcwriter import WARCWriter

    warc = WARCWriter(file, gzip=compress, warc_version="1.1")
    warc.write_record(warc.create_warcinfo_record("", {"software": f"crawlerd/{__version__}"}))

    def write(document: Document) -> None:
        if document.raw is None:
            return
        # The body is kept unpacked, so the headers that describe its packing no longer apply.
        headers = [(name, value) for name, value in document.headers if name.lower() not in _UNDONE_HEADERS]
        headers.append(("Content-Length", str(len(document.raw))))
        status = HTTPStatus(document.status if 200 <= document.status <= 208 else 200)
        about = {"WARC-Date": format_time(document.fetched_at, fraction=True)}
        record = warc.create_warc_record(
            document.url,
            "response",
            payload=io.BytesIO(document.raw),
            length=len(document.raw),
            http_headers=StatusAndHeaders(f"{status.value} {status.phrase}", headers, protocol="HTTP/1.1"),
            warc_headers_dict=about | ({"WARC-Truncated": "length"} if document.body_truncated else {}),
        )
        warc.write_record(record)

    return write
