"""Functions that run in helper processes, under limits."""

import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import psutil
import pytest

from crawlerd.site.helper_process import CallFailed, HelperPool, Limits, OverLimit
from tests.support import wait_for

SMALL = Limits(cpu_seconds=0.2, memory_bytes=40 * 2**20)
LARGE = Limits(cpu_seconds=30, memory_bytes=500 * 2**20)
ENDLESS = partial(sum, range(10**15))


@pytest.fixture
def pool():
    pool = HelperPool(2)
    yield pool
    pool.close()


def has_ended(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_a_helper_is_reused_and_each_call_has_its_own_limits(pool):
    pid = pool.run(os.getpid, SMALL)
    assert pool.run(partial(len, bytes(60 * 2**20)), LARGE) == 60 * 2**20
    assert pool.run(os.getpid, SMALL) == pid != os.getpid()


@pytest.mark.parametrize(
    ("call", "error"),
    [
        (ENDLESS, OverLimit),
        (partial(bytearray, 60 * 2**20), OverLimit),
        (os.abort, OverLimit),
        (partial(int, "rye"), CallFailed),
        (partial(sys.exit, 3), ChildProcessError),
    ],
)
def test_a_call_that_fails_ends_its_helper_and_the_next_call_works(pool, call, error):
    pid = pool.run(os.getpid, SMALL)
    with pytest.raises(error) as raised:
        pool.run(call, SMALL)
    assert raised.type is error
    assert has_ended(pid)
    assert pool.run(partial(abs, -1), SMALL) == 1


def test_what_a_function_prints_does_not_reach_its_result(pool):
    assert pool.run(partial(os.write, 1, b"noise"), SMALL) == 5


def test_an_idle_helper_that_was_killed_is_replaced(pool):
    os.kill(pid := pool.run(os.getpid, SMALL), signal.SIGKILL)
    wait_for(lambda: has_ended(pid))
    assert pool.run(os.getpid, SMALL) != pid


def test_a_cancelled_call_ends_its_helper(pool):
    pid = pool.run(os.getpid, SMALL)
    pool.start(ENDLESS, LARGE).cancel()
    assert has_ended(pid)


def test_many_threads_share_the_pools_helpers(pool):
    with ThreadPoolExecutor(8) as threads:
        assert len(set(threads.map(lambda _: pool.run(os.getpid, SMALL), range(50)))) <= 2


def test_a_forked_process_starts_its_own_helper_and_none_outlives_its_parent():
    program = """
import os
from crawlerd.site.helper_process import HelperPool, Limits
pool, limits = HelperPool(1), Limits(1, 2**30)
print(pool.run(os.getpid, limits), flush=True)
if os.fork():
    os.wait()
print(pool.run(os.getpid, limits), flush=True)
os._exit(0)
"""
    before, in_fork, after = map(int, subprocess.check_output([sys.executable, "-c", program]).split())
    assert before == after != in_fork
    wait_for(lambda: has_ended(before) and has_ended(in_fork))


def test_a_helper_does_not_import_the_whole_crawler(pool):
    loaded = pool.run(partial(eval, "list(__import__('sys').modules)"), SMALL)
    assert "crawlerd.site.helper_process" in loaded and "crawlerd.site.fetch" not in loaded
