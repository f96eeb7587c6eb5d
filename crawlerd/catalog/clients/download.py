"""Fetches indexes and files from publishers' hosts, none of which is trusted."""

import hashlib
import re
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from datetime import UTC, datetime
from tempfile import SpooledTemporaryFile
from typing import NamedTuple, Self

from crawlerd.catalog.clients.memory import UNRESERVED_BYTES
from crawlerd.catalog.clients.pauses import Pauses
from crawlerd.catalog.formats import limits
from crawlerd.catalog.formats.faults import Fault
from crawlerd.config.settings import Settings
from crawlerd.errors import NoTemporarySpace, shortage
from crawlerd.metrics import Metrics
from crawlerd.net import errors
from crawlerd.net.client import Client, Egress
from crawlerd.net.dates import is_freshly_written
from crawlerd.net.guard import Guard, HostList
from crawlerd.net.inflate import capped, deflated, gunzipped, peek
from crawlerd.net.response import Response
from crawlerd.net.retry import retry_after
from crawlerd.net.target import REDIRECTS, RequestTarget, redirect_url
from crawlerd.text import is_printable

_CODES: dict[type[errors.NetError], str] = {
    errors.Timeout: "timeout",
    errors.Broken: "cut_short",
    errors.Forbidden: "forbidden_address",
    errors.PrivateAddress: "forbidden_address",
    errors.TooLarge: "too_large",
    errors.Corrupt: "corrupt_gzip",
}
_MAX_VALIDATOR_BYTES = 1024
# Without max-age=0, a cache on the way may guess a lifetime of days (RFC 9111 section 4.2.2).
_HEADERS = {"Accept": "application/json, */*", "Accept-Encoding": "gzip", "Cache-Control": "max-age=0"}
_EXPECTED_ENCODINGS = ("gzip", "x-gzip", "identity")
_GZIP_OR_JSON = re.compile(rb'\x1f\x8b\x08|(\xef\xbb\xbf)?\s*\{\s*["}]')
_SNIFFED_BYTES = 256


class Download(NamedTuple):
    """The position of a decompressed file in a spool, and what the response's headers said about the file."""

    start: int
    length: int
    sha256: str
    served_bytes: int
    has_content_encoding: bool
    etag: str | None
    last_modified: str | None
    """`etag` and `last_modified` are None if the file is so new that a second edit might not change them."""
    host_sent_etag: bool = False


class Spool:
    """Holds downloads, in a temporary file once they exceed 256 kB, so that a slow host never ties up memory."""

    def __init__(self) -> None:
        self._file = SpooledTemporaryFile(UNRESERVED_BYTES)  # noqa: SIM115
        self.size = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with suppress(OSError):  # On a full disk, close() repeats the write that failed.
            self._file.close()

    def read(self, download: Download) -> bytes:
        self._file.seek(download.start)
        return self._file.read(download.length)

    def append(self, chunk: bytes) -> None:
        try:
            self._file.seek(self.size)
            self._file.write(chunk)
            self._file.flush()
        except OSError as error:
            raise shortage(error) or NoTemporarySpace(
                f"the temporary folder cannot take a download: {error}"
            ) from None
        self.size += len(chunk)

    def add(self, raw: bytes) -> Download:
        """Stores bytes that the caller already has, as if they had been downloaded."""
        start = self.size
        self.append(raw)
        return Download(start, len(raw), hashlib.sha256(raw).hexdigest(), 0, False, None, None)


