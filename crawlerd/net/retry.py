"""The Retry-After header. No I/O."""

from datetime import UTC, datetime

from crawlerd.net.dates import http_date

LONGEST_PAUSE = 3600.0


def retry_after(header: str, now: datetime | None = None) -> float:
    """The seconds that Retry-After asks for (RFC 9110 section 10.2.3); 0 if it is absent, bad or past."""
    value = header.strip()
    if value.isascii() and value.isdigit():
        return float(value.lstrip("0")[:15] or 0)
    moment = http_date(value)
    if moment is None:
        return 0.0
    return max(0.0, (moment - (now or datetime.now(UTC))).total_seconds())
