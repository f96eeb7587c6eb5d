"""PDF and Office files as Markdown or text. The cost has no bound, so run it in a helper process."""

import re
from collections import Counter
from typing import Literal

import office_oxide
import pdf_inspector
import pypdfium2

from crawlerd.site.content.main_content import MAX_CHARACTERS, Content, ContentProblem
from crawlerd.site.formats.media import OfficeKind

_WORD = re.compile(r"\w+")
_SHARE_OF_WORDS = 0.99
_ENCRYPTED_OFFICE = "EncryptedPackage".encode("utf-16-le")


def convert(raw: bytes, kind: OfficeKind | Literal["pdf"], form: str) -> Content:
    content = _pdf(raw, form) if kind == "pdf" else _office(raw, kind, form)
    return (
        Content(content.text[:MAX_CHARACTERS], ContentProblem.CUT)
        if len(content.text) > MAX_CHARACTERS
        else content
    )


def _office(raw: bytes, kind: OfficeKind, form: str) -> Content:
    try:
        document = office_oxide.Document.from_bytes(raw, kind)
        return Content(document.to_markdown() if form == "markdown" else document.plain_text())
    except office_oxide.OfficeOxideError:
        return Content("", ContentProblem.ENCRYPTED if _ENCRYPTED_OFFICE in raw else ContentProblem.DAMAGED)


def _pdf(raw: bytes, form: str) -> Content:
    try:
        with pypdfium2.PdfDocument(raw) as document:
            # PDFium writes U+FFFE for a hyphen that only breaks a word at the end of a line.
            texts = [
                page.get_textpage().get_text_range().replace("\r\n", "\n").replace("\ufffe", "")
                for page in document
            ]
            scans = sum(
                not text.strip() and _has_image(page) for text, page in zip(texts, document, strict=True)
            )
    except pypdfium2.PdfiumError as error:
        return Content("", ContentProblem.ENCRYPTED if "password" in str(error) else ContentProblem.DAMAGED)
    if form == "markdown":
        texts = _as_markdown(raw, texts)
    problem = ContentProblem.SCANNED if scans * 2 >= max(1, len(texts)) else None
    if b"%%EOF" not in raw[-2048:]:
        problem = ContentProblem.DAMAGED
    return Content("\n\n".join(filter(None, map(str.strip, texts))), problem)


def _has_image(page: pypdfium2.PdfPage) -> bool:
    return any(page.get_objects(filter=[pypdfium2.raw.FPDF_PAGEOBJ_IMAGE]))


def _as_markdown(raw: bytes, texts: list[str]) -> list[str]:
    """Takes a page's Markdown only if it has the words of its plain text, since the converter loses some."""
    try:
        converted = {
            page.page: page.markdown for page in pdf_inspector.extract_pages_markdown_bytes(raw).pages
        }
    except ValueError:
        converted = {}
    pages = []
    for number, text in enumerate(texts):
        words, markdown = Counter(_WORD.findall(text)), converted.get(number, "")
        has_the_words = (words & Counter(_WORD.findall(markdown))).total() >= _SHARE_OF_WORDS * words.total()
        pages.append(
            markdown if has_the_words else re.sub(r"[*`\\]|<(?=[A-Za-z/!?])|\](?=[(:])", r"\\\g<0>", text)
        )
    return pages
