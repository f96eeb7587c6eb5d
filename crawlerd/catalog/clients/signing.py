"""Beckn HTTP signatures, for pushes and for publishers' calls. The signatures inside files are unrelated."""

import base64
import hashlib
import re
from typing import NamedTuple

from nacl.signing import SigningKey

from crawlerd.catalog.formats.index import is_path_safe
from crawlerd.catalog.formats.keys import PublicKey, decode_base64
from crawlerd.catalog.formats.verify import is_signed
from crawlerd.errors import ConfigError, CrawlerdError

LIFETIME = 300
LONGEST_LIFETIME = 3600
"""A captured header can be replayed on any path until it expires, so longer lifetimes are refused."""
_CLOCK_SKEW = 5
_LABELS = ("BLAKE-512", "BLAKE2b-512")
_PKCS8_PREFIX = bytes.fromhex("302e020100300506032b657004220420")


class Unauthenticated(CrawlerdError):
    pass


def _signing_string(created: int, expires: int, label: str, body: bytes) -> bytes:
    digest = base64.b64encode(hashlib.blake2b(body).digest()).decode()
    return f"(created): {created}\n(expires): {expires}\ndigest: {label}={digest}".encode()


def read_private_key(text: str) -> SigningKey:
    """The key is base64 of the 32-byte seed (as ONIX holds it) or of seed and public key, or PEM."""
    data = decode_base64(re.sub("-----[A-Z ]+-----", "", text)).removeprefix(_PKCS8_PREFIX)
    if len(data) not in (32, 64):
        raise ConfigError(["the signing key is not an Ed25519 private key; expected base64 of its seed"])
    return SigningKey(data[:32])


class Signer:
    def __init__(self, subscriber_id: str, key_id: str, private_key: str) -> None:
        self._key = read_private_key(private_key)
        name = f"{subscriber_id}|{key_id}"
        if not re.fullmatch(r'[^"|,]+\|[^"|,]+', name) or not name.isascii():
            raise ConfigError(["the subscriber id and the key id must be ASCII, without quotes, commas or |"])
        self._name = name
        self.public_key = bytes(self._key.verify_key)

    def authorization(self, body: bytes, now: float) -> str:
        created, expires = int(now), int(now) + LIFETIME
        signature = self._key.sign(_signing_string(created, expires, _LABELS[0], body)).signature
        return (
            f'Signature keyId="{self._name}|ed25519",algorithm="ed25519",created="{created}",expires="{expires}",'
            f'headers="(created) (expires) digest",signature="{base64.b64encode(signature).decode()}"'
        )


class SignedRequest(NamedTuple):
    subscriber_id: str
    key_id: str
    created: int
    expires: int
    signature: bytes

    def is_by(self, key: PublicKey, body: bytes) -> bool:
        texts = (_signing_string(self.created, self.expires, label, body) for label in _LABELS)
        return any(is_signed(text, self.signature, key) for text in texts)


def read_authorization(header: str | None, now: float) -> SignedRequest:
    """Makes every check that needs no key, so that a bad header costs no registry lookup."""
    given = _parameters(header or "")
    name = given.get("keyid", "").split("|")
    if len(name) != 3 or not all(map(is_path_safe, name)):
        raise Unauthenticated("keyId must have the form subscriberId|keyId|ed25519")
    subscriber_id, key_id, algorithm = name
    if given.get("algorithm") != "ed25519" or algorithm != "ed25519":
        raise Unauthenticated("the algorithm must be ed25519")
    created, expires = _unix_time(given.get("created", "")), _unix_time(given.get("expires", ""))
    _check_times(created, expires, now)
    signature = decode_base64(given.get("signature", ""))
    if len(signature) != 64:
        raise Unauthenticated("the signature is not the base64 of 64 bytes")
    return SignedRequest(subscriber_id, key_id, created, expires, signature)


def _parameters(header: str) -> dict[str, str]:
    scheme, _, rest = header.strip().partition(" ")
    if scheme.lower() != "signature":
        raise Unauthenticated("the request needs a Beckn signature in its Authorization header")
    pairs = (pair.partition("=") for pair in rest.split(","))
    return {name.strip().lower(): value.strip().strip('"') for name, _, value in pairs}


def _unix_time(text: str) -> int:
    if not re.fullmatch("[0-9]{1,12}", text):
        raise Unauthenticated("created and expires must be Unix times")
    return int(text)


def _check_times(created: int, expires: int, now: float) -> None:
    if created > now + _CLOCK_SKEW:
        raise Unauthenticated("the signature was created in the future; check your clock")
    if now > expires:
        raise Unauthenticated("the signature has expired")
    if not 0 < expires - created <= LONGEST_LIFETIME:
        raise Unauthenticated(f"the signature's lifetime must be from 1 to {LONGEST_LIFETIME} seconds")
