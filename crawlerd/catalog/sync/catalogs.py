"""What a sync writes. Every write but a confirmation checks the lease's token."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial

from crawlerd.catalog import feedback
from crawlerd.catalog.archive import items, journal, revisions
from crawlerd.catalog.archive.journal import Line
from crawlerd.catalog.archive.journal_events import JournalEvent
from crawlerd.catalog.archive.revisions import NewRevision
from crawlerd.catalog.feedback import Checked, Note
from crawlerd.catalog.formats.keys import KeyStatus
from crawlerd.catalog.formats.revision import Revision, SignedEntry
from crawlerd.catalog.formats.scope import IdConflict
from crawlerd.catalog.kinds import SYNC
from crawlerd.catalog.poll.indexes import save_keys
from crawlerd.catalog.push import deliveries, footprints
from crawlerd.catalog.push.delivery import Push
from crawlerd.catalog.sync import load as facts_store
from crawlerd.catalog.sync import takedowns
from crawlerd.catalog.sync.facts import Claim, Facts
from crawlerd.catalog.sync.outcome import SyncResult
from crawlerd.config.settings import Settings
from crawlerd.db import queue
from crawlerd.db.batch import in_transaction
from crawlerd.db.database import Database, Session
from crawlerd.db.queue import DONE, Job, Lease, Priority, Verdict
from crawlerd.db.sql import Statements, as_json, to_column

SQL = Statements(__file__)


class Overtaken(Exception):
    """An id was taken, or a delivery put in doubt, after this sync read its facts. It must start again."""


@dataclass(slots=True)
class Writes:
    """What a sync has yet to write. `save` and `settle` each write the first group of fields, and their own."""

    lease: Lease
    facts: Facts
    revision: NewRevision | None = None
    new_keys: dict[str, KeyStatus] = field(default_factory=dict)
    finished: list[Push] = field(default_factory=list)
    notes: list[Note] = field(default_factory=list)
    ends_takedown: bool = False
    released: list[str] = field(default_factory=list)
    events: list[JournalEvent] = field(default_factory=list)

    takes: Sequence[str] = ()
    """For `save`: the ids to claim."""
    begins: Push | None = None

    verdict: Verdict = DONE
    result: SyncResult | None = None
    """For `settle`: what to write into the catalog's row, or None if that stays as it is."""
    resolves: Checked | None = None
    contested: Sequence[str] = ()
    """The ids that the sync gave up, or was refused."""


class CatalogStore:
    """Its functions are for `together`. `save` and `settle` return whether each lease was still held."""

    def __init__(self, database: Database, settings: Settings) -> None:
        self._database = database
        self._confirm_after = 2 * settings.fetch_timeout_seconds
        self._pushes_per_second = settings.max_pushes_per_second
        self.load = partial(facts_store.load, database)
        self.save = in_transaction(database, self._save_all)
        self.settle = in_transaction(database, self._settle_all)
        self.ask_brake = in_transaction(
            database, partial(takedowns.judge, max_percent=settings.max_takedown_percent)
        )

    def rival(self, facts: Facts, identifier: str) -> Claim | None:
        return facts_store.rival(self._database, facts, identifier)

    def never_acknowledged(self, facts: Facts) -> list[Revision]:
        after = facts.acknowledged.number if facts.acknowledged else 0
        if facts.newest is None or facts.newest.number <= after + 1:
            return []
        return revisions.never_acknowledged(self._database, facts.newest, after)

    def _save_all(self, session: Session, batch: Sequence[Writes]) -> list[bool]:
        tokens = queue.hold(session, [each.lease for each in batch])
        held = [each for each in batch if each.lease.token in tokens]
        takes = [(each.facts, name) for each in held for name in each.takes]
        displaced = [facts.rivals[name] for facts, name in takes if name in facts.holders]
        queue.enqueue(
            session, SYNC, (Job(claim.catalog, claim.node_id) for claim in displaced), Priority.FRESH
        )
        self._write(session, held)
        _take_claims(session, takes)
        pushes = [each.begins for each in held if each.begins]
        if len({push.id for push in pushes}) < len(pushes):
            raise Overtaken  # Two syncs of the batch want the same id.
        if not deliveries.begin(session, pushes, self._confirm_after):
            raise Overtaken
        if not footprints.add(session, [push.footprint for push in pushes if push.footprint]):
            raise Overtaken
        return [each.lease.token in tokens for each in batch]

    def _settle_all(self, session: Session, batch: Sequence[Writes]) -> list[bool]:
        tokens = queue.settle(session, [(each.lease, each.verdict) for each in batch])
        held = [each for each in batch if each.lease.token in tokens]
        # The next holder of a lost lease knows nothing of these pushes.
        unheard = [push for each in batch if each.lease.token not in tokens for push in each.finished]
        deliveries.confirm_later(session, unheard, self._confirm_after)
        self._write(session, held)
        _write_results(session, [(each.facts, each.result) for each in held if each.result])
        feedback.resolve(session, [each.resolves for each in held if each.resolves])
        _queue_waiting_for(session, [name for each in batch for name in each.contested])
        return [each.lease.token in tokens for each in batch]

    def _write(self, session: Session, batch: Sequence[Writes]) -> None:
        """Writes what the syncs have done, with one statement for each kind of record."""
        revisions.append(session, [each.revision for each in batch if each.revision])
        keys = {(each.facts.node_id, name): key for each in batch for name, key in each.new_keys.items()}
        save_keys(session, keys, replace=False)
        released = [
            {"id": to_column(name), "catalog": each.facts.id} for each in batch for name in each.released
        ]
        if released:
            session.rows(SQL["release"], {"claims": as_json(released)})
        pushes = [push for each in batch for push in each.finished]
        deliveries.finish(session, pushes, self._confirm_after)
        deliveries.space_fulls(session, pushes, self._pushes_per_second)
        footprints.take_back(
            session, [push.footprint for push in pushes if push.footprint and push.left_no_trace]
        )
        footprints.acknowledge(
            session, [push for push in pushes if push.is_acknowledged and push.affects_others]
        )
        takedowns.end(session, [each.facts.id for each in batch if each.ends_takedown])
        feedback.record(session, [note for each in batch for note in each.notes])
        journal.append(
            session,
            [
                Line(each.facts.node_id, each.facts.catalog_id, event)
                for each in batch
                for event in each.events
            ],
        )


def _queue_waiting_for(session: Session, identifiers: Sequence[str]) -> None:
    """Queues whoever waits for one of these ids, if it is free.

    The catalog that frees an id and the one that was refused it take turns here, so the later sees the other.
    """
    if identifiers:
        session.rows(SQL["lock_ids"], {"ids": [to_column(each) for each in identifiers]})
        waiting = facts_store.waiting_for_free(session, identifiers)
        queue.enqueue(session, SYNC, waiting, Priority.FRESH, rearm=True)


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
        "retires": result.retires and not facts.tombstone,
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
