"""What a page's headers and `<meta>` elements ask of a crawler. No I/O."""

import re
from collections.abc import Iterable

from crawlerd.site.model.records import Page

_DIRECTIVES_WITH_VALUES = ("unavailable_after", "max-snippet", "max-image-preview", "max-video-preview")
# HTML Standard 4.2.5.3. A refresh after 100 s or more is a session that times out, not a redirect.
_REFRESH = re.compile(
    r"""\s*+(?=[0-9.])0*+[0-9]{0,2}+(?:\.[0-9.]*+)?(?=[\s;,])\s*+[;,]?+\s*+(?:url\s*+=\s*+)?+"""
    r"""(?:"([^"]*)|'([^']*)|(.*))""",
    re.IGNORECASE | re.DOTALL | re.ASCII,
)


def refresh_target(value: str) -> str:
    """Returns the reference in a Refresh header or element, or an empty string."""
    found = _REFRESH.match(value)
    return "".join(found.groups("")) if found else ""


def directives(values: Iterable[str], agent: str) -> set[str]:
    """Returns the directives in X-Robots-Tag or `<meta name=robots>` values, without those for other agents."""
    found: set[str] = set()
    for value in values:
        applies = True
        for part in value.lower().split(","):
            name, colon, rest = part.partition(":")
            if colon and name.strip() not in _DIRECTIVES_WITH_VALUES and " " not in name.strip():
                applies, part = name.strip() == agent, rest
            if applies:
                found.update(["noindex", "nofollow"] if part.split() == ["none"] else part.split())
    return found


def add_directives(page: Page, words: set[str]) -> None:
    page.noindex |= "noindex" in words
    page.nofollow |= "nofollow" in words
    page.noai |= "noai" in words
