"""How a fetcher shares its threads, with a queue in memory in place of the lease statement."""

from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from crawlerd.db import queue
from crawlerd.workers.shares import Shares


def lease(kind, owner):
    return queue.Lease(kind, "", f"={owner}", queue.Priority.FRESH, 0, 0, 0, False, None, 0, 0, 0)


class Threads:
    def __init__(self, count=64):
        self.shares = Shares(count, kinds=4)
        self.running = []

    def fill(self, *owners, kind="sync"):
        """Starts all that is offered, for owners whose backlogs never end."""
        while free := self.shares.free(kind):
            limit, rooms, _ = self.shares.offer(kind, free, 0)
            jobs = [lease(kind, each) for each in owners for _ in range(rooms.get(f"={each}", 1))][:limit]
            if not jobs:
                return
            for job in jobs:
                self.shares.started(job)
            self.running += jobs

    def finish(self, *owners, stalled=False):
        for job in [each for each in self.running if each.lane[1:] in owners]:
            job.stalled = stalled
            self.shares.finished(job, 0)
            self.running.remove(job)

    def thrive(self, *owners):
        """They work long enough to earn all that they can. Their last jobs stay running, as if they hung."""
        for _ in range(12):
            self.finish(*owners)
            self.fill(*owners)

    @property
    def held(self):
        return Counter(job.lane[1:] for job in self.running)


def test_an_owner_doubles_its_threads_with_each_round_and_loses_them_by_timing_out():
    threads, held = Threads(), []
    for _ in range(8):
        threads.finish("a")
        threads.fill("a")
        held.append(threads.held["a"])
    assert held == [1, 2, 4, 8, 16, 32, 40, 40]
    threads.finish("a", stalled=True)
    assert threads.shares.offer("sync", 56, 0).rooms["=a"] == queue.STALLED


@pytest.mark.parametrize(("count", "borrowed"), [(1, 1), (2, 1), (4, 2), (16, 10), (64, 40), (1024, 640)])
def test_an_owner_alone_borrows_five_eighths(count, borrowed):
    threads = Threads(count)
    threads.thrive("a")
    assert threads.held == {"a": borrowed}


def test_a_borrower_gives_back_until_the_others_have_their_quarters():
    threads = Threads()
    threads.thrive("a")
    threads.thrive("b", "c")
    for _ in range(3):
        for owner in "abc":
            threads.finish(owner)
            threads.fill("b", "c", "a")
    assert threads.held == {"a": 16, "b": 16, "c": 16}


def test_borrowers_that_hang_one_after_another_leave_threads_free():
    threads = Threads()
    for owner in "abcdefghi":
        threads.thrive(owner)
    assert list(threads.held.values()) == [40, 8, 1, 1, 1, 1, 1, 1, 1]
    assert threads.shares.free("sync") == 1


def test_a_borrowers_syncs_do_not_shut_out_its_poll():
    threads = Threads()
    threads.fill("a", kind="poll")
    threads.finish("a")
    threads.thrive("a")
    threads.fill("a", kind="poll")
    assert threads.shares.by_kind == {"sync": 40, "poll": 1}


def test_one_kind_leaves_threads_for_the_others():
    threads = Threads()
    threads.fill(*map(str, range(100)), kind="visit")
    assert [threads.shares.free(kind) for kind in ("visit", "sync")] == [0, 2]


some_owners = st.lists(st.sampled_from("abcdefg"), min_size=1, unique=True)


@given(st.lists(st.tuples(st.sampled_from(["fill", "finish", "thrive"]), some_owners), max_size=25))
def test_whatever_seven_owners_do_a_newcomer_starts_at_once(history):
    threads = Threads()
    for action, owners in history:
        getattr(threads, action)(*owners)
        assert max(threads.held.values(), default=0) <= 40
    threads.fill("newcomer")
    assert threads.held["newcomer"] == 1
