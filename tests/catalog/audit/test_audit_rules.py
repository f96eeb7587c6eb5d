import json
from datetime import UTC, datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from crawlerd.catalog.audit import compare, expectation, findings, readback
from crawlerd.catalog.audit.findings import AuditResult, Finding, Remedy
from crawlerd.catalog.push.delivery import Delivery
from crawlerd.sandbox.publisher import catalog, resource

NOW = datetime(2026, 1, 1, tzinfo=UTC)
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text(max_size=3),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(st.sampled_from(["message", "catalogs", "id", "resources", "offers"]), inner)
    ),
)


@given(st.text())
def test_a_literal_holds_nothing_that_discovr_rewrites(text):
    written = readback.literal(text)
    assert json.loads(written) == text
    assert written[1:-1].replace("\\", "").isalnum() or not text
    assert written.isascii()


@given(JSON)
def test_any_reply_is_read_or_refused(reply):
    found = readback.read_reply({"message": {"catalogs": [reply]}})
    assert all(isinstance(name, str) for name in found)
    assert readback.read_reply({"message": {"catalogs": {"id": reply}}}) is None


@given(st.sets(st.text(min_size=1, max_size=4), max_size=160), st.text(max_size=4))
def test_every_id_lies_in_exactly_one_range_and_no_request_can_reach_the_cap(names, stray):
    expected = expectation.expect([catalog("c", [resource(name) for name in names])], has_wide_offers=False)
    checks = expectation.checklist_on_sale("c", expected, (), (), NOW).checks
    checks = [each for each in checks if each.rows.has_offer]
    for name in {*names, stray}:
        [check] = [
            c for c in checks if (c.rows.start or "") <= name and (c.rows.end is None or name < c.rows.end)
        ]
        assert (name in check.required) == (name in names)
    joined = list(expectation.requests(checks * 3))
    assert sum(map(len, joined)) == 3 * len(checks)
    assert all(sum(each.weight for each in request) <= readback.ROWS_PER_REQUEST for request in joined)


@pytest.mark.parametrize(
    ("signed", "shown", "is_same"),
    [
        ({"price": 1e10}, {"price": 10_000_000_000}, True),
        ({"price": -0.0}, {"price": 0}, True),
        ({"a": {"b": None}, "c": None}, {"a": {}}, True),
        ({"price": 1}, {"price": True}, False),
        ({"price": 1}, {"price": "1"}, False),
        ({"price": 1}, {}, False),
        ({}, {"price": 1}, False),
        ({"sizes": [1, None]}, {"sizes": [1]}, False),
    ],
)
def test_attributes_are_compared_by_value_and_without_nulls(signed, shown, is_same):
    assert (
        compare.is_same_resource(compare.summarise(resource("r", **signed)), resource("r", **shown))
        is is_same
    )


@pytest.mark.parametrize(
    ("signed", "shown", "changed"),
    [
        ({"descriptor": {"name": "A", "extra": 1}}, {"descriptor": {"name": "A"}}, []),
        ({"descriptor": {"name": "A", "code": "7"}}, {"descriptor": {"name": "A"}}, ["descriptor"]),
        ({"descriptor": {"name": "A"}}, {"descriptor": {"name": "A", "code": "7"}}, ["descriptor"]),
        ({"provider": {"id": 7}}, {"provider": {"id": "7"}}, []),
        ({"provider": {"id": "a"}}, {"provider": {"id": "b"}}, ["provider"]),
        (
            {"validity": {"endDate": "2030-01-01T05:30:00+05:30"}},
            {"validity": {"endDate": "2030-01-01T00:00:00Z"}},
            [],
        ),
        ({"validity": {"endDate": "2030-01-01"}}, {}, []),
        ({}, {"validity": {"endDate": "2030-01-01T00:00:00Z"}}, ["validity"]),
        ({}, {"bppUri": "https://stamped.example"}, []),
    ],
)
def test_top_level_fields_differ_only_where_a_reply_proves_it(signed, shown, changed):
    assert compare.changed_fields({"descriptor": {}, "provider": {}} | signed, shown) == changed


@pytest.mark.parametrize(
    ("lost", "equal", "unseen", "is_mass"),
    [(8, 0, 0, True), (4, 4, 0, True), (3, 0, 5, True), (3, 5, 0, False), (2, 0, 6, False)],
)
def test_a_mass_loss_needs_three_samples_and_half_of_those_that_can_be_checked(lost, equal, unseen, is_mass):
    results = [AuditResult.LOST] * lost + [AuditResult.EQUAL] * equal + [AuditResult.UNCHECKED] * unseen
    assert findings.is_mass_loss([Finding(each, "") for each in results]) is is_mass


SUBJECT = findings.Subject(
    "n/c", 1, "n", "n/c", Delivery("row"), None, None, 0, False, repairs=0, last_finding=None
)


@pytest.mark.parametrize(
    ("result", "repairs", "may_repair", "expected"),
    [
        (AuditResult.EQUAL, 2, True, (Remedy.NONE, 0, None)),
        (AuditResult.LOST, 2, True, (Remedy.REPAIR, 3, "discovery_differs")),
        (AuditResult.LOST, 2, False, (Remedy.NONE, 2, "discovery_differs")),
        (AuditResult.STALE, 3, True, (Remedy.GIVE_UP, 3, "not_stored")),
    ],
)
def test_damage_is_repaired_three_times_and_no_more(result, repairs, may_repair, expected):
    decision = findings.decide(
        SUBJECT._replace(repairs=repairs, last_finding=Finding(result, "")),
        Finding(result, ""),
        may_repair=may_repair,
    )
    assert (decision.remedy, decision.repairs, decision.fault and decision.fault.code) == expected
