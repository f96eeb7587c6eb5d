"""Content types and HTTP statuses. No I/O."""

import re
from functools import lru_cache
from typing import Literal

DEFAULT_CONTENT_TYPES = (
    *("text/html", "application/xhtml+xml", "text/plain", "application/json", "application/ld+json"),
    *("text/xml", "application/xml", "application/rss+xml", "application/pdf"),
)
UNTYPED = "application/octet-stream"
WITH_DOCUMENTS = (
    *(
        *DEFAULT_CONTENT_TYPES,
        UNTYPED,
        "application/msword",
        "application/vnd.ms-excel",
        "application/vnd.ms-powerpoint",
    ),
    "application/vnd.openxmlformats-officedocument.wordprocessingml.document",
    "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet",
    "application/vnd.openxmlformats-officedocument.presentationml.presentation",
)
"""The types that a run with main content keeps by default."""
OfficeKind = Literal["docx", "xlsx", "pptx", "doc", "xls", "ppt"]
_OLE_STREAMS: dict[str, OfficeKind] = {
    "WordDocument": "doc",
    "PowerPoint Document": "ppt",
    "Workbook": "xls",
    "EncryptedPackage": "docx",
}
_OFFICE_PARTS: dict[bytes, dict[bytes, OfficeKind]] = {
    b"PK\x03\x04": {b"word/document": "docx", b"ppt/presentation": "pptx", b"xl/workbook": "xlsx"},
    b"\xd0\xcf\x11\xe0": {name.encode("utf-16-le"): kind for name, kind in _OLE_STREAMS.items()},
}
SNIFFED_BYTES = 1445
_MEDIA_TYPE = re.compile(r"\s*([a-z0-9!#$&^_.+-]{1,60}/[a-z0-9!#$&^_.+-]{1,120})")
_ONE_VALUE = re.compile(r'(?:[^,"]++|"(?:[^"\\]|\\.)*+"?)++')
_PARAMETER = re.compile(r""";\s*+([^;=\s]*+)\s*+=\s*+(?:"((?:[^"\\]|\\.)*+)|'?([^\s;"']*+))""")
_UNKNOWN_TYPES = ("", "unknown/unknown", "application/unknown")
# MIME Sniffing Standard, section 7.1. Unlike the standard, browsers let any white space end a tag's name.
_SCRIPTABLE = {
    "text/html": re.compile(
        rb"(?:\xef\xbb\xbf)?\s*+<(?:!--|(?:!doctype html|html|head|script|iframe|h1|div|font|table|a|style|title"
        rb"|b|body|br|p)[\s>])",
        re.IGNORECASE,
    ),
    "text/xml": re.compile(rb"(?:\xef\xbb\xbf)?\s*+<\?xml"),
    "application/pdf": re.compile(rb"%PDF-"),
}
_TEXT = re.compile(rb"\xfe\xff|\xff\xfe|\xef\xbb\xbf|[^\x00-\x08\x0b\x0e-\x1a\x1c-\x1f]++\Z")
_STATUS_TEXTS = {0: "no response", 304: "not modified", 400: "bad request", 429: "rate limited"}
_STATUS_TEXTS |= {401: "forbidden", 403: "forbidden", 404: "gone", 410: "gone"}
_CLASS_TEXTS = {2: "ok", 3: "redirect not followed", 5: "server error"}


@lru_cache(maxsize=64)
def parse_content_type(header: str) -> tuple[str, str]:
    """The media type and the charset, in lower case; either may be empty."""
    media_type = charset = ""
    # Fetch Standard, "extract a MIME type": if the header has several values, the last counts.
    for value in _ONE_VALUE.findall(header.lower()):
        if found := _MEDIA_TYPE.match(value):
            if media_type not in ("", found[1]):
                charset = ""
            media_type = found[1]
        charset = _charset(value) or charset
    return media_type, charset


def _charset(value: str) -> str:
    for name, quoted, bare in _PARAMETER.findall(value):
        if name == "charset" and (quoted or bare):
            return str(quoted or bare).replace("\\", "").strip()
    return ""


def says_nothing(media_type: str) -> bool:
    return media_type in _UNKNOWN_TYPES


def sniff(start: bytes, *, may_be_markup: bool = True) -> str:
    """Returns the type of a body that came without one, or an empty string if it is binary or empty."""
    for media_type, pattern in _SCRIPTABLE.items():
        if may_be_markup and pattern.match(start):
            return media_type
    return "text/plain" if _TEXT.match(start) else ""


def document_kind(raw: bytes) -> OfficeKind | Literal["pdf"] | None:
    """Returns `pdf` or an Office format's suffix. It goes by the bytes, since servers often declare a wrong type."""
    if raw[:1024].lstrip().startswith(b"%PDF-"):
        return "pdf"
    return next((kind for part, kind in _OFFICE_PARTS.get(raw[:4], {}).items() if part in raw), None)


def is_html(content_type: str) -> bool:
    return parse_content_type(content_type)[0] in ("text/html", "application/xhtml+xml")


def is_xml(content_type: str) -> bool:
    xml = ("text/xml", "application/xml", "application/rss+xml", "application/atom+xml")
    return parse_content_type(content_type)[0] in xml


def is_text(media_type: str) -> bool:
    return media_type.startswith("text/") or media_type.endswith(("/json", "+json", "/xml", "+xml"))


def is_retryable_status(status: int) -> bool:
    return status in (408, 425, 429) or 500 <= status <= 599


def status_text(status: int) -> str:
    return _STATUS_TEXTS.get(status) or _CLASS_TEXTS.get(status // 100, "unexpected status")
