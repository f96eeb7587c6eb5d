"""From a catalog's facts to its goal, and from the goal to steps, as tables."""

import json

import pytest

from crawlerd.catalog.formats.faults import Fault
from crawlerd.catalog.formats.index import read_entry
from crawlerd.catalog.formats.keys import KeyStatus
from crawlerd.catalog.formats.revision import Chain, Revision, SignedEntry
from crawlerd.catalog.push.delivery import Delivery, Inherited, Method, Pending, PushContent, State
from crawlerd.catalog.push.messages import Presentation
from crawlerd.catalog.sync import goal as goals
from crawlerd.catalog.sync import steps
from crawlerd.catalog.sync.facts import Block, Claim, Facts, Imported, Target

AB = ("a", "b")
SHOWN = Presentation("n/c", "n", "", None, "REGULAR", AB, ())
GOOD, REVOKED = KeyStatus(False, None, ""), KeyStatus(True, None, "")
FRAUD = Block("fraud")


def table(names, rows):
    return pytest.mark.parametrize(names, rows.values(), ids=rows)


def signed(key_id="key", **fields):
    document = {
        "catalogId": "n/c",
        "entryVersion": 1,
        "baseline": {"version": 1, "url": "http://h/1"},
    } | fields
    return SignedEntry(read_entry(document), json.dumps(document), "hash", key_id, None, 0)


def revision(number=1, inner_id="n/c", size=500, **fields):
    chain = Chain(1, number, size, 1, size)
    return Revision(
        "row", number, 0, signed(**fields).text, None, 1, chain, frozenset({"key"}), inner_id, size
    )


def pushed(identifier="n/c", **changes):
    """Our claim, after Discovery acknowledged the first revision."""
    delivery = Delivery("row", State.DELIVERED, PushContent(1, SHOWN._replace(discovery_id=identifier)))
    return Claim(identifier, "row", "n", True, delivery._replace(**changes))


def named(identifier="n/c"):
    return Claim(identifier, "row", "n", True)


def theirs(identifier="n/c", node_id="other", held=True, **changes):
    return Claim(identifier, "rival", node_id, held, pushed(identifier, catalog="rival", **changes).delivery)


def facts(claims=None, rivals=(), source=None, **changes):
    """A live, public catalog that is in sync, but for the changes. With no claims it was never pushed."""
    claims, source = [pushed()] if claims is None else claims, source or signed()
    was_pushed = any(claim.delivery and claim.delivery.acked for claim in claims)
    live = Facts(
        id="row",
        node_id="n",
        catalog_id=source.entry.catalog_id if isinstance(source, SignedEntry) else "n/c",
        source=source,
        tombstone=False,
        entry_synced=True,
        shown="live" if was_pushed else "new",
        has_error=False,
        refusal_code=None,
        listed=True,
        lapsed=False,
        block=None,
        restored=None,
        networks=list(AB),
        unlisted_in=[],
        awaits_listing=False,
        told_networks=AB if was_pushed else None,
        key_statuses={"key": GOOD},
        newest=revision(),
        acknowledged=revision() if was_pushed else None,
        is_itemised=False,
        target=Target(1, "hash"),
        claims={each.id: each for each in claims},
        rivals={each.id: each for each in rivals},
    )
    return live._replace(**changes)


def plan(given):
    goal = goals.decide(given)
    return steps.plan(given, goal, goals.revisions_to_try(given, goal)[0])


def word(step):
    if not isinstance(step, steps.SendContent):
        return f"{type(step).__name__.lower()} {step.id}"
    return f"{'hide, ' if step.hides_first else ''}{'merge' if step.merge_base else 'full'} {step.id}"


def outline(given):
    try:
        return [word(step) for step in plan(given).steps]
    except Fault as fault:
        return fault.code


