"""Blobs in Postgres. A record holds its blob from the transaction that writes it to the one that deletes it."""

import hashlib
import zlib
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from crawlerd.db.sql import Queryable, Statements

SQL = Statements(__file__)


class MissingBlob(Exception):
    """The blob was collected after the record that named it had been read."""


class Packed(NamedTuple):
    """A blob that is ready to store. Compressing comes first, so that no transaction waits for it."""

    hash: bytes
    content: bytes


class Reference(NamedTuple):
    """What a new record asks of a blob: to stay while it is held, and for some seconds in any case."""

    hash: bytes
    packed: Packed | None
    """None for a blob that is stored already."""
    holds: int = 0
    seconds: float = 0


def pack(raw: bytes) -> Packed:
    return Packed(hashlib.sha256(raw).digest(), zlib.compress(raw, 1))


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
        """Returns those of the blobs that are still stored."""
        found: dict[bytes, bytes] = {}
        for database in self._databases:
            if wanted := list(set(hashes) - found.keys()):
                for row in database.rows(SQL["get"], {"hashes": wanted}):
                    found[row.hash] = zlib.decompress(row.content) if row.packed else row.content
        return found


def put(db: Queryable, blobs: Sequence[Packed]) -> None:
    """Stores the blobs and adds one hold for each. Call it in the transaction that writes their records."""
    refer(db, [Reference(each.hash, each, holds=1) for each in blobs])


def keep(db: Queryable, blobs: Sequence[Packed], seconds: float) -> None:
    """Stores blobs that no record holds yet, for at least this long."""
    refer(db, [Reference(each.hash, each, seconds=seconds) for each in blobs])


def refer(db: Queryable, references: Sequence[Reference]) -> set[bytes]:
    """Stores or renews each blob, in the transaction that writes the records which refer to them.

    Returns the hashes of the blobs that were expected to be stored already and are not.
    """
    contents: dict[bytes, bytes | None] = {}
    holds: Counter[bytes] = Counter()
    seconds: dict[bytes, float] = {}
    for each in references:
        contents[each.hash] = each.packed.content if each.packed else contents.get(each.hash)
        holds[each.hash] += each.holds
        seconds[each.hash] = max(float(each.seconds), seconds.get(each.hash, 0.0))

    def columns(hashes: list[bytes]) -> dict[str, object]:
        return {
            "hashes": hashes,
            "holds": [holds[h] for h in hashes],
            "seconds": [seconds[h] for h in hashes],
        }

    if new := [each for each, content in contents.items() if content is not None]:
        db.rows(SQL["put"], columns(new) | {"contents": [contents[each] for each in new]})
    if old := [each for each, content in contents.items() if content is None]:
        return set(old) - {row.hash for row in db.rows(SQL["renew"], columns(old))}
    return set()


def release(db: Queryable, hashes: Iterable[bytes]) -> None:
    """Drops one hold for each hash. Call it in the transaction that deletes the records."""
    if holds := Counter(hashes):
        db.rows(SQL["release"], {"hashes": list(holds), "holds": list(holds.values())})


def collect(db: Queryable, limit: int) -> int:
    """Deletes blobs that nothing holds or keeps, and returns how many."""
    return len(db.rows(SQL["collect"], {"limit": limit}))
