"""JSON in and out, with every value kept as the publisher wrote it."""

import codecs
import json
import re
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import orjson
import webencodings

from crawlerd.catalog.formats.faults import Fault

Json = dict[str, Any]

MAX_DEPTH = 254
"""Where orjson's encoder stops."""

_DIGITS_AS_ZERO = bytes.maketrans(b"123456789", b"0" * 9)
_LONG_INTEGER = re.compile(rb"[:,\[\s-]0{19}")
_NEGATIVE_ZERO = re.compile(rb"-0[,\]}\s]")
_CONTAINERS_ALWAYS_ALLOWED = 1_000_000


@dataclass(frozen=True)
class Literal:
    """An integer that orjson would change: `-0`, or one beyond 64 bits."""

    text: str


def parse(raw: bytes, *, tolerant: bool = False) -> Any:
    """With `tolerant`, a value that cannot be written back spoils only the object that holds it."""
    raw = _as_utf8(raw)
    _check_containers(raw)
    try:
        value = orjson.loads(raw)
    except orjson.JSONDecodeError as error:
        if "memory" in error.msg.lower():
            raise MemoryError from None
        if "depth" in error.msg or "recursion" in error.msg:
            raise _too_deep() from None
        if tolerant:
            with suppress(ValueError, RecursionError):
                return _parse_exactly(raw)
        message = f"not JSON: {error.msg} (line {error.lineno}, column {error.colno})"
        raise Fault("not_json", message) from None
    if _NEGATIVE_ZERO.search(raw) or _has_long_integer(raw):
        dump(value)  # refuses what is too deep for the recursive parser
        del value
        return _parse_exactly(raw)
    return value


def _as_utf8(raw: bytes) -> bytes:
    """Takes a file as editors save it. UTF-8 is not decoded here, so the parser still refuses a bad byte in it."""
    if not raw.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return raw.removeprefix(codecs.BOM_UTF8)
    text: str = webencodings.decode(raw, "utf-8")[0]
    return text.removeprefix("\ufeff").encode()


def _check_containers(raw: bytes) -> None:
    """Refuses a flood of arrays and objects unparsed: an empty one takes 2 bytes to write and 64 to hold."""
    allowed = max(_CONTAINERS_ALWAYS_ALLOWED, len(raw) // 20)
    if len(raw) > allowed and raw.count(b"{") + raw.count(b"[") > allowed:
        raise Fault("too_large", f"the file has more than {allowed} arrays and objects")


def dump(value: object, option: int = 0) -> bytes:
    try:
        return orjson.dumps(value, _verbatim, option | orjson.OPT_PASSTHROUGH_DATACLASS)
    except orjson.JSONEncodeError as error:
        if isinstance(error.__cause__, MemoryError):
            raise MemoryError from None
        if "Recursion" in str(error):
            raise _too_deep() from None
        raise Fault("not_json", "a string is not valid Unicode") from None


def _has_long_integer(raw: bytes) -> bool:
    digits = raw.translate(_DIGITS_AS_ZERO)
    return b"0" * 19 in digits and bool(_LONG_INTEGER.search(digits))


def _parse_exactly(raw: bytes) -> Any:
    return json.loads(raw.decode("utf-8", "replace"), parse_int=_integer)


def _integer(text: str) -> int | Literal:
    if text != "-0" and len(text) <= 20 and -(2**63) <= int(text) < 2**64:
        return int(text)
    return Literal(text)


def _verbatim(value: Literal) -> orjson.Fragment:
    return orjson.Fragment(value.text)


def _too_deep() -> Fault:
    return Fault("too_deep", f"the JSON nests deeper than {MAX_DEPTH} levels")
