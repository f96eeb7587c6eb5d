"""The scope, and what each network's listing says."""

from collections.abc import Collection, Iterable
from typing import NamedTuple

from crawlerd.catalog.rules.listing import Listing
from crawlerd.catalog.rules.wishes import Wish
from crawlerd.catalog.store import POLL, SYNC, targets
from crawlerd.catalog.store.indexes import SQL as INDEX_SQL
from crawlerd.db import queue
from crawlerd.db.queue import Job
from crawlerd.db.sql import Queryable, Statements, as_json
from crawlerd.ids import fingerprint

SQL = Statements(__file__, INDEX_SQL)


class Listed(NamedTuple):
    """One attempt to list a network. Only a whole listing can drop a subscriber."""

    listing: Listing
    whole: bool
    error: str | None
    record_errors: dict[str, str]
    """The fault of each subscriber whose record could not be followed in whole."""


def set_scope(db: Queryable, wish: Wish, index_interval: float) -> None:
    """Puts a target, networks and static indexes in force. The caller holds the lock of `fleet`."""
    targets.adopt(db, wish.target)
    interval = {"interval": float(index_interval)}
    joined = db.rows(SQL["configure"], {"ids": sorted(wish.networks)})
    static = as_json([{"id": fingerprint(url), "url": url} for url in sorted(wish.static_indexes)])
    indexes = [row.id for row in db.rows(SQL["set_static"], {"indexes": static, **interval})]
    db.rows(SQL["shorten_waits"], interval)
    _poll(db, indexes)
    if joined:
        _sync_all(db)
    _drop_leaving(db)


def _drop_leaving(db: Queryable) -> None:
    """A network leaves the scope only once every wanted one has been listed, so that a typo hides nothing."""
    db.rows(SQL["lock_leaving"])
    if gone := db.rows(SQL["drop_leaving"]):
        _poll(db, [index for network in gone for index in network.indexes])
        _sync_all(db)


def _sync_all(db: Queryable) -> None:
    queue.enqueue(db, SYNC, (Job(*row) for row in db.rows(SQL["verified_catalogs"])))


def record(db: Queryable, network: str, listed: Listed, interval: float, *, triggered: bool) -> bool:
    """Stores a listing and queues what follows from it. Returns whether the network is in the scope."""
    about = {"id": network, "whole": listed.whole}
    rows = db.rows(
        SQL["record_try"], {**about, "error": listed.error, "record_errors": as_json(listed.record_errors)}
    )
    if not rows:
        return False
    urls = {(fingerprint(url), who): url for who, urls in listed.listing.items() for url in urls}
    before = {tuple(row) for row in db.rows(SQL["listers"], about)}
    added, dropped = urls.keys() - before, before - urls.keys() if listed.whole else set()
    if added:
        listers = as_json([{"id": index, "subscriber": who, "url": urls[index, who]} for index, who in added])
        db.rows(SQL["add_listers"], {**about, "listers": listers, "interval": float(interval)})
    if dropped:
        listers = as_json([{"id": index, "subscriber": who} for index, who in dropped])
        db.rows(SQL["drop_listers"], {**about, "listers": listers})
    due = added | dropped | (before if triggered else set())
    _poll(db, {index for index, _ in due}, queue.AHEAD_OF_ALL if triggered else 0)

    if rows[0].configured:
        members = {**about, "subscribers": as_json(list(listed.listing))}
        nodes = [row.subscriber for row in db.rows(SQL["set_members"], members)]
        if rows[0].never_listed and listed.whole:
            nodes += [row.node_id for row in db.rows(SQL["strangers_naming"], about)]
        _sync_catalogs_naming(db, network, nodes)
        if rows[0].never_listed and listed.whole:
            _drop_leaving(db)
    return bool(rows[0].configured)


def _poll(db: Queryable, index_ids: Collection[object], delay: float = 0) -> None:
    if index_ids:
        owners = db.rows(SQL["index_owners"], {"ids": [str(each) for each in index_ids]})
        queue.enqueue(db, POLL, (Job(row.id, row.owner, delay) for row in owners))


def _sync_catalogs_naming(db: Queryable, network: str, nodes: Iterable[str]) -> None:
    if nodes := list(nodes):
        rows = db.rows(SQL["catalogs_naming"], {"id": network, "nodes": nodes})
        queue.enqueue(db, SYNC, (Job(*row) for row in rows))
