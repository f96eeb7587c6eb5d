"""The sync job makes Discovery match: load, decide, resolve, plan, deliver, settle.

It is written for one catalog. Catalogs that are leased together share their statements; see `crawlerd.db.batch`.
"""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from dataclasses import dataclass
from itertools import chain

from crawlerd.blobs import MissingBlob
from crawlerd.catalog import retries
from crawlerd.catalog.archive import journal_events
from crawlerd.catalog.clients.memory import Reservation
from crawlerd.catalog.formats.faults import Fault
from crawlerd.catalog.formats.revision import Revision, SignedEntry
from crawlerd.catalog.formats.scope import IdConflict
from crawlerd.catalog.kinds import SYNC
from crawlerd.catalog.push.breaker import PROBE_SECONDS, Breaker
from crawlerd.catalog.push.targets import TargetGate
from crawlerd.catalog.push.throttle import GaveWay
from crawlerd.catalog.sync import goal as goals
from crawlerd.catalog.sync import outcome, steps
from crawlerd.catalog.sync.catalogs import CatalogStore, Overtaken
from crawlerd.catalog.sync.facts import Facts
from crawlerd.catalog.sync.goal import Goal, Hide, Retire, Show, Wait, Withdraw
from crawlerd.catalog.sync.outcome import Reached, SyncResult
from crawlerd.catalog.sync.pack import InMemory
from crawlerd.catalog.sync.resolve import KeptFiles, Resolver, Retired
from crawlerd.catalog.sync.sender import DiscoveryDown, NeedsSmallerParts, NotYet, Sender
from crawlerd.catalog.sync.sync_state import SyncState
from crawlerd.config.settings import Settings
from crawlerd.db import queue
from crawlerd.db.batch import together
from crawlerd.db.database import Database, DatabaseUnavailable
from crawlerd.db.queue import DONE, Lease, LeaseLost, Verdict
from crawlerd.errors import without_traceback
from crawlerd.logs import fields
from crawlerd.metrics import Metrics

log = logging.getLogger(__name__)

_SOON = Verdict("later", PROBE_SECONDS / 4)
_START_AGAIN = (Overtaken, LeaseLost, GaveWay, NeedsSmallerParts)
_AT_ONCE = Verdict("later")
_FOR_ANOTHER_WORKER = Verdict("later", 1.0)


