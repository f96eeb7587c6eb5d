import base64
import gzip
import json

import pytest
import rfc8785

from crawlerd.sandbox.discovery import verdict
from crawlerd.sandbox.network import NETWORK
from crawlerd.sandbox.publisher import Publisher, catalog, resource
from crawlerd.sandbox.server import Reply
from tests.support import goods

ID = "mill.example/flour"


def fetched(world):
    names = [
        request.path.rpartition("flour.")[2] for request in world.host.log if "index" not in request.path
    ]
    world.host.log.clear()
    return names


def test_what_a_push_carries(world, mill):
    mill.publish(goods(ID), schemaTypes=["https://schema.example/a"], catalogType="master", isActive=True)
    assert world.sync(bppUri="https://crawler.example/beckn") == {}
    [push] = world.discovery.pushes()
    fresh = {name: push["context"].pop(name) for name in ("messageId", "transactionId", "timestamp")}
    assert len(set(fresh.values())) == 3
    assert push == {
        "context": {
            "action": "catalog/push",
            "version": "2.0.0",
            "bppId": "crawler.example",
            "bppUri": "https://crawler.example/beckn",
            "schemaContext": ["https://schema.example/a"],
        },
        "message": {
            "catalogs": [
                goods(ID)
                | {"bppId": "mill.example", "bppUri": "https://mill.example/beckn", "isActive": True}
            ],
            "publishDirectives": [
                {"catalogId": ID, "catalogType": "MASTER", "updateMode": "FULL", "visibleTo": [NETWORK]}
            ],
        },
    }


def test_a_publishers_own_stamps_are_kept_even_if_empty(world, mill):
    world.discovery.storage.validates = False  # The schema allows no null there.
    mill.publish(content := goods(ID) | {"bppId": "", "bppUri": None})
    world.sync(participantId="")
    world.assert_holds(content)
    assert world.discovery.pushes()[0]["context"]["bppId"] == "crawlerd"


def test_an_unchanged_network_costs_a_304_and_rewrites_nothing(world, mill):
    mill.publish(goods(ID))
    world.sync()
    before = world.sql("SELECT xmin::text FROM crawlerd.catalog")
    world.host.log.clear()
    world.sync()
    assert [request.status for request in world.host.log] == [304]
    del world.host.files[mill.index_path].headers["ETag"]
    world.sync()
    assert (len(world.discovery.accepted), world.sql("SELECT xmin::text FROM crawlerd.catalog")) == (
        1,
        before,
    )


def test_only_what_is_needed_is_fetched(world, mill):
    mill.publish(goods(ID))
    world.sync()
    mill.publish(goods(ID, 3))
    world.sync()
    assert fetched(world) == ["v1.json", "v2.changes.json"]
    for active in (False, True):
        mill.amend(ID, isActive=active)
        world.sync()
        world.assert_holds(goods(ID, 3) | {"isActive": active})
    assert fetched(world) == []


def test_a_replaced_baseline_ends_trust_in_the_copy(world, mill):
    mill.publish(goods(ID))
    world.sync()
    replaced = mill.put_file(ID, "v1", {"catalogId": ID, "version": 1, "catalog": goods(ID, 4)})
    mill.amend(ID, baseline={"version": 1, **replaced})
    world.sync()
    world.assert_holds(goods(ID, 4))


def test_a_race_on_latest_takes_another_route_or_retries(world, mill):
    mill.with_latest = True
    for count in range(1, 4):
        entry = mill.publish(goods(ID, count))
    world.host.put(world.path(entry["latest"]), "newer already")
    assert world.sync() == {}
    world.assert_holds(goods(ID, 3))
    mill.publish(goods(ID, 4))
    mill.publish(goods(ID, 5))
    del entry["changes"][-2]
    world.host.put(world.path(entry["latest"]), "newer already")
    mill.write_index()
    assert world.sync() == {ID: "latest_race"}
    assert world.status(ID)["queued"]


def test_a_tombstone_inside_latest_retires(world, mill):
    mill.publish(goods(ID))
    world.sync()
    entry = mill.publish(goods(ID, 500), compact=True)
    tombstone = mill.put_file(
        ID, "latest", {"catalogId": ID, "version": 2, "retiredAt": "2026-01-01T00:00:00Z"}
    )
    mill.amend(ID, latest={"version": entry["baseline"]["version"], **tombstone})
    assert world.sync() == {}
    world.assert_gone(ID)
    assert world.status(ID)["retired"]


@pytest.mark.parametrize("layers", [0, 1, 2])
@pytest.mark.parametrize("headers", [{}, {"Content_Encoding": "gzip"}])
def test_gzip_is_recognised_by_its_bytes(world, mill, layers, headers):
    for path in (world.path(mill.publish(goods(ID))["baseline"]), mill.index_path):
        body = world.host.files[path].body
        for _ in range(layers):
            body = gzip.compress(body)
        world.host.put(path, body, "text/plain", **headers)
    assert world.sync() == {}
    world.assert_holds(goods(ID))


