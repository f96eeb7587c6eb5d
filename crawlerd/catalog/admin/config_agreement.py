"""The stored target and scope, which are *in force* for every node. A file that differs cannot replace them by
accident: while a worker is alive, only `crawlerd apply` does.
"""

import logging
from typing import NamedTuple

import orjson

from crawlerd.catalog import shared_config
from crawlerd.catalog.poll import networks
from crawlerd.catalog.push import targets
from crawlerd.catalog.shared_config import SharedConfig
from crawlerd.config.settings import Settings
from crawlerd.db import leadership
from crawlerd.db.leadership import Member, Node
from crawlerd.db.sql import Queryable, Statements, as_json
from crawlerd.errors import ConfigError, CrawlerdError

log = logging.getLogger(__name__)

SQL = Statements(__file__)


class ConfigConflict(NamedTuple):
    """A live worker whose configuration is not the one in force."""

    node_id: str
    host: str
    differences: list[str]


def _of_settings(settings: Settings) -> SharedConfig:
    target = targets.hash_of(settings.discovery_push_url)
    return SharedConfig(target, frozenset(settings.networks), frozenset(settings.static_index_urls))


def in_force(db: Queryable) -> SharedConfig:
    """The target is empty until a worker or a command has stored one."""
    [scope] = db.rows(SQL["scope"])
    return SharedConfig(
        targets.in_force(db) or "", frozenset(scope.networks), frozenset(scope.static_indexes)
    )


def differences(db: Queryable, settings: Settings) -> list[str]:
    return shared_config.differences(_of_settings(settings), in_force(db))


def join(db: Queryable, settings: Settings, node_id: str, fetchers: int) -> Member:
    """Enters a starting worker in the list of nodes. Run it in a transaction."""
    config = None
    if settings.syncs_catalogs:
        begin_work(db, settings)
        config = _to_json(_of_settings(settings))
    member = Member(node_id, fetchers, config)
    leadership.report(db, member, leads=())
    return member


def begin_work(db: Queryable, settings: Settings) -> None:
    """Puts the settings in force, unless `require_agreement` refuses them. Run it in a transaction."""
    db.rows(SQL["lock"])
    require_agreement(db, settings)
    apply(db, settings)


def apply(db: Queryable, settings: Settings) -> list[str]:
    """Puts the settings in force, and returns what that changed. Run it in a transaction."""
    db.rows(SQL["lock"])
    changes = differences(db, settings)
    networks.set_scope(db, _of_settings(settings), settings.index_interval_seconds)
    return changes


def require_agreement(db: Queryable, settings: Settings) -> None:
    """Raises ConfigError if the settings differ from those in force while a worker is alive."""
    if (found := differences(db, settings)) and (
        worker := leadership.running(db, [each.id for each in _live_workers(db)])
    ):
        raise ConfigError(
            [
                f"this configuration is not the one in force for the live worker {worker.id} on {worker.host}:"
                f" {'; '.join(found)}",
                "Nothing was changed. If this is the right database, run `crawlerd apply` with this"
                " configuration to put it in force for every node.",
            ]
        )


def has_target(db: Queryable, settings: Settings) -> bool:
    """True if the target of these settings is the one in force."""
    return targets.in_force(db) == targets.hash_of(settings.discovery_push_url)


def require_target(db: Queryable, settings: Settings) -> None:
    """Ends a one-pass command that can no longer push."""
    if not has_target(db, settings):
        raise CrawlerdError(
            "stopped, because a worker or a command with another discoveryPushUrl has taken over this database"
        )


def conflicts(db: Queryable) -> list[ConfigConflict]:
    current = in_force(db)
    return [
        ConfigConflict(worker.id, worker.host, found)
        for worker in _live_workers(db)
        if worker.config and (found := shared_config.differences(_from_json(worker.config), current))
    ]


class ConflictLog:
    """Logs how this node's configuration differs from the one in force, once for each change."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._logged: list[str] = []

    def check(self, db: Queryable) -> None:
        found = differences(db, self._settings)
        if found == self._logged:
            return
        self._logged = found
        if not found:
            log.info("this node's configuration is in force again")
            return
        effect = "follows the scope in force" if has_target(db, self._settings) else "pushes nothing"
        log.warning(
            "this node disagrees with the configuration in force, and %s: %s", effect, "; ".join(found)
        )


def _live_workers(db: Queryable) -> list[Node]:
    """The live nodes that sync catalogs."""
    return [node for node in leadership.nodes(db) if node.alive and node.config]


def _to_json(config: SharedConfig) -> str:
    return as_json(
        {
            "target": config.target,
            "networks": sorted(config.networks),
            "indexes": sorted(config.static_indexes),
        }
    )


def _from_json(text: str) -> SharedConfig:
    stored = orjson.loads(text)
    return SharedConfig(stored["target"], frozenset(stored["networks"]), frozenset(stored["indexes"]))
