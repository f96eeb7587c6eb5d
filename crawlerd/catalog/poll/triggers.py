"""Triggered runs, which list networks or poll a seller's indexes at once: starting them, and their progress."""

import uuid
from collections.abc import Collection, Sequence
from datetime import datetime
from typing import Any, NamedTuple

from crawlerd.catalog.kinds import LIST, POLL
from crawlerd.catalog.poll.networks import SQL as NETWORK_SQL
from crawlerd.db import queue
from crawlerd.db.queue import Job, Priority
from crawlerd.db.sql import Queryable, Statements
from crawlerd.errors import OverLimit
from crawlerd.ids import fingerprint
from crawlerd.text import format_time

SQL = Statements(__file__, NETWORK_SQL)
MAX_OPEN_RUNS = 1000
KEPT_RUNS = 1000
SELLER_BURST = 5
_SECONDS_FOR_EACH_INDEX = 0.015
"""Rounds that strangers trigger are spaced by their cost."""


class _Run(NamedTuple):
    id: str
    subscriber: str | None
    networks: list[str]
    errors: dict[str, str]
    created_at: datetime
    started_at: datetime | None
    finished_at: datetime
    """This time is valid only if `finished` is true."""
    counts: dict[str, Any]
    finished: bool

    @property
    def state(self) -> str:
        if self.finished:
            return "finished"
        return "running" if self.started_at else "pending"


def request(db: Queryable, network_ids: Collection[str], *, has_key: bool) -> str:
    """Returns the id of the run that will list these networks next. Run it in a transaction."""
    networks = sorted(set(network_ids))
    _check_open_runs(db, of_sellers=False)
    cost = 0.0 if has_key else _SECONDS_FOR_EACH_INDEX
    waits = db.rows(SQL["waits"], {"networks": networks, "cost": cost})
    queue.enqueue(db, LIST, (Job(row.name, row.name, max(0.0, row.wait)) for row in waits), Priority.FRESH)
    if has_key:
        db.rows(SQL["approve"], {"ids": networks})
    run = {"networks": networks, "hash": fingerprint(*networks), "has_key": has_key}
    return str(db.rows(SQL["join_or_add"], run)[0].id)


def request_seller(db: Queryable, subscriber: str) -> str | None:
    """Returns the id of a run that reads this seller's indexes afresh. Run it in a transaction.

    Returns None, and stores nothing, if the seller has no known index.
    """
    polls = db.records(Job, SQL["indexes_of_seller"], {"subscriber": subscriber})
    if not polls:
        return None
    _check_open_runs(db, of_sellers=True)
    if not db.rows(SQL["count_seller_trigger"], {"subscriber": subscriber, "burst": SELLER_BURST}):
        raise OverLimit(f"a seller may be triggered {SELLER_BURST} times in a row, and then once a second")
    queue.enqueue(db, POLL, polls, Priority.FRESH)
    ids = [job.key for job in polls]
    db.rows(SQL["forget_validators"], {"indexes": ids})
    run = {"subscriber": subscriber, "hash": fingerprint(subscriber), "indexes": ids}
    return str(db.rows(SQL["add_for_seller"], run)[0].id)


def open_run(db: Queryable, lease: queue.Lease) -> str | None:
    """Returns the id of the unfinished run that this listing, poll or sync belongs to."""
    return next(
        (row.id for row in db.rows(SQL["open_for_job"], {"kind": lease.kind, "key": lease.key})), None
    )


def _check_open_runs(db: Queryable, *, of_sellers: bool) -> None:
    """Raises OverLimit at 1,000 open runs. Sellers' runs are counted separately, so they cannot block networks'."""
    if db.rows(SQL["open_runs"], {"of_sellers": of_sellers})[0].count >= MAX_OPEN_RUNS:
        raise OverLimit(f"{MAX_OPEN_RUNS} triggered runs are under way; try again later")


def start(db: Queryable, network: str) -> dict[str, bool]:
    """Marks the runs that wait for this network's listing as started. Says for each id whether it came with a key."""
    return dict(db.rows(SQL["start"], {"network": network}))


def mark_listed(db: Queryable, run_ids: Sequence[str], network: str, error: str | None) -> None:
    if run_ids:
        db.rows(SQL["mark_listed"], {"ids": list(run_ids), "network": network, "error": error})


def read(db: Queryable, run_id: uuid.UUID) -> dict[str, Any] | None:
    """The reply of GET /crawl/runs/{runId}."""
    runs = db.records(_Run, SQL["read"], {"id": run_id})
    if not runs:
        return None
    run = runs[0]
    reply: dict[str, Any] = {"runId": run.id, "networkIds": run.networks}
    if run.subscriber:
        reply["subscriberId"] = run.subscriber
    reply["state"] = run.state
    reply["createdAt"] = format_time(run.created_at)
    if run.started_at:
        reply["startedAt"] = format_time(run.started_at)
    if run.finished:
        reply["finishedAt"] = format_time(run.finished_at)
    return reply | {"networkErrors": run.errors} | run.counts


def close_finished(db: Queryable) -> None:
    db.rows(SQL["close_finished"])


def prune(db: Queryable, seconds: float) -> None:
    db.rows(SQL["prune_clocks"])
    db.rows(SQL["prune"], {"seconds": float(seconds), "kept": KEPT_RUNS})
