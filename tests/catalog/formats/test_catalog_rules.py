import copy
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from crawlerd.catalog.formats import routing, scope
from crawlerd.catalog.formats.content import Folded, read_catalog, read_change
from crawlerd.catalog.formats.faults import Fault
from crawlerd.catalog.formats.index import Entry, Fields, FileRef, read_entry
from crawlerd.catalog.formats.revision import Chain
from crawlerd.catalog.poll.supersede import Stored, supersedes
from crawlerd.catalog.push import messages
from crawlerd.db.sql import from_column, to_column
from crawlerd.sandbox.publisher import catalog, resource

ids = st.sampled_from("abcdefgh")
resources = st.lists(
    st.builds(resource, ids, kind=st.sampled_from("AAAB"), price=st.integers(1, 2), pad=st.just("x" * 150)),
    unique_by=lambda each: each["id"],
)
offers = st.lists(
    st.fixed_dictionaries(
        {"id": st.sampled_from("pqrs"), "resourceIds": st.lists(ids, max_size=3), "off": st.integers(1, 2)}
    ),
    unique_by=lambda each: each["id"],
)
catalogs = st.builds(catalog, st.just("n/c"), resources, offers)


edits = st.fixed_dictionaries(
    {"upserts": st.lists(st.builds(resource, ids, price=st.integers(1, 9))), "removals": st.lists(ids)}
)


@given(catalogs, st.lists(edits, max_size=4))
def test_folding_agrees_with_a_plain_model(start, changes):
    untouched, folded, model = copy.deepcopy(start), Folded(start), list(start["resources"])
    for change in changes:
        folded.apply(read_change(Fields({"resources": change})))
        existed = [each["id"] for each in model]
        for item in change["upserts"]:
            known = any(each["id"] == item["id"] for each in model)
            model = (
                [item if each["id"] == item["id"] else each for each in model] if known else [*model, item]
            )
        model = [each for each in model if not (each["id"] in change["removals"] and each["id"] in existed)]
    assert folded.result() == untouched | {"resources": model}
    assert start == untouched


def test_a_change_replaces_top_level_fields_but_never_the_id_or_the_lists():
    start = {"id": "c", "descriptor": {"name": "a", "code": "x"}, "provider": {}, "resources": []}
    folded = Folded(read_catalog(start))
    top = {"id": "other", "resources": [1], "descriptor": {"name": "b"}, "provider": None}
    folded.apply(read_change(Fields({"catalog": top, "offers": {"removals": ["o"]}})))
    assert folded.result() == start | {"descriptor": {"name": "b"}}


def file(role, start, end, size=10):
    return FileRef(role, f"{role}-{start}-{end}", f"digest-{start}-{end}", size, start, end)


def entry(version=5, baseline=1, changes=(), latest=None, **fields):
    spans = tuple(file("change", *each) for each in changes)
    return Entry(
        "n/c",
        version,
        baseline=file("baseline", None, baseline, 100_000),
        changes=spans,
        latest=latest,
        **fields,
    )


LIVE = Stored(5, False, 1, True)


@pytest.mark.parametrize(
    ("stored", "new", "action"),
    [
        (LIVE._replace(retired=True), entry(9, retired=True), False),
        (LIVE._replace(retired=True), entry(9), "relisted"),
        (LIVE, entry(1, retired=True), True),
        (None, entry(1), True),
        (LIVE, entry(4), "rollback"),
        (LIVE._replace(copy_version=2), entry(6), "rollback"),
        (LIVE, entry(5), False),
        (LIVE._replace(synced=False), entry(5), True),
        (LIVE, entry(6), True),
    ],
)
def test_which_entry_replaces_the_stored_one(stored, new, action):
    try:
        assert supersedes(new, stored) is action
    except Fault as fault:
        assert fault.code == action


def urls(route):
    return [each.url for each in route.files]


def test_the_cheapest_route_comes_first():
    steps = [(n, n + 1) for n in range(1, 20)]
    with_latest = entry(changes=steps, latest=file("latest", None, 20, 100_000))
    assert urls(routing.routes(with_latest, 19)[0]) == ["change-19-20"]
    assert urls(routing.routes(with_latest, 1)[0]) == ["latest-None-20"]
    assert urls(routing.routes(entry(changes=[*steps, (1, 19)]), 1)[0]) == ["change-1-19", "change-19-20"]


def test_old_changes_that_miss_a_new_baseline_are_no_gap():
    assert [urls(each) for each in routing.routes(entry(baseline=6, changes=[(4, 5)]), 4)] == [
        ["baseline-None-6"]
    ]
    with pytest.raises(Fault, match="gap"):
        routing.routes(entry(changes=[(2, 3)]), None)


