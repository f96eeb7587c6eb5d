"""One HTTP reply: reading it, and making a document of it."""

import hashlib
from typing import NamedTuple

from urllib3 import HTTPHeaderDict

from crawlerd.net import inflate
from crawlerd.net.dates import http_date
from crawlerd.net.errors import Corrupt
from crawlerd.net.response import Response
from crawlerd.site.rules import charsets, html
from crawlerd.site.rules.document import Document
from crawlerd.site.rules.html import LinkExtractor
from crawlerd.site.rules.media import is_html, is_text, parse_content_type

_MAX_HEADER_BYTES = 16 * 1024
_MAX_ETAG_BYTES = 1024


class Reply(NamedTuple):
    status: int
    headers: HTTPHeaderDict
    body: bytes | None
    """None if it was not wanted."""
    truncated: bool
    seconds: float


def read_body(response: Response, limit: int) -> tuple[bytes, bool]:
    """The first `limit` bytes after undoing Content-Encoding, and whether there were more."""
    # Compressed data can also go on for ever without giving any output.
    chunks = inflate.capped(response.chunks(), 2 * limit + 1024 * 1024, "the compressed body")
    encodings = response.headers.get("Content-Encoding", "").lower().replace(",", " ").split()
    for encoding in encodings[:-3:-1]:
        if encoding in ("gzip", "x-gzip"):
            chunks = inflate.gunzipped(chunks)
        elif encoding == "deflate":
            chunks = inflate.deflated(chunks)
        elif encoding in ("br", "zstd", "compress"):
            raise Corrupt(f"the body is encoded as {encoding}, which was not asked for")
    return inflate.prefix(chunks, limit)


def note_headers(document: Document, headers: HTTPHeaderDict) -> None:
    document.content_type = parse_content_type(headers.get("Content-Type", ""))[0]
    length, etag = headers.get("Content-Length", ""), headers.get("ETag", "")
    document.content_length = (
        int(length) if length.isascii() and length.isdigit() and len(length) < 19 else -1
    )
    document.etag = etag if len(etag) <= _MAX_ETAG_BYTES else ""
    document.last_modified = http_date(headers.get("Last-Modified"))


def note_body(document: Document, reply: Reply, agent: str, extractor: LinkExtractor | None) -> None:
    raw = body = document.raw = reply.body or b""
    document.body_truncated = reply.truncated
    room = _MAX_HEADER_BYTES
    for name, value in reply.headers.items():
        if "cookie" not in name.lower() and (room := room - len(name) - len(value)) >= 0:
            document.headers.append((name, value))
    is_page = is_html(document.content_type)
    if is_text(document.content_type):
        declared = parse_content_type(reply.headers.get("Content-Type", ""))[1]
        document.charset = charsets.detect(raw, declared, is_html=is_page)
        body = charsets.to_utf8(raw, document.charset)
    document.size = len(body)
    document.raw_hash = hashlib.sha256(raw).hexdigest()
    document.content_hash = document.raw_hash if body == raw else hashlib.sha256(body).hexdigest()
    html.note_directives(document, reply.headers.getlist("X-Robots-Tag"), agent)
    if is_page:
        html.describe(document, body, agent, None if reply.truncated else extractor)
        document.language = document.language or reply.headers.get("Content-Language", "")[:50]
