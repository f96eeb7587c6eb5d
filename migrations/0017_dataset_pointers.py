"""Computes the shapes of runs again, without their patterns and caps, and renames them in the datasets' pages."""

import hashlib
import json
from typing import Any

import psycopg

_RUNS = "SELECT id, shape::text, plan::text, had_credentials FROM crawlerd.crawl_run WHERE shape IS NOT NULL"
_RENAME_IN_RUN = "UPDATE crawlerd.crawl_run SET shape = %s WHERE id = %s"
_RENAME_IN_PAGES = """
UPDATE crawlerd.dataset_page SET shapes = array_replace(shapes, %(old)s::uuid, %(new)s::uuid)
WHERE %(old)s::uuid = ANY (shapes)
"""
_SWITCHES = (
    "scope",
    "follow_links",
    "follow_refresh",
    "robots_sitemaps",
    "widen_on_redirect",
    "requisites",
    "render",
)


def migrate(session: psycopg.Connection[Any]) -> None:
    renamed = {}
    for run_id, old, plan, had_credentials in session.execute(_RUNS).fetchall():
        renamed[old] = _shape(json.loads(plan), had_credentials)
        session.execute(_RENAME_IN_RUN, (renamed[old], run_id))
    for old, new in renamed.items():
        session.execute(_RENAME_IN_PAGES, {"old": old, "new": new})


def _shape(plan: dict[str, Any], had_credentials: bool) -> str:
    options = plan["options"]
    starts = [sorted(set(options[name])) for name in ("seeds", "sitemaps")]
    reach = [*starts, plan["hops"], had_credentials, *(options[name] for name in _SWITCHES)]
    data = json.dumps(reach, separators=(",", ":")).encode()
    return hashlib.blake2b(b"%d:%s" % (len(data), data), digest_size=16).hexdigest()
