import threading

import pytest

from crawlerd.catalog.poll import triggers
from crawlerd.sandbox.network import NETWORK
from crawlerd.sandbox.server import Reply
from tests.support import goods, wait_for

ID = "mill.example/flour"


@pytest.fixture
def mill(world):
    for name in ("mill.example", "rival.example"):
        world.publisher(name).publish(goods(f"{name}/flour"))
    assert world.sync() == {}
    return world.publishers["mill.example"]


def idle_daemon(world, **keys):
    daemon = world.daemon(**keys)
    finished(daemon, trigger(daemon, networkId=NETWORK))
    wait_for(lambda: not world.sql("SELECT FROM crawlerd.job"))
    world.host.log.clear()
    return daemon


def trigger(daemon, **body):
    return daemon.post("/crawl/trigger", body)


def run_of(daemon, reply):
    assert reply.status == 202, reply.data
    return daemon.get(f"/crawl/runs/{reply.json()['runId']}").json()


def finished(daemon, reply):
    wait_for(lambda: run_of(daemon, reply)["state"] == "finished")
    return run_of(daemon, reply)


def test_a_seller_is_polled_alone_and_past_a_lying_etag(world, mill):
    daemon = idle_daemon(world, env={"CRAWLD_API_KEY": "k"})
    world.host.routes[mill.index_path] = lambda request: (
        Reply(304) if "if-none-match" in request.headers else world.host.files[request.path]
    )
    for price, networks in enumerate([[], [NETWORK]]):
        mill.publish(edited := goods(ID, price=price))
        run = finished(daemon, trigger(daemon, subscriberId="mill.example", networkIds=networks))
        world.assert_holds(edited)
        assert (run["subscriberId"], run["networkIds"]) == ("mill.example", [])
        assert (run["indexes"], run["catalogs"]["pushed"]) == ({"total": 1, "polled": 1, "failed": 0}, 1)
    assert not [path for path in world.host.requested() if "rival" in path]
    triggers.close_finished(world.database)
    assert not world.sql("SELECT FROM crawlerd.trigger_run WHERE finished_at IS NULL")


def test_a_poll_under_way_does_not_stand_in_for_the_triggered_one(world, mill):
    daemon, turns = idle_daemon(world), threading.Semaphore(0)

    def slow(request):
        reply = world.host.serve_file(request)
        served.append(request)
        turns.acquire(timeout=30)
        return reply

    served, world.host.routes[mill.index_path] = [], slow
    trigger(daemon, subscriberId="mill.example")
    wait_for(lambda: served)
    mill.publish(edited := goods(ID, price=2))
    reply = trigger(daemon, subscriberId="mill.example")
    turns.release()
    wait_for(lambda: len(served) == 2)
    assert "if-none-match" not in served[1].headers
    assert run_of(daemon, reply)["state"] == "running"
    turns.release(5)
    finished(daemon, reply)
    world.assert_holds(edited)


def test_each_seller_has_a_limit_of_its_own(world, mill):
    daemon = world.daemon()
    assert [trigger(daemon, subscriberId="mill.example").status for _ in range(5)] == [202] * 5
    refusal = wait_for(
        lambda: [r for r in [trigger(daemon, subscriberId="mill.example")] if r.status != 202]
    )[0]
    assert (refusal.status, refusal.headers["Retry-After"]) == (429, "1")
    assert trigger(daemon, subscriberId="rival.example").status == 202
    wait_for(lambda: trigger(daemon, subscriberId="mill.example").status == 202)
    world.sql("UPDATE crawlerd.seller_trigger SET clock = now() - interval '1s'")
    triggers.prune(world.database, 3600)
    assert not world.sql("SELECT FROM crawlerd.seller_trigger")


def test_an_unknown_seller_leaves_no_trace_and_is_found_through_its_network(world, mill):
    daemon = idle_daemon(world)
    # This listing must end before the seller exists, or it might find the seller.
    assert finished(daemon, trigger(daemon, subscriberId=7, networkId=NETWORK))["networkIds"] == [NETWORK]
    world.publisher("new.example").publish(content := goods("new.example/tea"))
    assert trigger(daemon, subscriberId="new.example").status == 404
    for bad in (7, ["a"], "a\0", "x" * 5000, " "):
        assert trigger(daemon, subscriberId=bad).status == 400
    assert not world.sql("SELECT FROM crawlerd.seller_trigger")
    assert not world.sql("SELECT FROM crawlerd.trigger_run WHERE subscriber IS NOT NULL")
    run = finished(daemon, trigger(daemon, subscriberId="new.example", networkId=NETWORK))
    assert run["networkIds"] == [NETWORK]
    world.assert_holds(content)


def test_the_seller_of_a_static_index_can_trigger(world):
    (mill := world.publisher("mill.example")).publish(goods(ID))
    daemon = world.daemon(networks="", staticIndexUrls=mill.index_url)
    wait_for(lambda: world.holds(goods(ID), networks=[]))
    mill.publish(edited := goods(ID, price=2))
    finished(daemon, trigger(daemon, subscriberId="mill.example"))
    world.assert_holds(edited, networks=[])
