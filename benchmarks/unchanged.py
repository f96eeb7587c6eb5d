"""A pass over indexes that have not changed, beside a bare loop of conditional GETs."""

import json
import sys

from benchmarks import catalogs
from benchmarks.harness import arguments, bench, check, report, report_costs, spread, timed
from crawlerd.sandbox.network import NETWORK, Sandbox
from crawlerd.sandbox.publisher import Publisher

BARE_LOOP = """
import json, sys, urllib3
http = urllib3.PoolManager()
for url, etag in json.load(open(sys.argv[1])):
    assert http.request("GET", url, headers={"If-None-Match": etag}).status == 304
"""
ROW_VERSIONS = "SELECT sum(xmin::text::bigint) FROM crawlerd.catalog"


def populate(sandbox, publishers, count):
    for number in range(publishers):
        node_id, urls = f"seller{number}.example", []
        for each in range(count // publishers):
            index = Publisher(node_id, sandbox.host, sandbox.dedi, folder=f"{node_id}/{each}")
            index.publish(catalogs.content(f"{node_id}/c{each}", 1))
            urls.append(index.index_url)
            yield index.index_url, sandbox.host.files[index.index_path].headers["ETag"]
        sandbox.dedi.enlist(NETWORK, node_id, *urls)


def main():
    given = arguments(__doc__, indexes=10_000, publishers=10_000)
    with bench() as (postgres, folder), Sandbox() as sandbox:
        (etags := folder / "etags.json").write_text(
            json.dumps(list(populate(sandbox, given.publishers, given.indexes)))
        )
        catalogs.sync(config := sandbox.write_config(folder / "config.yaml", postgres.dsn))
        catalogs.check_pushes(sandbox, given.indexes, 1)
        ours, bare, costs, before = [], [], [], postgres.sql(ROW_VERSIONS)
        for _ in range(given.repeat):
            bare.append(timed(sys.executable, "-c", BARE_LOOP, etags).seconds)
            sandbox.host.log.clear()
            sandbox.dedi.log.clear()
            with postgres.metered(costs, given.indexes):
                ours.append(catalogs.sync(config))
            check(
                [each.status for each in sandbox.host.log] == [304] * given.indexes,
                "not one 304 for each index",
            )
            check(
                not sandbox.discovery.accepted and postgres.sql(ROW_VERSIONS) == before,
                "something was rewritten",
            )
        print(
            f"{given.indexes} indexes of {given.publishers} publishers; {len(sandbox.dedi.log)} registry requests"
        )
    report("a pass", [each.seconds for each in ours], "bare loop", bare, "at most 2")
    print(
        f"  crawlerd's CPU: {spread([each.cpu_seconds * 1000 / given.indexes for each in ours], ' ms')} for each index"
    )
    report_costs(costs, "index")


if __name__ == "__main__":
    main()
