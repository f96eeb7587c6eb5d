"""Parsers for single values. Each takes the raw value, and raises a ValueError that says what it expected."""

import re
from collections.abc import Callable
from ipaddress import ip_network
from pathlib import PurePosixPath
from urllib.parse import urlsplit

from crawlerd.text import is_printable

_UNITS = {"ns": 1e-9, "us": 1e-6, "µs": 1e-6, "μs": 1e-6, "ms": 1e-3, "s": 1.0, "m": 60.0, "h": 3600.0}
_DURATION_PART = re.compile(r"([0-9]+(?:\.[0-9]*)?|\.[0-9]+)(ns|us|µs|μs|ms|s|m|h)")
_LONGEST_DURATION = 2**63 / 1e9  # Go's own limit
_NUMBER = re.compile(r"[+-]?[0-9]{1,18}(\.[0-9]{1,9})?")
_BUCKET = re.compile(r"(s3|gs)://[a-z0-9][a-z0-9._-]*(/[A-Za-z0-9._=-]+)*")
_LONGEST_LOCATION = 500
# crawlPath may not lie under these paths: their routes need the API key, and crawlPath's routes do not.
_TAKEN_PATHS = ("/console/", "/v1/datasets/", "/v1/documents/", "/v1/hosts/", "/v1/runs/")


class UseDefault(Exception):
    """The value means "not set". A message, if there is one, becomes a warning."""


def go_duration(value: str) -> float:
    """Parses a duration in Go's syntax, such as `250ms` or `1h30m`, into seconds."""
    digits = value[1:] if value.startswith(("+", "-")) else value
    if digits == "0":
        return 0.0
    if not digits or len(digits) > 100 or _DURATION_PART.sub("", digits):
        raise ValueError("expected a duration such as 250ms, 5s or 1h30m")
    total = sum(float(count) * _UNITS[unit] for count, unit in _DURATION_PART.findall(digits))
    if total > _LONGEST_DURATION:
        raise ValueError("expected a duration below 292 years")
    return -total if value.startswith("-") else total


def text(value: object) -> str:
    if not isinstance(value, str) or not is_printable(value.strip()):
        raise ValueError("expected one line of text")
    return value.strip()


def duration(value: object) -> float:
    length = go_duration(text(value).lower())
    if length < 0:
        raise ValueError("expected a duration of 0 or more")
    return length


def number(low: float, high: float) -> Callable[[object], float]:
    def parse(value: object) -> float:
        raw = text(value)
        if not _NUMBER.fullmatch(raw) or not low <= float(raw) <= high:
            raise ValueError(f"expected a number from {low} to {high}")
        return float(raw)

    return parse


def whole(low: int, high: int = 2**31 - 1) -> Callable[[object], int]:
    def parse(value: object) -> int:
        parsed = number(low, high)(value)
        if not parsed.is_integer():
            raise ValueError("expected a whole number")
        return int(parsed)

    return parse


def zero_is_default(parse: Callable[[object], float]) -> Callable[[object], float]:
    """Wraps a parser so that a zero or negative number means "not set", as it does to ONIX."""

    def parse_or_default(value: object) -> float:
        raw = text(value)
        if not _NUMBER.fullmatch(raw) or float(raw) > 0:
            return parse(value)
        if float(raw) < 0:
            raise UseDefault("a negative number means the default")
        raise UseDefault

    return parse_or_default


def or_default(parse: Callable[[object], object]) -> Callable[[object], object]:
    """Wraps a parser so that a bad value gives a warning and the default, as in ONIX and hermes."""

    def parse_or_warn(value: object) -> object:
        try:
            return parse(value)
        except ValueError as error:
            raise UseDefault(f"{error}; using the default") from None

    return parse_or_warn


def switch(value: object) -> bool:
    word = text(value).lower()
    if word not in ("1", "true", "yes", "on", "0", "false", "no", "off"):
        raise ValueError("expected true or false")
    return word in ("1", "true", "yes", "on")


