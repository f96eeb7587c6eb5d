"""What a registry record says about a key. No I/O."""

import base64
import binascii
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, NamedTuple

from crawlerd.catalog.formats.faults import Fault
from crawlerd.catalog.formats.jsonio import dump
from crawlerd.text import is_printable, parse_time

_DER_PREFIX = bytes.fromhex("302a300506032b6570032100")
_P256_OID = bytes.fromhex("2a8648ce3d030107")
_MAX_RECORD_BYTES = 16 * 1024
_ESSENTIALS = ("record_id", "key_id", "subscriber_id", "state", "status", "signing_public_key", "publicKey")
_NO_SUCH_KEY = ("unknown_key", "malformed_key", "unsupported_signature")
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

    @property
    def text(self) -> str:
        return base64.b64encode(self.raw).decode()


class KeyNotAllowed(Fault):
    def __init__(self, message: str, memberships: tuple[str, ...] | None) -> None:
        super().__init__("key_not_allowed", message)
        self.memberships = None if memberships is None else list(memberships)


class KeyStatus(NamedTuple):
    """What the registry last said about a key, as far as it bears on what Discovery shows."""

    revoked: bool
    memberships: list[str] | None
    url: str
    is_missing: bool = False
    """The registry has no such key, or has other bytes under its id."""
    public_key: str | None = None

    @classmethod
    def of(cls, key: PublicKey) -> "KeyStatus":
        memberships = None if key.memberships is None else list(key.memberships)
        return cls(False, memberships, key.url, public_key=key.text)

    def is_of(self, key: PublicKey) -> bool:
        return self.public_key in (None, key.text)


def stored_name(key_id: str, key: PublicKey, known: Mapping[str, KeyStatus]) -> str:
    """The name to store a key under. A seller may give an id new bytes, and those are another key."""
    with_suffix = f"{key_id}\n{key.text}"
    is_first = with_suffix not in known and (key_id not in known or known[key_id].is_of(key))
    return key_id if is_first else with_suffix


def id_in_registry(name: str) -> str:
    return name.partition("\n")[0]


def next_status(before: KeyStatus, answer: PublicKey | Fault, *, was_missing: bool) -> KeyStatus:
    """The status after a lookup. DeDi revokes by deleting or replacing a key, so a second miss revokes it."""
    if isinstance(answer, PublicKey) and before.is_of(answer):
        return KeyStatus.of(answer)
    if isinstance(answer, PublicKey) or answer.code in _NO_SUCH_KEY:
        return before._replace(is_missing=True, revoked=before.revoked or was_missing)
    if isinstance(answer, KeyNotAllowed):
        return before._replace(memberships=answer.memberships)
    if answer.code == "revoked_key":
        return before._replace(revoked=True)
    return before  # Expiry is ordinary rotation, and an outage says nothing about the key.


def decode_base64(text: str) -> bytes:
    """Returns the decoded bytes, or none at all if the text is not base64."""
    try:
        return base64.b64decode("".join(text.split()), validate=True)
    except (binascii.Error, ValueError):
        return b""


def decode_public_key(text: object) -> bytes:
    """Reads an Ed25519 key from base64 of the raw key or of its DER form, or from PEM."""
    data = decode_base64(re.sub("-----[A-Z ]+-----", "", text)) if isinstance(text, str) else b""
    is_curve_point = len(data) in (33, 65) and data[0] in (2, 3, 4)
    if is_curve_point or _P256_OID in data:
        raise Fault("unsupported_signature", "the key is an ES256 key, which is not supported")
    raw = data.removeprefix(_DER_PREFIX)
    if len(raw) != 32:
        raise Fault("malformed_key", "the public key is not the base64 of an Ed25519 key")
    return raw


def registry_unavailable(why: str, detail: str = "") -> Fault:
    """The fault for a registry that did not answer the question, which says nothing against a key."""
    return Fault("registry_unavailable", f"the registry {why}", detail=detail)


def normalized(value: object) -> str:
    """A value as lowercase text without surrounding space, to compare it as registries mean it."""
    return "" if value is None else str(value).strip().lower()


def details_of(record: object) -> dict[str, Any] | None:
    details = record.get("details") if isinstance(record, dict) else None
    if isinstance(details, list) and details:
        details = details[0]
    return details if isinstance(details, dict) else None


