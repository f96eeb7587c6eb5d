"""The output formats. Each turns documents into bytes, one at a time, and writes nothing itself."""

import base64
import csv
import io
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, Protocol

import orjson

from crawlerd.site.content.converter import Converter
from crawlerd.site.model.document import Document
from crawlerd.site.options.shape import Shape
from crawlerd.site.output.wacz import Wacz
from crawlerd.site.output.warc import Warc

_IMPLIED_FIELDS = {"body": "body_encoding", "content": "content_error"}
"""Choosing a field also outputs the key that says how to read it."""
_CSV_FIELDS = ("url", "title", "description", "status", "content_type", "fetched_at", "change")
_LIKE_A_FORMULA = re.compile(r"(?![-+][0-9.,]+\Z)\s*[-=+@]|[\t\r]")


class Format(Protocol):
    media_type: str

    def head(self) -> bytes: ...

    def record(self, document: Document) -> bytes: ...

    def tail(self) -> bytes: ...


class JsonLines:
    media_type = "application/x-ndjson"

    def __init__(self, shape: Shape, converter: Converter | None) -> None:
        self._shape = shape
        self._converter = converter

    def head(self) -> bytes:
        return b""

    def record(self, document: Document) -> bytes:
        return b"".join(
            orjson.dumps(line, option=orjson.OPT_APPEND_NEWLINE) for line in self._lines(document)
        )

    def _lines(self, document: Document) -> list[dict[str, Any]]:
        if document.is_repeat:
            return []
        line = document.to_json() | {"change": document.change}
        if document.is_requisite:
            line["requisite"] = True
        if document.raw is not None and (self._shape.has("body") or self._shape.has("body_encoding")):
            line |= self._body(document, document.raw)
        if document.raw is not None and not self._shape.columns:
            line |= self._content(document)
        if document.rendered is not None:
            line["rendered"] = document.rendered
        if self._shape.fields:
            line = self._chosen(line)
        if not self._shape.columns or self._converter is None:
            return [line]
        if line.get("change") == "removed":
            return [line | dict.fromkeys(self._shape.columns, "")]
        return [line | row for row in self._converter.rows(document)]

    def tail(self) -> bytes:
        return b""

    def _body(self, document: Document, raw: bytes) -> dict[str, str]:
        if document.charset:
            return {"body": document.text}
        return {"body": base64.b64encode(raw).decode(), "body_encoding": "base64"}

    def _content(self, document: Document) -> dict[str, str]:
        if self._converter is None or document.is_requisite:
            return {}
        content = self._converter.read(document)
        if content.problem:
            return {"content": content.text, "content_error": content.problem.value}
        return {"content": content.text}

    def _chosen(self, line: dict[str, Any]) -> dict[str, Any]:
        chosen = {name: line.get(name) for name in self._shape.fields}
        for name, implied in _IMPLIED_FIELDS.items():
            if name in chosen and implied in line:
                chosen[implied] = line[implied]
        return chosen


class Csv(JsonLines):
    media_type = "text/csv; charset=utf-8"

    def __init__(self, shape: Shape, converter: Converter | None) -> None:
        usual = (*_CSV_FIELDS, "content") if converter else _CSV_FIELDS
        super().__init__(replace(shape, fields=shape.fields or usual), converter)
        implied = [_IMPLIED_FIELDS[name] for name in self._shape.fields if name in _IMPLIED_FIELDS]
        self._names = list(dict.fromkeys((*self._shape.fields, *implied, *shape.columns)))

    def head(self) -> bytes:
        return _csv([self._names])

    def record(self, document: Document) -> bytes:
        return _csv([line.get(name) for name in self._names] for line in self._lines(document))


def _csv(rows: Iterable[Sequence[object]]) -> bytes:
    text = io.StringIO()
    csv.writer(text).writerows(map(_cell, row) for row in rows)
    return text.getvalue().encode(errors="replace")


def _cell(value: object) -> str:
    """A leading apostrophe keeps a spreadsheet from running a stranger's text as a formula."""
    text = value if isinstance(value, str) else "" if value is None else orjson.dumps(value).decode()
    return f"'{text}" if _LIKE_A_FORMULA.match(text) else text


class FileType(NamedTuple):
    suffix: str
    """Without its dot, it is also the `format` of the REST API."""
    archive: Callable[[], Format] | None = None
    """An archive holds replies as they came, so it has no place for content or a choice of fields."""
    lines: type[JsonLines] = JsonLines

    def format(self, shape: Shape, converter: Converter | None) -> Format:
        return self.archive() if self.archive else self.lines(shape, converter)


JSON_LINES = FileType(".jsonl")
FILE_TYPES = (
    JSON_LINES,
    FileType(".ndjson"),
    FileType(".csv", lines=Csv),
    FileType(".warc", Warc),
    FileType(".warc.gz", partial(Warc, compress=True)),
    FileType(".wacz", Wacz),
)


def file_type(path: str) -> FileType | None:
    """Returns the file type for a path's suffix. JSON Lines may have `.gz` after its suffix."""
    for each in FILE_TYPES:
        suffixes = (each.suffix,) if each.archive else (each.suffix, f"{each.suffix}.gz")
        if path.lower().endswith(suffixes):
            return each
    return None


def converter_for(shape: Shape) -> Converter | None:
    """Returns None if the output holds no content."""
    if shape.content and (shape.columns or shape.has("content") or shape.has("content_error")):
        return Converter(shape.content)
    return None
