"""Runs an operator's command (an *act*) and records it in the journal, in the caller's transaction.

An act writes one row for each id that it names. An empty catalog id means the whole node or one of its providers,
and an empty node id means every node.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from crawlerd.catalog import selection
from crawlerd.catalog.admin import repairs
from crawlerd.catalog.admin.repairs import Grounds
from crawlerd.catalog.archive import journal, reads
from crawlerd.catalog.archive.journal_events import JournalEvent
from crawlerd.catalog.formats.jsonio import Json
from crawlerd.catalog.selection import Selection
from crawlerd.db.database import Database
from crawlerd.db.sql import Queryable, to_column
from crawlerd.errors import CrawlerdError
from crawlerd.text import printable

Work = Callable[[Queryable, Selection], int]

_REASON_LENGTH = 400
_NOTE_LENGTH = 2000


class Act(NamedTuple):
    name: str
    """The command, such as `block`."""
    by: str
    grounds: Grounds = Grounds("")


class _Affected(NamedTuple):
    node_id: str = ""
    catalog_id: str = ""
    extra: Json | None = None
    """Extra fields for the row's detail. Ids are in column form, since the history query compares them in SQL."""


_WORK: dict[str, Work] = {
    "retry": repairs.retry,
    "resync": repairs.resync,
    "unblock": repairs.unblock,
    "approve": repairs.approve,
    "reset": repairs.reset,
}
NAMES = (*_WORK, "block")


def run(database: Database, act: Act, chosen: Selection, *, may_be_unknown: bool = False) -> int:
    """Does one of NAMES. Raises CrawlerdError, with nothing changed, if the selection does not fit the act.

    With `may_be_unknown`, it may name a seller that has no catalog yet.
    """
    is_about_a_block = act.name in ("block", "unblock")
    if chosen.is_everything and (is_about_a_block or act.name == "reset"):
        raise CrawlerdError(f"{act.name} needs the ids of nodes, catalogs or providers")
    if is_about_a_block and chosen.catalogs and chosen.providers:
        raise CrawlerdError("a block names catalogs or providers, not both")
    work = partial(repairs.block, grounds=act.grounds) if act.name == "block" else _WORK[act.name]

    def checked(db: Queryable) -> int:
        if not is_about_a_block and not may_be_unknown:
            selection.require(db, chosen)
        return perform(db, act, chosen, work)

    return (
        checked(database) if act.name == "resync" else database.transact(checked)
    )  # A resync commits in batches.


def perform(db: Queryable, act: Act, chosen: Selection, work: Work) -> int:
    """Runs the repair `work`, records the act, and returns the number of catalogs concerned."""
    # This comes first, since an unblock deletes the row that names its node.
    affected = _affected(db, act, chosen)
    count = work(db, chosen)
    _record(db, act, affected, count)
    return count


def release(db: Queryable, act: Act, identifier: str) -> repairs.BlockedIds:
    """Frees an id in Discovery, and records the act for the catalog that held the id."""
    holder = repairs.release(db, identifier, act.grounds)
    _record(db, act, [_Affected(holder.node_id, holder.catalog_id, {"id": identifier})], 1)
    return holder


def _affected(db: Queryable, act: Act, chosen: Selection) -> list[_Affected]:
    if act.name == "approve":  # It touches only what waits, whatever is selected.
        return [_Affected(each.node_id, each.catalog_id) for each in repairs.awaiting_approval(db, chosen)]
    if chosen.is_everything:
        return [_Affected()]
    if chosen.catalogs:
        return [_Affected(node, name) for node, name in _with_nodes(db, act, chosen, "catalogs")]
    if chosen.providers:
        return [_provider(db, node, name) for node, name in _with_nodes(db, act, chosen, "providers")]
    return [_Affected(node) for node in chosen.nodes]


def _with_nodes(db: Queryable, act: Act, chosen: Selection, kind: selection.Kind) -> list[tuple[str, str]]:
    """Pairs each id with its nodes. A block or an unblock can name an id that its node has not published yet."""
    names = chosen.ids(kind)
    if act.name == "unblock":
        return [(each.what.node_id, each.what.name) for each in repairs.blocks(db, chosen)]
    if act.name == "block" and chosen.nodes:
        return [(node, name) for name in names for node in chosen.nodes]
    nodes_of = selection.nodes_by_id(db, chosen, kind)
    return [(node, name) for name in names for node in nodes_of.get(name, ())]


def _provider(db: Queryable, node_id: str, provider_id: str) -> _Affected:
    """Stores the provider's catalog ids in the row, since the revisions that name the provider will be pruned."""
    catalogs = reads.catalogs(db, Selection(nodes=(node_id,), providers=(provider_id,)))
    catalog_ids = [to_column(each.catalog_id) for each in catalogs]
    return _Affected(node_id, extra={"providerId": to_column(provider_id), "catalogIds": catalog_ids})


def _record(db: Queryable, act: Act, affected: list[_Affected], count: int) -> None:
    detail = {
        "act": act.name,
        "by": printable(act.by),
        "reason": printable(act.grounds.reason, _REASON_LENGTH) or None,
        "note": printable(act.grounds.note, _NOTE_LENGTH) or None,
        "count": count,
    }
    lines = [
        journal.Line(
            to_column(each.node_id), each.catalog_id, JournalEvent("act", detail=detail | (each.extra or {}))
        )
        for each in affected
    ]
    journal.append(db, lines)
