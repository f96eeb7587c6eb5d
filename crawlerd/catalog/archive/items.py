"""Stores a large catalog a second time, as one row for each resource and offer.

Without these rows, every edit folds and compares the whole catalog. In benchmarks/edit_cost.py, one changed price
among 4,000 resources costs 28 ms of CPU with the rows and 131 ms without; among 400 resources, 26 ms and 42 ms.
Building the rows for 4,000 resources adds 170 ms and 4.5 MB of WAL to the catalog's first edit.
"""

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
    """Reads an excerpt. Returns None if the rows are of another revision, or for over 2,000 ids or 1 MiB."""
    if len(wanted.resources) + len(wanted.offers) > _MOST_KEYS:
        return None
    key = _revision_key(revision) | {"keys": excerpts.keys_of(wanted), "most_bytes": _LARGEST_EXCERPT}
    rows = db.records(_ExcerptRow, SQL["excerpt"], key)
    if not rows:
        return None
    [row] = rows
    outline = Outline(row.frame, row.names_resources, row.names_outsiders)
    return excerpts.read_excerpt(outline, row.resources or (), row.offers or ())


def save(db: Queryable, revision: Revision, changes: ItemChanges) -> None:
    key = _revision_key(revision)
    if changes.removals is None:
        forget(db, [revision.catalog])
    elif changes.removals:
        db.rows(SQL["remove"], key | {"keys": changes.removals})
    for start in range(0, len(changes.upserts), _ROWS_PER_STATEMENT):
        rows = [each._asdict() for each in changes.upserts[start : start + _ROWS_PER_STATEMENT]]
        db.rows(SQL["upsert"], key | {"items": as_json(rows)})
    db.rows(SQL["set_outline"], key | changes.outline._asdict())


def forget(db: Queryable, catalogs: Sequence[str]) -> None:
    if catalogs:
        db.rows(SQL["forget"], {"catalogs": list(catalogs)})


def _revision_key(revision: Revision) -> dict[str, object]:
    return {"catalog": revision.catalog, "chain": revision.chain.id, "length": revision.chain.length}
