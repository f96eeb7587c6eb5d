import threading
from typing import NamedTuple

import pytest

from crawlerd.config.settings import Settings
from crawlerd.metrics import Metrics
from crawlerd.site import Config, Crawler, CrawlOptions, MemoryStore, Result
from crawlerd.site.durable import job, runs
from crawlerd.site.plan import Plan
from crawlerd.site.postgres import PostgresStore
from crawlerd.workers.fetcher import Fetcher
from tests.support import wait_for


class Crawled(NamedTuple):
    result: Result
    documents: dict
    """By path."""

    @property
    def counts(self):
        names = ("fetched", "not_modified", "filtered", "skipped", "failed")
        return {name: count for name in names if (count := getattr(self.result, name))}


@pytest.fixture(params=["memory", "durable"])
def crawl(request, host):
    """Runs a crawl on either engine. Seeds may be paths on the test host."""
    database = request.getfixturevalue("database") if request.param == "durable" else None

    def run(*seeds, config=None, **options):
        config = Config(**{"per_host_delay": 0, "private_hosts": ["127.0.0.0/8"], **(config or {})})
        absolute = {"seeds": seeds, "sitemaps": options.pop("sitemaps", ())}
        absolute = {
            k: [host.url + u if u.startswith("/") else u for u in urls] for k, urls in absolute.items()
        }
        options = CrawlOptions(**absolute, **options)
        if database:
            plan = Plan(options, config)
            database.transact(lambda db: runs.start(db, plan))
            ended = wait_for(
                lambda: (found := runs.read(database, plan.run_id)).state == "finished" and found, 90
            )
            result = ended.result(runs.errors(database, ended))
            documents = [each for _, each in runs.documents(database, plan.run_id, 0, 10_000, bodies=True)]
        else:
            documents = list(crawling := Crawler(config, store=run.store).crawl(options))
            result = crawling.result
        return Crawled(result, {"/" + each.url.split("/", 3)[3]: each for each in documents})

    run.store = PostgresStore(database) if database else MemoryStore()
    if not database:
        yield run
        return
    fetcher = Fetcher(Settings(), database, job.job_kinds(Settings(), database, Metrics()), "test")
    (loop := threading.Thread(target=fetcher.run, args=(lambda: None,), daemon=True)).start()
    yield run
    host.close()
    fetcher.stop(5)
    loop.join()
