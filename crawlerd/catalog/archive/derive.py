"""Computes from a revision's content its size, its changes, its item rows and its warnings."""

from collections.abc import Sequence
from datetime import datetime
from typing import NamedTuple

from crawlerd.catalog.archive import excerpts
from crawlerd.catalog.archive.excerpts import SMALLEST_ITEMISED, Excerpt, ItemChanges
from crawlerd.catalog.formats import delta, jsonio
from crawlerd.catalog.formats.content import Change, provider_id
from crawlerd.catalog.formats.delta import Delta, Edits
from crawlerd.catalog.formats.faults import Fault
from crawlerd.catalog.formats.fold import fold
from crawlerd.catalog.formats.jsonio import Json
from crawlerd.catalog.formats.revision import Revision
from crawlerd.catalog.push import lint

_MOST_EDITS = 20_000


class Whole(NamedTuple):
    """A whole catalog in memory."""

    content: Json
    text: bytes = b""
    """The content as JSON, or empty if it has not been serialised yet."""


class Derived(NamedTuple):
    inner_id: str
    provider_id: str | None
    size: int
    warnings: list[Fault]
    delta: Delta | None = None
    """None for a catalog's first revision."""
    edits: Edits | None = None
    item_changes: ItemChanges | None = None
    whole: Whole | None = None


def first(content: Json, now: datetime) -> Derived:
    """Derives a revision from its content alone, with nothing earlier to compare it with."""
    text = jsonio.dump(content)
    warnings = list(lint.content_warnings(content, now))
    return Derived(content["id"], provider_id(content), len(text), warnings, whole=Whole(content, text))


def unchanged(base: Revision) -> Derived:
    """Derives a revision whose entry changed and whose content is still that of `base`."""
    return Derived(base.inner_id, base.provider_id, base.size, [], delta.compare({}, {}), Edits())


def from_whole(old: Json, new: Json, now: datetime, *, is_itemised: bool, by_changes: bool) -> Derived:
    """Derives a revision by comparing two whole catalogs.

    Item rows are built only for a catalog of 64 kB or more whose publisher uses change files.
    """
    difference = delta.compare(old, new)
    derived = first(new, now)._replace(delta=difference)
    is_large = derived.size >= SMALLEST_ITEMISED
    if is_itemised:
        derived = derived._replace(item_changes=excerpts.whole_changes(old, new))
    elif is_large and by_changes:
        derived = derived._replace(item_changes=excerpts.whole_changes(None, new))
    if not is_large:
        return derived
    edits = delta.mergeable_edits(old, new, difference)
    if edits is None or len(edits.resources) + len(edits.offers) > _MOST_EDITS:
        return derived
    return derived._replace(edits=edits)


def from_excerpt(
    base: Revision, excerpt: Excerpt, changes: Sequence[Change], now: datetime
) -> Derived | None:
    """Derives a revision from an excerpt and the changes to it. Returns None if the whole catalog is needed."""
    old = excerpt.catalog
    new = fold([old, *changes])
    difference = delta.compare(old, new)
    edits = delta.mergeable_edits(old, new, difference)
    if edits is None:
        return None
    if difference.resources.added and excerpt.outline.names_outsiders:
        return None  # an offer outside the excerpt may name the new resource
    item_changes = excerpts.excerpt_changes(excerpt, new)
    size = base.size + len(jsonio.dump(new)) - len(jsonio.dump(old))
    warnings = lint.edit_warnings(new, now, names_resources=item_changes.outline.names_resources)
    return Derived(base.inner_id, base.provider_id, size, list(warnings), difference, edits, item_changes)
