"""Decides what is trusted. Keys come from a function that the caller supplies; there is no I/O here."""

import hashlib
import re
from collections.abc import Callable
from typing import NamedTuple

from nacl.bindings import crypto_sign_open
from nacl.exceptions import BadSignatureError

from crawlerd.catalog.formats import canonical, content, jsonio, limits
from crawlerd.catalog.formats.faults import Fault
from crawlerd.catalog.formats.index import Entry, Fields, FileRef, is_path_safe, read_entry
from crawlerd.catalog.formats.jsonio import Json
from crawlerd.catalog.formats.keys import PublicKey, decode_base64
from crawlerd.errors import without_traceback

_MARKUP = re.compile(rb"(\xef\xbb\xbf)?\s*<")


class Keyring:
    """One publisher's keys for the length of one job: each is asked for once, even if the answer is a fault."""

    def __init__(self, look_up: Callable[[str], PublicKey]) -> None:
        self._look_up = look_up
        self.answers: dict[str, PublicKey | Fault] = {}

    def ask(self, key_id: str, look_up: Callable[[str], PublicKey]) -> None:
        """Stores what `look_up` says of the key, unless there is an answer already."""
        if key_id not in self.answers:
            if len(self.answers) >= limits.MAX_KEYS_PER_DOCUMENT_SET:
                raise Fault("over_limit", f"more than {limits.MAX_KEYS_PER_DOCUMENT_SET} keys are in use")
            try:
                self.answers[key_id] = look_up(key_id)
            except Fault as fault:
                self.answers[key_id] = without_traceback(fault)

    def key(self, key_id: str) -> PublicKey:
        self.ask(key_id, self._look_up)
        answer = self.answers[key_id]
        if isinstance(answer, Fault):
            raise answer.copy()
        return answer


class VerifiedEntry(NamedTuple):
    entry: Entry
    key_id: str
    key_record: str = ""


class VerifiedFile(NamedTuple):
    """A snapshot, a change, or neither for a `latest` that retires its catalog."""

    key_id: str
    document: Json
    snapshot: Json | None = None
    change: content.Change | None = None

    @property
    def link(self) -> Json | content.Change | None:
        """What the file adds to a chain, or None if it retires the catalog."""
        return self.change or self.snapshot


def is_signed(message: bytes, signature: bytes, key: PublicKey) -> bool:
    try:
        return len(signature) == 64 and crypto_sign_open(signature + message, key.raw) is not None
    except BadSignatureError:
        return False


def read_signature(document: Json) -> tuple[str, bytes, Json]:
    """The key's id, the signature, and the part of the document that it covers."""
    block = document.get("signature")
    if isinstance(block, str) and block.count(".") == 2:
        raise Fault("unsupported_signature", "the signature is a detached JWS, which is not supported")
    if not isinstance(block, dict):
        raise Fault("missing_signature", "there is no signature")
    fields = Fields(block, "signature.")
    value, key_id = fields.text("value"), fields.text("keyId")
    _check_is_supported(fields)
    if not value.strip() or not key_id:
        raise Fault("missing_signature", "the signature lacks its keyId or its value")
    if not is_path_safe(key_id):
        raise Fault("unknown_key", "signature.keyId cannot name a key", found=key_id)
    return key_id, decode_base64(value), {key: item for key, item in document.items() if key != "signature"}


def _check_is_supported(signature: Fields) -> None:
    if signature.get("jws") or signature.text("value").count(".") == 2:
        raise Fault("unsupported_signature", "the signature is a detached JWS, which is not supported")
    algorithm = signature.text("algorithm") or signature.text("alg")
    if algorithm.lower() not in ("", "ed25519", "eddsa"):
        message = "the algorithm is not supported"
        raise Fault("unsupported_signature", message, expected="Ed25519", found=algorithm)
    form = signature.text("canonicalization")
    if form.upper() not in ("", "JCS"):
        message = "the canonicalization is not supported"
        raise Fault("unsupported_signature", message, expected="JCS", found=form)


def verify_signature(document: Json, keyring: Keyring) -> str:
    key_id, signature, signed = read_signature(document)
    key = keyring.key(key_id)
    if not any(is_signed(message, signature, key) for message in canonical.signing_inputs(signed)):
        raise Fault("bad_signature", f"the signature does not match key {key_id}")
    return key_id


def verify_entry(document: Json, keyring: Keyring) -> VerifiedEntry:
    key_id = verify_signature(document, keyring)
    return VerifiedEntry(read_entry(document), key_id, keyring.key(key_id).record)


def check_digest(found: str, file: FileRef, read: Callable[[], bytes]) -> None:
    if f"sha-256:{found}" != file.digest:
        if _MARKUP.match(read()):
            raise Fault("html_page", "the host answered 200 with a web page in place of the file")
        code = "latest_race" if file.role == "latest" else "digest_mismatch"
        expected = file.digest or "a digest in the index"
        raise Fault(
            code, "the file's digest is not the listed one", expected=expected, found=f"sha-256:{found}"
        )


def verify_file(raw: bytes, file: FileRef, entry: Entry, keyring: Keyring) -> VerifiedFile:
    """Checks the digest, the signature, the id and versions, and the shape, in that order."""
    check_digest(hashlib.sha256(raw).hexdigest(), file, lambda: raw)
    document = jsonio.parse(raw)
    fields = Fields(document)
    key_id = verify_signature(document, keyring)
    retires = file.role == "latest" and fields.has_time("retiredAt")
    listed: list[tuple[str, object, object]] = [("catalogId", entry.catalog_id, fields.get("catalogId"))]
    if file.role == "change":
        listed.append(("fromVersion", file.from_version, fields.version("fromVersion")))
        listed.append(("toVersion", file.version, fields.version("toVersion")))
    elif not retires:
        listed.append(("version", file.version, fields.version("version")))
    for name, expected, found in listed:
        if found != expected:
            raise Fault(
                "digest_mismatch", f"the file's {name} is not the listed one", expected=expected, found=found
            )
    if retires:
        return VerifiedFile(key_id, document)
    if file.role == "change":
        return VerifiedFile(key_id, document, change=content.read_change(fields))
    return VerifiedFile(key_id, document, snapshot=content.read_catalog(fields.get("catalog")))
