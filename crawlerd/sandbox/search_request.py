"""A buyer's search request, as Discovr checks and rewrites it."""

import re
from datetime import datetime
from typing import NamedTuple
from urllib.parse import parse_qs

import orjson

from crawlerd.sandbox.buyer import SearchFailed
from crawlerd.sandbox.row import Json, member
from crawlerd.sandbox.server import Request

_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", re.I)
_RFC_3339 = re.compile(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(\.\d+)?(Z|[+-]\d\d:\d\d)", re.I)
_SINGLE_QUOTED = re.compile(r"'([^']*)'")
_WORD_WITH_COLON = re.compile(r"""(?<!["'\w])([A-Za-z_]\w*:\w+)""", re.A)


class SearchRequest(NamedTuple):
    context: Json
    path: str
    """The jsonpath expression, after `rewrite`."""
    active: bool
    valid: bool
    text: str = ""


def read(request: Request) -> SearchRequest:
    """Raises SearchFailed for what Discovr refuses."""
    _require(bool(request.body), "the body is absent")
    try:
        body = orjson.loads(request.body)
    except orjson.JSONDecodeError:
        raise SearchFailed(400, "the body is not JSON", "SCH_INVALID_JSON") from None
    _require(isinstance(body, dict), "the body is no object")
    context = member(body, "context")
    _check_context(context)
    message, flags = member(body, "message"), (_parameter(request, "active"), _parameter(request, "validity"))
    text = member(message, "intent").get("textSearch")
    if text and isinstance(text, str) and message == {"intent": {"textSearch": text}}:
        return SearchRequest(context, "", *flags, text)
    return SearchRequest(context, rewrite(_expression(message)), *flags)


def rewrite(expression: str) -> str:
    """Double-quotes 'strings' and words with a colon, as Discovr does, even inside a string literal."""
    return _WORD_WITH_COLON.sub(r'"\1"', _SINGLE_QUOTED.sub(r'"\1"', expression))


def read_time(value: object) -> datetime | None:
    """Parses an RFC 3339 date with time and offset, and returns None for anything else."""
    if not isinstance(value, str) or not _RFC_3339.fullmatch(value):
        return None
    try:
        return datetime.fromisoformat(value.upper())
    except ValueError:
        return None


def _require(condition: bool, cause: str) -> None:
    if not condition:
        raise SearchFailed(400, cause)


def _check_context(context: Json) -> None:
    for key in ("messageId", "transactionId"):
        _require(bool(_UUID.fullmatch(str(context.get(key)))), f"{key} is no UUID")
    for key, constant in (("action", "discover"), ("version", "2.0.0")):
        _require(context.get(key, constant) == constant, f"{key} is not {constant}")
    if "timestamp" in context:
        _require(read_time(context["timestamp"]) is not None, "timestamp is not RFC 3339")
    _require(isinstance(context.get("networkId", ""), str), "networkId is not one string")


def _expression(message: Json) -> str:
    _require(message.keys() == {"intent"}, "message must hold intent and nothing else")
    intent = member(message, "intent")
    _require(
        intent.keys() == {"filters"},
        "intent must hold filters or textSearch; the sandbox serves no other search",
    )
    filters = member(intent, "filters")
    _require(filters.get("type") == "jsonpath", "the type of filters is not jsonpath")
    expression = filters.get("expression")
    _require(isinstance(expression, str) and expression.startswith("$"), "the expression must start with $")
    return str(expression)


def _parameter(request: Request, name: str) -> bool:
    given = parse_qs(request.target.partition("?")[2], keep_blank_values=True).get(name, ["true"])[0]
    _require(given.lower() in ("true", "false"), f"{name} is no boolean")
    return given.lower() == "true"
