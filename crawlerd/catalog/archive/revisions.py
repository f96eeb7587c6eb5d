"""Stores and loads revisions, and the chains of signed files that make up their content."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

import orjson

from crawlerd import blobs as blob_store
from crawlerd.blobs import Blobs, MissingBlob, Packed
from crawlerd.catalog.archive import entry_parts, items
from crawlerd.catalog.archive.entry_parts import EntryParts
from crawlerd.catalog.archive.excerpts import ItemChanges
from crawlerd.catalog.formats import fold
from crawlerd.catalog.formats.delta import Edits
from crawlerd.catalog.formats.jsonio import Json
from crawlerd.catalog.formats.revision import Chain, ChainFile, ChangeList, Revision, Role
from crawlerd.db.sql import Queryable, Statements, as_json, from_column, to_column
from crawlerd.text import printable, without_credentials

SQL = Statements(__file__)


class NewFile(NamedTuple):
    role: Role
    url: str
    key_record: str
    blob: Packed


class NewRevision(NamedTuple):
    revision: Revision
    files: list[NewFile]
    """The files that the revision adds to the end of its chain."""
    edits: Edits | None
    item_changes: ItemChanges | None
    restores_files: bool = False
    """The files may have been lost, so older revisions may refer to them without holding them."""
    entry_parts: EntryParts | None = None


class _FileRow(NamedTuple):
    role: Role
    url: str
    key_record: str | None
    blob: bytes


def read(stored: Mapping[str, Any]) -> Revision:
    """Builds a Revision from a row of the table `revision`, given as JSON."""
    chain = Chain(
        id=stored["chain"],
        length=stored["chain_length"],
        bytes=stored["chain_bytes"],
        snapshot_version=stored["snapshot_version"],
        snapshot_bytes=stored["snapshot_bytes"],
    )
    entry_text, changes = stored["entry"], None
    if stored["change_list"] is not None:
        changes = ChangeList(stored["change_list"], stored["change_count"], tuple(stored["change_runs"]))
        entry_text = entry_parts.join(entry_text, changes, dict(stored["listed_changes"]))
    return Revision(
        catalog=stored["catalog"],
        number=stored["number"],
        epoch=stored["epoch"],
        entry_text=entry_text,
        changes=changes,
        key_record=stored["key_record"],
        version=stored["version"],
        chain=chain,
        key_ids=frozenset(stored["key_ids"]),
        inner_id=from_column(stored["inner_id"]),
        size=stored["size"],
        provider_id=stored["provider_id"] and from_column(stored["provider_id"]),
    )


def load(db: Queryable, catalog: str, number: int) -> Revision | None:
    rows = db.rows(SQL["load"], {"catalog": catalog, "number": number})
    return read(rows[0].revision) if rows else None


def chains(db: Queryable, catalog: str, numbers: Collection[int]) -> list[tuple[int, int]]:
    """The chain and its length for each of these revisions, in order. Raises MissingBlob if one has been pruned."""
    rows = db.rows(SQL["chains"], {"catalog": catalog, "numbers": list(numbers)})
    if len(rows) < len(numbers):
        raise MissingBlob
    return [(row.chain, row.chain_length) for row in rows]


def never_acknowledged(db: Queryable, newest: Revision, after: int) -> list[Revision]:
    """Up to 20 revisions between `after` and the newest that Discovery has not refused, the newest first."""
    about = {"catalog": newest.catalog, "after": after, "before": newest.number}
    return [read(row.revision) for row in db.rows(SQL["never_acknowledged"], about)]


def files(db: Queryable, blobs: Blobs, revision: Revision) -> list[ChainFile]:
    """The revision's files in order. Raises MissingBlob if it has been pruned."""
    return chain_files(db, blobs, revision.catalog, revision.chain.id, revision.chain.length)


def chain_files(db: Queryable, blobs: Blobs, catalog: str, chain: int, length: int) -> list[ChainFile]:
    rows = db.records(_FileRow, SQL["files"], {"catalog": catalog, "chain": chain, "length": length})
    if len(rows) < length:
        raise MissingBlob
    contents = blobs.get([row.blob for row in rows])
    return [
        ChainFile(row.role, row.url, row.key_record, raw) for row, raw in zip(rows, contents, strict=True)
    ]


def content(db: Queryable, blobs: Blobs, revision: Revision) -> Json:
    return fold.fold(map(fold.read_stored, files(db, blobs, revision)))


def edits_since(db: Queryable, base: int, revision: Revision) -> Edits | None:
    """The ids that a MERGE from revision `base` must carry, or None if only a FULL can reach this revision."""
    rows = db.rows(SQL["edits"], {"catalog": revision.catalog, "base": base, "number": revision.number})
    if len(rows) < revision.number - base or any(row.edits is None for row in rows):
        return None
    steps = [orjson.loads(row.edits) for row in rows]
    resources = frozenset(name for step in steps for name in step["resources"])
    offers = frozenset(name for step in steps for name in step["offers"])
    return Edits(resources, offers, adds=any(step["adds"] for step in steps))


def append(db: Queryable, added: Sequence[NewRevision]) -> None:
    if not added:
        return
    blob_store.put(db, [file.blob for each in added for file in each.files])
    file_rows = [row for each in added for row in _file_rows(each)]
    changes = [
        {"catalog": each.revision.catalog, "list": parts.changes.id, "place": place, "text": text}
        for each in added
        if (parts := each.entry_parts) and parts.changes
        for place, text in parts.new.items()
    ]
    db.rows(
        SQL["append"], {"revisions": as_json([_row(each) for each in added]), "files": as_json(file_rows)}
    )
    if changes:
        db.rows(SQL["append_changes"], {"changes": as_json(changes)})
    for each in added:
        if each.restores_files:
            db.rows(SQL["recount_holds"], {"catalog": each.revision.catalog})
        if each.item_changes:
            items.save(db, each.revision, each.item_changes)


def _row(new: NewRevision) -> dict[str, object]:
    revision, chain = new.revision, new.revision.chain
    edits = None
    if new.edits is not None:
        edits = as_json(
            {
                "resources": sorted(new.edits.resources),
                "offers": sorted(new.edits.offers),
                "adds": new.edits.adds,
            }
        )
    return {
        "catalog": revision.catalog,
        "number": revision.number,
        "epoch": revision.epoch,
        "entry": new.entry_parts.frame if new.entry_parts else revision.entry_text,
        **dict(zip(("change_list", "change_count", "change_runs"), revision.changes or (), strict=False)),
        "key_record": revision.key_record,
        "version": revision.version,
        "chain": chain.id,
        "chain_length": chain.length,
        "chain_bytes": chain.bytes,
        "snapshot_version": chain.snapshot_version,
        "snapshot_bytes": chain.snapshot_bytes,
        "key_ids": sorted(revision.key_ids),
        "inner_id": to_column(revision.inner_id),
        "provider_id": revision.provider_id and to_column(revision.provider_id),
        "size": revision.size,
        "edits": edits,
    }


def _file_rows(new: NewRevision) -> list[dict[str, object]]:
    chain = new.revision.chain
    return [
        {
            "catalog": new.revision.catalog,
            "chain": chain.id,
            "position": position,
            "role": file.role,
            "hash": file.blob.hash.hex(),
            "url": printable(without_credentials(file.url)),
            "key_record": file.key_record,
        }
        for position, file in enumerate(new.files, start=chain.length - len(new.files))
    ]
