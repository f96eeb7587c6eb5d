"""The sync job: make Discovery match. Fetch, verify, fold, store, push, settle."""

import logging
import time
from contextlib import ExitStack, suppress

from crawlerd.catalog import retries
from crawlerd.catalog.breaker import PROBE_SECONDS, Breaker
from crawlerd.catalog.discovery import Discovery, UnknownOutcome
from crawlerd.catalog.memory import MemoryBudget
from crawlerd.catalog.resolve import Resolver, Retired
from crawlerd.catalog.rules import lint, messages, reconcile, scope
from crawlerd.catalog.rules.faults import Fault
from crawlerd.catalog.rules.jsonio import Json
from crawlerd.catalog.rules.state import Copy, NewCopy, Resolved, Shown, Step, Sync
from crawlerd.catalog.store import SYNC
from crawlerd.catalog.store.catalogs import CatalogStore, Overtaken
from crawlerd.config.settings import Settings
from crawlerd.db import queue
from crawlerd.db.database import Database, DatabaseUnavailable
from crawlerd.db.queue import DONE, Lease, LeaseLost, Verdict
from crawlerd.logs import fields
from crawlerd.metrics import Metrics

log = logging.getLogger(__name__)


class _NotNow(Exception):
    """Discovery is down, or a network has yet to say who its members are."""


