import base64
from datetime import UTC, datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from crawlerd.catalog.clients import listing
from crawlerd.catalog.formats import keys
from crawlerd.catalog.formats.faults import Fault

NOW = datetime(2027, 1, 1, tzinfo=UTC)
KEY = "A6EHv/POEL4dcN0Y50vAmWfk1jCbpQ1fHdyGZBJVMbg="
DER = "MCowBQYDK2VwAyEAA6EHv/POEL4dcN0Y50vAmWfk1jCbpQ1fHdyGZBJVMbg="


def outcome(read, *arguments):
    try:
        return "usable" if read(*arguments).raw == base64.b64decode(KEY) else "another key"
    except Fault as fault:
        return fault.code


@pytest.mark.parametrize(
    ("data", "expected"),
    [
        ({}, "usable"),
        ({"details": {"signing_public_key": DER}}, "usable"),
        (
            {"details": [{"publicKey": f"-----BEGIN PUBLIC KEY-----\r\n{DER}\r\n-----END PUBLIC KEY-----"}]},
            "usable",
        ),
        ({"details": {"signing_public_key": KEY, "subscriber_id": "MILL"}, "valid_till": None}, "usable"),
        ({"details": {"signing_public_key": KEY, "subscriber_id": "rival"}}, "unknown_key"),
        ({"details": {"signing_public_key": KEY, "state": "revoked"}}, "revoked_key"),
        ({"state": "suspended"}, "revoked_key"),
        ({"registry_state": "revoked"}, "revoked_key"),
        ({"is_revoked": True}, "revoked_key"),
        ({"state": "expired"}, "expired_key"),
        ({"state": "draft"}, "expired_key"),
        ({"valid_till": "2026-12-31T23:59:59.123456789Z"}, "expired_key"),
        ({"details": {}}, "malformed_key"),
        ({"details": {"signing_public_key": "AAAA"}}, "malformed_key"),
        ({"details": {"signing_public_key": base64.b64encode(b"\4" * 65).decode()}}, "unsupported_signature"),
        ({"details": None}, "registry_unavailable"),
    ],
)
def test_which_dedi_records_give_a_usable_key(data, expected):
    reply = {"data": {"details": {"signing_public_key": KEY}, **data}}
    assert outcome(keys.read_dedi_key, reply, "mill", "k", (), NOW) == expected


def test_a_record_bounds_its_cache_lifetime_and_must_be_in_an_allowed_network():
    data = {"details": {"signing_public_key": KEY}, "network_memberships": ["a/b", 7], "ttl": 600}
    assert keys.read_dedi_key({"data": data}, "mill", "k", ["a/b"], NOW).lifetime == 600
    assert (
        keys.read_dedi_key(
            {"data": data | {"valid_till": "2027-01-01T00:01:00Z"}}, "m", "k", (), NOW
        ).lifetime
        == 60
    )
    assert outcome(keys.read_dedi_key, {"data": data}, "mill", "k", ["c/d"], NOW) == "key_not_allowed"
    assert outcome(keys.read_dedi_key, {"data": data}, "fabric.nfh.global", "k", ["c/d"], NOW) == "usable"


@pytest.mark.parametrize(
    ("record", "expected"),
    [
        ({"status": "INITIATED", "valid_until": "0001-01-01T00:00:00Z"}, "usable"),
        ({"key_id": "other"}, "unknown_key"),
        ({"status": "UNSUBSCRIBED"}, "revoked_key"),
        ({"status": "INVALID_SSL"}, "expired_key"),
        ({"valid_from": "2028-01-01T00:00:00Z"}, "expired_key"),
        ({"valid_until": "2026-01-01T00:00:00Z"}, "expired_key"),
    ],
)
def test_which_classic_records_give_a_usable_key(record, expected):
    reply = [
        {"subscriber_id": "rival"},
        {"subscriber_id": "mill", "key_id": "k", "signing_public_key": KEY, **record},
    ]
    assert outcome(keys.read_classic_key, reply, "mill", "k", NOW) == expected


@pytest.mark.parametrize(
    ("value", "urls"),
    [
        ([{"url": " u "}, {"url": ""}, 7, {"url": "v"}], ["u", "v"]),
        ('[{"url": "u"}]', ["u"]),
        (["u"], ["u"]),
        ("u", ["u"]),
        ({"url": "u"}, ["u"]),
        ('[{"url": ', []),
        (None, []),
    ],
)
def test_index_urls_are_read_in_every_shape(value, urls):
    live = {"state": "live", "details": {"subscriber_id": "mill"}, "meta": {"catalog_index_urls": value}}
    assert listing.read_records(
        [live, live | {"state": "suspended", "details": {"subscriber_id": "x"}}, None]
    ) == {"mill": urls}


@pytest.mark.parametrize(
    "reply", [[], {}, {"data": {}}, {"data": {"records": "x"}}, {"data": {"registries": []}}]
)
def test_a_strange_reply_is_not_an_empty_network(reply):
    with pytest.raises(Fault, match="registry_unavailable"):
        listing.read_page(reply)


field_names = st.sampled_from(
    ["data", "details", "state", "ttl", "valid_till", "meta", "subscriber_id", "publicKey"]
)
junk = st.recursive(
    st.none() | st.integers() | st.sampled_from(["live", "mill", KEY]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(field_names, inner, max_size=3),
)


@given(junk)
def test_any_reply_gives_a_key_or_a_fault(reply):
    assert outcome(keys.read_dedi_key, {"data": reply}, "mill", "k", (), NOW) != "another key"
    assert outcome(keys.read_classic_key, reply, "mill", "k", NOW) != "another key"
    assert all(isinstance(urls, list) for urls in listing.read_records([reply]).values())
