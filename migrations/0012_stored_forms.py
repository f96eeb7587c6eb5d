"""Converts the JSON arrays of deliveries to objects, and keys every blob by the hash of its uncompressed bytes."""

import hashlib
import json
import zlib
from collections.abc import Callable
from typing import Any

import orjson
import psycopg

Session = psycopg.Connection[Any]

_BATCH_ROWS = 500
_CHUNK_BYTES = 2**20
_PRESENTATION_FIELDS = (
    "discovery_id",
    "node_id",
    "node_uri",
    "is_active",
    "catalog_type",
    "visible_to",
    "schema_types",
)
_TABLES_THAT_REFER_TO_BLOBS = ("chain_file", "document", "capture", "dataset_page")

# A blob may exist under its new hash already, even in a bucket. That row gains the holds, and it gains the
# content too, because a catalog must never depend on a bucket.
_MOVE_BLOBS = """
WITH moved AS (
    DELETE FROM crawlerd.blob USING crawlerd.rehashed WHERE hash = old_hash
    RETURNING new_hash, holds, keep_until, content
)
INSERT INTO crawlerd.blob AS blob (hash, holds, keep_until, content)
SELECT DISTINCT ON (new_hash) new_hash, sum(holds) OVER same, max(keep_until) OVER same, content
FROM moved WINDOW same AS (PARTITION BY new_hash) ORDER BY new_hash
ON CONFLICT (hash) DO UPDATE
SET holds = blob.holds + excluded.holds, keep_until = greatest(blob.keep_until, excluded.keep_until),
    content = coalesce(blob.content, excluded.content)
"""


def migrate(session: Session) -> None:
    _convert_rows(
        session,
        "SELECT acked, inherited, id, target FROM crawlerd.delivery"
        " WHERE starts_with(acked, '[') OR inherited IS NOT NULL",
        _delivery,
        "UPDATE crawlerd.delivery SET acked = %s, inherited = %s WHERE id = %s AND target = %s",
    )
    if _was_used_at_schema_3(session):
        _rehash_blobs(session)


def _convert_rows(session: Session, query: str, convert: Callable[..., tuple[Any, ...]], write: str) -> None:
    """Runs `write` with each converted row. Memory holds one row of the query and one batch of results."""
    session.execute(f"DECLARE old_rows NO SCROLL CURSOR FOR {query}")
    fetch = f"FETCH {_BATCH_ROWS} FROM old_rows"
    with session.cursor() as cursor:
        while batch := [convert(*row) for row in cursor.stream(fetch, binary=True)]:
            cursor.executemany(write, batch)
    session.execute("CLOSE old_rows")


def _delivery(acked: str | None, inherited: str | None, *key: object) -> tuple[Any, ...]:
    if acked and acked.startswith("["):
        acked = orjson.dumps(dict(zip(_PRESENTATION_FIELDS, orjson.loads(acked), strict=True))).decode()
    return acked, inherited and _inherited(inherited), *key


def _inherited(text: str) -> str:
    # A publisher's numbers keep their spelling, which matters for -0 and for integers beyond 64 bits.
    old = json.loads(text, parse_int=orjson.Fragment, parse_float=orjson.Fragment)
    descriptor, provider, _, is_active = old["envelope"]
    new = {
        "descriptor": descriptor,
        "provider": provider,
        "is_active": is_active,
        "versions": old["versions"],
    }
    return orjson.dumps(new).decode()


def _was_used_at_schema_3(session: Session) -> bool:
    """Only such a database has blobs with the wrong hash, and looking for them reads every blob."""
    times = session.execute("SELECT DISTINCT applied_at FROM crawlerd.migration WHERE version IN (3, 10)")
    return times.rowcount > 1


def _rehash_blobs(session: Session) -> None:
    """Migrations 0004 and 0010 keyed catalog copies and web bodies by the hash of their compressed form."""
    # An unlogged table is not sent to logical replicas, and needs no right to create temporary tables.
    session.execute("CREATE UNLOGGED TABLE crawlerd.rehashed (old_hash bytea PRIMARY KEY, new_hash bytea)")
    _convert_rows(
        session,
        "SELECT hash, content FROM crawlerd.blob WHERE hash = sha256(content)",
        lambda old_hash, content: (old_hash, _uncompressed_hash(content) or old_hash),
        "INSERT INTO crawlerd.rehashed VALUES (%s, %s)",
    )
    session.execute("ANALYZE crawlerd.rehashed")
    session.execute(_MOVE_BLOBS)
    for table in _TABLES_THAT_REFER_TO_BLOBS:
        session.execute(
            f"UPDATE crawlerd.{table} SET blob = new_hash FROM crawlerd.rehashed WHERE blob = old_hash"
        )
    session.execute("DROP TABLE crawlerd.rehashed")


def _uncompressed_hash(content: bytes) -> bytes | None:
    """Returns None for damaged content, which was unreadable before and must not stop the upgrade."""
    digest, inflater = hashlib.sha256(), zlib.decompressobj()
    try:
        while chunk := inflater.decompress(content, _CHUNK_BYTES):
            digest.update(chunk)
            content = inflater.unconsumed_tail
    except zlib.error:
        return None
    return digest.digest() if inflater.eof else None
