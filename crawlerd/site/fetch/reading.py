"""Fills a document from a reply. No I/O."""

import hashlib

from crawlerd.net.dates import http_date
from crawlerd.net.head import Headers
from crawlerd.net.target import escape_header_bytes
from crawlerd.site.fetch.reply import Reply
from crawlerd.site.formats import charsets
from crawlerd.site.formats.media import is_html, is_text, parse_content_type
from crawlerd.site.model.document import Document
from crawlerd.site.model.records import Page, Reading
from crawlerd.site.parse import extras, html
from crawlerd.site.parse.directives import add_directives, directives, refresh_target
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


def add_head(document: Document, reply: Reply) -> None:
    length, etag = reply.headers.get("Content-Length"), reply.headers.get("ETag")
    if length.isascii() and length.isdigit() and len(length) < 19:
        document.content_length = int(length)
    if len(etag) <= _MAX_ETAG_BYTES:
        document.etag = etag
    document.headers = kept_headers(reply.headers)
    document.content_type = reply.content_type
    document.last_modified = http_date(reply.headers.get("Last-Modified"))


def add_body(document: Document, reply: Reply) -> bytes:
    """Adds the body and its hashes. Returns the body, which is converted to UTF-8 if it is text."""
    document.raw = raw = body = reply.body or b""
    if is_text(reply.content_type):
        declared = parse_content_type(reply.headers.get("Content-Type"))[1]
        is_xml = reply.content_type != "text/html" and raw.startswith(b"<?xml")
        document.charset = charsets.detect(raw, declared, is_html=is_html(reply.content_type) and not is_xml)
        body = charsets.to_utf8(raw, document.charset)
    document.size, document.body_truncated = len(body), reply.is_truncated
    document.raw_hash = hashlib.sha256(raw).hexdigest()
    document.content_hash = document.raw_hash if body == raw else hashlib.sha256(body).hexdigest()
    return body


def page_of(
    document: Document,
    reply: Reply,
    body: bytes,
    agent: str,
    extractor: LinkExtractor | None,
    reading: Reading,
) -> Page:
    """Reads the metadata and links from a body and its headers."""
    if is_html(reply.content_type):
        page = html.describe(
            document.url,
            body,
            agent,
            None if reply.is_over_limit else extractor,
            reading,
            content_type=reply.content_type,
            charset=document.charset,
        )
        page.language = page.language or reply.headers.get("Content-Language")[:50]
        if reply.is_truncated:
            page.ids, page.lacks_expected = None, False
    elif (reading.requisites or reading.ids) and reply.content_type == "text/css":
        page = extras.of_style_sheet(body.decode(), Resolver(document.url))
    else:
        page = Page()
    if target := refresh_target(reply.headers.get("Refresh")):
        page.refresh_url = absolute(escape_header_bytes(target), document.url) or page.refresh_url
    add_directives(page, directives(reply.headers.get_all("X-Robots-Tag"), agent))
    return page
