"""Turns a reply into a capture and a page. No I/O."""

import hashlib
from dataclasses import replace

from crawlerd.net.dates import http_date
from crawlerd.net.head import Headers
from crawlerd.net.target import escape_header_bytes
from crawlerd.site.fetch.http import Reply
from crawlerd.site.formats import charsets
from crawlerd.site.formats.media import is_html, is_text, parse_content_type
from crawlerd.site.model.records import Capture, Page, Reading
from crawlerd.site.parse import extras, html
from crawlerd.site.parse.directives import directives, refresh_target, with_directives
from crawlerd.site.parse.html import LinkExtractor
from crawlerd.site.parse.resolver import Resolver, absolute

_MAX_HEADER_BYTES = 16 * 1024
_MAX_ETAG_BYTES = 1024


def kept_headers(headers: Headers) -> list[tuple[str, str]]:
    """Returns the headers that are safe to store: no cookies, and at most 16 KiB."""
    kept, bytes_left = [], _MAX_HEADER_BYTES
    for name, value in headers.fields:
        size = len(name) + len(value)
        if "cookie" not in name.lower() and size <= bytes_left:
            kept.append((name, value))
            bytes_left -= size
    return kept


def with_head(capture: Capture, reply: Reply) -> Capture:
    headers = reply.headers
    length, etag = headers.get("Content-Length"), headers.get("ETag")
    is_number = length.isascii() and length.isdigit() and len(length) < 19
    return replace(
        capture,
        headers=kept_headers(headers),
        content_type=reply.content_type,
        content_length=int(length) if is_number else -1,
        etag=etag if len(etag) <= _MAX_ETAG_BYTES else "",
        last_modified=http_date(headers.get("Last-Modified")),
    )


def read(
    capture: Capture, reply: Reply, agent: str, extractor: LinkExtractor | None, reading: Reading
) -> tuple[Capture, Page]:
    """Adds the body to a capture, and reads the page from it."""
    capture, body = _with_body(capture, reply)
    page = Page()
    if is_html(capture.content_type):
        page = _read_page(capture, reply, body, agent, extractor, reading)
    elif (reading.requisites or reading.ids) and capture.content_type == "text/css":
        page = extras.of_style_sheet(body.decode(), Resolver(capture.url))
    if target := refresh_target(reply.headers.get("Refresh")):
        url = absolute(escape_header_bytes(target), capture.url)
        page = replace(page, refresh_url=url or page.refresh_url)
    return capture, with_directives(page, directives(reply.headers.get_all("X-Robots-Tag"), agent))


def _with_body(capture: Capture, reply: Reply) -> tuple[Capture, bytes]:
    """Returns the capture with its body and hashes, and the body, which is converted to UTF-8 if it is text."""
    raw = body = reply.body or b""
    charset, is_page = "", is_html(capture.content_type)
    if is_text(capture.content_type):
        declared = parse_content_type(reply.headers.get("Content-Type"))[1]
        is_xml = capture.content_type != "text/html" and raw.startswith(b"<?xml")
        charset = charsets.detect(raw, declared, is_html=is_page and not is_xml)
        body = charsets.to_utf8(raw, charset)
    raw_hash = hashlib.sha256(raw).hexdigest()
    capture = replace(
        capture,
        raw=raw,
        body_truncated=reply.truncated,
        charset=charset,
        size=len(body),
        raw_hash=raw_hash,
        content_hash=raw_hash if body == raw else hashlib.sha256(body).hexdigest(),
    )
    return capture, body


def _read_page(
    capture: Capture, reply: Reply, body: bytes, agent: str, extractor: LinkExtractor | None, reading: Reading
) -> Page:
    if reply.truncated and not reply.is_broken_off:
        extractor = None
    page = html.describe(
        capture.url,
        body,
        agent,
        extractor,
        reading,
        content_type=capture.content_type,
        charset=capture.charset,
    )
    if reply.truncated:
        page = replace(page, ids=None, lacks_expected=False)
    if not page.language and (language := reply.headers.get("Content-Language")):
        page = replace(page, language=language[:50])
    return page
