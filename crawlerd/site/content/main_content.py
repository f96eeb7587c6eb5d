"""The options that choose a page's main content, and the result of converting it. No I/O."""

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


class ContentProblem(StrEnum):
    NO_MATCH = "select matched nothing"
    CUT = "content cut short, since the page is too large or nests too deeply"
    TOO_COSTLY = "content not converted within the limits of time and memory"
    FAILED = "content could not be converted"


class Content(NamedTuple):
    text: str
    problem: ContentProblem | None = None

    @property
    def is_whole(self) -> bool:
        return self.problem in (None, ContentProblem.NO_MATCH)


@dataclass(frozen=True)
class ContentRule:
    form: str = "markdown"
    select: str = ""
    drop: tuple[str, ...] = ()

    def problems(self) -> Iterator[str]:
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
