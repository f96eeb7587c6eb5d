"""Status for one catalog, and the console's pages, as the number of catalogs grows."""

import statistics
import time

from benchmarks.harness import arguments, bench, check
from tests.support import Daemon

FILL = """
WITH added AS (
    INSERT INTO crawlerd.catalog (id, node_id, catalog_id, index_id, entry, state, synced_version)
    SELECT gen_random_uuid(), node, node || '/' || n, gen_random_uuid(), repeat('x', 500), 'live', 1
    FROM generate_series(%(first)s::integer, %(last)s) AS n,
         LATERAL (SELECT CASE WHEN n <= 10000 THEN 'mill.example' ELSE 'shop' || n / 20 END AS node) AS its
    RETURNING node_id, catalog_id
)
INSERT INTO crawlerd.journal (node_id, catalog_id, kind, outcome, shown)
SELECT node_id, catalog_id, 'push', 'pushed', 'live' FROM added"""
PATHS = (
    "/crawl/status?subscriberId=mill.example&catalogId=mill.example/7",
    "/v1/catalogs",
    "/v1/catalogs?cursor=99000",
    "/v1/catalogs/history",
    *(
        f"/console{path}"
        for path in (
            "",
            "/failures",
            "/publishers",
            "/publisher?node=mill.example",
            "/catalogs",
            "/catalogs?page=2000",
            "/catalogs?q=absent",
            "/catalogs?state=failing",
        )
    ),
)


def milliseconds(daemon, path):
    started = time.perf_counter()
    reply = daemon.get(path, headers=daemon.bearer)
    check(reply.status == 200, f"{path} answered {reply.status}")
    return (time.perf_counter() - started) * 1000


def main():
    given, medians, filled = arguments(__doc__, repeat=21), {path: [] for path in PATHS}, 0
    sizes = (10, 10_000, 100_000)
    with (
        bench() as (postgres, _),
        Daemon(DATABASE_URL=postgres.dsn, CRAWLERD_AUTH_DISABLED="true") as daemon,
    ):
        for size in sizes:
            postgres.sql(FILL, {"first": filled + 1, "last": (filled := size)})
            postgres.sql("VACUUM ANALYZE")
            for path in PATHS:
                medians[path].append(
                    statistics.median(milliseconds(daemon, path) for _ in range(given.repeat))
                )
    print(f"Median ms with {sizes} catalogs, the first 10,000 under one subscriber:")
    for path, times in medians.items():
        print(*(f"{each:7.1f}" for each in times), f" x{times[-1] / times[0]:<5.1f}", path)


if __name__ == "__main__":
    main()
