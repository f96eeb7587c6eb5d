"""Dates in headers. No I/O."""

from datetime import UTC, datetime, timedelta
from email.utils import parsedate_to_datetime


def http_date(value: str | None) -> datetime | None:
    """None if the header is absent or is no date (RFC 9110 section 5.6.7)."""
    try:
        moment = parsedate_to_datetime(value or "")
        return moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)
    except (ValueError, OverflowError):
        return None


def is_freshly_written(last_modified: str | None, date: str | None, now: datetime) -> bool:
    """Whether another write could still get this reply's validators (RFC 9110 section 8.8.2.2).

    That includes its ETag, which many hosts make of the file's size and its time in whole seconds.
    """
    written = http_date(last_modified)
    if written is None:
        return False
    sent = http_date(date) or now.replace(microsecond=0)
    return sent - written <= timedelta(seconds=1)
