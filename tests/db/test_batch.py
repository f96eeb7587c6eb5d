"""Jobs of a batch share their steps, and none holds up another."""

import random
import threading
from queue import SimpleQueue

import pytest

from crawlerd.db.batch import Batch, Threads, leave_batch, side_by_side, together
from crawlerd.db.database import DatabaseUnavailable


class Running:
    def __init__(self, jobs):
        self._ended, threads = SimpleQueue(), Threads()
        threads.start(Batch(jobs, threads, lambda results: list(map(self._ended.put, results))).run)

    def results(self, count):
        return sorted(self._ended.get(timeout=30) for _ in range(count))


class Inverter:
    def __init__(self):
        self.calls = []

    def all(self, numbers):
        self.calls.append(list(numbers))
        return [1 / each for each in numbers]


def test_jobs_share_one_call_and_a_bad_item_fails_alone():
    invert = Inverter()

    async def job(number):
        try:
            return await together(invert.all, number)
        except ZeroDivisionError:
            return -1

    assert Running(map(job, (1, 2, 4))).results(3) == [0.25, 0.5, 1]
    assert invert.calls == [[1, 2, 4]]
    assert Running(map(job, (1, 0, 4))).results(3) == [-1, 0.25, 1]


def test_an_outage_fails_all_jobs_with_one_try():
    tries = []

    def fail(items):
        tries.append(items)
        raise DatabaseUnavailable("down")

    async def job():
        with pytest.raises(DatabaseUnavailable):
            await together(fail, None)
        return len(tries)

    assert Running(job() for _ in range(3)).results(3) == [1, 1, 1]


@pytest.mark.parametrize("way", ["side by side", "after leaving"])
def test_a_job_that_hangs_holds_up_no_other(way):
    invert, release = Inverter(), threading.Event()

    async def job(number):
        if number == 2 and way == "side by side":
            await side_by_side(release.wait)
        elif number == 2:
            await leave_batch()
            release.wait()
        return await together(invert.all, number)

    running = Running(map(job, (1, 2, 4)))
    assert running.results(2) == [0.25, 1]
    release.set()
    assert running.results(1) == [0.5]


def test_a_batch_of_one_uses_no_other_thread():
    async def job():
        await leave_batch()
        return await side_by_side(threading.get_ident)

    ended = []
    Batch([job()], None, ended.extend).run()
    assert ended == [threading.get_ident()]


@pytest.mark.parametrize("seed", range(10))
def test_every_job_gets_its_own_results_whatever_its_steps(seed):
    chance = random.Random(seed)
    programs = [chance.choices("adsl", k=chance.randrange(8)) for _ in range(20)]

    def add(values):
        return [each + 1 for each in values]

    def double(values):
        return [each * 2 for each in values]

    async def job(number):
        value = number
        for step in programs[number]:
            if step == "l":
                await leave_batch()
            elif step == "s":
                value = await side_by_side(lambda each: each - 3, value)
            else:
                value = await together(add if step == "a" else double, value)
        return number, value

    def expected(number):
        value = number
        for step in programs[number]:
            value = {"a": value + 1, "d": value * 2, "s": value - 3, "l": value}[step]
        return number, value

    assert Running(map(job, range(20))).results(20) == list(map(expected, range(20)))
