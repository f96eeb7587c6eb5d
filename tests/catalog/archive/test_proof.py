"""`crawlerd check DIR` on the folders that `crawlerd export --proof` writes."""

import json
import os
import shutil

import pytest

from crawlerd.catalog.archive.proof_files import ProofChecker
from crawlerd.catalog.formats import proof
from crawlerd.catalog.formats.faults import Fault
from crawlerd.catalog.formats.proof import digest_of, key_in_record
from crawlerd.catalog.publisher.folder import UntrustedFolder
from crawlerd.sandbox.publisher import catalog, resource
from tests.support import crawlerd, goods

ID = "mill.example/flour"


class Exported:
    def __init__(self, world):
        self.folder = world.folder / "proof"
        world.run("export", "--catalog", ID, "--proof", "-o", self.folder)
        self.listing = self.folder / "catalogs.json"
        [about] = json.loads(self.listing.read_text())
        self.catalog, self.contents = self.folder / about["file"], self.folder / about["proof"]
        self.home = self.contents.parent

    def faults(self):
        report = ProofChecker(UntrustedFolder(self.folder), key_in_record, 1_000_000).check()
        return [str(fault) for _, fault in report.findings if fault.severity != "warning"]

    def edit(self, path, change):
        value = json.loads(path.read_text())
        change(value)
        path.write_text(json.dumps(value))

    def forge(self, name, raw):
        """Replaces a signed file as a careful forger would, with its unsigned digest."""
        digest = digest_of((self.home / name).read_bytes())
        (self.home / name).write_bytes(raw)
        self.contents.write_text(self.contents.read_text().replace(digest, digest_of(raw)))


@pytest.fixture
def exported(world, mill):
    """A baseline under one key, and two changes under another."""
    mill.compress = True
    mill.publish(goods(ID, price=10, fresh=True))
    mill.use_key("key-2")
    for price in (20, 30):
        mill.publish(goods(ID, price=price, fresh=True))
    assert world.sync() == {}
    return Exported(world)


def test_a_proof_holds_with_no_network_and_names_its_keys(world, mill, exported):
    requests = len(world.host.log) + len(world.dedi.log)
    report = json.loads(crawlerd("check", exported.folder, "--json", "--registry", world.dedi.url).stdout)
    assert len(world.host.log) + len(world.dedi.log) == requests
    assert (report["ok"], report["files"], report["warnings"]) == (True, 3, [])
    assert [(each["catalogId"], each["version"]) for each in report["proved"]] == [(ID, 3)]
    assert {key["keyId"]: key["publicKey"] for key in report["trustedKeys"]} == {
        key_id: record["details"]["signing_public_key"] for (_, key_id), record in world.dedi.keys.items()
    }


def test_any_altered_byte_of_content_and_any_missing_file_is_noticed(exported):
    signed = [exported.home / "entry.json", *exported.home.glob("0*.json")]
    for path in [exported.catalog, *signed]:
        whole = path.read_bytes()
        for position in range(0, len(whole), 3):
            path.write_bytes(whole[:position] + bytes([whole[position] ^ 1]) + whole[position + 1 :])
            assert exported.faults(), (path, position)
        path.write_bytes(whole)
    for path in list(exported.folder.rglob("*.json")):
        path.rename(aside := exported.folder / "aside")
        assert "missing" in exported.faults()[0]
        aside.rename(path)
    assert exported.faults() == []


def test_the_catalog_must_be_what_was_signed(exported):
    whole = exported.catalog.read_text()
    for old, new in (('"price":30', '"price":1,"price":30'), ("true", "1"), ('"price":30', '"price":3')):
        exported.catalog.write_text(whole.replace(old, new, 1))
        assert exported.faults()
    assert "resources r0 differs" in crawlerd("check", exported.folder, expect=1).stdout


def test_unsigned_files_may_be_saved_again_by_an_editor(exported):
    for path in (exported.listing, exported.catalog, exported.contents, exported.home / "key-1.json"):
        text = json.dumps(json.loads(path.read_text()), indent=4, sort_keys=True)
        path.write_text(text, encoding="utf-8-sig", newline="\r\n")
    assert exported.faults() == []


def test_a_careful_forger_is_noticed(exported, mill):
    name = "0002-change.json"
    whole = (exported.home / name).read_bytes()
    exported.catalog.write_text(exported.catalog.read_text().replace('"price":30', '"price":3'))
    cheaper = json.loads(whole.replace(b'"price":30', b'"price":3'))
    exported.forge(name, json.dumps(cheaper).encode())
    assert "the entry lists another file" in exported.faults()[0]
    del cheaper["signature"]
    exported.forge(name, json.dumps(mill.sign(cheaper)).encode())
    assert "the entry lists another file" in exported.faults()[0]


@pytest.mark.parametrize(
    ("position", "message"), [(0, "one snapshot"), (1, "does not follow"), (2, "do not end at")]
)
def test_a_chain_must_be_whole(exported, position, message):
    exported.edit(exported.contents, lambda contents: contents["files"].pop(position))
    assert message in exported.faults()[0]


