"""An operator's repairs, such as retry, resync and block. Each changes stored state and queues jobs.

Call each function in a transaction, except the resyncs, which make their own.
An integer result is the number of catalogs affected.
"""

from collections.abc import Sequence
from datetime import datetime
from functools import partial
from typing import NamedTuple

from crawlerd.catalog import feedback, selection
from crawlerd.catalog.admin import status
from crawlerd.catalog.feedback import Note
from crawlerd.catalog.formats import scope
from crawlerd.catalog.kinds import LIST, POLL, RECHECK, SYNC
from crawlerd.catalog.poll import indexes
from crawlerd.catalog.push import deliveries, targets
from crawlerd.catalog.selection import Kind, Selection
from crawlerd.db import queue
from crawlerd.db.queue import Job, Priority
from crawlerd.db.sql import Queryable, Statements, from_column, to_column
from crawlerd.errors import CrawlerdError
from crawlerd.ids import fingerprint
from crawlerd.text import format_time, printable

SQL = Statements(__file__, indexes.SQL, status.SQL)

_REASON_LENGTH = 400
_NOTE_LENGTH = 2000
_WAIT_FOR_POLL = 60.0
_RESYNC_BATCH = 1000


class _FailingRow(NamedTuple):
    id: str
    node_id: str
    has_job: bool
    has_index: bool
    has_recheck: bool
    damaged: list[str]


class _BlockRow(NamedTuple):
    node_id: str
    catalog_id: str
    provider_id: str
    reason: str
    note: str
    wipes: bool
    blocked_at: datetime
    hides: list[str]


class _TakedownRow(NamedTuple):
    id: str
    node_id: str
    catalog_id: str
    cause: str
    due_at: datetime


def retry(db: Queryable, chosen: Selection) -> int:
    """Resets the attempts of failing catalogs, and has their listings, indexes and keys read again.

    It also forgets a wait or a size limit that Discovery has asked for.
    """
    failing = db.records(_FailingRow, SQL["to_retry"], chosen.columns)
    syncs = []
    for row in failing:
        if row.has_job:
            # Delay the sync by 60 s, or it would fail again before the poll has run. The poll ends the delay.
            delay = _WAIT_FOR_POLL if row.has_index else 0
            syncs.append(Job(row.id, row.node_id, delay))
    queue.enqueue(db, SYNC, syncs, Priority.FRESH, rearm=True)
    deliveries.put_in_doubt(db, [name for row in failing for name in row.damaged])
    ids = {"ids": [row.id for row in failing]}
    networks = db.rows(SQL["networks_to_retry"], chosen.columns | ids)
    queue.enqueue(db, LIST, (Job(row.name, row.name) for row in networks), Priority.FRESH)
    polls = db.records(Job, SQL["indexes_to_retry"], chosen.columns | ids)
    queue.enqueue(db, POLL, polls, Priority.FRESH)
    queue.park(db, RECHECK, (Job(row.id, row.node_id) for row in failing if row.has_recheck))
    targets.forget_limits(db)
    db.rows(SQL["mark_retried"], {"ids": [job.key for job in polls]})
    return len(failing)


def resync(db: Queryable, chosen: Selection) -> int:
    """Marks deliveries as in doubt, so that each push and wipe is repeated. Also queues catalogs never sent."""
    ids = [row.id for row in db.rows(SQL["chosen_ids"], chosen.columns)]
    # Each batch commits by itself, so that fetchers never wait long for the locks on its jobs.
    batches = (ids[start : start + _RESYNC_BATCH] for start in range(0, len(ids), _RESYNC_BATCH))
    return sum(db.transact(partial(_resync_batch, ids=batch)) for batch in batches)


def _resync_batch(db: Queryable, ids: list[str]) -> int:
    rows = db.rows(SQL["to_resync"], {"ids": ids})
    undelivered = [Job(row.id, row.node_id) for row in rows if row.is_wanted and not row.delivered_as]
    queue.enqueue(db, SYNC, undelivered, Priority.BULK, rearm=True)
    return len(undelivered) + deliveries.put_in_doubt(db, [name for row in rows for name in row.delivered_as])


def resync_restored(db: Queryable, chosen: Selection) -> int:
    """Resyncs after crawlerd's database was restored. Each push waits until the catalog's index is read again."""

    def mark_unread(session: Queryable) -> None:
        _read_again(session, chosen)
        session.rows(SQL["mark_unread"], chosen.columns)

    db.transact(mark_unread)
    return resync(db, chosen)


