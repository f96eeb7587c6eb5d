"""Each fault: nothing unverified is pushed, the last good version stays, and the neighbour syncs."""

import gc
import gzip
import itertools
import json
import os
import subprocess
import zlib
from types import FrameType

import pytest

from crawlerd.sandbox.discovery import nack, verdict
from crawlerd.sandbox.network import NETWORK
from crawlerd.sandbox.publisher import Publisher, resource
from crawlerd.sandbox.server import Reply
from tests.support import COMMAND, environment, goods

ID, NEIGHBOUR = "mill.example/flour", "mill.example/oats"
FORGED = goods(ID, mark="forged")


class Scene:
    """A synced catalog whose next version is about to go wrong."""

    def __init__(self, world):
        self.world, self.mill = world, world.publisher("mill.example")
        self.mill.publish(goods(ID))
        assert world.sync() == {}
        self.mill.publish(goods(NEIGHBOUR))
        self.entry = self.mill.publish(FORGED, compact=True)
        self.path = world.path(self.entry["baseline"])
        self.file = {"catalogId": ID, "version": 2, "catalog": FORGED}

    def serve(self, answer):
        self.world.host.routes[self.path] = answer if callable(answer) else lambda request: answer

    def list_bytes(self, text):
        self.entry["baseline"].update(self.mill.put_bytes(ID, "v2", text))
        self.mill.write_index()

    def list_file(self, signer=None, signature=None, **fields):
        signed = (signer or self.mill).sign(self.file | fields)
        signed["signature"] |= signature or {}
        self.list_bytes(json.dumps(signed).encode())

    def list_with_key(self, **record):
        signer = Publisher("mill.example", self.world.host, self.world.dedi)
        signer.use_key("key-2")
        self.world.dedi.keys["mill.example", "key-2"].update(record)
        self.list_file(signer)

    def amend(self, **fields):
        self.mill.amend(ID, **fields)

    def forge_entry(self, **fields):
        index = self.mill.index()
        index["catalogs"][0].update(fields)
        self.mill.write_index(index)

    def answer_push(self, answer):
        self.world.discovery.intercept = lambda request: answer if b"forged" in request.body else None


def nested(depth):
    return json.loads("[" * depth + "]" * depth)


