"""The recheck job stands for a refused entry. It stays parked, and each sweep has the entry's index read again."""

from collections.abc import Sequence

from crawlerd.catalog.kinds import POLL
from crawlerd.catalog.poll.indexes import SQL
from crawlerd.db import queue
from crawlerd.db.batch import in_transaction, together
from crawlerd.db.database import Database, Session
from crawlerd.db.queue import DONE, Job, Lease, Priority, Verdict
from crawlerd.db.sql import as_json


class RecheckJob:
    def __init__(self, database: Database) -> None:
        self._recheck_all = in_transaction(database, _recheck_all)

    async def __call__(self, lease: Lease) -> None:
        await together(self._recheck_all, lease)


def _recheck_all(session: Session, leases: Sequence[Lease]) -> list[None]:
    """The poll cancels the job if the entry then passes."""
    jobs = as_json([{"catalog": lease.key, "age": lease.age} for lease in leases])
    refusing = session.rows(SQL["refusing_indexes"], {"jobs": jobs})
    unread = [Job(row.id, row.owner) for row in refusing if not row.was_read]
    queue.enqueue(session, POLL, unread, Priority.BULK)
    refused = {row.catalog for row in refusing}
    queue.settle(session, [(lease, Verdict("park") if lease.key in refused else DONE) for lease in leases])
    session.rows(SQL["forget_validators"], {"indexes": [job.key for job in unread]})
    return [None] * len(leases)