class AwaitingIndex(NamedTuple):
    node_id: str
    catalog_id: str
    index_url: str | None


def awaiting_index(db: Queryable, chosen: Selection) -> list[AwaitingIndex]:
    """The catalogs that were on sale in a restored backup, and whose entries have not been read since."""
    rows = db.records(AwaitingIndex, SQL["awaiting_index"], chosen.columns)
    return [row._replace(catalog_id=from_column(row.catalog_id)) for row in rows]


class BlockedIds(NamedTuple):
    """What one block names: a catalog, a provider, or the whole node if both are empty."""

    node_id: str
    catalog_id: str = ""
    provider_id: str = ""

    def __str__(self) -> str:
        if self.provider_id:
            return f"provider {self.provider_id} of {self.node_id}"
        return f"{self.catalog_id or 'every catalog'} of {self.node_id}"

    @property
    def name(self) -> str:
        return self.catalog_id or self.provider_id or self.node_id

    @property
    def selection(self) -> Selection:
        catalogs, providers = ((each,) if each else () for each in (self.catalog_id, self.provider_id))
        return Selection((self.node_id,), catalogs, providers)

    @property
    def columns(self) -> dict[str, object]:
        return {name: to_column(value) for name, value in self._asdict().items()}


class Grounds(NamedTuple):
    """Why an operator did something."""

    reason: str
    """The publisher can read the reason."""
    note: str = ""
    """Only the operator can read the note."""


class ListedBlock(NamedTuple):
    what: BlockedIds
    grounds: Grounds
    wipes: bool
    at: datetime
    hides: list[str]
    """The ids of the catalogs that it holds off sale."""

    def to_json(self) -> dict[str, object]:
        ids = dict(zip(("nodeId", "catalogId", "providerId"), self.what, strict=True))
        return (
            ids
            | self.grounds._asdict()
            | {"wipes": self.wipes, "time": format_time(self.at), "hides": self.hides}
        )


def block(db: Queryable, chosen: Selection, grounds: Grounds, *, wipes: bool = False) -> int:
    """Blocks the selection, including what is published later. So a named node need not be known yet."""
    if not chosen.nodes:
        selection.require(db, chosen)
    reason, note = printable(grounds.reason, _REASON_LENGTH), printable(grounds.note, _NOTE_LENGTH)
    count = _queue_syncs(db, chosen, Priority.URGENT)
    kind = _narrowest_kind(chosen)
    nodes_of = selection.nodes_by_id(db, chosen, kind)
    for name in chosen.ids(kind):
        nodes: Sequence[str] = [name]
        if kind != "nodes":
            nodes = chosen.nodes or nodes_of[name]
        for node in nodes:
            what = _blocked(node, kind, name)
            db.rows(SQL["block"], {**what.columns, "reason": reason, "note": note, "wipes": wipes})
            # Each sync reports a provider's block for its own catalog. A node gets no feedback on another's catalog.
            if kind != "providers" and node in nodes_of.get(name, [node]):
                feedback.record(db, [Note(node, what.catalog_id, scope.blocked(reason))])
    return count


def _blocked(node: str, kind: Kind, name: str) -> BlockedIds:
    if kind == "catalogs":
        return BlockedIds(node, catalog_id=name)
    return BlockedIds(node, provider_id=name) if kind == "providers" else BlockedIds(node)


def _narrowest_kind(chosen: Selection) -> Kind:
    if chosen.catalogs:
        return "catalogs"
    return "providers" if chosen.providers else "nodes"


def unblock(db: Queryable, chosen: Selection) -> int:
    """Removes the blocks that name exactly these ids. Unblocking a node leaves the blocks on its catalogs."""
    kind = _narrowest_kind(chosen)
    existing = [each.what for each in blocks(db, Selection(chosen.nodes))]
    count = _queue_syncs(db, chosen, Priority.FRESH)
    for name in chosen.ids(kind):
        to_remove = [each for each in existing if _names_exactly(each, kind, name)]
        if kind != "nodes":
            _refuse_if_node_is_blocked(_nodes_meant(db, chosen, name, to_remove), existing)
        if not to_remove:
            raise _not_blocked(db, name)
        if len(to_remove) > 1 and not chosen.nodes:
            nodes = ", ".join(each.node_id for each in to_remove)
            raise CrawlerdError(f"{name} is blocked on several nodes ({nodes}); add --node")
        for each in to_remove:
            db.rows(SQL["unblock"], each.columns)
    return count


