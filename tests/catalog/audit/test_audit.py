"""The audit finds what Discovery has lost or kept, and raises no false alarm."""

import base64
import json
import threading

import pytest
from nacl.signing import SigningKey

from crawlerd.sandbox.network import NETWORK
from crawlerd.sandbox.publisher import catalog, resource
from crawlerd.sandbox.server import Reply
from tests.support import goods, wait_for

OTHER_NETWORK = "wholesale.example/production"


@pytest.fixture
def search(world):
    search = world.discovery.serve_search(world.database.dsn.main)
    world.keys |= {"discoveryReadUrl": search.read_url, "auditAfterSeconds": 0, "workers": 1}
    return search


def audit(world, *options, expect=0):
    reply = json.loads(world.run("audit", "--json", *options or ["--all"], expect=expect).stdout)
    return {each["catalogId"]: each["result"] for each in reply["catalogs"]}


def pushed_ids(world):
    return {push["message"]["catalogs"][0]["id"] for push in world.discovery.pushes()}


def sync_in_vain(world):
    world.discovery.intercept = world.discovery.accept_and_lose
    world.sync()
    world.discovery.intercept = None


def daemon(world, **keys):
    return world.daemon(**{"auditAfterSeconds": 0.2, "auditRequestsPerMinute": 6000} | keys)


def test_each_kind_of_damage_is_named_and_only_repair_queues_it(world, search, mill):
    names = ["fine", "lost", "short", "price", "offer", "title", "stray", "retired", "paused", "blocked"]
    for name in names:
        mill.publish(goods(name, 3))
    world.sync()
    world.discovery.lose("lost")
    world.discovery.lose("short", goods("short", 3)["resources"][1]["id"])
    new_offer = goods("offer", 3)
    new_offer["offers"][2]["price"] = 7
    mill.publish(new_offer)
    mill.publish(goods("price", 3, price=9))
    mill.publish(goods("title", 3) | {"descriptor": {"name": "Renamed"}})
    mill.publish(goods("stray", 2))
    mill.retire("retired")
    mill.amend("paused", isActive=False)
    world.run("block", "--catalog", "blocked")
    sync_in_vain(world)
    world.discovery.forget_pushes()

    expected = {"fine": "equal", "lost": "lost", "short": "short", "stray": "stray"}
    expected |= dict.fromkeys(["price", "offer", "title"], "stale")
    expected |= dict.fromkeys(["retired", "paused", "blocked"], "on_sale")
    assert audit(world, expect=1) == expected
    said = world.run("audit", "--node", "mill.example", expect=1).stdout
    assert "offer (of mill.example): stale: these differ from what was signed: offer offer-" in said
    assert "Audited 10 catalogs: 1 equal, 1 lost, 3 stale" in said
    assert audit(world, "--catalog", "fine") == {"fine": "equal"}
    world.sync()
    assert pushed_ids(world) == set()

    assert audit(world, "--all", "--repair", expect=1) == expected
    assert set(world.sync()) == pushed_ids(world) == set(names) - {"fine"}
    assert (audit(world), world.sync()) == (dict.fromkeys(names, "equal"), {})


def awkward_catalogs():
    def one(name, item=None, offers=None, **top_level):
        return catalog(name, [item or resource(f"{name}-r")], offers) | top_level

    numbers = {"a": 1e10, "b": 1.0, "c": 2**70, "d": 0.1, "e": [None, True, 1], "f": {"g": None}}
    with_array = resource("array-r")
    with_array["resourceAttributes"]["@context"] = ["https://one.example", "https://two.example"]
    odd_ids = ["urn:x:y", "l'a'b", 'say "hi"', "back\\slash", "चाय", "😀", "\uffff", '") && (@.id == "']
    wide = [{"id": "wide", "descriptor": {"name": "Ten off"}, "note": None}]
    return {
        "equal": [
            one("nulls", resource("nulls-r", **numbers, nothing=None)),
            one("dropped", resource("dropped-r") | {"stock": 5}),
            one(
                "expired",
                validity={"startDate": "2020-01-01T05:30:00+05:30", "endDate": "2021-01-01T00:00:00Z"},
            ),
            one("early", validity={"startDate": "2090-01-01T00:00:00.123456Z"}),
            one("dates", validity={"startDate": "2020-01-01", "endDate": "2021-01-01"}),
            one("inactive", isActive=False),
            one("wide", offers=wide),
            one("foreign", offers=[{"id": "o", "resourceIds": ["foreign-r", "nulls-r"]}]),
            catalog("mill.example/it's:a:b", [resource(name) for name in odd_ids]),
            catalog("many", [resource(f"many-{n}") for n in range(260)]),
            catalog(
                "many-wide",
                [resource(f"w{n}") for n in range(130)],
                [*wide, {"id": "o", "resourceIds": ["w7"]}],
            ),
            catalog(
                "partly",
                [resource("p1"), resource("p2"), {"id": "p3"}],
                [{"id": "o", "resourceIds": ["p1", "p3"]}],
            ),
        ],
        "unseen": [
            one("offerless", offers=[], provider={"id": "alone", "descriptor": {"name": "Alone"}}),
            one("sibling", offers=[]),
            one("array", with_array),
            one("rated", resource("rated-r") | {"rating": 4.5}),
            one("piped", resource("a|b")),
            catalog("empty", []),
        ],
    }


