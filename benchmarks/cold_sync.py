"""A first sync into an empty database, beside the floor, and again with latency on every fetch."""

import time

from benchmarks import catalogs
from benchmarks.harness import arguments, bench, report, report_costs, spread
from benchmarks.versions import compared_with
from crawlerd.sandbox.network import Sandbox


def main():
    given = arguments(__doc__, publishers=100, catalogs=20, resources=50, latency=0.05, against="")
    count, floors = given.publishers * given.catalogs, []
    with compared_with(given.against) as versions, bench() as (postgres, folder), Sandbox() as sandbox:
        size = catalogs.populate(sandbox, given.publishers, given.catalogs, given.resources)
        print(
            f"{given.publishers} x {given.catalogs} catalogs x {given.resources} resources, {size / 1e6:.0f} MB"
        )
        config = sandbox.write_config(folder / "config.yaml", postgres.dsn)

        def cold_sync(version, name, latency):
            postgres.reset()
            sandbox.host.intercept = (lambda request: time.sleep(latency)) if latency else None
            with postgres.metered(version.postgres_costs[name], count):
                version.run(name, "sync", "--config", config)
            sandbox.host.intercept = None
            catalogs.check_pushes(sandbox, count, given.resources)

        for order in versions.rounds(given.repeat):
            floors.append(catalogs.floor(sandbox).seconds)
            for version in order:
                cold_sync(version, "cold sync", 0)
            for version in order if given.latency else ():
                cold_sync(version, "with latency", given.latency)
        show(versions.today, floors, given)


def show(today, floors, given):
    count, seconds, runs = (
        given.publishers * given.catalogs,
        today.seconds["cold sync"],
        today.timings["cold sync"],
    )
    report("cold sync", seconds, "floor", floors, "at most 1.8" if given.publishers == 1 else "at most 1.2")
    print(f"  {spread([each * 1000 / count for each in seconds], ' ms')} for each catalog")
    print(
        f"  crawlerd's CPU: {spread([run.cpu_seconds * 1000 / count for run in runs], ' ms')} for each catalog"
    )
    print(f"  largest process: {spread([run.peak_mb for run in runs], ' MB', 0)}")
    report_costs(today.postgres_costs["cold sync"], "catalog")
    if slow := today.seconds.get("with latency"):
        report(f"with {given.latency * 1000:g} ms on every fetch", slow, "without", seconds, "at most 1.4")


if __name__ == "__main__":
    main()
