import random
from concurrent.futures import ThreadPoolExecutor

import pytest

from crawlerd.db import migrate, queue
from crawlerd.db.database import Database, Dsn
from crawlerd.db.queue import DONE, Job, LeaseLost, Leaser, Priority, Verdict
from crawlerd.site.postgres.group_commit import Batched

URGENT, FRESH, BULK = Priority
WIDE = {"=o": 1000}


def take(database, limit=1000, rooms=WIDE, holder="me", priority=FRESH):
    return Leaser(database, "k", priority, holder, 60).take(limit, rooms)


def rows(database):
    return {row.key: row for row in database.rows("SELECT * FROM crawlerd.job")}


def expire(database):
    database.rows("UPDATE crawlerd.job SET leased_until = now() - interval '1s' WHERE token IS NOT NULL")
    return queue.free(database, died=True)


def test_no_job_is_leased_twice(database):
    queue.enqueue(database, "k", [Job(str(n), "o") for n in range(400)], FRESH)

    def drain(holder):
        keys = []
        while leases := take(database, 7, holder=holder):
            keys += [lease.key for lease in leases]
        return keys

    with ThreadPoolExecutor(4) as threads:
        keys = [key for found in threads.map(drain, "abcd") for key in found]
    assert sorted(map(int, keys)) == list(range(400))


def test_a_stale_token_changes_nothing(database):
    queue.enqueue(database, "k", [Job("a", "o")], FRESH)
    [stale] = take(database)
    assert expire(database) == 1
    [fresh] = take(database)
    assert (fresh.deaths, fresh.interrupted, fresh.attempts) == (1, True, 0)
    assert queue.hold(database, [stale]) == queue.settle(database, [(stale, DONE)]) == set()
    assert queue.settle(database, [(fresh, DONE)]) == {fresh.token}
    assert rows(database) == {}


def test_only_a_renewal_that_reached_the_row_extends_a_lease(database):
    queue.enqueue(database, "k", [Job("a", "o"), Job("b", "o")], FRESH)
    kept, lost = take(database)
    kept.safe_until = lost.safe_until = 0
    queue.free(database, "me", [kept], died=False)
    queue.renew(database, "me", [kept, lost], 60)
    kept.check()
    with pytest.raises(LeaseLost):
        lost.check()


def test_one_owner_cannot_hide_another_behind_its_backlog(database):
    queue.enqueue(database, "k", [Job(f"hog{n}", "hog") for n in range(500)], FRESH)
    queue.enqueue(database, "k", [Job("small", "other")], FRESH)
    leaser = Leaser(database, "k", FRESH, "me", 60)
    assert len(leaser.take(10, {"=hog": 2})) == 2
    assert leaser.next_due == 0
    assert [lease.key for lease in leaser.take(8, {"=hog": 0})] == ["small"]
    assert leaser.take(7, {"=hog": 0}) == []
    assert leaser.next_due is None


def test_suspects_run_one_at_a_time(database):
    queue.enqueue(database, "k", [Job(key, "o") for key in "abc"], FRESH)
    for _ in range(2):
        assert len(take(database)) == expire(database) == 3
    [suspect] = take(database)
    assert suspect.lane == queue.SUSPECTS
    queue.settle(database, [(suspect, Verdict("later"))])
    assert rows(database)[suspect.key].deaths == 0


def test_stalled_owners_share_a_few_threads(database):
    queue.enqueue(database, "k", [Job(f"{owner}{n}", owner) for owner in "abcdo" for n in range(3)], FRESH)
    leases = Leaser(database, "k", FRESH, "me", 60).take(
        50, {f"={owner}": queue.STALLED for owner in "abcd"} | WIDE, 2
    )
    assert len([lease for lease in leases if lease.lane == "=o"]) == 3
    assert len(leases) == len({lease.lane for lease in leases}) + 2 == 5


@pytest.mark.parametrize("seed", range(4))
def test_the_queue_agrees_with_a_model(database, seed):
    chance, model, leases = random.Random(seed), {}, {}
    for _ in range(150):
        key, action = (
            chance.choice("abcd"),
            chance.choice(["enqueue", "take", "take", "settle", "settle", "expire", "sweep"]),
        )
        if action == "enqueue":
            priority = chance.choice(list(Priority))
            queue.enqueue(database, "k", [Job(key, "o")], priority, rearm=True)
            if key in model and model[key]["state"] == "queued":
                priority = min(priority, model[key]["priority"])
            model[key] = {"state": "queued", "parks": 0, "again": key in leases, "priority": priority}
        elif action == "take":
            priority = chance.choice(list(Priority))
            found = take(database, rooms=WIDE | {queue.SUSPECTS: 9}, priority=priority)
            taken = {lease.key: lease for lease in found}
            due = {k for k, job in model.items() if (job["state"], job["priority"]) == ("queued", priority)}
            assert taken.keys() == due - leases.keys()
            leases |= taken
        elif action == "settle" and key in leases:
            fate, job = chance.choice(["done", "retry", "park", "later"]), model[key]
            assert queue.settle(database, [(leases.pop(key), Verdict(fate))])
            if job["again"]:
                job["again"] = False
            elif fate == "done":
                del model[key]
            elif fate == "park":
                job.update(state="parked", parks=job["parks"] + 1)
        elif action == "expire":
            assert expire(database) == len(leases)
            leases = {}
            model = {k: job | {"again": False} for k, job in model.items()}
        elif action == "sweep":
            queue.sweep(database, 0, 2)
            for job in model.values():
                if job["state"] == "parked":
                    job["state"] = "abandoned" if job["parks"] >= 2 else "queued"
                    job["priority"] = BULK
        assert {k: (r.state, r.park_count, r.priority) for k, r in rows(database).items()} == {
            k: (job["state"], job["parks"], job["priority"]) for k, job in model.items()
        }


def test_a_bad_item_fails_alone_in_its_batch():
    invert = Batched(lambda numbers: [1 / each for each in numbers])
    with ThreadPoolExecutor(16) as threads:
        futures = [threads.submit(invert, number % 10) for number in range(300)]
    assert [f.exception() is None and f.result() for f in futures] == [
        n % 10 and 1 / (n % 10) for n in range(300)
    ]


def test_nodes_that_start_together_migrate_once(empty_dsn):
    with ThreadPoolExecutor(6) as threads:
        applied = list(threads.map(lambda _: migrate.migrate(Database(Dsn(empty_dsn))), range(6)))
    assert sorted(applied) == [[]] * 5 + [[each.name for each in migrate.shipped()]]


def test_a_node_refuses_a_schema_that_it_is_too_old_for(database):
    assert migrate.migrate(database) == []
    database.rows("INSERT INTO crawlerd.migration VALUES (9999, true, '9.1')")
    with pytest.raises(migrate.SchemaError, match=r"written by crawlerd 9\.1.*Upgrade this node"):
        migrate.migrate(database)