IN_A, IN_BOTH = signed(networkIds=["a"]), signed(networkIds=["a", "b"])
PAUSED = {"source": signed(isActive=False)}
NEW = {"claims": []}
BARE = NEW | {"source": signed(catalogId="c")}
DROPPED = {"source": IN_BOTH, "listed": False}
PLACEMENTS = {
    "a public catalog goes to every configured network": ({}, AB, None),
    "a scoped one goes to its own": ({"source": IN_A}, ("a",), None),
    "it keeps networks that are not configured": (
        {"source": signed(networkIds=["a", "z"])},
        ("a", "z"),
        None,
    ),
    "none of its networks is configured": ({"source": signed(networkIds=["z"])}, None, "out_of_scope"),
    "one network does not list it": ({"source": IN_BOTH, "unlisted_in": ["b"]}, ("a",), "network_dropped"),
    "its only network does not list it": ({"source": IN_A, "unlisted_in": ["a"]}, None, "not_a_member"),
    "its key names other networks": (
        {"source": IN_A, "key_statuses": {"key": KeyStatus(False, ["z"], "")}},
        None,
        "not_a_member",
    ),
    "a dropped publisher keeps the networks that it had": (DROPPED | {"unlisted_in": ["a", "b"]}, AB, None),
    "a dropped publisher gains no network": (DROPPED | {"told_networks": ("a",)}, ("a",), "network_dropped"),
    "a dropped publisher that was never pushed has none": (
        DROPPED | NEW | {"unlisted_in": ["a", "b"]},
        None,
        "not_a_member",
    ),
    "a block keeps its place": ({"block": FRAUD}, AB, "blocked"),
    "an eviction does not": ({"block": Block("fraud", wipes=True)}, None, "blocked"),
    "another node holds its bare id": (BARE | {"rivals": [theirs("c")]}, None, "id_conflict"),
    "another node has released its bare id": (BARE | {"rivals": [theirs("c", held=False)]}, AB, None),
    "a squatter holds its prefixed id": (NEW | {"rivals": [theirs()]}, AB, None),
    "a sibling holds its prefixed id": (NEW | {"rivals": [theirs(node_id="n")]}, None, "id_conflict"),
}


@table(("changes", "networks", "code"), PLACEMENTS)
def test_where_a_catalog_is_shown(changes, networks, code):
    goal = goals.decide(facts(**changes))
    visible_to = None if isinstance(goal, goals.Withdraw) else goal.visible_to
    assert (visible_to, goal.notice and goal.notice.code) == (networks, code)


OLD_KEY_REVOKED = {"source": signed("new"), "key_statuses": {"key": REVOKED, "new": GOOD}}
HIDINGS = {
    "nothing is wrong": ({}, "live", None, None),
    "the entry says that it is active": ({"source": signed(isActive=True)}, "live", None, True),
    "a pause is no hiding": (PAUSED, "paused", None, False),
    "missing, but not for long": ({"listed": False}, "live", None, None),
    "missing for too long": ({"listed": False, "lapsed": True}, "hidden", None, False),
    "a block overrides the entry": (
        {"block": FRAUD, "source": signed(isActive=True)},
        "hidden",
        "blocked",
        False,
    ),
    "a block without a reason": ({"block": Block("")}, "hidden", "blocked", False),
    "the entry's key is revoked": ({"key_statuses": {"key": REVOKED}}, "hidden", "revoked_key", False),
    "a block comes before a revocation": (
        {"block": FRAUD, "key_statuses": {"key": REVOKED}},
        "hidden",
        "blocked",
        False,
    ),
    "only the files' key is revoked": (OLD_KEY_REVOKED, "hidden", None, False),
    "an unused key is revoked": ({"key_statuses": {"key": GOOD, "old": REVOKED}}, "live", None, None),
    "a refused entry's key is revoked": ({"refusal_code": "revoked_key"}, "live", None, None),
    "an imported catalog's key is revoked": (
        {"source": Imported(1), "refusal_code": "revoked_key"},
        "hidden",
        "revoked_key",
        False,
    ),
    "an imported catalog's entry is badly signed": (
        {"source": Imported(1), "refusal_code": "bad_signature"},
        "live",
        None,
        None,
    ),
}


@table(("changes", "shown", "code", "is_active"), HIDINGS)
def test_when_a_catalog_is_hidden(changes, shown, code, is_active):
    given = facts([pushed(state=State.IN_DOUBT)], **changes)
    notice, planned = goals.decide(given).notice, plan(given)
    assert (planned.shown, notice and notice.code) == (shown, code)
    assert planned.steps[0].presentation.is_active is is_active


@table(
    ("changes", "expected"),
    {
        "only the files' key is revoked": (OLD_KEY_REVOKED, True),
        "the entry's key is revoked": ({"key_statuses": {"key": REVOKED}}, False),
        "blocked": ({"block": FRAUD}, False),
        "blocked, with no revision that names its id": ({"block": FRAUD, "newest": None}, True),
        "missing for too long": ({"lapsed": True}, False),
    },
)
def test_when_a_hidden_catalog_takes_new_files(changes, expected):
    given = facts(**changes)
    assert goals.needs_newest_content(given, goals.decide(given)) is expected


