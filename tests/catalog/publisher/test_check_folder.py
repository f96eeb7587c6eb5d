"""`crawlerd check DIR` on a folder before upload."""

import gzip
import json
from urllib.parse import unquote

import pytest

from crawlerd.catalog.clients.download import Spool
from crawlerd.catalog.formats.faults import Fault
from crawlerd.catalog.publisher.upload import Upload
from crawlerd.config.settings import Settings
from crawlerd.sandbox.network import Sandbox
from tests.support import crawlerd, goods, shared_data

ID = "mill.example/आटा 5%"
INDEX = b'{"nodeId": "mill.example", "catalogs": []}'


def write(folder, files):
    for name, raw in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(raw)


def fetch(folder, path, **limits):
    upload = Upload(folder, Settings(**limits))
    upload.find_indexes()
    with Spool() as spool:
        raw = spool.read(upload.fetch(f"https://mill.example/{path}", spool))
    return raw.decode(), [each.code for each in upload.warnings]


def test_a_folder_is_checked_without_its_host(tmp_path):
    with Sandbox() as world:
        mill = world.publisher("mill.example")
        mill.with_latest = mill.compress = True
        for count in (1, 2):
            mill.publish(goods(ID, count))
        mill.retire("mill.example/old")
        write(tmp_path, {unquote(path[1:]): reply.body for path, reply in world.host.files.items()})
        said = crawlerd("check", tmp_path, "--registry", world.dedi.url).stdout
        assert world.host.log == []
    assert f"{ID}: entryVersion 2, version 2, signed with key-1\n" in said
    assert ", retired, signed with key-1\n" in said
    assert "3 files: 0 faults, 0 warnings" in said
    next(tmp_path.rglob("*.gz")).write_bytes(b"{}")
    said = crawlerd("check", tmp_path, "--public-key", mill.public_key, expect=1).stdout
    assert "digest_mismatch" in said
    assert "entryVersion 2" not in said


@pytest.mark.parametrize(
    "names, warnings",
    [
        (["c/a b", "a b", "old/c/a b"], []),
        (["site/beckn/c/a b", "c/a b"], []),
        (["old/a b"], ["misplaced_file"]),
        (["c/a%20b"], ["misplaced_file"]),
    ],
)
def test_the_longest_end_of_the_path_wins(tmp_path, names, warnings):
    write(tmp_path, {"list.json": INDEX} | {name: name.encode() for name in names})
    assert fetch(tmp_path, "beckn/c/a%20b?v=1") == (names[0], warnings)


@pytest.mark.parametrize(
    "path, expected",
    [
        ("twin", "equally well: one/twin, two/twin"),
        ("plain.gz", "found plain"),
        ("link", "outside the folder"),
        ("..%2Fsecret", "no file has"),
        ("%00", "no file has"),
        ("large", "too_large"),
        ("bomb.gz", "too_large"),
        ("cut.gz", "corrupt_gzip"),
    ],
)
def test_what_cannot_be_read_is_named(tmp_path, path, expected):
    folder = tmp_path / "site"
    write(tmp_path, {"secret": b""})
    write(folder, {"index.json": INDEX, "one/twin": b"", "two/twin": b"", "plain": b"", "large": b" " * 1001})
    write(folder, {"bomb.gz": gzip.compress(b" " * 2001), "cut.gz": gzip.compress(b"{}")[:-4]})
    (folder / "link").symlink_to(tmp_path / "secret")
    with pytest.raises(Fault, match=expected):
        fetch(folder, path, max_fetch_bytes=1000, max_decompressed_bytes=2000)


def test_a_missing_or_broken_index_is_a_fault(tmp_path):
    assert "has no index" in crawlerd("check", tmp_path, expect=1).stdout
    write(tmp_path, {"index.json": INDEX[:-1]})
    assert "not_json" in crawlerd("check", tmp_path, expect=1).stdout


@pytest.mark.parametrize("step", ["lifecycle/step-4", "gzip-latest/step-6", "scope/step-2"])
def test_the_reference_publishers_folders(step):
    folder = shared_data(f"publisher/{step}")
    key = json.loads((folder.parent / "key.json").read_text())["publicKey"]
    report = json.loads(crawlerd("check", folder, "--public-key", key, "--json").stdout)
    expected = json.loads((folder / "expected.json").read_text())["catalogs"]
    assert {each["catalogId"]: (each["entryVersion"], each["version"]) for each in report["versions"]} == {
        name: (each["entryVersion"], each["version"]) for name, each in expected.items()
    }
