"""Chores work in bounded batches, and one that fails holds up no other."""

import threading
from collections import Counter
from types import SimpleNamespace
from unittest import mock

import pytest

from crawlerd import readiness
from crawlerd.catalog import chores, feedback
from crawlerd.config.settings import Settings
from crawlerd.db import leadership
from crawlerd.db.database import Database, Dsn
from crawlerd.db.leadership import PRUNE_BATCH, Chore, Member
from crawlerd.workers.leader import Leader
from tests import unusable_database
from tests.support import wait_for

INDEXES = """
INSERT INTO crawlerd.catalog_index (id, url, owner, node_id, next_poll_at, polled_at, unreadable_since)
SELECT md5(n::text)::uuid, n, n, n, now(), now() - interval '1 day', now() - interval '1 day'
FROM generate_series(0, 3) AS n"""
CATALOGS = """
INSERT INTO crawlerd.catalog (id, node_id, catalog_id, index_id)
SELECT gen_random_uuid(), mod(n, 4), n, md5(mod(n, 4)::text)::uuid FROM generate_series(1, 4000) AS n;
INSERT INTO crawlerd.listing SELECT id, index_id FROM crawlerd.catalog"""


@pytest.fixture
def session(dsn):
    with Database(Dsn(dsn)).direct() as session:
        yield session


@pytest.fixture
def crowded(session):
    """Four indexes of a thousand catalogs each."""
    session.execute(INDEXES)
    session.execute(CATALOGS)
    return session


def batches(session, name, counted, **settings):
    """Runs a chore to its end, and returns by how much each batch changed the count of some rows."""
    [chore] = [each for each in chores.housekeeping(Settings(**settings)) if each.name == name]
    changes, has_more = [], True
    while has_more:
        [(before,)] = session.rows(f"SELECT count(*) FROM {counted}")
        has_more = leadership.run_if_due(session, chore)
        [(after,)] = session.rows(f"SELECT count(*) FROM {counted}")
        changes.append(abs(after - before))
        assert len(changes) < 20
    return [change for change in changes if change]


def test_absent_masters_are_told_in_batches(crowded):
    crowded.execute(
        "UPDATE crawlerd.catalog SET state = 'live', masters = ARRAY(SELECT 'm' || generate_series(1, 100))"
    )
    assert batches(crowded, "catalog.masters", "crawlerd.feedback") == [1000] * 4


def test_parked_jobs_are_swept_in_batches(session):
    session.execute(
        "INSERT INTO crawlerd.job (kind, key, owner, state, due_at, parked_at)"
        " SELECT 'sync', n, 'owner', 'parked', now(), now() - interval '1s' FROM generate_series(1, 2001) AS n"
    )
    assert batches(session, "catalog.sweep", "crawlerd.job WHERE state = 'parked'") == [PRUNE_BATCH, 1]


def test_stale_indexes_are_batched_by_their_catalogs(crowded):
    crowded.execute(
        "UPDATE crawlerd.catalog SET entry = '{}', entry_hash = id, entry_version = 1, key_id = 'k'"
    )
    assert batches(crowded, "catalog.stale", "crawlerd.job", max_stale_seconds=1) == [PRUNE_BATCH] * 2


def test_forgotten_indexes_are_batched_by_their_catalogs(crowded):
    assert batches(crowded, "catalog.prune_indexes", "crawlerd.catalog") == [PRUNE_BATCH] * 2


def test_old_and_surplus_feedback_goes_in_batches(session):
    session.execute(
        "INSERT INTO crawlerd.feedback (id, node_id, catalog_id, code, message, url, expected, found, last_at)"
        " SELECT gen_random_uuid(), node, n, '', '', '', '', '', now() - age"
        " FROM (VALUES ('loud', 7500, interval '0'), ('old', 10, '30 days'), ('quiet', 10, '0'))"
        " AS each (node, count, age), generate_series(1, count) AS n"
    )
    assert batches(session, "catalog.prune_feedback", "crawlerd.feedback") == [PRUNE_BATCH, 510]
    left = session.rows("SELECT node_id, count(*) FROM crawlerd.feedback GROUP BY 1")
    assert dict(left) == {"loud": feedback.KEPT_PER_NODE, "quiet": 10}


def test_a_leader_goes_on_past_chores_that_fail_hang_or_wait(dsn, caplog, monkeypatch):
    monkeypatch.setattr(readiness, "report", reported := mock.Mock())
    runs, stop = Counter(), threading.Event()

    def chore(name, statement):
        def run(db):
            runs[name] += 1
            db.rows(statement)

        return Chore(name, 0, run)

    duty = [
        chore("buggy", "SELECT 1 / 0"),
        chore("slow", "SELECT pg_sleep(60)"),
        chore("blocked", "SELECT FROM crawlerd.robots"),
        chore("sound", "SELECT 1"),
    ]
    member, metrics = Member("me", 1, None), SimpleNamespace(leader=mock.Mock())
    leader = Leader(Database(Dsn(dsn), patience=1), {"web": duty}, member, [], metrics)
    with unusable_database.locked(dsn, "robots"):
        (loop := threading.Thread(target=leader.run, args=(stop, lambda: None), daemon=True)).start()
        try:
            wait_for(lambda: runs["sound"] >= 3)
        finally:
            stop.set()
            loop.join()
    assert all(f"the chore {name} failed" in caplog.text for name in ("buggy", "slow", "blocked"))
    assert reported.called


def test_a_command_goes_on_past_a_chore_that_the_database_refuses(session):
    done = []
    full = Chore("full", 0, lambda db: db.rows("DO $$ BEGIN RAISE disk_full; END $$"))
    leadership.run_to_end(session, [full, Chore("sound", 0, done.append)])
    assert done
