"""A pass over indexes that have not changed, beside a bare loop of conditional GETs."""

import json
import sys
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks import catalogs
from benchmarks.harness import arguments, bench, check, report, report_costs, spread, timed
from benchmarks.versions import compared_with
from crawlerd.sandbox.network import NETWORK, Sandbox
from crawlerd.sandbox.publisher import Publisher

BARE_LOOP = """
import json, sys, urllib3
http = urllib3.PoolManager()
for url, etag in json.load(open(sys.argv[1])):
    assert http.request("GET", url, headers={"If-None-Match": etag}).status == 304
"""
PASS = "a pass"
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


@contextmanager
def synced_database(version, sandbox, indexes):
    """Syncs into a database of this version's own, and yields a function that times one more pass.

    The function returns how many requests the registry got.
    """
    with bench() as (postgres, folder):
        config = sandbox.write_config(folder / "config.yaml", postgres.dsn)
        timed(*version.command, "sync", "--config", config)
        catalogs.check_pushes(sandbox, indexes, 1)
        before = postgres.sql(ROW_VERSIONS)

        def time_pass():
            sandbox.host.log.clear()
            sandbox.dedi.log.clear()
            with postgres.metered(version.postgres_costs[PASS], indexes):
                version.run(PASS, "sync", "--config", config)
            check([each.status for each in sandbox.host.log] == [304] * indexes, "not one 304 for each index")
            is_untouched = not sandbox.discovery.accepted and postgres.sql(ROW_VERSIONS) == before
            check(is_untouched, "something was rewritten")
            return len(sandbox.dedi.log)

        yield time_pass


def main():
    given, bare = arguments(__doc__, indexes=10_000, publishers=10_000, against=""), []
    with compared_with(given.against) as versions, Sandbox() as sandbox, ExitStack() as stack:
        etags = Path(stack.enter_context(TemporaryDirectory()), "etags.json")
        etags.write_text(json.dumps(list(populate(sandbox, given.publishers, given.indexes))))
        time_pass = {
            each: stack.enter_context(synced_database(each, sandbox, given.indexes)) for each in versions
        }
        for order in versions.rounds(given.repeat):
            bare.append(timed(sys.executable, "-c", BARE_LOOP, etags).seconds)
            lookups = {version: time_pass[version]() for version in order}

        today = versions.today
        print(f"{given.indexes} indexes of {given.publishers} publishers; {lookups[today]} registry requests")
        report(PASS, today.seconds[PASS], "bare loop", bare, "at most 2")
        cpu = [each.cpu_seconds * 1000 / given.indexes for each in today.timings[PASS]]
        print(f"  crawlerd's CPU: {spread(cpu, ' ms')} for each index")
        report_costs(today.postgres_costs[PASS], "index")


if __name__ == "__main__":
    main()
