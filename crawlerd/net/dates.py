"""Parses and compares the dates in HTTP headers. No I/O."""

from datetime import UTC, datetime, timedelta
from email.utils import parsedate_to_datetime


def http_date(value: str) -> datetime | None:
    """Parses a date header, or returns None if it is absent or malformed (RFC 9110 section 5.6.7)."""
    if not value:
        return None
    try:
        moment = parsedate_to_datetime(value)
        return moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)
    except (ValueError, OverflowError):
        return None


def is_freshly_written(last_modified: str, date: str, now: datetime) -> bool:
    """Whether the file changed within a second of this reply (RFC 9110 section 8.8.2.2).

    If so, a second change could leave Last-Modified the same. The ETag could stay the same too, because many
    hosts build it from the file's size and its time in whole seconds.
    """
    written = http_date(last_modified)
    if written is None:
        return False
    sent = http_date(date) or now.replace(microsecond=0)
    return sent - written <= timedelta(seconds=1)
