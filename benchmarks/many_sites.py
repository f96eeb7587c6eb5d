"""Thousands of sites at the default pace, beside the same crawl with no delay."""

import itertools
import resource
from collections import Counter, defaultdict

from benchmarks.harness import arguments, bench, check, report, report_costs
from benchmarks.versions import compared_with
from crawlerd.sandbox.host import Host


def main():
    given = arguments(__doc__, sites=2000, pages=5, against="")
    resource.setrlimit(resource.RLIMIT_NOFILE, (most := resource.getrlimit(resource.RLIMIT_NOFILE)[1], most))
    addresses = [f"127.1.{number // 250}.{number % 250 + 1}" for number in range(given.sites)]
    with compared_with(given.against) as versions, bench() as (postgres, folder), Host(addresses) as host:
        links = "".join(f'<a href="/{number}">Page {number}</a>' for number in range(given.pages))
        for number in range(given.pages):
            host.put(f"/{number}", f"<title>{number}</title>{links}{'<p>Some text.</p>' * 300}", "text/html")
        (seeds := folder / "seeds").write_text(
            "".join(f"http://{each}:{host.port}/0\n" for each in addresses)
        )

        def crawl(version, name, *options):
            postgres.reset()
            host.log.clear()
            always = ["--durable", "--max-pages", -1, "--allow-private-hosts", "--seeds-file", seeds]
            with postgres.metered(version.postgres_costs[name], pages := given.sites * given.pages):
                version.run(name, "crawl", *always, *options, DATABASE_URL=postgres.dsn)
            check(postgres.sql("SELECT count(*) FROM crawlerd.document") == [(pages,)], "pages are missing")
            asked = Counter((each.address, each.path) for each in host.log)
            check(max(asked.values()) == 1, "a URL was fetched twice")

        for order in versions.rounds(given.repeat):
            for version in order:
                crawl(version, "no delay", "--delay", 0)
                crawl(version, "paced")
                check_pace(host)
        print(f"{given.sites} sites x {given.pages} pages")
        today = versions.today
        report("no delay", today.seconds["no delay"], "at 250 ms", today.seconds["paced"], "at least 0.5")
        report_costs(today.postgres_costs["paced"], "paced page")


def check_pace(host):
    times = defaultdict(list)
    for request in host.log:
        times[request.address].append(request.time)
    closest = min(b - a for each in times.values() for a, b in itertools.pairwise(each))
    check(closest >= 0.25, f"two requests to one site came {closest} s apart")


if __name__ == "__main__":
    main()
