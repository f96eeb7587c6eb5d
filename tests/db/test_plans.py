"""Statements stay cheap when the tables are large and Postgres's statistics still say that they are empty.

That is the state after every first sync, swap or large crawl, until autovacuum next analyses the tables.
"""

import sys
import threading
from collections import Counter
from functools import cache

import psycopg
import pytest

from crawlerd.catalog import chores, jobs
from crawlerd.catalog.admin import browse, config_agreement, publishers, repairs, status
from crawlerd.catalog.poll import triggers
from crawlerd.catalog.selection import Selection
from crawlerd.config.load import load
from crawlerd.db import queue
from crawlerd.db.database import Database, Dsn, Session
from crawlerd.db.paging import Window
from crawlerd.db.queue import DONE, Leaser, Priority
from crawlerd.metrics import Metrics
from crawlerd.sandbox.network import NETWORK
from crawlerd.site.postgres import captures, datasets, results, store
from crawlerd.site.postgres.results import Pager, ResultFilter
from crawlerd.workers.worker import Worker
from tests.support import goods, wait_for

ROWS = 3000
EXPLAIN = "EXPLAIN (ANALYZE, BUFFERS, TIMING OFF, FORMAT JSON) "
FILL = f"""
INSERT INTO crawlerd.network (id) VALUES ('net');
INSERT INTO crawlerd.catalog_index (id, url, owner, node_id, next_poll_at, polled_at)
SELECT md5('index' || n)::uuid, n, n, n, now(), now() FROM generate_series(0, 999) AS n;
INSERT INTO crawlerd.lister SELECT id, 'net', node_id FROM crawlerd.catalog_index;
INSERT INTO crawlerd.catalog (id, node_id, catalog_id, index_id, entry_version, state, error, error_code)
SELECT md5(n::text)::uuid, mod(n, 1000), n, md5('index' || mod(n, 1000))::uuid, 1, 'live', 'timeout: slow', 'timeout'
FROM generate_series(1, {ROWS}) AS n;
INSERT INTO crawlerd.listing SELECT id, index_id, 'gap: no', 'gap' FROM crawlerd.catalog;
INSERT INTO crawlerd.claim SELECT catalog_id, id, node_id, true FROM crawlerd.catalog;
INSERT INTO crawlerd.delivery (id, target, catalog, state, acked, acked_at)
SELECT id, 1, catalog, 'delivered', '{{}}', now() FROM crawlerd.claim;
INSERT INTO crawlerd.audit SELECT id, 1, acked_at, 1, now(), 'lost', '', 1, 'lost: gone' FROM crawlerd.delivery;
INSERT INTO crawlerd.footprint (id, push, node_id) SELECT id, catalog, node_id FROM crawlerd.claim;
INSERT INTO crawlerd.journal (node_id, catalog_id, kind, outcome, shown)
SELECT node_id, catalog_id, 'push', 'pushed', 'live' FROM crawlerd.catalog;
INSERT INTO crawlerd.job (kind, key, owner, due_at) SELECT 'sync', id::text, node_id, now() FROM crawlerd.catalog;
INSERT INTO crawlerd.job (kind, key, owner, due_at, state, parked_at)
SELECT 'recheck', id::text, node_id, now(), 'parked', now() FROM crawlerd.catalog;
INSERT INTO crawlerd.dataset (name) VALUES ('docs');
INSERT INTO crawlerd.crawl_run (id, kind, state, first_seed, seeds, tally, dataset, shape)
VALUES ('run', 'crawl', 'finished', '', 1, '{{}}', 'docs', gen_random_uuid());
INSERT INTO crawlerd.capture (run_id, key, id, url, content_hash, size, fetched_at, fields)
SELECT 'run', id, id, catalog_id, '', 0, now(), '{{}}' FROM crawlerd.catalog;
INSERT INTO crawlerd.result
SELECT 'run', url::bigint, key, 'page', url, url, id, 0, '', '', 0, 'fetched', 'new', 0, false FROM crawlerd.capture;
INSERT INTO crawlerd.dataset_page SELECT 'docs', id, url, key, '{{}}', 'page', run_id, key FROM crawlerd.capture;
INSERT INTO crawlerd.document SELECT id, url, '', now(), run_id, key FROM crawlerd.capture;
INSERT INTO crawlerd.trigger_run (id, networks, networks_hash, unlisted, started_at)
VALUES (gen_random_uuid(), '{{net}}', gen_random_uuid(), '{{}}', now() - interval '1 minute');
"""
EVERYTHING = Selection()