def test_a_presentation_comes_from_the_entry_and_the_key_record():
    fields = {"catalogType": "MASTER", "schemaTypes": ["s"], "networkIds": ["a"]}
    key_statuses = {"key": KeyStatus(False, None, "https://n/beckn")}
    [push] = plan(
        facts([], source=signed(**fields), newest=revision(2, "c", **fields), key_statuses=key_statuses)
    ).steps
    assert push.presentation == Presentation("c", "n", "https://n/beckn", None, "MASTER", ("a",), ("s",))


WAS_C = {"acknowledged": revision(1, "c")}
IDS = {
    "the ids agree": ({}, "n/c", ["full n/c"]),
    "a free inner id": (NEW, "c", ["full c"]),
    "a bare inner id that is taken": (NEW | {"rivals": [theirs("c")]}, "c", ["full n/c"]),
    "a bare inner id that was released": (NEW | {"rivals": [theirs("c", held=False)]}, "c", ["full c"]),
    "another node's prefixed id": (NEW | {"rivals": [theirs("other/c")]}, "other/c", "id_conflict"),
    "a squatter on its prefixed inner id": (NEW | {"rivals": [theirs("n/d")]}, "n/d", ["full n/d"]),
    "both ids are bare": (BARE | {"rivals": [theirs("d")]}, "d", "id_conflict"),
    "it stays under the entry's id when the inner one comes free": (WAS_C, "c", ["full n/c"]),
    "it leaves the entry's id": ({}, "c", ["full c", "wipe n/c"]),
    "it finishes a move": (WAS_C | {"claims": [pushed(), named("c")]}, "c", ["full c", "wipe n/c"]),
    "both are held already": (WAS_C | {"claims": [pushed("c"), named()]}, "c", ["full c"]),
    "it leaves an inner id": (WAS_C | {"claims": [pushed("c"), named()]}, "d", ["full d", "wipe c"]),
    "it returns to the entry's id": (
        WAS_C | {"claims": [pushed("c"), named()]},
        "n/c",
        ["full n/c", "wipe c"],
    ),
}


@table(("changes", "inner_id", "expected"), IDS)
def test_under_which_id_a_catalog_goes_and_which_it_keeps(changes, inner_id, expected):
    given = facts(**changes, newest=revision(2, inner_id))
    assert outline(given) == expected
    if expected != "id_conflict":
        assert plan(given).keeps == {"n/c", plan(given).steps[0].id}


def from_go(versions=(1, 1), is_active=True):
    return {"acked": PushContent(None, SHOWN), "inherited": Inherited({}, {}, is_active, versions)}


def stopped(method, parts=1, parts_acked=0):
    return {
        "state": State.UNFINISHED,
        "pending": Pending(method, PushContent(2, SHOWN), None, parts, parts_acked),
    }


FULL, LARGE, GO = ["full n/c"], {"newest": revision(2, size=10**6)}, {"claims": [pushed(**from_go())]}
PUSHES = {
    "acknowledged": ({}, []),
    "a first sync": (NEW, FULL),
    "released": ({"claims": [pushed(state=State.EMPTY, acked=None)._replace(held=False)]}, FULL),
    "a push was cut short": ({"claims": [pushed(**stopped(Method.FULL))]}, FULL),
    "a resync, or a confirmation that is due": ({"claims": [pushed(state=State.IN_DOUBT)]}, FULL),
    "a pause": (PAUSED, FULL),
    "a hiding": ({"lapsed": True}, ["hide, full n/c"]),
    "an edit of a small catalog": ({"newest": revision(2)}, FULL),
    "an edit of a large catalog": (LARGE, ["merge n/c"]),
    "an edit of it after a failed MERGE": (
        LARGE | {"claims": [pushed(**stopped(Method.MERGE))]},
        ["merge n/c"],
    ),
    "an edit of it after a failed FULL": (LARGE | {"claims": [pushed(**stopped(Method.FULL))]}, FULL),
    "an edit of it in doubt": (LARGE | {"claims": [pushed(state=State.IN_DOUBT)]}, FULL),
    "an edit of it with a pause": (LARGE | PAUSED, FULL),
    "the Go crawler pushed these versions": (
        GO | {"source": IN_BOTH, "newest": revision(networkIds=["a", "b"])},
        ["adopt n/c"],
    ),
    "the Go crawler put a public catalog in no network": (GO, FULL),
    "the Go crawler pushed other versions": ({"claims": [pushed(**from_go((0, 1)))]}, FULL),
    "the Go crawler lost a pause": (GO | PAUSED, FULL),
    "the Go crawler kept a network that is only claimed": (
        GO | {"source": IN_BOTH, "newest": revision(networkIds=["a", "b"]), "unlisted_in": ["b"]},
        FULL,
    ),
    "the Go crawler's push is in doubt": ({"claims": [pushed(**from_go(), state=State.IN_DOUBT)]}, FULL),
    "the Go crawler pushed a squatter": (NEW | {"rivals": [theirs(**from_go())]}, FULL),
}


