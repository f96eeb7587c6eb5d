"""What one changed price costs in a large catalog against a small one, and what a compaction pushes."""

import copy
import time
from typing import NamedTuple

from benchmarks import catalogs
from benchmarks.harness import arguments, bench, check, cpu_seconds, spread, wait_for
from crawlerd.catalog.kinds import POLL
from crawlerd.db import queue
from crawlerd.db.database import Database, Dsn
from crawlerd.db.queue import Job
from crawlerd.sandbox.network import Sandbox
from tests.support import Daemon

ID = "seller.example/range"
IS_IDLE = "SELECT NOT EXISTS (SELECT FROM crawlerd.job WHERE kind IN ('poll', 'sync'))"
PAUSE = 0.05
"""Seconds for an edit to finish. Asking the database instead would add to the measured cost."""


class Cost(NamedTuple):
    """The cost of one edit."""

    cpu_ms: float
    wal_kb: float
    pushed_bytes: float


class Round(NamedTuple):
    first: Cost
    later: Cost
    compaction: Cost


def change_price(publisher, number, **options):
    """Publishes the files of one edit, and returns the index that will announce it."""
    content = publisher.contents[ID]
    resources = list(content["resources"])
    place = number * 37 % len(resources)
    resources[place] = copy.deepcopy(resources[place])
    resources[place]["resourceAttributes"]["price"]["value"] = 1000 + number
    publisher.publish(content | {"resources": resources}, **options)
    return copy.deepcopy(publisher.index())


class Meter:
    """Announces edits to an idle daemon, one at a time, and measures its fetcher and Postgres."""

    def __init__(self, postgres, database, daemon, publisher, discovery):
        self._postgres, self._database = postgres, database
        self._publisher, self._discovery = publisher, discovery
        self._fetcher = daemon.child("fetcher-0")
        self._polls = [
            Job(*row) for row in database.rows("SELECT id::text, owner FROM crawlerd.catalog_index")
        ]

    def cost_of(self, indexes):
        self._discovery.forget_pushes()
        cpu_before, wal_before = self._spent()
        for index in indexes:
            self._announce(index)
        wait_for(lambda: self._database.rows(IS_IDLE)[0][0], step=PAUSE)
        cpu, wal = self._spent()
        pushed = sum(map(len, self._discovery.accepted))
        count = len(indexes)
        return Cost((cpu - cpu_before) * 1000 / count, (wal - wal_before) / 1000 / count, pushed / count)

    def _announce(self, index):
        pushes = len(self._discovery.accepted)
        self._publisher.write_index(index)
        queue.enqueue(self._database, POLL, self._polls, queue.Priority.FRESH)
        wait_for(lambda: len(self._discovery.accepted) > pushes)
        time.sleep(PAUSE)

    def _spent(self):
        cpu, wal = self._postgres.spent(self._database)
        return cpu + cpu_seconds(self._fetcher), wal


def measure(postgres, folder, resources, edits):
    postgres.reset()
    with Sandbox() as sandbox, Database(Dsn(postgres.dsn), keyed=True) as database:
        publisher, discovery = sandbox.publisher("seller.example"), sandbox.discovery
        publisher.publish(catalogs.content(ID, resources))
        publisher.auto_index = False
        first, *later = [change_price(publisher, number) for number in range(1 + edits)]
        compaction = change_price(publisher, 1 + edits, compact=True)
        config = sandbox.write_config(folder / "cost.yaml", postgres.dsn, indexIntervalSeconds=86400)
        with Daemon("--config", config) as daemon:
            wait_for(lambda: discovery.accepted and database.rows(IS_IDLE)[0][0], step=PAUSE)
            meter = Meter(postgres, database, daemon, publisher, discovery)
            costs = Round(meter.cost_of([first]), meter.cost_of(later), meter.cost_of([compaction]))
        check(not sandbox.differences(ID, publisher.contents[ID]), "Discovery differs")
    return costs


def show(title, costs):
    cpu, wal, pushed = zip(*costs, strict=True)
    figures = [spread(cpu, " ms of CPU", 1), spread(wal, " kB of WAL", 1), spread(pushed, " bytes pushed", 0)]
    print(f"  {title}: {', '.join(figures)}")


def main():
    given = arguments(__doc__, small=140, large=14_000, edits=20)
    small, large = [], []
    with bench() as (postgres, folder):
        for _ in range(given.repeat):
            small.append(measure(postgres, folder, given.small, given.edits))
            large.append(measure(postgres, folder, given.large, given.edits))
    for resources, rounds in ((given.small, small), (given.large, large)):
        print(f"{resources} resources:")
        show("the first edit, which builds the item rows", [each.first for each in rounds])
        show(f"each of {given.edits} later edits", [each.later for each in rounds])
        show("a compaction that changes one item", [each.compaction for each in rounds])
    ratios = [ours.later.cpu_ms / theirs.later.cpu_ms for ours, theirs in zip(large, small, strict=True)]
    print(f"CPU of a later edit, large to small: ratio {spread(ratios)}; target 2, and under 50 kB of WAL")


if __name__ == "__main__":
    main()
