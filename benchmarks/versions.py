"""The crawlerd commands that a benchmark times: today's code, and an earlier commit if `--against` names one."""

import compileall
import sys
import tempfile
from collections import defaultdict
from contextlib import contextmanager
from pathlib import Path

from benchmarks.harness import CRAWLERD, spread, timed
from tests.support import unpack_commit


class Version:
    """One version of crawlerd, and what was measured of it under each name."""

    def __init__(self, name, command):
        self.name, self.command = name, command
        self.seconds, self.timings, self.postgres_costs = (defaultdict(list) for _ in range(3))

    def run(self, name, *arguments, **options):
        """Times a whole command, and records the result under `name`."""
        timing = timed(*self.command, *arguments, **options)
        self.timings[name].append(timing)
        self.seconds[name].append(timing.seconds)


class Versions(list):
    """Today's code comes first."""

    @property
    def today(self):
        return self[0]

    def rounds(self, count):
        """Yields the versions of each round. They alternate in going first, so that drift favours neither."""
        for number in range(count):
            yield self[::-1] if number % 2 else self[:]


@contextmanager
def compared_with(commit):
    """Yields the versions to run, and at the end prints today's figures as ratios to those of `commit`."""
    today = Version("today", CRAWLERD)
    if not commit:
        yield Versions([today])
        return
    with tempfile.TemporaryDirectory() as folder:
        if not unpack_commit(commit, Path(folder)):
            sys.exit(f"git has no commit {commit}; a shallow clone needs `git fetch --unshallow`")
        compileall.compile_dir(Path(folder, "crawlerd"), quiet=1)
        # PYTHONSAFEPATH keeps the working directory, which is the checkout, off the import path.
        earlier = Version(commit, ["env", f"PYTHONPATH={folder}", "PYTHONSAFEPATH=1", *CRAWLERD])
        yield Versions([today, earlier])
    _report(today, earlier)


def _report(today, earlier):
    print(f"Today as a ratio to {earlier.name}, round by round (below 1 is better):")
    for name, ours in today.seconds.items():
        theirs = earlier.seconds[name]
        print(
            f"  {name}: time {_ratio(ours, theirs)}; {spread(ours, ' s', 3)} against {spread(theirs, ' s', 3)}"
        )
        for label, field, today_by_name, earlier_by_name in (
            ("crawlerd's CPU", "cpu_seconds", today.timings, earlier.timings),
            ("largest process", "peak_mb", today.timings, earlier.timings),
            ("Postgres's CPU", "cpu_ms", today.postgres_costs, earlier.postgres_costs),
            ("WAL", "wal_kb", today.postgres_costs, earlier.postgres_costs),
        ):
            ours, theirs = (
                [getattr(each, field) for each in by_name[name]]
                for by_name in (today_by_name, earlier_by_name)
            )
            if ours and all(theirs):
                print(f"    {label} {_ratio(ours, theirs)}")


def _ratio(ours, theirs):
    return spread([a / b for a, b in zip(ours, theirs, strict=True)])
