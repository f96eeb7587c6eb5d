"""From a catalog's stored state to the requests that Discovery gets, as tables."""

import json
from dataclasses import replace
from datetime import UTC, datetime

import pytest

from crawlerd.catalog.rules import reconcile
from crawlerd.catalog.rules.faults import Fault
from crawlerd.catalog.rules.keys import Standing
from crawlerd.catalog.rules.messages import Envelope, Presentation, Sender
from crawlerd.catalog.rules.state import CatalogState, Claim, Copy, NewCopy, Resolved, imported_revision
from crawlerd.catalog.rules.wire import Entry, FileRef
from crawlerd.sandbox.publisher import catalog, resource

SENDER = Sender("me", "", 10**7)
LATER = datetime(2030, 1, 1, tzinfo=UTC)
SHOWN = Presentation("n/c", "n", "", None, "REGULAR", ("a", "b"), ())
PAUSED = SHOWN._replace(is_active=False)
COPY = Copy("one", 1, "{}", ["key"], "n/c", 500)
GOOD, REVOKED = Standing(False, None, ""), Standing(True, None, "")


def table(names, rows):
    return pytest.mark.parametrize(names, rows.values(), ids=rows)


def entry(catalog_id="n/c", **fields):
    return Entry(catalog_id, 1, baseline=FileRef("baseline", "http://h/1", "", 0, None, 1), **fields)


def pushed(identifier="n/c", **changes):
    """Our claim, after Discovery acknowledged the stored copy."""
    shown = SHOWN._replace(discovery_id=identifier)
    envelope, types = Envelope.plain("n", "REGULAR"), frozenset({"A"})
    return Claim(identifier, "row", "n", True, envelope, types, shown, "one")._replace(**changes)


def named(identifier="n/c"):
    return Claim(identifier, "row", "n", True)


def theirs(identifier="n/c", node_id="other", **changes):
    return pushed(identifier, catalog="another row", node_id=node_id, **changes)


def state(claims=None, rivals=(), **changes):
    """A live, public catalog that is in sync, but for the changes."""
    live = CatalogState(
        id="row",
        node_id="n",
        catalog_id=changes.get("entry", entry()).catalog_id,
        entry=entry(),
        entry_text="{}",
        entry_hash="hash",
        key_id="key",
        tombstone=False,
        entry_synced=True,
        shown="live",
        has_error=False,
        refusal_code=None,
        listed=True,
        lapsed=False,
        block_reason=None,
        evicted=False,
        networks=["a", "b"],
        unlisted_in=[],
        awaits_listing=False,
        standings={"key": GOOD},
        copy=COPY,
        claims={each.id: each for each in ([pushed()] if claims is None else claims)},
        rivals={each.id: each for each in rivals},
    )
    return replace(live, **changes)


def goods(count=4, price=1, kind="A", **top):
    items = [resource(f"r{n}", kind=kind, price=1 if n else price) for n in range(count)]
    return catalog("n/c", items) | top


def words(messages):
    return [each.mode if each.purpose == "push" else each.purpose for each in messages]


def outline(steps):
    return [(step.id, words(step.messages), "keep" if step.keeps_claim else "release") for step in steps]


IN_A, IN_BOTH = entry(network_ids=("a",)), entry(network_ids=("a", "b"))
PLACEMENTS = {
    "a public catalog goes to every configured network": ({}, ("a", "b"), None),
    "a scoped one goes to its own": ({"entry": IN_A}, ("a",), None),
    "it keeps networks that are not configured": ({"entry": entry(network_ids=("a", "z"))}, ("a", "z"), None),
    "none of its networks is configured": ({"entry": entry(network_ids=("z",))}, None, "out_of_scope"),
    "one network does not list it": ({"entry": IN_BOTH, "unlisted_in": ["b"]}, ("a",), "network_dropped"),
    "its only network does not list it": ({"entry": IN_A, "unlisted_in": ["a"]}, None, "not_a_member"),
    "its key names other networks": (
        {"entry": IN_A, "standings": {"key": Standing(False, ["z"], "")}},
        None,
        "not_a_member",
    ),
    "a dropped publisher keeps the networks that it had": (
        {"entry": IN_BOTH, "listed": False, "unlisted_in": ["a", "b"]},
        ("a", "b"),
        None,
    ),
    "a dropped publisher gains no network": (
        {
            "entry": IN_BOTH,
            "listed": False,
            "claims": [pushed(presentation=SHOWN._replace(visible_to=("a",)))],
        },
        ("a",),
        "network_dropped",
    ),
    "a dropped publisher that was never pushed has none": (
        {"entry": IN_A, "listed": False, "unlisted_in": ["a"], "claims": []},
        None,
        "not_a_member",
    ),
    "a block keeps its place": ({"block_reason": "fraud"}, ("a", "b"), None),
    "an eviction does not": ({"block_reason": "fraud", "evicted": True}, None, "blocked"),
    "another node holds its bare id": (
        {"entry": entry("c"), "claims": [], "rivals": [theirs("c")]},
        None,
        "id_conflict",
    ),
    "another node has released its bare id": (
        {"entry": entry("c"), "claims": [], "rivals": [theirs("c", held=False)]},
        ("a", "b"),
        None,
    ),
    "a squatter holds its prefixed id": ({"claims": [], "rivals": [theirs()]}, ("a", "b"), None),
    "a sibling holds its prefixed id": ({"claims": [], "rivals": [theirs(node_id="n")]}, None, "id_conflict"),
}


