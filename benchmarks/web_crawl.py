"""The PostgreSQL manual on several loopback addresses, stored in Postgres and written out, beside Scrapy."""

import sys
from pathlib import Path

import orjson

from benchmarks.harness import CRAWLERD, arguments, bench, check, report, report_costs, spread, timed
from crawlerd.sandbox.host import Host
from crawlerd.sandbox.server import Reply

BLOBS = "SELECT count(*), pg_relation_size(max(reltoastrelid)) FROM crawlerd.blob, pg_class WHERE relname = 'blob'"
MARK = b"<!-- served by "


def own_copy(host, request):
    """Each site's pages differ, or their bodies would be stored only once."""
    reply = host.serve_file(request)
    if reply.status != 200:
        return reply
    return Reply(200, reply.body + MARK + request.address.encode() + b" -->", reply.headers)


def main():
    given = arguments(__doc__, sites=4, manual="/usr/share/doc/postgresql-doc-15/html", scrapy=1)
    files = sorted(Path(given.manual).glob("*.html"))
    check(files, f"no manual in {given.manual}; install Debian's postgresql-doc-15 or give --manual")
    addresses = [f"127.0.0.{number + 1}" for number in range(given.sites)]
    with bench() as (postgres, folder), Host(addresses) as host:
        host.keeps_log = False
        for file in files:
            host.put(f"/{file.name}", file.read_bytes(), "text/html; charset=utf-8")
        host.intercept = lambda request: own_copy(host, request)
        seeds = [f"http://{address}:{host.port}/index.html" for address in addresses]
        output, pages = folder / "pages.jsonl", len(files) * given.sites

        def check_output():
            urls = []
            with output.open("rb") as lines:
                for line in map(orjson.loads, lines):
                    urls.append(line["url"])
                    served = host.files[f"/{urls[-1].rpartition('/')[2]}"].body
                    check(line["body"].encode().rpartition(MARK)[0] == served, urls[-1])
            check(len(set(urls)) == pages, f"{len(set(urls))} pages were written, not {pages}")

        ours, theirs, recrawls, costs = [], [], [], []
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
            stored = postgres.sql(BLOBS)
            recrawls.append(timed(*CRAWLERD, "crawl", *seeds, *options, DATABASE_URL=postgres.dsn).seconds)
            check_output()
            check(postgres.sql(BLOBS) == stored, "a recrawl stored bodies again")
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
    shares = [again / first for first, again in zip(seconds, recrawls, strict=True)]
    print(f"  a recrawl, which stores no body: {spread(shares, ' x')} the time")
    print(f"  largest process: {spread([run.peak_mb for run in ours], ' MB', 0)}")
    report_costs(costs, "page")


if __name__ == "__main__":
    main()