@pytest.fixture
def costs(monkeypatch):
    """Explains each statement before it runs. Gives the most buffers and rows that each one visited, by its name."""
    found, plain_rows = Counter(), Session.rows

    def measuring(run):
        def measured(session, *arguments):
            statement, parameters = [*(each for each in arguments if not isinstance(each, type)), None][:2]
            if not statement.startswith("LISTEN") and "advisory" not in statement:
                with session.transaction(force_rollback=True):
                    [([explained],)] = plain_rows(session, EXPLAIN + statement, parameters)
                plan, name = explained["Plan"], name_of(statement)
                found[name] = max(
                    found[name], plan["Shared Hit Blocks"] + plan["Shared Read Blocks"] + rows_visited(plan)
                )
            return run(session, *arguments)

        return measured

    monkeypatch.setattr(Session, "rows", measuring(Session.rows))
    monkeypatch.setattr(Session, "records", measuring(Session.records))
    return found


@cache
def name_of(statement):
    modules = [
        each
        for name, each in list(sys.modules.items())
        if name.startswith("crawlerd.") and hasattr(each, "SQL")
    ]
    names = (
        f"{each.__name__}.{name}"
        for each in modules
        for name, text in each.SQL.by_name.items()
        if text == statement
    )
    return next(names, statement[:80])


def above(costs, limit):
    return ", ".join(f"{name}: {cost}" for name, cost in costs.items() if cost > limit)


def rows_visited(plan):
    """A join over rows in memory reads no buffers, so its rows count too."""
    rows = (
        plan["Actual Rows"]
        + plan.get("Rows Removed by Filter", 0)
        + plan.get("Rows Removed by Join Filter", 0)
    )
    return rows * plan["Actual Loops"] + sum(map(rows_visited, plan.get("Plans", ())))


def analyse_when_empty(db):
    """Tables that drain in normal use keep their pages, so Postgres learns that their pages hold no rows."""
    with db.transaction(force_rollback=True):
        db.execute(FILL)
    db.execute("VACUUM (ANALYZE, TRUNCATE false) crawlerd.job, crawlerd.capture, crawlerd.trigger_run")
    others = "relnamespace = 'crawlerd'::regnamespace AND relkind = 'r' AND reltuples < 0"
    for (name,) in db.execute(f"SELECT relname FROM pg_class WHERE {others}").fetchall():
        db.execute(f"VACUUM ANALYZE crawlerd.{name}")


@pytest.fixture(params=["never analysed", "analysed when empty"])
def filled(request, dsn):
    with psycopg.connect(dsn, autocommit=True) as db:
        for (name,) in db.execute("SELECT tablename FROM pg_tables WHERE schemaname = 'crawlerd'").fetchall():
            db.execute(f"ALTER TABLE crawlerd.{name} SET (autovacuum_enabled = off)")
        if request.param == "analysed when empty":
            analyse_when_empty(db)
        db.execute(FILL)
    return dsn


def a_fetchers_round(db):
    leases = Leaser(db, "sync", Priority.FRESH, "me", 60).take(32, {})
    queue.renew(db, "me", leases, 60)
    queue.hold(db, leases)
    queue.forgive(db, "sync", [each.key for each in leases])
    queue.settle(db, [(each, DONE) for each in leases[::2]])
    assert queue.free(db, "me", died=False) == 16


def test_a_fetcher_reads_only_the_rows_of_its_own_jobs(filled, world, costs):
    a_fetchers_round(world.database)
    assert above(costs, ROWS) == ""


