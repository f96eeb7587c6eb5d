"""What the Go crawler's rows become, as tables."""

from crawlerd.catalog.onix import go_tables
from crawlerd.catalog.onix.go_tables import Cursor, Identity, Owned, Tables
from tests.catalog.sync.test_goal import table

INDEXES = [
    {"index_url": "home", "participant_id": "n"},
    {"index_url": "second", "participant_id": "n"},
    {"index_url": "rivals", "participant_id": "rival"},
]
PUSHED = {"catalog_id": "c", "index_url": "home", "version": 3}


def queued(url, op="retire"):
    return {"catalog_id": "c", "index_url": url, "op": op}


CURSORS = {
    "a pushed catalog": ([PUSHED], [], [(3, False, False)]),
    "one that only ever failed": ([PUSHED | {"version": None}], [], []),
    "a pending sync": ([], [queued("home", "sync")], []),
    "a retired one": ([PUSHED | {"status": "retired"}], [queued("home")], [(3, True, False)]),
    "its own tombstone": ([PUSHED], [queued("home")], [(3, False, True)]),
    "a tombstone in the owner's other index": ([PUSHED], [queued("second")], [(3, False, True)]),
    "a rival's tombstone": ([PUSHED], [queued("rivals")], [(3, False, False)]),
    "two static indexes share no owner": ([PUSHED | {"index_url": "x"}], [queued("y")], [(3, False, False)]),
    "only a tombstone": ([], [queued("home")], [(None, False, True)]),
}


@table(("catalogs", "queue", "expected"), CURSORS)
def test_which_rows_become_cursors(catalogs, queue, expected):
    cursors = go_tables.cursors(Tables(catalogs, queue, INDEXES))
    assert [(each.version, each.retired, each.must_retire) for each in cursors] == expected


DISPUTES = {
    "one node wants a bare id": ("shop", ["n"], ["n"]),
    "two want a bare id": ("shop", ["n", "m"], []),
    "the prefix decides": ("n/shop", ["m", "n"], ["n"]),
    "another's prefix": ("n/shop", ["m"], []),
    "an entry has that id": ("listed", ["n"], []),
}


@table(("inner_id", "nodes", "owners"), DISPUTES)
def test_who_gets_an_inner_id(inner_id, nodes, owners):
    found = {
        Owned(node, Cursor(f"{node}/c", "home", node, 1, 1, False, False, {})): Identity(inner_id, None)
        for node in nodes
    }
    judged = go_tables.without_disputes(found, {"listed"})
    assert [each.node_id for each, identity in judged.items() if identity is not go_tables.TAKEN] == owners
