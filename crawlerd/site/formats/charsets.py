"""Finds a page's encoding by the WHATWG HTML Standard, section 13.2.3. No I/O."""

import codecs
import re

import webencodings

PRESCAN_BYTES = 2048
MAX_SCAN_BYTES = 1024 * 1024
_REST_OF_TAG = rb"""(?:[^>=]++|=\s*+(?:"[^"]*+"?|'[^']*+'?)?)*+>?"""
# This pattern follows the HTML tokenizer, which unlike the prescan knows that scripts and titles hold only text.
_TOKEN = re.compile(
    rb"<!(?=--).*?(?:-->|\Z)|<(?P<raw>script|style|title|textarea|xmp|iframe|noembed|noframes)(?=[\s/>])"
    rb".*?(?:</(?P=raw)|\Z)|(?P<meta><meta[\s/]%b)|</?[a-z]%b" % (_REST_OF_TAG, _REST_OF_TAG),
    re.DOTALL | re.IGNORECASE,
)
_MARKUP = re.compile(rb"<!(?=--).*?(?:-->|\Z)|<(meta)(?=[\s/])|(</?[a-z][^\s>]*)|<[!/?][^>]*", re.DOTALL)
_ATTRIBUTE = re.compile(rb"""[\s/]*+([^>][^\s/>=]*+)(?:\s*+=\s*+(?:"([^"]*+)"?|'([^']*+)'?|([^\s>]*+)))?""")
_IN_CONTENT = re.compile(rb"""charset\s*=\s*(?:"([^"]*)"|'([^']*)'|([^\s;"'][^\s;]*)|)""")
_XML_DECLARATION = re.compile(rb"""<\?xml[^>]{1,100}encoding=["']([\w.-]+)""")
_META_OVERRIDES = {"utf-16le": "utf-8", "utf-16be": "utf-8", "x-user-defined": "windows-1252"}
# Browsers decode more bytes as gbk and windows-1252 than Python's codecs of those names do.
_WINDOWS_1252 = "".join(bytes([byte]).decode("cp1252", "ignore") or chr(byte) for byte in range(256))
_BROWSER_CODECS = {
    "gbk": codecs.lookup("gb18030"),
    "windows-1252": codecs.CodecInfo(
        codecs.lookup("cp1252").encode,
        lambda raw, errors="": codecs.charmap_decode(raw, errors, _WINDOWS_1252),
    ),
}


def _encoding_for_label(label: str) -> str | None:
    encoding = webencodings.lookup(label)
    return encoding.name if encoding and encoding.name != "replacement" else None


def declared_in_markup(start: bytes) -> str | None:
    """Returns the encoding that a `<meta>` names, by the standard's prescan."""
    text, at = start.lower(), 0
    while markup := _MARKUP.search(text, at):
        at = markup.end()
        is_meta, is_other_tag = markup[1], markup[2]
        if not is_meta and not is_other_tag:
            continue
        attributes, at = _attributes(text, at)
        is_closed = at < len(text)
        if is_meta and is_closed and (name := _encoding_for_label(_label_in(attributes).decode("latin-1"))):
            return _META_OVERRIDES.get(name, name)
    return None


def _attributes(text: bytes, at: int) -> tuple[dict[bytes, bytes], int]:
    """Returns the attributes of the tag whose name ends at `at`, and where they end."""
    attributes: dict[bytes, bytes] = {}
    while (found := _ATTRIBUTE.match(text, at)) and found[1].strip(b" \t\r\n\f/"):
        attributes.setdefault(found[1], found[2] or found[3] or found[4] or b"")
        at = found.end()
    return attributes, at


def _label_in(meta: dict[bytes, bytes]) -> bytes:
    if b"charset" in meta:
        return meta[b"charset"]
    if meta.get(b"http-equiv") != b"content-type":
        return b""
    in_content = _IN_CONTENT.search(meta.get(b"content", b""))
    return b"".join(in_content.groups(b"")) if in_content else b""


def declared(raw: bytes, header_charset: str, *, is_html: bool) -> str | None:
    """Returns the encoding that a BOM names, or else the header, a `<meta>` or an XML declaration."""
    by_bom = webencodings.decode(raw[:3], "windows-1252")[1].name
    if by_bom != "windows-1252":
        return str(by_bom)
    if name := _encoding_for_label(header_charset):
        return name
    if is_html and (name := _declared_by_element(raw) or declared_in_markup(raw[:PRESCAN_BYTES])):
        return name
    xml = _XML_DECLARATION.match(raw)
    return _encoding_for_label(xml[1].decode()) if xml and not xml[1].lower().startswith(b"utf-16") else None


def _declared_by_element(raw: bytes) -> str | None:
    """Section 13.2.3.4: the first `<meta>` that the parser meets changes the encoding, however late it comes."""
    end = raw[:MAX_SCAN_BYTES].lower().rfind(b"charset")
    for token in _TOKEN.finditer(raw, 0, MAX_SCAN_BYTES):
        if token.start() > end:
            break
        if token["meta"] and (name := declared_in_markup(token["meta"])):
            return name
    return None


def detect(raw: bytes, header_charset: str, *, is_html: bool) -> str:
    """Returns the declared encoding, or else UTF-8 if that is valid, or else windows-1252."""
    if name := declared(raw, header_charset, is_html=is_html):
        return name
    try:
        codecs.utf_8_decode(raw, "strict", False)  # a truncated body may end inside a character
    except UnicodeDecodeError:
        return "windows-1252"
    return "utf-8"


def to_text(raw: bytes, charset: str) -> str:
    encoding = (
        webencodings.Encoding(charset, _BROWSER_CODECS[charset]) if charset in _BROWSER_CODECS else charset
    )
    return str(webencodings.decode(raw, encoding)[0])


def to_utf8(raw: bytes, charset: str) -> bytes:
    if charset == "utf-8" and _is_utf8(raw):
        return raw.removeprefix(codecs.BOM_UTF8)
    return to_text(raw, charset).encode("utf-8", "replace")


def _is_utf8(raw: bytes) -> bool:
    try:
        return raw.isascii() or bool(raw.decode())
    except UnicodeDecodeError:
        return False
