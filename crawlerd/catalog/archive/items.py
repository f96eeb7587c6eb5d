"""The items of large catalogs."""

from collections.abc import Sequence
from typing import NamedTuple

from crawlerd.catalog.archive import excerpts
from crawlerd.catalog.archive.excerpts import Excerpt, ItemChanges, Outline
from crawlerd.catalog.formats.delta import Edits
from crawlerd.catalog.formats.revision import Revision
from crawlerd.db.sql import Queryable, Statements, as_json

SQL = Statements(__file__)

_MOST_KEYS = 2000
_LARGEST_EXCERPT = 1024 * 1024
_ROWS_PER_STATEMENT = 5000


class _ExcerptRow(NamedTuple):
    frame: str
    names_resources: bool
    names_outsiders: bool
    resources: list[str] | None
    offers: list[str] | None


def excerpt(db: Queryable, revision: Revision, wanted: Edits) -> Excerpt | None:
    """None if the items are not this revision's, or if the excerpt would not be small."""
    if len(wanted.resources) + len(wanted.offers) > _MOST_KEYS:
        return None
    about = _about(revision) | {"keys": excerpts.keys_of(wanted), "most_bytes": _LARGEST_EXCERPT}
    rows = db.records(_ExcerptRow, SQL["excerpt"], about)
    if not rows:
        return None
    [row] = rows
    outline = Outline(row.frame, row.names_resources, row.names_outsiders)
    return excerpts.read_excerpt(outline, row.resources or (), row.offers or ())


def save(db: Queryable, revision: Revision, changes: ItemChanges) -> None:
    about = _about(revision)
    if changes.removals is None:
        forget(db, [revision.catalog])
    elif changes.removals:
        db.rows(SQL["remove"], about | {"keys": changes.removals})
    for start in range(0, len(changes.upserts), _ROWS_PER_STATEMENT):
        rows = [each._asdict() for each in changes.upserts[start : start + _ROWS_PER_STATEMENT]]
        db.rows(SQL["upsert"], about | {"items": as_json(rows)})
    db.rows(SQL["set_outline"], about | changes.outline._asdict())


def forget(db: Queryable, catalogs: Sequence[str]) -> None:
    if catalogs:
        db.rows(SQL["forget"], {"catalogs": list(catalogs)})


def _about(revision: Revision) -> dict[str, object]:
    return {"catalog": revision.catalog, "chain": revision.chain.id, "length": revision.chain.length}
