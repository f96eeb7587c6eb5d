"""Converts the JSON that web crawls stored at schema 3. SQL cannot do this, since the JSON may hold \\u0000."""

from collections.abc import Callable
from typing import Any

import orjson
import psycopg

Session = psycopg.Connection[Any]
Json = dict[str, Any]

_BATCH_ROWS = 50
_LINK_FIELDS = ("href", "text", "rel", "internal", "nofollow")
_COOKIE_FIELDS = ("domain", "subdomains", "path", "secure", "expires", "name", "value")
_OUTCOMES = ("fetched", "skipped", "failed", "not_modified", "filtered")


def migrate(session: Session) -> None:
    may_be_old = """fields::text LIKE ANY (ARRAY['%"links":[[%', '%"redirect_chain":["%'])"""
    for table in ("document", "capture", "dataset_page"):
        _convert(session, table, "fields", may_be_old, _document, "url")
    _convert(session, "frontier", "progress", "progress IS NOT NULL", _progress)
    _convert(
        session, "result", "report", """report LIKE '%"cause":%' AND report NOT LIKE '%"code":%'""", _report
    )
    _convert(session, "crawl_run", "credentials", "credentials IS NOT NULL", _credentials)
    _convert(session, "crawl_run", "tally", "true", _tally)


def _convert(
    session: Session, table: str, column: str, where: str, changes: Callable[..., Json], *others: str
) -> None:
    """Sets the keys that `changes` returns, given a row's object and its `others` columns. It reads in batches."""
    columns = ", ".join(["ctid::text", f"{column}::text", *others])
    with session.cursor("old_rows") as reader, session.cursor() as writer:
        reader.execute(f"SELECT {columns} FROM crawlerd.{table} WHERE {where} FOR UPDATE")
        while rows := reader.fetchmany(_BATCH_ROWS):
            updates = []
            for ctid, text, *values in rows:
                stored = orjson.loads(text)
                if changed := changes(stored, *values):
                    updates.append((orjson.dumps(stored | changed).decode(), ctid))
            writer.executemany(f"UPDATE crawlerd.{table} SET {column} = %s WHERE ctid = %s::tid", updates)


def _document(stored: Json, url: str) -> Json:
    changed: Json = {}
    links = stored.get("links")
    if links and isinstance(links, list):
        changed["links"] = dict(zip(_LINK_FIELDS, zip(*links, strict=True), strict=True))
    if stored.get("redirect_chain") and not stored.get("hops"):
        changed["hops"] = _hops(stored["redirect_chain"], url)
    return changed


def _progress(stored: Json) -> Json:
    return {} if "hops" in stored else {"hops": _hops(stored["chain"], stored["url"])}


def _hops(chain: list[str], final_url: str) -> list[Json]:
    """Schema 3 stored the URLs of redirects but not their replies, so each becomes a 302 to the next URL."""
    targets = [*chain, final_url][1:]
    return [
        {"url": url, "status": 302, "headers": [["Location", target]]}
        for url, target in zip(chain, targets, strict=True)
    ]


def _report(stored: Json) -> Json:
    """Schema 3 stored a message and a status, but no cause that a program can compare."""
    if not stored["cause"] or stored["status"] < 300:
        return {"code": "other"}
    return {"code": "gone" if stored["status"] in (404, 410) else "status"}


def _credentials(stored: Json) -> Json:
    cookies = stored["cookies"]
    if not cookies or isinstance(cookies[0], dict):
        return {}
    return {"cookies": [dict(zip(_COOKIE_FIELDS, cookie, strict=True)) for cookie in cookies]}


def _tally(stored: Json) -> Json:
    """Schema 3 stored one result for each finished page, and did not count the results."""
    return {} if "places" in stored else {"places": sum(stored[outcome] for outcome in _OUTCOMES)}
