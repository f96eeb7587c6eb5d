"""Parses JSON-LD, tolerating the syntax errors that templates make and search engines accept. No I/O."""

import html
import json
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import orjson

_TOKEN = re.compile(
    r"""(?P<quote>["'])(?P<string>(?:(?!(?P=quote))[^\\]|\\.)*+)(?P=quote)?"""
    r"|(?P<ignored>/\*.*?(?:\*/|\Z)|//(?:\s*+<!\[CDATA\[|[^\n]*+)|<!--|-->|<!\[CDATA\[|\]\]>|[\s;\ufeff]++)"
    r"|(?P<name>[@$A-Za-z_][\w@$]*+)(?P<colon>\s*+:)?|.",
    re.DOTALL,
)
_IN_STRING = re.compile(r"""(?P<valid>\\(?:["\\/bfnrt]|u[0-9A-Fa-f]{4}))|\\'|\\|\"""")
_STRING_REPAIRS = {"\\'": "'", "\\": "\\\\", '"': '\\"'}
_DECODER = json.JSONDecoder(strict=False, parse_constant=lambda name: None)


def values_of(text: str) -> list[Any]:
    """Returns the values in a script's text, of which there is nearly always one."""
    try:
        values = [orjson.loads(text)]
    except orjson.JSONDecodeError:
        values = list(_concatenated_values(_repaired(text if '"' in text else html.unescape(text))))
    return [value for value in values if _is_serializable(value)]


def _repaired(text: str) -> str:
    """Drops comments, wrappers and spare commas, and puts strings and names in double quotes."""
    pieces = [""]
    for token in _TOKEN.finditer(text):
        if token["ignored"] or (token[0] == "," and pieces[-1] in ("[", "{", ",")):
            continue
        if token[0] in ("]", "}") and pieces[-1] == ",":
            pieces.pop()
        if token["quote"]:
            inside = _IN_STRING.sub(
                lambda found: found["valid"] or _STRING_REPAIRS[found[0]], token["string"]
            )
            pieces.append(f'"{inside}"')
        elif token["colon"]:
            pieces.append(f'"{token["name"]}":')
        else:
            pieces.append(token[0])
    return "".join(pieces)


def _concatenated_values(text: str) -> Iterator[Any]:
    at = 0
    with suppress(ValueError, RecursionError):
        while text.startswith(("{", "["), at):
            value, at = _DECODER.raw_decode(text, at)
            yield value
            if text.startswith(",", at):
                at += 1


def _is_serializable(value: Any) -> bool:
    """True if orjson can write the value even 4 levels deep, as it may be in a reply of the API."""
    try:
        orjson.dumps([[[[value]]]])
    except orjson.JSONEncodeError:
        return False
    return True
