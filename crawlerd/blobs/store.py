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


def pack(raw: bytes) -> Packed:
    return Packed(hashlib.sha256(raw).digest(), zlib.compress(raw, 1))


class Blobs:
    """Reads blobs from the first of these databases that has them. A dry run reads its copy, then the real one."""

    def __init__(self, *databases: Queryable) -> None:
        self._databases = databases

    def get(self, hashes: Sequence[bytes]) -> list[bytes]:
        found: dict[bytes, bytes] = {}
        for database in self._databases:
            if wanted := list(set(hashes) - found.keys()):
                for row in database.rows(SQL["get"], {"hashes": wanted}):
                    found[row.hash] = zlib.decompress(row.content) if row.packed else row.content
        if set(hashes) - found.keys():
            raise MissingBlob
        return [found[each] for each in hashes]


def put(db: Queryable, blobs: Sequence[Packed]) -> None:
    """Stores the blobs and adds one hold for each. Call it in the transaction that writes their records."""
    _store(db, blobs, Counter(each.hash for each in blobs), 0)


def keep(db: Queryable, blobs: Sequence[Packed], seconds: float) -> None:
    """Stores blobs that no record holds yet, for at least this long."""
    _store(db, blobs, Counter(), seconds)


def release(db: Queryable, hashes: Iterable[bytes]) -> None:
    """Drops one hold for each hash. Call it in the transaction that deletes the records."""
    if holds := Counter(hashes):
        db.rows(SQL["release"], {"hashes": list(holds), "holds": list(holds.values())})


def collect(db: Queryable, limit: int) -> int:
    """Deletes blobs that nothing holds or keeps, and returns how many."""
    return len(db.rows(SQL["collect"], {"limit": limit}))


def _store(db: Queryable, blobs: Sequence[Packed], holds: Counter[bytes], seconds: float) -> None:
    if contents := dict(blobs):
        parameters = {
            "hashes": list(contents),
            "holds": [holds[each] for each in contents],
            "contents": list(contents.values()),
            "seconds": float(seconds),
        }
        db.rows(SQL["put"], parameters)
