"""What a sync writes. Every write but a confirmation checks the lease's token."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

from crawlerd.catalog import feedback
from crawlerd.catalog.archive import items, journal, revisions
from crawlerd.catalog.archive.journal import Line
from crawlerd.catalog.archive.journal_events import JournalEvent
from crawlerd.catalog.archive.revisions import NewRevision
from crawlerd.catalog.feedback import Note
from crawlerd.catalog.formats.faults import Fault
from crawlerd.catalog.formats.keys import KeyStatus
from crawlerd.catalog.formats.revision import SignedEntry
from crawlerd.catalog.formats.scope import IdConflict
from crawlerd.catalog.kinds import SYNC
from crawlerd.catalog.poll.indexes import save_keys
from crawlerd.catalog.push import deliveries, footprints
from crawlerd.catalog.push.deliveries import Move
from crawlerd.catalog.push.footprints import Arrival, Imprint
from crawlerd.catalog.sync import load as facts_store
from crawlerd.catalog.sync import takedowns
from crawlerd.catalog.sync.facts import Claim, Facts
from crawlerd.catalog.sync.outcome import SyncResult
from crawlerd.db import queue
from crawlerd.db.batch import Batched, batched_transaction
from crawlerd.db.database import Database, Session
from crawlerd.db.queue import Job, Lease, LeaseLost, Verdict
from crawlerd.db.sql import Statements, as_json, to_column

SQL = Statements(__file__)


class Overtaken(Exception):
    """An id was taken, or a delivery put in doubt, after this sync read its facts. It must start again."""


@dataclass
class Done:
    """What a sync has done and not yet written. It is written with the next Intent, or when the sync ends."""

    revision: NewRevision | None = None
    new_keys: dict[str, KeyStatus] = field(default_factory=dict)
    finished: list[Move] = field(default_factory=list)
    arrivals: list[Arrival] = field(default_factory=list)
    taken_back: list[Imprint] = field(default_factory=list)
    notes: list[Note] = field(default_factory=list)
    ends_takedown: bool = False
    released: list[str] = field(default_factory=list)
    events: list[JournalEvent] = field(default_factory=list)


class Intent(NamedTuple):
    """What must be written before a sync goes on."""

    takes: Sequence[str] = ()
    displaces: Sequence[Claim] = ()
    begins: Move | None = None
    imprint: Imprint | None = None


@dataclass
class _Intents:
    """The intents of a whole batch, joined so that each kind needs one statement."""

    takes: list[tuple[Facts, str]] = field(default_factory=list)
    displaced: list[Job] = field(default_factory=list)
    begins: list[Move] = field(default_factory=list)
    imprints: list[Imprint] = field(default_factory=list)

    def add(self, facts: Facts, intent: Intent) -> None:
        self.takes += [(facts, name) for name in intent.takes]
        self.displaced += [Job(claim.catalog, claim.node_id) for claim in intent.displaces]
        if intent.begins:
            self.begins.append(intent.begins)
        if intent.imprint:
            self.imprints.append(intent.imprint)


class Writing(NamedTuple):
    lease: Lease
    facts: Facts
    done: Done


class Ending(NamedTuple):
    writing: Writing
    verdict: Verdict
    result: SyncResult | None
    """What to write into the catalog's row, or None if that stays as it is."""
    warnings: Sequence[Fault]
    contested: Sequence[str]
    """The ids that the sync gave up, or was refused."""