@pytest.mark.parametrize(("row_cap", "keeps_offerless"), [(100, False), (7, True)])
def test_nothing_that_discovr_changes_or_hides_is_an_alarm(world, search, mill, row_cap, keeps_offerless):
    search.row_cap, search.keeps_offerless = row_cap, keeps_offerless
    world.discovery.storage.validates = False  # Some of these catalogs break the schema.
    expected = {"paused": "equal", "retired": "equal", "blocked": "equal"}
    for name in expected:
        mill.publish(goods(name))
    for result, contents in awkward_catalogs().items():
        for content in contents:
            mill.publish(content)
            expected[content["id"]] = result
    world.sync()
    mill.amend("paused", isActive=False)
    mill.retire("retired")
    world.run("block", "--catalog", "blocked")
    assert world.sync() == {}
    assert world.discovery.storage.discarded == []
    assert audit(world) == expected


def test_every_single_lost_row_of_a_large_catalog_is_found(world, search, mill):
    content = catalog("large", [resource(f"r{n:03}") for n in range(151)])
    mill.publish(content)
    world.sync()
    for name in ("r000", "r049", "r050", "r150"):
        world.discovery.lose("large", name)
        assert f"finds {name}. Queued." in world.run("audit", "--all", "--repair", expect=1).stdout
        world.sync()
        assert audit(world) == {"large": "equal"}


def test_many_rows_of_one_retired_catalog_do_not_hide_those_of_another(world, search, mill):
    for name, count in (("small", 1), ("large", 150)):
        mill.publish(goods(name, count))
        world.sync()
    for name in ("small", "large"):
        mill.retire(name)
    sync_in_vain(world)
    assert audit(world, expect=1) == {"small": "on_sale", "large": "on_sale"}


def test_a_lost_change_of_networks_is_found(world, search, mill):
    world.keys["networks"] = f"{NETWORK},{OTHER_NETWORK}"
    world.dedi.networks[OTHER_NETWORK] = {}
    world.dedi.enlist(OTHER_NETWORK, mill.node_id, mill.index_url)
    mill.publish(goods("left"), networkIds=[NETWORK, OTHER_NETWORK])
    mill.publish(goods("joined"), networkIds=[NETWORK])
    world.sync()
    assert audit(world) == {"left": "equal", "joined": "equal"}
    mill.amend("left", networkIds=[NETWORK])
    mill.amend("joined", networkIds=[NETWORK, OTHER_NETWORK])
    sync_in_vain(world)
    said = world.run("audit", "--all", expect=1).stdout
    assert f"left (of mill.example): stale: it is still in the network {OTHER_NETWORK}" in said
    assert f"no search in {OTHER_NETWORK} finds" in said


def test_a_push_that_is_still_queued_cannot_be_checked(world, search, mill):
    mill.publish(goods("in-crawlerd"))
    world.sync()
    world.discovery.lags = True
    mill.publish(goods("in-discovery", 5))
    world.sync()
    world.run("resync", "--catalog", "in-crawlerd")
    del world.keys["auditAfterSeconds"]
    assert audit(world, "--all", "--repair") == {"in-discovery": "unseen", "in-crawlerd": "unseen"}
    assert world.sql("SELECT 1 FROM crawlerd.audit") == []


def test_a_failing_search_says_nothing_of_the_catalogs_and_keeps_its_url_secret(world, search, mill):
    mill.publish(goods("flour"))
    world.sync()
    world.keys["discoveryReadUrl"] += "?token=hunter2"
    assert "OK      audit: Discovery's search answers" in world.run("doctor", expect=None).stdout
    ack = Reply.json({"message": {"status": "ACK"}})
    for reply, cause in (
        (Reply(500), "HTTP 500"),
        (ack, "no list of catalogs"),
        (Reply(200, b"<p>"), "not JSON"),
    ):
        search.intercept = lambda request, reply=reply: reply
        done, doctor = world.run("audit", "--all", "--repair", expect=1), world.run("doctor", expect=1)
        assert cause in done.stderr and cause in doctor.stdout
        assert "hunter2" not in done.stdout + done.stderr + doctor.stdout
    assert world.sql("SELECT 1 FROM crawlerd.audit") == []
    assert all("token=hunter2" in request.target for request in search.log)


