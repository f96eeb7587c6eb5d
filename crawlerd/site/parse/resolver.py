"""Makes a page's references absolute (URL Standard, section 4.4). No I/O."""

import codecs
import re
from functools import lru_cache
from urllib.parse import quote_from_bytes

import webencodings

from crawlerd.site.formats.urls import InvalidUrl, normalize_resolved, resolve

MAX_RESOLVED_BYTES = 32 * 1024 * 1024
_OVERHEAD_BYTES = 128
_MAX_CACHED_LENGTH = 400
_CONTROLS_AND_SPACE = "".join(map(chr, range(0x21)))
_SAFE_IN_QUERY = "".join(chr(code) for code in range(0x21, 0x7F) if chr(code) not in "\"#<>'")
_WITHOUT_A_PATH = re.compile(r"(?:[^?#:/]*+:)?[\x00- ]*+(?:[?#]|\Z)")
_TABS_AND_NEWLINES = re.compile("[\t\n\r]")


def absolute(href: str, base: str) -> str:
    """Returns an empty string if the reference does not lead to a URL that can be fetched."""
    try:
        return normalize_resolved(resolve(href, base))
    except InvalidUrl:
        return ""


class Resolver:
    """Resolves one page's references, up to 32 MiB in all, since each repeats a base that may be long."""

    def __init__(self, base: str, charset: str = "utf-8") -> None:
        self.base = base
        self._folder = base[: base.partition("?")[0].rfind("/") + 1]
        self._encoding = None if charset.startswith("utf-") else webencodings.lookup(charset)
        self._bytes_left = MAX_RESOLVED_BYTES

    @property
    def is_spent(self) -> bool:
        return self._bytes_left < 0

    def __call__(self, reference: str) -> str:
        size = len(reference) + len(self.base)
        self._bytes_left -= size + _OVERHEAD_BYTES
        if self._bytes_left < 0:
            return ""
        reference = reference.partition("#")[0]
        if self._encoding and not reference.isascii():
            reference = _encode_query(self._encoding.codec_info, reference)
        # Pages in one folder repeat the same links, so most need no parsing.
        if size < _MAX_CACHED_LENGTH and (url := _in_folder(reference, self._folder)) is not None:
            return url
        return absolute(reference, self.base)


@lru_cache(maxsize=16_384)
def _in_folder(reference: str, folder: str) -> str | None:
    """Returns None if the result depends on more of the base than its folder."""
    return None if _WITHOUT_A_PATH.match(reference) else absolute(reference, folder)


def _encode_query(codec: codecs.CodecInfo, reference: str) -> str:
    path, mark, query = _TABS_AND_NEWLINES.sub("", reference.strip(_CONTROLS_AND_SPACE)).partition("?")
    return path + mark + quote_from_bytes(codec.encode(query, "crawlerd.query")[0], _SAFE_IN_QUERY)


def _as_character_references(error: UnicodeError) -> tuple[str, int]:
    assert isinstance(error, UnicodeEncodeError)
    return "".join(f"%26%23{ord(char)}%3B" for char in error.object[error.start : error.end]), error.end


codecs.register_error("crawlerd.query", _as_character_references)
