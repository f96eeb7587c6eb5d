"""Carries out a plan's steps, one request at a time, and keeps each delivery's record true whatever happens."""

import math

from crawlerd.catalog.archive import journal_events
from crawlerd.catalog.archive.journal_events import JournalEvent
from crawlerd.catalog.formats.faults import Fault
from crawlerd.catalog.push import delivery as transitions
from crawlerd.catalog.push import harm, messages
from crawlerd.catalog.push.breaker import Breaker
from crawlerd.catalog.push.delivery import Method, Pending, Push, State
from crawlerd.catalog.push.discovery import Discovery, UnknownOutcome
from crawlerd.catalog.push.messages import Message, RequestTooLarge
from crawlerd.catalog.push.targets import TargetGate
from crawlerd.catalog.sync.pack import InMemory, Packer
from crawlerd.catalog.sync.steps import Adopt, Plan, Sending
from crawlerd.catalog.sync.sync_state import SyncState
from crawlerd.db.batch import side_by_side
from crawlerd.db.queue import Priority

_SMALLEST_REFUSED_SIZE = 64 * 1024
"""A 413 for a smaller request is taken as a refusal of its content."""


class DiscoveryDown(Exception):
    """Discovery has asked for a wait, or the breaker is open and another catalog is its probe."""


class NotYet(Exception):
    """A FULL must wait. Its sync ends, so that it holds no thread, and runs again after `seconds`."""

    def __init__(self, seconds: float) -> None:
        super().__init__()
        self.seconds = seconds


class NeedsSmallerParts(Exception):
    """The target refused a request for its size, which is now stored. The sync must start again."""


