"""Carries out a plan's steps, one request at a time, and keeps each delivery's record true whatever happens."""

from dataclasses import dataclass

from crawlerd.catalog.archive import journal_events
from crawlerd.catalog.archive.journal_events import JournalEvent
from crawlerd.catalog.formats.faults import Fault
from crawlerd.catalog.push import delivery as transitions
from crawlerd.catalog.push import harm, messages
from crawlerd.catalog.push.breaker import Breaker
from crawlerd.catalog.push.deliveries import Move
from crawlerd.catalog.push.delivery import CatalogState, Delivery, Method, Pending, State
from crawlerd.catalog.push.discovery import Discovery, UnknownOutcome
from crawlerd.catalog.push.footprints import Arrival, Imprint
from crawlerd.catalog.push.messages import Message
from crawlerd.catalog.sync.pack import InMemory, Packer, Shipment
from crawlerd.catalog.sync.steps import Adopt, Plan, Sending
from crawlerd.catalog.sync.sync_state import SyncState


class DiscoveryDown(Exception):
    """The breaker is open, and another catalog is its probe."""


@dataclass
class _Trip:
    """One attempt at one step."""

    step: Sending
    shipment: Shipment
    before: Delivery
    sending: Delivery
    pending: Pending
    sent_bytes: int = 0
    touched: bool = False
    """Whether Discovery may hold anything other than it did before."""
    in_flight: bool = False
    """Whether the last request has no known outcome."""


class Sender:
    def __init__(self, discovery: Discovery, packer: Packer, breaker: Breaker | None) -> None:
        self._discovery = discovery
        self._packer = packer
        self._breaker = breaker

    def deliver(self, plan: Plan, state: SyncState, held: InMemory) -> None:
        """Carries out the plan's steps in order. Raises the Fault that stops one."""
        for position, step in enumerate(plan.steps):
            shown = plan.shown if plan.is_shown_after(position) else None
            if isinstance(step, Adopt):
                self._adopt(step, plan, state)
            else:
                trip = self._begin(step, self._packer.pack(step, state, held), plan, state)
                self._send_all(trip, shown, state)
        state.hold_only(plan.keeps)

    def _adopt(self, step: Adopt, plan: Plan, state: SyncState) -> None:
        facts = state.facts
        delivery = facts.delivery(step.id)
        state.save(
            plan.keeps,
            Move(step.id, facts.target.id, delivery.state, transitions.adopt(delivery, step.parcel)),
        )
        state.note(
            JournalEvent("push", "unchanged", step.parcel.revision, facts.source.entry_version, plan.shown)
        )

    def _begin(self, step: Sending, shipment: Shipment, plan: Plan, state: SyncState) -> _Trip:
        facts = state.facts
        stored_state = facts.stored_delivery(step.id).state
        before = transitions.at_rest(facts.delivery(step.id))
        wanted = Pending(
            shipment.method, shipment.parcel, messages.plan_of(shipment.messages), len(shipment.messages)
        )
        sending = transitions.begin(before, wanted, shipment.types)
        # A sync that died, or the catalog that loses the id, may have a request on its way.
        may_land_late = stored_state is State.SENDING or step.id in facts.holders
        move = Move(step.id, facts.target.id, stored_state, sending, needs_confirming=may_land_late)
        imprint = Imprint(step.id, shipment.footprint) if shipment.footprint else None
        state.save({step.id, *plan.keeps}, move, imprint)
        return _Trip(step, shipment, before, sending, sending.pending or wanted)

    def _send_all(self, trip: _Trip, shown: CatalogState | None, state: SyncState) -> None:
        try:
            for message in trip.shipment.messages[trip.pending.parts_acked :]:
                self._send(trip, message, state)
        except Exception as error:
            self._stop(trip, error, state)
            raise
        delivered = transitions.acknowledge(trip.sending, trip.shipment.types)
        state.finish(Move(trip.step.id, state.facts.target.id, State.SENDING, delivered, acknowledges=True))
        if _affects_others(trip):
            state.arrive(Arrival(trip.step.id, trip.shipment.method, trip.shipment.footprint))
        outcome = "wiped" if trip.shipment.method is Method.WIPE else "pushed"
        state.note(_event(trip, state, outcome)._replace(shown=shown))

    def _send(self, trip: _Trip, message: Message, state: SyncState) -> None:
        def last_check() -> None:
            state.lease.check()
            if self._breaker and not self._breaker.may_push(state.facts.id, state.facts.node_id):
                raise DiscoveryDown
            trip.in_flight = True

        try:
            warning = None
            if harm.is_storable(message.discovery_id):
                warning = self._discovery.send(message, state.lease, last_check)
        except Fault as fault:
            trip.in_flight = isinstance(fault, UnknownOutcome)
            if fault.transient:
                trip.touched = True  # a service that fails may have done some of the work
            elif self._breaker:
                self._breaker.answered(state.facts.id, state.facts.node_id)
            raise
        trip.in_flight, trip.touched = False, True
        trip.pending = trip.pending._replace(parts_acked=trip.pending.parts_acked + 1)
        trip.sent_bytes += len(message.catalog)
        if warning:
            state.warnings.append(warning)
        if self._breaker:
            self._breaker.answered(state.facts.id, state.facts.node_id)

    def _stop(self, trip: _Trip, error: Exception, state: SyncState) -> None:
        if trip.touched or trip.in_flight:
            after = transitions.stop(trip.sending, trip.pending.parts_acked)
        else:
            after = trip.before
            if trip.shipment.footprint and _is_first_attempt(trip):
                state.take_back(Imprint(trip.step.id, trip.shipment.footprint))
        target = state.facts.target.id
        state.finish(Move(trip.step.id, target, State.SENDING, after, needs_confirming=trip.in_flight))
        if isinstance(error, Fault):
            if error.transient and trip.sent_bytes > 0 and not state.has_failed_push:
                state.got_further = True
            state.note(_event(trip, state, "failed")._replace(error=str(error)))


def _affects_others(trip: _Trip) -> bool:
    """Whether the push may affect other catalogs. A plain catalog's first push, or its MERGE, does not."""
    left = trip.shipment.footprint
    if left and (left.seller.is_master or left.outsiders):
        return True
    return trip.shipment.method is not Method.MERGE and trip.before.state is not State.EMPTY


def _is_first_attempt(trip: _Trip) -> bool:
    """Whether Discovery cannot hold this revision from an earlier push, so that its footprint may go."""
    before, parcel = trip.before, trip.shipment.parcel
    if before.state is State.DELIVERED and before.acked and parcel:
        return before.acked.revision != parcel.revision
    return before.state is State.EMPTY


def _event(trip: _Trip, state: SyncState, outcome: str) -> JournalEvent:
    facts, parcel = state.facts, trip.shipment.parcel
    detail = journal_events.push_detail(
        trip.step.id,
        trip.step.reason,
        trip.pending,
        sent_bytes=trip.sent_bytes,
        target=facts.target.id,
        since=trip.before.acked.revision if trip.before.acked else None,
    )
    if trip.shipment.footprint and trip.shipment.footprint.held_back:
        detail["heldBack"] = trip.shipment.footprint.held_back
    revision = parcel.revision if parcel else None
    return JournalEvent("push", outcome, revision, facts.entry_version_of(revision), detail=detail)
