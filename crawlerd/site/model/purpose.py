"""Why a URL is fetched, and a table of how the fetch is handled for each purpose."""

from enum import Enum, auto
from typing import Literal, NamedTuple

from crawlerd.site.formats.robots import MAX_ROBOTS_BYTES
from crawlerd.site.formats.sitemaps import MAX_SITEMAP_BYTES

Kind = Literal["page", "sitemap", "requisite", "check", "seen"]
"""The purpose of a frontier item. `seen` only marks a URL that was already fetched through a redirect."""


class Bodies(Enum):
    """Which replies have their bodies read."""

    KEPT_TYPES = auto()
    HTML_AND_CSS = auto()
    ALL = auto()


class Purpose(NamedTuple):
    name: str
    key_space: str
    """A URL is fetched once in each key space."""
    is_page: bool
    """The fetch counts against the page budget, and in the run's counts of outcomes."""
    serves_a_page: bool
    """A page needs the URL, so it is still fetched after the page budget is spent."""
    is_captured: bool
    """The reply is stored as one of the run's documents, and a later run may revalidate it."""
    bodies: Bodies
    byte_limit: int | None
    """None for the config's limit. One byte over a parser's limit tells the parser that the file was cut."""

    @property
    def is_recorded(self) -> bool:
        """True if a durable run records the outcome of the fetch."""
        return self.is_page or self.serves_a_page


# fmt: off
#                   name         key space    page   serves  captured  bodies             byte limit
PAGE      = Purpose("page",      "",          True,  False,  True,     Bodies.KEPT_TYPES, None)
REQUISITE = Purpose("requisite", "requisite", False, True,   True,     Bodies.ALL,        None)
CHECK     = Purpose("check",     "check",     False, True,   False,    Bodies.HTML_AND_CSS, None)
SITEMAP   = Purpose("sitemap",   "sitemap",   False, False,  False,    Bodies.ALL,        MAX_SITEMAP_BYTES + 1)
ROBOTS    = Purpose("robots",    "robots",    False, False,  False,    Bodies.ALL,        MAX_ROBOTS_BYTES + 1)
# fmt: on

PURPOSES: dict[Kind, Purpose] = {
    "page": PAGE,
    "requisite": REQUISITE,
    "check": CHECK,
    "sitemap": SITEMAP,
    "seen": PAGE,
}
