"""A delivery is what one target holds under one id: what it last acknowledged, and what is pending.

Only an acknowledgement changes `acked`. Every change of state is in TRANSITIONS. The schema's CHECKs keep the
other fields in step with the state, and `deliveries.sql` applies DOUBT without loading a row.
"""

from dataclasses import dataclass
from enum import StrEnum
from typing import Literal, NamedTuple, get_args

from crawlerd.catalog.push.footprint import Footprint
from crawlerd.catalog.push.messages import Message, Presentation

CatalogState = Literal["new", "live", "paused", "hidden", "withdrawn", "retired"]
STATES: tuple[CatalogState, ...] = get_args(CatalogState)
IN_DISCOVERY: tuple[CatalogState, ...] = ("live", "paused", "hidden")


class State(StrEnum):
    EMPTY = "empty"
    """Discovery holds nothing under the id."""
    DELIVERED = "delivered"
    """Discovery holds what it last acknowledged."""
    SENDING = "sending"
    """The pending push has begun. A sync that finds this state follows one that died."""
    UNFINISHED = "unfinished"
    """The pending push stopped, and Discovery may hold any part of it."""
    IN_DOUBT = "in_doubt"
    """Discovery may hold anything, so the whole catalog must be sent again."""


class DeliveryEvent(StrEnum):
    BEGIN = "begin"
    ACKNOWLEDGE = "acknowledge"
    ACKNOWLEDGE_WIPE = "acknowledge a wipe"
    STOP = "stop"
    ADOPT = "adopt"
    DOUBT = "doubt"


TRANSITIONS: dict[tuple[State, DeliveryEvent], State] = {
    # A push or a wipe can begin in any state. If no request reaches Discovery, the old state is restored.
    (State.EMPTY, DeliveryEvent.BEGIN): State.SENDING,
    (State.DELIVERED, DeliveryEvent.BEGIN): State.SENDING,
    (State.SENDING, DeliveryEvent.BEGIN): State.SENDING,
    (State.UNFINISHED, DeliveryEvent.BEGIN): State.SENDING,
    (State.IN_DOUBT, DeliveryEvent.BEGIN): State.SENDING,
    (State.SENDING, DeliveryEvent.ACKNOWLEDGE): State.DELIVERED,
    (State.SENDING, DeliveryEvent.ACKNOWLEDGE_WIPE): State.EMPTY,
    (State.SENDING, DeliveryEvent.STOP): State.UNFINISHED,
    # The content that the Go crawler pushed is found to equal a revision.
    (State.DELIVERED, DeliveryEvent.ADOPT): State.DELIVERED,
    # A resync, an audit, a takeover, or the time by which a request of unknown outcome must have landed.
    (State.EMPTY, DeliveryEvent.DOUBT): State.IN_DOUBT,
    (State.DELIVERED, DeliveryEvent.DOUBT): State.IN_DOUBT,
    (State.SENDING, DeliveryEvent.DOUBT): State.IN_DOUBT,
    (State.UNFINISHED, DeliveryEvent.DOUBT): State.IN_DOUBT,
    (State.IN_DOUBT, DeliveryEvent.DOUBT): State.IN_DOUBT,
    # A delivery that was put in doubt during a push stays in doubt after the push.
    (State.IN_DOUBT, DeliveryEvent.ACKNOWLEDGE): State.IN_DOUBT,
    (State.IN_DOUBT, DeliveryEvent.ACKNOWLEDGE_WIPE): State.IN_DOUBT,
    (State.IN_DOUBT, DeliveryEvent.STOP): State.IN_DOUBT,
}


class Method(StrEnum):
    FULL = "full"
    MERGE = "merge"
    FLAG = "flag"
    """Sets isActive on whatever Discovery holds, and sends no content."""
    WIPE = "wipe"


class PushContent(NamedTuple):
    """What a push puts into Discovery."""

    revision: int | None
    """None if the content is not known to be any revision's."""
    presentation: Presentation


class Pending(NamedTuple):
    """What is stored of a push that has begun and is not acknowledged."""

    method: Method
    content: PushContent | None
    """None for a wipe."""
    plan: str | None
    parts: int
    parts_acked: int = 0


class Inherited(NamedTuple):
    """What is known of content that Discovery holds and crawlerd has no revision of."""

    descriptor: object
    provider: object
    is_active: bool
    versions: tuple[int, int] | None
    """The entry version and the content version, if the Go crawler pushed it."""


