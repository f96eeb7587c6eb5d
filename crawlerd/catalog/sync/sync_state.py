"""One sync's view of its catalog, kept in step with what the sync does, and what it has yet to write."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from crawlerd.catalog.archive.journal_events import JournalEvent
from crawlerd.catalog.archive.revisions import NewRevision
from crawlerd.catalog.feedback import Note
from crawlerd.catalog.formats.faults import Fault
from crawlerd.catalog.formats.keys import KeyStatus
from crawlerd.catalog.push.deliveries import Move
from crawlerd.catalog.push.footprints import Arrival, Imprint
from crawlerd.catalog.sync.catalogs import CatalogStore, Done, Ending, Intent, Writing
from crawlerd.catalog.sync.facts import Claim, Facts
from crawlerd.catalog.sync.outcome import SyncResult
from crawlerd.catalog.sync.takedowns import Due
from crawlerd.db.database import DatabaseUnavailable
from crawlerd.db.queue import Lease, Verdict


class SyncState:
    """Holds a sync's facts, and collects its writes until one must be durable. A plain sync commits twice."""

    def __init__(self, store: CatalogStore, lease: Lease, facts: Facts) -> None:
        self.lease = lease
        self.facts = facts
        self.events: list[JournalEvent] = []
        """All events of this sync, whether they are written yet or not."""
        self.warnings: list[Fault] = []
        self.got_further = False
        """Whether a file was kept, or a part acknowledged, that the next attempt need not repeat."""
        self._store = store
        self._done = Done()
        self._freed: list[str] = []

    @property
    def has_failed_push(self) -> bool:
        return any(event.outcome == "failed" for event in self.events)

    def note(self, event: JournalEvent) -> None:
        self.events.append(event)
        self._done.events.append(event)

    def tell(self, node_id: str, warning: Fault) -> None:
        """Leaves feedback for a node as a whole, which may be another than the catalog's."""
        self._done.notes.append(Note(node_id, "", warning))

    def ask_brake(self, cause: str) -> None:
        self.facts = replace(self.facts, takedown=self._store.ask_brake(Due(self.facts.id, cause)))

    def end_takedown(self) -> None:
        self._done.ends_takedown = True

    def add_revision(self, new: NewRevision, keys: dict[str, KeyStatus]) -> None:
        self._done.revision = new
        self._done.new_keys = {
            name: each for name, each in keys.items() if name not in self.facts.key_statuses
        }
        self.facts = replace(self.facts, newest=new.revision)

    def look_up(self, identifier: str) -> None:
        """Adds to the facts any other catalog's claim on an id. At first they cover the entry's id only."""
        facts = self.facts
        if identifier == facts.catalog_id or identifier in facts.claims or identifier in facts.rivals:
            return
        if rival := self._store.rival(facts, identifier):
            self.facts = replace(facts, rivals=facts.rivals | {identifier: rival})

    def save(
        self, takes: Iterable[str] = (), begin: Move | None = None, imprint: Imprint | None = None
    ) -> None:
        """Writes all that is unwritten, claims the ids in `takes` that the catalog lacks, and begins the move."""
        facts = self.facts
        held = self._held_ids()
        lacking = [name for name in takes if name not in held]
        displaced = [facts.rivals[name] for name in lacking if name in facts.holders]
        self._store.save(self._writing(), Intent(lacking, displaced, begin, imprint))
        self._done = Done()
        for name in lacking:
            self._set_claim(Claim(name, facts.id, facts.node_id, True, facts.stored_delivery(name)))
        if begin:
            self._set_claim(self.facts.claims[begin.id]._replace(delivery=begin.after))

    def save_revision(self) -> None:
        if self._done.revision:
            self.save()

    def finish(self, move: Move) -> None:
        self._done.finished.append(move)
        self._set_claim(self.facts.claims[move.id]._replace(delivery=move.after))

    def arrive(self, arrival: Arrival) -> None:
        self._done.arrivals.append(arrival)

    def take_back(self, imprint: Imprint) -> None:
        self._done.taken_back.append(imprint)

    def hold_only(self, identifiers: frozenset[str]) -> None:
        held = self._held_ids()
        if identifiers - held:
            self.save(identifiers)
        for name in held - identifiers:
            self._done.released.append(name)
            self._freed.append(name)
            self._set_claim(self.facts.claims[name]._replace(held=False))

    def settle(self, verdict: Verdict, result: SyncResult | None, wanted: Sequence[str] = ()) -> bool:
        """Returns whether the lease was still held. `wanted` are the ids that the catalog now waits for."""
        ending = Ending(self._writing(), verdict, result, self.warnings, [*self._freed, *wanted])
        try:
            return self._store.settle(ending)
        except DatabaseUnavailable:
            return self._store.settle(ending)  # the pool has now dropped its dead connection

    def _held_ids(self) -> set[str]:
        return {claim.id for claim in self.facts.claims.values() if claim.held}

    def _writing(self) -> Writing:
        return Writing(self.lease, self.facts, self._done)

    def _set_claim(self, claim: Claim) -> None:
        rivals = dict(self.facts.rivals)
        if claim.held:
            rivals.pop(claim.id, None)
        self.facts = replace(self.facts, claims=self.facts.claims | {claim.id: claim}, rivals=rivals)
