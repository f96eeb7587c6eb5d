"""How long data is kept. It is stored with the data, so that a file that lacks a key never shortens it."""

import logging
from dataclasses import replace

from crawlerd.config.settings import KEYS, Settings
from crawlerd.db import leadership
from crawlerd.db.sql import Queryable, Statements

log = logging.getLogger(__name__)
SQL = Statements(__file__)

_KEYS = [key for key in KEYS if key.attribute in ("archive_seconds", "history_seconds", "web_retention")]


def in_force(db: Queryable, settings: Settings) -> Settings:
    """The settings with the stored retentions in place of their own."""
    stored = dict(db.rows(SQL["stored"]))
    return replace(settings, **{key.attribute: stored[key.name] for key in _KEYS if key.name in stored})


def store(db: Queryable, settings: Settings, *, is_ordered: bool = False) -> list[str]:
    """Stores the retentions that the configuration names, and says which changed.

    While a worker is alive, a shorter one is stored only if the operator has ordered it.
    """
    stored, changes = dict(db.rows(SQL["stored"])), []
    for key in _KEYS:
        seconds, before = getattr(settings, key.attribute), stored.get(key.name)
        if key.attribute not in settings.given or seconds == before:
            continue
        if seconds < (before or 0) and not is_ordered and any(node.alive for node in leadership.nodes(db)):
            log.warning(
                "%s stays at %g s while a worker is alive; `crawlerd apply` shortens it", key.name, before
            )
            continue
        db.rows(SQL["store"], {"name": key.name, "seconds": float(seconds)})
        changes.append(f"{key.name} is {seconds:.0f} s")
    return changes
