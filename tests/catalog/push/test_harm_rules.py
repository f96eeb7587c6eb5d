"""Tables for the rules that say what may be sent."""

import copy
import json
from datetime import UTC, datetime

import pytest

from crawlerd.catalog.formats.faults import Fault
from crawlerd.catalog.formats.jsonio import dump
from crawlerd.catalog.push import harm, lint, messages, screening
from crawlerd.catalog.push.messages import Presentation, PushIdentity
from crawlerd.catalog.push.screening import Neighbours, Seller, name_hash
from crawlerd.sandbox.publisher import catalog, resource
from crawlerd.sandbox.schema import is_valid

ID = "n/c"
PLAIN = Seller("n", is_master=False, is_trusted=False)
TRUSTED, MASTER = PLAIN._replace(is_trusted=True), PLAIN._replace(is_master=True)
AROUND = Neighbours(
    masters={name_hash("m"): ["master"], name_hash("both"): ["master"]},
    ordinary={name_hash("theirs"): ["rival"], name_hash("both"): ["rival"]},
    taken=frozenset({("master", name_hash("taken"))}),
)


def code_of(rule, *arguments, **options):
    try:
        rule(*arguments, **options)
    except Fault as fault:
        return fault.code
    return None


@pytest.mark.parametrize(
    ("value", "code"),
    [
        ("a\0", "nul_character"),
        ({"\0": 1}, "nul_character"),
        ("\\\0", "nul_character"),
        ("\\u0000", None),
        ("\\\\u0000", None),
        ("\x01", None),
    ],
)
def test_only_a_real_nul_is_refused(value, code):
    assert code_of(harm.check_text, dump(value)) == code


