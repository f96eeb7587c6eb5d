"""Whether a page has changed for someone who reads only its main content."""

from collections.abc import Callable

from crawlerd.site.rules.document import Document
from crawlerd.site.rules.media import is_html

REAL_CHANGES = ("new", "changed", "removed")


def is_same_content(before: Document, after: Document, extract: Callable[[Document], str]) -> bool:
    """Only pages can be compared so. Any other document has changed when its bytes have."""
    if before.raw is None or after.raw is None:
        return False
    if not (is_html(before.content_type) and is_html(after.content_type)):
        return False
    return extract(before) == extract(after)
