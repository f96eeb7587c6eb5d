"""The target and the scope in force: those of the live worker that started last, else of a one-pass command.

The functions that change them must run in a transaction.
"""

import logging
from collections.abc import Iterator
from typing import NamedTuple

import orjson

from crawlerd.catalog import shared_config
from crawlerd.catalog.poll import networks
from crawlerd.catalog.push import targets
from crawlerd.catalog.shared_config import NodeReport, SharedConfig
from crawlerd.config.settings import Settings
from crawlerd.db import leadership, queue
from crawlerd.db.leadership import Member
from crawlerd.db.sql import Queryable, Statements, as_json
from crawlerd.errors import ConfigError, CrawlerdError
from crawlerd.logs import fields

log = logging.getLogger(__name__)

SQL = Statements(__file__)


class ConfigConflict(NamedTuple):
    """A live worker whose configuration is not the one in force."""

    node_id: str
    host: str
    differences: list[str]


def wish_of(settings: Settings) -> SharedConfig:
    target = targets.hash_of(settings.discovery_push_url)
    return SharedConfig(target, frozenset(settings.networks), frozenset(settings.static_index_urls))


def in_force(db: Queryable) -> SharedConfig:
    """Returns the target and the scope in force. The target is empty until a worker or a pass names one."""
    [scope] = db.rows(SQL["scope"])
    return SharedConfig(
        targets.in_force(db) or "", frozenset(scope.networks), frozenset(scope.static_indexes)
    )


def join(db: Queryable, settings: Settings, node_id: str, fetchers: int) -> Member:
    """Enters a starting worker in the list of nodes. If it syncs catalogs, its wish comes into force."""
    wish = None
    if settings.syncs_catalogs:
        db.rows(SQL["lock"])
        wish = wish_of(settings)
        networks.set_scope(db, wish, settings.index_interval_seconds)
    member = Member(node_id, fetchers, queue.now(db), _to_json(wish) if wish else None)
    leadership.report(db, member, leads=())
    return member


def begin_command(db: Queryable, settings: Settings) -> None:
    """Puts a one-pass command's wish in force, or raises ConfigError if a live worker has another."""
    db.rows(SQL["lock"])
    require_agreement(db, settings)
    networks.set_scope(db, wish_of(settings), settings.index_interval_seconds)


def require_agreement(db: Queryable, settings: Settings) -> None:
    """Raises ConfigError if these settings name another target or scope than a live worker's do."""
    problems = []
    for worker, wish in _live_wishes(db):
        if found := shared_config.differences(wish_of(settings), wish):
            whose = f"the live worker {worker.id} on {worker.host}"
            problems.append(f"this configuration is not that of {whose}: {'; '.join(found)}")
    if problems:
        advice = "Nothing was changed. Use the workers' configuration, or restart them with this one."
        raise ConfigError([*problems, advice])


def has_target(db: Queryable, settings: Settings) -> bool:
    """True if the target of these settings is the one in force."""
    return targets.in_force(db) == targets.hash_of(settings.discovery_push_url)


def require_target(db: Queryable, settings: Settings) -> None:
    """Ends a one-pass command that can no longer push."""
    if not has_target(db, settings):
        raise CrawlerdError(
            "stopped, because a worker or a command with another discoveryPushUrl has taken over this database"
        )


def follow_newest(db: Queryable, settings: Settings) -> None:
    """Hands the target and the scope to the next worker in line, once the newest has left or fallen silent."""
    if _overdue_wish(db) is None:
        return
    db.rows(SQL["lock"])
    if wish := _overdue_wish(db):  # a worker may have started during the wait for the lock
        changes = shared_config.differences(wish, in_force(db))
        networks.set_scope(db, wish, settings.index_interval_seconds)
        log.warning("following the live worker that started last", extra=fields(changes=changes))


def dissenters(db: Queryable) -> list[ConfigConflict]:
    current = in_force(db)
    dissents = []
    for worker, wish in _live_wishes(db):
        if found := shared_config.differences(wish, current):
            dissents.append(ConfigConflict(worker.id, worker.host, found))
    return dissents


def _live_wishes(db: Queryable) -> Iterator[tuple[NodeReport, SharedConfig]]:
    for worker in _workers(db):
        if worker.alive and worker.wish:
            yield worker, worker.wish


def _overdue_wish(db: Queryable) -> SharedConfig | None:
    """Returns the wish that should be in force, if it is not."""
    wish = shared_config.prevailing(_workers(db))
    if wish is None or wish == in_force(db):
        return None
    return wish


def _workers(db: Queryable) -> list[NodeReport]:
    """Returns the nodes with the one that started last first."""
    workers = []
    for node in leadership.newest_nodes(db):
        wish = _from_json(node.wish) if node.wish else None
        workers.append(NodeReport(node.id, node.host, wish, node.alive, node.silent_for, node.steady_for))
    return workers


def _to_json(wish: SharedConfig) -> str:
    return as_json(
        {"target": wish.target, "networks": sorted(wish.networks), "indexes": sorted(wish.static_indexes)}
    )


def _from_json(text: str) -> SharedConfig:
    stored = orjson.loads(text)
    return SharedConfig(stored["target"], frozenset(stored["networks"]), frozenset(stored["indexes"]))