def test_an_index_is_read_as_people_save_it(world, mill):
    entry = mill.publish(
        goods(ID), networkIds=None, changes=[None, {"toVersion": 9}], latest=None, retiredAt=None
    )
    entry["baseline"].update(version="1", size=None, digest=entry["baseline"]["digest"].upper())
    entry.update(entryVersion="1", catalogType="regular", isActive="TRUE", unknown={"x": 1.0})
    index = {"NodeID": "mill.example", "next_update": None, "catalogs": mill.index()["catalogs"]}
    world.host.put(
        "/moved", b"\xef\xbb\xbf" + json.dumps(index, indent=4).replace("\n", "\r\n").encode(), "text/html"
    )
    world.host.routes[mill.index_path] = lambda request: Reply(301, headers={"Location": "/moved"})
    assert world.sync() == {}
    world.assert_holds(goods(ID) | {"isActive": True})


def test_a_signature_over_real_rfc_8785_is_accepted(world, mill):
    def sign(document, **extra):
        value = base64.b64encode(mill.key.sign(rfc8785.dumps(document)).signature).decode()
        return {**document, "signature": {"keyId": "key-1", "value": value}}

    mill.sign = sign
    mill.publish(
        content := goods(ID, **{"a&b": 1e-7, "😂": 1, "\ufb33": 25.0}), schemaTypes=["https://x.example/?a&b"]
    )
    assert world.sync() == {}
    world.assert_holds(content)


def test_nul_in_content_and_ids_is_stored_and_never_sent(world, mill):
    name = "mill.example/fl\0ur"
    content = catalog(name, [resource("r\0", "na\0me", kind="T\0")]) | {"descriptor": {"name": "\0"}}
    content["provider"]["id"] = "\0"
    mill.publish(content, dependencies={"masters": [{"catalogId": "\0"}]})
    assert world.sync() == {name: "nul_character"}
    assert world.status(name)["catalogId"] == name
    mill.retire(name)
    assert world.sync() == {}
    assert (world.status(name)["retired"], world.discovery.log) == (True, [])


@pytest.mark.parametrize("then", [[], [resource("r0", kind="Other")]], ids=["emptied", "type dropped"])
def test_text_search_keeps_nothing_old(world, mill, then):
    mill.publish(goods(ID))
    world.sync()
    mill.publish(catalog(ID, then))
    world.sync()
    world.assert_holds(catalog(ID, then))
    assert world.modes() == ["FULL", "MERGE", "FULL"]


def test_a_retirement_is_complete_only_when_both_steps_are(world, mill):
    mill.publish(goods(ID))
    mill.retire("mill.example/never-seen")
    world.sync()
    mill.retire(ID)
    world.discovery.script.extend([None, Reply(503)])
    assert world.sync() == {ID: "discovery_unavailable"}
    assert not world.status(ID)["retired"]
    assert world.sync() == {}
    world.assert_gone(ID)
    assert world.status(ID)["retired"]
    assert not any(b"never-seen" in body for body in world.discovery.accepted)


def test_a_split_push_stops_at_a_failure_and_is_retried_without_the_publisher(world, mill):
    world.discovery.max_bytes = world.keys["maxPushBytes"] = 4000
    mill.publish(goods(ID, 60))
    world.discovery.script.extend([None, Reply(500)])
    assert world.sync() == {ID: "discovery_unavailable"}
    assert (len(world.discovery.log), world.status(ID)["everSynced"], fetched(world)) == (
        2,
        False,
        ["v1.json"],
    )
    assert world.sync() == {}
    world.assert_holds(goods(ID, 60))
    assert (world.modes()[:3], fetched(world)) == (["FULL", "MERGE", "MERGE"], [])


def test_a_small_edit_of_a_large_catalog_is_a_small_merge(world, mill):
    content = goods(ID, 1000)
    mill.publish(content)
    world.sync()
    content["resources"][5]["descriptor"]["name"] = "Renamed"
    mill.publish(content)
    world.sync()
    world.assert_holds(content)
    assert len(world.discovery.accepted[-1]) < 2000

    content["resources"][6]["descriptor"]["name"] = "Renamed while Discovery fails"
    mill.publish(content)
    world.discovery.script.append(Reply(503))
    world.sync()
    world.sync()
    world.assert_holds(content)
    assert world.modes() == ["FULL", "MERGE", "MERGE"]


def test_a_push_of_unknown_outcome_is_confirmed_once_later(world, mill):
    mill.publish(goods(ID))
    world.discovery.script.append(world.discovery.accept_and_drop)
    world.sync()
    late = world.discovery.accepted[0]
    mill.publish(goods(ID, 3))
    assert world.sync() == {}
    world.discovery.accepted.append(late)
    pushes = len(world.discovery.accepted)
    assert not world.holds(goods(ID, 3))
    assert not world.status(ID)["queued"]
    world.sql("UPDATE crawlerd.delivery SET confirm_at = confirm_at - interval '60s'")
    world.sync()
    world.sync()
    world.assert_holds(goods(ID, 3))
    assert len(world.discovery.accepted) == pushes + 1


