"""Parses a page as a browser does, in time and memory that are in proportion to its size."""

import logging
from typing import NamedTuple

from selectolax.lexbor import LexborDocumentOptions, LexborHTMLParser

from crawlerd.site.formats.media import parse_content_type
from crawlerd.site.parse import parse_guard, xhtml
from crawlerd.site.parse.cheap_pages import is_surely_cheap

_log = logging.getLogger(__name__)


class Parsed(NamedTuple):
    tree: LexborHTMLParser
    is_cut: bool
    """The whole page would have cost too much, so the tree holds only its start."""


def parse(utf8: bytes, content_type: str, *, scripting: bool = False) -> Parsed:
    """Halves the page until it can be afforded. With `scripting`, what `<noscript>` holds is only text.

    The tree may be as deep as the page is long: do not recurse on it, or read the subtree of every node.
    """
    is_xhtml = parse_content_type(content_type)[0] == "application/xhtml+xml"
    markup = whole = xhtml.as_html(utf8) if is_xhtml else utf8
    while not _is_affordable(markup, scripting):
        markup = markup[: len(markup) // 2].decode("utf-8", "ignore").encode()
    tree = LexborHTMLParser(markup, options=LexborDocumentOptions.WO_EVENTS, scripting=scripting)
    return Parsed(tree, len(markup) < len(whole))


def _is_affordable(markup: bytes, scripting: bool) -> bool:
    if is_surely_cheap(markup):
        return True
    try:
        return parse_guard.is_cheap(markup, scripting)
    except OSError as error:
        _log.warning("a page is cut, since no process could be started to try it: %s", error)
        return False
