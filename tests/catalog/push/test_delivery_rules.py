"""A delivery's transitions, the schema's CHECKs on it, and the requests that a push is made of."""

import itertools
from dataclasses import replace

import psycopg
import pytest

from crawlerd.catalog.archive.derive import Whole
from crawlerd.catalog.push import delivery, messages
from crawlerd.catalog.push.delivery import (
    TRANSITIONS,
    Delivery,
    DeliveryEvent,
    Method,
    Pending,
    PushContent,
    State,
)
from crawlerd.catalog.sync.pack import InMemory, Packer
from crawlerd.catalog.sync.sync_state import SyncState
from crawlerd.config.settings import Settings
from crawlerd.sandbox.publisher import catalog, resource
from tests.catalog.sync.test_goal import NEW, PAUSED, SHOWN, facts, plan, pushed, revision, table, theirs

ONE, TWO = PushContent(1, SHOWN), PushContent(2, SHOWN)
PUSH = Pending(Method.FULL, TWO, "plan", 3)
A, B = frozenset("A"), frozenset("B")

# A dash is a cell that cannot occur.
CELLS = """
            BEGIN    ACKNOWLEDGE  ACKNOWLEDGE_WIPE  STOP        ADOPT      DOUBT
empty       sending  -            -                 -           -          in_doubt
delivered   sending  -            -                 -           delivered  in_doubt
sending     sending  delivered    empty             unfinished  -          in_doubt
unfinished  sending  -            -                 -           -          in_doubt
in_doubt    sending  in_doubt     in_doubt          in_doubt    -          in_doubt
"""
EVENTS, *ROWS = (line.split() for line in CELLS.strip().splitlines())
EXPECTED = {(row[0], event): cell for row in ROWS for event, cell in zip(EVENTS, row[1:], strict=True)}


@pytest.mark.parametrize(("state", "event"), list(itertools.product(State, DeliveryEvent)))
def test_each_event_moves_a_delivery_as_the_table_says(state, event):
    assert TRANSITIONS.get((state, event), "-") == EXPECTED[state, event.name]


def test_only_an_acknowledgement_moves_what_is_acknowledged():
    begun = delivery.begin(Delivery("row", State.DELIVERED, ONE, types=A), PUSH, B)
    assert begun == Delivery("row", State.SENDING, ONE, PUSH, A | B)
    assert delivery.stop(begun, 2) == Delivery(
        "row", State.UNFINISHED, ONE, PUSH._replace(parts_acked=2), A | B
    )
    assert delivery.at_rest(begun) == delivery.stop(begun, 0)
    assert delivery.acknowledge(begun, B) == Delivery("row", State.DELIVERED, TWO, None, B)


def test_an_acknowledged_wipe_leaves_nothing():
    begun = delivery.begin(
        Delivery("row", State.DELIVERED, ONE, types=A), Pending(Method.WIPE, None, "plan", 2), frozenset()
    )
    assert delivery.acknowledge(begun, frozenset()) == Delivery("row")


@table(
    ("wanted", "skipped"),
    {
        "the same push": (PUSH, 2),
        "the same push, with a hide before it": (PUSH._replace(parts=4), 3),
        "other parts": (PUSH._replace(plan="other"), 0),
        "another revision": (PUSH._replace(content=PushContent(3, SHOWN)), 0),
    },
)
def test_a_push_goes_on_only_from_its_own_parts(wanted, skipped):
    stopped = Delivery("row", State.UNFINISHED, ONE, PUSH._replace(parts_acked=2))
    assert delivery.begin(stopped, wanted, A).pending.parts_acked == skipped


def goods(count=2, kind="A", **top):
    return catalog("n/c", [resource(f"r{n}", kind=kind) for n in range(count)]) | top


REQUESTS = {
    "an edit": ({}, goods(), ["push"]),
    "a type is dropped": ({}, goods(kind="B"), ["hide", "push"]),
    "it is emptied": ({}, goods(0), ["hide", "push"]),
    "a squatter's types are dropped": (NEW | {"rivals": [theirs(types=B)]}, goods(), ["hide", "push"]),
    "a pause": (PAUSED, goods(), ["push"]),
    "a pause that Discovery may discard": (PAUSED, goods(unknown=1), ["hide", "wipe", "push"]),
    "a hiding": ({"lapsed": True}, goods(), ["hide", "push"]),
    "a hiding that also drops a type": ({"lapsed": True}, goods(kind="B"), ["hide", "push"]),
}


@table(("changes", "content", "expected"), REQUESTS)
def test_when_a_full_begins_with_a_hide(changes, content, expected):
    given = facts(**{"claims": [pushed(types=A)], "newest": revision(2)} | changes)
    [step] = plan(given).steps
    packer = Packer(None, None, messages.PushIdentity("me", "", 10**7), Settings())
    packing = packer._pack(
        replace(step, merge_base=None),
        SyncState(None, None, given),
        InMemory(None, step.revision, Whole(content)),
    )
    with pytest.raises(StopIteration) as packed:
        packing.send(None)
    assert [each.purpose for each in packed.value.value.messages] == expected


UNDER_WAY = "state = 'sending', pending_method = 'full', pending = '{}', parts = 2, parts_acked = 0"
IMPOSSIBLE = [
    ("state = 'lost'", "delivery_state_check"),
    ("acked = '{}'", "empty_holds_nothing"),
    ("state = 'delivered'", "delivered_was_acknowledged"),
    ("acked_revision = 1", "revisions_have_presentations"),
    ("pending_revision = 1", "revisions_have_presentations"),
    ("state = 'sending'", "pending_only_while_under_way"),
    ("state = 'unfinished'", "pending_only_while_under_way"),
    (UNDER_WAY.replace("sending", "in_doubt"), "pending_only_while_under_way"),
    (UNDER_WAY.replace("'full'", "'wipe'"), "only_a_wipe_presents_nothing"),
    (UNDER_WAY.replace("'{}'", "NULL"), "only_a_wipe_presents_nothing"),
    (UNDER_WAY.replace("= 0", "= 2"), "a_pending_push_has_parts_left"),
    (UNDER_WAY.replace("= 0", "= -1"), "a_pending_push_has_parts_left"),
]


def test_the_schema_refuses_impossible_deliveries(dsn):
    with psycopg.connect(dsn, autocommit=True) as db:
        db.execute(
            "INSERT INTO crawlerd.delivery (id, target, catalog, state) VALUES ('c', 1, gen_random_uuid(), 'empty')"
        )
        for change, constraint in IMPOSSIBLE:
            with pytest.raises(psycopg.errors.CheckViolation, match=constraint):
                db.execute(f"UPDATE crawlerd.delivery SET {change}")
        assert db.execute(f"UPDATE crawlerd.delivery SET {UNDER_WAY}").rowcount == 1