def test_a_swapped_key_record_is_noticed(world, exported, rival):
    first, second = exported.home / "key-1.json", exported.home / "key-2.json"
    first.write_bytes(second.read_bytes())
    assert "bad_signature" in exported.faults()[0]
    first.write_text(json.dumps(world.dedi.keys["rival.example", "key-1"]))
    assert "another subscriber's" in exported.faults()[0]
    first.write_text("")
    assert "the record of its key key-2 is unusable" in exported.faults()[0]


def test_a_record_of_either_registry_serves_after_its_key_has_expired(world, mill, exported):
    dedi = world.dedi.keys["mill.example", "key-2"] | {"valid_till": "2020-01-01T00:00:00Z"}
    classic = dedi["details"] | {"key_id": "key-2", "valid_until": "2020-01-01T00:00:00Z"}
    for record in (dedi, classic):
        (exported.home / "key-1.json").write_text(json.dumps(record))
        assert exported.faults() == []


@pytest.mark.parametrize(
    "lie",
    [
        {"nodeId": "rival.example"},
        {"catalogId": "other"},
        {"entryVersion": 2},
        {"version": 2},
        {"file": "../crawlerd.yaml"},
        {"file": "pipe"},
        {"proof": "a\0b"},
        {"proof": 7},
    ],
    ids=str,
)
def test_the_listing_must_be_true_and_stay_in_its_folder(exported, lie):
    os.mkfifo(exported.folder / "pipe")
    exported.edit(exported.listing, lambda listed: listed[0].update(lie))
    assert exported.faults()


def test_given_keys_replace_every_record(world, mill, rival, exported):
    old = world.dedi.keys["mill.example", "key-1"]["details"]["signing_public_key"]
    both = ["--public-key", f"key-1={old}", "--public-key", f"key-2={mill.public_key}"]
    assert "no --public-key was given" in crawlerd("check", exported.folder, *both[2:], expect=1).stdout
    crawlerd("check", exported.folder, "--public-key", rival.public_key, expect=1)
    (exported.home / "key-1.json").write_text("{}")
    crawlerd("check", exported.folder, *both)


def test_a_chain_may_start_at_latest_and_outlive_a_compaction(world, mill):
    resources = [resource(f"r{number}", note="x" * 400) for number in range(100)]

    def edit(number):
        resources[number] = resource(f"r{number}", price=number)
        return mill.publish(catalog(ID, resources))

    mill.with_latest = True
    edit(0)
    edit(1)
    world.sync()
    edit(2)
    world.sync()
    entry = edit(3)
    mill.amend(ID, baseline=entry["latest"], changes=entry["changes"][-1:])
    world.sync()
    exported = Exported(world)
    assert [each["role"] for each in json.loads(exported.contents.read_text())["files"]] == [
        "latest",
        "change",
        "change",
    ]
    assert exported.faults() == []
    unlisted = (exported.home / "0001-change.json").read_bytes()
    exported.forge("0001-change.json", unlisted.replace(b'"price":2', b'"price":9'))
    assert "bad_signature" in exported.faults()[0]


def test_other_files_are_named_and_other_folders_are_refused(exported, tmp_path):
    exported.catalog.with_name("stray-12345678.json").write_text("{}")
    assert "stray-12345678.json" in crawlerd("check", exported.folder).stdout
    exported.listing.write_text("[]")
    crawlerd("check", exported.folder, expect=1)
    assert "neither a folder nor a URL" in crawlerd("check", tmp_path / "typo", expect=2).stderr


@pytest.mark.parametrize("role", ["latest", "baseline"])
def test_another_signed_file_of_the_listed_version_proves_nothing(world, mill, role):
    mill.with_latest = True
    mill.publish(goods("mill.example/c"))
    entry = mill.publish(goods("mill.example/c", 3))
    record = json.dumps(world.dedi.keys["mill.example", "key-1"]).encode()

    def prove(raw):
        signed_entry = proof.SignedDocument("entry", json.dumps(mill.sign(entry)).encode(), record)
        file = proof.SignedFile(role, "", proof.SignedDocument("file", raw, record))
        return proof.Prover("mill.example", proof.key_in_record).prove(signed_entry, [file])

    assert prove(world.host.files[world.path(entry["latest"])].body).content == goods("mill.example/c", 3)
    other = mill.sign({"catalogId": "mill.example/c", "version": 2, "catalog": goods("mill.example/c", 1)})
    with pytest.raises(Fault, match="lists another file"):
        prove(json.dumps(other).encode())


def test_check_takes_a_zip_and_says_what_is_not_proved(world, mill, tmp_path):
    mill.publish(goods("mill.example/c"))
    world.sync()
    world.run("export", "--proof", "--output", tmp_path / "zipped")
    printed = world.run("check", shutil.make_archive(tmp_path / "proof", "zip", tmp_path / "zipped")).stdout
    assert "are not proved" in printed
    assert "0 faults" in printed