class SyncJob:
    def __init__(
        self,
        settings: Settings,
        database: Database,
        store: CatalogStore,
        resolver: Resolver,
        discovery: Discovery,
        budget: MemoryBudget,
        metrics: Metrics,
        breaker: Breaker | None,
    ) -> None:
        self._settings = settings
        self._database = database
        self._store = store
        self._resolver = resolver
        self._discovery = discovery
        self._budget = budget
        self._metrics = metrics
        self._breaker = breaker

    def __call__(self, lease: Lease) -> None:
        started = time.monotonic()
        try:
            state = self._store.load(lease.key)
        except Fault as fault:
            log.error("sync: the stored entry cannot be read: %s", fault, extra=fields(row=lease.key))
            self._store.settle(lease, Verdict("park"), None)
            return
        if state is None:
            self._store.settle(lease, DONE, None)
            return
        sync, verdict = Sync(state, state.shown), None
        try:
            with retries.as_faults(lease, _NotNow, Overtaken, LeaseLost), ExitStack() as room:
                self._reconcile(lease, sync, room)
        except Fault as fault:
            # A passing fault in the push comes first: it must be retried even if the new entry is bad.
            if not sync.fault or fault.transient or not sync.fault.transient:
                sync.fault = fault
        except _NotNow:
            verdict = Verdict("later", PROBE_SECONDS / 4)
        except (Overtaken, LeaseLost):
            verdict = Verdict("later")
        finally:
            if self._breaker:
                self._breaker.release(state.id)
        lease.stalled = bool(sync.fault and sync.fault.code == "timeout")
        self._settle(lease, sync, verdict)
        if sync.outcome in ("pushed", "wiped"):
            self._metrics.sync_lag.observe(lease.age + time.monotonic() - started)

    def _reconcile(self, lease: Lease, sync: Sync, room: ExitStack) -> None:
        state = sync.state
        if state.tombstone:
            return self._retire(lease, sync)
        if state.awaits_listing:
            raise _NotNow
        visible_to, remark = reconcile.placement(state)
        if remark and remark.severity == "warning":
            sync.warnings.append(remark)
        else:
            sync.fault = remark
        if visible_to is not None:
            sync.fault = reconcile.freeze(state)
        never_shown = reconcile.delivered(state) is None
        if visible_to is None or (never_shown and (sync.fault or not state.listed)):
            return self._withdraw(lease, sync)

        # Only the files say under which id the Go crawler pushed a catalog that is now to be hidden.
        needs_its_id = state.copy is None and state.block_reason is not None
        if (not sync.fault or needs_its_id) and not state.is_imported:
            try:
                resolved = self._resolver.resolve(state, room, sync.warnings)
                sync.copy_stands = resolved is None
                plan = self._plan(sync, resolved, visible_to, room)
            except Retired:
                return self._retire(lease, sync)
            except Fault as fault:
                sync.fault = fault
                room.close()
            else:
                new = resolved.new if resolved else None
                del resolved  # parsed JSON is large, and slow to free once it has left the processor's cache
                return self._push(lease, sync, plan, new)
        return self._fall_back(lease, sync, visible_to, room)

    def _fall_back(self, lease: Lease, sync: Sync, visible_to: tuple[str, ...], room: ExitStack) -> None:
        """Reconciles the last good copy, so that a pause, a hiding or a resync always gets through."""
        try:
            plan = self._plan(sync, None, visible_to, room) if sync.state.copy else None
        except Fault:
            plan = None
        if plan:
            self._push(lease, sync, plan, None)
        elif reconcile.delivered(sync.state) is None:
            self._withdraw(lease, sync)
        elif steps := reconcile.hide_steps(sync.state):
            self._push(lease, sync, (steps, "hidden"), None)

    def _push(self, lease: Lease, sync: Sync, plan: tuple[list[Step], Shown], new: NewCopy | None) -> None:
        sync.steps, shown = plan
        self._carry_out(lease, sync, new)
        sync.shown, sync.applied = shown, not sync.fault

    def _plan(
        self, sync: Sync, resolved: Resolved | None, visible_to: tuple[str, ...], room: ExitStack
    ) -> tuple[list[Step], Shown]:
        state = sync.state
        copy = resolved.new.copy if resolved else state.copy
        assert copy is not None
        rivals, inner = dict(state.rivals), copy.inner_id
        if (
            inner != state.catalog_id
            and inner not in state.claims
            and (rival := self._store.rival(state, inner))
        ):
            rivals[inner] = rival
        target = reconcile.target_id(state, copy, rivals)
        shown = reconcile.presentation(state, copy, target, visible_to)
        steps = reconcile.name_steps(state, target)
        own = state.claims.get(target)
        if not (reconcile.is_current(own, shown, copy) and (state.entry_synced or sync.fault)):

            def stored(copy: Copy = copy) -> Json:
                room.enter_context(self._budget.room(copy.size))
                return self._store.content(state, copy)

            before = own or rivals.get(target)
            steps.insert(
                0, reconcile.push_step(state, copy, resolved or stored, shown, before, self._discovery.sender)
            )
        if resolved:
            sync.warnings += lint.content_warnings(resolved.content)
            if target != inner:
                sync.warnings.append(scope.replaced(inner, target))
        if reconcile.is_hidden(state, copy):
            return steps, "hidden"
        return steps, "paused" if shown.is_active is False else "live"

    def _retire(self, lease: Lease, sync: Sync) -> None:
        sync.steps, sync.retires = reconcile.retire_steps(sync.state), True
        self._carry_out(lease, sync, None)
        sync.shown, sync.applied = "retired", True

    def _withdraw(self, lease: Lease, sync: Sync) -> None:
        sync.steps = reconcile.wipe_steps(sync.state)
        self._carry_out(lease, sync, None)
        if sync.shown != "new":
            sync.shown, sync.applied = "withdrawn", not sync.fault

    def _carry_out(self, lease: Lease, sync: Sync, new: NewCopy | None) -> None:
        if not sync.steps:
            return
        try:
            self._store.start(lease, sync, new)
        except (Overtaken, LeaseLost):
            sync.steps = []
            raise
        for step in sync.steps:
            for place, message in enumerate(step.messages):
                try:
                    self._send(lease, sync, step, message)
                except Fault as fault:
                    sent = step.messages[:place]
                    for amend in () if fault.transient else reconcile.after_refusal(sync.state, step, sent):
                        self._send(lease, sync, step, amend)
                    raise
            step.progress = "done"

    def _send(self, lease: Lease, sync: Sync, step: Step, message: messages.Message) -> None:
        def last_check() -> None:
            lease.check()
            if self._breaker and not self._breaker.may_push(sync.state.id):
                raise _NotNow
            step.progress = "unknown"

        try:
            warning = self._discovery.send(message, last_check)
        except Fault as fault:
            step.progress = "unknown" if isinstance(fault, UnknownOutcome) else "failed"
            if self._breaker and not fault.transient:
                self._breaker.answered()
            raise
        step.progress = "failed"  # until its last part is acknowledged
        sync.warnings += filter(None, [warning])
        if self._breaker:
            self._breaker.answered()

    def _settle(self, lease: Lease, sync: Sync, verdict: Verdict | None) -> None:
        state, fault = sync.state, sync.fault
        blamed: list[str] = []
        if verdict:
            sync.fault = None
        elif self._breaker and fault and fault.code == "discovery_unavailable":
            blamed = self._breaker.failed(state.id, state.node_id)
            if self._breaker.is_open:
                verdict = Verdict("later", retries.retry(fault, 0, self._settings).delay)
        verdict = verdict or retries.sync_verdict(fault, lease.attempts, self._settings)
        try:
            held = self._store.settle(lease, verdict, sync)
        except DatabaseUnavailable:
            held = self._store.settle(lease, verdict, sync)  # the pool has now dropped its dead connection
        if blamed:
            with suppress(DatabaseUnavailable):
                queue.forgive(self._database, SYNC, blamed)
        if held and (verdict.fate != "later" or sync.fault):
            self._report(sync)

    def _report(self, sync: Sync) -> None:
        self._metrics.syncs.labels(sync.outcome, sync.fault.code if sync.fault else "").inc()
        about = {
            "node": sync.state.node_id,
            "catalog": sync.state.catalog_id,
            "entryVersion": sync.state.entry.version,
        }
        for fault in (sync.fault, *(each for each in sync.warnings if each.code == "partly_stored")):
            if fault:
                log.warning("sync: %s", fault, extra=fields(**about, code=fault.code, detail=fault.detail))
        if sync.outcome in ("pushed", "wiped"):
            log.info("catalog %s", sync.outcome, extra=fields(**about, state=sync.shown))
