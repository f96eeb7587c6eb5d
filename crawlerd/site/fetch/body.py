"""Reads a reply's body as a browser does: decompresses it, sniffs a missing type and tolerates a cut-off page."""

import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

from crawlerd.net import inflate
from crawlerd.net.errors import Broken, Corrupt, NetError
from crawlerd.net.response import Response
from crawlerd.site.formats import media

_END_OF_PAGE = re.compile(rb"</html\s*>(?:\s|<!--[^>]*>)*+\Z", re.IGNORECASE)


class Body(NamedTuple):
    content_type: str
    content: bytes | None = None
    """None if the content type is not one to keep."""
    is_over_limit: bool = False
    is_broken_off: bool = False


def declared_type(response: Response) -> str:
    return media.parse_content_type(response.headers.get("Content-Type"))[0]


def read_body(
    response: Response,
    limit: int,
    is_wanted: Callable[[str], bool],
    may_keep_part: Callable[[NetError], bool],
) -> Body:
    """Raises NetError for a body that breaks off, unless it is a page that has reached `</html>`.

    A page that breaks off earlier is returned in part if `may_keep_part` accepts the error.
    """
    content_type = declared_type(response)
    chunks = _decompressed(response, limit)
    if media.says_nothing(content_type):
        start, chunks = inflate.peek(chunks, media.SNIFFED_BYTES)
        may_be_markup = "nosniff" not in response.headers.get("X-Content-Type-Options").lower()
        content_type = media.sniff(start, may_be_markup=may_be_markup)
    if not is_wanted(content_type):
        return Body(content_type)
    received = bytearray()
    try:
        for chunk in chunks:
            received += chunk
            if len(received) > limit:
                return Body(content_type, bytes(received[:limit]), is_over_limit=True)
    except (Broken, Corrupt) as error:
        if not received or not media.is_html(content_type):
            raise
        if not _END_OF_PAGE.search(received[-1024:]):
            if not may_keep_part(error):
                raise
            return Body(content_type, bytes(received), is_broken_off=True)
    return Body(content_type, bytes(received))


def _decompressed(response: Response, limit: int) -> Iterator[bytes]:
    # The compressed size needs a limit too, since an endless stream may decompress to nothing.
    chunks = inflate.capped(response.chunks(), 2 * limit + 1024 * 1024, "the compressed body")
    encodings = response.headers.tokens("Content-Encoding")
    for encoding in reversed(encodings[-2:]):
        if encoding in ("gzip", "x-gzip"):
            chunks = inflate.gunzipped(chunks)
        elif encoding == "deflate":
            chunks = inflate.deflated(chunks)
        elif encoding in ("br", "zstd", "compress"):
            raise Corrupt(f"the body is encoded as {encoding}, which was not asked for")
    yield from chunks
