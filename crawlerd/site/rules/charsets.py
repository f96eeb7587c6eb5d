"""Which encoding a page is in, after the WHATWG HTML Standard, section 13.2.3. No I/O."""

import codecs
import re

import webencodings

PRESCAN_BYTES = 2048
_BOMS = {codecs.BOM_UTF8: "utf-8", codecs.BOM_UTF16_LE: "utf-16le", codecs.BOM_UTF16_BE: "utf-16be"}
_MARKUP = re.compile(rb"<!(?=--).*?(?:-->|\Z)|<(meta)(?=[\s/])|(</?[a-z][^\s>]*)|<[!/?][^>]*", re.DOTALL)
_ATTRIBUTE = re.compile(rb"""[\s/]*+([^>][^\s/>=]*+)(?:\s*+=\s*+(?:"([^"]*+)"?|'([^']*+)'?|([^\s>]*+)))?""")
_IN_CONTENT = re.compile(rb"""charset\s*=\s*(?:"([^"]*)"|'([^']*)'|([^\s;"'][^\s;]*)|)""")
_XML_DECLARATION = re.compile(rb"""<\?xml[^>]{1,100}encoding=["']([\w.-]+)""")
# The labels mean what browsers take them to mean, which is more than Python's codecs of those names cover.
_WIDER = {"gbk": "gb18030", "shift_jis": "cp932", "euc-kr": "cp949", "big5": "big5hkscs"}
_WINDOWS_1252 = "".join(bytes([byte]).decode("cp1252", "ignore") or chr(byte) for byte in range(256))


def _named(label: str) -> str | None:
    encoding = webencodings.lookup(label)
    return encoding.name if encoding and encoding.name != "replacement" else None


def declared_in_markup(start: bytes) -> str | None:
    """The prescan for a `<meta>` that names an encoding."""
    text, at = start.lower(), 0
    while markup := _MARKUP.search(text, at):
        at, attributes = markup.end(), dict[bytes, bytes]()
        while (
            (markup[1] or markup[2])
            and (found := _ATTRIBUTE.match(text, at))
            and found[1].strip(b" \t\r\n\f/")
        ):
            attributes.setdefault(found[1], found[2] or found[3] or found[4] or b"")
            at = found.end()
        label = attributes.get(b"charset")
        if label is None and attributes.get(b"http-equiv") == b"content-type":
            in_content = _IN_CONTENT.search(attributes.get(b"content", b""))
            label = b"".join(in_content.groups(b"")) if in_content else None
        if markup[1] and label and at < len(text) and (name := _named(label.decode("latin-1"))):
            return {"utf-16le": "utf-8", "utf-16be": "utf-8", "x-user-defined": "windows-1252"}.get(
                name, name
            )
    return None


def detect(raw: bytes, header_charset: str, *, is_html: bool) -> str:
    """A BOM, then the header, then the markup, then UTF-8 if that is valid, else windows-1252."""
    declared = next((name for bom, name in _BOMS.items() if raw.startswith(bom)), None) or _named(
        header_charset
    )
    if not declared and is_html:
        declared = declared_in_markup(raw[:PRESCAN_BYTES])
    if not declared and (xml := _XML_DECLARATION.match(raw)) and not xml[1].lower().startswith(b"utf-16"):
        declared = _named(xml[1].decode())
    if declared:
        return declared
    try:
        codecs.utf_8_decode(raw, "strict", False)  # a truncated body may end inside a character
    except UnicodeDecodeError:
        return "windows-1252"
    return "utf-8"


def to_utf8(raw: bytes, charset: str) -> bytes:
    raw = next(
        (raw[len(bom) :] for bom, name in _BOMS.items() if name == charset and raw.startswith(bom)), raw
    )
    if charset == "utf-8" and _is_utf8(raw):
        return raw
    if charset == "windows-1252":
        return codecs.charmap_decode(raw, "strict", _WINDOWS_1252)[0].encode()
    codec = codecs.lookup(_WIDER[charset]) if charset in _WIDER else webencodings.lookup(charset).codec_info
    return codec.decode(raw, "replace")[0].encode("utf-8", "replace")


def _is_utf8(raw: bytes) -> bool:
    try:
        return raw.isascii() or bool(raw.decode())
    except UnicodeDecodeError:
        return False
