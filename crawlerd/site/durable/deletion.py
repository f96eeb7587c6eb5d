"""Deletes runs and datasets. They are marked as deleted at once, and their rows are then deleted in batches.

Call each function in a transaction.
"""

from collections.abc import Mapping

from crawlerd.db.leadership import PRUNE_BATCH
from crawlerd.db.sql import Queryable, Statements, to_column
from crawlerd.site.durable import runs
from crawlerd.site.postgres import datasets, results

SQL = Statements(__file__)


def delete_run(db: Queryable, run_id: str) -> bool:
    """Marks a run as deleted. Returns whether there is such a run."""
    return _mark_runs(db, "mark_run", {"id": to_column(run_id)})


def delete_dataset(db: Queryable, name: str) -> bool:
    """Marks a dataset and its runs as deleted. Returns whether there is such a dataset."""
    found = db.rows(SQL["mark_dataset"], {"name": to_column(name)})
    _mark_runs(db, "mark_runs_of_dataset", {"name": to_column(name)})
    return bool(found)


def _mark_runs(db: Queryable, statement: str, parameters: Mapping[str, object]) -> bool:
    ids = [row.id for row in db.rows(SQL[statement], parameters)]
    runs.end(db, ids, "cancelled")
    return bool(ids)


def prune(db: Queryable, seconds: float) -> bool:
    """Deletes a batch of what has expired. Returns whether there is more."""
    _mark_runs(db, "mark_expired_runs", {"seconds": float(seconds)})
    return any([_prune_frontiers(db), purge(db)])


def purge(db: Queryable) -> bool:
    """Deletes a batch of the runs and datasets that are marked as deleted. Returns whether there is more."""
    ids = [row.id for row in db.rows(SQL["deleted"])]
    if ids and not any([_delete_frontier_rows(db, ids), results.delete_some(db, ids, PRUNE_BATCH)]):
        db.rows(SQL["delete_runs"], {"ids": ids})
    return datasets.prune(db, PRUNE_BATCH) or bool(ids)


def _prune_frontiers(db: Queryable) -> bool:
    ids = [row.id for row in db.rows(SQL["drained"])]
    if ids and not _delete_frontier_rows(db, ids):
        db.rows(SQL["note_frontier_pruned"], {"ids": ids})
    return bool(ids)


def _delete_frontier_rows(db: Queryable, ids: list[str]) -> bool:
    limit = 5 * PRUNE_BATCH
    return len(db.rows(SQL["prune_frontier"], {"ids": ids, "limit": limit})) == limit