@dataclass(frozen=True)
class SyncJob:
    settings: Settings
    database: Database
    store: CatalogStore
    resolver: Resolver
    sender: Sender
    target: TargetGate
    breaker: Breaker | None
    reserve_memory: Callable[[], Reservation]
    metrics: Metrics

    async def __call__(self, lease: Lease) -> None:
        started = time.monotonic()
        facts = await self._load(lease)
        if facts is None:
            return
        state, kept = SyncState(self.store, lease, facts), KeptFiles(set(lease.memo or ()))
        ending = await self._attempt(state, kept)
        if isinstance(ending, Verdict):
            await state.settle(ending._replace(memo=kept.memo), None)
        elif await self._settle(state, ending, kept):
            self._report(state, ending, lease.age + time.monotonic() - started)

    async def _load(self, lease: Lease) -> Facts | None:
        """Returns None, with the lease settled, if there is nothing for this worker to do."""
        try:
            facts = await together(self.store.load, lease.key)
        except Fault as fault:
            log.error("sync: the stored entry cannot be read: %s", fault, extra=fields(row=lease.key))
            queue.settle(self.database, [(lease, Verdict("park"))])
            return None
        if facts and facts.target.hash == self.target.hash:
            self.target.note_pause(facts.target.paused_for)
            return facts
        queue.settle(self.database, [(lease, _FOR_ANOTHER_WORKER if facts else DONE)])
        return None

    async def _attempt(self, state: SyncState, kept: KeptFiles) -> SyncResult | Verdict:
        """Returns a Verdict if the sync must be put off through no fault of its catalog."""
        try:
            with (
                retries.as_faults(state.lease, DiscoveryDown, NotYet, *_START_AGAIN),
                closing(self.reserve_memory()) as memory,
            ):
                with suppress(MissingBlob):
                    return await self._sync(state, kept, InMemory(memory))
                log.error("sync: a stored file is gone", extra=fields(catalog=state.facts.catalog_id))
                state.warnings.append(_content_lost())
                await state.save_revision()
                state.facts = state.facts._replace(has_lost_content=True)
                return await self._sync(state, kept, InMemory(memory))
        except Fault as fault:
            return SyncResult(state.facts.shown, fault=without_traceback(fault))
        except NotYet as early:
            return Verdict("later", early.seconds)
        except DiscoveryDown:
            return _SOON
        except _START_AGAIN:
            return _AT_ONCE

    async def _sync(self, state: SyncState, kept: KeptFiles, held: InMemory) -> SyncResult | Verdict:
        # New content may end the reason for a takedown, so the brake is asked after that content is fetched.
        goal, faults = goals.decide(state.facts), []
        if not goals.needs_newest_content(state.facts, goal):
            goal = await self._decide(state)
        if goals.needs_newest_content(state.facts, goal):
            try:
                await self._resolve(state, kept, held)
            except Retired:
                return await self._deliver_best(state, Retire(), [], held)
            except Fault as fault:
                faults.append(without_traceback(fault))
            goal = await self._decide(state)

        if isinstance(goal, Wait):
            return _SOON if goal.notice is None else SyncResult(state.facts.shown, fault=goal.notice)
        if goal.notice and goal.notice.severity == "warning":
            state.warnings.append(goal.notice)
        elif goal.notice:
            faults.insert(0, goal.notice)
        return await self._deliver_best(state, goal, faults, held)

    async def _deliver_best(
        self, state: SyncState, goal: Show | Hide | Withdraw | Retire, faults: list[Fault], held: InMemory
    ) -> SyncResult:
        """Falls back to the last good revision if the newest cannot be sent, so a pause still gets through."""
        unfinished = goals.unfinished_revision(state.facts, goal)
        for revision in chain(filter(None, [unfinished]), self._revisions_to_try(state, goal)):
            try:
                reached = await self._deliver(state, goal, revision, held)
            except MissingBlob:
                if not state.facts.has_lost_content:
                    raise
                faults.append(_content_lost())
            except Fault as fault:
                faults.append(without_traceback(fault))
                if fault.transient:
                    break
            else:
                result = outcome.reached(state.facts, goal, reached, faults)
                return result._replace(has_more=unfinished is not None and revision is unfinished)
        return outcome.missed(state.facts, goal, faults)

    def _revisions_to_try(self, state: SyncState, goal: Goal) -> Iterator[Revision | None]:
        """Revisions that were never acknowledged are read only once the newest has failed."""
        for revision in goals.revisions_to_try(state.facts, goal):
            yield revision
            if revision and revision is state.facts.newest:
                skipped = self.store.never_acknowledged(state.facts)
                state.facts = state.facts._replace(other_revisions=skipped)
                yield from (each for each in skipped if goals.may_stand_in(state.facts, goal, each))

    async def _decide(self, state: SyncState) -> Goal:
        if cause := goals.needs_brake(state.facts):
            await state.ask_brake(cause)
        goal = goals.decide(state.facts)
        if goals.is_takedown_over(state.facts, goal):
            state.end_takedown()
        return goal

    async def _resolve(self, state: SyncState, kept: KeptFiles, held: InMemory) -> None:
        source = state.facts.source
        if not isinstance(source, SignedEntry):
            return
        resolved = await self.resolver.resolve(state.facts, source, kept, held.memory)
        kept.clear()
        if resolved:
            revision = resolved.new.revision
            state.add_revision(resolved.new, resolved.keys)
            state.note(journal_events.revision_event(revision.number, source, resolved.derived.delta))
            state.warnings += resolved.warnings
            state.has_checked_all = resolved.derived.whole is not None
            held.revision, held.whole = revision, resolved.derived.whole

    async def _deliver(
        self,
        state: SyncState,
        goal: Show | Hide | Withdraw | Retire,
        revision: Revision | None,
        held: InMemory,
    ) -> Reached:
        if revision:
            state.look_up(revision.inner_id)
        elif isinstance(goal, Retire):
            for identifier in steps.unrecorded_ids(state.facts):
                state.look_up(identifier)
        plan = steps.plan(state.facts, goal, revision)
        await self.sender.deliver(plan, state, held)
        if plan.warning and plan.steps:
            state.warnings.append(plan.warning)
        return Reached(plan.shown, revision, plan.notice)

    async def _settle(self, state: SyncState, result: SyncResult, kept: KeptFiles) -> bool:
        """Returns whether the lease was still held."""
        lease, facts, fault = state.lease, state.facts, result.fault
        lease.stalled = fault is not None and fault.code == "timeout"
        verdict, blamed = self._verdict(state, fault, got_further=state.got_further or kept.grew)
        if result.has_more:
            verdict = _AT_ONCE
        for event in outcome.closing_events(facts, result, state.events):
            state.note(event)
        news = result if outcome.changes_row(facts, result, state.events) else None
        wanted = [fault.identifier] if isinstance(fault, IdConflict) else []
        was_held = await state.settle(verdict._replace(memo=kept.memo), news, wanted)
        if blamed:
            with suppress(DatabaseUnavailable):
                queue.forgive(self.database, SYNC, blamed)
        return was_held

    def _verdict(
        self, state: SyncState, fault: Fault | None, *, got_further: bool
    ) -> tuple[Verdict, list[str]]:
        """Returns what becomes of the job, and the catalogs that were blamed for what proves to be an outage."""
        verdict = retries.after_pause(fault, state.lease.age) or retries.sync_verdict(
            fault, state.lease.attempts, self.settings, got_further=got_further
        )
        if self.breaker is None or fault is None or fault.code != "discovery_unavailable":
            return verdict, []
        blamed = self.breaker.failed(state.facts.id, state.facts.node_id, throttled=fault.retry_after > 0)
        if self.breaker.is_open:
            verdict = Verdict("later", retries.retry(fault, 0, self.settings).delay)
        return verdict, blamed

    def _report(self, state: SyncState, result: SyncResult, lag: float) -> None:
        facts, ending = state.facts, outcome.of_sync(state.facts, result, state.events)
        self.metrics.syncs.labels(ending, result.fault.code if result.fault else "").inc()
        about = {
            "node": facts.node_id,
            "catalog": facts.catalog_id,
            "entryVersion": facts.source.entry_version,
        }
        partial = [each for each in state.warnings if each.code == "partly_stored"]
        for fault in filter(None, [result.fault, *partial]):
            log.warning("sync: %s", fault, extra=fields(**about, code=fault.code, detail=fault.detail))
        if ending in ("pushed", "wiped"):
            self.metrics.sync_lag.observe(lag)
            log.info("catalog %s", ending, extra=fields(**about, state=result.shown))


def _content_lost() -> Fault:
    return Fault("content_lost", "the crawler has lost its copy of a file")
