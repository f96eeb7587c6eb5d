"""Runs what an operator does and writes it into the journal, in the caller's transaction.

An act takes one row for each id that it names. A row's empty catalog id means the whole node, or one provider of it,
and its empty node id means every node.
"""

from collections.abc import Callable
from typing import NamedTuple

from crawlerd.catalog import selection
from crawlerd.catalog.admin import repairs
from crawlerd.catalog.admin.repairs import Grounds
from crawlerd.catalog.archive import journal, reads
from crawlerd.catalog.archive.journal_events import JournalEvent
from crawlerd.catalog.formats.jsonio import Json
from crawlerd.catalog.selection import Selection
from crawlerd.db.sql import Queryable, to_column
from crawlerd.text import printable

CONSOLE = "the console"
Work = Callable[[Queryable, Selection], int]

_REASON_LENGTH = 400
_NOTE_LENGTH = 2000


class Act(NamedTuple):
    name: str
    """The command, such as `block`."""
    by: str
    grounds: Grounds = Grounds("")


class _Subject(NamedTuple):
    node_id: str = ""
    catalog_id: str = ""
    facts: Json | None = None
    """More for the row's detail. Ids in it are in column form, since `history` has Postgres read them."""


def perform(db: Queryable, act: Act, chosen: Selection, work: Work) -> int:
    """Runs the repair `work`, records the act, and returns the number of catalogs concerned."""
    subjects = _subjects(db, act, chosen)  # first, since an unblock removes what names its node
    count = work(db, chosen)
    _record(db, act, subjects, count)
    return count


def release(db: Queryable, act: Act, identifier: str) -> repairs.Blocked:
    """Takes an id in Discovery from its holder, and records the act for that catalog."""
    holder = repairs.release(db, identifier, act.grounds)
    _record(db, act, [_Subject(holder.node_id, holder.catalog_id, {"id": identifier})], 1)
    return holder


def _subjects(db: Queryable, act: Act, chosen: Selection) -> list[_Subject]:
    if chosen.is_everything:
        return [_Subject()]
    if chosen.catalogs:
        return [_Subject(node, name) for node, name in _with_nodes(db, act, chosen, "catalogs")]
    if chosen.providers:
        return [_provider(db, node, name) for node, name in _with_nodes(db, act, chosen, "providers")]
    return [_Subject(node) for node in chosen.nodes]


def _with_nodes(db: Queryable, act: Act, chosen: Selection, kind: selection.Kind) -> list[tuple[str, str]]:
    """Pairs each id with its nodes. A block, and so an unblock, can name an id that its node has yet to use."""
    names = chosen.ids(kind)
    if act.name == "unblock":
        return [(each.what.node_id, each.what.name) for each in repairs.blocks(db, chosen)]
    if act.name == "block" and chosen.nodes:
        return [(node, name) for name in names for node in chosen.nodes]
    holders = selection.holders(db, chosen, kind)
    return [(node, name) for name in names for node in holders.get(name, ())]


def _provider(db: Queryable, node_id: str, provider_id: str) -> _Subject:
    """The subject for a provider. It lists the catalogs, since the act outlasts the revisions that name them."""
    catalogs = reads.catalogs(db, Selection(nodes=(node_id,), providers=(provider_id,)))
    catalog_ids = [to_column(each.catalog_id) for each in catalogs]
    return _Subject(node_id, facts={"providerId": to_column(provider_id), "catalogIds": catalog_ids})


def _record(db: Queryable, act: Act, subjects: list[_Subject], count: int) -> None:
    detail = {
        "act": act.name,
        "by": printable(act.by),
        "reason": printable(act.grounds.reason, _REASON_LENGTH) or None,
        "note": printable(act.grounds.note, _NOTE_LENGTH) or None,
        "count": count,
    }
    lines = [
        journal.Line(
            to_column(each.node_id), each.catalog_id, JournalEvent("act", detail=detail | (each.facts or {}))
        )
        for each in subjects
    ]
    journal.append(db, lines)
