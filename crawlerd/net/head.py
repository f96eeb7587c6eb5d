"""Parses the status line and headers of an HTTP/1.1 reply (RFC 9112) as leniently as browsers do. No I/O.

The standard library hands headers to its e-mail parser, which is slow and drops every header after a malformed line.
"""

import re
from collections.abc import Callable
from typing import NamedTuple

from crawlerd.net.errors import Broken

MAX_HEAD_BYTES = 256 * 1024
MAX_HEAD_LINES = 1000

# Browsers skip up to 4 stray bytes, such as a BOM or the end of a body that exceeded its Content-Length.
_STATUS_LINE = re.compile(r".{0,4}?HTTP/([0-9](?:\.[0-9])?)[ \t]+([1-9][0-9]{2})(?![0-9])", re.IGNORECASE)
# A malformed line is skipped, along with the lines that are folded under it (section 5.2).
_FIELD = re.compile(r"^([-!#$%&'*+.^_`|~0-9A-Za-z]++)[ \t]*+:(.*(?:\n[ \t].*)*)", re.MULTILINE)
_LENGTH = re.compile("[0-9]{1,18}")


class Headers:
    """A reply's header fields in the order received. A name matches in any letter case."""

    def __init__(self, fields: list[tuple[str, str]]) -> None:
        self.fields = fields
        self._values: dict[str, list[str]] = {}
        for name, value in fields:
            self._values.setdefault(name.lower(), []).append(value)

    def get(self, name: str) -> str:
        """Returns the name's values joined with commas, which is empty if the reply has none."""
        return ", ".join(self._values.get(name.lower(), ()))

    def get_all(self, name: str) -> list[str]:
        return self._values.get(name.lower(), [])

    def tokens(self, name: str) -> list[str]:
        """Returns the words of a header that is a list, in lower case."""
        return self.get(name).lower().replace(",", " ").split()


class Head(NamedTuple):
    status: int
    headers: Headers
    chunked: bool
    length: int | None
    """None if the body is chunked, or ends when the connection does."""
    keeps_alive: bool


def read_head(readline: Callable[[int], bytes], method: str) -> Head:
    """Reads the final reply's head. Interim replies, such as 103, are skipped, but count towards the limits."""
    version, status, headers = _final_head(readline)
    options = headers.tokens("Connection")
    keeps_alive = version >= "1.1" or "keep-alive" in options
    if "close" in options or status == 101:
        keeps_alive = False
    # Section 6.3: how long the body is.
    if method == "HEAD" or status in (101, 204, 304):
        return Head(status, headers, False, 0, keeps_alive)
    if headers.tokens("Transfer-Encoding")[-1:] == ["chunked"]:
        return Head(status, headers, True, None, keeps_alive)
    length = _stated_length(headers)
    return Head(status, headers, False, length, keeps_alive and length is not None)


def _stated_length(headers: Headers) -> int | None:
    lengths = {int(each) if _LENGTH.fullmatch(each) else None for each in headers.tokens("Content-Length")}
    if len(lengths) > 1:
        raise Broken("the reply states two lengths")
    return lengths.pop() if lengths else None


def _final_head(readline: Callable[[int], bytes]) -> tuple[str, int, Headers]:
    """Returns the version of HTTP, the status and the headers."""
    lines: list[bytes] = []
    status_line, bytes_left = None, MAX_HEAD_BYTES
    for _ in range(MAX_HEAD_LINES):
        line = readline(bytes_left + 1)
        bytes_left -= len(line)
        if bytes_left < 0:
            raise Broken(f"the reply's headers are longer than {MAX_HEAD_BYTES} bytes")
        if line[-1:] != b"\n":
            raise Broken("the connection broke before the reply was whole")
        if line.strip(b"\r\n"):
            if status_line:
                lines.append(line)
            elif not (status_line := _STATUS_LINE.match(_as_text(line))):
                raise Broken("the reply is not HTTP/1.1", detail=repr(line[:100]))
        elif status_line:
            if (status := int(status_line[2])) >= 200 or status == 101:
                fields = _FIELD.findall(_as_text(b"".join(lines)))
                return status_line[1], status, Headers([(name, _unfolded(value)) for name, value in fields])
            status_line, lines = None, []
    raise Broken(f"the reply's headers have more than {MAX_HEAD_LINES} lines")


def _as_text(lines: bytes) -> str:
    """RFC 9110 section 5.5: a stray CR or NUL becomes a space."""
    return lines.decode("latin-1").replace("\r", " ").replace("\0", " ")


def _unfolded(value: str) -> str:
    if "\n" not in value:
        return value.strip(" \t")
    return " ".join(filter(None, (line.strip(" \t") for line in value.split("\n"))))
