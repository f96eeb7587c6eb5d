"""Makes untrusted text safe to print and store, and parses and formats times."""

import re
from collections.abc import Collection
from datetime import UTC, datetime

# Controls, line separators, bidirectional overrides and lone surrogates.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_USERINFO = re.compile(r"(?<=://)[^/?#\s]*@")


def printable(text: str, limit: int = 2000) -> str:
    """Cuts text to `limit` characters and escapes control characters, for terminals, logs and Postgres."""
    shown = _UNPRINTABLE.sub(lambda found: found[0].encode("unicode_escape").decode(), text[:limit])
    return shown + "…" if len(text) > limit else shown


def is_printable(text: str) -> bool:
    return not _UNPRINTABLE.search(text)


def without_credentials(text: str) -> str:
    return _USERINFO.sub("", text)


def parse_time(value: object) -> datetime | None:
    """Parses an RFC 3339 time, or returns None. A time without an offset is UTC."""
    try:
        moment = datetime.fromisoformat(str(value).strip().upper())
    except ValueError:
        return None
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)


def format_time(moment: datetime, *, fraction: bool = False) -> str:
    precision = "auto" if fraction else "seconds"
    return moment.astimezone(UTC).isoformat(timespec=precision).removesuffix("+00:00") + "Z"


def some_of(names: Collection[str], limit: int = 3) -> str:
    """The first few names in order, and how many more there are."""
    shown = ", ".join(sorted(names)[:limit])
    return f"{shown} and {len(names) - limit} more" if len(names) > limit else shown
