"""What an operator does to catalogs. Each repair changes stored state and queues the work that follows.

Run each in a transaction. Where one returns a number, that is the number of catalogs concerned.
"""

from collections.abc import Sequence
from datetime import datetime
from typing import NamedTuple

from crawlerd.catalog import feedback, selection
from crawlerd.catalog.admin import status
from crawlerd.catalog.feedback import Note
from crawlerd.catalog.formats import scope
from crawlerd.catalog.kinds import LIST, POLL, SYNC
from crawlerd.catalog.poll import indexes
from crawlerd.catalog.push import deliveries
from crawlerd.catalog.selection import Kind, Selection
from crawlerd.db import queue
from crawlerd.db.queue import Job
from crawlerd.db.sql import Queryable, Statements, from_column, to_column
from crawlerd.errors import CrawlerdError
from crawlerd.text import printable

SQL = Statements(__file__, indexes.SQL, status.SQL)

_REASON_LENGTH = 400
_NOTE_LENGTH = 2000
_WAIT_FOR_POLL = 60.0


class _FailingRow(NamedTuple):
    id: str
    node_id: str
    has_job: bool
    has_index: bool


class _BlockRow(NamedTuple):
    node_id: str
    catalog_id: str
    provider_id: str
    reason: str
    note: str
    wipes: bool
    blocked_at: datetime


class _TakedownRow(NamedTuple):
    id: str
    node_id: str
    catalog_id: str
    cause: str
    due_at: datetime


def retry(db: Queryable, chosen: Selection) -> int:
    """Gives what fails a full retry budget, and has its listing, its index and its keys read again."""
    failing = db.records(_FailingRow, SQL["to_retry"], chosen.columns)
    syncs = []
    for row in failing:
        if row.has_job:
            # The poll brings the sync forward, so that it does not repeat a fault that is about to clear.
            delay = _WAIT_FOR_POLL if row.has_index else 0
            syncs.append(Job(row.id, row.node_id, delay))
    queue.enqueue(db, SYNC, syncs, rearm=True)
    queue.enqueue(
        db, LIST, (Job(row.name, row.name) for row in db.rows(SQL["failing_networks"], chosen.columns))
    )
    ids = {"ids": [row.id for row in failing]}
    polls = db.records(Job, SQL["indexes_to_retry"], chosen.columns | ids)
    queue.enqueue(db, POLL, polls)
    db.rows(SQL["rearm_refusals"], ids)
    db.rows(SQL["mark_retried"], {"ids": [job.key for job in polls]})
    return len(failing)


def resync(db: Queryable, chosen: Selection) -> int:
    """Puts deliveries in doubt, so that each push and wipe is sent again, and queues what was never sent."""
    undelivered = _sync(db, db.records(Job, SQL["undelivered"], chosen.columns))
    return undelivered + deliveries.put_in_doubt(
        db, [row.id for row in db.rows(SQL["claims"], chosen.columns)]
    )


def resync_restored(db: Queryable, chosen: Selection) -> int:
    """Resyncs a database from a backup, where nothing is pushed before an index has shown its entry again."""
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
    rows = db.records(Waiting, SQL["awaiting_index"], chosen.columns)
    return [row._replace(catalog_id=from_column(row.catalog_id)) for row in rows]


class Blocked(NamedTuple):
    """What one block names: a catalog, a provider, or with neither the whole node."""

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
    def columns(self) -> dict[str, object]:
        return {name: to_column(value) for name, value in self._asdict().items()}


class Grounds(NamedTuple):
    reason: str
    """The publisher can read the reason."""
    note: str = ""
    """Only the operator can read the note."""


class ListedBlock(NamedTuple):
    what: Blocked
    grounds: Grounds
    wipes: bool
    at: datetime


