"""Why a URL is fetched, and what follows from that. Each purpose is one row."""

from enum import Enum, auto
from typing import Literal, NamedTuple

from crawlerd.site.formats.robots import MAX_ROBOTS_BYTES
from crawlerd.site.formats.sitemaps import MAX_SITEMAP_BYTES

Kind = Literal["page", "sitemap", "requisite", "check", "seen"]
"""The purpose of a frontier item. `seen` has none: it marks a URL that a redirect has already brought."""


class Bodies(Enum):
    """Which replies have their bodies read."""

    KEPT_TYPES = auto()
    HTML = auto()
    ALL = auto()


class Purpose(NamedTuple):
    name: str
    key_space: str
    """A URL is fetched once in each key space."""
    is_page: bool
    """It takes a slot in the page budget, and is counted by its outcome."""
    serves_a_page: bool
    """It is fetched for a page's sake, so it goes on after the page budget is spent."""
    is_captured: bool
    """It is one of the run's documents, and a later run may revalidate it."""
    bodies: Bodies
    byte_limit: int | None
    """None for the config's limit. One byte over a parser's limit tells the parser that the file was cut."""

    @property
    def is_recorded(self) -> bool:
        """True if a durable run records what became of it."""
        return self.is_page or self.serves_a_page


# fmt: off
#                   name         key space    page   serves  captured  bodies             byte limit
PAGE      = Purpose("page",      "",          True,  False,  True,     Bodies.KEPT_TYPES, None)
REQUISITE = Purpose("requisite", "requisite", False, True,   True,     Bodies.ALL,        None)
CHECK     = Purpose("check",     "check",     False, True,   False,    Bodies.HTML,       None)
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