class CatalogStore:
    def __init__(self, database: Database, confirm_after: float, max_takedown_percent: float) -> None:
        self._database = database
        self._confirm_after = confirm_after
        self.load = Batched(partial(facts_store.load, database))
        self._save = batched_transaction(database, self._save_all)
        self._settle = batched_transaction(database, self._settle_all)
        self.ask_brake = batched_transaction(
            database, partial(takedowns.judge, max_percent=max_takedown_percent)
        )

    def rival(self, facts: Facts, identifier: str) -> Claim | None:
        return facts_store.rival(self._database, facts, identifier)

    def save(self, writing: Writing, intent: Intent) -> None:
        """Writes all or nothing. Raises Overtaken or LeaseLost."""
        if not self._save((writing, intent)):
            raise LeaseLost

    def settle(self, ending: Ending) -> bool:
        """Ends the lease, and returns whether it was still held."""
        return self._settle(ending)

    def _save_all(self, session: Session, batch: Sequence[tuple[Writing, Intent]]) -> list[bool]:
        held = queue.hold(session, [writing.lease for writing, _ in batch])
        writings, intents = [], _Intents()
        for writing, intent in batch:
            if writing.lease.token in held:
                writings.append(writing)
                intents.add(writing.facts, intent)
        queue.enqueue(session, SYNC, intents.displaced)
        self._write(session, writings)
        _take_claims(session, intents.takes)
        self._begin(session, intents.begins)
        if not footprints.leave(session, intents.imprints):
            raise Overtaken
        return [writing.lease.token in held for writing, _ in batch]

    def _begin(self, session: Session, moves: Sequence[Move]) -> None:
        if len({move.id for move in moves}) < len(moves):
            raise Overtaken  # two syncs of the batch want the same id
        if not deliveries.begin(session, moves, self._confirm_after):
            raise Overtaken

    def _settle_all(self, session: Session, endings: Sequence[Ending]) -> list[bool]:
        held = queue.settle(session, [(each.writing.lease, each.verdict) for each in endings])
        writings, results, notes, unheard = [], [], [], []
        contested: list[str] = []
        for ending in endings:
            writing = ending.writing
            contested += ending.contested
            if writing.lease.token not in held:
                unheard += writing.done.finished  # the next holder knows nothing of these pushes
                continue
            writings.append(writing)
            notes += _notes(ending)
            if ending.result:
                results.append((writing.facts, ending.result))
        deliveries.confirm_later(session, unheard, self._confirm_after)
        self._write(session, writings)
        _write_results(session, results)
        feedback.record(session, notes)
        _queue_waiting_for(session, contested)
        return [each.writing.lease.token in held for each in endings]

    def _write(self, session: Session, writings: Sequence[Writing]) -> None:
        """Writes what the syncs have done, with one statement for each kind of record."""
        keys: dict[tuple[str, str], KeyStatus] = {}
        added, released, ended, lines = [], [], [], []
        finished, taken_back, arrivals, notes = [], [], [], []
        for _, facts, done in writings:
            if done.revision:
                added.append(done.revision)
            if done.ends_takedown:
                ended.append(facts.id)
            for key_id, status in done.new_keys.items():
                keys[facts.node_id, key_id] = status
            released += [{"id": to_column(name), "catalog": facts.id} for name in done.released]
            lines += [Line(facts.node_id, facts.catalog_id, event) for event in done.events]
            finished += done.finished
            taken_back += done.taken_back
            arrivals += done.arrivals
            notes += done.notes
        revisions.append(session, added)
        save_keys(session, keys, replace=False)
        if released:
            session.rows(SQL["release"], {"claims": as_json(released)})
        deliveries.finish(session, finished, self._confirm_after)
        footprints.take_back(session, taken_back)
        footprints.arrive(session, arrivals)
        takedowns.end(session, ended)
        feedback.record(session, notes)
        journal.append(session, lines)


def _queue_waiting_for(session: Session, identifiers: Sequence[str]) -> None:
    """Queues whoever waits for one of these ids, if it is free.

    The catalog that frees an id and the one that was refused it take turns here, so the later sees the other.
    """
    if identifiers:
        session.rows(SQL["lock_ids"], {"ids": [to_column(each) for each in identifiers]})
        waiting = facts_store.waiting_for_free(session, identifiers)
        queue.enqueue(session, SYNC, waiting, rearm=True)


def _take_claims(session: Session, wanted: Sequence[tuple[Facts, str]]) -> None:
    rows = [{"id": to_column(name), "catalog": facts.id, "node_id": facts.node_id} for facts, name in wanted]
    if len({row["id"] for row in rows}) < len(rows):
        raise Overtaken
    if rows and len(session.rows(SQL["claim"], {"claims": as_json(rows)})) < len(rows):
        raise Overtaken


def _write_results(session: Session, results: Sequence[tuple[Facts, SyncResult]]) -> None:
    if results:
        session.rows(SQL["settle"], {"results": as_json([_result_row(*each) for each in results])})
        items.forget(session, [facts.id for facts, result in results if result.shown == "retired"])


def _result_row(facts: Facts, result: SyncResult) -> dict[str, object]:
    fault = result.fault
    row: dict[str, object] = {
        "id": facts.id,
        "entry_version": facts.source.entry_version,
        "applied": result.applied,
        "retires": result.retires,
        "state": result.shown,
        "revision": result.revision,
        "was_read": facts.restored == "read",
    }
    if isinstance(facts.source, SignedEntry):
        row |= {"entry_hash": facts.source.hash, "entry_epoch": facts.source.epoch}
    if fault:
        row |= {"error": str(fault), "error_code": fault.code}
    if isinstance(fault, IdConflict):
        row["wanted_id"] = to_column(fault.identifier)
    return row


def _notes(ending: Ending) -> list[Note]:
    facts, faults = ending.writing.facts, list(ending.warnings)
    if ending.result and ending.result.fault:
        faults.insert(0, ending.result.fault)
    return [Note(facts.node_id, facts.catalog_id, fault) for fault in faults]
