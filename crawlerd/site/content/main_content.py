"""The options that choose a page's main content, and the result of converting it. No I/O."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple

from selectolax.lexbor import LexborHTMLParser, SelectolaxError

from crawlerd.errors import ConfigError
from crawlerd.site.model.document import Document
from crawlerd.text import printable

FORMS = ("markdown", "text")
MAX_SELECTOR_CHARACTERS = 500
MAX_DROPS = 50
MAX_COLUMNS = 100
MAX_CHARACTERS = 32_000_000
_DATA_PATH = re.compile(r"[A-Z][a-z]\w*(\.@?\w+)+")


class ContentProblem(StrEnum):
    NO_MATCH = "select matched nothing"
    CUT = "content cut short, since the page is too large or nests too deeply"
    TOO_COSTLY = "content not converted within the limits of time and memory"
    FAILED = "content could not be converted"
    EMPTY = "no text was found"
    NOT_TEXT = "no content, since it is neither text nor a document"
    SCANNED = "the document is scanned, so its pages are images"
    ENCRYPTED = "the document is encrypted"
    DAMAGED = "the document is damaged or cut short"
    TOO_LARGE = "the body is over the size cap, which --max-body raises"
    REFUSED_REQUEST = "the page's own POST was not sent, which --allow-post permits"


class Content(NamedTuple):
    text: str
    problem: ContentProblem | None = None

    @property
    def is_whole(self) -> bool:
        return self.problem in (None, ContentProblem.NO_MATCH, ContentProblem.EMPTY)


class Column(NamedTuple):
    """A selector's text, an attribute of its match, or a path into the page's structured data."""

    name: str
    selector: str = ""
    attribute: str = ""
    path: tuple[str, ...] = ()

    @classmethod
    def of(cls, typed: str) -> "Column":
        name, _, source = (each.strip() for each in typed.partition("="))
        if _DATA_PATH.fullmatch(source):
            return cls(name, path=tuple(source.split(".")))
        found = re.fullmatch(r"(.*)@([\w:-]+)", source)
        return cls(name, found[1].strip(), found[2].lower()) if found else cls(name, source)


@dataclass(frozen=True)
class ContentRule:
    form: str = "markdown"
    select: str = ""
    drop: tuple[str, ...] = ()
    rows: str = ""
    columns: tuple[str, ...] = ()
    """With any, the content is a table."""

    def _table_problems(self) -> Iterator[str]:
        columns = [Column.of(each) for each in self.columns]
        if not 0 < len(columns) <= MAX_COLUMNS or len({each.name for each in columns}) < len(columns):
            yield f"columns: expected 1 to {MAX_COLUMNS}, each with a name of its own"
        if self.select or self.drop:
            yield "columns: they take the place of select and drop"
        if self.rows:
            yield from selector_problems("rows", self.rows)
        for column in columns[:MAX_COLUMNS]:
            if not column.name or not any(column[1:]):
                yield "columns: expected NAME=CSS, NAME=CSS@ATTRIBUTE or a path such as NAME=Product.offers.price"
            elif column.selector:
                yield from selector_problems("columns", column.selector)

    def problems(self) -> Iterator[str]:
        if self.rows or self.columns:
            yield from self._table_problems()
        if self.form not in FORMS:
            yield f"content: expected one of {', '.join(FORMS)}"
        if self.select:
            yield from selector_problems("select", self.select)
        if len(self.drop) > MAX_DROPS:
            yield f"drop: expected at most {MAX_DROPS} selectors"
            return
        for selector in self.drop:
            yield from selector_problems("drop", selector)


def listed(name: str, items: Sequence[str]) -> tuple[str, ...]:
    if isinstance(items, str):
        raise ConfigError([f"{name}: expected a list, not one string"])
    return tuple(items)


def markup_of(document: Document) -> bytes:
    """Returns the markup that a page's content is read from, as UTF-8."""
    if document.rendered is not None:
        return document.rendered.encode()
    return document.body or b""


def selector_problems(name: str, selector: str) -> Iterator[str]:
    if not isinstance(selector, str) or len(selector) > MAX_SELECTOR_CHARACTERS:
        yield f"{name}: expected a CSS selector of at most {MAX_SELECTOR_CHARACTERS} characters"
    elif not _is_selector(selector):
        yield f"{name}: '{printable(selector, 100)}' is not a CSS selector"


def _is_selector(text: str) -> bool:
    if "\0" in text or not text.strip():
        return False
    try:
        # An element with no children leaves next to nothing to match, so only the syntax costs time.
        LexborHTMLParser("").create_node("p").css(text)
    except (SelectolaxError, UnicodeError):
        return False
    return True
