"""A whole reply, read as a browser reads it: decompressed, with a missing type sniffed and a cut-off page tolerated."""

import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

from crawlerd.net import inflate
from crawlerd.net.errors import Broken, Corrupt, Forbidden, NetError
from crawlerd.net.head import Headers
from crawlerd.net.response import Response
from crawlerd.net.retry import LONGEST_PAUSE, retry_after
from crawlerd.net.target import REDIRECTS, RequestTarget, redirect_url
from crawlerd.site.formats import media
from crawlerd.site.formats.urls import InvalidUrl, normalize_resolved

_END_OF_PAGE = re.compile(rb"</html\s*>(?:\s|<!--[^>]*>)*+\Z", re.IGNORECASE)


class Reply(NamedTuple):
    status: int
    headers: Headers
    content_type: str
    """From the Content-Type header, or else sniffed from the body."""
    body: bytes | None = None
    """None unless the status is 2xx and the content type is one to keep."""
    is_over_limit: bool = False
    is_broken_off: bool = False
    """A network or decoding error ended the body early."""

    @property
    def is_truncated(self) -> bool:
        return self.is_over_limit or self.is_broken_off

    @property
    def is_success(self) -> bool:
        return 200 <= self.status < 300

    @property
    def is_worth_retrying(self) -> bool:
        return (
            media.is_retryable_status(self.status)
            and retry_after(self.headers.get("Retry-After")) <= LONGEST_PAUSE
        )

    def redirect_from(self, url: str) -> str | None:
        """Returns the redirect's absolute URL, not normalised. Raises InvalidUrl if it cannot be fetched."""
        locations = self.headers.get_all("Location") if self.status in REDIRECTS else []
        if not (location := next(filter(None, locations), None)):
            return None
        try:
            normalize_resolved(joined := redirect_url(url, location))
        except (Forbidden, InvalidUrl) as error:
            raise InvalidUrl(f"unusable redirect: {error}") from None
        target = RequestTarget.split(joined)
        return target.origin + target.path


def without_body(response: Response) -> Reply:
    return Reply(response.status, response.headers, _declared_type(response))


def _declared_type(response: Response) -> str:
    return media.parse_content_type(response.headers.get("Content-Type"))[0]


def with_body(
    response: Response,
    limit: int,
    is_wanted: Callable[[str], bool],
    may_keep_part: Callable[[NetError], bool],
) -> Reply:
    """Raises NetError for a body that breaks off, unless it is a page that has reached `</html>`.

    A page that breaks off earlier is returned in part if `may_keep_part` accepts the error.
    """
    status, headers, content_type = response.status, response.headers, _declared_type(response)
    chunks = _decompressed(response, limit)
    if media.says_nothing(content_type):
        start, chunks = inflate.peek(chunks, media.SNIFFED_BYTES)
        may_be_markup = "nosniff" not in headers.get("X-Content-Type-Options").lower()
        content_type = media.sniff(start, may_be_markup=may_be_markup)
    if not is_wanted(content_type):
        return Reply(status, headers, content_type)
    received = bytearray()
    try:
        for chunk in chunks:
            received += chunk
            if len(received) > limit:
                return Reply(status, headers, content_type, bytes(received[:limit]), is_over_limit=True)
    except (Broken, Corrupt) as error:
        if not received or not media.is_html(content_type):
            raise
        if not _END_OF_PAGE.search(received[-1024:]):
            if not may_keep_part(error):
                raise
            return Reply(status, headers, content_type, bytes(received), is_broken_off=True)
    return Reply(status, headers, content_type, bytes(received))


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
