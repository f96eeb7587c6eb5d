"""Triggered runs: asking for one, and following it."""

import uuid
from collections.abc import Collection, Sequence
from typing import Any

from crawlerd.catalog.store import LIST, POLL
from crawlerd.db import queue
from crawlerd.db.queue import Job
from crawlerd.db.sql import Queryable, Statements
from crawlerd.errors import OverLimit
from crawlerd.ids import fingerprint
from crawlerd.text import format_time

SQL = Statements(__file__)
MAX_OPEN_RUNS = 1000
KEPT_RUNS = 1000
SELLER_BURST = 5


def request(db: Queryable, network_ids: Collection[str]) -> str:
    """Returns the id of the run that will list these networks next. Run it in a transaction."""
    networks = sorted(set(network_ids))
    _check_open_runs(db, of_sellers=False)
    waits = db.rows(SQL["waits"], {"networks": networks})
    queue.enqueue(
        db, LIST, (Job(name, name, wait if wait > 0 else queue.AHEAD_OF_ALL) for name, wait in waits)
    )
    return str(db.rows(SQL["join_or_add"], {"networks": networks, "hash": fingerprint(*networks)})[0].id)


def request_seller(db: Queryable, subscriber: str) -> str | None:
    """Returns the id of a run that reads this seller's indexes afresh. Run it in a transaction.

    For a seller with no known index it stores nothing, and returns None.
    """
    indexes = db.rows(SQL["indexes_of_seller"], {"subscriber": subscriber})
    if not indexes:
        return None
    _check_open_runs(db, of_sellers=True)
    if not db.rows(SQL["spend_turn"], {"subscriber": subscriber, "burst": SELLER_BURST}):
        raise OverLimit(f"a seller may be triggered {SELLER_BURST} times in a row, and then once a second")
    queue.enqueue(db, POLL, (Job(index.id, index.owner, queue.AHEAD_OF_ALL) for index in indexes))
    ids = [index.id for index in indexes]
    db.rows(SQL["forget_validators"], {"indexes": ids})
    run = {"subscriber": subscriber, "hash": fingerprint(subscriber), "indexes": ids}
    return str(db.rows(SQL["add_for_seller"], run)[0].id)


def _check_open_runs(db: Queryable, *, of_sellers: bool) -> None:
    """The two kinds of run are counted apart, so that a crowd of sellers cannot shut out a network's trigger."""
    if db.rows(SQL["open_runs"], {"of_sellers": of_sellers})[0].count >= MAX_OPEN_RUNS:
        raise OverLimit(f"{MAX_OPEN_RUNS} triggered runs are under way; try again later")


def start(db: Queryable, network: str) -> list[str]:
    """The runs that were waiting for this network to be listed."""
    return [row.id for row in db.rows(SQL["start"], {"network": network})]


def listed(db: Queryable, run_ids: Sequence[str], network: str, error: str | None) -> None:
    if run_ids:
        db.rows(SQL["listed"], {"ids": list(run_ids), "network": network, "error": error})


def read(db: Queryable, run_id: uuid.UUID) -> dict[str, Any] | None:
    """The reply of GET /crawl/runs/{runId}."""
    for run in db.rows(SQL["read"], {"id": run_id}):
        times = {
            "createdAt": run.created_at,
            "startedAt": run.started_at,
            "finishedAt": run.finished and run.finished_at,
        }
        return {
            "runId": run.id,
            "networkIds": run.networks,
            **({"subscriberId": run.subscriber} if run.subscriber else {}),
            "state": "finished" if run.finished else "running" if run.started_at else "pending",
            **{name: format_time(moment) for name, moment in times.items() if moment},
            "networkErrors": run.errors,
            **run.counts,
        }
    return None


def close_finished(db: Queryable) -> None:
    db.rows(SQL["close_finished"])


def prune(db: Queryable, seconds: float) -> None:
    db.rows(SQL["prune_clocks"])
    db.rows(SQL["prune"], {"seconds": float(seconds), "kept": KEPT_RUNS})
