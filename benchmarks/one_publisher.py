"""A first sync of one large publisher, beside as many catalogs of many publishers, with latency on every fetch."""

import time

from benchmarks import catalogs
from benchmarks.harness import arguments, bench, report
from crawlerd.sandbox.network import Sandbox


def main():
    given = arguments(__doc__, catalogs=2000, publishers=100, resources=50, latency=0.05)
    share = given.catalogs // given.publishers
    count = share * given.publishers
    with bench() as (postgres, folder), Sandbox() as one, Sandbox() as many:
        catalogs.populate(one, 1, count, given.resources)
        catalogs.populate(many, given.publishers, share, given.resources)

        def cold_sync(sandbox):
            postgres.reset()
            sandbox.host.intercept = lambda request: time.sleep(given.latency)
            timing = catalogs.sync(sandbox.write_config(folder / "config.yaml", postgres.dsn))
            catalogs.check_pushes(sandbox, count, given.resources)
            return timing.seconds

        alone, shared = [], []
        for _ in range(given.repeat):
            shared.append(cold_sync(many))
            alone.append(cold_sync(one))

    print(f"{count} catalogs x {given.resources} resources, {given.latency * 1000:g} ms on every fetch")
    report("one publisher", alone, f"{given.publishers} publishers", shared, "at most 1.3")


if __name__ == "__main__":
    main()
