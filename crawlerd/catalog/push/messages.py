"""The requests that Discovery takes, and the meaning of its replies. No I/O."""

import re
import uuid
from collections.abc import Collection, Sequence
from typing import Any, Literal, NamedTuple

import orjson

from crawlerd.catalog.formats import delta
from crawlerd.catalog.formats.content import indexed_types
from crawlerd.catalog.formats.faults import Fault
from crawlerd.catalog.formats.jsonio import Json, dump
from crawlerd.catalog.push import harm, split
from crawlerd.ids import fingerprint

_REFUSING_STATUSES = (400, 409, 413, 422)
_ERRORS_QUOTED = 3
_PLAIN_CONTEXT = "https://schema.org/"
# A word that may be a URL, a host or an address. JSON paths, which start with `$`, do not match.
_LOCATION = re.compile(r"(?<!\S)(?!\$)\S*(://|\w\.\w|::|[\w\]]:[0-9]{2,5}\b)\S*")


class RequestTooLarge(Fault):
    """Discovery, or a proxy before it, answered 413."""


class PushIdentity(NamedTuple):
    bpp_id: str
    bpp_uri: str
    max_bytes: int


class RequestContext(NamedTuple):
    """The fields that differ in every request, even in a retry."""

    message_id: uuid.UUID
    transaction_id: uuid.UUID
    timestamp: str


SAMPLE_CONTEXT = RequestContext(uuid.UUID(int=0), uuid.UUID(int=0), "2000-01-01T00:00:00Z")
"""A context as long as any real one, for measuring the size of a request."""


class Presentation(NamedTuple):
    """Everything in a push that does not come from the catalog's files."""

    discovery_id: str
    node_id: str
    node_uri: str
    is_active: bool | None
    catalog_type: str
    visible_to: tuple[str, ...]
    schema_types: tuple[str, ...]


class Message(NamedTuple):
    purpose: Literal["push", "hide", "wipe"]
    discovery_id: str
    mode: Literal["FULL", "MERGE"]
    catalog: bytes
    catalog_type: str
    visible_to: tuple[str, ...] = ()
    schema_types: tuple[str, ...] = ()

    def body(self, identity: PushIdentity, context: RequestContext) -> bytes:
        head: Json = {
            "action": "catalog/push",
            "version": "2.0.0",
            "bppId": identity.bpp_id,
            "bppUri": identity.bpp_uri,
            "messageId": context.message_id,
            "transactionId": context.transaction_id,
            "timestamp": context.timestamp,
        }
        directive: Json = {
            "catalogId": self.discovery_id,
            "catalogType": self.catalog_type,
            "updateMode": self.mode,
        }
        if self.schema_types:
            head["schemaContext"] = self.schema_types
        if self.visible_to:
            directive["visibleTo"] = self.visible_to
        message = {"catalogs": [orjson.Fragment(self.catalog)], "publishDirectives": [directive]}
        return orjson.dumps({"context": head, "message": message})


def present(catalog: Json, presentation: Presentation) -> Json:
    """A copy of the catalog with its id in Discovery, its publisher and the entry's isActive."""
    prepared = dict(catalog)
    if catalog["id"] != presentation.discovery_id:
        prepared["id"] = presentation.discovery_id
    prepared.setdefault("bppId", presentation.node_id)
    if presentation.node_uri:
        prepared.setdefault("bppUri", presentation.node_uri)
    if presentation.is_active is not None:
        prepared["isActive"] = presentation.is_active
    return prepared


def _part(presentation: Presentation, mode: Literal["FULL", "MERGE"], catalog: bytes) -> Message:
    harm.check_text(catalog)
    return Message(
        "push",
        presentation.discovery_id,
        mode,
        catalog,
        presentation.catalog_type,
        presentation.visible_to,
        presentation.schema_types,
    )