def test_a_partial_success_is_a_success_with_a_warning(world, mill):
    mill.publish(goods(ID))
    world.discovery.script.append(verdict(ID, "PARTIAL"))
    assert world.sync() == {}
    assert (world.status(ID)["everSynced"], world.told("mill.example")) == (True, {"partly_stored"})


def test_a_change_of_networks_needs_no_republishing(world, mill):
    other = "mobility.example/production"
    world.dedi.enlist(other, "mill.example", mill.index_url)
    mill.publish(goods(ID))
    mill.publish(goods("mill.example/scoped"), networkIds=[other])
    world.sync()
    assert (world.on_sale(), world.status("mill.example/scoped")) == ({ID}, {})
    world.sync(networks=[NETWORK, other])
    assert world.on_sale(other) == {ID, "mill.example/scoped"}
    world.sync()
    assert (world.on_sale(NETWORK), world.on_sale(other)) == ({ID}, set())
    world.assert_gone("mill.example/scoped")


def test_every_page_of_a_network_is_read(world):
    world.dedi.page_size = 2
    for number in range(5):
        world.publisher(f"p{number}.example").publish(goods(f"p{number}.example/c"))
    assert world.sync() == {}
    assert len(world.on_sale()) == 5
    assert len([request for request in world.dedi.log if "lookup" in request.path]) == 5


def test_static_indexes_sync_with_a_classic_registry(world):
    mill = world.publisher("mill.example", network=None)
    mill.publish(goods(ID))
    assert world.sync(registryId="registry", networks="", staticIndexUrls=mill.index_url) == {}
    assert {(request.method, request.path) for request in world.dedi.log} == {("POST", "/lookup")}
    assert "visibleTo" not in world.discovery.pushes()[0]["message"]["publishDirectives"][0]
    assert world.status(ID)["indexUrl"] == mill.index_url


def test_of_two_indexes_the_higher_version_wins(world, mill):
    second = Publisher("mill.example", world.host, world.dedi, folder="second")
    world.dedi.enlist(NETWORK, "mill.example", mill.index_url, second.index_url)
    mill.publish(goods(ID))
    second.write_index(mill.index())
    world.sync()
    mill.publish(goods(ID, 3))
    world.sync()
    second.write_index(json.loads(world.host.files[second.index_path].body) | {"touched": True})
    assert world.sync() == {}
    world.assert_holds(goods(ID, 3))


@pytest.mark.parametrize("joins", [True, False])
def test_a_refusal_outlasts_changes_in_the_nodes_other_index(world, mill, joins):
    second = Publisher("mill.example", world.host, world.dedi, folder="second")
    world.dedi.enlist(NETWORK, "mill.example", mill.index_url, second.index_url)
    mill.publish(goods(ID))
    before, after = (None, mill.index()) if joins else (mill.index(), None)
    second.write_index(before)
    world.sync()
    mill.use_key("late")
    record = world.dedi.keys.pop(("mill.example", "late"))
    mill.publish(goods(ID, 3))
    assert world.sync() == {ID: "unknown_key"}
    second.write_index(after)
    assert world.sync() == {ID: "unknown_key"}
    world.dedi.keys["mill.example", "late"] = record
    world.sweep_next_time()
    assert world.sync() == {}
    world.assert_holds(goods(ID, 3))


def test_a_baseline_replaced_after_a_compaction_ends_trust_in_the_copy_too(world, mill):
    mill.publish(goods(ID))
    mill.publish(goods(ID, 3))
    world.sync()
    for count in (3, 5):
        file = mill.put_file(
            ID, f"baseline{count}", {"catalogId": ID, "version": 2, "catalog": goods(ID, count)}
        )
        mill.amend(ID, baseline={"version": 2, **file}, changes=[])
        assert world.sync() == {}
        world.assert_holds(goods(ID, count))


def test_a_confirmation_that_fails_keeps_to_the_backoff(world, mill):
    mill.publish(goods(ID))
    world.sync()
    world.sql("UPDATE crawlerd.delivery SET confirm_at = now()")
    world.discovery.intercept = lambda request: Reply(400)
    for _ in range(3):
        world.sync()
    assert (len(world.discovery.log), world.status(ID)["parkCount"]) == (2, 1)


@pytest.mark.parametrize(
    "fields", [{"isactive": True, "ISACTIVE": "maybe"}, {"retiredAt": "0001-01-01T00:00:00Z"}]
)
def test_odd_fields_read_the_same_before_and_after_storing(world, mill, fields):
    mill.publish(goods(ID), **fields)
    assert (world.sync(), world.on_sale()) == ({}, {ID})


@pytest.mark.parametrize("key", ["ID", "IsActive"])
def test_guarded_keys_in_another_letter_case_are_refused(world, mill, key):
    mill.publish(goods(ID) | {key: "rival.example/theirs"})
    mill.publish(goods("edited"))
    mill.publish(goods("edited") | {key: "rival.example/theirs"})
    assert world.sync() == {ID: "bad_shape", "edited": "bad_shape"}
