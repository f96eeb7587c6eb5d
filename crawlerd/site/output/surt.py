"""The key under which Wayback tools look a URL up: its Sort-friendly URI Reordering Transform. No I/O."""

import re
import string
from urllib.parse import quote_from_bytes, unquote_to_bytes, urlsplit

_UNESCAPED = string.punctuation.replace("#", "").replace("%", "")
_MAX_ESCAPINGS = 10
_SESSION_ID = re.compile(
    r"(?:(?:jsessionid|phpsessid|sid)=[0-9a-z]{32}|aspsessionid[a-z]{8}=[a-z]{24}|cfid=[^&]+&cftoken=[^&]+)(?:&|$)"
)


def surt(url: str) -> str:
    """Returns `org,example)/a?x=1&y=2` for `https://www.example.org/A/?y=2&x=1`."""
    parts = urlsplit(url)
    host = re.sub(r"^www[0-9]*\.", "", (parts.hostname or "").strip("."))
    site = ",".join(reversed(host.split(".")))
    if parts.port:
        site += f":{parts.port}"
    path = "/".join(filter(None, _escaped_once(parts.path).split("/")))
    arguments = _SESSION_ID.sub("", _escaped_once(parts.query)).split("&")
    query = "&".join(sorted(arguments, key=lambda each: each.split("=", 1)))
    return f"{site})/{path}?{query}" if query else f"{site})/{path}"


def _escaped_once(text: str) -> str:
    data = text.encode()
    for _ in range(_MAX_ESCAPINGS):
        data = unquote_to_bytes(data)
    return quote_from_bytes(data, _UNESCAPED).lower()
