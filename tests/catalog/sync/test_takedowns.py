"""Which takedowns meet the brake, and what it does to them, as tables."""

import pytest

from crawlerd.catalog.sync import brake
from crawlerd.catalog.sync import goal as goals
from crawlerd.catalog.sync.facts import Takedown
from crawlerd.catalog.sync.goal import Hide, OffSaleCause, Show, Withdraw
from tests.catalog.sync.test_goal import FRAUD, IN_A, REVOKED, facts, revision, signed, table

LAPSED = {"lapsed": True, "listed": False}
NETWORK_LEFT = {"source": IN_A, "acknowledged": revision(networkIds=["a"]), "networks": ["b"]}
CAUSES = {
    "it stays on sale": ({}, None),
    "it is missing": (LAPSED, OffSaleCause.MISSING),
    "its index is stale": ({"stale": True}, OffSaleCause.STALE),
    "its network left the scope": (NETWORK_LEFT, OffSaleCause.OUT_OF_SCOPE),
    "a public catalog lost its last network": ({"networks": []}, OffSaleCause.OUT_OF_SCOPE),
    "its publisher moved it": ({"source": signed(networkIds=["z"])}, None),
    "it is blocked too": (LAPSED | {"block": FRAUD}, None),
    "it is retired too": (LAPSED | {"tombstone": True}, None),
    "it is paused too": (LAPSED | {"source": signed(isActive=False)}, None),
    "its key is revoked too": (LAPSED | {"key_statuses": {"key": REVOKED}}, OffSaleCause.REVOKED),
    "it is off sale already": (LAPSED | {"shown": "hidden"}, None),
}


@table(("changes", "cause"), CAUSES)
def test_only_what_nobody_signed_or_ordered_meets_the_brake(changes, cause):
    assert goals.unsigned_takedown(facts(**changes)) is cause


BRAKED = {
    "a hiding waits": (LAPSED, "waiting", Show, False),
    "a withdrawal waits": (NETWORK_LEFT, "waiting", Show, False),
    "an approved hiding": (LAPSED, "approved", Hide, False),
    "an allowed withdrawal": (NETWORK_LEFT, "allowed", Withdraw, False),
    "a block overtakes the wait": (LAPSED | {"block": FRAUD}, "waiting", Hide, True),
    "it came back while waiting": ({}, "waiting", Show, True),
    "it came back after its hiding": ({"shown": "hidden"}, "allowed", Show, True),
}


@table(("changes", "state", "kind", "is_over"), BRAKED)
def test_a_catalog_stays_on_sale_while_its_takedown_waits(changes, state, kind, is_over):
    given = facts(**changes, takedown=Takedown(state, OffSaleCause.MISSING))
    goal = goals.decide(given)
    assert (type(goal), goals.is_takedown_over(given, goal)) == (kind, is_over)


@pytest.mark.parametrize(
    ("due", "on_sale", "percent", "verdict"),
    [
        (2, 2, 20, "allowed"),
        (3, 3, 20, "waiting"),
        (12, 60, 20, "allowed"),
        (13, 60, 20, "waiting"),
        (11, 1000, 0, "waiting"),
        (60, 60, 100, "allowed"),
    ],
)
def test_both_limits_must_be_passed(due, on_sale, percent, verdict):
    assert brake.admit(due, on_sale, percent) == verdict