PERMANENT = {
    "tampered bytes": ("digest_mismatch", lambda s: s.serve(Reply(200, b"{}"))),
    "no digest": ("digest_mismatch", lambda s: s.amend(baseline=s.entry["baseline"] | {"digest": None})),
    "another id": ("digest_mismatch", lambda s: s.list_file(catalogId=NEIGHBOUR)),
    "another version": ("digest_mismatch", lambda s: s.list_file(version=1)),
    "bad file signature": ("bad_signature", lambda s: s.list_file(signature={"value": "A" * 86 + "=="})),
    "unsigned file": ("missing_signature", lambda s: s.list_bytes(json.dumps(s.file).encode())),
    "other canonicalization": (
        "unsupported_signature",
        lambda s: s.list_file(signature={"canonicalization": "URDNA"}),
    ),
    "ES256": ("unsupported_signature", lambda s: s.list_file(signature={"alg": "ES256"})),
    "unknown key": ("unknown_key", lambda s: s.list_file(signature={"keyId": "../nope"})),
    "unsafe key id": ("unknown_key", lambda s: s.list_file(signature={"keyId": ".."})),
    "revoked key": ("revoked_key", lambda s: s.list_with_key(state="revoked")),
    "expired key": ("expired_key", lambda s: s.list_with_key(valid_till="2020-01-01T00:00:00Z")),
    "malformed key": ("malformed_key", lambda s: s.list_with_key(details={"signing_public_key": "short"})),
    "forged entry": ("bad_signature", lambda s: s.forge_entry(entryVersion=99)),
    "forged tombstone": ("bad_signature", lambda s: s.forge_entry(retiredAt="2026-01-01T00:00:00Z")),
    "unsigned entry": ("missing_signature", lambda s: s.forge_entry(signature=None)),
    "JWS entry": ("unsupported_signature", lambda s: s.forge_entry(signature="eyJhbGciOiJFUzI1NiJ9..c2ln")),
    "deep entry": ("too_deep", lambda s: s.forge_entry(extra=nested(300))),
    "broken text in an entry": ("not_json", lambda s: s.forge_entry(extra="\ud800")),
    "unknown type": ("bad_shape", lambda s: s.amend(catalogType="SPECIAL")),
    "too many changes": ("over_limit", lambda s: s.amend(changes=[{}] * 2001)),
    "gap": ("gap", lambda s: s.amend(changes=[{"fromVersion": 3, "toVersion": 4, "url": s.world.host.url}])),
    "too large as served": ("too_large", lambda s: s.serve(Reply(200, b" " * 200_000))),
    "too large unpacked": ("too_large", lambda s: s.serve(Reply(200, gzip.compress(b" " * 400_000)))),
    "too deep": ("too_deep", lambda s: s.list_file(extra=nested(300))),
    "corrupt gzip": ("corrupt_gzip", lambda s: s.serve(Reply(200, b"\x1f\x8bnot gzip at all"))),
    "not JSON": ("not_json", lambda s: s.list_bytes(b"<html>")),
    "no provider": ("bad_shape", lambda s: s.list_file(catalog=FORGED | {"provider": None})),
    "resource without id": ("bad_shape", lambda s: s.list_file(catalog=FORGED | {"resources": [{"id": ""}]})),
    "other scheme": (
        "forbidden_address",
        lambda s: s.amend(baseline=s.entry["baseline"] | {"url": "ftp://a.example/"}),
    ),
    "redirect to a guarded host": (
        "forbidden_address",
        lambda s: s.serve(Reply(302, headers={"Location": f"http://localhost:{s.world.host.port}/secret"})),
    ),
    "huge resource": (
        "resource_too_large",
        lambda s: s.list_file(catalog=FORGED | {"resources": [resource("r0", pad="x" * 60_000)]}),
    ),
    "Discovery's 400": ("discovery_refused", lambda s: s.answer_push(nack(400, "SCH_INVALID"))),
    "Discovery's 200 REJECTED": ("discovery_refused", lambda s: s.answer_push(verdict(ID, "REJECTED"))),
}
TRANSIENT = {
    **{f"HTTP {n}": ("http_error", lambda s, n=n: s.serve(Reply(n))) for n in (403, 404, 408, 503)},
    "redirect loop": ("http_error", lambda s: s.serve(Reply(302, headers={"Location": s.path}))),
    "hang": ("timeout", lambda s: s.serve(s.world.host.hang)),
    "cut short": ("cut_short", lambda s: s.serve([b"HTTP/1.1 200 OK\r\nContent-Length: 99\r\n\r\n{"])),
    "no connection": (
        "unreachable",
        lambda s: s.amend(baseline=s.entry["baseline"] | {"url": f"http://127.0.0.2:{s.world.host.port}/"}),
    ),
    "Discovery's 503": ("discovery_unavailable", lambda s: s.answer_push(Reply(503))),
    "Discovery's 401": ("discovery_unavailable", lambda s: s.answer_push(nack(401, "AUT_SIGNATURE_MISSING"))),
}


