"""One run over thousands of slow sites on 1 and 4 nodes, so that waiting, not the CPU, is the limit."""

import resource
import time
from contextlib import ExitStack
from itertools import product

from benchmarks.harness import arguments, bench, check, report, wait_for
from benchmarks.versions import compared_with
from crawlerd.sandbox.host import Host
from tests.support import Daemon


def main():
    given = arguments(__doc__, sites=2000, latency=0.5, threads=16, against="")
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    addresses = [f"127.1.{number // 250}.{number % 250 + 1}" for number in range(given.sites)]
    with compared_with(given.against) as versions, bench() as (postgres, _), Host(addresses) as host:
        host.put("/", f"<title>Home</title>{'<p>Some text.</p>' * 300}", "text/html")
        host.intercept = lambda request: time.sleep(given.latency)
        seeds = [f"http://{address}:{host.port}/" for address in addresses]
        settings = {
            "DATABASE_URL": postgres.dsn,
            "CRAWLER_ALLOW_PRIVATE_HOSTS": "true",
            "CRAWLERD_FETCH_THREADS": str(given.threads),
        }

        def crawl(version, size):
            postgres.reset()
            host.log.clear()
            with ExitStack() as stack:
                nodes = [
                    stack.enter_context(Daemon(command=version.command, **settings)) for _ in range(size)
                ]
                version.seconds[f"{size} nodes"].append(time_run(nodes[0], seeds))
            check(len(host.log) == 2 * given.sites, "each site should be asked for robots.txt and one page")

        for order in versions.rounds(given.repeat):
            for size, version in product((1, 4), order):
                crawl(version, size)
        one, four = versions.today.seconds.values()
        report("1 node", one, "4 nodes", four, "at least 3.5")


def time_run(node, seeds):
    started = time.perf_counter()
    run_id = node.post("/v1/runs", {"seeds": seeds, "max_pages": len(seeds)}).json()["run_id"]
    wait_for(lambda: node.get(f"/v1/runs/{run_id}").json()["state"] == "finished", seconds=600, step=0.1)
    return time.perf_counter() - started


if __name__ == "__main__":
    main()
