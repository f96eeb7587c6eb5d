"""What an operator does to catalogs. Each repair changes stored state and queues the work that follows.

Run them in a transaction. Those that return a number return that of the catalogs concerned.
"""

from typing import Any, NamedTuple

from crawlerd.catalog.rules import scope
from crawlerd.catalog.store import POLL, SYNC, deliveries, feedback
from crawlerd.catalog.store.feedback import Note
from crawlerd.db import queue
from crawlerd.db.queue import Job
from crawlerd.db.sql import Queryable, Statements, from_column, to_column
from crawlerd.errors import CrawlerdError
from crawlerd.text import printable

SQL = Statements(__file__)


class Selection(NamedTuple):
    """One catalog, one node's catalogs, or with neither id all of them."""

    node_id: str | None = None
    catalog_id: str | None = None

    @property
    def columns(self) -> dict[str, object]:
        return {name: value and to_column(value) for name, value in self._asdict().items()}


def find(db: Queryable, wanted: Selection) -> Selection:
    """Fills in the node of a catalog. Raises if the selection names nothing, or catalogs of several nodes."""
    if wanted == Selection():
        return wanted
    nodes = [row.node_id for row in db.rows(SQL["nodes"], wanted.columns)]
    if not nodes:
        what = f"catalog {wanted.catalog_id}" if wanted.catalog_id else f"catalog of {wanted.node_id}"
        raise CrawlerdError(f"no {what} is known; `crawlerd status` lists those that are")
    if len(nodes) > 1:
        raise CrawlerdError(f"several nodes list {wanted.catalog_id} ({', '.join(nodes)}); add --node")
    return wanted._replace(node_id=nodes[0])


def retry(db: Queryable, chosen: Selection) -> int:
    """Gives parked, abandoned and failing catalogs a full retry budget, and has refused entries checked again."""
    failing = _sync(db, db.rows(SQL["failing"], chosen.columns))
    _read_again(db, chosen, refused_only=True)
    return failing + int(db.rows(SQL["refused"], chosen.columns)[0].count)


def resync(db: Queryable, chosen: Selection) -> int:
    """Puts deliveries in doubt, so that each push and wipe is sent again from what is stored."""
    return deliveries.doubt(db, [row.id for row in db.rows(SQL["claims"], chosen.columns)])


def resync_restored(db: Queryable, chosen: Selection) -> int:
    """The same for a database from a backup: nothing is pushed before an index has shown its entry again."""
    count = resync(db, chosen)
    _read_again(db, chosen, refused_only=False)
    db.rows(SQL["distrust"], chosen.columns)
    return count


class Waiting(NamedTuple):
    node_id: str
    catalog_id: str
    index_url: str | None


def awaiting_index(db: Queryable, chosen: Selection) -> list[Waiting]:
    """The catalogs that were on sale in a restored backup, and whose entries have not been read since."""
    rows = db.rows(SQL["awaiting_index"], chosen.columns)
    return [Waiting(row.node_id, from_column(row.catalog_id), row.url) for row in rows]


def block(db: Queryable, chosen: Selection, reason: str, *, wipes: bool = False) -> int:
    """It also holds for catalogs that the node has yet to publish."""
    assert chosen.node_id
    reason = printable(reason, 400)
    count = _sync(db, db.rows(SQL["verified"], chosen.columns))
    db.rows(SQL["block"], {**chosen.columns, "reason": reason, "wipes": wipes})
    feedback.record(db, [Note(chosen.node_id, chosen.catalog_id or "", scope.blocked(reason))])
    return count


def unblock(db: Queryable, chosen: Selection) -> int:
    if chosen.catalog_id and any((row.node_id, row.catalog_id) == (chosen.node_id, "") for row in blocks(db)):
        raise CrawlerdError(f"all of {chosen.node_id} is blocked; undo that first, with --node alone")
    if not db.rows(SQL["unblock"], chosen.columns):
        name = chosen.catalog_id or chosen.node_id
        raise CrawlerdError(f"{name} has no block of its own; `crawlerd block --list` shows the blocks")
    return _sync(db, db.rows(SQL["verified"], chosen.columns))


def blocks(db: Queryable) -> list[Any]:
    """Rows of `node_id`, `catalog_id` (empty for a whole node), `reason`, `wipes` and `blocked_at`."""
    return [row._replace(catalog_id=from_column(row.catalog_id)) for row in db.rows(SQL["blocks"])]


def release(db: Queryable, identifier: str, reason: str) -> Selection:
    """Has the id's holder wiped, and blocked so that it cannot claim the id again. Returns the holder."""
    for row in db.rows(SQL["holder"], {"id": to_column(identifier)}):
        holder = Selection(row.node_id, from_column(row.catalog_id))
        block(db, holder, reason, wipes=True)
        return holder
    raise CrawlerdError(f"no catalog holds the id {identifier}")


def reset(db: Queryable, chosen: Selection) -> int:
    """Forgets the versions seen so far, so that the next verified entry is taken. Retirement stays final."""
    _read_again(db, chosen, refused_only=False)
    return int(db.rows(SQL["reset"], chosen.columns)[0].count)


def _sync(db: Queryable, rows: list[Any]) -> int:
    queue.enqueue(db, SYNC, (Job(*row) for row in rows), rearm=True)
    return len({row.id for row in rows})


def _read_again(db: Queryable, chosen: Selection, *, refused_only: bool) -> None:
    indexes = db.rows(SQL["read_again"], {**chosen.columns, "refused_only": refused_only})
    queue.enqueue(db, POLL, (Job(*row) for row in indexes))