def _names_exactly(what: BlockedIds, kind: Kind, name: str) -> bool:
    return what.name == name and what == _blocked(what.node_id, kind, name)


def _nodes_meant(db: Queryable, chosen: Selection, name: str, to_remove: list[BlockedIds]) -> Sequence[str]:
    """The nodes whose catalog or provider an operator means by `name`."""
    if to_remove:
        return [each.node_id for each in to_remove]
    if chosen.nodes:
        return chosen.nodes
    return selection.nodes_by_id(db, chosen, _narrowest_kind(chosen)).get(name, [])


def _refuse_if_node_is_blocked(nodes: Sequence[str], existing: list[BlockedIds]) -> None:
    for node in nodes:
        if BlockedIds(node) in existing:
            raise CrawlerdError(f"all of {node} is blocked; undo that first, with --node alone")


def _not_blocked(db: Queryable, name: str) -> CrawlerdError:
    others = [each.what.name for each in blocks(db, Selection()) if each.what.name != name]
    hint = selection.nearest(name, others)
    return CrawlerdError(f"{name} has no block of its own{hint}; `crawlerd block --list` shows the blocks")


def blocks(db: Queryable, chosen: Selection) -> list[ListedBlock]:
    """The blocks that name the chosen ids."""
    return [
        ListedBlock(
            BlockedIds(row.node_id, from_column(row.catalog_id), from_column(row.provider_id)),
            Grounds(row.reason, row.note),
            row.wipes,
            row.blocked_at,
            [from_column(each) for each in row.hides],
        )
        for row in db.records(_BlockRow, SQL["blocks"], chosen.columns)
    ]


def release(db: Queryable, identifier: str, grounds: Grounds) -> BlockedIds:
    """Wipes the catalog that holds the id, and blocks it so that it cannot claim the id again. Returns it."""
    rows = db.rows(SQL["holder"], {"id": to_column(identifier)})
    if not rows:
        held = (from_column(row.id) for row in db.rows(SQL["held_ids"]))
        raise CrawlerdError(f"no catalog holds the id {identifier}{selection.nearest(identifier, held)}")
    holder = BlockedIds(rows[0].node_id, from_column(rows[0].catalog_id))
    block(db, Selection((holder.node_id,), (holder.catalog_id,)), grounds, wipes=True)
    return holder


class AwaitingApproval(NamedTuple):
    node_id: str
    catalog_id: str
    cause: str
    since: datetime


def awaiting_approval(db: Queryable, chosen: Selection) -> list[AwaitingApproval]:
    rows = db.records(_TakedownRow, SQL["awaiting_approval"], chosen.columns)
    return [AwaitingApproval(row.node_id, from_column(row.catalog_id), row.cause, row.due_at) for row in rows]


def fingerprint_of(waiting: Sequence[AwaitingApproval]) -> str:
    return fingerprint(*(name for each in waiting for name in (each.node_id, each.catalog_id, each.cause)))


def approve(db: Queryable, chosen: Selection) -> int:
    """Approves the takedowns that wait now. Later takedowns are not covered."""
    waiting = db.records(_TakedownRow, SQL["awaiting_approval"], chosen.columns)
    queue.enqueue(db, SYNC, (Job(row.id, row.node_id) for row in waiting), Priority.URGENT, rearm=True)
    return len(db.rows(SQL["approve"], {"ids": [row.id for row in waiting]}))


def reset(db: Queryable, chosen: Selection) -> int:
    """Forgets the versions seen so far, so that the next verified entry is taken. Retirement stays final."""
    _read_again(db, chosen)
    return int(db.rows(SQL["reset"], chosen.columns)[0].count)


def _queue_syncs(db: Queryable, chosen: Selection, priority: Priority) -> int:
    jobs = db.records(Job, SQL["verified"], chosen.columns)
    queue.enqueue(db, SYNC, jobs, priority, rearm=True)
    return len(jobs)


def _read_again(db: Queryable, chosen: Selection) -> None:
    queue.enqueue(db, POLL, db.records(Job, SQL["read_again"], chosen.columns), Priority.FRESH)