@table(("facts", "networks", "code"), PLACEMENTS)
def test_where_a_catalog_is_shown(facts, networks, code):
    visible_to, remark = reconcile.placement(state(**facts))
    assert (visible_to, remark and remark.code) == (networks, code)


HIDINGS = {
    "nothing is wrong": ({}, False, None, None),
    "the entry says that it is active": ({"entry": entry(is_active=True)}, False, None, True),
    "a pause is no hiding": ({"entry": entry(is_active=False)}, False, None, False),
    "missing, but not for long": ({"listed": False}, False, None, None),
    "missing for too long": ({"listed": False, "lapsed": True}, True, None, False),
    "a block overrides the entry": (
        {"block_reason": "fraud", "entry": entry(is_active=True)},
        True,
        "blocked",
        False,
    ),
    "a block without a reason": ({"block_reason": ""}, True, "blocked", False),
    "the entry's key is revoked": ({"standings": {"key": REVOKED}}, True, "revoked_key", False),
    "a block comes before a revocation": (
        {"block_reason": "fraud", "standings": {"key": REVOKED}},
        True,
        "blocked",
        False,
    ),
    "only the files' key is revoked, so new files are taken": (
        {"key_id": "new", "standings": {"key": REVOKED, "new": GOOD}},
        True,
        None,
        False,
    ),
    "an unused key is revoked": ({"standings": {"key": GOOD, "old": REVOKED}}, False, None, None),
    "a refused entry's key is revoked": ({"refusal_code": "revoked_key"}, False, None, None),
    "an imported catalog's key is revoked": (
        {"key_id": "", "refusal_code": "revoked_key"},
        True,
        "revoked_key",
        False,
    ),
    "an imported catalog's entry is badly signed": (
        {"key_id": "", "refusal_code": "bad_signature"},
        False,
        None,
        None,
    ),
}


@table(("facts", "hidden", "frozen_by", "is_active"), HIDINGS)
def test_when_a_catalog_is_hidden(facts, hidden, frozen_by, is_active):
    given = state(**facts)
    fault = reconcile.freeze(given)
    assert (reconcile.is_hidden(given, COPY), fault and fault.code) == (hidden, frozen_by)
    assert reconcile.presentation(given, COPY, "n/c", ("a",)).is_active is is_active


def test_a_presentation_comes_from_the_entry_and_the_key_record():
    given = state(
        entry=entry(catalog_type="MASTER", schema_types=("s",)),
        standings={"key": Standing(False, None, "https://n/beckn")},
    )
    expected = Presentation("c", "n", "https://n/beckn", None, "MASTER", ("a",), ("s",))
    assert reconcile.presentation(given, COPY, "c", ("a",)) == expected


INNER = COPY._replace(inner_id="c")
IDS = {
    "the ids agree": ({}, "n/c", [], "n/c"),
    "a free inner id": ({"claims": []}, "c", [], "c"),
    "a bare inner id that is taken": ({"claims": []}, "c", [theirs("c")], "n/c"),
    "a bare inner id that was released": ({"claims": []}, "c", [theirs("c", held=False)], "c"),
    "another node's prefixed id": ({"claims": []}, "other/c", [theirs("other/c")], "id_conflict"),
    "a squatter on its prefixed inner id": ({"claims": []}, "n/d", [theirs("n/d")], "n/d"),
    "both ids are bare": ({"claims": [], "entry": entry("d")}, "c", [theirs("c")], "id_conflict"),
    "it stays under the entry's id when the inner one comes free": ({"copy": INNER}, "c", [], "n/c"),
    "it moves when the inner id changes": ({}, "c", [], "c"),
    "it finishes a move": ({"copy": INNER, "claims": [pushed(), named("c")]}, "c", [], "c"),
}