def read_dedi_key(
    reply: Any, node_id: str, key_id: str, allowed: Collection[str], now: datetime
) -> PublicKey:
    """Returns the key in a DeDi reply, or raises the Fault that says why it cannot be used."""
    record = reply.get("data") if isinstance(reply, dict) else None
    details = details_of(record)
    if record is None or details is None:
        raise registry_unavailable("answered without data.details")
    if not _is_of_subscriber(details, node_id):
        raise Fault("unknown_key", f"key {key_id} belongs to another subscriber than {node_id}")
    name = f"key {key_id} of {node_id}"
    _check_is_live(record, details, name, now)
    memberships = _memberships(record)
    if not _is_allowed(node_id, memberships, allowed):
        raise KeyNotAllowed(f"{name} is in none of the allowed networks", memberships)
    raw = decode_public_key(details.get("signing_public_key") or details.get("publicKey"))
    return PublicKey(raw, _url_in(details), memberships, _cache_lifetime(record, now), _archived(record))


def _is_of_subscriber(details: dict[str, Any], node_id: str) -> bool:
    """A record that names no subscriber counts as the one that was asked for."""
    return normalized(details.get("subscriber_id") or node_id) == normalized(node_id)


def _check_is_live(record: dict[str, Any], details: dict[str, Any], name: str, now: datetime) -> None:
    states = {
        normalized(record.get("state")),
        normalized(details.get("state")),
        normalized(record.get("registry_state")),
    }
    if "revoked" in states or normalized(record.get("is_revoked")) == "true":
        raise Fault("revoked_key", f"{name} is revoked")
    if "suspended" in states:
        raise Fault("revoked_key", f"{name} is suspended")
    if "inactive" in states:
        raise Fault("unknown_key", f"{name} is in an inactive registry")
    if states - {"", "live", "active"} or _seconds_left(record.get("valid_till"), now) <= 0:
        raise Fault("expired_key", f"{name} has expired or is not live")


def _memberships(record: dict[str, Any]) -> tuple[str, ...] | None:
    listed = record.get("network_memberships")
    if not isinstance(listed, list):
        return None
    return tuple(sorted(filter(_is_text, listed)))


def _is_allowed(node_id: str, memberships: tuple[str, ...] | None, allowed: Collection[str]) -> bool:
    if not allowed or node_id in _EXEMPT_SUBSCRIBERS:
        return True
    return not set(allowed).isdisjoint(memberships or ())


def _cache_lifetime(record: dict[str, Any], now: datetime) -> float:
    lifetime, ttl = _seconds_left(record.get("valid_till"), now), record.get("ttl")
    if isinstance(ttl, int | float) and ttl > 0:
        return min(lifetime, ttl)
    return lifetime


def _url_in(details: dict[str, Any]) -> str:
    return details["url"] if _is_text(details.get("url")) else ""


def read_classic_key(reply: Any, node_id: str, key_id: str, now: datetime) -> PublicKey:
    """Returns the key in a classic registry's reply, or raises the Fault that says why it cannot be used."""
    record = _classic_record(reply, node_id, key_id)
    status = record.get("status")
    if status == "UNSUBSCRIBED":
        raise Fault("revoked_key", f"key {key_id} of {node_id} is unsubscribed")
    lifetime = _seconds_left(record.get("valid_until"), now)
    valid_from = parse_time(record.get("valid_from"))
    is_early = valid_from is not None and now < valid_from
    if status in ("EXPIRED", "INVALID_SSL") or lifetime <= 0 or is_early:
        raise Fault("expired_key", f"key {key_id} of {node_id} has expired or is not yet valid")
    raw = decode_public_key(record.get("signing_public_key"))
    return PublicKey(raw, _url_in(record), None, lifetime, _archived(record))


def _classic_record(reply: Any, node_id: str, key_id: str) -> dict[str, Any]:
    if not isinstance(reply, list):
        raise registry_unavailable("did not answer with an array")
    for record in reply:
        if not isinstance(record, dict) or not _is_of_subscriber(record, node_id):
            continue
        if (record.get("key_id") or key_id) == key_id:
            return record
    raise unknown_key(node_id, key_id)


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
    if moment is None or moment.year == 1:  # Go writes an unset time as the year 1
        return float("inf")
    return (moment - now).total_seconds()
