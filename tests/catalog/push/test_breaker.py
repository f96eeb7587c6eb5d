"""The breaker, on a clock that the test moves."""

import pytest

from crawlerd.catalog.push.breaker import Breaker
from crawlerd.db.queue import Admission


class Bench:
    def __init__(self):
        self.now, self.changes = 0.0, []
        self.breaker = Breaker(self.changes.append, lambda: self.now)

    def fail(self, *nodes, **options):
        """Fails a catalog of each publisher, and returns the catalogs that the last failure put down to an outage."""
        for node in nodes:
            self.now += 0.001
            failed_catalogs = self.breaker.failed(f"{node}/1", node, **options)
        return failed_catalogs

    def succeed(self, node):
        self.now += 0.001
        assert self.breaker.may_push(f"{node}/1", node)
        self.breaker.answered(f"{node}/1", node)
        self.breaker.release(f"{node}/1")

    def admissions(self, after):
        self.now += after
        return list(iter(lambda: self.breaker.admit(Admission(9)), Admission(0)))


@pytest.fixture
def bench():
    return Bench()


def test_the_breaker_opens_for_several_publishers_and_never_for_one(bench):
    assert [bench.breaker.failed(f"c{n}", "one") for n in range(50)] == [[]] * 50
    bench.succeed("other")
    assert [bench.fail(node) for node in "abc"] == [[], [], ["a/1", "b/1", "c/1"]]
    bench.succeed("a")
    assert (bench.breaker.admit(Admission(9)), bench.changes) == (Admission(9), [True, False])


def test_an_outage_gets_one_probe_a_second_and_two_for_publishers_that_have_not_failed(bench):
    bench.fail(*"abc")
    assert bench.admissions(after=0) == []
    admitted = [each for _ in range(8) for each in bench.admissions(after=0.26)]
    assert (admitted.count(Admission(1)), admitted.count(Admission(1, frozenset("abc")))) == (2, 4)


def test_a_failing_publisher_cannot_hold_both_probes(bench):
    bench.fail(*"abc")
    asked = ["a", "b", "fresh", "late", "a"]
    assert [bench.breaker.may_push(node, node) for node in asked] == [True, False, True, False, True]
    assert bench.admissions(after=5) == []
    bench.breaker.release("a")
    assert bench.admissions(after=0) == [Admission(1)]


def test_a_publisher_that_failed_in_an_outage_may_use_the_healthy_probe_after_its_cooldown(bench):
    bench.fail("mill", *"abc")
    bench.now += 20
    bench.fail(*"abc")
    assert Admission(1, frozenset("abc")) in bench.admissions(after=0)


def test_failing_again_after_the_success_of_another_is_no_outage(bench):
    bench.fail(*"abc")
    bench.succeed("mill")
    bench.fail(*"abcabc")
    assert not bench.breaker.is_open
    assert bench.fail(*"xyz") == [f"{node}/1" for node in "abcxyz"]


@pytest.mark.parametrize("reason", ["its own success", "a long silence", "throttling"])
def test_when_a_publishers_failures_count_towards_an_outage_again(bench, reason):
    bench.fail(*"abc")
    for node in "abc" if reason == "its own success" else ["mill"]:
        bench.succeed(node)
    if reason == "a long silence":
        bench.now += 301
    bench.fail(*"abc", throttled=reason == "throttling")
    assert bench.breaker.is_open


def test_an_answer_that_was_on_its_way_when_an_outage_began_blames_nobody(bench):
    bench.breaker.may_push("mill/1", "mill")
    bench.fail(*"abc")
    bench.breaker.answered("mill/1", "mill")
    bench.fail(*"abc")
    assert bench.breaker.is_open


def test_the_list_of_excluded_publishers_is_capped(bench):
    bench.fail(*map(str, range(3000)))
    assert max(len(each.shut_owners) for each in bench.admissions(after=1)) == 2000
