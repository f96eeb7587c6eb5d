"""The sync job makes Discovery match: decide, resolve, plan, deliver, settle."""

import logging
import time
from contextlib import closing, suppress

from crawlerd.blobs import MissingBlob
from crawlerd.catalog import retries
from crawlerd.catalog.archive import journal_events
from crawlerd.catalog.clients.memory import MemoryBudget, Reservation
from crawlerd.catalog.formats.faults import Fault
from crawlerd.catalog.formats.revision import Revision, SignedEntry
from crawlerd.catalog.formats.scope import IdConflict
from crawlerd.catalog.kinds import SYNC
from crawlerd.catalog.push import targets
from crawlerd.catalog.push.breaker import PROBE_SECONDS, Breaker
from crawlerd.catalog.push.throttle import Stopping
from crawlerd.catalog.sync import goal as goals
from crawlerd.catalog.sync import outcome, steps
from crawlerd.catalog.sync.catalogs import CatalogStore, Overtaken
from crawlerd.catalog.sync.facts import Facts
from crawlerd.catalog.sync.goal import Goal, Hide, Retire, Show, Wait, Withdraw
from crawlerd.catalog.sync.outcome import Reached, SyncResult
from crawlerd.catalog.sync.pack import InMemory
from crawlerd.catalog.sync.resolve import KeptFiles, Resolver, Retired
from crawlerd.catalog.sync.sender import DiscoveryDown, Sender
from crawlerd.catalog.sync.sync_state import SyncState
from crawlerd.config.settings import Settings
from crawlerd.db import queue
from crawlerd.db.database import Database, DatabaseUnavailable
from crawlerd.db.queue import DONE, Lease, LeaseLost, Verdict
from crawlerd.errors import without_traceback
from crawlerd.logs import fields
from crawlerd.metrics import Metrics

log = logging.getLogger(__name__)

_SOON = Verdict("later", PROBE_SECONDS / 4)
_AT_ONCE = Verdict("later")
_FOR_ANOTHER_WORKER = Verdict("later", 1.0)


