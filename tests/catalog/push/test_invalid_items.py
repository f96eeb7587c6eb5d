"""A mistake against the schema costs at most its own item."""

import copy
import json
import random

import jsonschema
import pytest

from crawlerd.catalog.schema_file import load_schema
from crawlerd.errors import ConfigError
from crawlerd.sandbox.publisher import catalog, resource
from tests.support import shared_data

MILL = "mill.example/flour"
NAMED = {"name": "n", "code": "1", "mediaFile": [{"uri": "u"}]}
NAMED["docs"] = [{"label": "l", "url": "u", "mimeType": "m", "security": {"checksumAlgorithm": "SHA256"}}]
TYPED = {"@context": "c", "@type": "t"}
SHAPE = {"type": "Point", "coordinates": [1, 2], "bbox": [1, 2, 3, 4], "geometries": [{"type": "Point"}]}
PROVIDER = {"id": "p", "descriptor": NAMED, "providerAttributes": TYPED}
PROVIDER["availableAt"] = [{"geo": SHAPE, "address": {"postalCode": "1"}}]
OFFER = {"id": "o", "resourceIds": ["r"], "provider": PROVIDER, "offerAttributes": TYPED}
OFFER |= {"validity": {"startTime": "1", "endTime": "2"}, "availableTo": [{"type": "ROLE", "id": "x"}]}
OFFER |= {"considerations": [{"id": "c", "status": NAMED}], "addOns": [{"id": "a", "resourceIds": 1}]}
RICH = catalog(MILL, [{"id": "r", "descriptor": NAMED, "resourceAttributes": TYPED}], [OFFER])
RICH |= {"isActive": True, "bppId": "b", "validity": {"endDate": "e"}, "provider": PROVIDER}
RICH["publishDirectives"] = {
    "catalogType": "master",
    "resourceDirectives": [{"resourceId": "r", "extends": {"masterResourceId": "m"}}],
}


def places(value):
    for key, item in value.items() if isinstance(value, dict) else enumerate(value):
        yield value, key
        if isinstance(item, dict | list):
            yield from places(item)


def test_the_shipped_schema_agrees_with_beckns_own(beckn_schema):
    own_file = load_schema(str(shared_data("beckn") / "beckn.yaml"))
    oracle, chance, verdicts = jsonschema.Draft202012Validator(beckn_schema), random.Random(1), []
    for _ in range(600):
        mutated = json.loads(json.dumps(RICH))
        holder, key = chance.choice(list(places(mutated)))
        if any(holder is each for each in (mutated["resources"], mutated["offers"])) or key in (
            "resources",
            "offers",
        ):
            continue
        change = chance.choice(["drop", "add", 7, "x", None, [], {}, True])
        if change == "drop":
            del holder[key]
        elif change != "add":
            holder[key] = copy.copy(change)
        elif isinstance(holder, dict):
            holder["colour"] = "red"
        if all(each.get("id") for each in (*mutated["resources"], *mutated["offers"])):
            verdicts.append(oracle.is_valid(mutated))
            assert [not each.violations(mutated) for each in (load_schema(""), own_file)] == [
                verdicts[-1]
            ] * 2
    assert 100 < sum(verdicts) < len(verdicts) - 100


def test_a_schema_file_fetches_nothing(host, tmp_path):
    (tmp_path / "api.yaml").write_text(
        f"components: {{schemas: {{Catalog: {{$ref: '{host.put('/a', '{}')}'}}}}}}"
    )
    with pytest.raises(ConfigError, match="catalogSchema"):
        load_schema(str(tmp_path / "api.yaml"))
    assert host.log == []


def with_barcode(barcode, count=2):
    items = [resource(f"r{number}") for number in range(count)]
    items[0]["descriptor"]["code"] = barcode
    return catalog(MILL, items)


@pytest.mark.parametrize("count", [2, 600])
def test_a_validating_target_gets_all_but_the_invalid_item(world, mill, count):
    world.keys["discoveryValidates"] = True
    for barcode in ("890", 890, "891"):
        extra = {"colour": "red"} if (barcode, count) == (890, 2) else {}
        mill.publish(with_barcode(barcode, count) | extra, compact=count == 2)
        assert world.sync() == {}
        assert (
            "r0" in world.discovery.storage.search()[MILL],
            len(world.discovery.storage.search()[MILL]),
        ) == (
            barcode != 890,
            count - (barcode == 890),
        )
        assert bool(world.status(MILL).get("heldBack")) == (barcode == 890)
    [told] = [each for each in world.feedback("mill.example") if each["code"] == "schema_violation"]
    assert all(each in json.dumps(told) for each in ("resources[].descriptor.code", "string", "r0: 890"))
    mill.publish(with_barcode("892", count) | {"provider": {"id": "store"}})
    assert world.sync() == {MILL: "invalid_catalog"}
    world.assert_holds(with_barcode("891", count))


def test_another_target_gets_the_invalid_item_but_none_with_a_bar_in_its_id(world, mill):
    world.discovery.storage.validates = False
    content = with_barcode(890)
    mill.publish(catalog(MILL, [*content["resources"], resource("a|b")]))
    assert world.sync() == {}
    world.assert_holds(content)
    assert world.told("mill.example") == {"schema_violation", "pipe_in_id"}


def test_two_repairs_show_that_a_target_validates(world, mill):
    search = world.discovery.serve_search(world.database.dsn.main)
    world.keys |= {"discoveryReadUrl": search.read_url, "auditAfterSeconds": 0}
    mill.publish(with_barcode(890))
    for _ in range(2):
        world.sync()
        assert MILL not in world.discovery.storage.search()
        world.run("audit", "--all", "--repair", expect=1)
    world.sync()
    world.run("audit", "--all")
    mill.publish(with_barcode(891, 3))
    world.sync()
    assert set(world.discovery.storage.search()[MILL]) == {"r1", "r2"}
