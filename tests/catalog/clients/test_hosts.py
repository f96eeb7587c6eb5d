"""Hosts and caches that would hide an edit, or garble it."""

import gzip
import zlib
from datetime import UTC, datetime

import pytest

from crawlerd.net.dates import is_freshly_written
from crawlerd.sandbox.server import Reply
from tests.support import goods

ID = "mill.example/flour"


def at(second):
    return f"Sat, 01 Mar 2025 08:00:{second:02} GMT"


def serve_like_nginx(world, path, clock):
    """The file is always written in second 0, and its ETag is made of that time and its size."""

    def serve(request):
        body = world.host.files[path].body.ljust(8000)
        headers = {"ETag": f'"0-{len(body):x}"', "Last-Modified": at(0), "Date": at(clock[0])}
        if request.headers.get("if-none-match") == headers["ETag"]:
            return Reply(304, b"", headers)
        return Reply(200, body, headers)

    world.host.routes[path] = serve


def test_a_rewrite_in_the_same_second_arrives_with_the_next_poll(world, mill):
    serve_like_nginx(world, mill.index_path, clock := [0])
    mill.publish(goods(ID, price=1))
    assert world.sync() == {}
    mill.publish(edited := goods(ID, price=2))
    clock[0] = 30
    assert world.sync() == {}
    world.assert_holds(edited)

    world.host.log.clear()
    assert world.sync() == {}
    assert [request.status for request in world.host.log] == [304]


@pytest.mark.parametrize(
    ("modified", "date", "fresh"),
    [
        (at(5), at(5), True),
        (at(5), at(6), True),
        (at(5), at(7), False),
        (at(9), at(5), True),
        (at(29), None, True),
        (at(5), "soon", False),
        (None, at(5), False),
        ("Fri, 31 Dec 9999 23:59:59 -2359", at(5), False),
    ],
)
def test_which_replies_are_too_fresh_for_their_validators(modified, date, fresh):
    assert is_freshly_written(modified, date, datetime(2025, 3, 1, 8, 0, 30, 900, UTC)) is fresh


def test_a_cache_that_guesses_a_lifetime_hides_no_edit(world, mill):
    kept = {}

    def cache(request):
        if request.path not in kept or request.headers.get("cache-control") == "max-age=0":
            kept[request.path] = world.host.files[request.path]
        return kept[request.path]

    world.host.intercept = cache
    for price in (1, 2):
        mill.publish(content := goods(ID, price=price))
        assert world.sync() == {}
        world.assert_holds(content)


def encode(world, paths, encoding, pack):
    for path in paths:
        world.host.routes[path] = lambda request: Reply(
            200, pack(world.host.files[request.path].body), {"Content-Encoding": encoding}
        )


def unreadable(body):
    return b"\x1b\xff" + body[::-1]


READABLE = {
    "deflate": zlib.compress,
    "Deflate": lambda body: zlib.compress(body, wbits=-15),
    "deflate, gzip": lambda body: gzip.compress(zlib.compress(body)),
    "gzip, deflate": lambda body: zlib.compress(gzip.compress(body)),
    "utf-8": bytes,
    "br": bytes,
    "gzip,aws-chunked": gzip.compress,
}


@pytest.mark.parametrize("encoding", READABLE)
def test_deflate_and_mislabelled_bodies_are_synced(world, mill, encoding):
    entry = mill.publish(content := goods(ID))
    encode(world, [mill.index_path, world.path(entry["baseline"])], encoding, READABLE[encoding])
    assert world.sync() == {}
    world.assert_holds(content)


@pytest.mark.parametrize("encoding", ["br", "zstd", "deflate", "x-new"])
def test_an_encoding_that_cannot_be_undone_is_named(world, mill, encoding):
    encode(world, [world.path(mill.publish(goods(ID))["baseline"])], encoding, unreadable)
    assert world.sync() == {ID: "bad_encoding"}
    assert f"Content-Encoding: {encoding}" in world.status(ID)["lastError"]


def test_an_index_s_encoding_is_named_under_gzip_too(world, mill):
    mill.publish(goods(ID))
    encode(world, [mill.index_path], "br, gzip", lambda body: gzip.compress(unreadable(body)))
    assert list(world.sync().values()) == ["bad_encoding"]


def test_deflate_is_unpacked_under_the_cap(world, mill):
    path = world.path(mill.publish(goods(ID))["baseline"])
    encode(world, [path], "deflate", lambda body: zlib.compress(body + b" " * 2_000_000))
    assert world.sync(maxDecompressedBytes=1_000_000) == {ID: "too_large"}
