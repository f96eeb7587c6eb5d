"""Stores the configured networks and static indexes (the scope), and the publishers that each network lists."""

from collections.abc import Collection
from typing import NamedTuple

from crawlerd.catalog.clients.listing import Listing
from crawlerd.catalog.kinds import POLL, SYNC
from crawlerd.catalog.poll.indexes import SQL as INDEX_SQL
from crawlerd.catalog.push import targets
from crawlerd.catalog.shared_config import SharedConfig
from crawlerd.db import queue
from crawlerd.db.queue import Job, Priority
from crawlerd.db.sql import Queryable, Statements, as_json
from crawlerd.ids import fingerprint

SQL = Statements(__file__, INDEX_SQL)


class ListResult(NamedTuple):
    """The result of listing a network. Subscribers are dropped only if `whole` says that every page was read."""

    listing: Listing
    whole: bool
    error: str | None
    record_errors: dict[str, str]
    """The error of each subscriber whose record lists more indexes than the limit."""


class _Lister(NamedTuple):
    """An index, by its id, and one subscriber that lists it."""

    id: str
    subscriber: str


def set_scope(db: Queryable, config: SharedConfig, index_interval: float) -> None:
    """Stores the target, networks and static indexes. The caller holds the configuration's lock."""
    targets.adopt(db, config.target)
    interval = {"interval": float(index_interval)}
    joined = db.rows(SQL["configure"], {"ids": sorted(config.networks)})
    static = as_json([{"id": fingerprint(url), "url": url} for url in sorted(config.static_indexes)])
    indexes = [row.id for row in db.rows(SQL["set_static"], {"indexes": static, **interval})]
    shorten_waits(db, index_interval)
    _poll(db, indexes)
    if joined:
        _sync_all(db)
    _drop_leaving(db)


def shorten_waits(db: Queryable, index_interval: float) -> None:
    db.rows(SQL["shorten_waits"], {"interval": float(index_interval)})


def _drop_leaving(db: Queryable) -> None:
    """Drops removed networks once every configured network has been listed, so a mistyped id hides nothing."""
    db.rows(SQL["lock_leaving"])
    if gone := db.rows(SQL["drop_leaving"]):
        _poll(db, [index for network in gone for index in network.indexes])
        _sync_all(db)


def _sync_all(db: Queryable) -> None:
    queue.enqueue(db, SYNC, db.records(Job, SQL["verified_catalogs"]), Priority.BULK)


def record(
    db: Queryable, network: str, listed: ListResult, interval: float, triggers: Collection[bool]
) -> bool:
    """Stores a listing, and queues the polls and syncs that it calls for. Returns whether the network is in scope.

    `triggers` says of each trigger that waited for this listing whether it came with the operator's key.
    """
    errors = {"error": listed.error, "record_errors": as_json(listed.record_errors)}
    rows = db.rows(SQL["record_try"], {"id": network, "whole": listed.whole, **errors})
    if not rows:
        return False
    is_configured, was_never_listed = rows[0].configured, rows[0].never_listed
    polled = _set_listers(
        db, network, listed, interval, admits=is_configured or rows[0].approved, polls_all=bool(triggers)
    )
    _poll(db, polled, Priority.FRESH if triggers else Priority.BULK)
    if any(triggers):
        db.rows(SQL["want_keys"], {"ids": list(polled)})
    if not is_configured:
        return False
    _set_members(db, network, listed, is_first_whole=was_never_listed and listed.whole)
    return True


def _set_listers(
    db: Queryable, network: str, listed: ListResult, interval: float, *, admits: bool, polls_all: bool
) -> set[str]:
    """Stores who lists which index. Returns the indexes to poll, which are at least those for which that changed."""
    urls = _urls_by_lister(listed.listing)
    before = set(db.records(_Lister, SQL["listers"], {"id": network}))
    added = urls.keys() - before if admits else set()
    dropped = before - urls.keys() if listed.whole else set()
    if added:
        listers = as_json([{**each._asdict(), "url": urls[each]} for each in added])
        db.rows(SQL["add_listers"], {"id": network, "listers": listers, "interval": float(interval)})
    if dropped:
        listers = as_json([each._asdict() for each in dropped])
        db.rows(SQL["drop_listers"], {"id": network, "listers": listers})
    return {each.id for each in added | (before if polls_all else dropped)}


def _urls_by_lister(listing: Listing) -> dict[_Lister, str]:
    return {
        _Lister(fingerprint(url), subscriber): url for subscriber, urls in listing.items() for url in urls
    }


def _set_members(db: Queryable, network: str, listed: ListResult, *, is_first_whole: bool) -> None:
    """Stores the network's members, and syncs the catalogs of each publisher that joined or left."""
    members = {"id": network, "whole": listed.whole, "subscribers": as_json(list(listed.listing))}
    nodes = [row.subscriber for row in db.rows(SQL["set_members"], members)]
    if is_first_whole:
        nodes += [row.node_id for row in db.rows(SQL["non_members_naming"], {"id": network})]
    if nodes:
        queue.enqueue(
            db, SYNC, db.records(Job, SQL["catalogs_naming"], {"id": network, "nodes": nodes}), Priority.FRESH
        )
    if is_first_whole:
        _drop_leaving(db)


def _poll(db: Queryable, index_ids: Collection[object], priority: Priority = Priority.BULK) -> None:
    if index_ids:
        polls = db.records(Job, SQL["index_owners"], {"ids": [str(each) for each in index_ids]})
        queue.enqueue(db, POLL, polls, priority)


def scope(db: Queryable) -> set[str]:
    return {row.id for row in db.rows(SQL["scope"])}


class OutsideNetwork(NamedTuple):
    """A network that is not configured, and whose sellers a trigger has admitted."""

    id: str
    approved: bool
    sellers: int


def outside(db: Queryable) -> list[OutsideNetwork]:
    return db.records(OutsideNetwork, SQL["outside"])


def approve(db: Queryable, network: str) -> None:
    db.rows(SQL["approve"], {"ids": [network]})


def remove(db: Queryable, network: str) -> int:
    """Forgets an outside network, and hides at once the catalogs that only it listed. Returns their number."""
    catalogs = db.records(Job, SQL["catalogs_only_of"], {"id": network})
    queue.enqueue(db, SYNC, catalogs, Priority.URGENT)
    db.rows(
        SQL["remove"],
        {"id": network, "catalogs": [each.key for each in catalogs]},
    )
    return len(catalogs)
