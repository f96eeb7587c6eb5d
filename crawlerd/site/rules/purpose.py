"""Why a URL is fetched, and what follows from that. Each purpose is one row."""

from typing import Literal, NamedTuple

from crawlerd.site.rules.robots import MAX_ROBOTS_BYTES
from crawlerd.site.rules.sitemaps import MAX_SITEMAP_BYTES

Kind = Literal["page", "sitemap", "seen"]
"""The purpose of a frontier item. `seen` has none: it marks a URL that a redirect has already brought."""


class Purpose(NamedTuple):
    name: str
    key_space: str
    """A URL is fetched once in each key space."""
    is_page: bool
    """It takes a place in the page budget, is counted by its outcome, and is read as a document."""
    is_captured: bool
    """The run records what became of it, and a later run may revalidate it."""
    any_type: bool
    """Its body is kept whatever its content type."""
    byte_limit: int | None
    """None for the config's limit. One byte over a parser's limit tells the parser that the file was cut."""


# fmt: off
#                   name       key space  page   captured  any type  byte limit
PAGE      = Purpose("page",    "",        True,  True,     False,    None)
SITEMAP   = Purpose("sitemap", "sitemap", False, False,    True,     MAX_SITEMAP_BYTES + 1)
ROBOTS    = Purpose("robots",  "robots",  False, False,    True,     MAX_ROBOTS_BYTES + 1)
# fmt: on

PURPOSES: dict[Kind, Purpose] = {"page": PAGE, "sitemap": SITEMAP, "seen": PAGE}
