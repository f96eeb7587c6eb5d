"""The kinds of value that a crawl's options take, each with its parser."""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from crawlerd.config import values
from crawlerd.site.config import Depth
from crawlerd.site.fetch.credentials import Cookie, header_problems, read_cookies

MAX_ITEMS = 1000
MAX_SECRET_CHARACTERS = 16 * 1024
NO_LIMIT = -1

_TOKEN = r"[A-Za-z0-9!#$%&'+.^_`|~-]+"
_COOKIE_VALUE = r"[\x20-\x3a\x3c-\x7e]*"


class Kind(NamedTuple):
    json_type: type
    """`list` also means a flag that may be repeated, and `bool` a flag without a value."""
    parse: Callable[[Any], object]
    """Takes the JSON value or the typed text. Raises ValueError, whose message never quotes a secret."""
    metavar: str = ""
    choices: tuple[str, ...] = ()

    @property
    def is_switch(self) -> bool:
        return self.json_type is bool


def with_scheme(url: str) -> str:
    """Reads a bare `example.org` as https."""
    has_scheme = re.match("[^/?#]*://", url)
    return url if has_scheme else f"https://{url.strip()}"


def integer(low: int, high: int) -> Kind:
    def parse(value: int | str) -> int:
        try:
            if low <= int(value) <= high:
                return int(value)
        except ValueError:
            pass
        raise ValueError(f"expected a whole number from {low} to {high}")

    return Kind(int, parse, "N")


def one_of(words: Sequence[str]) -> Kind:
    return Kind(str, values.one_of(*words), choices=tuple(words))


def time_between(shortest: str, longest: str) -> Kind:
    def parse(text: str) -> float:
        if not _seconds(shortest) <= _seconds(text) <= _seconds(longest):
            raise ValueError(f"expected a duration from {shortest} to {longest}")
        return _seconds(text)

    return Kind(str, parse, "TIME")


def _seconds(text: str) -> float:
    if re.fullmatch(r"[0-9]{1,9}(\.[0-9]+)?", text):
        return float(text)
    if re.fullmatch("[0-9]{1,5}d", text):
        return float(text[:-1]) * 24 * 3600
    return values.duration(text)


def _limit(value: int | str) -> object:
    try:
        return integer(NO_LIMIT, 2**62).parse(value)
    except ValueError:
        raise ValueError("expected a whole number, or -1 for no limit") from None


def _size(value: int | str) -> int:
    found = re.fullmatch(r"([0-9]{1,10}) ?(?:([km])i?)?b?", str(value).lower())
    size = int(found[1]) * {"k": 2**10, "m": 2**20}.get(found[2], 1) if found else 0
    if not 0 < size <= 512 * 2**20:
        raise ValueError("expected a size such as 50MB, up to 512MB")
    return size


def _depth(text: str) -> Depth | int | None:
    if text.lower() == "any":
        return None
    if re.fullmatch("[0-9]{1,9}", text):
        return int(text)
    try:
        return Depth.parse(text)
    except ValueError:
        raise ValueError("expected a number of hops, or screen, standard, deep or any") from None


def _text(text: str) -> str:
    if not text.strip():
        raise ValueError("expected text that is not empty")
    return text


def _media_type(text: str) -> str:
    if not re.fullmatch(rf"{_TOKEN}/({_TOKEN}|\*)|\*/\*", text) or len(text) > 255:
        raise ValueError("expected media types such as text/html, image/* or */*")
    return text.lower()


def _comma_lists(parse: Callable[[str], object], metavar: str) -> Kind:
    def parse_all(texts: Sequence[str]) -> list[object]:
        items = [item.strip() for text in texts for item in text.split(",")]
        if len(items) > MAX_ITEMS:
            raise ValueError(f"expected at most {MAX_ITEMS} entries")
        return [parse(item) for item in items]

    return Kind(list, parse_all, metavar)


def _header_lines(lines: Sequence[str]) -> dict[str, str]:
    headers = {}
    for line in lines:
        name, colon, value = line.partition(":")
        if not colon:
            raise ValueError("expected 'Name: value'")
        headers[name.strip()] = value.strip()
    return headers


def _check_size(secrets: Mapping[str, str]) -> None:
    if sum(len(name) + len(value) for name, value in secrets.items()) > MAX_SECRET_CHARACTERS:
        raise ValueError(f"expected at most {MAX_SECRET_CHARACTERS} characters in all")


def _remote_headers(headers: Mapping[str, str]) -> Mapping[str, str]:
    _check_size(headers)
    if problems := header_problems(headers):
        raise ValueError(problems[0])
    # robots.txt is matched against the node's user agent, so a caller may not send a different one.
    if any(name.lower().startswith(("user-agent", "proxy-")) for name in headers):
        raise ValueError("User-Agent and Proxy-* are the node's to set")
    return headers


def _cookie_pairs(pairs: Mapping[str, str]) -> list[Cookie]:
    """Returns cookies that have no domain yet."""
    _check_size(pairs)
    for number, (name, value) in enumerate(pairs.items(), 1):
        if not (re.fullmatch(_TOKEN, name) and re.fullmatch(_COOKIE_VALUE, value)):
            raise ValueError(f"cookie {number}: expected a name and one line of ASCII without a semicolon")
    return [Cookie("", False, "/", False, 0, name, value) for name, value in pairs.items()]


SWITCH = Kind(bool, lambda value: values.switch(str(value)), choices=("true", "false"))
TEXT = Kind(str, _text, "TEXT")
TIME = Kind(str, _seconds, "TIME")
TIME_LIMIT = Kind(str, lambda text: _seconds(text) or NO_LIMIT, "TIME")
LIMIT = Kind(int, _limit, "N")
DEPTH = Kind(str, _depth, "D")
HOPS = Kind(int, lambda hops: None if hops < 0 else hops)
URLS = Kind(list, lambda urls: [with_scheme(url) for url in urls], "URL")
PATTERNS = Kind(list, list, "REGEX")
SELECTOR = Kind(str, _text, "CSS")
SELECTORS = Kind(list, list, "CSS")
ANY_SELECTOR = Kind(list, lambda texts: ", ".join(map(_text, texts)), "CSS")
COLUMNS = Kind(list, list, "NAME=CSS")
SIZE = Kind(int, _size, "SIZE")
NOTIFY_URL = Kind(str, values.url, "URL")
STATUSES = _comma_lists(integer(100, 999).parse, "STATUS")
FIELDS = _comma_lists(_text, "KEY,KEY")
MEDIA_TYPES = _comma_lists(_media_type, "TYPE")
HOSTS = _comma_lists(values.host_or_range, "HOST")
HEADER_LINES = Kind(list, _header_lines, "'NAME: VALUE'")
HEADER_OBJECT = Kind(dict, _remote_headers)
COOKIE_FILE = Kind(str, read_cookies, "FILE")
COOKIE_OBJECT = Kind(dict, _cookie_pairs)

HERMES_URLS = Kind(list, list)
HERMES_LIMIT = Kind(int, int)
HERMES_DEPTH = Kind(str, Depth.parse)
HERMES_DURATION = Kind(str, lambda text: values.go_duration(text or "0"))
