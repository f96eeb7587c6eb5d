"""Throughput of 1, 2 and 4 nodes when every fetch is slow, so that waiting is the limit and not these cores."""

import time
from contextlib import ExitStack

from benchmarks import catalogs
from benchmarks.harness import arguments, bench, report, wait_for
from crawlerd.sandbox.network import NETWORK, Sandbox
from tests.support import Daemon


def main():
    given = arguments(__doc__, publishers=60, catalogs=10, latency=0.5, threads=16)
    count, times = given.publishers * given.catalogs, {1: [], 2: [], 4: []}
    with bench() as (postgres, folder), Sandbox() as sandbox:
        catalogs.populate(sandbox, given.publishers, given.catalogs, 5)
        sandbox.host.intercept = lambda request: time.sleep(given.latency)
        config = sandbox.write_config(folder / "config.yaml", postgres.dsn, fetchThreads=given.threads)
        records = sandbox.dedi.networks[NETWORK]
        for size in [*times] * given.repeat:
            postgres.reset()
            sandbox.dedi.networks[NETWORK] = {}
            with ExitStack() as stack:
                nodes = [stack.enter_context(Daemon("--config", config)) for _ in range(size)]
                sandbox.dedi.networks[NETWORK], started = records, time.perf_counter()
                nodes[0].post("/crawl/trigger", {"networkId": NETWORK})
                wait_for(lambda: len(sandbox.discovery.accepted) >= count, step=0.01)
                times[size].append(time.perf_counter() - started)
            catalogs.check_pushes(sandbox, count, 5)
    for size, target in ((2, 1.8), (4, 3.2)):
        report("1 node", times[1], f"{size} nodes", times[size], f"at least {target}")


if __name__ == "__main__":
    main()