@pytest.mark.parametrize("letter", ["x", "é", "😀"])
@pytest.mark.parametrize(
    ("bytes_left", "make"),
    [
        (2000 - len(ID), lambda name: catalog(ID, [resource(name)], [])),
        (2000, lambda name: catalog(ID, [], [{"id": name}])),
        (2000, lambda name: catalog(ID, [resource("r", kind=name)])),
        (2000, lambda name: catalog(ID, [resource("r", **{"@context": name})])),
        (2000 - len('[""]'), lambda name: catalog(ID, [resource("r", **{"@context": [name]})])),
        (2000, lambda name: catalog(ID, []) | {"provider": {"id": name}}),
    ],
)
def test_names_are_measured_in_bytes(letter, bytes_left, make):
    longest = letter * (bytes_left // len(letter.encode()))
    assert code_of(harm.check, make(longest), ID, keeps_own_flag=True) is None
    assert code_of(harm.check, make(longest + letter), ID, keeps_own_flag=True) == "name_too_long"


@pytest.mark.parametrize(
    ("flag", "sent"), [(True, True), (" TRUE", True), ("false", False), (None, "absent")]
)
def test_a_flag_that_can_be_read_is_sent_as_a_boolean_or_left_out(flag, sent):
    checked = harm.check(catalog(ID, []) | {"isActive": flag}, ID, keeps_own_flag=True)
    assert checked.get("isActive", "absent") == sent


@pytest.mark.parametrize("flag", [0, 1, "", "yes", [], {}])
def test_a_flag_that_cannot_be_read_parks_unless_the_push_replaces_it(flag):
    content = catalog(ID, []) | {"isActive": flag}
    assert code_of(harm.check, content, ID, keeps_own_flag=True) == "bad_active_flag"
    assert code_of(harm.check, content, ID, keeps_own_flag=False) is None


def screened(offer, seller=PLAIN, neighbours=AROUND, *, is_active=None, provider="store"):
    content = catalog(ID, [resource("own"), resource("7"), {"id": "nameless"}], [offer])
    content["provider"]["id"] = provider
    signed = copy.deepcopy(content)
    sent = screening.screen(screening.survey(content, is_active), seller, neighbours)
    assert content == signed
    return sent


@pytest.mark.parametrize(
    ("seller", "offer_id", "names", "kept", "hosts", "code"),
    [
        (PLAIN, "o", ["own"], ["own"], [], None),
        (PLAIN, "o", [7], ["7"], [], None),
        (PLAIN, "o", ["own", "theirs"], ["own"], [], "foreign_resource"),
        (PLAIN, "o", ["theirs"], None, [], "foreign_resource"),
        (PLAIN, "o", ["nowhere", 8], None, [], "foreign_resource"),
        (PLAIN, "o", ["nameless"], None, [], "foreign_resource"),
        (PLAIN, "o", [None, True, 7.0, ["own"]], None, [], "foreign_resource"),
        (PLAIN, "o", ["m", "own"], ["m", "own"], ["master"], None),
        (PLAIN, "o", ["both"], None, [], "foreign_resource"),
        (PLAIN, "taken", ["m", "own"], ["own"], [], "offer_id_taken"),
        (MASTER, "o", ["m"], None, [], "foreign_resource"),
        (TRUSTED, "o", ["both", "nowhere"], ["both", "nowhere"], ["master", "rival"], None),
        (TRUSTED, "taken", ["m", "theirs"], ["theirs"], ["rival"], "offer_id_taken"),
        (TRUSTED._replace(is_master=True), "o", ["theirs"], None, [], "foreign_resource"),
    ],
)
def test_the_names_that_an_offer_keeps(seller, offer_id, names, kept, hosts, code):
    sent = screened({"id": offer_id, "resourceIds": names}, seller)
    assert [each["resourceIds"] for each in sent.catalog["offers"]] == ([kept] if kept else [])
    assert [link.host for link in sent.links] == hosts
    assert [each.code for each in sent.warnings] == ([code] if code else [])
    assert bool(sent.held_back) == bool(code)


@pytest.mark.parametrize("seller", [PLAIN, TRUSTED])
def test_an_inactive_catalog_names_nothing_outside(seller):
    sent = screened({"id": "o", "resourceIds": ["m", "own"]}, seller, is_active=False)
    assert (sent.catalog["offers"][0]["resourceIds"], sent.links, sent.warnings) == (["own"], [], [])
    assert "inactive" in sent.held_back


@pytest.mark.parametrize("seller", [PLAIN, TRUSTED])
def test_too_many_outside_names_are_all_left_out(seller):
    names = ["m", *map(str, range(10, 10 + screening.MAX_OUTSIDERS))]
    assert screened({"id": "o", "resourceIds": names}, seller).catalog["offers"] == []


def test_copies_on_masters_count_as_too_wide():
    many = Neighbours(masters={name_hash("m"): [str(number) for number in range(100)]})
    offer = {"id": "o", "resourceIds": ["m"], "descriptor": {"longDesc": "x" * 700_000}}
    assert code_of(screened, offer, PLAIN, many) == "offer_too_wide"


@pytest.mark.parametrize(
    ("provider", "owner", "is_active", "fate"),
    [
        ("store", None, None, "sent"),
        ("store", "n", True, "sent"),
        ("store", "rival", None, "withheld"),
        ("n", "rival", None, "sent"),
        ("n/store", "rival", None, "sent"),
        ("nn/store", "rival", None, "withheld"),
        ("n/store", "n", False, "none"),
    ],
)
def test_who_may_send_provider_wide_offers(provider, owner, is_active, fate):
    sent = screened({"id": "sale"}, TRUSTED, Neighbours(owner), is_active=is_active, provider=provider)
    assert sent.wide_offers == fate
    assert bool(sent.catalog["offers"]) == (sent.held_back is None) == (fate == "sent")


def test_a_part_has_at_most_32000_resources():
    content = catalog(ID, [{"id": str(number)} for number in range(32_001)], [])
    shown = Presentation(ID, "n", "", None, "REGULAR", (), ())
    parts = messages.full_push(content, shown, PushIdentity("me", "", 10**7), ())
    assert [len(json.loads(part.catalog)["resources"]) for part in parts] == [32_000, 1]


def test_a_hide_and_a_wipe_are_valid():
    hide, wipe = (json.loads(each.catalog) for each in messages.wipe(ID, "n", "REGULAR"))
    assert hide == wipe | {"isActive": False}
    assert is_valid(hide, {})


@pytest.mark.parametrize(
    ("content", "codes"),
    [
        (catalog(ID, [resource("x" * 508) | {"rating": {"value": 4}}]), []),
        (catalog(ID, [resource("x" * 509)]), ["long_id"]),
        (catalog(ID, [resource("a|b") | {"rating": 4.5}]), ["pipe_in_id", "numeric_rating"]),
        (catalog(ID, [resource("r", **{"@context": []})]), ["context_array"]),
        (catalog(ID, []) | {"validity": {"endDate": "2025-12-31T23:59:59Z"}}, ["validity_ended"]),
        (catalog(ID, []) | {"validity": {"endDate": "2026-01-01T00:00:01Z"}}, []),
        (catalog(ID, []) | {"validity": {"endDate": 5}}, []),
        (catalog(ID, []) | {"validity": "ended"}, []),
    ],
)
def test_what_searches_stumble_over_gets_a_warning(content, codes):
    assert [each.code for each in lint.search_hazards(content, datetime(2026, 1, 1, tzinfo=UTC))] == codes
