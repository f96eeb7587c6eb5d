"""The PostgreSQL manual on several sites, stored in Postgres and written out, beside wget2 and Scrapy."""

import shutil
import sys

import orjson

from benchmarks.harness import CRAWLERD, arguments, bench, check, report, report_costs, spread, timed
from benchmarks.manual import AT_FULL_SPEED, MANUAL, MARK, served_manual

BLOBS = "SELECT count(*), pg_relation_size(max(reltoastrelid)) FROM crawlerd.blob, pg_class WHERE relname = 'blob'"


def time_wget2(folder, seeds, pages):
    check(shutil.which("wget2"), "install wget2, or give --wget2 0")
    # wget2 ends with status 8 because the manual's style sheet and figures are not served.
    command = ["wget2", "--quiet", "--recursive", "--level=0", "--max-threads=8", "--no-proxy"]
    timing = timed(*command, f"--directory-prefix={folder}", *seeds, statuses=(0, 8))
    saved = len(list(folder.rglob("*.html")))
    check(saved == pages, f"wget2 saved {saved} pages, not {pages}")
    shutil.rmtree(folder)
    return timing.seconds


def main():
    given = arguments(__doc__, sites=4, manual=MANUAL, scrapy=1, wget2=1)
    with bench() as (postgres, folder), served_manual(given.manual, given.sites) as (host, seeds):
        output, pages = folder / "pages.jsonl", len(host.files) * given.sites

        def check_output():
            urls = []
            with output.open("rb") as lines:
                for line in map(orjson.loads, lines):
                    urls.append(line["url"])
                    served = host.files[f"/{urls[-1].rpartition('/')[2]}"].body
                    check(line["body"].encode().rpartition(MARK)[0] == served, urls[-1])
            check(len(set(urls)) == pages, f"{len(set(urls))} pages were written, not {pages}")

        ours, scrapy, wget2, recrawls, costs = [], [], [], [], []
        for _ in range(given.repeat):
            postgres.reset()
            options = [*AT_FULL_SPEED, "--max-pages", -1, "--output", output]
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
            if given.wget2:
                wget2.append(time_wget2(folder / "wget2", seeds, pages))
            if given.scrapy:
                scrapy.append(timed(sys.executable, "-m", "benchmarks.scrapy_spider", output, *seeds).seconds)
                check_output()

    seconds = [run.seconds for run in ours]
    print(f"{pages} pages: {spread([pages / each for each in seconds], ' a second', 0)}")
    if wget2:
        report("wget2", wget2, "crawlerd", seconds, "at least 0.65")
    if scrapy:
        report("Scrapy", scrapy, "crawlerd", seconds, "at least 7")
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
