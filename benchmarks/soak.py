"""Steady edits, triggers, failures, crawls and restarts on two nodes. Memory, descriptors and tables must level off."""

import random
import signal
import time
from contextlib import suppress
from pathlib import Path

from benchmarks.fleet import SITES, Fleet, send_signal
from benchmarks.harness import arguments, check, wait_for
from crawlerd.sandbox.server import Reply

KEYS = {
    "historySeconds": 30,
    "archiveSeconds": 30,
    "webRetention": "30s",
    "webPerHostDelay": "0",
    "indexIntervalSeconds": 5,
}
PAGES = 40
MAX_RUNS_AT_ONCE = 3


def page(request):
    """Serves new text each time. The URLs stay the same, because a document's metadata is never pruned."""
    links = "".join(f'<a href="/{number}">{random.random()}</a>' for number in range(PAGES))
    return Reply(200, links.encode(), {"Content-Type": "text/html"})


def resident_mb(pid):
    return int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * 4096 / 1e6


def long_lived_fetcher(node):
    """Reports threads beside memory, because threads start on demand and each adds a stack."""
    pid = node.child("fetcher-0")
    threads = len(list(Path(f"/proc/{pid}/task").iterdir()))
    return f"the fetcher that is never killed has {resident_mb(pid):.1f} MB and {threads} threads"


def is_behind(fleet):
    """On a machine that cannot keep up, a growing backlog of runs would look like a leak."""
    [(running,)] = fleet.sql("SELECT count(*) FROM crawlerd.crawl_run WHERE state = 'running'")
    return running >= MAX_RUNS_AT_ONCE


def sample(fleet):
    megabytes = descriptors = 0
    for pid in (pid for node in fleet.nodes for pid in node.family()):
        with suppress(OSError):
            megabytes += resident_mb(pid)
            descriptors += len(list(Path(f"/proc/{pid}/fd").iterdir()))
    [(tables,)] = fleet.sql(
        "SELECT sum(pg_total_relation_size(oid)) / 1e6 FROM pg_class"
        " WHERE relnamespace = 'crawlerd'::regnamespace AND relkind = 'r'"
    )
    return f"{megabytes:4.0f} MB resident, {descriptors} descriptors, {tables:5.1f} MB of tables"


def main():
    minutes, chance = arguments(__doc__, minutes=15).minutes, random.Random(1)
    with Fleet(2, **KEYS) as fleet:
        fleet.web.intercept = page
        for server in (fleet.web, fleet.sandbox.host, fleet.sandbox.dedi, fleet.sandbox.discovery):
            server.keeps_log = False
        started = time.monotonic()
        for second in range(1, 60 * minutes + 1):
            for _ in range(5):
                name = f"shop{chance.randrange(20)}.example/c{chance.randrange(5)}"
                fleet.publish(name, chance.randrange(20, 60), compact=True)
            fleet.trigger()
            if second % 3 == 0:
                fleet.sandbox.discovery.script.append(Reply(503))
            if second % 3 == 0 and not is_behind(fleet):
                seeds = [f"http://{site}:{fleet.web.port}/0" for site in SITES]
                fleet.call("POST", "/v1/runs", {"seeds": seeds, "follow_links": True})
            if second % 60 == 30:  # Node 0 is never killed, so a leak would show there.
                send_signal(node := fleet.nodes[1], node.child("fetcher-0"), signal.SIGKILL)
            if second % 60 == 0:
                print(
                    f"minute {second // 60:2}: {sample(fleet)}; {long_lived_fetcher(fleet.nodes[0])}",
                    flush=True,
                )
                fleet.sandbox.discovery.forget_pushes()
            time.sleep(max(0, started + second - time.monotonic()))
        wait_for(lambda: all(map(fleet.holds, fleet.signed)), step=0.5)
        check([node.stop() for node in fleet.nodes] == [0, 0], "a node did not exit with 0")
        [(deadlocks,)] = fleet.sql("SELECT sum(deadlocks) FROM pg_stat_database")
        print(f"Postgres ended {deadlocks} deadlocks.")
        print(f"Discovery equals what was signed after {sum(map(len, fleet.signed.values()))} edits.")


if __name__ == "__main__":
    main()
