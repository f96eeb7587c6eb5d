"""Parses a page as a browser does, in time and memory that are in proportion to its size.

The parser cannot be interrupted, and no count of tags predicts its cost. So a page that may be costly is
parsed and read in a helper process, under limits.
"""

import logging
from collections.abc import Callable
from functools import partial
from typing import NamedTuple, TypeVar

from selectolax.lexbor import LexborDocumentOptions, LexborHTMLParser

from crawlerd.site.formats.media import parse_content_type
from crawlerd.site.helper_process import CallFailed, HelperPool, Limits, cpu_limit
from crawlerd.site.parse import cost, xhtml

_log = logging.getLogger(__name__)
_helpers = HelperPool(3)
_SECONDS_TO_USE = 5.0
_BYTES_TO_USE = 32 * 2**20

T = TypeVar("T")


class ParsedPage(NamedTuple):
    tree: LexborHTMLParser
    is_cut: bool
    """The whole page would have exceeded the limits, so the tree holds only its start."""


def read(utf8: bytes, content_type: str, use: Callable[[ParsedPage], T], *, always_apart: bool = False) -> T:
    """Parses a page once and returns what `use` makes of it. `use` and its result must be picklable.

    A page that may be costly is parsed and used in a helper process, as is any page with `always_apart`.
    """
    markup = as_html(utf8, content_type)
    if not always_apart and not cost.may_be_costly(markup):
        return use(ParsedPage(_build_tree(markup, scripting=False), is_cut=False))
    limits = Limits(_SECONDS_TO_USE, cost.allowed_memory_bytes(len(markup)) + _BYTES_TO_USE)
    try:
        return _helpers.run(partial(parse_and_use, markup, use), limits)
    except (CallFailed, OSError):
        if always_apart and fitting_start(markup) == markup:
            raise
    return use(parse(utf8, content_type))


def parse(utf8: bytes, content_type: str, *, scripting: bool = False) -> ParsedPage:
    """Parses as much of the page as fits the limits. With `scripting`, what `<noscript>` holds is only text.

    The tree may be as deep as the page is long: do not recurse on it, or read the subtree of every node.
    """
    markup = fitting_start(whole := as_html(utf8, content_type), scripting=scripting)
    return ParsedPage(_build_tree(markup, scripting), len(markup) < len(whole))


def as_html(utf8: bytes, content_type: str) -> bytes:
    return xhtml.as_html(utf8) if parse_content_type(content_type)[0] == "application/xhtml+xml" else utf8


def fitting_start(markup: bytes, *, scripting: bool = False) -> bytes:
    """Halves the page until it parses within the limits."""
    while cost.may_be_costly(markup) and not _parses_within_limits(markup, scripting):
        markup = markup[: len(markup) // 2].decode("utf-8", "ignore").encode()
    return markup


def parse_and_use(
    markup: bytes, use: Callable[[ParsedPage], T], *, scripting: bool = False, is_cut: bool = False
) -> T:
    """Call it only in a helper process."""
    with cpu_limit(cost.allowed_cpu_seconds(len(markup))):
        tree = _build_tree(markup, scripting)
    # The parser may ignore a failed allocation. If memory ran out, this allocation raises MemoryError.
    bytes(2 * len(markup) + 65536)
    return use(ParsedPage(tree, is_cut))


def _build_tree(markup: bytes, scripting: bool) -> LexborHTMLParser:
    return LexborHTMLParser(markup, options=LexborDocumentOptions.WO_EVENTS, scripting=scripting)


def _parses_within_limits(markup: bytes, scripting: bool) -> bool:
    limits = Limits(_SECONDS_TO_USE, cost.allowed_memory_bytes(len(markup)) + _BYTES_TO_USE // 2)
    try:
        return _helpers.run(partial(parse_and_use, markup, bool, scripting=scripting), limits)
    except CallFailed:
        return False
    except OSError as error:
        _log.warning("a page is cut short, since no process could be started to parse it safely: %s", error)
        return False
