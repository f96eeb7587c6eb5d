import json
import multiprocessing
import os
import signal
import sys
import threading
import zlib
from concurrent.futures import ThreadPoolExecutor

import pytest

from crawlerd import blobs
from crawlerd.blobs import Blobs, BodyStore, BucketUnavailable, Reference, expiry
from crawlerd.blobs import bucket as client
from crawlerd.cli import doctor
from crawlerd.config.load import load
from crawlerd.errors import ConfigError
from tests.bucket import SECRET, Bucket
from tests.support import Daemon, children_of, crawlerd, wait_for


@pytest.fixture
def bucket():
    with Bucket() as bucket:
        yield bucket


@pytest.fixture
def shelf(bucket):
    return BodyStore(bucket.location)


def commit(database, *stowed, holds=1):
    references = [Reference(each.hash, each, holds) for each in stowed]
    return database.transact(lambda db: blobs.refer(db, references))


def store(database, shelf, raw, holds=1):
    packed = shelf.prepare_blob(database, raw)
    assert commit(database, packed, holds=holds) == set()
    return packed.hash


def let_a_day_pass(database):
    database.rows("UPDATE crawlerd.blob SET keep_until = keep_until - interval '1 day'")
    database.rows("UPDATE crawlerd.loose_object SET delete_at = delete_at - interval '1 day'")


def expire_a_day_later(database):
    let_a_day_pass(database)
    with database.direct() as session:
        blobs.expire(session)


def count(database, table):
    return database.rows(f"SELECT count(*) FROM crawlerd.{table}")[0].count


def files(folder):
    return [path for path in folder.rglob("*") if path.is_file()]


def test_bodies_stay_readable_and_expire_wherever_they_were_put(database, bucket, tmp_path):
    locations = ["", bucket.location, f"s3://{bucket.name}", str(tmp_path / "new folder")]
    bodies = [b"in Postgres", os.urandom(6_000_000), b"", b"in a folder"]
    hashes = [store(database, BodyStore(each), body) for each, body in zip(locations, bodies, strict=True)]
    expire_a_day_later(database)
    assert Blobs(database).get(hashes) == bodies
    assert (len(bucket.keys()), len(files(tmp_path)), count(database, "loose_object")) == (2, 1, 0)
    blobs.release(database, hashes)
    expire_a_day_later(database)
    assert Blobs(database).find(hashes) == {}
    assert (bucket.keys(), files(tmp_path), count(database, "loose_object")) == ([], [], 0)


def test_equal_bytes_are_uploaded_once(database, bucket, shelf):
    store(database, BodyStore(""), b"in Postgres")
    for body in (b"same", b"same", b"in Postgres"):
        store(database, shelf, body)
    assert len(bucket.requests) == 1
    assert [row.holds for row in database.rows("SELECT holds FROM crawlerd.blob")] == [2, 2]


def test_of_simultaneous_uploads_one_stays(database, bucket, shelf):
    with ThreadPoolExecutor(4) as threads:
        first, second, *others = threads.map(lambda _: shelf.prepare_blob(database, b"same"), range(4))
        assert commit(database, first, second, first) == set()
        assert list(threads.map(lambda each: commit(database, each), [first, *others])) == [set()] * 3
    expire_a_day_later(database)
    assert len(bucket.keys()) == 1
    assert Blobs(database).get([first.hash]) == [b"same"]
    assert database.rows("SELECT holds FROM crawlerd.blob") == [(6,)]


def test_an_upload_that_is_never_committed_is_deleted_but_not_early(database, bucket, shelf):
    packed = shelf.prepare_blob(database, b"its fetcher dies")
    with database.direct() as session:
        with session.transaction(force_rollback=True):
            blobs.refer(session, [Reference(packed.hash, packed, 1)])
        blobs.expire(session)
    assert len(bucket.keys()) == 1
    expire_a_day_later(database)
    assert (bucket.keys(), count(database, "blob"), count(database, "loose_object")) == ([], 0, 0)