@table(("facts", "inner_id", "rivals", "expected"), IDS)
def test_under_which_id_a_catalog_goes(facts, inner_id, rivals, expected):
    try:
        found = reconcile.target_id(
            state(**facts), COPY._replace(inner_id=inner_id), {each.id: each for each in rivals}
        )
    except Fault as fault:
        found = fault.code
    assert found == expected


CURRENT = {
    "acknowledged": (pushed(), True),
    "a confirmation is not yet due": (pushed(confirm_at=LATER), True),
    "a confirmation is due": (pushed(confirm_at=LATER, confirm_due=True), False),
    "never pushed": (None, False),
    "released": (pushed(held=False), False),
    "a push was cut short": (pushed(pushing=True), False),
    "another revision": (pushed(revision="zero"), False),
    "a resync": (pushed(revision=None), False),
    "another presentation": (pushed(presentation=PAUSED), False),
}


@table(("claim", "expected"), CURRENT)
def test_when_discovery_needs_nothing(claim, expected):
    assert reconcile.is_current(claim, SHOWN, COPY) is expected


IMPORTED = pushed(revision=imported_revision(1, 1))
LARGE = {"content": goods(price=2), "previous": goods(), "size": 10**6}
PUSHES = {
    "a first sync": ({"claims": []}, {}, ["FULL"]),
    "an edit of a small catalog": ({}, LARGE | {"size": 500}, ["FULL"]),
    "an edit of a large catalog": ({}, LARGE, ["MERGE"]),
    "a removal from it": ({}, LARGE | {"content": goods(3)}, ["FULL"]),
    "a new baseline of it": ({}, LARGE | {"previous": None}, ["FULL"]),
    "an edit of it after a failed push": ({"claims": [pushed(revision=None)]}, LARGE, ["FULL"]),
    "an edit of it while a confirmation waits": ({"claims": [pushed(confirm_at=LATER)]}, LARGE, ["FULL"]),
    "an edit of it with a pause": ({"entry": entry(is_active=False)}, LARGE, ["FULL"]),
    "a type is dropped": ({}, {"content": goods(kind="B")}, ["hide", "FULL"]),
    "it is emptied": ({}, {"content": goods(0)}, ["hide", "FULL"]),
    "a squatter's types are dropped": (
        {"claims": [], "rivals": [theirs(types=frozenset("B"))]},
        {},
        ["hide", "FULL"],
    ),
    "a pause": ({"entry": entry(is_active=False)}, {}, ["FULL"]),
    "a pause that Discovery may discard": (
        {"entry": entry(is_active=False)},
        {"content": goods(unknown=1)},
        ["hide", "FULL"],
    ),
    "a hiding": ({"lapsed": True}, {}, ["hide", "FULL"]),
    "the Go crawler pushed these versions": ({"claims": [IMPORTED]}, {}, []),
    "the Go crawler pushed other versions": (
        {"claims": [pushed(revision=imported_revision(0, 1))]},
        {},
        ["FULL"],
    ),
    "the Go crawler lost a pause": ({"claims": [IMPORTED], "entry": entry(is_active=False)}, {}, ["FULL"]),
    "the Go crawler kept a network that is only claimed": (
        {"claims": [IMPORTED], "entry": entry(network_ids=("a", "z"))},
        {},
        ["FULL"],
    ),
    "the Go crawler's push awaits a confirmation": (
        {"claims": [IMPORTED._replace(confirm_at=LATER)]},
        {},
        ["FULL"],
    ),
    "the Go crawler pushed a squatter": (
        {"claims": [], "rivals": [theirs(revision=IMPORTED.revision)]},
        {},
        ["FULL"],
    ),
}


def push_step(given, content=None, previous=None, size=500):
    copy = COPY._replace(revision="two", size=size)
    resolved = Resolved(NewCopy(copy, b"", {}), content or goods(), previous)
    shown = reconcile.presentation(given, copy, "n/c", ("a", "b"))
    before = given.claims.get("n/c") or given.rivals.get("n/c")
    return reconcile.push_step(given, copy, resolved, shown, before, SENDER)


@table(("facts", "content", "expected"), PUSHES)
def test_which_requests_carry_content(facts, content, expected):
    assert words(push_step(state(**facts), **content).messages) == expected