@given(st.lists(st.tuples(st.integers(0, 6), st.integers(0, 6))), st.integers(0, 6))
def test_a_chain_is_found_exactly_when_one_exists(spans, start):
    listed, reached = entry(changes=spans), {start}
    for _ in range(7):
        reached |= {end for begin, end in spans if begin in reached and end > begin}
    chain = routing.chain(listed, start)
    assert (chain is not None) == (listed.content_version in reached)
    versions = [start, *(each.version for each in chain or ())]
    assert [each.from_version for each in chain or ()] == versions[:-1]


junk = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text(max_size=3), lambda x: st.lists(x, max_size=2)
)
names = (
    "catalogId entryVersion catalogType networkIds isActive baseline changes latest retiredAt dependencies"
)


@given(st.dictionaries(st.sampled_from(names.split()), junk, max_size=2))
def test_any_entry_is_read_or_refused_by_field(damage):
    try:
        read = read_entry(
            {"catalogId": "c", "entryVersion": 1, "baseline": {"version": 1, "url": "u"}, **damage}
        )
    except Fault as fault:
        assert any(name in fault.message for name in damage)
    else:
        assert read.retired or read.baseline.url == "u"


@pytest.mark.parametrize(
    ("status", "body", "code"),
    [
        (200, {"message": {"status": "ACK"}}, None),
        (202, {"status": "ACK"}, None),
        (200, "<html>", None),
        (204, "", None),
        (200, {"message": {"results": [{"catalogId": "c", "status": "ACCEPTED"}]}}, None),
        (200, {"message": {"results": [{"catalogId": "other", "status": "REJECTED"}]}}, None),
        (
            200,
            {"message": {"results": [{"catalogId": "c", "status": "PARTIAL", "errors": [{"code": "X"}]}]}},
            "partly_stored",
        ),
        (200, {"message": {"results": [{"catalogId": "c", "status": "REJECTED"}]}}, "discovery_refused"),
        (
            200,
            {
                "message": {
                    "results": [{"catalogId": "c", "status": "REJECTED", "errors": [{"code": "NET_X"}]}]
                }
            },
            "discovery_unavailable",
        ),
        (200, {"message": {"status": "NACK"}}, "discovery_refused"),
        (200, {"status": "NACK", "error": {"errorCode": "NET_INTERNAL_ERROR"}}, "discovery_unavailable"),
        (202, {"message": {"status": "ACK", "error": {"code": "BIZ"}}}, "discovery_refused"),
        *[(status, "", "discovery_refused") for status in (400, 409, 413, 422)],
        *[
            (status, "", "discovery_unavailable")
            for status in (301, 401, 403, 404, 405, 408, 425, 429, 500, 503)
        ],
    ],
)
def test_what_each_shape_of_discoverys_reply_means(status, body, code):
    fault = messages.classify(status, (body if isinstance(body, str) else json.dumps(body)).encode(), "c")
    assert (fault and fault.code) == code


def test_a_refusal_does_not_pass_on_internal_addresses():
    body = {"error": {"code": "X", "message": "see http://disc.internal/x or 10.1.2.3 or kafka:9092"}}
    assert "see [address] or [address] or [address]" in str(
        messages.classify(400, json.dumps(body).encode(), "c")
    )


@pytest.mark.parametrize(
    ("named", "unlisted", "memberships", "visible_to", "code"),
    [
        ((), ("a",), (), ("a", "b"), None),
        (("a", "x"), (), None, ("a", "x"), None),
        (("x",), (), None, None, "out_of_scope"),
        (("a", "b"), ("b",), None, ("a",), "network_dropped"),
        (("a", "x"), (), ("a",), ("a",), "network_dropped"),
        (("b", "x"), ("b",), None, None, "not_a_member"),
    ],
)
def test_which_named_networks_a_catalog_is_shown_in(named, unlisted, memberships, visible_to, code):
    visibility = scope.visibility(named, ("a", "b"), unlisted, memberships)
    assert (visibility.visible_to, visibility.remark and visibility.remark.code) == (visible_to, code)


@given(st.text("\0\ufdd001a", max_size=8))
def test_any_id_survives_a_text_column(identifier):
    assert "\0" not in to_column(identifier)
    assert from_column(to_column(identifier)) == identifier


SHORT_CHAIN = Chain(id=1, length=16, bytes=201, snapshot_version=1, snapshot_bytes=100)


@pytest.mark.parametrize(
    ("changes", "baseline", "expected"),
    [
        ({}, 2, False),
        ({"length": 17}, 2, True),
        ({"length": 17}, 1, False),
        ({"length": 17, "bytes": 200}, 2, False),
        ({"length": 2001, "bytes": 200}, 2, True),
        ({"snapshot_version": None}, 1, True),
    ],
)
def test_when_a_chain_gives_way_to_the_publishers_baseline(changes, baseline, expected):
    assert routing.is_outgrown(SHORT_CHAIN._replace(**changes), entry(baseline=baseline)) is expected
