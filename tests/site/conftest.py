import threading
from contextlib import contextmanager
from dataclasses import replace
from typing import NamedTuple

import pytest

from crawlerd.config.settings import Settings
from crawlerd.db.database import Database, Dsn
from crawlerd.metrics import Metrics
from crawlerd.site import Config, Crawler, CrawlOptions, MemoryStore, Result
from crawlerd.site.durable import job, runs
from crawlerd.site.options.plan import Plan
from crawlerd.site.postgres import PostgresStore, links
from crawlerd.site.postgres.results import Pager, ResultFilter
from crawlerd.workers.worker import Worker
from tests.conftest import new_database
from tests.support import Daemon, wait_for


class Crawled(NamedTuple):
    result: Result
    documents: dict
    """By path."""

    @property
    def counts(self):
        names = ("fetched", "not_modified", "filtered", "skipped", "failed")
        return {name: count for name in names if (count := getattr(self.result, name))}


@contextmanager
def worker_thread(database, **settings):
    settings = Settings(**settings)
    fetcher = Worker(settings, database, job.job_kinds(settings, database, Metrics()), "test")
    (loop := threading.Thread(target=fetcher.run, args=(lambda: None,), daemon=True)).start()
    try:
        yield
    finally:
        fetcher.stop(5)
        loop.join()


def stored_documents(database, run_id):
    return [each for _, each in Pager(database, ResultFilter.documents(run_id), bodies=True)]


class Fleet:
    """A database with two worker processes. Tests share them, since they take a second to start."""

    def __init__(self, database):
        self.database = database
        self.daemon = self._start()

    def _start(self):
        settings = {"CRAWLERD_WORKERS": 2, "CRAWLERD_SHUTDOWN_GRACE_SECONDS": 1}
        return Daemon("--roles", "worker", DATABASE_URL=self.database.dsn.main, **settings)

    def forget_the_last_test(self):
        """A site's pause would reach into the next test. Processes remember it, so a long one needs new ones."""
        database = self.database
        database.rows("UPDATE crawlerd.crawl_run SET state = 'finished', credentials = NULL")
        wait_for(lambda: not database.rows("SELECT 1 FROM crawlerd.job WHERE token IS NOT NULL"))
        has_long_pause = database.rows("SELECT 1 FROM crawlerd.job WHERE (memo ->> 'hold')::float8 > 1")
        for table in ("job", "document", "robots", "dataset_page"):
            database.rows(f"DELETE FROM crawlerd.{table}")
        if has_long_pause:
            self.daemon.stop()
            self.daemon = self._start()


@pytest.fixture(scope="session")
def fleet(server_dsn, template):
    with new_database(server_dsn, template) as (_, dsn), Database(Dsn(dsn), size=4, keyed=True) as database:
        fleet = Fleet(database)
        yield fleet
        fleet.daemon.stop()


@pytest.fixture(params=["memory", "durable", "fleet"])
def engine(request, host):
    """The database that a crawl runs in, if any, and its delay. `fleet` is as in production: every request waits."""
    if request.param == "memory":
        yield None, 0
    elif request.param == "durable":
        database = request.getfixturevalue("database")
        with worker_thread(database):
            yield database, 0
            host.close()
    else:
        fleet = request.getfixturevalue("fleet")
        yield fleet.database, 0.06
        host.close()
        fleet.forget_the_last_test()


@pytest.fixture
def crawl(engine, host):
    """Runs a crawl on each engine. Seeds may be paths on the test host."""
    database, delay = engine

    def run(*seeds, config=None, **options):
        config = Config(**{"per_host_delay": delay, "private_hosts": ["127.0.0.0/8"], **(config or {})})
        absolute = {"seeds": seeds, "sitemaps": options.pop("sitemaps", ())}
        absolute = {
            k: [host.url + u if u.startswith("/") else u for u in urls] for k, urls in absolute.items()
        }
        options = CrawlOptions(**absolute, **options)
        if database:
            plan = Plan(options, config)
            database.transact(lambda db: runs.start(db, plan))
            ended = wait_for(
                lambda: (found := runs.poll(database, plan.run_id)).state == "finished" and found, 90
            )
            result = ended.result(runs.errors(database, ended))
            if options.check_links:
                result = replace(result, bad_links=links.bad_links(database, plan).links)
            documents = stored_documents(database, plan.run_id)
        else:
            documents = list(crawling := Crawler(config, store=run.store).crawl(options))
            result = crawling.result
        return Crawled(result, {"/" + each.url.split("/", 3)[3]: each for each in documents})

    run.store = PostgresStore(database) if database else MemoryStore()
    run.database = database
    return run
