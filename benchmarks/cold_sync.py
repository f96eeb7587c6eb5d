"""A first sync into an empty database, beside the floor, and again with latency on every fetch."""

import time

from benchmarks import catalogs
from benchmarks.harness import arguments, bench, report, report_costs, spread
from crawlerd.sandbox.network import Sandbox


def main():
    given = arguments(__doc__, publishers=100, catalogs=20, resources=50, latency=0.05)
    count = given.publishers * given.catalogs
    with bench() as (postgres, folder), Sandbox() as sandbox:
        size = catalogs.populate(sandbox, given.publishers, given.catalogs, given.resources)
        print(
            f"{given.publishers} x {given.catalogs} catalogs x {given.resources} resources, {size / 1e6:.0f} MB"
        )
        config = sandbox.write_config(folder / "config.yaml", postgres.dsn)
        floors, runs, slow_runs, costs = [], [], [], []

        def cold_sync(latency, costs):
            postgres.reset()
            sandbox.host.intercept = (lambda request: time.sleep(latency)) if latency else None
            with postgres.metered(costs, count):
                timing = catalogs.sync(config)
            sandbox.host.intercept = None
            catalogs.check_pushes(sandbox, count, given.resources)
            return timing

        for _ in range(given.repeat):
            floors.append(catalogs.floor(sandbox).seconds)
            runs.append(cold_sync(0, costs))
            if given.latency:
                slow_runs.append(cold_sync(given.latency, []).seconds)

    seconds = [run.seconds for run in runs]
    report("cold sync", seconds, "floor", floors, "at most 1.8" if given.publishers == 1 else "at most 1.2")
    print(f"  {spread([each * 1000 / count for each in seconds], ' ms')} for each catalog")
    print(
        f"  crawlerd's CPU: {spread([run.cpu_seconds * 1000 / count for run in runs], ' ms')} for each catalog"
    )
    print(f"  largest process: {spread([run.peak_mb for run in runs], ' MB', 0)}")
    report_costs(costs, "catalog")
    if slow_runs:
        report(
            f"with {given.latency * 1000:g} ms on every fetch", slow_runs, "without", seconds, "at most 1.4"
        )


if __name__ == "__main__":
    main()