class SyncJob:
    def __init__(
        self,
        settings: Settings,
        database: Database,
        store: CatalogStore,
        resolver: Resolver,
        sender: Sender,
        budget: MemoryBudget,
        metrics: Metrics,
        breaker: Breaker | None,
    ) -> None:
        self._settings = settings
        self._database = database
        self._store = store
        self._resolver = resolver
        self._sender = sender
        self._budget = budget
        self._metrics = metrics
        self._breaker = breaker
        self._target = targets.hash_of(settings.discovery_push_url)

    def __call__(self, lease: Lease) -> None:
        started = time.monotonic()
        facts = self._load(lease)
        if facts is None:
            return
        state, kept = SyncState(self._store, lease, facts), KeptFiles(set(lease.memo or ()))
        ending = self._attempt(state, kept)
        if isinstance(ending, Verdict):
            state.settle(ending._replace(memo=kept.memo), None)
            return
        self._settle(state, ending, kept)
        if outcome.of_sync(facts, ending, state.events) in ("pushed", "wiped"):
            self._metrics.sync_lag.observe(lease.age + time.monotonic() - started)

    def _load(self, lease: Lease) -> Facts | None:
        """Returns None, with the lease settled, if there is nothing for this worker to do."""
        try:
            facts = self._store.load(lease.key)
        except Fault as fault:
            log.error("sync: the stored entry cannot be read: %s", fault, extra=fields(row=lease.key))
            queue.settle(self._database, [(lease, Verdict("park"))])
            return None
        if facts and facts.target.hash == self._target:
            return facts
        queue.settle(self._database, [(lease, _FOR_ANOTHER_WORKER if facts else DONE)])
        return None

    def _attempt(self, state: SyncState, kept: KeptFiles) -> SyncResult | Verdict:
        """Returns a Verdict if the sync must be put off through no fault of its catalog."""
        interruptions = (DiscoveryDown, Overtaken, MissingBlob, LeaseLost, Stopping)
        try:
            with retries.as_faults(state.lease, *interruptions), closing(Reservation(self._budget)) as memory:
                return self._sync(state, kept, InMemory(memory))
        except Fault as fault:
            return SyncResult(state.facts.shown, fault=without_traceback(fault))
        except DiscoveryDown:
            return _SOON
        except (Overtaken, MissingBlob, LeaseLost, Stopping):
            return _AT_ONCE
        finally:
            if self._breaker:
                self._breaker.release(state.facts.id)

    def _sync(self, state: SyncState, kept: KeptFiles, held: InMemory) -> SyncResult | Verdict:
        goal = self._decide(state)
        if isinstance(goal, Wait):
            if goal.notice is None:
                return _SOON
            return SyncResult(state.facts.shown, fault=goal.notice)

        faults: list[Fault] = []
        if goal.notice and goal.notice.severity == "warning":
            state.warnings.append(goal.notice)
        elif goal.notice:
            faults.append(goal.notice)

        if goals.needs_newest_content(state.facts, goal):
            try:
                self._resolve(state, kept, held)
            except Retired:
                goal, faults = Retire(), []
            except Fault as fault:
                faults.append(without_traceback(fault))

        return self._deliver_best(state, goal, faults, held)

    def _deliver_best(
        self, state: SyncState, goal: Show | Hide | Withdraw | Retire, faults: list[Fault], held: InMemory
    ) -> SyncResult:
        """Falls back to the last good revision if the newest cannot be sent, so a pause still gets through."""
        for revision in goals.revisions_to_try(state.facts, goal):
            try:
                reached = self._deliver(state, goal, revision, held)
            except Fault as fault:
                faults.append(without_traceback(fault))
                if fault.transient:
                    break
            else:
                return outcome.reached(state.facts, goal, reached, faults)
        return outcome.missed(state.facts, goal, faults)

    def _decide(self, state: SyncState) -> Goal:
        cause = goals.unsigned_takedown(state.facts)
        if cause and state.facts.takedown is None:
            state.ask_brake(cause)
        goal = goals.decide(state.facts)
        if goals.is_takedown_over(state.facts, goal):
            state.end_takedown()
        return goal

    def _resolve(self, state: SyncState, kept: KeptFiles, held: InMemory) -> None:
        source = state.facts.source
        if not isinstance(source, SignedEntry):
            return
        resolved = self._resolver.resolve(state.facts, source, kept, held.memory)
        kept.clear()
        if resolved:
            revision = resolved.new.revision
            state.add_revision(resolved.new, resolved.keys)
            state.note(journal_events.revision_event(revision.number, source, resolved.derived.delta))
            state.warnings += resolved.warnings
            held.revision, held.whole = revision, resolved.derived.whole

    def _deliver(
        self,
        state: SyncState,
        goal: Show | Hide | Withdraw | Retire,
        revision: Revision | None,
        held: InMemory,
    ) -> Reached:
        if revision:
            state.look_up(revision.inner_id)
        plan = steps.plan(state.facts, goal, revision)
        self._sender.deliver(plan, state, held)
        if plan.warning and plan.steps:
            state.warnings.append(plan.warning)
        return Reached(plan.shown, revision, plan.notice)

    def _settle(self, state: SyncState, result: SyncResult, kept: KeptFiles) -> None:
        lease, facts, fault = state.lease, state.facts, result.fault
        lease.stalled = fault is not None and fault.code == "timeout"
        verdict, blamed = self._verdict(state, fault, got_further=state.got_further or kept.grew)
        for event in outcome.closing_events(facts, result, state.events):
            state.note(event)
        news = result if outcome.changes_row(facts, result, state.events) else None
        wanted = [fault.identifier] if isinstance(fault, IdConflict) else []
        was_held = state.settle(verdict._replace(memo=kept.memo), news, wanted)
        if blamed:
            with suppress(DatabaseUnavailable):
                queue.forgive(self._database, SYNC, blamed)
        if was_held:
            self._report(state, result)

    def _verdict(
        self, state: SyncState, fault: Fault | None, *, got_further: bool
    ) -> tuple[Verdict, list[str]]:
        """Returns what becomes of the job, and the catalogs that were blamed for what proves to be an outage."""
        verdict = retries.sync_verdict(fault, state.lease.attempts, self._settings, got_further=got_further)
        if self._breaker is None or fault is None or fault.code != "discovery_unavailable":
            return verdict, []
        blamed = self._breaker.failed(state.facts.id, state.facts.node_id, throttled=fault.retry_after > 0)
        if self._breaker.is_open:
            verdict = Verdict("later", retries.retry(fault, 0, self._settings).delay)
        return verdict, blamed

    def _report(self, state: SyncState, result: SyncResult) -> None:
        facts, ending = state.facts, outcome.of_sync(state.facts, result, state.events)
        self._metrics.syncs.labels(ending, result.fault.code if result.fault else "").inc()
        about = {
            "node": facts.node_id,
            "catalog": facts.catalog_id,
            "entryVersion": facts.source.entry_version,
        }
        partial = [each for each in state.warnings if each.code == "partly_stored"]
        for fault in filter(None, [result.fault, *partial]):
            log.warning("sync: %s", fault, extra=fields(**about, code=fault.code, detail=fault.detail))
        if ending in ("pushed", "wiped"):
            log.info("catalog %s", ending, extra=fields(**about, state=result.shown))
