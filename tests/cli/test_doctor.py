import base64
import json

from crawlerd.sandbox.network import NETWORK
from crawlerd.sandbox.server import Reply
from tests.support import crawlerd, reserved_port


def problems(done):
    checks = [each for each in json.loads(done.stdout)["checks"] if each["status"] != "ok"]
    assert all(each["fix"] for each in checks)
    return {each["check"]: each["status"] for each in checks}


def test_a_healthy_set_up_passes_and_is_left_unchanged(world, empty_dsn):
    crawler = world.publisher("crawler.example")
    world.keys |= {"dbDsn": empty_dsn, "staticIndexUrls": crawler.index_url, "signingKeyId": "key-1"}
    world.keys["signingKey"] = base64.b64encode(bytes(crawler.key)).decode()
    assert problems(world.run("doctor", "--json")) == {}
    assert "migrations will be applied" in world.run("doctor").stdout
    assert {request.method for request in world.discovery.log} == {"GET"}


def test_each_problem_is_named_with_its_fix(world):
    world.publisher("crawler.example")
    world.discovery.intercept = lambda request: Reply(503, headers={"Date": "Thu, 01 Jan 2015 00:00:00 GMT"})
    world.keys |= {
        "dbDsn": f"postgres://user:hunter2@127.0.0.1:{reserved_port()}/x",
        "networks": [NETWORK, "typo/net"],
        "staticIndexUrls": world.host.url + "/absent",
        "caFile": "/absent.pem",
        "signingKey": base64.b64encode(bytes(32)).decode(),
        "signingKeyId": "key-1",
    }
    failed = ("database", "certificates", "network typo/net", "static index", "signing key", "Discovery")
    assert problems(done := world.run("doctor", "--json", expect=1)) == {
        "clock": "warning",
        **dict.fromkeys(failed, "failed"),
    }
    assert "hunter2" not in done.stdout + done.stderr
    world.dedi.intercept = lambda request: Reply(200, b"<html>")
    assert "FAILED  registry: the registry did not answer with JSON" in world.run("doctor", expect=1).stdout


def test_the_embedded_database_is_not_started(tmp_path):
    assert "database: embedded" in crawlerd("doctor", XDG_STATE_HOME=tmp_path).stdout
    assert list(tmp_path.iterdir()) == []
