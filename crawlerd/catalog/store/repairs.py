"""What an operator does to catalogs. Each repair changes stored state and queues the work that follows.

Run them in a transaction. Those that return a number return that of the catalogs concerned.
"""

from datetime import datetime
from typing import Any, NamedTuple

from crawlerd.catalog.rules import scope
from crawlerd.catalog.store import LIST, POLL, SYNC, deliveries, feedback, indexes, selection, status
from crawlerd.catalog.store.feedback import Note
from crawlerd.catalog.store.selection import Kind, Selection
from crawlerd.db import queue
from crawlerd.db.queue import Job
from crawlerd.db.sql import Queryable, Statements, from_column, to_column
from crawlerd.errors import CrawlerdError
from crawlerd.text import printable

SQL = Statements(__file__, indexes.SQL, status.SQL)

_REASON_LENGTH = 400
_NOTE_LENGTH = 2000
_WAIT_FOR_POLL = 60.0


def retry(db: Queryable, chosen: Selection) -> int:
    """Gives what fails a full retry budget, and has its listing, its index and its keys read again."""
    failing = db.rows(SQL["to_retry"], chosen.columns)
    # The poll brings these forward, so that they do not repeat a fault that it is about to clear.
    syncs = (
        Job(row.id, row.node_id, _WAIT_FOR_POLL if row.has_index else 0) for row in failing if row.has_job
    )
    queue.enqueue(db, SYNC, syncs, rearm=True)
    queue.enqueue(
        db, LIST, (Job(row.name, row.name) for row in db.rows(SQL["failing_networks"], chosen.columns))
    )
    ids = {"ids": [row.id for row in failing]}
    polls = db.rows(SQL["indexes_to_retry"], chosen.columns | ids)
    queue.enqueue(db, POLL, (Job(*row) for row in polls))
    db.rows(SQL["rearm_refusals"], ids)
    db.rows(SQL["mark_retried"], {"ids": [row.id for row in polls]})
    return len(failing)


def resync(db: Queryable, chosen: Selection) -> int:
    """Puts deliveries in doubt, so that each push and wipe is sent again, and queues what was never sent."""
    undelivered = _sync(db, db.rows(SQL["undelivered"], chosen.columns))
    return undelivered + deliveries.put_in_doubt(
        db, [row.id for row in db.rows(SQL["claims"], chosen.columns)]
    )


def resync_restored(db: Queryable, chosen: Selection) -> int:
    """The same for a database from a backup: nothing is pushed before an index has shown its entry again."""
    count = resync(db, chosen)
    _read_again(db, chosen)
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


class Blocked(NamedTuple):
    """What one block names: a catalog, a provider, or with neither the whole node."""

    node_id: str
    catalog_id: str = ""
    provider_id: str = ""

    def __str__(self) -> str:
        what = f"provider {self.provider_id}" if self.provider_id else self.catalog_id or "every catalog"
        return f"{what} of {self.node_id}"

    @property
    def name(self) -> str:
        return self.catalog_id or self.provider_id or self.node_id

    @property
    def columns(self) -> dict[str, object]:
        return {name: to_column(value) for name, value in self._asdict().items()}


class Grounds(NamedTuple):
    reason: str
    """The publisher can read it."""
    note: str = ""
    """Only the operator can."""


class Block(NamedTuple):
    what: Blocked
    grounds: Grounds
    wipes: bool
    at: datetime


def block(db: Queryable, chosen: Selection, grounds: Grounds, *, wipes: bool = False) -> int:
    """It also holds for catalogs that are yet to be published, so a named node need not be known."""
    if not chosen.nodes:
        selection.require(db, chosen)
    reason, note = printable(grounds.reason, _REASON_LENGTH), printable(grounds.note, _NOTE_LENGTH)
    count = _sync(db, db.rows(SQL["verified"], chosen.columns))
    kind = _finest_kind(chosen)
    holders = selection.holders(db, chosen, kind)
    for name in chosen.ids(kind):
        for node in [name] if kind == "nodes" else chosen.nodes or holders[name]:
            what = _blocked(node, kind, name)
            db.rows(SQL["block"], {**what.columns, "reason": reason, "note": note, "wipes": wipes})
            # Syncs tell of a provider's block, catalog by catalog. No node is told of another's catalog.
            if kind != "providers" and node in holders.get(name, [node]):
                feedback.record(db, [Note(node, what.catalog_id, scope.blocked(reason))])
    return count


