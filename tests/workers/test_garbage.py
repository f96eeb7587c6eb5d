"""What a fetcher does with the memory that failed jobs leave behind."""

import sys

from crawlerd.db import queue
from tests.support import running, wait_for

FETCHER_WITH_A_FAILING_JOB = """
import gc, pathlib, sys, weakref
from crawlerd.config.settings import Settings
from crawlerd.db import queue
from crawlerd.db.database import Dsn
from crawlerd.workers.pool import Pool

class Content:
    pass

def job_kinds(database, metrics):
    def fail(lease):
        content, faults = Content(), []
        weakref.finalize(content, pathlib.Path(lease.key).touch)
        try:
            raise ValueError
        except ValueError as fault:
            faults.append(fault)
        queue.settle(database, [(lease, queue.DONE)])

    return [queue.JobKind("kind", fail)]

gc.disable()  # a quiet fetcher can go for many minutes before it has made enough objects for a collection
with Pool(Settings(workers=1), Dsn(sys.argv[1]), job_kinds).working() as wait:
    while True:
        wait(1)
"""


def test_what_a_kept_error_refers_to_is_freed_soon(dsn, database, tmp_path):
    with running(sys.executable, "-c", FETCHER_WITH_A_FAILING_JOB, dsn):
        for freed in (tmp_path / "first", tmp_path / "second"):
            queue.enqueue(database, "kind", [queue.Job(str(freed), "owner")])
            wait_for(freed.exists)
