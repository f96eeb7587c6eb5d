"""The two canonical forms that publishers sign under the name "JCS".

The reference form is what Go's encoding/json writes. It differs from RFC 8785 in escaping `& < >` and
U+2028/9, in sorting keys by UTF-8 instead of UTF-16, and in keeping the sign of zero.
"""

import math
import re
from collections.abc import Iterator

import orjson

from crawlerd.catalog.formats import jsonio
from crawlerd.catalog.formats.faults import Fault

_POINT_ZERO = re.compile(rb"\.0(?=[,}\]])")
_GO_ESCAPES = [(char.encode(), b"\\u%04x" % ord(char)) for char in "&<>\u2028\u2029"]


def reference_form(value: object) -> bytes:
    return _escape_as_go(_encode(value, as_go=True))


def rfc8785_form(value: object) -> bytes:
    return _encode(value, as_go=False)


def signing_inputs(value: object) -> Iterator[bytes]:
    """Serialisations that a signature may cover, the cheapest first and each only once.

    Each one parses back to `value`, so a signature over any of them proves it.
    """
    tried = []
    for text in _serialisations(value):
        if text not in tried:
            tried.append(text)
            yield text


def _serialisations(value: object) -> Iterator[bytes]:
    """The quick two are the canonical forms of nearly all real content. Rare numbers and keys need the exact two."""
    quick = _without_point_zero(jsonio.dump(value, orjson.OPT_SORT_KEYS))
    yield _escape_as_go(quick)
    yield quick
    yield reference_form(value)
    yield rfc8785_form(value)


def _escape_as_go(text: bytes) -> bytes:
    for char, escape in _GO_ESCAPES:
        if char[:1] in text:  # a search for one byte is many times quicker
            text = text.replace(char, escape)
    return text


def _without_point_zero(text: bytes) -> bytes:
    """`25.0` becomes `25`. Strings must stay as they are, or a signature would prove another value."""
    escaped = b"\\" in text
    if escaped:  # control bytes never stand in JSON text, so they can stand in for escapes
        text = text.replace(b"\\\\", b"\0").replace(b'\\"', b"\1")
    parts, quotes = _POINT_ZERO.split(text), 0
    for position in range(len(parts) - 1):
        quotes += parts[position].count(b'"')
        if quotes % 2:
            parts[position] += b".0"
    text = b"".join(parts)
    return text.replace(b"\1", b'\\"').replace(b"\0", b"\\\\") if escaped else text


def _encode(value: object, *, as_go: bool) -> bytes:
    if isinstance(value, dict):
        keys = sorted(value) if as_go else sorted(value, key=lambda key: key.encode("utf-16-be"))
        return b"{%s}" % b",".join([orjson.dumps(k) + b":" + _encode(value[k], as_go=as_go) for k in keys])
    if isinstance(value, list):
        return b"[%s]" % b",".join([_encode(item, as_go=as_go) for item in value])
    if isinstance(value, jsonio.Literal):
        value = float(value.text)
    if isinstance(value, int | float) and not isinstance(value, bool):
        return _number(float(value), signed_zero=as_go).encode()
    return orjson.dumps(value)


def _number(value: float, *, signed_zero: bool) -> str:
    """ECMAScript's Number::toString, which RFC 8785 section 3.2.2.3 adopts."""
    if not math.isfinite(value):
        raise Fault("not_json", "a number is too large for JSON")
    sign = "-" if math.copysign(1, value) < 0 else ""
    if value == 0:
        return f"{sign}0" if signed_zero else "0"
    mantissa, _, exponent = repr(abs(value)).partition("e")
    whole, _, fraction = mantissa.partition(".")
    digits = (whole + fraction).lstrip("0")
    point = len(digits) - len(fraction) + int(exponent or 0)
    digits = digits.rstrip("0")
    if len(digits) <= point <= 21:
        return sign + digits.ljust(point, "0")
    if 0 < point <= 21:
        return f"{sign}{digits[:point]}.{digits[point:]}"
    if -6 < point <= 0:
        return f"{sign}0.{'0' * -point}{digits}"
    if len(digits) == 1:
        return f"{sign}{digits}e{point - 1:+d}"
    return f"{sign}{digits[0]}.{digits[1:]}e{point - 1:+d}"
