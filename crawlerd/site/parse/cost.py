"""Which pages may be costly to parse, and how much CPU time and memory a page may take. No I/O.

The parser's searches cost at most the square of a page's size, which is little up to 96 KiB. Only one step builds
more than the page holds: a formatting element that is left open is copied into each later block (HTML Standard
13.2.4.3). So a small page is cheap if it has few tags, or if it clearly closes every formatting element.
"""

import re

_MAX_CHEAP_BYTES = 96 * 1024
_MAX_COPIED_BYTES = 2_000_000
_FORMATTING = "a|b|big|code|em|font|i|nobr|s|small|strike|strong|tt|u"
_INLINE = f"span|abbr|acronym|sub|sup|kbd|var|br|img|{_FORMATTING}"
_SPACE = r"\t\n\f\r "
_REST_OF_TAG = rf"""(?:[{_SPACE}]++[\w:-]++(?:="[^"<]*+"|='[^'<]*+'|=[^{_SPACE}"'<>]++)?+)*+ ?/?>"""
_OTHER_INLINE_TAG = rf"</?(?!\1[{_SPACE}/>])(?:{_INLINE}){_REST_OF_TAG}"
_NESTED_SAME_TAG = rf"<\1{_REST_OF_TAG}[^<]*+</\1>"
_SOON_CLOSED = rf"{_REST_OF_TAG}[^<]*+(?:(?:{_OTHER_INLINE_TAG}|{_NESTED_SAME_TAG})[^<]*+){{0,16}}?</\1>"
_MAYBE_LEFT_OPEN = re.compile(rf"<(?=[abcefinstu])({_FORMATTING})(?=[{_SPACE}/>])(?!{_SOON_CLOSED})".encode())


def may_be_costly(markup: bytes) -> bool:
    if len(markup) > _MAX_CHEAP_BYTES:
        return True
    if markup.count(b"<") * len(markup) <= _MAX_COPIED_BYTES:
        return False
    return bool(_MAYBE_LEFT_OPEN.search(markup.lower()))


def allowed_cpu_seconds(page_bytes: int) -> float:
    return 0.25 + 0.125 * page_bytes / 1_000_000


def allowed_memory_bytes(page_bytes: int) -> int:
    return min(32 * 2**20 + 64 * page_bytes, 256 * 2**20)
