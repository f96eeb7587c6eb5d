"""Parses a page as a browser does, in time and memory that are in proportion to its size.

The parser cannot be interrupted, and no count of tags predicts its cost. So a page that may be costly is first
parsed in a helper process, under limits.
"""

import logging
from functools import partial
from typing import NamedTuple

from selectolax.lexbor import LexborDocumentOptions, LexborHTMLParser

from crawlerd.site.formats.media import parse_content_type
from crawlerd.site.helper_process import CallFailed, HelperPool, Limits
from crawlerd.site.parse import cost, xhtml

_log = logging.getLogger(__name__)
_helpers = HelperPool(3)


class ParsedPage(NamedTuple):
    tree: LexborHTMLParser
    is_cut: bool
    """The whole page would have exceeded the limits, so the tree holds only its start."""


def parse(utf8: bytes, content_type: str, *, scripting: bool = False) -> ParsedPage:
    """Halves the page until it parses within the limits. With `scripting`, what `<noscript>` holds is only text.

    The tree may be as deep as the page is long: do not recurse on it, or read the subtree of every node.
    """
    is_xhtml = parse_content_type(content_type)[0] == "application/xhtml+xml"
    markup = whole = xhtml.as_html(utf8) if is_xhtml else utf8
    while cost.may_be_costly(markup) and not _parses_within_limits(markup, scripting):
        markup = markup[: len(markup) // 2].decode("utf-8", "ignore").encode()
    return ParsedPage(_build_tree(markup, scripting), len(markup) < len(whole))


def _build_tree(markup: bytes, scripting: bool) -> LexborHTMLParser:
    return LexborHTMLParser(markup, options=LexborDocumentOptions.WO_EVENTS, scripting=scripting)


def _parses_within_limits(markup: bytes, scripting: bool) -> bool:
    limits = Limits(cost.allowed_cpu_seconds(len(markup)), cost.allowed_memory_bytes(len(markup)))
    try:
        _helpers.run(partial(_parse_and_discard, markup, scripting), limits)
    except CallFailed:
        return False
    except OSError as error:
        _log.warning("a page is cut short, since no process could be started to parse it safely: %s", error)
        return False
    return True


def _parse_and_discard(markup: bytes, scripting: bool) -> None:
    tree = _build_tree(markup, scripting)
    # The parser may ignore a failed allocation. If memory ran out, this allocation raises MemoryError.
    bytes(2 * len(markup) + 65536)
    del tree