class Delivery(NamedTuple):
    catalog: str
    state: State = State.EMPTY
    acked: PushContent | None = None
    pending: Pending | None = None
    types: frozenset[str] | None = frozenset()
    """The @types that Discovery's search index may hold, or None if they are not known."""
    inherited: Inherited | None = None

    @property
    def presentation(self) -> Presentation | None:
        """The presentation last acknowledged, or else the pending one. None if wiped or never sent."""
        if self.acked:
            return self.acked.presentation
        if self.pending and self.pending.content:
            return self.pending.content.presentation
        return None

    def holds(self, content: PushContent) -> bool:
        return self.state is State.DELIVERED and self.acked == content

    def merge_base(self, content: PushContent) -> int | None:
        """The revision whose later edits a MERGE must carry to reach `content`, or None if only a FULL will do."""
        if self.acked is None or self.acked.revision is None or content.revision is None:
            return None
        if self.acked.presentation != content.presentation or self.acked.revision >= content.revision:
            return None
        if self.state is State.DELIVERED or self._has_merge_pending_up_to(content.revision):
            return self.acked.revision
        return None

    def _has_merge_pending_up_to(self, revision: int) -> bool:
        """An unacknowledged MERGE is harmless to a later MERGE, which carries all the same items again."""
        pending = self.pending
        if pending is None or pending.method is not Method.MERGE or pending.content is None:
            return False
        return (pending.content.revision or 0) <= revision


@dataclass(slots=True)
class Push:
    """One attempt to change what a target holds under an id, from its packed requests to its outcome."""

    id: str
    target: int
    stored_state: State
    """The state that the sync read. The push may begin only if the row still has it."""
    before: Delivery
    delivery: Delivery
    """The delivery as it is to be stored now."""
    method: Method
    content: PushContent | None
    messages: list[Message]
    types: frozenset[str] = frozenset()
    """The @types of the resources that the requests carry."""
    footprint: Footprint | None = None
    parts: int = 0
    parts_acked: int = 0
    sent_bytes: int = 0
    touched: bool = False
    """Discovery may hold something other than it did before."""
    may_land_late: bool = False
    """A request has no known outcome, so the delivery must fall into doubt later."""
    is_acknowledged: bool = False

    @property
    def is_on_sale(self) -> bool:
        return self.content is not None and self.content.presentation.is_active is not False

    @property
    def affects_others(self) -> bool:
        """Whether the push may affect other catalogs. A plain catalog's first push, or its MERGE, does not."""
        if self.footprint and (self.footprint.seller.is_master or self.footprint.outsiders):
            return True
        return self.method is not Method.MERGE and self.before.state is not State.EMPTY

    @property
    def left_no_trace(self) -> bool:
        """Whether Discovery holds nothing of this revision, from this push or from an earlier one."""
        if self.touched or self.may_land_late:
            return False
        if self.before.state is State.DELIVERED and self.before.acked and self.content:
            return self.before.acked.revision != self.content.revision
        return self.before.state is State.EMPTY


def begin(delivery: Delivery, wanted: Pending, types: frozenset[str]) -> Delivery:
    """Starts a push, or resumes it where the same push stopped. `types` are the @types that it carries."""
    stopped = delivery.pending
    if stopped and stopped.parts_acked and _is_same_push(stopped, wanted):
        # Counted from the end, since only one of the two attempts may have needed to hide first.
        parts_left = stopped.parts - stopped.parts_acked
        wanted = wanted._replace(parts_acked=max(0, wanted.parts - parts_left))
    all_types = None if delivery.types is None else delivery.types | types
    return delivery._replace(
        state=TRANSITIONS[delivery.state, DeliveryEvent.BEGIN], pending=wanted, types=all_types
    )


def _is_same_push(one: Pending, other: Pending) -> bool:
    return (one.method, one.content, one.plan) == (other.method, other.content, other.plan)


def acknowledge(delivery: Delivery, types: frozenset[str]) -> Delivery:
    """Discovery has acknowledged the last part of the pending push."""
    pending = delivery.pending
    assert pending is not None
    event = DeliveryEvent.ACKNOWLEDGE_WIPE if pending.method is Method.WIPE else DeliveryEvent.ACKNOWLEDGE
    done = delivery._replace(state=TRANSITIONS[delivery.state, event], acked=pending.content, pending=None)
    if pending.method in (Method.FULL, Method.WIPE):
        return done._replace(types=types, inherited=None)
    return done


def stop(delivery: Delivery, parts_acked: int) -> Delivery:
    assert delivery.pending is not None
    pending = delivery.pending._replace(parts_acked=parts_acked)
    return delivery._replace(state=TRANSITIONS[delivery.state, DeliveryEvent.STOP], pending=pending)


def at_rest(delivery: Delivery) -> Delivery:
    """Returns the delivery with no push under way. A push that a dead sync left counts as stopped."""
    if delivery.state is State.SENDING and delivery.pending:
        return stop(delivery, delivery.pending.parts_acked)
    return delivery


def adopt(delivery: Delivery, content: PushContent) -> Delivery:
    return delivery._replace(
        state=TRANSITIONS[delivery.state, DeliveryEvent.ADOPT], acked=content, inherited=None
    )


def take_over(delivery: Delivery, catalog: str) -> Delivery:
    """Gives the delivery to `catalog`. Whatever another catalog pushed under the id is then in doubt."""
    if delivery.catalog == catalog:
        return delivery
    if delivery.state is State.EMPTY:
        return Delivery(catalog, types=delivery.types)
    return Delivery(catalog, TRANSITIONS[delivery.state, DeliveryEvent.DOUBT], types=delivery.types)
