"""What a signed entry and a chain of signed files prove about a catalog, with no registry and no host."""

import hashlib
import json
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Literal, NamedTuple

from crawlerd.catalog.formats import fold, jsonio, keys, verify
from crawlerd.catalog.formats.faults import Fault
from crawlerd.catalog.formats.index import Entry, Fields, FileRef
from crawlerd.catalog.formats.jsonio import Json
from crawlerd.catalog.formats.keys import PublicKey
from crawlerd.catalog.formats.verify import Keyring

Role = Literal["baseline", "latest", "change"]


class SignedDocument(NamedTuple):
    """The bytes of a signed document, and the registry's record of its key. Faults call it by `name`."""

    name: str
    raw: bytes
    key_record: bytes


class SignedFile(NamedTuple):
    """One file of a chain."""

    role: Role
    url: str
    signed: SignedDocument


class TrustedKey(NamedTuple):
    node_id: str
    key_id: str
    public_key: str
    """In base64, as registries show it."""


class Proved(NamedTuple):
    entry: Entry
    content: Json


KeySource = Callable[[str, str, bytes], PublicKey]
"""Gives the key for a node's id, a key's id and the record that came with the document."""


def digest_of(raw: bytes) -> str:
    return f"sha-256:{hashlib.sha256(raw).hexdigest()}"


def key_in_record(node_id: str, key_id: str, key_record: bytes) -> PublicKey:
    """Reads a DeDi or a classic record. Its dates are left alone, since a proof outlives its keys."""
    try:
        record = jsonio.parse(key_record)
        details = Fields(keys.details_of(record) or record)
        raw = keys.decode_public_key(details.get("signing_public_key") or details.get("publicKey"))
    except Fault as fault:
        raise Fault("bad_proof", f"the record of its key {key_id} is unusable: {fault.message}") from None
    owner = details.get("subscriber_id") or node_id
    if keys.normalized(owner) != keys.normalized(node_id):
        raise Fault("bad_proof", "the key record is another subscriber's", expected=node_id, found=owner)
    return PublicKey(raw)


class Prover:
    """Verifies one publisher's proof, and remembers each key that it was verified with."""

    def __init__(self, node_id: str, key_source: KeySource) -> None:
        self.trusted: set[TrustedKey] = set()
        self._node_id = node_id
        self._key_source = key_source

    def prove(self, signed_entry: SignedDocument, chain: Iterable[SignedFile]) -> Proved:
        """Raises unless every signature holds and the chain leads to the entry's content version.

        The entry need not list every file: after a compaction it lists none that came before.
        """
        entry = self._entry(signed_entry)
        return Proved(entry, fold.fold(self._verified(entry, chain)))

    def _verified(self, entry: Entry, chain: Iterable[SignedFile]) -> Iterator[fold.Link]:
        version: int | None = None
        for file in chain:
            try:
                listed = _reference(file, entry, version)
                verified = verify.verify_file(file.signed.raw, listed, entry, self._keyring(file.signed))
            except Fault as fault:
                raise fault.at(file.signed.name) from None
            link = verified.link
            if link is None:
                raise Fault("bad_proof", "the file retires the catalog", url=file.signed.name)
            yield link
            version = listed.version
        if version != entry.content_version:
            message = "the files do not end at the entry's version"
            raise Fault("bad_proof", message, expected=entry.content_version, found=version)

    def _entry(self, signed: SignedDocument) -> Entry:
        try:
            document = parse_plainly(signed.raw)
            entry = verify.verify_entry(document, self._keyring(signed)).entry
        except Fault as fault:
            raise fault.at(signed.name) from None
        if entry.retired:
            raise Fault("bad_proof", "the entry is a tombstone, which has no content", url=signed.name)
        return entry

    def _keyring(self, signed: SignedDocument) -> Keyring:
        """The keyring for one document. Each has its own, because a registry may give one key id a new key."""

        def look_up(key_id: str) -> PublicKey:
            key = self._key_source(self._node_id, key_id, signed.key_record)
            self.trusted.add(TrustedKey(self._node_id, key_id, key.text))
            return key

        return Keyring(look_up)


def _reference(given: SignedFile, entry: Entry, version_so_far: int | None) -> FileRef:
    """What the file must be, given the files before it in the chain and what the entry lists."""
    is_first = version_so_far is None
    is_snapshot = given.role != "change"
    if is_snapshot != is_first:
        raise Fault("bad_proof", "a chain is one snapshot followed by changes")
    fields = Fields(jsonio.parse(given.signed.raw))
    from_version = None if is_first else fields.version("fromVersion")
    version = fields.version("version" if is_first else "toVersion")
    if from_version != version_so_far:
        message = "the change does not follow the file before it"
        raise Fault("bad_proof", message, expected=f"fromVersion {version_so_far}", found=from_version)
    file = FileRef(given.role, given.url, digest_of(given.signed.raw), 0, from_version, version)
    listed = entry.digests(from_version, version)
    if listed and file.digest not in listed:
        raise Fault("bad_proof", "the entry lists another file", expected=listed[0], found=file.digest)
    return file


def parse_plainly(raw: bytes) -> Json:
    """Refuses a key that occurs twice in one object, since a reader might believe the one that is ignored."""

    def refuse_repeats(pairs: list[tuple[str, Any]]) -> None:
        if len(dict(pairs)) < len(pairs):
            raise Fault("bad_proof", "an object has the same key twice")

    document: Json = jsonio.parse(raw)
    Fields(document)
    jsonio.dump(document)  # refuses what is too deep for the recursive parser
    try:
        json.loads(raw, object_pairs_hook=refuse_repeats, parse_int=str)
    except ValueError:
        raise Fault("not_json", "the file is not valid Unicode") from None
    return document