def test_an_audit_needs_its_url_and_the_target_in_force(world, search, mill):
    world.sync()
    world.keys["discoveryPushUrl"] = "http://127.0.0.1:1/other"
    assert "another Discovery" in world.run("audit", "--all", expect=2).stderr
    del world.keys["discoveryReadUrl"]
    assert "discoveryReadUrl: required" in world.run("audit", "--all", expect=2).stderr


def test_searches_are_signed_when_pushes_are(world, search, mill):
    key = SigningKey(bytes(32))
    search.signer_key = bytes(key.verify_key)
    mill.publish(goods("flour"))
    world.sync()
    assert "HTTP 401" in world.run("audit", "--all", expect=1).stderr
    world.keys |= {"signingKey": base64.b64encode(bytes(key)).decode(), "signingKeyId": "key-1"}
    assert audit(world) == {"flour": "equal"}


def test_the_daemon_refills_an_emptied_discovery_from_a_few_samples(world, search, mill):
    contents = [goods(f"c{n}", 40) for n in range(60)]
    for content in contents:
        mill.publish(content)
    world.sync()
    world.discovery.lose_everything()
    asked_before_refill = []
    world.discovery.intercept = lambda request: asked_before_refill.append(len(search.log))
    daemon(world, auditRequestsPerMinute=600)
    wait_for(lambda: all(map(world.holds, contents)))
    assert len(asked_before_refill) == 60
    # A request for each catalog, and a second look, would be 120.
    assert sorted(asked_before_refill)[2] < 25


def test_one_loss_is_repaired_alone(world, search, mill):
    contents = [goods(f"c{n}") for n in range(12)]
    for content in contents:
        mill.publish(content)
    world.sync()
    world.discovery.forget_pushes()
    node = daemon(world)
    wait_for(lambda: node.metric("crawler_audit_results", result="equal") == 12)
    world.discovery.lose("c5")
    wait_for(lambda: world.holds(contents[5]))
    wait_for(
        lambda: (
            len(world.sql("SELECT 1 FROM crawlerd.journal WHERE kind = 'audit' AND catalog_id = 'c5'")) == 3
        )
    )
    assert pushed_ids(world) == {"c5"}
    assert node.metric("crawler_audits_total", result="lost") == 1
    history = world.run("history", "--catalog", "c5").stdout
    assert "lost: no search in" in history and "repair 1 of 3" in history
    status = world.status("c5", "mill.example")
    assert (status["auditResult"], "auditedAt" in status) == ("equal", True)


def test_after_three_repairs_it_is_a_fault_until_a_new_revision_is_stored(world, search, mill):
    mill.publish(goods("flour") | {"provider": {"id": "no descriptor"}})
    node = daemon(world, indexIntervalSeconds=0.3)
    wait_for(lambda: "not_stored" in world.told("mill.example"))
    asked = len(search.log)
    wait_for(lambda: len(search.log) > asked + 4)
    assert len(world.discovery.storage.discarded) == 1 + 3
    assert world.status("flour", "mill.example")["lastError"].startswith("not_stored")
    assert "not_stored" in world.run("status", "--failing", expect=1).stdout
    wait_for(lambda: node.metric("crawler_audit_results", result="lost") == 1)

    mill.publish(goods("flour"), compact=True)
    wait_for(lambda: world.status("flour", "mill.example").get("auditResult") == "equal")
    world.run("status", "--failing")


def test_two_nodes_share_the_rate_and_a_hung_search_delays_no_push(world, search, mill):
    mill.publish(goods("flour", 300))
    world.sync()
    nodes = [daemon(world, auditAfterSeconds=0, auditRequestsPerMinute=600, fetchThreads=2) for _ in range(2)]
    wait_for(lambda: len(search.log) > 15)
    times = sorted(request.time for request in search.log)
    assert min(later - earlier for earlier, later in zip(times, times[10:], strict=False)) > 0.7

    hanging = threading.Event()

    def hang_until_the_push(request):
        hanging.set()
        wait_for(lambda: world.holds(goods("rice")))

    search.intercept = hang_until_the_push
    assert hanging.wait(30)
    mill.publish(goods("rice"))
    nodes[0].post("/crawl/trigger", {"networkId": NETWORK})
    wait_for(lambda: world.holds(goods("rice")), 20)


def test_a_search_that_is_down_is_a_failure_until_it_is_back(world, search, mill):
    mill.publish(goods("flour"))
    search.intercept = lambda request: Reply(503)
    daemon(world)
    wait_for(lambda: "HTTP 503" in world.run("status", "--failing", expect=None).stdout)
    assert len(world.discovery.accepted) == 1
    search.intercept = None
    wait_for(lambda: world.status("flour", "mill.example").get("auditResult") == "equal")
    wait_for(lambda: world.run("status", "--failing", expect=None).returncode == 0)
