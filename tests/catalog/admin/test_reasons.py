"""`status` says why a catalog is off sale, and `history` says why it was pushed."""

import json

from crawlerd.sandbox.network import NETWORK
from tests.support import goods

ID = "mill.example/flour"


def table(world, *options):
    """The columns STATE and REASON of each catalog, by the last part of its id."""
    head, *lines = world.run("status", *options).stdout.splitlines()
    columns = slice(head.index("STATE"), head.index("VERSION"))
    return {line.split()[0].partition("/")[2]: line[columns].split() for line in lines if line[0] != " "}


def test_status_has_one_column_for_the_state_and_one_for_the_reason(world, mill, rival):
    for name in ("fine", "blocked", "paused", "missing", "tampered"):
        mill.publish(goods(f"mill.example/{name}"))
    rival.publish(goods("rival.example/revoked"))
    world.sync()
    world.run("block", "--catalog", "mill.example/blocked")
    del mill.entries["mill.example/missing"]
    mill.amend("mill.example/paused", isActive=False)
    edit = mill.publish(goods("mill.example/tampered", 3))
    world.host.put(world.path(edit["changes"][0]), "tampered")
    world.dedi.keys["rival.example", "key-1"]["state"] = "suspended"
    world.sync()
    world.pass_time()
    assert "Catalogs: 3 hidden, 2 live, 1 paused." in world.run("sync", expect=1).stdout
    assert table(world) == {
        "fine": ["live"],
        "tampered": ["live", "digest_mismatch"],
        "paused": ["paused"],
        "blocked": ["hidden", "blocked"],
        "missing": ["hidden", "not_listed"],
        "revoked": ["hidden", "revoked_key"],
    }
    assert table(world, "--state", "parked").keys() == {"tampered", "revoked"}
    assert table(world, "--state", "refused").keys() == {"blocked"}


def test_history_says_why_unchanged_content_was_pushed_again(world, mill):
    search = world.discovery.serve_search(world.database.dsn.main)
    world.keys |= {"discoveryReadUrl": search.read_url, "auditAfterSeconds": 0}
    mill.publish(goods(ID))
    world.sync()
    record = world.dedi.keys["mill.example", "key-1"]

    def lose_and_repair():
        world.discovery.lose(ID)
        world.run("audit", "--all", "--repair", expect=1)

    steps = {
        "blocked by the operator": lambda: world.run("block", "--catalog", ID),
        "unblocked": lambda: world.run("unblock", "--catalog", ID),
        "paused by its publisher": lambda: mill.amend(ID, isActive=False),
        "resumed by its publisher": lambda: mill.amend(ID, isActive=True),
        "signed with a revoked key": lambda: record.update(state="suspended"),
        "no longer hidden": lambda: record.update(state="live"),
        "its networks changed": lambda: mill.amend(ID, networkIds=[NETWORK, "other.example/net"]),
        "repaired after an audit": lose_and_repair,
        "sent again after a resync": lambda: world.run("resync", "--all"),
    }
    for reason, step in steps.items():
        step()
        world.sync()
        events = json.loads(world.run("history", "--catalog", ID, "--json").stdout)
        assert [each["reason"] for each in events if each["kind"] == "push"][-1].startswith(reason)