class Downloader:
    def __init__(self, settings: Settings, metrics: Metrics) -> None:
        self._settings = settings
        self._seconds = metrics.catalog_fetch
        self._bytes = metrics.catalog_bytes.labels("fetched")
        guard = Guard(settings.allow_private_hosts, HostList.of(settings.private_hosts))
        self._client = Client(guard, Egress.of(settings))
        self._pauses = Pauses()

    def fetch(self, url: str, spool: Spool) -> Download:
        download = self.fetch_if_changed(url, spool, None, None)
        assert download is not None
        return download

    def fetch_if_changed(
        self, url: str, spool: Spool, etag: str | None, modified: str | None
    ) -> Download | None:
        """Returns None if the host answers 304."""
        conditions = {}
        if etag:
            conditions["If-None-Match"] = etag
        if modified:
            conditions["If-Modified-Since"] = modified
        started = time.monotonic()
        try:
            return self._follow(url, spool, conditions, started + self._settings.fetch_timeout_seconds)
        except errors.NetError as error:
            raise Fault(
                _CODES.get(type(error), "unreachable"), str(error), url=url, detail=error.detail
            ) from None
        except Fault as fault:
            raise fault.at(url) from None
        finally:
            self._seconds.observe(time.monotonic() - started)

    def _follow(
        self, url: str, spool: Spool, conditions: Mapping[str, str], deadline: float
    ) -> Download | None:
        headers = {**_HEADERS, **conditions}
        for _ in range(limits.MAX_REDIRECTS + 1):
            target = RequestTarget.parse(url)
            with (
                self._pauses.turn(target.origin),
                self._client.open("GET", target, deadline, headers, replay=True) as response,
            ):
                if response.status == 200:
                    return self._save(response, spool)
                if response.status == 304 and conditions:
                    return None
                if response.status not in REDIRECTS or not response.headers.get("Location"):
                    wait = retry_after(response.headers.get("Retry-After"))
                    if response.status == 429:
                        raise self._pauses.begin(target.origin, wait)
                    raise Fault("http_error", f"the host answered HTTP {response.status}", retry_after=wait)
                url = redirect_url(url, response.headers.get("Location"))
        raise Fault("http_error", f"there are more than {limits.MAX_REDIRECTS} redirects")

    def _save(self, response: Response, spool: Spool) -> Download:
        chunks = capped(response.chunks(), self._settings.max_fetch_bytes, "the file as served")
        unexpected = _unexpected_encodings(response)
        for _ in range(2):  # Some hosts compress a .gz file a second time, as a Content-Encoding.
            chunks = capped(
                _decompressed(chunks, unexpected),
                self._settings.max_decompressed_bytes,
                "the decompressed file",
            )
        digest, start = hashlib.sha256(), spool.size
        try:
            for chunk in chunks:
                digest.update(chunk)
                spool.append(chunk)
        finally:
            self._bytes.inc(response.received)
        etag, modified = _validators(response)
        length, is_encoded = spool.size - start, bool(response.headers.get("Content-Encoding"))
        has_etag = bool(response.headers.get("ETag"))
        return Download(
            start, length, digest.hexdigest(), response.received, is_encoded, etag, modified, has_etag
        )


def _validators(response: Response) -> tuple[str | None, str | None]:
    etag, modified = response.headers.get("ETag"), response.headers.get("Last-Modified")
    if is_freshly_written(modified, response.headers.get("Date"), datetime.now(UTC)):
        return None, None
    return _storable(etag), _storable(modified)


def _storable(validator: str) -> str | None:
    return validator if 0 < len(validator) <= _MAX_VALIDATOR_BYTES and is_printable(validator) else None


def _unexpected_encodings(response: Response) -> Iterator[str]:
    """The Content-Encodings that the request did not accept, the outermost first."""
    named = response.headers.tokens("Content-Encoding")
    return (each for each in reversed(named) if each not in _EXPECTED_ENCODINGS)


def _decompressed(chunks: Iterator[bytes], unexpected: Iterator[str]) -> Iterator[bytes]:
    """Undoes one layer of compression.

    The first bytes count for more than Content-Encoding, because hosts put wrong values such as utf-8 there.
    """
    start, chunks = peek(chunks, _SNIFFED_BYTES)
    encoding = None if _GZIP_OR_JSON.match(start) else next(unexpected, None)
    if encoding is None:
        yield from gunzipped(chunks)
    elif encoding == "deflate":
        try:
            yield from deflated(chunks)
        except errors.Corrupt as error:
            raise Fault("bad_encoding", f"the host sent Content-Encoding: deflate, and {error}") from None
    else:
        raise Fault(
            "bad_encoding", f"the host sent Content-Encoding: {encoding[:40]}, which was not asked for"
        )
