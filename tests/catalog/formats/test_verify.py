"""Which signed documents are trusted, alone and as a proof, as tables."""

import base64
import json

from nacl.signing import SigningKey

from crawlerd.catalog.formats import canonical, verify
from crawlerd.catalog.formats.faults import Fault
from crawlerd.catalog.formats.index import Entry, FileRef
from crawlerd.catalog.formats.keys import PublicKey
from crawlerd.catalog.formats.proof import Prover, SignedDocument, SignedFile, digest_of
from tests.catalog.push.test_lint import SOUND
from tests.catalog.sync.test_goal import table

KEY = SigningKey(bytes(32))
PUBLIC = PublicKey(bytes(KEY.verify_key))


def sign(document, **block):
    value = base64.b64encode(KEY.sign(canonical.reference_form(document)).signature).decode()
    return document | {"signature": {"keyId": "key", "value": value} | block}


def raw(document):
    return json.dumps(document).encode()


def code_of(check):
    try:
        check()
    except Fault as fault:
        return fault.code
    return None


BASELINE = {"catalogId": "n/c", "version": 1, "catalog": SOUND}
FILES = {
    "a sound file": (sign(BASELINE), None),
    "named algorithms": (sign(BASELINE, alg="EdDSA", canonicalization="jcs"), None),
    "no signature": (BASELINE, "missing_signature"),
    "no key id": (sign(BASELINE, keyId=""), "missing_signature"),
    "a key id that is a path": (sign(BASELINE, keyId=".."), "unknown_key"),
    "a detached JWS": (sign(BASELINE, value="a..b"), "unsupported_signature"),
    "another algorithm": (sign(BASELINE, algorithm="ES256"), "unsupported_signature"),
    "another canonical form": (sign(BASELINE, canonicalization="URDNA2015"), "unsupported_signature"),
    "an edit after signing": (sign(BASELINE) | {"extra": 1}, "bad_signature"),
    "another catalog's file": (sign(BASELINE | {"catalogId": "n/other"}), "digest_mismatch"),
    "another version": (sign(BASELINE | {"version": 2}), "digest_mismatch"),
    "signed, but no catalog": (sign(BASELINE | {"catalog": {"id": "n/c"}}), "bad_shape"),
}


@table(("document", "code"), FILES)
def test_a_file_is_refused_for_the_one_thing_that_is_wrong(document, code):
    listed = FileRef("baseline", "url", digest_of(raw(document)), 0, None, 1)
    keyring = verify.Keyring(lambda _: PUBLIC)
    assert code_of(lambda: verify.verify_file(raw(document), listed, Entry("n/c", 1), keyring)) == code


def link(role, document):
    return SignedFile(role, "url", SignedDocument(role, raw(sign(document)), b""))


CHANGE = {"catalogId": "n/c", "fromVersion": 1, "toVersion": 2}
FIRST, SECOND = link("baseline", BASELINE), link("change", CHANGE)
ENTRY = {
    "catalogId": "n/c",
    "entryVersion": 2,
    "baseline": {"url": "url", "version": 1, "digest": digest_of(FIRST.signed.raw)},
    "changes": [{"url": "url", "fromVersion": 1, "toVersion": 2, "digest": digest_of(SECOND.signed.raw)}],
}
CHAINS = {
    "the listed files": ([FIRST, SECOND], None),
    "a latest of the same version": ([link("latest", BASELINE | {"version": 2})], None),
    "no files": ([], "bad_proof"),
    "it ends early": ([FIRST], "bad_proof"),
    "it starts with a change": ([SECOND], "bad_proof"),
    "two snapshots": ([FIRST, FIRST, SECOND], "bad_proof"),
    "a signed change that is not the listed one": ([FIRST, link("change", CHANGE | {"x": 1})], "bad_proof"),
}


@table(("chain", "code"), CHAINS)
def test_a_proof_is_one_snapshot_and_the_changes_up_to_the_entry(chain, code):
    prover = Prover("n", lambda *_: PUBLIC)
    assert code_of(lambda: prover.prove(SignedDocument("entry", raw(sign(ENTRY)), b""), chain)) == code
