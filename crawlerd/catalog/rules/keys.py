"""What a registry record says about a key. No I/O."""

import base64
import binascii
import re
from collections.abc import Collection
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, NamedTuple

from crawlerd.catalog.rules.faults import Fault
from crawlerd.catalog.rules.jsonio import dump
from crawlerd.text import is_printable, parse_time

_DER_PREFIX = bytes.fromhex("302a300506032b6570032100")
_P256_OID = bytes.fromhex("2a8648ce3d030107")
_MAX_RECORD_BYTES = 16 * 1024
_ESSENTIALS = ("record_id", "key_id", "subscriber_id", "state", "status", "signing_public_key", "publicKey")
_EXEMPT_SUBSCRIBERS = ("fabric.nfh.global", "staging.catalg.fabric.nfh.global")


@dataclass(frozen=True)
class PublicKey:
    raw: bytes
    url: str = ""
    """The publisher's endpoint, which becomes its catalogs' bppUri."""
    memberships: tuple[str, ...] | None = None
    lifetime: float = float("inf")
    """The longest that the record allows itself to be cached."""
    record: str = field(default="", compare=False)
    """The registry's record as JSON, for the archive."""


class KeyNotAllowed(Fault):
    def __init__(self, message: str, memberships: tuple[str, ...] | None) -> None:
        super().__init__("key_not_allowed", message)
        self.memberships = None if memberships is None else list(memberships)


class KeyStatus(NamedTuple):
    """What the registry last said about a key, as far as it bears on what Discovery shows."""

    revoked: bool
    memberships: list[str] | None
    url: str

    @classmethod
    def of(cls, key: PublicKey) -> "KeyStatus":
        return cls(False, None if key.memberships is None else list(key.memberships), key.url)


def decode_base64(text: str) -> bytes:
    """Empty if the text is not base64."""
    try:
        return base64.b64decode("".join(text.split()), validate=True)
    except (binascii.Error, ValueError):
        return b""


def decode_public_key(text: object) -> bytes:
    """From base64 of the raw key or of its DER form, or from PEM."""
    data = decode_base64(re.sub("-----[A-Z ]+-----", "", text)) if isinstance(text, str) else b""
    if _P256_OID in data or (len(data) in (33, 65) and data[0] in (2, 3, 4)):
        raise Fault("unsupported_signature", "the key is an ES256 key, which is not supported")
    if len(raw := data.removeprefix(_DER_PREFIX)) != 32:
        raise Fault("malformed_key", "the public key is not the base64 of an Ed25519 key")
    return raw


def no_verdict(why: str, detail: str = "") -> Fault:
    return Fault("registry_unavailable", f"the registry {why}", detail=detail)


def word(value: object) -> str:
    return "" if value is None else str(value).strip().lower()


def details_of(record: object) -> dict[str, Any] | None:
    details = record.get("details") if isinstance(record, dict) else None
    details = details[0] if isinstance(details, list) and details else details
    return details if isinstance(details, dict) else None


def read_dedi_key(
    reply: Any, node_id: str, key_id: str, allowed: Collection[str], now: datetime
) -> PublicKey:
    record = reply.get("data") if isinstance(reply, dict) else None
    if (details := details_of(record)) is None or record is None:
        raise no_verdict("answered without data.details")
    if word(details.get("subscriber_id") or node_id) != word(node_id):
        raise Fault("unknown_key", f"key {key_id} belongs to another subscriber than {node_id}")
    states = {word(record.get("state")), word(details.get("state")), word(record.get("registry_state"))}
    if word(record.get("is_revoked")) == "true":
        states.add("revoked")
    if bad := states & {"revoked", "suspended"}:
        raise Fault("revoked_key", f"key {key_id} of {node_id} is {min(bad)}")
    lifetime = _seconds_left(record.get("valid_till"), now)
    if states - {"", "live"} or lifetime <= 0:
        raise Fault("expired_key", f"key {key_id} of {node_id} has expired or is not live")
    listed = record.get("network_memberships")
    memberships = tuple(sorted(filter(_is_text, listed))) if isinstance(listed, list) else None
    if allowed and node_id not in _EXEMPT_SUBSCRIBERS and not set(allowed) & set(memberships or ()):
        raise KeyNotAllowed(f"key {key_id} of {node_id} is in none of the allowed networks", memberships)
    ttl = record.get("ttl")
    return PublicKey(
        decode_public_key(details.get("signing_public_key") or details.get("publicKey")),
        details["url"] if _is_text(details.get("url")) else "",
        memberships,
        min(lifetime, ttl) if isinstance(ttl, int | float) and ttl > 0 else lifetime,
        _archived(record),
    )


def read_classic_key(reply: Any, node_id: str, key_id: str, now: datetime) -> PublicKey:
    if not isinstance(reply, list):
        raise no_verdict("did not answer with an array")
    for record in reply:
        if (
            isinstance(record, dict)
            and word(record.get("subscriber_id") or node_id) == word(node_id)
            and (record.get("key_id") or key_id) == key_id
        ):
            break
    else:
        raise unknown_key(node_id, key_id)
    status = record.get("status")
    if status == "UNSUBSCRIBED":
        raise Fault("revoked_key", f"key {key_id} of {node_id} is unsubscribed")
    lifetime, valid_from = _seconds_left(record.get("valid_until"), now), parse_time(record.get("valid_from"))
    if status in ("EXPIRED", "INVALID_SSL") or lifetime <= 0 or (valid_from and valid_from > now):
        raise Fault("expired_key", f"key {key_id} of {node_id} has expired or is not yet valid")
    url = record["url"] if _is_text(record.get("url")) else ""
    return PublicKey(
        decode_public_key(record.get("signing_public_key")), url, None, lifetime, _archived(record)
    )


def _archived(record: dict[str, Any]) -> str:
    """Every revision keeps its keys' records, so one that its owner has bloated is cut down to the key."""
    text = dump(record)
    if len(text) <= _MAX_RECORD_BYTES:
        return text.decode()
    return dump(_essentials(record)).decode()


def _essentials(record: dict[str, Any]) -> dict[str, Any]:
    short = {name: record[name][:1000] for name in _ESSENTIALS if isinstance(record.get(name), str)}
    if details := details_of(record):
        return short | {"details": _essentials(details | {"details": None})}
    return short


def unknown_key(node_id: str, key_id: str) -> Fault:
    return Fault("unknown_key", f"the registry has no key {key_id} for {node_id}")


def _is_text(value: object) -> bool:
    return isinstance(value, str) and is_printable(value)


def _seconds_left(until: object, now: datetime) -> float:
    moment = parse_time(until)
    # Go writes an unset time as the year 1.
    return (moment - now).total_seconds() if moment and moment.year > 1 else float("inf")