@table(("changes", "expected"), PUSHES)
def test_which_steps_carry_content(changes, expected):
    assert outline(facts(**changes)) == expected


WIPE = ["wipe n/c"]
RETIREMENTS = {
    "a live catalog": ({}, WIPE),
    "one under an inner id": ({"claims": [pushed("c"), named()]}, ["wipe c"]),
    "one that was never pushed": (NEW, []),
    "one whose first push was cut short": ({"claims": [pushed(acked=None, **stopped(Method.FULL))]}, WIPE),
    "one that is wiped already": ({"claims": [pushed(state=State.EMPTY, acked=None)]}, []),
    "a wipe whose confirmation is due": ({"claims": [pushed(state=State.IN_DOUBT, acked=None)]}, WIPE),
    "a squatter's goods go": (NEW | {"rivals": [theirs()]}, WIPE),
    "a squatter's mere name goes": (NEW | {"rivals": [theirs()._replace(delivery=None)]}, WIPE),
    "a squatter who came after the retirement stays": (NEW | {"rivals": [theirs()], "shown": "retired"}, []),
    "a sibling's goods stay": (NEW | {"rivals": [theirs(node_id="n")]}, []),
    "a stranger's bare id": (BARE | {"rivals": [theirs("c")]}, "id_conflict"),
    "a stranger's released id": (BARE | {"rivals": [theirs("c", held=False)]}, []),
    "its own goods go though a stranger has its id": (
        BARE | {"claims": [pushed("d")], "rivals": [theirs("c")]},
        ["wipe d"],
    ),
}


@table(("changes", "expected"), RETIREMENTS)
def test_what_a_tombstone_wipes(changes, expected):
    given = facts(**changes, tombstone=True)
    assert outline(given) == expected
    assert expected == "id_conflict" or not plan(given).keeps


HIDE, HALF_SENT = ["deactivate n/c"], stopped(Method.FULL, 2, 1)
HIDDEN_IN_VAIN = {"claims": [pushed(**from_go(), **HALF_SENT)]}
WITHOUT_CONTENT = {
    "nothing is wrong": ({}, []),
    "paused": (PAUSED, HIDE),
    "missing for too long": ({"lapsed": True}, HIDE),
    "blocked": ({"block": FRAUD}, HIDE),
    "its key is revoked": ({"key_statuses": {"key": REVOKED}}, HIDE),
    "its files' key is revoked": (OLD_KEY_REVOKED, HIDE),
    "blocked, and never pushed": ({"block": FRAUD, "claims": [named()]}, []),
    "a refused hiding whose first request arrived": ({"lapsed": True, "claims": [pushed(**HALF_SENT)]}, HIDE),
    "a refused edit that began with a hide": (HIDDEN_IN_VAIN, ["reactivate n/c"]),
    "the same, of a paused catalog": (HIDDEN_IN_VAIN | {"shown": "paused"}, []),
    "the same, of one whose files say inactive": (
        {"claims": [pushed(**from_go(is_active=False), **HALF_SENT)]},
        [],
    ),
    "the same, over a squatter's goods": (NEW | {"rivals": [theirs(**from_go(), **HALF_SENT)]}, []),
}


@table(("changes", "expected"), WITHOUT_CONTENT)
def test_which_flag_is_set_when_no_content_can_be_sent(changes, expected):
    given = facts(**changes)
    assert [word(step) for step in steps.plan(given, goals.decide(given), None).steps] == expected


@table(
    ("acknowledged", "expected"),
    {"Discovery had no part of it": ({}, []), "it had a hide or a part": (HALF_SENT, FULL)},
)
def test_the_acknowledged_revision_stands_in_for_a_refused_one(acknowledged, expected):
    given = facts([pushed(**acknowledged)], newest=revision(2))
    goal = goals.decide(given)
    assert goals.revisions_to_try(given, goal) == [revision(2), revision(1), None]
    assert [word(step) for step in steps.plan(given, goal, revision(1)).steps] == expected