@pytest.mark.parametrize("name", PERMANENT | TRANSIENT)
def test_a_fault_affects_its_own_catalog_only(world, name):
    code, damage = (PERMANENT | TRANSIENT)[name]
    world.keys |= {"maxFetchBytes": 150_000, "maxDecompressedBytes": 300_000, "maxPushBytes": 50_000}
    world.keys |= {"fetchTimeoutSeconds": 2}
    scene = Scene(world)
    damage(scene)
    assert world.sync() == {ID: code}

    assert not any(b"forged" in body for body in world.discovery.accepted)
    assert "/secret" not in world.host.requested()
    world.assert_holds(goods(ID), goods(NEIGHBOUR))
    status = world.status(ID)
    assert status["lastError"].startswith(f"{code}: ")
    assert (status["entryVersion"], status["queued"], "parked" in status) == (
        1,
        name in TRANSIENT,
        name in PERMANENT,
    )
    assert code in world.told("mill.example")

    world.discovery.intercept = None
    scene.entry.update(changes=[], catalogType=None, baseline={"version": 5})
    scene.mill.publish(goods(ID, 3), compact=True)
    assert world.sync() == {}
    world.assert_holds(goods(ID, 3))
    assert world.status(ID).keys().isdisjoint({"lastError", "parked", "parkCount", "attempts"})


def test_a_rollback_and_a_relisting_are_refused(world):
    mill = world.publisher("mill.example")
    mill.publish(goods(ID))
    old = mill.index()
    mill.publish(goods(ID, 3))
    world.sync()
    mill.write_index(old)
    assert world.sync() == {ID: "rollback"}
    world.assert_holds(goods(ID, 3))
    assert not world.status(ID)["queued"]
    mill.write_index()
    assert world.sync() == {}

    mill.entries[ID]["entryVersion"] = 0
    mill.retire(ID)
    assert world.sync() == {}
    mill.publish(goods(ID), retiredAt=None, entryVersion=50)
    assert world.sync() == {ID: "relisted"}
    world.assert_gone(ID)


def test_a_registry_outage_buries_nothing_behind_a_304(world):
    mill = world.publisher("mill.example")
    mill.publish(goods(ID))
    world.dedi.intercept = lambda request: Reply(503) if "lookup" in request.path else None
    assert world.sync()[ID] == "registry_unavailable"
    assert "parked" not in world.status(ID)
    world.dedi.intercept = None
    assert world.sync() == {}
    world.assert_holds(goods(ID))


def test_the_sweep_checks_an_entry_again_once_its_key_is_registered(world):
    mill = world.publisher("mill.example")
    mill.publish(goods(ID))
    world.dedi.keys.clear()
    assert world.sync() == {ID: "unknown_key"}
    mill.use_key("key-1")
    assert world.sync() == {ID: "unknown_key"}
    world.sweep_next_time()
    assert world.sync() == {}
    world.assert_holds(goods(ID))


def test_one_failing_network_or_index_stops_no_other(world):
    world.publisher("mill.example").publish(goods(ID))
    broken, absent, odd = (world.publisher(f"{name}.example") for name in ("broken", "absent", "odd"))
    world.host.put(broken.index_path, "<html>")
    del world.host.files[absent.index_path]
    odd.publish(goods("odd.example/c"))
    odd.write_index(odd.index() | {"catalogs": [7, {"catalogId": "x" * 513}, *odd.index()["catalogs"]]})
    assert world.sync(networks="retail.example/production,no.example/such") == {
        "no.example/such": "registry_unavailable",
        broken.index_url: "not_json",
        absent.index_url: "http_error",
        odd.index_url: "bad_shape",
    }
    assert world.on_sale() == {ID, "odd.example/c"}
    assert world.told("absent.example") == {"http_error"}


@pytest.mark.parametrize(("entries", "is_refused"), [(20_000, False), (20_001, True)])
def test_an_index_has_a_limit_of_entries(world, entries, is_refused):
    mill = world.publisher("mill.example")
    mill.publish(goods(ID))
    mill.write_index(mill.index() | {"catalogs": mill.index()["catalogs"] + [None] * (entries - 1)})
    assert world.sync() == ({mill.index_url: "over_limit"} if is_refused else {})
    assert world.on_sale() == (set() if is_refused else {ID})


