"""Whether a page has changed for someone who reads only its main content."""

from collections.abc import Callable

from crawlerd.site.content.main_content import Content
from crawlerd.site.formats.media import is_html
from crawlerd.site.model.document import Document

REAL_CHANGES = ("new", "changed", "removed")


def is_same_content(before: Document, after: Document, read: Callable[[Document], Content]) -> bool:
    """True only for HTML pages that convert completely. Other documents are compared by their bytes."""
    if before.raw is None or after.raw is None:
        return False
    if not (is_html(before.content_type) and is_html(after.content_type)):
        return False
    if after.is_requisite:
        return False
    earlier = read(before)
    return earlier.is_whole and earlier == read(after)
