"""Throughput of 1, 2 and 4 nodes when every fetch is slow, so that waiting, not the CPU, is the limit."""

import time
from contextlib import ExitStack
from itertools import product

from benchmarks import catalogs
from benchmarks.harness import arguments, bench, report, wait_for
from benchmarks.versions import compared_with
from crawlerd.sandbox.network import NETWORK, Sandbox
from tests.support import Daemon


def main():
    given = arguments(__doc__, publishers=60, catalogs=10, latency=0.5, threads=16, against="")
    count = given.publishers * given.catalogs
    with compared_with(given.against) as versions, bench() as (postgres, folder), Sandbox() as sandbox:
        catalogs.populate(sandbox, given.publishers, given.catalogs, 5)
        sandbox.host.intercept = lambda request: time.sleep(given.latency)
        config = sandbox.write_config(folder / "config.yaml", postgres.dsn, fetchThreads=given.threads)
        records = sandbox.dedi.networks[NETWORK]

        def sync(version, size):
            postgres.reset()
            sandbox.dedi.networks[NETWORK] = {}
            with ExitStack() as stack:
                nodes = [
                    stack.enter_context(Daemon("--config", config, command=version.command))
                    for _ in range(size)
                ]
                sandbox.dedi.networks[NETWORK], started = records, time.perf_counter()
                nodes[0].post("/crawl/trigger", {"networkId": NETWORK})
                wait_for(lambda: len(sandbox.discovery.accepted) >= count, step=0.01)
                version.seconds[f"{size} nodes"].append(time.perf_counter() - started)
            catalogs.check_pushes(sandbox, count, 5)

        for order in versions.rounds(given.repeat):
            for size, version in product((1, 2, 4), order):
                sync(version, size)
        one, two, four = versions.today.seconds.values()
        report("1 node", one, "2 nodes", two, "at least 1.8")
        report("1 node", one, "4 nodes", four, "at least 3.2")


if __name__ == "__main__":
    main()
