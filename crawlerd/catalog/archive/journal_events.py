"""The journal's events, and the `detail` that each kind carries."""

from typing import Literal, NamedTuple

from crawlerd.catalog.formats.delta import Delta, ListDelta
from crawlerd.catalog.formats.faults import Fault
from crawlerd.catalog.formats.jsonio import Json
from crawlerd.catalog.formats.keys import id_in_registry
from crawlerd.catalog.formats.revision import SignedEntry
from crawlerd.catalog.push.delivery import CatalogState, Push
from crawlerd.text import printable

Kind = Literal["revision", "push", "fault", "audit", "act"]
Outcome = Literal["pushed", "wiped", "unchanged", "failed", "skipped"]

_EXAMPLES = 5


class JournalEvent(NamedTuple):
    kind: Kind
    outcome: str | None = None
    revision: int | None = None
    entry_version: int | None = None
    shown: CatalogState | None = None
    """The catalog's state from now on, if this acknowledgement set what buyers see."""
    error: str | None = None
    detail: Json | None = None


def revision_event(number: int, source: SignedEntry, delta: Delta | None) -> JournalEvent:
    """`delta` is None for a catalog's first revision."""
    changes = None
    if delta:
        changes = {
            "resources": _summary(delta.resources),
            "offers": _summary(delta.offers),
            "fields": _examples(delta.fields),
        }
    detail = {
        "keyId": id_in_registry(source.key_id),
        "version": source.entry.content_version,
        "changes": changes,
    }
    return JournalEvent("revision", revision=number, entry_version=source.entry_version, detail=detail)


def _summary(delta: ListDelta) -> Json:
    return {
        "added": len(delta.added),
        "changed": len(delta.changed),
        "removed": len(delta.removed),
        "examples": _examples(delta.changed + delta.added + delta.removed),
    }


def _examples(names: list[str]) -> list[str]:
    return [printable(each, 100) for each in names[:_EXAMPLES]]


def push_detail(push: Push, reason: str) -> Json:
    """`since` is the revision that was acknowledged before."""
    detail = {
        "id": push.id,
        "method": push.method,
        "reason": reason,
        "parts": push.parts,
        "partsAcked": push.parts_acked,
        "bytes": push.sent_bytes,
        "target": push.target,
        "since": push.before.acked.revision if push.before.acked else None,
    }
    if push.footprint and push.footprint.held_back:
        detail["heldBack"] = push.footprint.held_back
    return detail


def fault_event(fault: Fault, entry_version: int) -> JournalEvent:
    return JournalEvent("fault", outcome_of(fault), entry_version=entry_version, error=str(fault))


def outcome_of(fault: Fault) -> Outcome:
    return "skipped" if fault.severity == "skipped" else "failed"
