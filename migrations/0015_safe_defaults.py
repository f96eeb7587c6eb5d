"""Copies each key's bytes from the record that came with its newest entry."""

import base64
import json
import re
from typing import Any

import psycopg

_NEWEST_RECORDS = """
SELECT DISTINCT ON (node_id, key_id) node_id, key_id, key_record FROM crawlerd.catalog
WHERE key_record IS NOT NULL ORDER BY node_id, key_id, behind_since DESC
"""
_SET_KEY = "UPDATE crawlerd.signing_key SET public_key = %s WHERE (node_id, key_id) = (%s, %s)"


def migrate(session: psycopg.Connection[Any]) -> None:
    rows = session.execute(_NEWEST_RECORDS).fetchall()
    session.cursor().executemany(_SET_KEY, [(_public_key(record), *name) for *name, record in rows])


def _public_key(stored: str) -> str | None:
    record = json.loads(stored)
    details = record.get("details") or record
    if isinstance(details, list):
        details = details[0]
    text = details.get("signing_public_key") or details.get("publicKey") or ""
    raw = base64.b64decode(re.sub("-----[A-Z ]+-----", "", text))[-32:]
    return base64.b64encode(raw).decode() or None