def test_an_upload_that_arrives_after_its_deletion_is_missing_and_deleted_again(database, bucket, shelf):
    bucket.intercept = lambda method, _: expire_a_day_later(database) if method == "PUT" else None
    packed = shelf.prepare_blob(database, b"stalled")
    assert (len(bucket.keys()), count(database, "loose_object")) == (1, 0)
    assert commit(database, packed) == {packed.hash}
    expire_a_day_later(database)
    assert (bucket.keys(), count(database, "blob")) == ([], 0)


def test_an_upload_that_is_being_deleted_is_not_adopted(database, bucket, shelf):
    packed, missing = shelf.prepare_blob(database, b"stalled"), []
    bucket.intercept = lambda *_: missing.extend(commit(database, packed))
    expire_a_day_later(database)
    assert (missing, count(database, "blob")) == ([packed.hash], 0)


def test_a_put_wins_before_collection_and_during_the_delete(database, bucket, shelf):
    digest = store(database, shelf, b"again", holds=0)
    let_a_day_pass(database)
    packed = shelf.prepare_blob(database, b"again")
    expiry.collect(database)
    assert commit(database, packed, holds=0) == set()

    def put_during_the_delete(method, _):
        if method != "PUT":
            store(database, shelf, b"again")

    bucket.intercept = put_during_the_delete
    expire_a_day_later(database)
    bucket.intercept = lambda *_: None
    assert Blobs(database).get([digest]) == [b"again"]
    assert len(bucket.keys()) == 1


def test_a_catalog_file_never_depends_on_a_bucket(database, bucket, shelf):
    digest = store(database, shelf, b"also crawled", holds=0)
    blobs.put(database, [blobs.pack(b"also crawled")])
    with bucket.down():
        assert Blobs(database).get([digest]) == [b"also crawled"]
    blobs.release(database, [digest])
    expire_a_day_later(database)
    assert bucket.keys() == []


def test_an_outage_is_never_taken_for_a_loss(database, bucket, shelf, tmp_path):
    digest = store(database, shelf, b"kept")
    store(database, shelf, b"expired", holds=0)
    store(database, BodyStore(str(tmp_path)), b"expired elsewhere", holds=0)
    with bucket.down():
        assert not shelf.is_down()
        with pytest.raises(BucketUnavailable, match="refused"):
            shelf.prepare_blob(database, b"new")
        assert shelf.is_down()
        with pytest.raises(BucketUnavailable):
            Blobs(database).find([digest])
        expire_a_day_later(database)
        assert files(tmp_path) == []
    wait_for(lambda: not shelf.is_down())
    expire_a_day_later(database)
    assert Blobs(database).get([digest]) == [b"kept"]
    assert (len(bucket.keys()), count(database, "loose_object")) == (1, 0)


def test_an_absent_bucket_or_folder_is_an_outage(database, shelf, tmp_path):
    hashes = [store(database, shelf, b"a"), store(database, BodyStore(str(tmp_path / "mount")), b"b")]
    database.rows("UPDATE crawlerd.blob SET location = 's3://absent' WHERE starts_with(location, 's3:')")
    (tmp_path / "mount").rename(tmp_path / "unmounted")
    for digest, cause in zip(hashes, ("NoSuchBucket", "No such file"), strict=True):
        with pytest.raises(BucketUnavailable, match=cause):
            Blobs(database).find([digest])


def test_a_silent_bucket_is_given_up_on(database, bucket, shelf, monkeypatch):
    monkeypatch.setattr(client, "_TIMEOUT", 0.3)
    over = threading.Event()
    bucket.intercept = lambda *_: over.wait(30) and None
    with pytest.raises(BucketUnavailable, match="no reply within"):
        shelf.prepare_blob(database, b"body")
    over.set()


def test_a_refusal_is_named_but_not_quoted(database, bucket, shelf):
    bucket.intercept = lambda *_: (403, f"<Error><Code>ExpiredToken</Code><T>{SECRET}</T></Error>".encode())
    with pytest.raises(BucketUnavailable, match=r"unavailable: it answers ExpiredToken$"):
        shelf.prepare_blob(database, b"body")