class Sender:
    def __init__(
        self,
        discovery: Discovery,
        packer: Packer,
        target: TargetGate,
        breaker: Breaker | None,
        refresh_seconds: float,
    ) -> None:
        self._refresh_seconds = refresh_seconds
        self._discovery = discovery
        self._packer = packer
        self._target = target
        self._breaker = breaker

    async def deliver(self, plan: Plan, state: SyncState, held: InMemory) -> None:
        """Carries out the plan's steps in order. Raises the Fault that stops one."""
        for position, step in enumerate(plan.steps):
            if isinstance(step, Adopt):
                await self._adopt(step, plan, state)
                continue
            push = await self._packer.pack(step, state, held)
            await self._begin(push, plan, state)
            await held.memory.keep_for_sending(sum(len(each.catalog) for each in push.messages))
            event = await self._send_all(push, step, state)
            state.note(event._replace(shown=plan.shown) if plan.is_shown_after(position) else event)
        await state.hold_only(plan.keeps)

    async def _adopt(self, step: Adopt, plan: Plan, state: SyncState) -> None:
        facts = state.facts
        push = facts.new_push(step.id, Method.FULL, step.content, [])
        push.delivery = transitions.adopt(push.before, step.content)
        await state.save(plan.keeps, push)
        state.note(
            JournalEvent("push", "unchanged", step.content.revision, facts.source.entry_version, plan.shown)
        )

    async def _begin(self, push: Push, plan: Plan, state: SyncState) -> None:
        wanted = Pending(push.method, push.content, messages.plan_of(push.messages), len(push.messages))
        push.delivery = transitions.begin(push.before, wanted, push.types)
        if (wait := self._wait_before(push, state)) > 0:
            raise NotYet(wait)
        # A sync that died, or the catalog that loses the id, may have a request on its way.
        push.may_land_late = push.stored_state is State.SENDING or push.id in state.facts.holders
        await state.save({push.id, *plan.keeps}, push)
        push.may_land_late = False

    def _wait_before(self, push: Push, state: SyncState) -> float:
        """The seconds until a push may begin or go on. What takes goods off sale never waits."""
        claim, pending = state.facts.claims.get(push.id), push.delivery.pending
        if claim is None or pending is None or push.method is not Method.FULL or not push.is_on_sale:
            return 0.0
        # A FULL deletes text documents by a query, which misses those that Discovery has not refreshed yet.
        until_refreshed = self._refresh_seconds - claim.since_sent
        if pending.parts_acked:
            return until_refreshed if _follows_hiding(push, pending.parts_acked) else 0.0
        if state.lease.priority is Priority.URGENT or push.before.state in (State.EMPTY, State.UNFINISHED):
            return 0.0
        if until_refreshed > max(0.0, claim.full_wait) and self._packer.removes_resources(push):
            return until_refreshed
        return claim.full_wait

    async def _send_all(self, push: Push, step: Sending, state: SyncState) -> JournalEvent:
        """Sends the parts that are not acknowledged yet. Returns the journal's event if all of them arrive."""
        assert push.delivery.pending
        push.parts, push.parts_acked = push.delivery.pending.parts, push.delivery.pending.parts_acked
        try:
            while push.parts_acked < push.parts:
                await side_by_side(self._send, push, push.messages[push.parts_acked], state)
                if self._refresh_seconds and push.is_on_sale and _follows_hiding(push, push.parts_acked):
                    raise NotYet(self._refresh_seconds)
        except Exception as error:
            self._stop(push, step, error, state)
            raise
        finally:
            push.messages = []
        push.delivery, push.is_acknowledged = transitions.acknowledge(push.delivery, push.types), True
        state.finish(push)
        return _event(push, step, state, "wiped" if push.method is Method.WIPE else "pushed")

    def _send(self, push: Push, message: Message, state: SyncState) -> None:
        facts = state.facts

        def last_check() -> None:
            state.lease.check()
            self._check_pause()
            if self._breaker and not self._breaker.may_push(facts.id, facts.node_id):
                raise DiscoveryDown
            push.may_land_late = True

        try:
            warning = None
            if harm.is_storable(message.discovery_id):
                warning = self._discovery.send(message, state.lease, last_check)
        except Fault as fault:
            if push.may_land_late:
                self._note_failure(push, len(message.catalog), fault, state)
            raise
        push.may_land_late, push.touched = False, True
        push.parts_acked += 1
        push.sent_bytes += len(message.catalog)
        if warning:
            state.warnings.append(warning)
        if self._breaker:
            self._breaker.answered(facts.id, facts.node_id)

    def _check_pause(self) -> None:
        if wait := self._target.paused_for:
            if self._target.is_worth_waiting:
                raise DiscoveryDown
            raise Fault("discovery_unavailable", "Discovery has asked crawlerd to wait", retry_after=wait)

    def _note_failure(self, push: Push, size: int, fault: Fault, state: SyncState) -> None:
        """Records what a failed request says about the delivery and about the target."""
        facts = state.facts
        push.may_land_late = isinstance(fault, UnknownOutcome)
        if fault.transient:
            push.touched = True  # A service that fails may have done some of the work.
        elif self._breaker:
            self._breaker.answered(facts.id, facts.node_id)
        if fault.retry_after:
            self._target.pause(fault.retry_after)
        known = facts.target.refused_bytes or math.inf
        if isinstance(fault, RequestTooLarge) and _SMALLEST_REFUSED_SIZE < size < known:
            self._target.note_refused_size(size)
            raise NeedsSmallerParts

    def _stop(self, push: Push, step: Sending, error: Exception, state: SyncState) -> None:
        if push.touched or push.may_land_late:
            push.delivery = transitions.stop(push.delivery, push.parts_acked)
        else:
            push.delivery = push.before
        state.finish(push)
        if isinstance(error, Fault):
            if error.transient and push.sent_bytes > 0 and not state.has_failed_push:
                state.got_further = True
            state.note(_event(push, step, state, "failed")._replace(error=str(error)))


def _follows_hiding(push: Push, parts_acked: int) -> bool:
    """Whether the next request is the FULL after a hiding. Discovery might index the two in either order."""
    return parts_acked == 1 and len(push.messages) > 1 and push.messages[0].purpose == "hide"


def _event(push: Push, step: Sending, state: SyncState, outcome: str) -> JournalEvent:
    revision = push.content.revision if push.content else None
    detail = journal_events.push_detail(push, step.reason)
    return JournalEvent("push", outcome, revision, state.facts.entry_version_of(revision), detail=detail)