def _blocked(node: str, kind: Kind, name: str) -> Blocked:
    if kind == "catalogs":
        return Blocked(node, catalog_id=name)
    return Blocked(node, provider_id=name) if kind == "providers" else Blocked(node)


def _finest_kind(chosen: Selection) -> Kind:
    if chosen.catalogs:
        return "catalogs"
    return "providers" if chosen.providers else "nodes"


def unblock(db: Queryable, chosen: Selection) -> int:
    """Lifts the blocks that name exactly these ids: a node's own block, and not those of its catalogs."""
    kind = _finest_kind(chosen)
    in_force = [each.what for each in blocks(db, Selection(chosen.nodes))]
    count = _sync(db, db.rows(SQL["verified"], chosen.columns))
    for name in chosen.ids(kind):
        lifted = [
            each for each in in_force if each == _blocked(each.node_id, kind, name) and each.name == name
        ]
        nodes = [each.node_id for each in lifted] or chosen.nodes or _nodes_using(db, chosen, name)
        if kind != "nodes" and (whole := [node for node in nodes if Blocked(node) in in_force]):
            raise CrawlerdError(f"all of {whole[0]} is blocked; undo that first, with --node alone")
        if not lifted:
            others = [each.what.name for each in blocks(db, Selection()) if each.what.name != name]
            hint = selection.nearest(name, others)
            raise CrawlerdError(
                f"{name} has no block of its own{hint}; `crawlerd block --list` shows the blocks"
            )
        if len(lifted) > 1 and not chosen.nodes:
            raise CrawlerdError(f"{name} is blocked on several nodes ({', '.join(nodes)}); add --node")
        for each in lifted:
            db.rows(SQL["unblock"], each.columns)
    return count


def _nodes_using(db: Queryable, chosen: Selection, name: str) -> list[str]:
    return selection.holders(db, chosen, _finest_kind(chosen)).get(name, [])


def blocks(db: Queryable, chosen: Selection) -> list[Block]:
    """The blocks that name the chosen ids."""
    return [
        Block(
            Blocked(row.node_id, from_column(row.catalog_id), from_column(row.provider_id)),
            Grounds(row.reason, row.note),
            row.wipes,
            row.blocked_at,
        )
        for row in db.rows(SQL["blocks"], chosen.columns)
    ]


def release(db: Queryable, identifier: str, grounds: Grounds) -> Blocked:
    """Has the id's holder wiped, and blocked so that it cannot claim the id again. Returns the holder."""
    for row in db.rows(SQL["holder"], {"id": to_column(identifier)}):
        holder = Blocked(row.node_id, from_column(row.catalog_id))
        block(db, Selection((holder.node_id,), (holder.catalog_id,)), grounds, wipes=True)
        return holder
    held = (from_column(row.id) for row in db.rows(SQL["held_ids"]))
    raise CrawlerdError(f"no catalog holds the id {identifier}{selection.nearest(identifier, held)}")


class Braked(NamedTuple):
    node_id: str
    catalog_id: str
    cause: str
    since: datetime


def awaiting_approval(db: Queryable, chosen: Selection) -> list[Braked]:
    rows = db.rows(SQL["awaiting_approval"], chosen.columns)
    return [Braked(row.node_id, from_column(row.catalog_id), row.cause, row.due_at) for row in rows]


def approve(db: Queryable, chosen: Selection) -> int:
    """Lets the takedowns that wait now go ahead. Those that fall due later meet the brake again."""
    waiting = db.rows(SQL["awaiting_approval"], chosen.columns)
    queue.enqueue(db, SYNC, (Job(row.id, row.node_id) for row in waiting), rearm=True)
    return len(db.rows(SQL["approve"], {"ids": [row.id for row in waiting]}))


def reset(db: Queryable, chosen: Selection) -> int:
    """Forgets the versions seen so far, so that the next verified entry is taken. Retirement stays final."""
    _read_again(db, chosen)
    return int(db.rows(SQL["reset"], chosen.columns)[0].count)


def _sync(db: Queryable, rows: list[Any]) -> int:
    queue.enqueue(db, SYNC, (Job(*row) for row in rows), rearm=True)
    return len({row.id for row in rows})


def _read_again(db: Queryable, chosen: Selection) -> None:
    queue.enqueue(db, POLL, (Job(*row) for row in db.rows(SQL["read_again"], chosen.columns)))