def test_a_publisher_has_a_limit_of_indexes(world):
    mill = world.publisher("mill.example")
    mill.publish(goods(ID))
    empty = [world.host.put(f"/empty/{number}", '{"nodeId": "mill.example"}') for number in range(1000)]
    world.dedi.enlist(NETWORK, "mill.example", mill.index_url, *empty)
    assert world.sync() == {NETWORK: "over_limit"}
    assert {each.path for each in world.host.log if each.path.startswith("/empty/")} == {
        f"/empty/{number}" for number in range(999)
    }
    assert (world.on_sale(), world.told("mill.example")) == ({ID}, {"over_limit"})
    assert "(of mill.example): over_limit" in world.run("status", "--failing", expect=1).stdout
    world.dedi.enlist(NETWORK, "mill.example", mill.index_url)
    assert world.sync() == {}


def test_a_parked_catalog_is_revived_then_abandoned_and_can_be_rearmed(world):
    world.keys |= {"maxAttempts": 2, "maxParkCount": 2}
    scene = Scene(world)
    scene.serve(Reply(503))
    seen = []
    for sweep in (False, False, False, True, False, True):
        if sweep:
            world.sweep_next_time()
        world.sync()
        status = world.status(ID)
        seen.append(
            (next(k for k in ("queued", "parked", "abandoned") if status.get(k)), status.get("parkCount"))
        )
    assert seen == [
        ("queued", None),
        ("parked", 1),
        ("parked", 1),
        ("queued", 1),
        ("parked", 2),
        ("abandoned", 2),
    ]
    assert "abandonedAt" in status

    scene.amend(isActive=False)
    assert world.sync() == {ID: "http_error"}
    assert (world.status(ID)["attempts"], world.status(ID).get("parkCount")) == (1, None)
    world.assert_holds(goods(ID) | {"isActive": False})


def test_hostile_files_are_refused_in_little_memory(world):
    mill, packer = world.publisher("mill.example"), zlib.compressobj(wbits=31)
    # After a full flush every block is the same, so a gigabyte need not be compressed to be served.
    head, block = (packer.compress(bytes(2**20)) + packer.flush(zlib.Z_FULL_FLUSH) for _ in range(2))
    answers = {
        "bomb": Reply(200, head + block * 1023),
        "endless": itertools.chain([b"HTTP/1.1 200 OK\r\n\r\n"], itertools.repeat(b" " * 65536)),
    }
    for name, answer in answers.items():
        world.host.routes[world.path(mill.publish(goods(name))["baseline"])] = lambda request, answer=answer: (
            answer
        )
    mill.publish(goods("deep"))["baseline"].update(
        mill.put_bytes("deep", "v1", b"[" * 200_000 + b"]" * 200_000)
    )
    mill.publish(goods(ID))
    # A small launcher, because a child's peak memory starts from that of the process that forked it.
    launcher = "import resource, subprocess, sys; subprocess.run(sys.argv[1:]);"
    launcher += "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss, file=sys.stderr)"
    command = [COMMAND[0], "-c", launcher, *COMMAND, "sync", "--json", "--config", os.fspath(world.config())]
    done = subprocess.run(command, capture_output=True, text=True, env=environment())
    codes = {each["name"]: each["code"] for each in json.loads(done.stdout)["failures"]}
    assert codes == {"bomb": "too_large", "endless": "too_large", "deep": "too_deep"}
    assert int(done.stderr.split()[-1]) < 300 * 1024
    world.assert_holds(goods(ID))


@pytest.mark.parametrize(
    "name",
    ["bad file signature", "revoked key", "forged entry", "huge resource", "cut short", "Discovery's 503"],
)
def test_a_failed_job_frees_its_content_without_a_garbage_collection(world, name):
    world.keys |= {"maxPushBytes": 50_000}
    (PERMANENT | TRANSIENT)[name][1](Scene(world))
    gc.collect()
    gc.set_debug(gc.DEBUG_SAVEALL)
    try:
        assert ID in world.sync()
        gc.collect()
        frames = [each.f_code for each in gc.garbage if isinstance(each, FrameType)]
    finally:
        gc.set_debug(0)
        gc.garbage.clear()
    assert {code.co_qualname for code in frames if "/crawlerd/catalog/" in code.co_filename} == set()