def exactly_true(value: object) -> bool:
    """Parses a switch that only the exact text `true` turns on, as ONIX does for its address guard."""
    if switch(value) and text(value) != "true":
        raise UseDefault("only the exact text `true` turns this on, so it stays off")
    return text(value) == "true"


def one_of(*words: str, **aliases: str) -> Callable[[object], str]:
    def parse(value: object) -> str:
        word = text(value).lower()
        if aliases.get(word, word) not in words:
            raise ValueError(f"expected one of {', '.join(words)}")
        return aliases.get(word, word)

    return parse


def list_of(parse: Callable[[object], str]) -> Callable[[object], tuple[str, ...]]:
    def parse_all(value: object) -> tuple[str, ...]:
        items = value.split(",") if isinstance(value, str) else value
        if not isinstance(items, list):
            raise ValueError("expected a list or comma-separated text")
        return tuple(dict.fromkeys(parse(item) for item in items if item is not None and text(item)))

    return parse_all


def url(value: object) -> str:
    try:
        parts = urlsplit(text(value))
        if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0:
            return text(value)
    except ValueError:
        pass
    raise ValueError("expected an absolute http or https URL")


def base_url(value: object) -> str:
    if set("?#") & set(url(value)):
        raise ValueError("expected a URL without a query or fragment")
    return url(value).rstrip("/")


def proxy_url(value: object) -> str:
    if not url(value).lower().startswith("http://"):
        raise ValueError("expected an http:// proxy URL (https targets are tunnelled through it)")
    return url(value)


def body_store(value: object) -> str:
    """Parses a bucket URL or an absolute path. The database stores the value, so it may not hold credentials."""
    raw = text(value)
    if len(raw) > _LONGEST_LOCATION:
        raise ValueError(f"expected at most {_LONGEST_LOCATION} characters")
    if not raw:
        return ""
    if raw.startswith("/"):
        return str(PurePosixPath(raw))
    bucket = raw.rstrip("/")
    if not _BUCKET.fullmatch(bucket) or {".", ".."} & set(bucket.split("/")):
        raise ValueError(
            "expected s3://bucket/prefix, gs://bucket/prefix or a folder's absolute path"
            " (a prefix may have letters, digits and . _ = - /)"
        )
    return bucket


def host_or_range(value: object) -> str:
    raw = text(value).lower()
    try:
        return str(ip_network(raw, strict=False))
    except ValueError:
        if not re.fullmatch(r"(\*?\.)?[a-z0-9_-]+(\.[a-z0-9_-]+)*\.?", raw):
            raise ValueError("expected host names, addresses or ranges such as 10.1.0.0/16") from None
        return raw.lstrip("*.").rstrip(".")


def listen_address(value: object) -> str:
    _, colon, port = text(value).rpartition(":")
    if not colon or not re.fullmatch("[0-9]{1,5}", port) or int(port) > 65535:
        raise ValueError("expected host:port, such as 127.0.0.1:8080 or :8080")
    return text(value)


def path_prefix(value: object) -> str:
    if not re.fullmatch(r"[A-Za-z0-9._~/-]+", text(value)):
        raise ValueError("expected a path such as /crawl/")
    parts = [part for part in text(value).split("/") if part]
    if {".", ".."} & set(parts):
        raise ValueError("expected a path without . or .. in it")
    prefix = "/" + "".join(f"{part}/" for part in parts)
    if prefix == "/v1/" or prefix.startswith(_TAKEN_PATHS):
        raise ValueError(f"expected a path other than /v1/, and outside {', '.join(_TAKEN_PATHS)}")
    return prefix


def named_keys(value: object) -> tuple[str, ...]:
    keys = list_of(text)(value.replace("\n", ",") if isinstance(value, str) else value)
    if not all(re.fullmatch(r"[\w.-]{1,50}:(read|crawl|operate):\S{16,}", each) for each in keys):
        raise ValueError(
            "expected NAME:ROLE:KEY, with the role read, crawl or operate and a key of 16 characters or more"
        )
    if any(len({each.split(":", 2)[part] for each in keys}) < len(keys) for part in (0, 2)):
        raise ValueError("expected each name and each key only once")
    return keys
