"""An output file is whole, or left as it was."""

import gzip
import json
import os
import resource
import stat
import subprocess

import pytest

from crawlerd.site import CrawlerdError, Document, Writer
from tests.support import COMMAND, crawlerd, environment, page, running, wait_for

LOCAL = ("--allow-private-hosts", "--delay", "0")
PAGE = Document(url="https://a.example/", status=200, raw=b"hello", charset="utf-8")


@pytest.fixture
def old(tmp_path):
    (tmp_path / "out").mkdir()
    path = tmp_path / "out" / "pages.jsonl"
    path.write_text("last night")
    return path


def is_untouched(path):
    return path.read_text() == "last night" and list(path.parent.iterdir()) == [path]


def write(path, *documents):
    with Writer(path) as writer:
        for document in documents:
            writer.write(document)


def test_a_link_and_the_permissions_stay(old):
    old.chmod(0o640)
    (link := old.with_name("latest.jsonl")).symlink_to(old.name)
    write(link, PAGE)
    assert (link.is_symlink(), stat.S_IMODE(old.stat().st_mode)) == (True, 0o640)
    assert json.loads(old.read_text())["body"] == "hello"


def test_an_empty_result_is_written_unless_discarded(old):
    with Writer(old) as writer:
        writer.discard()
    assert is_untouched(old)
    write(old)
    assert old.read_text() == ""


def test_an_exception_leaves_the_file_alone(old):
    with pytest.raises(AttributeError):
        write(old, PAGE, None)
    assert is_untouched(old)


def test_a_pipe_and_a_descriptor_are_written_directly(old):
    os.mkfifo(fifo := old.with_name("fifo.gz"))
    with os.fdopen(os.open(fifo, os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        write(fifo, PAGE)
        assert (b"hello" in gzip.decompress(reader.read()), fifo.is_fifo()) == (True, True)
    with old.open("a") as appending:
        write(f"/dev/fd/{appending.fileno()}", PAGE)
    assert old.read_text().startswith("last night{")


def test_two_writers_do_not_take_each_others_file(old):
    with Writer(old) as first:
        write(old)
        first.write(PAGE)
    assert "hello" in old.read_text()


def test_a_folder_or_a_loop_of_links_is_refused(old):
    (loop := old.with_name("loop")).symlink_to("loop")
    for path in (old.parent, loop):
        with pytest.raises(CrawlerdError, match="cannot write"):
            write(path, PAGE)


def test_a_crawl_that_fetches_nothing_leaves_the_file_alone(host, old):
    assert "was not written" in crawlerd("crawl", host.url, *LOCAL, "-o", old, expect=1).stderr
    assert is_untouched(old)


def test_a_failed_write_leaves_the_file_alone(host, old):
    done = subprocess.run(
        [*COMMAND, "crawl", page(host, "/", text="x" * 5000), *LOCAL, "-o", old],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000)),
        env=environment(PYTHONDONTWRITEBYTECODE=1),
        capture_output=True,
        text=True,
    )
    assert (done.returncode, done.stderr) == (1, f"crawlerd: cannot write {old}: File too large\n")
    assert is_untouched(old)


def test_a_kill_leaves_the_file_alone_and_the_next_writer_tidies_up(host, old):
    host.routes["/slow"] = host.hang
    with running(
        *COMMAND, "crawl", page(host, "/", "/slow"), *LOCAL, "-o", old, env=environment()
    ) as process:
        wait_for(lambda: "/slow" in host.requested())
        process.kill()
        process.wait()
    assert (old.read_text(), len(list(old.parent.iterdir()))) == ("last night", 2)
    write(old, PAGE)
    assert list(old.parent.iterdir()) == [old]


def test_a_run_exports_until_its_bodies_expire(host, database, old):
    env = {"DATABASE_URL": database.dsn.main}
    seed = page(host, "/", text="<html><body><article><p>" + "Rye flour makes a dark loaf. " * 20)
    done = crawlerd("crawl", seed, *LOCAL, "--name", "docs", "--json", **env)
    export = ("export", "--run", json.loads(done.stdout)["run_id"], "-o")
    line = json.loads(crawlerd(*export, "/dev/stdout", "--content", "text", **env).stdout)
    assert line["content"].startswith("Rye flour")

    done = crawlerd("crawl", page(host, "/b"), *LOCAL, "--durable", "--json", **env)
    export = ("export", "--run", json.loads(done.stdout)["run_id"], "-o")
    database.rows("UPDATE crawlerd.capture SET body_until = now()")
    assert "no longer stored" in crawlerd(*export, old, expect=1, **env).stderr
    assert is_untouched(old)
    crawlerd(*export, old, "--partial", **env)
    assert "body" not in json.loads(old.read_text())
