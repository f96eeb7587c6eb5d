"""The output formats. Each turns documents into bytes, one at a time, and does no I/O."""

import base64
from typing import Protocol

import orjson

from crawlerd.site.rules.content import main_content
from crawlerd.site.rules.document import Document


class Format(Protocol):
    media_type: str

    def head(self) -> bytes: ...

    def record(self, document: Document) -> bytes: ...

    def tail(self) -> bytes: ...


class JsonLines:
    media_type = "application/x-ndjson"

    def __init__(self, content: str = "") -> None:
        self._extract = main_content(content) if content else None

    def head(self) -> bytes:
        return b""

    def record(self, document: Document) -> bytes:
        line = document.to_json() | {"change": document.change}
        if document.is_requisite:
            line["requisite"] = True
        if document.raw is not None:
            line |= self._body(document, document.raw)
        return orjson.dumps(line, option=orjson.OPT_APPEND_NEWLINE)

    def tail(self) -> bytes:
        return b""

    def _body(self, document: Document, raw: bytes) -> dict[str, str]:
        if document.charset:
            keys = {"body": document.text}
        else:
            keys = {"body": base64.b64encode(raw).decode(), "body_encoding": "base64"}
        if self._extract:
            keys["content"] = self._extract(document)
        return keys
