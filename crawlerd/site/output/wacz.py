"""Documents as a WACZ 1.1.1 package: a ZIP file of a WARC, its index and a list of pages."""

import hashlib
import io
import stat
import struct
import weakref
import zipfile
from collections.abc import Iterable
from datetime import UTC, datetime
from itertools import chain
from typing import Any

import orjson

from crawlerd.site.formats.media import is_html, parse_content_type
from crawlerd.site.model.document import Document
from crawlerd.site.output.surt import surt
from crawlerd.site.output.warc import SOFTWARE, Exchange, Warc, digest, exchanges
from crawlerd.site.temporary_tables import TemporaryTables
from crawlerd.text import format_time

_WARC_NAME = "data.warc.gz"
_WARC_PATH = f"archive/{_WARC_NAME}"
_LARGEST_WITHOUT_ZIP64 = 2**31 - 1
_PADDING_OF_A_ZIP64_FIELD = struct.pack("<HH16x", 0xD935, 16)
_PAGES_HEAD = {"format": "json-pages-1.0", "id": "pages", "title": "All Pages"}


class _Buffer(io.RawIOBase):
    """Holds what was written until it is taken. It cannot seek, so zipfile puts each size after its data."""

    def __init__(self) -> None:
        self._chunks: list[bytes] = []

    def write(self, data: Any) -> int:
        self._chunks.append(bytes(data))
        return len(data)

    def take(self) -> bytes:
        chunks, self._chunks = self._chunks, []
        return b"".join(chunks)


class Wacz:
    """Bodies pass straight through. The lines of the index and of the page list wait on disk until the end."""

    media_type = "application/wacz"

    def __init__(self) -> None:
        self._created = datetime.now(UTC)
        self._warc = Warc(compress=True)
        self._warc_hash = hashlib.sha256()
        self._warc_size = 0
        self._lines = TemporaryTables(
            "CREATE TABLE record (line); CREATE INDEX sorted ON record (line); CREATE TABLE page (line)"
        )
        self._page_count = 0
        self._buffer = _Buffer()
        self._zip = zipfile.ZipFile(self._buffer, "w")
        # Replay tools read records by their offset, so the WARC is stored and not deflated.
        self._warc_entry = self._entry(_WARC_PATH)
        self._warc_file = self._zip.open(self._warc_entry, "w", force_zip64=True)
        # A ZipFile that is dropped with an entry open prints a traceback.
        weakref.finalize(self, self._warc_file.close)

    def head(self) -> bytes:
        self._append(self._warc.head())
        return self._buffer.take()

    def record(self, document: Document) -> bytes:
        for exchange in exchanges(document):
            response, request = self._warc.pair(exchange, document)
            line = _index_line(exchange, document.fetched_at, self._warc_size, len(response))
            self._lines.write("INSERT INTO record VALUES (?)", [(line,)])
            self._append(response)
            self._append(request)
        if _is_page(document):
            self._page_count += 1
            self._lines.write("INSERT INTO page VALUES (?)", [(_page_line(document, self._page_count),)])
        return self._buffer.take()

    def tail(self) -> bytes:
        self._warc_file.close()
        # ReplayWeb.page takes the length of the local header's extra field from the central entry.
        if self._warc_size <= _LARGEST_WITHOUT_ZIP64:
            self._warc_entry.extra = _PADDING_OF_A_ZIP64_FIELD
        index = (line for (line,) in self._lines.read("SELECT line FROM record ORDER BY line"))
        pages = (line for (line,) in self._lines.read("SELECT line FROM page ORDER BY rowid"))
        resources = [
            _resource(_WARC_PATH, self._warc_hash.hexdigest(), self._warc_size),
            self._add("indexes/index.cdx", index),
            self._add("pages/pages.jsonl", chain([_json_line(_PAGES_HEAD)], pages)),
        ]
        package = {
            "profile": "data-package",
            "wacz_version": "1.1.1",
            "software": SOFTWARE,
            "created": format_time(self._created),
            "resources": resources,
        }
        added = self._add("datapackage.json", [orjson.dumps(package, option=orjson.OPT_INDENT_2)])
        self._add("datapackage-digest.json", [_json_line({"path": added["path"], "hash": added["hash"]})])
        self._zip.close()
        return self._buffer.take()

    def _append(self, record: bytes) -> None:
        self._warc_file.write(record)
        self._warc_hash.update(record)
        self._warc_size += len(record)

    def _add(self, path: str, pieces: Iterable[bytes]) -> dict[str, object]:
        entry, sha256 = self._entry(path), hashlib.sha256()
        entry.compress_type = zipfile.ZIP_DEFLATED
        with self._zip.open(entry, "w") as file:
            for piece in pieces:
                file.write(piece)
                sha256.update(piece)
        return _resource(path, sha256.hexdigest(), entry.file_size)

    def _entry(self, path: str) -> zipfile.ZipInfo:
        entry = zipfile.ZipInfo(path, self._created.timetuple()[:6])
        entry.external_attr = (stat.S_IFREG | 0o644) << 16
        return entry


def _is_page(document: Document) -> bool:
    if document.raw is None or document.is_repeat or document.is_requisite:
        return False
    return is_html(document.content_type)


def _page_line(document: Document, number: int) -> bytes:
    page = {
        "id": str(number),
        "url": document.url,
        "ts": format_time(document.fetched_at),
        "title": document.title or document.url,
    }
    return _json_line(page)


def _index_line(exchange: Exchange, date: datetime, offset: int, length: int) -> bytes:
    """Returns a line of CDXJ. Its numbers are strings, as other indexers write them."""
    declared = next((value for name, value in exchange.headers if name.lower() == "content-type"), "")
    fields = {
        "url": exchange.url,
        "mime": parse_content_type(declared)[0] or "unk",
        "status": str(exchange.status),
        "digest": digest(exchange.body),
        "length": str(length),
        "offset": str(offset),
        "filename": _WARC_NAME,
    }
    return f"{surt(exchange.url)} {date.astimezone(UTC):%Y%m%d%H%M%S} ".encode() + _json_line(fields)


def _resource(path: str, sha256: str, size: int) -> dict[str, object]:
    return {"name": path.rpartition("/")[2], "path": path, "hash": f"sha256:{sha256}", "bytes": size}


def _json_line(value: object) -> bytes:
    return orjson.dumps(value, option=orjson.OPT_APPEND_NEWLINE)
