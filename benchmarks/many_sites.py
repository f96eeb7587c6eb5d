"""Thousands of sites at the default pace, beside the same crawl with no delay."""

import itertools
import resource
from collections import defaultdict

from benchmarks.harness import CRAWLERD, arguments, bench, check, report, report_costs, timed
from crawlerd.sandbox.host import Host


def main():
    given = arguments(__doc__, sites=2000, pages=5)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most := resource.getrlimit(resource.RLIMIT_NOFILE)[1], most))
    addresses = [f"127.1.{number // 250}.{number % 250 + 1}" for number in range(given.sites)]
    with bench() as (postgres, folder), Host(addresses) as host:
        links = "".join(f'<a href="/{number}">Page {number}</a>' for number in range(given.pages))
        for number in range(given.pages):
            host.put(f"/{number}", f"<title>{number}</title>{links}{'<p>Some text.</p>' * 300}", "text/html")
        (seeds := folder / "seeds").write_text(
            "".join(f"http://{each}:{host.port}/0\n" for each in addresses)
        )

        def crawl(costs, *options):
            postgres.reset()
            host.log.clear()
            always = ["--durable", "--max-pages", -1, "--allow-private-hosts", "--seeds-file", seeds]
            with postgres.metered(costs, pages := given.sites * given.pages):
                seconds = timed(*CRAWLERD, "crawl", *always, *options, DATABASE_URL=postgres.dsn).seconds
            check(postgres.sql("SELECT count(*) FROM crawlerd.document") == [(pages,)], "pages are missing")
            check(len(host.log) == pages + given.sites, "pages were fetched twice")
            return seconds

        paced, unpaced, costs = [], [], []
        for _ in range(given.repeat):
            unpaced.append(crawl([], "--delay", 0))
            paced.append(crawl(costs))
            times = defaultdict(list)
            for request in host.log:
                times[request.address].append(request.time)
            closest = min(b - a for each in times.values() for a, b in itertools.pairwise(each))
            check(closest >= 0.25, f"two requests to one site came {closest} s apart")
    print(f"{given.sites} sites x {given.pages} pages")
    report("no delay", unpaced, "at 250 ms", paced, "at least 0.5")
    report_costs(costs, "paced page")


if __name__ == "__main__":
    main()
