"""One contract for the frontier and one for the store, in memory and in Postgres."""

import random
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from datetime import UTC, datetime

import pytest

from crawlerd.site import Closed, Document, Item, Link, MemoryFrontier, MemoryStore, NotFound
from crawlerd.site.fetch.request import Progress
from crawlerd.site.postgres import PostgresFrontier, PostgresStore
from tests.support import wait_for


def opened(request, in_memory, in_postgres):
    made = in_memory() if request.param == "memory" else in_postgres(request.getfixturevalue("empty_dsn"))
    request.addfinalizer(made.close)
    return made


@pytest.fixture(params=["memory", "postgres"])
def frontier(request):
    return opened(request, MemoryFrontier, PostgresFrontier)


@pytest.fixture(params=["memory", "postgres"])
def store(request):
    return opened(request, MemoryStore, PostgresStore)


def item(path, run="r", host="a.example", **fields):
    return Item(f"http://{host}/{path}", run, **fields)


def paths(items):
    return [each.url.rpartition("/")[2] for each in items]


def test_a_run_takes_each_key_once_even_after_it_is_done(frontier):
    assert frontier.enqueue([item("a?x=1&y=2"), item("a?y=2&x=1&utm_id=3"), item("a?x=1&y=2", "other")]) == 2
    assert frontier.enqueue([item("b", kind="seen")]) == 0
    frontier.complete(*frontier.claim("r", 9))
    assert frontier.enqueue([item("a?x=1&y=2"), item("b")]) == 0
    assert (frontier.depth(), frontier.depth("r"), frontier.pending("r"), frontier.pending("other")) == (
        1,
        0,
        None,
        0,
    )
    frontier.reset("r")
    assert (frontier.enqueue([item("b")]), frontier.depth()) == (1, 2)
    frontier.reset()
    assert frontier.depth() == 0


def test_release_backoff_and_expiry(frontier):
    frontier.enqueue([item("a"), item("b"), item("c", depth=3, priority=-1)])
    [first] = frontier.claim("r")
    frontier.release(
        replace(first, attempts=1, started=True, site="b.example", progress=Progress("u", ["c"])), 0.2
    )
    frontier.enqueue([item("c", depth=1, priority=5)])
    assert [(each.depth, each.priority) for each in frontier.claim("r", 9, lease=60)] == [(1, 5), (0, 0)]
    assert frontier.pending("r") <= 0.2
    [again] = wait_for(lambda: frontier.claim("r", lease=0.05, started_only=True))
    assert (again.attempts, again.site, again.progress) == (1, "b.example", Progress("u", ["c"]))
    assert paths(wait_for(lambda: frontier.claim("r"))) == ["a"]


@pytest.mark.parametrize("seed", range(2))
def test_claims_agree_with_a_sorted_list(frontier, seed):
    chance, waiting = random.Random(seed), []
    for number in range(150):
        if chance.random() < 0.6:
            waiting.append(
                new := item(number, host=f"{chance.choice('abc')}.example", priority=chance.randrange(3))
            )
            frontier.enqueue([new])
        else:
            skipped = {f"{name}.example" for name in chance.sample("abc", chance.randrange(3))}
            expected = sorted(
                (each for each in waiting if each.site not in skipped), key=lambda each: -each.priority
            )[:2]
            assert paths(frontier.claim("r", 2, skip_sites=skipped)) == paths(expected)
            waiting = [each for each in waiting if each not in expected]


def test_threads_never_claim_the_same_item(frontier):
    frontier.enqueue(item(number) for number in range(200))
    with ThreadPoolExecutor(4) as threads:
        claimed = [
            path
            for batch in threads.map(lambda _: paths(frontier.claim("r", 5)), range(60))
            for path in batch
        ]
    assert sorted(map(int, claimed)) == list(range(200))


def test_a_full_memory_frontier_evicts_the_lowest_priority():
    frontier = MemoryFrontier(capacity=3)
    frontier.enqueue([item("claimed", priority=-9)])
    frontier.claim("r")
    frontier.enqueue([item("low", priority=1), item("high", priority=9), item("middle", priority=5)])
    assert (frontier.evictions, paths(frontier.claim("r", 9))) == (1, ["high", "middle"])


def document(path, **fields):
    known = {
        "raw": b"caf\xe9\0",
        "charset": "windows-1252",
        "size": 6,
        "content_hash": "h1",
        "content_length": 0,
    }
    rich = {
        "links": [Link("http://x/", "t")],
        "headers": [("A", "b")],
        "last_modified": datetime(2025, 1, 1, tzinfo=UTC),
    }
    return Document(url=f"http://a.example/{path}", **known | rich | fields)


def test_a_store_keeps_one_document_for_each_url(store):
    first, twin = document("a"), document("b", links=[])
    identifier = store.save(first)
    assert store.save(twin) != identifier
    assert store.get(identifier) == store.last(first.url) == first
    assert (store.last(twin.url), store.last("http://a.example/c"), first.text) == (twin, None, "café\0")
    assert store.save(document("a", content_hash="h2", size=4)) == identifier
    assert [store.has_content(each) for each in ("h1", "h2", "h3")] == [True, True, False]
    stats = store.stats()
    assert (stats.documents, stats.bytes_retained, stats.started_at) == (2, 10, twin.fetched_at)
    for unknown in ("nonsense", "0b6f6d0e-3c1a-4f5e-9a77-2d8c41e0b9aa"):
        with pytest.raises(NotFound):
            store.get(unknown)


def test_bodies_expire_and_metadata_stays(store):
    store.save(document("never"))
    assert store.get(store.save(document("never"), retention=0)).body is None
    brief = store.save(document("brief"), retention=0.05)
    wait_for(lambda: store.get(brief).body is None)
    assert store.get(brief).links == [Link("http://x/", "t")]


def test_use_after_close_is_an_error(frontier, store):
    for thing, use in ((frontier, frontier.depth), (store, store.stats)):
        thing.close()
        with pytest.raises(Closed):
            use()


def test_a_memory_frontier_keeps_a_large_site_without_holding_it_in_memory():
    frontier, count = MemoryFrontier(), 20_000
    tracemalloc.start()
    try:
        for first in range(0, count, 1000):
            frontier.enqueue(item(number) for number in range(first, first + 1000))
        held, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert held < 100 * count
    assert paths(frontier.claim("r", count + 1)) == list(map(str, range(count)))
