"""The queue with jobs that do nothing, beside bare SKIP LOCKED statements; and leasing from a million rows."""

import statistics
import threading
import time

import psycopg

from benchmarks.harness import arguments, bench, check, report, wait_for
from crawlerd.config.settings import Settings
from crawlerd.db import queue
from crawlerd.db.batch import together
from crawlerd.db.database import Database, Dsn
from crawlerd.db.migrate import migrate
from crawlerd.process import pin_to_core
from crawlerd.workers.worker import Worker

BATCH = 64
FILL = """
INSERT INTO crawlerd.job (kind, key, owner, due_at)
SELECT 'noop', md5(n::text), CASE WHEN n <= %(hogged)s THEN 'hog' ELSE (n %% 100)::text END,
       now() - interval '1 day' + n * interval '1 ms'
FROM generate_series(1, %(jobs)s) AS n"""
BARE_TABLE = """
DROP TABLE IF EXISTS bare;
CREATE TABLE bare AS SELECT key, due_at, token FROM crawlerd.job;
ALTER TABLE bare ADD PRIMARY KEY (key);
CREATE INDEX ON bare (due_at) WHERE token IS NULL;
ANALYZE bare"""
BARE_LEASE = f"""
UPDATE bare SET token = 1 WHERE key = ANY (ARRAY(
    SELECT key FROM bare WHERE token IS NULL AND due_at <= now() ORDER BY due_at LIMIT {BATCH} FOR UPDATE SKIP LOCKED))
RETURNING key"""


def fill(postgres, jobs, hogged=0):
    postgres.sql("TRUNCATE crawlerd.job")
    postgres.sql("CHECKPOINT")  # Keeps a checkpoint from starting during the timing.
    postgres.sql(FILL, {"jobs": jobs, "hogged": hogged})


def bare(postgres):
    postgres.sql(BARE_TABLE)
    with psycopg.connect(postgres.dsn, autocommit=True) as session:
        started = time.perf_counter()
        while keys := [key for (key,) in session.execute(BARE_LEASE)]:
            session.execute("DELETE FROM bare WHERE key = ANY (%s)", [keys])
        return time.perf_counter() - started


def through_a_fetcher(database, jobs):
    """Times the real fetcher loop, with its threads, shares, tokens and renewals."""
    done = []

    def settle_all(leases):
        done.extend(queue.settle(database, [(lease, queue.DONE) for lease in leases]))
        return leases

    kind = queue.JobKind("noop", lambda lease: together(settle_all, lease), batch_size=32)
    fetcher = Worker(Settings(), database, [kind], "benchmark")
    started = time.perf_counter()
    (loop := threading.Thread(target=fetcher.run, args=(lambda: None,))).start()
    wait_for(lambda: len(done) >= jobs, step=0.01)
    seconds = time.perf_counter() - started
    fetcher.stop(1)
    loop.join()
    check(len(set(done)) == jobs and not queue.census(database), "jobs were lost or run twice")
    return seconds


def statements_alone(database, jobs):
    leaser, done, started = (
        queue.Leaser(database, "noop", queue.Priority.FRESH, "benchmark", 60),
        0,
        time.perf_counter(),
    )
    while leases := leaser.take(BATCH, {}):
        done += len(queue.settle(database, [(lease, queue.DONE) for lease in leases]))
    check(done == jobs, "jobs were lost or run twice")
    return time.perf_counter() - started


class PlanRecorder:
    """Keeps the plan of the last statement."""

    def __init__(self, database):
        self._database = database

    def records(self, row, statement, parameters):
        self.last = statement, parameters
        return self._database.records(row, statement, parameters)

    def plan(self):
        explain = "EXPLAIN (ANALYZE, BUFFERS, COSTS OFF, TIMING OFF, SUMMARY OFF)"
        lines = [
            line.strip(" ->") for (line,) in self._database.rows(f"{explain} {self.last[0]}", self.last[1])
        ]
        return [lines[1], *(line for line in lines if "Scan" in line and " on job" in line)]


def leasing_cost(postgres, database, jobs, hogged):
    """The owner `hog` has used up its share, so every lease has to skip that owner's rows."""
    fill(postgres, jobs, hogged)
    leaser, times = (
        queue.Leaser(recorder := PlanRecorder(database), "noop", queue.Priority.FRESH, "benchmark", 60),
        [],
    )
    for _ in range(25):
        started = time.perf_counter()
        leases = leaser.take(16, {"=hog": 0})
        times += [time.perf_counter() - started] * (len(leases) == 16)
    check(len(times) > 10, "too few leases were granted")
    return statistics.median(times), recorder.plan()


def main():
    given = arguments(__doc__, jobs=50_000, rows=1_000_000)
    with bench() as (postgres, _), Database(Dsn(postgres.dsn), keyed=True) as database:
        pin_to_core(0)  # A real fetcher is pinned too.
        migrate(database)
        floors, whole, alone = [], [], []
        for _ in range(given.repeat):
            fill(postgres, given.jobs)
            floors.append(bare(postgres))
            whole.append(through_a_fetcher(database, given.jobs))
            fill(postgres, given.jobs)
            alone.append(statements_alone(database, given.jobs))
        print(f"{given.jobs} jobs, {given.jobs / statistics.median(whole):.0f} a second through one fetcher")
        report("bare statements", floors, "the queue's lease and settle", alone, "at least 0.5")
        report("bare statements", floors, "the whole fetcher loop", whole, "at least 0.5")
        for name, others in (("100 equal owners", None), ("one owner with all but 500", 500)):
            few, many = (
                [leasing_cost(postgres, database, n, n - (others or n)) for _ in range(given.repeat)]
                for n in (1000, given.rows)
            )
            report(
                f"{name}, a lease from {given.rows} rows",
                [t for t, _ in many],
                "from 1000",
                [t for t, _ in few],
                "about 1",
            )
            print(f"  with 1000 rows, {few[-1][1][0]}; with {given.rows}:", *many[-1][1], sep="\n    ")


if __name__ == "__main__":
    main()
