"""The PostgreSQL manual on several sites, stored in Postgres and written out, beside wget2 and Scrapy."""

import shutil
import sys

import orjson

from benchmarks.harness import arguments, bench, check, report, report_costs, spread, timed
from benchmarks.manual import AT_FULL_SPEED, MANUAL, MARK, served_manual
from benchmarks.versions import compared_with

CAPTURES = "SELECT count(*) FROM crawlerd.capture JOIN crawlerd.blob ON hash = blob"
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
    given = arguments(__doc__, sites=4, manual=MANUAL, scrapy=1, wget2=1, against="")
    with (
        compared_with(given.against) as versions,
        bench() as (postgres, folder),
        served_manual(given.manual, given.sites) as (host, seeds),
    ):
        output, pages = folder / "pages.jsonl", len(host.files) * given.sites

        def check_output():
            urls = []
            with output.open("rb") as lines:
                for line in map(orjson.loads, lines):
                    urls.append(line["url"])
                    served = host.files[f"/{urls[-1].rpartition('/')[2]}"].body
                    check(line["body"].encode().rpartition(MARK)[0] == served, urls[-1])
            check(len(set(urls)) == pages, f"{len(set(urls))} pages were written, not {pages}")

        def crawl_twice(version):
            command = ["crawl", *seeds, *AT_FULL_SPEED, "--max-pages", -1, "--output", output]
            postgres.reset()
            with postgres.metered(version.postgres_costs["crawl"], pages):
                version.run("crawl", *command, DATABASE_URL=postgres.dsn)
            check_output()
            check(postgres.sql(CAPTURES) == [(pages,)], "not all pages were stored")
            stored = postgres.sql(BLOBS)
            version.run("recrawl", *command, DATABASE_URL=postgres.dsn)
            check_output()
            check(postgres.sql(BLOBS) == stored, "a recrawl stored bodies again")

        scrapy, wget2 = [], []
        for order in versions.rounds(given.repeat):
            for version in order:
                crawl_twice(version)
            if given.wget2:
                wget2.append(time_wget2(folder / "wget2", seeds, pages))
            if given.scrapy:
                scrapy.append(timed(sys.executable, "-m", "benchmarks.scrapy_spider", output, *seeds).seconds)
                check_output()
        show(versions.today, pages, wget2, scrapy)


def show(today, pages, wget2, scrapy):
    ours, seconds = today.timings["crawl"], today.seconds["crawl"]
    print(f"{pages} pages: {spread([pages / each for each in seconds], ' a second', 0)}")
    if wget2:
        report("wget2", wget2, "crawlerd", seconds, "at least 0.65")
    if scrapy:
        report("Scrapy", scrapy, "crawlerd", seconds, "at least 7")
    print(f"  {spread([each * 1000 / pages for each in seconds], ' ms')} for each page")
    print(
        f"  crawlerd's CPU: {spread([run.cpu_seconds * 1000 / pages for run in ours], ' ms')} for each page"
    )
    shares = [again / first for first, again in zip(seconds, today.seconds["recrawl"], strict=True)]
    print(f"  a recrawl, which stores no body: {spread(shares, ' x')} the time")
    print(f"  largest process: {spread([run.peak_mb for run in ours], ' MB', 0)}")
    report_costs(today.postgres_costs["crawl"], "page")


if __name__ == "__main__":
    main()
