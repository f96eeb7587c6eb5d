"""Whether a page has changed for someone who reads only its main content."""

import re
from collections.abc import Callable

from crawlerd.site.content.main_content import Content
from crawlerd.site.formats.media import is_html
from crawlerd.site.formats.urls import duplicate_key
from crawlerd.site.model.document import Document

REAL_CHANGES = ("new", "changed", "removed")
_LINK = re.compile(r"""https?://[^\s)>"#]++""")


def is_same_content(before: Document, after: Document, read: Callable[[Document], Content]) -> bool:
    """True only for HTML pages that convert completely. Other documents are compared by their bytes."""
    if before.raw is None or after.raw is None:
        return False
    if not (is_html(before.content_type) and is_html(after.content_type)):
        return False
    if after.is_requisite:
        return False
    earlier = read(before)
    return earlier.is_whole and _without_visitor(earlier) == _without_visitor(read(after))


def _without_visitor(content: Content) -> Content:
    """Takes session ids and tracking parameters out of the content's links, since no reader sees them."""
    return content._replace(text=_LINK.sub(lambda link: duplicate_key(link[0]), content.text))
