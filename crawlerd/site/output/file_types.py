"""The output formats. Each turns documents into bytes, one at a time, and writes nothing itself."""

import base64
from collections.abc import Callable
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
        if document.is_repeat:
            return b""
        line = document.to_json() | {"change": document.change}
        if document.is_requisite:
            line["requisite"] = True
        if document.raw is not None:
            line |= self._body(document, document.raw) | self._content(document)
        if document.rendered is not None:
            line["rendered"] = document.rendered
        if self._shape.fields:
            line = self._chosen(line)
        return orjson.dumps(line, option=orjson.OPT_APPEND_NEWLINE)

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


class FileType(NamedTuple):
    suffix: str
    """Without its dot, it is also the `format` of the REST API."""
    archive: Callable[[], Format] | None = None
    """An archive holds replies as they came, so it has no place for content or a choice of fields."""

    def format(self, shape: Shape, converter: Converter | None) -> Format:
        return self.archive() if self.archive else JsonLines(shape, converter)


JSON_LINES = FileType(".jsonl")
FILE_TYPES = (
    JSON_LINES,
    FileType(".ndjson"),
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
    if shape.content and (shape.has("content") or shape.has("content_error")):
        return Converter(shape.content)
    return None