REFUSALS = {
    "an edit": ({}, 0, []),
    "a pause": ({"entry": entry(is_active=False)}, 0, [False]),
    "a hiding whose first request arrived": ({"lapsed": True}, 1, []),
    "an edit that began with a hide": ({}, 1, [True]),
    "the same, of a paused catalog": ({"shown": "paused"}, 1, []),
    "the same, of one whose files say inactive": (
        {"claims": [pushed(envelope=Envelope({}, {}, "REGULAR", False))]},
        1,
        [],
    ),
    "the same, over a squatter's goods": ({"claims": [], "rivals": [theirs()]}, 1, []),
    "an edit whose FULL arrived": ({}, 2, []),
}


@table(("facts", "acknowledged", "flags"), REFUSALS)
def test_which_flag_is_sent_after_a_refusal(facts, acknowledged, flags):
    given = state(**facts)
    step = push_step(given, goods(kind="B"))
    amends = reconcile.after_refusal(given, step, step.messages[:acknowledged])
    assert [json.loads(each.catalog)["isActive"] for each in amends] == flags


WIPE = ["hide", "wipe"]
NAMES = {
    "the ids agree": ([pushed()], "n/c", []),
    "the entry's id is claimed beside the inner one": ([], "c", [("n/c", [], "keep")]),
    "both are held already": ([pushed("c"), named()], "c", []),
    "it leaves the entry's id": ([pushed()], "c", [("n/c", WIPE, "keep")]),
    "it leaves an inner id": ([pushed("c"), named()], "d", [("c", WIPE, "release")]),
    "it returns to the entry's id": ([pushed("c"), named()], "n/c", [("c", WIPE, "release")]),
}


@table(("claims", "target", "expected"), NAMES)
def test_what_happens_under_a_catalogs_other_ids(claims, target, expected):
    assert outline(reconcile.name_steps(state(claims), target)) == expected


WIPED = pushed(held=False, presentation=None, revision=None)
BARE = {"entry": entry("c"), "claims": []}
RETIREMENTS = {
    "a live catalog": ({}, [("n/c", WIPE, "release")]),
    "one under an inner id": (
        {"claims": [pushed("c"), named()]},
        [("c", WIPE, "release"), ("n/c", [], "release")],
    ),
    "one that was never pushed": ({"claims": []}, []),
    "one whose first push was cut short": (
        {"claims": [pushed(presentation=None, pushing=True)]},
        [("n/c", WIPE, "release")],
    ),
    "one that is wiped already": ({"claims": [WIPED]}, []),
    "a wipe whose confirmation is due": (
        {"claims": [WIPED._replace(confirm_at=LATER, confirm_due=True)]},
        [("n/c", WIPE, "release")],
    ),
    "a squatter's goods go": ({"claims": [], "rivals": [theirs()]}, [("n/c", WIPE, "release")]),
    "a squatter's mere name goes": (
        {"claims": [], "rivals": [theirs(envelope=None, presentation=None)]},
        [("n/c", [], "release")],
    ),
    "a squatter who came after the retirement stays": (
        {"claims": [], "rivals": [theirs()], "shown": "retired"},
        [],
    ),
    "a sibling's goods stay": ({"claims": [], "rivals": [theirs(node_id="n")]}, []),
    "a stranger's bare id": (BARE | {"rivals": [theirs("c")]}, "id_conflict"),
    "a stranger's released id": (BARE | {"rivals": [theirs("c", held=False)]}, []),
    "its own goods go though a stranger has its id": (
        BARE | {"claims": [pushed("d")], "rivals": [theirs("c")]},
        [("d", WIPE, "release")],
    ),
}


@table(("facts", "expected"), RETIREMENTS)
def test_what_a_tombstone_wipes(facts, expected):
    try:
        found = outline(reconcile.retire_steps(state(**facts)))
    except Fault as fault:
        found = fault.code
    assert found == expected


HIDE = [("n/c", ["hide"], "keep")]
WITHOUT_CONTENT = {
    "nothing is wrong": ({}, []),
    "paused": ({"entry": entry(is_active=False)}, HIDE),
    "missing for too long": ({"lapsed": True}, HIDE),
    "blocked": ({"block_reason": "fraud"}, HIDE),
    "its key is revoked": ({"standings": {"key": REVOKED}}, HIDE),
    "its files' key is revoked": ({"key_id": "new", "standings": {"key": REVOKED}, "copy": COPY}, HIDE),
    "blocked, and never pushed": ({"block_reason": "fraud", "claims": [named()]}, []),
}


@table(("facts", "expected"), WITHOUT_CONTENT)
def test_what_is_hidden_when_no_content_can_be_sent(facts, expected):
    assert outline(reconcile.hide_steps(state(**{"copy": None} | facts))) == expected
