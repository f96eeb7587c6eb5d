"""How a URL was found. `source_hint` is this record as text."""

from enum import StrEnum
from functools import lru_cache
from typing import NamedTuple, Self


class Source(StrEnum):
    SEED = "seed"
    API = "api"
    SITEMAP = "sitemap"
    SITEMAP_INDEX = "sitemap-index"
    ROBOTS = "robots.txt"
    USUAL_PLACE = "sitemap.xml"
    """The sitemap that many sites have although their robots.txt names none."""
    DATASET = "dataset"
    """The run's dataset has the page, and the run has found no link to it."""
    LINK = "link"
    REQUISITE = "requisite"
    CHECK = "check"
    UNKNOWN = ""
    """A program queued the URL itself, with a hint of its own."""


_SOURCES = {each.value: each for each in Source}


class Via(NamedTuple):
    source: Source
    depth: int = 0
    """The number of links from a seed. For a sitemap or a requisite, how deeply it is nested in others."""
    referrer: str = ""
    """The page that links to the URL."""

    @classmethod
    @lru_cache(maxsize=256)  # One fetch asks for its item's record several times.
    def from_hint(cls, hint: str, depth: int) -> Self:
        name, _, referrer = hint.partition(":")
        return cls(_SOURCES.get(name, Source.UNKNOWN), depth, referrer)

    @property
    def hint(self) -> str:
        return _hint(self.source, self.referrer)

    @property
    def is_sitemap_entry(self) -> bool:
        return self.source in (Source.SITEMAP, Source.SITEMAP_INDEX)

    @property
    def is_discovered_sitemap(self) -> bool:
        """True for a sitemap that the user did not name."""
        return self.source in (Source.ROBOTS, Source.USUAL_PLACE)


@lru_cache(maxsize=16)  # The queued links of one page then share one string.
def _hint(source: Source, referrer: str) -> str:
    return f"{source}:{referrer}" if referrer else source.value