@pytest.mark.parametrize("is_analysed", [False, True])
def test_a_lease_steps_past_one_owners_many_jobs(database, is_analysed):
    with psycopg.connect(database.dsn.main, autocommit=True) as db:
        db.execute("ALTER TABLE crawlerd.job SET (autovacuum_enabled = off)")
        db.execute(
            "INSERT INTO crawlerd.job (kind, key, owner, due_at)"
            " SELECT 'sync', n, CASE WHEN n <= 60000 THEN 'hog' ELSE n::text END,"
            " now() - interval '1 day' + n * interval '1ms' FROM generate_series(1, 60020) AS n"
        )
        if is_analysed:
            db.execute("ANALYZE crawlerd.job")
    with Database(database.dsn, keyed=True) as keyed, keyed.direct() as session:
        counting = CountingReads(session)
        leaser = Leaser(counting, "sync", Priority.FRESH, "me", 60)
        assert [len(leaser.take(16, {"=hog": 0})) for _ in range(2)] == [0, 16]
        assert counting.most < ROWS


class CountingReads:
    """Counts the index entries that a statement reads under its cached plan, which EXPLAIN would not use."""

    READ = """SELECT sum(pg_stat_get_xact_tuples_returned(indexrelid))
              FROM pg_index WHERE indrelid = 'crawlerd.job'::regclass"""

    def __init__(self, session):
        self._session, self.most = session, 0

    def records(self, *arguments):
        with self._session.transaction():
            [(before,)] = self._session.rows(self.READ)
            rows = self._session.records(*arguments)
            self.most = max(self.most, self._session.rows(self.READ)[0][0] - before)
        return rows


def test_reading_a_few_pages_of_a_run_reads_only_those(filled, world, costs):
    db = world.database
    last = [result for result, _ in Pager(db, ResultFilter("run"), bodies=True, after=ROWS - 20)]
    ids = [each.document_id for each in last]
    assert len(datasets.read_captures(db, "docs", ids)) == len(store.read_captures(db, ids)) == 20
    assert results.of_document(db, "run", ids[-1]) == last[-1]
    assert results.of_url(db, "run", "https://absent.example/") is None
    db.transact(lambda session: captures.release(session, [("run", each.key) for each in last]))
    assert above(costs, ROWS // 2) == ""


def test_a_sync_reads_only_the_rows_of_its_own_catalogs(filled, world, mill, costs):
    settings, since = load(str(world.config()), {})[0], queue.now(world.database)
    world.database.transact(lambda db: config_agreement.apply(db, settings))
    with psycopg.connect(filled) as db:
        db.execute("UPDATE crawlerd.job SET state = 'abandoned'")
    kinds = jobs.job_kinds(settings, world.database, Metrics(), one_pass=True)
    fetcher = Worker(settings, world.database, kinds, "me", since)
    (loop := threading.Thread(target=fetcher.run, args=(lambda: None,))).start()
    try:
        for price in (1, 2, 3):
            if price == 2:  # A network's first listing reads every catalog, once.
                costs.clear()
            contents = [goods(f"mill.example/{number}", price=price) for number in range(price * 2)]
            for content in contents:
                mill.publish(content)
            world.database.transact(lambda db: triggers.request(db, [NETWORK], has_key=True))
            wait_for(lambda contents=contents: all(map(world.holds, contents)))
    finally:
        fetcher.stop(10)
        loop.join()
    assert "crawlerd.catalog.sync.load.load" in costs
    assert above(costs, ROWS) == ""


def test_no_statement_reads_a_table_once_for_each_row(filled, costs):
    with Database(Dsn(filled)).direct() as db:
        a_fetchers_round(db)
        triggers.close_finished(db)
        status.for_operator(db, EVERYTHING)
        status.failures(db)
        status.refused_entries(db)
        status.failure_counts(db)
        status.indexes(db)
        publishers.matching(db, "", Window(50))
        browse.catalogs(db, browse.CatalogFilter(state="failing"), Window(50))
        queue.sweep(db, 0, 5, 2000)
        repairs.resync(db, EVERYTHING)
        repairs.retry(db, EVERYTHING)
        chores.prune_indexes(db)
    assert above(costs, 150 * ROWS) == ""
