import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from crawlerd import site
from crawlerd.site import Config, Crawler, CrawlOptions, crawl
from crawlerd.site.durable import runs
from crawlerd.site.postgres import PostgresFrontier, PostgresStore
from tests.support import gaps, page, pages_requested, wait_for

QUICK = Config(allow_private_hosts=True, per_host_delay=0)


@pytest.fixture
def seed(host):
    return page(host, "/", *(page(host, f"/{number}") for number in range(60)))


def crawl_threads():
    return [thread for thread in threading.enumerate() if thread.name.startswith("crawl")]


def test_importing_it_pulls_in_nothing_heavy_and_changes_nothing_global(seed):
    program = f"""
import logging, signal, sys
before = [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)]
from crawlerd.site import Config, crawl
print(len(list(crawl("{seed}", max_pages=3, config=Config(allow_private_hosts=True, per_host_delay=0)))))
print(sorted({{"psycopg", "falcon", "gunicorn", "prometheus_client", "click"}} & sys.modules.keys()))
print(logging.root.handlers, before == [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)])
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "3\n[]\n[] True\n"


def test_a_slow_consumer_pauses_it_and_break_stops_it(host, seed):
    run = crawl(seed, config=QUICK)
    for taken, _ in enumerate(run, 1):
        assert len(pages_requested(host)) <= taken + 2 * QUICK.concurrency
        if taken == 5:
            break
    assert (run.result.stopped_by, run.result.fetched, crawl_threads()) == ("cancelled", 5, [])


def test_cancelling_from_another_thread_breaks_off_a_hanging_request(host):
    host.routes["/"] = host.hang
    run = crawl(host.url, config=Config(allow_private_hosts=True, fetch_timeout=1000))
    with ThreadPoolExecutor() as threads:
        documents = threads.submit(list, run)
        wait_for(lambda: pages_requested(host))
        run.cancel()
        assert (documents.result(), run.result.stopped_by) == ([], "cancelled")


def test_runs_of_one_crawler_are_polite_together(host, seed):
    crawler = Crawler(Config(allow_private_hosts=True, per_host_delay=0.05, max_pages=5))
    with ThreadPoolExecutor() as threads:
        results = list(threads.map(crawler.run, [CrawlOptions(seeds=[seed])] * 3))
    assert [each.fetched + each.not_modified for each in results] == [5] * 3
    assert min(gaps(host)) >= 0.05
    assert [document.url for document in crawler.store][:2] == [seed, f"{seed}0"]


def test_callbacks_filters_and_replaceable_parts(host, seed):
    class FirstThree:
        def extract(self, html, url):
            return [site.Link(f"{host.url}/{name}") for name in ("0", "1", "absent")]

    class Counts(site.CrawlMetrics):
        def request(self, outcome, seconds):
            requests.append(outcome)

    requests, failures = [], []
    config = Config(
        allow_private_hosts=True, per_host_delay=0, link_filter=lambda url: url[-1] != "1", keep_body=False
    )
    fetcher = site.Fetcher(config, link_extractor=FirstThree(), metrics=Counts(), client=config.http_client())
    options = CrawlOptions(seeds=[seed], on_failure=failures.append)
    assert [(each.url, each.body) for each in Crawler(fetcher=fetcher).crawl(options)] == [
        (seed, None),
        (f"{seed}0", None),
    ]
    assert (sorted(requests), [each.status for each in failures]) == (["gone", "ok", "ok", "robots"], [404])
    assert fetcher.robots(seed).allows("any", "/")


def test_a_replaced_fetcher_and_a_failing_frontier():
    class Canned:
        def fetch(self, request):
            links = [site.Link(request.url + "x")]
            return site.FetchResult(
                site.Document(url=request.url, status=200, links=links), site.Outcome.FETCHED
            )

    frontier = site.MemoryFrontier()
    options = CrawlOptions(seeds=["https://a.example/"], on_document=lambda document: frontier.close())
    with pytest.raises(site.CrawlError) as caught:
        Crawler(fetcher=Canned(), frontier=frontier).run(options)
    assert (caught.value.result.stopped_by, caught.value.result.fetched) == ("frontier_error", 1)
    with pytest.raises(site.CrawlError, match="seed_error"):
        Crawler(frontier=frontier).run(options)
    with pytest.raises(site.ConfigError, match="at least one of seeds or sitemaps"):
        crawl()


def test_the_fetcher_alone(host, seed):
    with site.Fetcher(QUICK) as fetcher:
        first = fetcher.fetch(seed)
        assert fetcher.fetch(site.FetchRequest(seed, etag=first.document.etag)).outcome == "not_modified"
        assert fetcher.fetch("mailto:a@b").outcome == "failed"
    assert host.log[1].headers.items() >= {"accept-language": "en", "cache-control": "no-cache"}.items()


def test_the_crawler_over_postgres(database, dsn, seed):
    with PostgresStore(dsn) as store, PostgresFrontier(dsn) as frontier:
        crawler = Crawler(QUICK, store=store, frontier=frontier)
        first, second = (crawler.run(CrawlOptions(seeds=[seed])) for _ in range(2))
    assert (first.fetched, second.not_modified, first.links_seen) == (61, 61, 60)
    assert runs.read(database, first.run_id).result().fetched == 61
