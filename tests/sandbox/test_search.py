"""Raw requests show that the sandbox's search is as demanding as Discovr's."""

import json
import uuid

import pytest
import urllib3
from psycopg.conninfo import make_conninfo

from crawlerd.sandbox.discovery import Discovery
from crawlerd.sandbox.publisher import catalog, resource

ALL = "$.catalogs[0].id"
SCHEMA, JSONPATH = (400, "SCH_SCHEMA_VALIDATION_FAILED"), (400, "SCH_INVALID_JSONPATH")
INTERNAL = (500, "NET_INTERNAL_ERROR")


@pytest.fixture
def discovery():
    with Discovery() as discovery:
        discovery.storage.validates = False
        yield discovery


@pytest.fixture
def search(discovery, server_dsn):
    return discovery.serve_search(server_dsn)


def offered(name, *items):
    items = [resource(each) if isinstance(each, str) else each for each in items]
    return catalog(name, items, [{"id": f"o-{each['id']}", "resourceIds": [each["id"]]} for each in items])


def push(discovery, content, network="net/a"):
    directive = {"catalogId": content["id"], "visibleTo": [network]}
    message = {"catalogs": [content], "publishDirectives": [directive]}
    body = json.dumps({"context": {"messageId": "m", "bppId": "b"}, "message": message})
    assert urllib3.request("POST", discovery.push_url, body=body).status == 200


def ask(search, expression=ALL, query="", method="GET", intent=None, **context):
    context = {"messageId": str(uuid.uuid4()), "transactionId": str(uuid.uuid4())} | context
    intent = {"filters": {"type": "jsonpath", "expression": expression}} | (intent or {})
    body = {"context": context, "message": {"intent": intent}}
    return urllib3.request(method, f"{search.read_url}?{query}", json=body)


def found(*args, **kwargs):
    catalogs = ask(*args, **kwargs).json()["message"]["catalogs"]
    return {each["id"]: sorted(item["id"] for item in each["resources"]) for each in catalogs}


def refusal(reply):
    return reply.status, reply.json()["message"]["error"]["code"]


def by_id(literal):
    return f"$.catalogs[0] ? (@.id == {literal}).id"


def test_refusals(search):
    for wrong in (
        {"messageId": "1"},
        {"action": "x"},
        {"timestamp": "2020-01-01"},
        {"networkId": ["a"]},
        {"query": "active=both"},
        {"intent": {"limit": 1}},
        {"expression": "strict $"},
    ):
        assert refusal(ask(search, **wrong)) == SCHEMA, wrong
    assert refusal(urllib3.request("GET", search.read_url)) == SCHEMA
    assert refusal(urllib3.request("GET", search.read_url, body="{")) == (400, "SCH_INVALID_JSON")
    for literal in ('"urn:x:y"', '"mill.example/flour:5"', "\"l'a'b\"", '"\\u0000"', '"\0"'):
        assert refusal(ask(search, by_id(literal))) == JSONPATH, literal
    assert refusal(ask(search, '$.catalogs[0].id == "a"')) == INTERNAL
    assert ask(search, method="POST").json()["message"]["status"] == "ACK"
    search.signer_key = bytes(32)
    assert refusal(ask(search)) == (401, "AUT_SIGNATURE_MISSING")


def test_literals_that_survive_the_rewrites(discovery, search):
    push(discovery, offered("a:b", "1"))
    push(discovery, offered("urn:x:y", "2"))
    for literal in ('"a:b"', "'a:b'", "a:b"):
        assert found(search, by_id(literal)) == {"a:b": ["1"]}
    assert found(search, by_id('"urn\\u003ax\\u003ay"')) == {"urn:x:y": ["2"]}


