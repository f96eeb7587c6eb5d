"""A first sync of one large publisher, beside as many catalogs of many publishers, with latency on every fetch."""

import time

from benchmarks import catalogs
from benchmarks.harness import arguments, bench, report
from benchmarks.versions import compared_with
from crawlerd.sandbox.network import Sandbox


def main():
    given = arguments(__doc__, catalogs=2000, publishers=100, resources=50, latency=0.05, against="")
    share = given.catalogs // given.publishers
    count = share * given.publishers
    with (
        compared_with(given.against) as versions,
        bench() as (postgres, folder),
        Sandbox() as one,
        Sandbox() as many,
    ):
        catalogs.populate(one, 1, count, given.resources)
        catalogs.populate(many, given.publishers, share, given.resources)
        for order in versions.rounds(given.repeat):
            for name, sandbox in (("many publishers", many), ("one publisher", one)):
                sandbox.host.intercept = lambda request: time.sleep(given.latency)
                config = sandbox.write_config(folder / "config.yaml", postgres.dsn)
                for version in order:
                    postgres.reset()
                    version.run(name, "sync", "--config", config)
                    catalogs.check_pushes(sandbox, count, given.resources)

        print(f"{count} catalogs x {given.resources} resources, {given.latency * 1000:g} ms on every fetch")
        shared, alone = versions.today.seconds.values()
        report("one publisher", alone, f"{given.publishers} publishers", shared, "at most 1.3")


if __name__ == "__main__":
    main()