def block(db: Queryable, chosen: Selection, grounds: Grounds, *, wipes: bool = False) -> int:
    """Blocks what is chosen, and whatever is published there later. So a named node need not be known yet."""
    if not chosen.nodes:
        selection.require(db, chosen)
    reason, note = printable(grounds.reason, _REASON_LENGTH), printable(grounds.note, _NOTE_LENGTH)
    count = _sync(db, db.records(Job, SQL["verified"], chosen.columns))
    kind = _finest_kind(chosen)
    holders = selection.holders(db, chosen, kind)
    for name in chosen.ids(kind):
        nodes: Sequence[str] = [name]
        if kind != "nodes":
            nodes = chosen.nodes or holders[name]
        for node in nodes:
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
    count = _sync(db, db.records(Job, SQL["verified"], chosen.columns))
    for name in chosen.ids(kind):
        lifted = [each for each in in_force if _names_exactly(each, kind, name)]
        if kind != "nodes":
            _refuse_if_node_is_blocked(_nodes_meant(db, chosen, name, lifted), in_force)
        if not lifted:
            raise _not_blocked(db, name)
        if len(lifted) > 1 and not chosen.nodes:
            nodes = ", ".join(each.node_id for each in lifted)
            raise CrawlerdError(f"{name} is blocked on several nodes ({nodes}); add --node")
        for each in lifted:
            db.rows(SQL["unblock"], each.columns)
    return count


def _names_exactly(what: Blocked, kind: Kind, name: str) -> bool:
    return what.name == name and what == _blocked(what.node_id, kind, name)


def _nodes_meant(db: Queryable, chosen: Selection, name: str, lifted: list[Blocked]) -> Sequence[str]:
    """The nodes whose catalog or provider an operator means by `name`."""
    if lifted:
        return [each.node_id for each in lifted]
    if chosen.nodes:
        return chosen.nodes
    return selection.holders(db, chosen, _finest_kind(chosen)).get(name, [])


def _refuse_if_node_is_blocked(nodes: Sequence[str], in_force: list[Blocked]) -> None:
    for node in nodes:
        if Blocked(node) in in_force:
            raise CrawlerdError(f"all of {node} is blocked; undo that first, with --node alone")


def _not_blocked(db: Queryable, name: str) -> CrawlerdError:
    others = [each.what.name for each in blocks(db, Selection()) if each.what.name != name]
    hint = selection.nearest(name, others)
    return CrawlerdError(f"{name} has no block of its own{hint}; `crawlerd block --list` shows the blocks")


def blocks(db: Queryable, chosen: Selection) -> list[ListedBlock]:
    """The blocks that name the chosen ids."""
    return [
        ListedBlock(
            Blocked(row.node_id, from_column(row.catalog_id), from_column(row.provider_id)),
            Grounds(row.reason, row.note),
            row.wipes,
            row.blocked_at,
        )
        for row in db.records(_BlockRow, SQL["blocks"], chosen.columns)
    ]


def release(db: Queryable, identifier: str, grounds: Grounds) -> Blocked:
    """Has the id's holder wiped, and blocked so that it cannot claim the id again. Returns the holder."""
    rows = db.rows(SQL["holder"], {"id": to_column(identifier)})
    if not rows:
        held = (from_column(row.id) for row in db.rows(SQL["held_ids"]))
        raise CrawlerdError(f"no catalog holds the id {identifier}{selection.nearest(identifier, held)}")
    holder = Blocked(rows[0].node_id, from_column(rows[0].catalog_id))
    block(db, Selection((holder.node_id,), (holder.catalog_id,)), grounds, wipes=True)
    return holder


class Braked(NamedTuple):
    node_id: str
    catalog_id: str
    cause: str
    since: datetime


def awaiting_approval(db: Queryable, chosen: Selection) -> list[Braked]:
    rows = db.records(_TakedownRow, SQL["awaiting_approval"], chosen.columns)
    return [Braked(row.node_id, from_column(row.catalog_id), row.cause, row.due_at) for row in rows]


def approve(db: Queryable, chosen: Selection) -> int:
    """Lets the takedowns that wait now go ahead. Those that fall due later meet the brake again."""
    waiting = db.records(_TakedownRow, SQL["awaiting_approval"], chosen.columns)
    queue.enqueue(db, SYNC, (Job(row.id, row.node_id) for row in waiting), rearm=True)
    return len(db.rows(SQL["approve"], {"ids": [row.id for row in waiting]}))


def reset(db: Queryable, chosen: Selection) -> int:
    """Forgets the versions seen so far, so that the next verified entry is taken. Retirement stays final."""
    _read_again(db, chosen)
    return int(db.rows(SQL["reset"], chosen.columns)[0].count)


def _sync(db: Queryable, jobs: list[Job]) -> int:
    queue.enqueue(db, SYNC, jobs, rearm=True)
    return len({job.key for job in jobs})


def _read_again(db: Queryable, chosen: Selection) -> None:
    queue.enqueue(db, POLL, db.records(Job, SQL["read_again"], chosen.columns))
