"""The table of blobs. A record holds its blob from the transaction that writes it to the one that deletes it."""

import hashlib
import logging
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from isal import isal_zlib

from crawlerd.blobs.locations import store_at
from crawlerd.blobs.objects import StoredObject
from crawlerd.db.sql import Queryable, Statements, as_json

log = logging.getLogger(__name__)

SQL = Statements(__file__)


class MissingBlob(Exception):
    """The blob was collected after the record that named it had been read."""


class Packed(NamedTuple):
    """A blob that is ready to store. Compressing comes first, so that no transaction waits for it."""

    hash: bytes
    content: bytes | None
    """What Postgres is to keep. None if the bytes were uploaded, or were found to be stored already."""
    upload: StoredObject | None = None


class Reference(NamedTuple):
    """What a new record asks of a blob: to stay while it is held, and for some seconds in any case."""

    hash: bytes
    packed: Packed | None
    """None for a blob that is stored already."""
    holds: int = 0
    seconds: float = 0


def pack(raw: bytes) -> Packed:
    return Packed(hashlib.sha256(raw).digest(), isal_zlib.compress(raw, 2))


class Blobs:
    """Reads blobs from the first of these databases that has them. A dry run reads its copy, then the real one."""

    def __init__(self, *databases: Queryable) -> None:
        self._databases = databases

    def get(self, hashes: Sequence[bytes]) -> list[bytes]:
        found = self.find(hashes)
        if set(hashes) - found.keys():
            raise MissingBlob
        return [found[each] for each in hashes]

    def find(self, hashes: Sequence[bytes]) -> dict[bytes, bytes]:
        """Returns those of the blobs that are still stored. Raises BucketUnavailable if it cannot tell."""
        found: dict[bytes, bytes] = {}
        for database in self._databases:
            if wanted := list(set(hashes) - found.keys()):
                found |= _read(database, wanted)
        return found


def _read(db: Queryable, hashes: list[bytes]) -> dict[bytes, bytes]:
    found: dict[bytes, bytes] = {}
    by_location: defaultdict[str, dict[bytes, StoredObject]] = defaultdict(dict)
    for row in db.rows(SQL["get"], {"hashes": hashes}):
        if row.content is None:
            by_location[row.location][row.hash] = StoredObject(row.location, row.name, row.size)
        else:
            found[row.hash] = isal_zlib.decompress(row.content)
    for location, objects in by_location.items():
        found |= _download(location, objects)
    return found


def _download(location: str, objects: dict[bytes, StoredObject]) -> dict[bytes, bytes]:
    """An object that was deleted or changed behind crawlerd's back is left out, so it costs only its own page."""
    found: dict[bytes, bytes] = {}
    contents = store_at(location).read(list(objects.values()))
    for (digest, stored), content in zip(objects.items(), contents, strict=True):
        if content is None:
            log.warning("the object %s/%s is gone", location, stored.name)
        elif len(content) != stored.size or (raw := _verified(digest, content)) is None:
            log.warning("the object %s/%s is damaged", location, stored.name)
        else:
            found[digest] = raw
    return found


def _verified(digest: bytes, content: bytes) -> bytes | None:
    try:
        raw = isal_zlib.decompress(content)
    except isal_zlib.error:  # type: ignore[misc]
        return None
    return raw if hashlib.sha256(raw).digest() == digest else None


def put(db: Queryable, blobs: Sequence[Packed]) -> None:
    """Stores the blobs and adds one hold for each. Call it in the transaction that writes their records."""
    refer(db, [Reference(each.hash, each, holds=1) for each in blobs])


def keep(db: Queryable, blobs: Sequence[Packed], seconds: float) -> None:
    """Stores blobs that no record holds yet, for at least this long."""
    refer(db, [Reference(each.hash, each, seconds=seconds) for each in blobs])


def refer(db: Queryable, references: Sequence[Reference]) -> set[bytes]:
    """Stores or renews each blob, in the transaction that writes the records which refer to them.

    Returns the hashes of the blobs that were expected to be stored or uploaded already, and have been collected.
    """
    contents: dict[bytes, bytes] = {}
    uploads: dict[StoredObject, bytes] = {}
    holds: Counter[bytes] = Counter()
    seconds: dict[bytes, float] = {}
    for each in references:
        if each.packed and each.packed.content is not None:
            contents[each.hash] = each.packed.content
        if each.packed and each.packed.upload:
            uploads[each.packed.upload] = each.hash
        holds[each.hash] += each.holds
        seconds[each.hash] = max(float(each.seconds), seconds.get(each.hash, 0.0))

    def columns(hashes: list[bytes]) -> dict[str, object]:
        return {
            "hashes": hashes,
            "holds": [holds[h] for h in hashes],
            "seconds": [seconds[h] for h in hashes],
        }

    if uploads:
        _adopt(db, uploads)
    if contents:
        db.rows(SQL["put"], columns(list(contents)) | {"contents": list(contents.values())})
    if old := list(holds.keys() - contents.keys()):
        return set(old) - {row.hash for row in db.rows(SQL["renew"], columns(old))}
    return set()


def _adopt(db: Queryable, uploads: dict[StoredObject, bytes]) -> None:
    rows = as_json([{"hash": digest.hex(), **upload._asdict()} for upload, digest in uploads.items()])
    db.rows(SQL["adopt"], {"uploads": rows})
    db.rows(SQL["condemn_unadopted"], {"uploads": rows})


def release(db: Queryable, hashes: Iterable[bytes]) -> None:
    """Drops one hold for each hash. Call it in the transaction that deletes the records."""
    if holds := Counter(hashes):
        db.rows(SQL["release"], {"hashes": list(holds), "holds": list(holds.values())})
