"""Formats journal rows for an operator, as JSON and as text."""

from collections.abc import Callable
from datetime import datetime
from typing import NamedTuple

from crawlerd.catalog.formats.content import LISTS
from crawlerd.catalog.formats.jsonio import Json
from crawlerd.catalog.formats.limits import MAX_REPAIRS
from crawlerd.text import format_time


class HistoryRow(NamedTuple):
    """One row of the journal."""

    at: datetime
    node_id: str
    catalog_id: str
    kind: str
    outcome: str | None
    revision: int | None
    entry_version: int | None
    shown: str | None
    error: str | None
    detail: Json
    archived: bool
    """Whether the row's revision is still stored."""
    acknowledged_at: datetime | None
    """For a row of the kind `revision`, when Discovery first acknowledged it."""
    cursor: str = ""


def as_json(event: HistoryRow) -> Json:
    item = _common(event)
    if event.kind == "revision":
        moment = event.acknowledged_at
        item["seenAt"] = item["time"]
        item["acknowledgedAt"] = format_time(moment, fraction=True) if moment else None
        item["archived"] = event.archived
    return item


def _common(event: HistoryRow) -> Json:
    """Times keep their microseconds, so that `export --at` with a row's time includes that row."""
    columns = {
        "time": format_time(event.at, fraction=True),
        "kind": event.kind,
        "nodeId": event.node_id,
        "catalogId": event.catalog_id,
        "revision": event.revision,
        "entryVersion": event.entry_version,
        "outcome": event.outcome,
        "state": event.shown,
        "error": event.error,
        "cursor": event.cursor,
    }
    return columns | {name: value for name, value in event.detail.items() if name not in columns}


def describe(item: Json) -> list[str]:
    """The lines of text for an item from `as_json`: a headline, then details."""
    lines = _BY_KIND.get(item["kind"], _describe_any)(item)
    return [*lines, item["error"]] if item["error"] else lines


def _describe_revision(item: Json) -> list[str]:
    facts = [f"revision {item['revision']}"]
    if item["entryVersion"] is not None:
        facts.append(f"entryVersion {item['entryVersion']}")
    if item.get("keyId"):
        facts.append(f"signed with {item['keyId']}")
    if not item["archived"]:
        facts.append("no longer archived")
    acknowledged = f"acknowledged {item['acknowledgedAt']}" if item["acknowledgedAt"] else "not acknowledged"
    return [", ".join(facts), *_describe_changes(item), acknowledged]


def _describe_changes(item: Json) -> list[str]:
    if item.get("converted"):
        return ["the copy that was stored before the archive began"]
    changes = item.get("changes")
    if changes is None:
        return ["the whole catalog"]
    lines = []
    for name in LISTS:
        summary = changes.get(name) or {}
        counts = [f"{summary[verb]} {verb}" for verb in ("added", "changed", "removed") if summary.get(verb)]
        if counts:
            lines.append(f"{name}: {', '.join(counts)}{_examples(summary)}")
    if changes.get("fields"):
        lines.append(f"fields: {', '.join(changes['fields'])}")
    return lines or ["the content is the same"]


def _examples(summary: Json) -> str:
    examples = summary.get("examples")
    if not examples:
        return ""
    has_more = summary["added"] + summary["changed"] + summary["removed"] > len(examples)
    return f" ({', '.join(examples)}{', …' if has_more else ''})"


def _describe_push(item: Json) -> list[str]:
    if item["outcome"] == "unchanged":
        revision = "" if item["revision"] is None else f" as revision {item['revision']}"
        return [f"nothing had to be sent, now {item['state']}{revision}"]
    if "method" not in item:
        return _describe_any(item)
    headline = item["method"].upper()
    if item["revision"] is not None:
        headline += f" of revision {item['revision']}"
    headline += " failed" if item["outcome"] == "failed" else " acknowledged"
    if item["state"]:
        headline += f", now {item['state']}"
    sent = f"{item['partsAcked']} of {item['parts']} parts, {item['bytes']} bytes, target {item['target']}"
    if item["since"] is not None:
        sent += f", over revision {item['since']}"
    if item["id"] != item["catalogId"]:
        sent += f", under the id {item['id']}"
    return [headline, f"why: {item['reason']}", sent]


def _describe_fault(item: Json) -> list[str]:
    if item["outcome"] is None:
        return ["the push succeeded, but this error remains"]
    return _describe_any(item)


def _describe_act(item: Json) -> list[str]:
    if "by" not in item:
        return _describe_any(item)
    lines = [f"{item['act']}{_extent(item)} by {item['by']}"]
    if item["reason"]:
        lines.append(f"why: {item['reason']}")
    if item["note"]:
        lines.append(f"note: {item['note']}")
    return lines


def _extent(act: Json) -> str:
    if "id" in act:
        return f" of the id {act['id']}"
    if "providerId" in act:
        return f" of provider {act['providerId']}"
    if act["catalogId"]:
        return ""
    return " of the whole node" if act["nodeId"] else " of every catalog"


def _describe_audit(item: Json) -> list[str]:
    lines = [item["finding"]]
    if item["id"] != item["catalogId"]:
        lines.append(f"under the id {item['id']}")
    if item["repair"]:
        lines.append(f"queued for repair {item['repair']} of {MAX_REPAIRS}")
    return lines


def _describe_any(item: Json) -> list[str]:
    already_printed = ("time", "kind", "nodeId", "catalogId", "outcome", "error", "cursor")
    headline = item["outcome"] or "recorded"
    facts = [
        f"{name} {value}" for name, value in item.items() if name not in already_printed and value is not None
    ]
    return [", ".join([headline, *facts])]


_BY_KIND: dict[str, Callable[[Json], list[str]]] = {
    "revision": _describe_revision,
    "push": _describe_push,
    "fault": _describe_fault,
    "act": _describe_act,
    "audit": _describe_audit,
}
"""Any other kind is printed field by field."""
