"""Folds a chain of files into a catalog. The daemon, the archive and `crawlerd check` all do it here."""

from collections.abc import Iterable
from functools import reduce

from crawlerd.catalog.formats import jsonio, limits
from crawlerd.catalog.formats.content import Change, Folded, read_catalog, read_change
from crawlerd.catalog.formats.faults import Fault
from crawlerd.catalog.formats.index import Fields
from crawlerd.catalog.formats.jsonio import Json
from crawlerd.catalog.formats.revision import ChainFile

Link = Json | Change
"""What one file of a chain says: a whole catalog, or a change to the one before."""


def fold(links: Iterable[Link]) -> Json:
    """Applies each link in turn, and alters none of them. The first link is a whole catalog."""
    return reduce(step, links, Folded({})).result()


def step(folded: Folded, link: Link) -> Folded:
    if not isinstance(link, Change):
        return Folded(link)
    folded.apply(link)
    return folded


def read_stored(file: ChainFile) -> Link:
    """Reads a file that was verified before it was stored."""
    if file.role == "copy":
        copy: Json = jsonio.parse(file.raw)
        return copy
    fields = Fields(jsonio.parse(file.raw))
    if file.role == "change":
        return read_change(fields)
    return read_catalog(fields.get("catalog"))


def size_limit(max_file_bytes: int) -> int:
    """The most bytes in the files of one sync, and in the catalog that they fold to."""
    return max_file_bytes * limits.CATALOG_SIZE_FACTOR


def check_size(size: int, what: str, max_file_bytes: int) -> None:
    if size > size_limit(max_file_bytes):
        raise Fault("too_large", f"{what} is over the limit of {size_limit(max_file_bytes)} bytes")
