"""Streaming decompression. Each step yields at most 256 KiB, so a caller can stop a decompression bomb early."""

import zlib
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain

from crawlerd.net.errors import Corrupt, TooLarge

GZIP_MAGIC = b"\x1f\x8b"
MAX_MEMBERS = 100_000
_STEP = 256 * 1024
_SLICE = 32 * 1024
"""The input of one step. It is small because zlib copies all unused input at every step."""


def capped(chunks: Iterable[bytes], limit: int, what: str) -> Iterator[bytes]:
    total = 0
    for chunk in chunks:
        total += len(chunk)
        if total > limit:
            raise TooLarge(f"{what} is over the limit of {limit} bytes")
        yield chunk


def prefix(chunks: Iterable[bytes], limit: int) -> tuple[bytes, bool]:
    """Returns the first `limit` bytes, and whether there were more."""
    kept, total = [], 0
    for chunk in chunks:
        kept.append(chunk)
        total += len(chunk)
        if total > limit:
            return b"".join(kept)[:limit], True
    return b"".join(kept), False


def gunzipped(chunks: Iterable[bytes]) -> Iterator[bytes]:
    """Removes one layer of gzip if the bytes start with its magic number, whatever the headers say."""
    head, stream = peek(chunks, 2)
    return _inflate(stream, 16 + zlib.MAX_WBITS) if head == GZIP_MAGIC else stream


def deflated(chunks: Iterable[bytes]) -> Iterator[bytes]:
    """Decodes `Content-Encoding: deflate`, which servers send with and without the zlib wrapper."""
    head, stream = peek(chunks, 2)
    wrapped = len(head) == 2 and head[0] & 0x0F == 8 and int.from_bytes(head) % 31 == 0
    return _inflate(stream, zlib.MAX_WBITS if wrapped else -zlib.MAX_WBITS) if head else stream


def peek(chunks: Iterable[bytes], count: int) -> tuple[bytes, Iterator[bytes]]:
    """Returns the first `count` bytes, and a stream that still starts with them."""
    stream, start = iter(chunks), b""
    while len(start) < count and (chunk := next(stream, None)) is not None:
        start += chunk
    return start[:count], chain([start], stream)


def _inflate(chunks: Iterator[bytes], window: int) -> Iterator[bytes]:
    """If the data is damaged, yields all the output before the damage and then raises."""
    inflater, members = zlib.decompressobj(window), 1
    for pending in _slices(chunks):
        while pending:
            if inflater.eof:
                if not GZIP_MAGIC.startswith(pending[:2]):
                    return  # padding after the last member, which gzip itself ignores
                members += 1
                if members > MAX_MEMBERS:
                    raise TooLarge(f"the compressed data has more than {MAX_MEMBERS} members")
                inflater = zlib.decompressobj(window)
            before = inflater.copy()
            try:
                yield inflater.decompress(pending, _STEP)
            except zlib.error as error:
                yield _output_before_error(before, pending)
                raise Corrupt("the compressed data is corrupt", detail=str(error)) from None
            pending = inflater.unused_data if inflater.eof else inflater.unconsumed_tail
    if not inflater.eof:
        yield inflater.flush()
    if not inflater.eof:
        raise Corrupt("the compressed data ends early")


def _slices(chunks: Iterator[bytes]) -> Iterator[bytes]:
    for chunk in chunks:
        for at in range(0, len(chunk), _SLICE):
            yield chunk[at : at + _SLICE]


def _output_before_error(inflater: "zlib._Decompress", pending: bytes) -> bytes:
    """Repeats a failed step byte by byte, because zlib drops its output even if only the checksum is wrong."""
    output = bytearray()
    with suppress(zlib.error):
        for at in range(len(pending)):
            output += inflater.decompress(pending[at : at + 1])
    return bytes(output)
