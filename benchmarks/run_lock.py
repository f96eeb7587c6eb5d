"""One web run on two fetchers: the share of their time in which they wait for the run's row."""

import time
from concurrent.futures import ThreadPoolExecutor

import psycopg

from benchmarks.harness import CRAWLERD, arguments, bench, check, spread, timed
from benchmarks.manual import AT_FULL_SPEED, MANUAL, served_manual

# Waits for any lock count, so that moving the wait to another row does not look like a gain.
WAITERS = """
SELECT (SELECT count(*) FROM pg_stat_activity WHERE wait_event_type = 'Lock')
FROM crawlerd.crawl_run WHERE state = 'running' AND (tally ->> 'started')::integer > 0
"""


def sample_waiters(dsn, crawl):
    """Returns how many connections waited for a lock, sampled every 5 ms while the run was fetching."""
    counts = []
    with psycopg.connect(dsn, autocommit=True) as session:
        while not crawl.done():
            counts += [count for (count,) in session.execute(WAITERS)]
            time.sleep(0.005)
    return counts


def main():
    given = arguments(__doc__, sites=4, manual=MANUAL, workers=2, budget=4000)
    shares = []
    with bench() as (postgres, _), served_manual(given.manual, given.sites) as (host, seeds):
        host.keeps_log = True
        options = [*AT_FULL_SPEED, "--workers", given.workers, "--max-pages", given.budget]
        for _ in range(given.repeat):
            postgres.reset()
            host.log.clear()
            timed(*CRAWLERD, "migrate", DATABASE_URL=postgres.dsn)
            with ThreadPoolExecutor(1) as pool:
                crawl = pool.submit(timed, *CRAWLERD, "crawl", *seeds, *options, DATABASE_URL=postgres.dsn)
                waiters = sample_waiters(postgres.dsn, crawl)
                crawl.result()
            pages = [request for request in host.log if request.path not in ("/robots.txt", "/sitemap.xml")]
            check(len(pages) == given.budget, f"{len(pages)} pages were fetched, not {given.budget}")
            shares.append(100 * sum(waiters) / len(waiters) / given.workers)
    print(f"waiting for a lock: {spread(shares, ' %', 1)} of each fetcher's time; target under 5")


if __name__ == "__main__":
    main()
