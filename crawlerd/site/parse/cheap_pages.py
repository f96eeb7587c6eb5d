"""Pages that need no trial, since even the parser's worst case is affordable for them. No I/O.

Looking things up costs at most the square of a page's size, which is little for a small one. Only one step
builds more than the page holds: a formatting element that is left open is copied into each later block
(HTML Standard 13.2.4.3). A page that is in any doubt is left to the trial.
"""

import re

MAX_BYTES = 96 * 1024
_MAX_COPIED_BYTES = 2_000_000
_FORMATTING = "a|b|big|code|em|font|i|nobr|s|small|strike|strong|tt|u"
_INLINE = f"span|abbr|acronym|sub|sup|kbd|var|br|img|{_FORMATTING}"
_SPACE = r"\t\n\f\r "
_REST_OF_TAG = rf"""(?:[{_SPACE}]++[\w:-]++(?:="[^"<]*+"|='[^'<]*+'|=[^{_SPACE}"'<>]++)?+)*+ ?/?>"""
_OTHER_INLINE_TAG = rf"</?(?!\1[{_SPACE}/>])(?:{_INLINE}){_REST_OF_TAG}"
_TWIN_AROUND_TEXT = rf"<\1{_REST_OF_TAG}[^<]*+</\1>"
_SOON_CLOSED = rf"{_REST_OF_TAG}[^<]*+(?:(?:{_OTHER_INLINE_TAG}|{_TWIN_AROUND_TEXT})[^<]*+){{0,16}}?</\1>"
_MAYBE_LEFT_OPEN = re.compile(rf"<(?=[abcefinstu])({_FORMATTING})(?=[{_SPACE}/>])(?!{_SOON_CLOSED})".encode())


def is_surely_cheap(markup: bytes) -> bool:
    if len(markup) > MAX_BYTES:
        return False
    if markup.count(b"<") * len(markup) <= _MAX_COPIED_BYTES:
        return True
    return not _MAYBE_LEFT_OPEN.search(markup.lower())
