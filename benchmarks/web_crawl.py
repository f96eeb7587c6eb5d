"""The PostgreSQL manual on several loopback addresses, stored in Postgres and written out, beside Scrapy."""

import sys
from pathlib import Path

import orjson

from benchmarks.harness import CRAWLERD, arguments, bench, check, report, report_costs, spread, timed
from crawlerd.sandbox.host import Host


def main():
    given = arguments(__doc__, sites=4, manual="/usr/share/doc/postgresql-doc-15/html", scrapy=1)
    files = sorted(Path(given.manual).glob("*.html"))
    check(files, f"no manual in {given.manual}; install Debian's postgresql-doc-15 or give --manual")
    addresses = [f"127.0.0.{number + 1}" for number in range(given.sites)]
    with bench() as (postgres, folder), Host(addresses) as host:
        host.keeps_log = False
        for file in files:
            host.put(f"/{file.name}", file.read_bytes(), "text/html; charset=utf-8")
        seeds = [f"http://{address}:{host.port}/index.html" for address in addresses]
        output, pages = folder / "pages.jsonl", len(files) * given.sites

        def check_output():
            urls = []
            with output.open("rb") as lines:
                for line in map(orjson.loads, lines):
                    urls.append(line["url"])
                    check(
                        line["body"].encode() == host.files[f"/{urls[-1].rpartition('/')[2]}"].body, urls[-1]
                    )
            check(len(set(urls)) == pages, f"{len(set(urls))} pages were written, not {pages}")

        ours, theirs, costs = [], [], []
        for _ in range(given.repeat):
            postgres.reset()
            options = [
                "--durable",
                "--delay",
                0,
                "--max-pages",
                -1,
                "--allow-private-hosts",
                "--output",
                output,
            ]
            with postgres.metered(costs, pages):
                ours.append(timed(*CRAWLERD, "crawl", *seeds, *options, DATABASE_URL=postgres.dsn))
            check_output()
            check(
                postgres.sql("SELECT count(*) FROM crawlerd.capture JOIN crawlerd.blob ON hash = blob")
                == [(pages,)],
                "not all were stored",
            )
            if given.scrapy:
                theirs.append(timed(sys.executable, "-m", "benchmarks.scrapy_spider", output, *seeds).seconds)
                check_output()

    seconds = [run.seconds for run in ours]
    print(f"{pages} pages: {spread([pages / each for each in seconds], ' a second', 0)}")
    if theirs:
        report("Scrapy", theirs, "crawlerd", seconds, "at least 7")
    print(f"  {spread([each * 1000 / pages for each in seconds], ' ms')} for each page")
    print(
        f"  crawlerd's CPU: {spread([run.cpu_seconds * 1000 / pages for run in ours], ' ms')} for each page"
    )
    print(f"  largest process: {spread([run.peak_mb for run in ours], ' MB', 0)}")
    report_costs(costs, "page")


if __name__ == "__main__":
    main()
