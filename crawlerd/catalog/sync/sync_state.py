"""One sync's view of its catalog, kept in step with what the sync does, and what it has yet to write."""

from collections.abc import Iterable, Sequence

from crawlerd.catalog.archive.journal_events import JournalEvent
from crawlerd.catalog.archive.revisions import NewRevision
from crawlerd.catalog.feedback import Checked, Note
from crawlerd.catalog.formats.faults import Fault
from crawlerd.catalog.formats.keys import KeyStatus
from crawlerd.catalog.push.delivery import Push
from crawlerd.catalog.sync.catalogs import CatalogStore, Writes
from crawlerd.catalog.sync.facts import Claim, Facts
from crawlerd.catalog.sync.outcome import SyncResult
from crawlerd.catalog.sync.takedowns import Due
from crawlerd.db.batch import together
from crawlerd.db.database import DatabaseUnavailable
from crawlerd.db.queue import Lease, LeaseLost, Verdict


class SyncState:
    """Holds a sync's facts, and collects its writes until one must be durable. A plain sync commits twice."""

    def __init__(self, store: CatalogStore, lease: Lease, facts: Facts) -> None:
        self.lease = lease
        self.facts = facts
        self.events: list[JournalEvent] = []
        """All events of this sync, whether they are written yet or not."""
        self.warnings: list[Fault] = []
        self.got_further = False
        """Whether a part was acknowledged that the next attempt need not repeat."""
        self.has_checked_all = False
        """Whether the sync has looked for warnings in the whole catalog, and not only in an edit."""
        self._was_known = facts.newest is not None or facts.has_error or facts.source.entry_version > 1
        self._store = store
        self._writes = Writes(lease, facts)
        self._freed: list[str] = []

    @property
    def has_failed_push(self) -> bool:
        return any(event.outcome == "failed" for event in self.events)

    def note(self, event: JournalEvent) -> None:
        self.events.append(event)
        self._writes.events.append(event)

    def tell(self, node_id: str, warning: Fault) -> None:
        """Leaves feedback for a node as a whole, which may be another than the catalog's."""
        self._writes.notes.append(Note(node_id, "", warning))

    async def ask_brake(self, cause: str) -> None:
        takedown = await together(self._store.ask_brake, Due(self.facts.id, self.facts.node_id, cause))
        self.facts = self.facts._replace(takedown=takedown)

    def end_takedown(self) -> None:
        self._writes.ends_takedown = True

    def add_revision(self, new: NewRevision, keys: dict[str, KeyStatus]) -> None:
        self._writes.revision = new
        self._writes.new_keys = {
            name: each for name, each in keys.items() if name not in self.facts.key_statuses
        }
        facts = self.facts
        others = [*facts.other_revisions, *filter(None, [facts.newest])]
        self.facts = facts._replace(
            newest=new.revision, other_revisions=others, key_statuses=keys | facts.key_statuses
        )

    def look_up(self, identifier: str) -> None:
        """Adds to the facts any other catalog's claim on an id. At first they cover the entry's id only."""
        facts = self.facts
        if identifier == facts.catalog_id or identifier in facts.claims or identifier in facts.rivals:
            return
        if rival := self._store.rival(facts, identifier):
            self.facts = facts._replace(rivals=facts.rivals | {identifier: rival})

    async def save(self, ids: Iterable[str] = (), push: Push | None = None) -> None:
        """Writes all that is unwritten, claims the `ids` and stores the push as begun. Raises Overtaken."""
        facts, held, writes = self.facts, self._held_ids(), self._writes
        writes.facts, writes.takes, writes.begins = facts, [name for name in ids if name not in held], push
        if not await together(self._store.save, writes):
            raise LeaseLost
        self._writes = Writes(self.lease, facts)
        claims = {
            name: Claim(name, facts.id, facts.node_id, True, facts.stored_delivery(name))
            for name in writes.takes
        }
        if push:
            claims[push.id] = Claim(push.id, facts.id, facts.node_id, True, push.delivery)
        self._set_claims(claims)

    async def save_revision(self) -> None:
        if self._writes.revision:
            await self.save()

    def finish(self, push: Push) -> None:
        self._writes.finished.append(push)
        self._set_claims({push.id: self.facts.claims[push.id]._replace(delivery=push.delivery)})

    async def hold_only(self, identifiers: frozenset[str]) -> None:
        held = self._held_ids()
        if identifiers - held:
            await self.save(identifiers)
        for name in held - identifiers:
            self._writes.released.append(name)
            self._freed.append(name)
            self._set_claims({name: self.facts.claims[name]._replace(held=False)})

    async def settle(self, verdict: Verdict, result: SyncResult | None, wanted: Sequence[str] = ()) -> bool:
        """Returns whether the lease was still held. `wanted` are the ids that the catalog now waits for."""
        facts, writes = self.facts, self._writes
        writes.facts, writes.verdict, writes.result = facts, verdict, result
        writes.contested = [*self._freed, *wanted]
        if result and result.applied and not result.fault and not facts.refusal_code and self._was_known:
            writes.resolves = Checked(facts.node_id, facts.catalog_id, with_warnings=self.has_checked_all)
        faults = filter(None, [result and result.fault, *self.warnings])
        writes.notes += [Note(facts.node_id, facts.catalog_id, fault) for fault in faults]
        try:
            return await together(self._store.settle, writes)
        except DatabaseUnavailable:
            return await together(self._store.settle, writes)  # The pool has now dropped its dead connection.

    def _held_ids(self) -> set[str]:
        return {claim.id for claim in self.facts.claims.values() if claim.held}

    def _set_claims(self, claims: dict[str, Claim]) -> None:
        facts = self.facts
        rivals = {
            name: each for name, each in facts.rivals.items() if not (name in claims and claims[name].held)
        }
        self.facts = facts._replace(claims=facts.claims | claims, rivals=rivals)
