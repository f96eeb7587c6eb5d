"""Content types and HTTP statuses. No I/O."""

import re

DEFAULT_CONTENT_TYPES = (
    *("text/html", "application/xhtml+xml", "text/plain", "application/json", "application/ld+json"),
    *("text/xml", "application/xml", "application/rss+xml", "application/pdf"),
)
_MEDIA_TYPE = re.compile(r"\s*([a-z0-9!#$&^_.+-]{1,60}/[a-z0-9!#$&^_.+-]{1,120})")
_CHARSET = re.compile(r""";\s*charset\s*=\s*["']?([^\s;,"']+)""")
_STATUS_TEXTS = {0: "no response", 304: "not modified", 400: "bad request", 429: "rate limited"}
_STATUS_TEXTS |= {401: "forbidden", 403: "forbidden", 404: "gone", 410: "gone"}
_CLASS_TEXTS = {2: "ok", 3: "redirect not followed", 5: "server error"}


def parse_content_type(header: str) -> tuple[str, str]:
    """The media type and the charset, in lower case; either may be empty."""
    media_type, charset = _MEDIA_TYPE.match(header.lower()), _CHARSET.search(header.lower())
    return media_type[1] if media_type else "", charset[1] if charset else ""


def is_html(content_type: str) -> bool:
    return parse_content_type(content_type)[0] in ("text/html", "application/xhtml+xml")


def is_xml(content_type: str) -> bool:
    xml = ("text/xml", "application/xml", "application/rss+xml", "application/atom+xml")
    return parse_content_type(content_type)[0] in xml


def is_text(media_type: str) -> bool:
    return media_type.startswith("text/") or media_type.endswith(("/json", "+json", "/xml", "+xml"))


def is_retryable_status(status: int) -> bool:
    return status in (408, 425, 429) or 500 <= status <= 599


def status_text(status: int) -> str:
    return _STATUS_TEXTS.get(status) or _CLASS_TEXTS.get(status // 100, "unexpected status")
