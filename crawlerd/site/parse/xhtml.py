"""Rewrites XHTML so that an HTML parser builds the tree that an XML parser would. No I/O.

Unlike an XML parser, this reads on after an error.
"""

import re

_VOID = frozenset(b"area base br col embed frame hr img input link meta param source track wbr".split())
_ATTRIBUTES = rb"""(?:[^<>"'/]++|"[^<"]*+"|'[^<']*+'|/(?!>))*+"""
_DIFFERENT = re.compile(
    rb"<!--.*?(?:-->|\Z)"
    rb"|<!\[CDATA\[(?P<text>.*?)(?:\]\]>|\Z)"
    rb"|(?P<start><(?P<name>[A-Za-z][^\s<>/]*+)%b)/>"
    rb"|<(?P<raw>script|style)(?=[\s>])%b>.*?(?:</(?P=raw)|\Z)" % (_ATTRIBUTES, _ATTRIBUTES),
    re.DOTALL,
)


def as_html(utf8: bytes) -> bytes:
    """Gives each `<name/>` its end tag, and turns CDATA sections into text."""
    written, at = bytearray(), 0
    for found in _DIFFERENT.finditer(utf8):
        written += utf8[at : found.start()] + _rewritten(found)
        at = found.end()
    return bytes(written) + utf8[at:]


def _rewritten(found: re.Match[bytes]) -> bytes:
    if found["text"] is not None:
        return found["text"].replace(b"&", b"&amp;").replace(b"<", b"&lt;")
    if found["name"] and found["name"].lower() not in _VOID:
        return b"%b></%b>" % (found["start"], found["name"])
    return found[0]
