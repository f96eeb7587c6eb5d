"""What the benchmarks share: a real Postgres with fsync on, timing of whole commands, and the report."""

import argparse
import compileall
import os
import platform
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import psycopg

from crawlerd.db.embedded import throwaway_cluster

CRAWLERD = [sys.executable, "-m", "crawlerd"]
# A child's peak memory starts at its parent's size, so a small launcher process starts each command.
_LAUNCHER = """
import resource, subprocess, sys, time
started = time.perf_counter()
code = subprocess.run(sys.argv[2:]).returncode
used = resource.getrusage(resource.RUSAGE_CHILDREN)
open(sys.argv[1], "w").write(f"{time.perf_counter() - started} {used.ru_maxrss / 1024} {used.ru_utime + used.ru_stime}")
sys.exit(code)
"""


class Timing(NamedTuple):
    seconds: float
    peak_mb: float
    """The peak memory of the largest process."""
    cpu_seconds: float


class PostgresCost(NamedTuple):
    """What the database server spent on one item."""

    cpu_ms: float
    wal_kb: float


def arguments(description, **defaults):
    parser = argparse.ArgumentParser(description=description)
    for name, default in {"repeat": 3, **defaults}.items():
        parser.add_argument(f"--{name.replace('_', '-')}", type=type(default), default=default)
    print(f"{os.cpu_count()} cores, {platform.machine()}, Python {platform.python_version()}")
    for package in ("crawlerd", "workers", "web"):  # Installed packages are precompiled too.
        compileall.compile_dir(Path(__file__).parent.parent / package, quiet=1)
    return parser.parse_args()


def timed(*command, statuses=(0,), **env):
    with tempfile.NamedTemporaryFile("r") as report:
        launch = [sys.executable, "-c", _LAUNCHER, report.name, *map(str, command)]
        done = subprocess.run(launch, capture_output=True, text=True, env=os.environ | env)
        check(done.returncode in statuses, f"{command} failed:\n{done.stdout[-2000:]}{done.stderr[-2000:]}")
        return Timing(*map(float, report.read().split()))


def check(condition, message):
    if not condition:
        sys.exit(f"WRONG: {message}")


def spread(values, unit="", digits=2):
    low, middle, high = min(values), statistics.median(values), max(values)
    return f"{middle:.{digits}f}{unit} ({low:.{digits}f} to {high:.{digits}f})"


def report(name, ours, reference, theirs, target):
    """Prints two lists of times from the same rounds, and their ratio round by round."""
    ratios = [a / b for a, b in zip(ours, theirs, strict=True)]
    print(f"{name}: {spread(ours, ' s', 3)}; {reference}: {spread(theirs, ' s', 3)}")
    print(f"  ratio {spread(ratios)}; target {target}")


def cpu_seconds(pid):
    """The CPU time of all threads of a process, from clock_getcpuclockid(3), since /proc counts in 10 ms."""
    return time.clock_gettime(~pid << 3 | 2)


class Postgres:
    def __init__(self, dsn):
        self.dsn = dsn

    def sql(self, statement, parameters=None):
        with psycopg.connect(self.dsn, autocommit=True) as session:
            cursor = session.execute(statement, parameters)
            return [] if cursor.rownumber is None else cursor.fetchall()

    def reset(self):
        """Drops the schema, so that the next crawlerd to start migrates the database with its own code."""
        self.sql("DROP SCHEMA IF EXISTS crawlerd CASCADE")
        self.sql("CHECKPOINT")

    def spent(self, database=None):
        """The CPU seconds of the server's running and ended processes, and the bytes of WAL written.

        Uses `database` if it is given, since a new connection costs as much as a small edit.
        """
        ask = database.rows if database else self.sql
        [(folder, wal)] = ask("SELECT current_setting('data_directory'), pg_current_wal_lsn() - '0/0'")
        postmaster, seconds = Path(folder, "postmaster.pid").read_text().split()[0], 0
        for stat in Path("/proc").glob("[0-9]*/stat"):
            with suppress(OSError):
                fields = stat.read_text().rpartition(")")[2].split()
                if postmaster in (stat.parent.name, fields[1]):
                    of_ended_children = sum(map(int, fields[13:15])) / os.sysconf("SC_CLK_TCK")
                    seconds += cpu_seconds(int(stat.parent.name)) + of_ended_children
        return seconds, float(wal)

    @contextmanager
    def metered(self, costs, items):
        """Appends to `costs` what the server spent in the block, divided by `items`."""
        cpu, wal = self.spent()
        yield
        cpu_after, wal_after = self.spent()
        costs.append(PostgresCost((cpu_after - cpu) * 1000 / items, (wal_after - wal) / 1000 / items))


def report_costs(costs, item):
    cpu, wal = zip(*costs, strict=True)
    print(f"  Postgres for each {item}: {spread(cpu, ' ms of CPU')}, {spread(wal, ' kB of WAL', 1)}")


@contextmanager
def bench():
    """Yields a new database with Postgres's default settings, and a temporary folder."""
    with throwaway_cluster() as (_, dsn), tempfile.TemporaryDirectory() as folder:
        yield Postgres(dsn), Path(folder)


def wait_for(condition, seconds=120, step=0.002):
    deadline = time.monotonic() + seconds
    while not condition():
        check(time.monotonic() < deadline, f"timed out waiting for {condition}")
        time.sleep(step)
