"""Which validators a poll sends and keeps, and what it reports, as tables."""

from crawlerd.catalog.formats.faults import Fault
from crawlerd.catalog.poll import results
from crawlerd.catalog.poll.results import (
    Keys,
    NotFetched,
    Poll,
    Read,
    StoredIndex,
    Unchanged,
    Unreadable,
    Validators,
)
from crawlerd.catalog.poll.triage import ListedEntry
from tests.catalog.sync.test_goal import GOOD, REVOKED, table

OLD, NEW, NONE = Validators("old"), Validators("new"), Validators()
OUTAGE, TIMEOUT, FORGED = (Fault(code, "") for code in ("registry_unavailable", "timeout", "bad_signature"))
INDEX = StoredIndex(
    id="index",
    url="https://n.example/index.json",
    static=False,
    node_id="n",
    validators=OLD,
    key_statuses_seen={"key": GOOD},
    listers=["n"],
    key_statuses={"key": GOOD},
    validators_epoch=0,
    seconds_since_download=10,
    stale=True,
    retried=False,
)

SENT = {
    "nothing changed": ({}, {"key": GOOD}, OLD),
    "a new key": ({}, {"key": GOOD, "new": GOOD}, OLD),
    "a new key that is revoked": ({}, {"key": GOOD, "new": REVOKED}, NONE),
    "a revocation": ({}, {"key": REVOKED}, NONE),
    "a revocation that was seen before": ({"key_statuses_seen": {"key": REVOKED}}, {"key": REVOKED}, OLD),
    "the end of a suspension": ({"key_statuses_seen": {"key": REVOKED}}, {"key": GOOD}, NONE),
    "only a rival lists the index": ({"listers": ["rival"]}, {"key": GOOD}, OLD),
    "a static index needs no lister": ({"listers": [], "static": True}, {"key": GOOD}, OLD),
    "a whole download is due": ({"seconds_since_download": 60}, {"key": GOOD}, NONE),
}


@table(("changes", "statuses", "expected"), SENT)
def test_when_a_poll_accepts_a_304(changes, statuses, expected):
    assert results.validators_to_send(INDEX._replace(**changes), Keys(statuses), 60) == expected


def read(fault=None):
    return Read("n", [ListedEntry("row", "n/c", {}, fault=fault)], NEW, {}, None, [])


FOUND = {
    "a 304": (Unchanged(), None, (OLD, None, True)),
    "a 304 while the registry is down": (Unchanged(), OUTAGE, (OLD, OUTAGE, True)),
    "no answer": (Unreadable(TIMEOUT), OUTAGE, (OLD, TIMEOUT, False)),
    "a new index": (read(), None, (NEW, None, True)),
    "a refused entry is no fault of the index": (read(FORGED), None, (NEW, None, True)),
    "an entry that met an outage must be read again": (read(OUTAGE), None, (NONE, OUTAGE, True)),
}


@table(("found", "outage", "expected"), FOUND)
def test_what_a_poll_keeps_and_reports(found, outage, expected):
    poll = Poll(INDEX, Keys({}, outage), OLD, found)
    assert (poll.validators, poll.fault, poll.ends_staleness) == expected


def test_an_unread_index_unlists_its_catalogs_only_if_nobody_lists_it():
    assert Poll(INDEX, Keys({}), OLD, Unreadable(TIMEOUT)).entries is None
    assert Poll(INDEX._replace(listers=[]), Keys({}), OLD, NotFetched()).entries == []