def _bytes_left(presentation: Presentation, identity: PushIdentity) -> int:
    envelope = len(_part(presentation, "MERGE", b"").body(identity, SAMPLE_CONTEXT))
    # Discovery's internal queue has the same size limit as its HTTP endpoint, and adds framing of its own.
    return identity.max_bytes - min(4096, identity.max_bytes // 32) - envelope


def _dump_prepared(document: Json, catalog: Json, text: bytes) -> bytes:
    """Writes the prepared `document` as JSON. Reuses the `text` of `catalog` if keys were only added."""
    added = {key: value for key, value in document.items() if key not in catalog}
    if not text or any(document[key] is not value for key, value in catalog.items()):
        return dump(document)
    return b"%s,%s" % (text[:-1], dump(added)[1:]) if added else text


def full_push(
    catalog: Json,
    presentation: Presentation,
    identity: PushIdentity,
    stale_types: Collection[str] | None,
    text: bytes = b"",
) -> list[Message]:
    """The requests that replace whatever Discovery holds with this catalog.

    `stale_types` are the @types that the search index may hold, or None if they are not known. `text` is the
    catalog's JSON, if the caller has it.
    """
    document = present(catalog, presentation)
    parts, texts = [document], [_dump_prepared(document, catalog, text)]
    size, limit = len(texts[0]), harm.part_limit(_bytes_left(presentation, identity))
    if not _load_upper_bound(document, size).fits(limit):
        parts = split.split(document, limit, size * (harm.MAX_SPLIT_GROWTH - 1))
        texts = [dump(part) for part in parts]
    messages = [_part(presentation, "FULL", texts[0])]
    messages += [_part(presentation, "MERGE", each) for each in texts[1:]]
    if _leaves_stale_types(parts[0], stale_types):
        messages.insert(0, hide(presentation.discovery_id, presentation.node_id, presentation.catalog_type))
    return messages


def _leaves_stale_types(full: Json, stale_types: Collection[str] | None) -> bool:
    """A FULL clears the search index only for the types that it carries."""
    if stale_types is None:
        return True
    if not stale_types:
        return False
    return not indexed_types(full).issuperset(stale_types)


def merge_push(
    rewritten: Json, catalog_size: int, presentation: Presentation, identity: PushIdentity
) -> Message | None:
    """One MERGE of the items in `rewritten`, or None if it would exceed half of the catalog or one request."""
    part = present(delta.merge_part(rewritten), presentation)
    text = dump(part)
    load = _load_upper_bound(part, len(text))._replace(expanded=split.expanded_size(rewritten))
    if len(text) > catalog_size // 2 or not load.fits(harm.part_limit(_bytes_left(presentation, identity))):
        return None
    return _part(presentation, "MERGE", text)


def _load_upper_bound(catalog: Json, size: int) -> split.Load:
    """A cheap upper bound on a catalog's load: no row is larger than the whole catalog."""
    resources, offers = len(catalog.get("resources", ())), len(catalog.get("offers", ()))
    return split.Load(size, resources, offers, (size + split.places_size(catalog)) * resources)


def led_by(preface: list[Message], requests: list[Message]) -> list[Message]:
    """Puts the `preface`, which hides or wipes, before a push's parts, in place of any hide request there."""
    return [*preface, *(each for each in requests if each.purpose == "push")]


def hide(discovery_id: str, node_id: str, catalog_type: str) -> Message:
    inactive = harm.plain_catalog(discovery_id, node_id) | {"isActive": False}
    return Message("hide", discovery_id, "MERGE", dump(inactive), catalog_type)


def hide_by_full(hiding: Message, node_id: str, types: Collection[str]) -> Message:
    """Stands in for a hiding MERGE, which would rewrite every row. A resource of each type clears text search."""
    resources = [
        {
            "id": str(number),
            "descriptor": {"name": node_id},
            "resourceAttributes": {"@context": _PLAIN_CONTEXT, "@type": kind},
        }
        for number, kind in enumerate(sorted(filter(None, types)))
    ]
    inactive = harm.plain_catalog(hiding.discovery_id, node_id) | {"resources": resources, "isActive": False}
    return hiding._replace(mode="FULL", catalog=dump(inactive))


def fits_one_merge(catalog: Json) -> bool:
    """Whether Discovr can rewrite all of the catalog's rows in one transaction."""
    return (
        _load_upper_bound(catalog, 0)._replace(expanded=split.expanded_size(catalog)).fits(harm.part_limit(0))
    )


def undo_hide(presentation: Presentation, descriptor: object, provider: object) -> Message:
    catalog = {
        "id": presentation.discovery_id,
        "descriptor": descriptor,
        "provider": provider,
        "resources": [],
    }
    return _part(presentation, "MERGE", dump(present(catalog, presentation) | {"isActive": True}))


def wipe(discovery_id: str, node_id: str, catalog_type: str) -> list[Message]:
    """The requests that empty a catalog. An empty FULL leaves the search index alone, so a hiding goes first."""
    emptied = Message(
        "wipe", discovery_id, "FULL", dump(harm.plain_catalog(discovery_id, node_id)), catalog_type
    )
    return [hide(discovery_id, node_id, catalog_type), emptied]


def plan_of(messages: Sequence[Message]) -> str | None:
    """A hash of a push's parts, or None for a single request. A retry may resume only if its hash is the same."""
    if len(messages) == 1:
        return None
    return fingerprint(*(each.catalog for each in messages if each.purpose == "push"))


class _Reply(NamedTuple):
    """What Discovery's reply says of one catalog, in whichever of its shapes it came."""

    statuses: set[str]
    errors: list[Json]
    is_refusal: bool

    @property
    def codes(self) -> list[str]:
        return [str(error.get("code") or error.get("errorCode") or "") for error in self.errors]

    @property
    def blames_discovery(self) -> bool:
        """A code that starts with NET_ is a failure of Discovery's own, and says nothing of the catalog."""
        return bool(self.errors) and all(code.startswith("NET_") for code in self.codes)


def classify(status: int, body: bytes, discovery_id: str, retry_after: float = 0.0) -> Fault | None:
    """Returns None for a plain success, a warning for a partial one, and otherwise why the push failed."""
    reply = _read_reply(body, discovery_id)
    is_accepted = 200 <= status < 300
    if is_accepted and not reply.is_refusal:
        if "PARTIAL" not in reply.statuses:
            return None
        public = _without_locations(_summary(status, reply), discovery_id)
        return Fault("partly_stored", f"Discovery stored only a part: {public}")
    summary = _summary(status, reply)
    if status in _REFUSING_STATUSES or (is_accepted and not reply.blames_discovery):
        public = _without_locations(summary, discovery_id)
        kind = RequestTooLarge if status == 413 else Fault
        return kind("discovery_refused", f"Discovery refused the catalog: {public}", detail=summary)
    message = f"Discovery answered HTTP {status}"
    return Fault("discovery_unavailable", message, detail=summary, retry_after=retry_after)


def _read_reply(body: bytes, discovery_id: str) -> _Reply:
    levels = _levels(body)
    statuses = {str(level.get("status")).upper() for level in levels}
    errors = [level["error"] for level in levels if _has_error(level)]
    has_overall_error = bool(errors)
    for level in levels:
        for result in _objects(level.get("results")):
            if result.get("catalogId") in (discovery_id, None):
                statuses.add(str(result.get("status")).upper())
                errors += _objects(result.get("errors"))
    is_refusal = has_overall_error or "NACK" in statuses or "REJECTED" in statuses
    return _Reply(statuses, errors, is_refusal)


def _levels(body: bytes) -> list[Json]:
    """The objects that may hold a status, an error or results: the reply itself, and its `message`."""
    try:
        reply = orjson.loads(body)
    except orjson.JSONDecodeError:
        return []
    if not isinstance(reply, dict):
        return []
    return _objects([reply, reply.get("message")])


def _has_error(level: Json) -> bool:
    """An error object whose fields are all empty does not count."""
    error = level.get("error")
    return isinstance(error, dict) and any(error.values())


def _summary(status: int, reply: _Reply) -> str:
    codes = ", ".join(reply.codes[:_ERRORS_QUOTED])
    texts = []
    for error in reply.errors[:_ERRORS_QUOTED]:
        text = error.get("message") or error.get("errorMessage") or ""
        texts.append(str(text)[:200])
    return " ".join(part for part in (f"HTTP {status}", codes, "; ".join(texts)) if part)


def _without_locations(summary: str, discovery_id: str) -> str:
    """Publishers read the result, so it must not show Discovery's internal hosts. The catalog's own id stays."""

    def masked(word: re.Match[str]) -> str:
        return word[0] if word[0].strip(".,:;'\"") == discovery_id else "[address]"

    return _LOCATION.sub(masked, summary[:1000])


def _objects(items: Any) -> list[Json]:
    return [each for each in items if isinstance(each, dict)] if isinstance(items, list) else []