def test_a_lost_or_changed_object_costs_only_its_own_body(database, bucket, shelf):
    hashes = sorted(store(database, shelf, b"body %d" % n) for n in range(4))
    lost, garbled, swapped, _ = bucket.keys()
    bucket.remove(lost)
    bucket.overwrite(garbled, bytes(len(zlib.compress(b"body 0", 1))))
    bucket.overwrite(swapped, zlib.compress(b"body 9", 1))
    assert list(Blobs(database).find(hashes)) == hashes[3:]


def test_objects_are_read_in_parallel(database, bucket, shelf):
    bodies = [b"body %d" % n for n in range(20)]
    hashes = [store(database, shelf, body) for body in bodies]
    together = threading.Barrier(4, timeout=5)
    bucket.intercept = lambda *_: (together.wait(), None)[1]
    assert Blobs(database).get(hashes) == bodies


def test_a_child_that_is_forked_after_a_read_can_use_the_bucket(shelf):
    shelf.probe()
    child = multiprocessing.get_context("fork").Process(target=shelf.probe, daemon=True)
    child.start()
    child.join(30)
    assert child.exitcode == 0
    shelf.probe()
    assert "obstore" not in sys.modules


def test_an_agent_that_died_is_replaced(shelf):
    before = set(children_of(os.getpid()))
    shelf.probe()
    [agent] = set(children_of(os.getpid())) - before
    os.kill(agent, signal.SIGKILL)
    os.waitid(os.P_PID, agent, os.WEXITED | os.WNOWAIT)
    shelf.probe()
    assert len(set(children_of(os.getpid())) - before - {agent}) == 1


def test_a_node_that_only_crawls_the_web_deletes_expired_objects(database, dsn, bucket, shelf, tmp_path):
    kept = store(database, shelf, b"held")
    store(database, shelf, b"expired", holds=0)
    folder = BodyStore(str(tmp_path))
    commit(database, *(folder.prepare_blob(database, b"%d" % n) for n in range(260)), holds=0)
    bucket.intercept = lambda *_: (403, b"")
    with Daemon(DATABASE_URL=dsn) as daemon:
        wait_for(lambda: daemon.logged("expired bodies will be deleted later") and not files(tmp_path))
        bucket.intercept = lambda *_: None
        wait_for(lambda: count(database, "loose_object") == count(database, "job") == 0)
    assert len(bucket.keys()) == 1
    assert Blobs(database).get([kept]) == [b"held"]


def test_doctor_writes_reads_and_deletes_one_object(dsn, bucket):
    def check(expect):
        done = crawlerd(
            "doctor", "--json", expect=expect, DATABASE_URL=dsn, CRAWLERD_WEB_BODY_STORE=bucket.location
        )
        return next(each for each in json.loads(done.stdout)["checks"] if each["check"] == "body store")

    assert check(0)["status"] == "ok"
    assert (len(bucket.requests), bucket.keys()) == (4, [])  # The last request reads the missing object.
    with bucket.down():
        assert "refused" in check(1)["message"]
    # Without s3:ListBucket, S3 answers 403 for an object that is missing.
    bucket.intercept = lambda method, path: (403, b"") if method == "GET" and not bucket.keys() else None
    assert "allow s3:ListBucket" in check(1)["message"]


def test_doctor_says_how_to_install_the_extra(bucket, monkeypatch):
    monkeypatch.setitem(sys.modules, "obstore", None)
    assert "pip install '.[s3]'" in doctor._body_store(bucket.location).message


@pytest.mark.parametrize(
    "typed",
    [
        "bodies",
        "s3://",
        "https://b/p",
        "s3://key:hunter2@b/p",
        "s3://b/p?x=1",
        "s3://b/../p",
        "/" + "a" * 500,
    ],
    ids=lambda typed: typed[:30],
)
def test_a_bad_location_is_a_config_error(typed):
    with pytest.raises(ConfigError, match="CRAWLERD_WEB_BODY_STORE: expected") as caught:
        load(None, {"CRAWLERD_WEB_BODY_STORE": typed})
    assert "hunter2" not in str(caught.value)


@pytest.mark.parametrize("location", ["s3://b", "gs://a.b/p/q", "/var/lib/web bodies"])
def test_a_trailing_slash_names_the_same_location(location):
    assert load(None, {"CRAWLERD_WEB_BODY_STORE": location + "/"})[0].web_body_store == location