def test_parameters_match_exactly_and_networks_by_row(discovery, search):
    push(discovery, offered("live", "1"))
    push(discovery, offered("live", "2"), "net/b")
    push(discovery, offered("paused", "3") | {"isActive": False})
    push(discovery, offered("ended", "4") | {"validity": {"endDate": "2001-01-01T00:00:00Z"}})
    assert found(search) == {"live": ["1", "2"]}
    assert found(search, networkId="net/b") == {"live": ["2"]}
    assert found(search, query="active=false") == {"paused": ["3"]}
    assert found(search, query="validity=false") == {"ended": ["4"]}
    assert found(search, query="active=false&validity=false") == {}


def test_the_cap_takes_the_newest_rows_before_any_removal(discovery, search):
    push(discovery, offered("big", *map(str, range(5000))))
    assert len(found(search)["big"]) == 100
    push(discovery, offered("big", "7"))
    push(discovery, catalog("bare", [resource("x")], []))
    search.row_cap = 2
    assert found(search) == {"big": ["7"]}
    search.keeps_offerless = True
    assert found(search) == {"big": ["7"], "bare": ["x"]}


def test_what_the_reply_keeps(discovery, search):
    item = resource("1", gone=None, deep=[{"gone": None}, None], whole=1e10) | {"own": 1}
    content = offered("c", item, resource("unfit") | {"rating": 4})
    content["resources"].append(resource("unnamed"))
    content["offers"].append({"id": "wide"})
    content |= {"descriptor": {"name": "C", "own": 1}, "validity": {"startDate": "2001-01-01T02:00:00+02:00"}}
    push(discovery, content)
    (shown,) = ask(search).json()["message"]["catalogs"]
    (kept,) = shown["resources"]
    attributes = kept["resourceAttributes"]
    assert (shown["descriptor"], shown["validity"]) == ({"name": "C"}, {"startDate": "2001-01-01T00:00:00Z"})
    assert kept.keys() == {"id", "descriptor", "resourceAttributes"}
    assert ("gone" in attributes, attributes["deep"], repr(attributes["whole"])) == (
        False,
        [{}, None],
        "10000000000",
    )
    assert [offer["id"] for offer in shown["offers"]] == ["o-1", "wide"]
    push(discovery, content | {"validity": {"startDate": "2001-01-01"}})
    assert "validity" not in ask(search).json()["message"]["catalogs"][0]


def test_yielded_offers_replace_those_of_the_row(discovery, search):
    push(discovery, catalog("c", [resource("1")], [{"id": name, "resourceIds": ["1"]} for name in "ab"]))
    (shown,) = ask(search, '$.catalogs[0].offers[*] ? (@.id == "b")').json()["message"]["catalogs"]
    assert [offer["id"] for offer in shown["offers"]] == ["b"]


def test_a_harmful_row_fails_only_the_searches_that_match_it(discovery, search):
    push(discovery, offered("good", "1"))
    push(discovery, offered("pipe", "a|b"))
    push(discovery, offered("flag", "2") | {"isActive": "maybe"})
    assert found(search, by_id('"good"')) == {"good": ["1"]}
    assert ask(search, by_id('"pipe"')).status == 400
    assert refusal(ask(search, by_id('"flag"'))) == INTERNAL


def test_lag_and_loss(discovery, search):
    push(discovery, offered("early", "1", "2"))
    discovery.lags = True
    push(discovery, offered("late", "3"))
    assert found(search) == {"early": ["1", "2"]}
    discovery.lags = False
    discovery.script.append(discovery.accept_and_lose)
    push(discovery, offered("lost", "4"))
    discovery.lose("early", "1")
    assert found(search) == {"early": ["2"], "late": ["3"]}
    discovery.lose("late")
    assert found(search) == {"early": ["2"]}


def test_a_database_fault_is_a_500_and_the_search_closes_with_the_discovery(discovery, server_dsn):
    search = discovery.serve_search(make_conninfo(server_dsn, dbname="crawlerd_test_absent"))
    assert refusal(ask(search)) == INTERNAL
    assert discovery.serve_search(server_dsn) is search
    discovery.close()
    assert search.closed.is_set()
