import json

import pytest

from crawlerd.sandbox.network import NETWORK, Sandbox
from crawlerd.sandbox.publisher import catalog, resource
from tests.support import crawlerd, goods

ID = "mill.example/flour"


@pytest.fixture
def world():
    """No database: the command must need none."""
    with Sandbox() as sandbox:
        yield sandbox


def check(world, *arguments, expect):
    options = ["--registry", world.dedi.url, "--allow-private-hosts", "--json"]
    report = json.loads(crawlerd("check", *arguments, *options, expect=expect).stdout)
    assert all(each["fix"] for each in report["faults"] + report["warnings"])
    assert world.discovery.log == []
    return {(each["catalogId"], each["code"]) for each in report["faults"] + report["warnings"]}


def test_a_clean_publisher_has_every_file_checked(world, mill):
    mill.with_latest = mill.compress = True
    for count in (1, 2, 3):
        mill.publish(goods(ID, count))
    mill.retire("mill.example/old")
    assert check(world, mill.index_url, expect=0) == set()
    assert len(world.host.log) == 5
    assert check(world, "--subscriber", "mill.example", "--network", NETWORK, expect=0) == set()


def test_every_fault_is_reported(world, mill):
    for name in ("old-change", "gap", "latest"):
        for count in (1, 2, 3):
            mill.publish(goods(name, count))
    entry = mill.publish(goods("old-change"), compact=True)
    world.host.put(entry["changes"][0]["url"].removeprefix(world.host.url), "tampered")
    del mill.entries["gap"]["changes"][0]
    other = mill.put_file(
        "latest", "latest", {"catalogId": "latest", "version": 3, "catalog": goods("latest", 4)}
    )
    mill.amend("latest", latest={"version": 3, **other})
    mill.publish(goods("gap"), "twin")
    tombstone = mill.put_file(
        "retiring", "latest", {"catalogId": "retiring", "retiredAt": "2026-01-01T00:00:00Z"}
    )
    mill.publish(goods("retiring"), latest={"version": 1, **tombstone})
    mill.publish(goods("forged"))
    index = mill.index()
    index["catalogs"][-1]["entryVersion"] = 9
    mill.write_index(index | {"catalogs": [*index["catalogs"], {}]})
    assert check(world, mill.index_url, expect=1) == {
        *{("old-change", "digest_mismatch"), ("gap", "gap"), ("latest", "latest_differs")},
        *{
            ("twin", "id_conflict"),
            ("forged", "bad_signature"),
            ("", "bad_shape"),
            ("retiring", "latest_differs"),
        },
    }


def test_warnings_alone_exit_0(world, mill):
    mill.publish(catalog("a", [resource("r", "Salt & pepper")], []))
    untyped = {"id": "u", "descriptor": {"name": "U"}}
    entry = mill.publish(catalog("b", [resource("r"), untyped], [{"id": "o", "resourceIds": ["r"]}]))
    entry["baseline"]["size"] += 1
    mill.write_index(mill.index() | {"next_update": "2020-01-01T00:00:00.123456789Z"})
    del world.host.files[mill.index_path].headers["ETag"]
    assert check(world, mill.index_url, expect=0) == {
        *{("", "past_next_update"), ("", "no_etag"), ("a", "no_offers"), ("a", "one_canonical_form")},
        *{("b", "wrong_size"), ("b", "unoffered_resources"), ("b", "no_type")},
    }
    printed = crawlerd(
        "check", mill.index_url, "--allow-private-hosts", "--public-key", mill.public_key
    ).stdout
    assert "fix: Add at least one offer." in printed
    assert printed.endswith("Checked 2 catalogs and 2 files: 0 faults, 7 warnings.\n")


def test_a_key_that_is_not_yet_registered_can_be_given(world, mill, tmp_path):
    mill.publish(goods(ID))
    world.dedi.keys.clear()
    assert check(world, mill.index_url, expect=1) == {(ID, "unknown_key")}
    (tmp_path / "key.pub").write_bytes(b"\xef\xbb\xbf" + mill.public_key.encode() + b"\r\n")
    for key in (mill.public_key, f"key-1={mill.public_key}", tmp_path / "key.pub"):
        assert check(world, mill.index_url, "--public-key", key, expect=0) == set()
    crawlerd("check", mill.index_url, "--public-key", "nonsense", expect=2)


def test_a_check_can_start_at_the_registry(world, mill, rival):
    def of(subscriber):
        return check(world, "--subscriber", subscriber, "--network", NETWORK, expect=1)

    mill.publish(goods(ID), networkIds=[NETWORK])
    mill.publish(goods("elsewhere"), networkIds=["other.example/net"])
    world.dedi.keys["mill.example", "key-1"]["network_memberships"] = ["other.example/net"]
    listed = check(world, "--subscriber", "mill.example", "--network", NETWORK, expect=0)
    assert listed == {("elsewhere", "out_of_scope")}
    rival.write_index({"nodeId": "someone.example"})
    assert of("rival.example") == {("", "node_mismatch")}
    world.dedi.enlist(NETWORK, "buyer.example")
    assert of("buyer.example") == of("nobody.example") == {("", "not_listed")}


def test_the_guard_is_on_unless_asked(world, mill):
    assert "--allow-private-hosts" in crawlerd("check", mill.index_url, expect=1).stdout
    assert world.host.log == []
